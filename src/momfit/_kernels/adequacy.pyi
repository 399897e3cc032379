from momfit._kernels.rows import Rows
from momfit._kernels.solver import Solver
from momfit._typing import Flags, Floats, Integers, Statuses

def flag_poor_fits(
    solver: Solver, rows: Rows, cost: Floats, status: Statuses, passes: Integers | None = None
) -> bool: ...
def find_exact_fits(rows: Rows, response: int, weight: int, cost: Floats) -> list[int]: ...
def flag_pressed(
    theta: Floats, lower: Floats | None, upper: Floats | None, status: Statuses
) -> bool: ...
def have_patterns(
    rows: Rows, n_inputs: int, residuals: Floats, k: int, is_pulled: bool
) -> Flags: ...
