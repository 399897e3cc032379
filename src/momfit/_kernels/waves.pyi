from momfit._kernels.rows import Rows
from momfit._typing import Floats

def draw_frequencies(rows: Rows, variable: int, signal: Floats, chances: Floats) -> Floats: ...
