from momfit._kernels.machine import Tape
from momfit._kernels.rows import Rows
from momfit._typing import Floats

def sample_rows(rows: Rows, size: int, response: int = -1) -> Rows: ...
def subset_rows(rows: Rows, chances: Floats) -> Rows: ...
def without_spikes(rows: Rows, y: Floats) -> Floats: ...
def draw_candidates(
    tape: Tape, rows: Rows, response: int, signal: Floats, placing: Floats, own: Floats | None,
    common: Floats, settings: Floats,
) -> Floats: ...  # fmt: skip
