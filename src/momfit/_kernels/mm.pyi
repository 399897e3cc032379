from momfit._kernels.rows import Rows
from momfit._kernels.solver import Solver
from momfit._typing import Floats, Integers, Statuses

def mm_estimates(
    squares: Solver,
    reweighted: Solver,
    newton: Solver,
    rows: Rows,
    starts: Floats,
    seeds: Floats,
    lower: Floats | None,
    upper: Floats | None,
    symmetries: Integers,
    n_free: int,
    n_subsets: int,
    tuning: float,
    least_scales: Floats | None,
    seed: int,
) -> tuple[Floats, Floats, Statuses, Floats, Floats, Statuses, bool]: ...
