from typing import TypeVar

from momfit._kernels.rows import Rows
from momfit._kernels.solver import Solver
from momfit._typing import Flags, Floats, Integers, Statuses

_Values = TypeVar("_Values", bound=Floats | None)

def repeat_rows(rows: Rows, times: int) -> Rows: ...
def repeat_values(values: _Values, times: int) -> _Values: ...
def hold_nonlinear(
    theta: Floats, is_linear: Flags, lower: Floats | None, upper: Floats | None
) -> tuple[Floats, Floats]: ...
def solve_linear(
    solver: Solver, rows: Rows, theta: Floats, is_linear: Flags, lower: Floats | None,
    upper: Floats | None,
) -> tuple[Floats, Floats]: ...  # fmt: skip
def descend_each(
    solver: Solver, rows: Rows, theta: Floats, lower: Floats | None, upper: Floats | None,
    passes: int, setting: Floats | None = None,
) -> tuple[Floats, Floats, Statuses]: ...  # fmt: skip
def winners(theta: Floats, cost: Floats, heat: int) -> tuple[Floats, Floats, Integers]: ...
def reaches(
    rows: Rows, y: Floats, residuals: Floats, number: int, k: int
) -> tuple[Floats, Floats]: ...
def most_followed(
    rows: Rows, theta: Floats, residuals: Floats, reach: Floats, wanted: int
) -> Floats: ...
def have_serial_patterns(rows: Rows, residuals: Floats) -> Flags: ...
def find_doubtful(
    rows: Rows, residuals: Floats, response: int, weight: int, k: int
) -> list[int]: ...
def find_extreme(theta: Floats, limit: float) -> list[int]: ...
