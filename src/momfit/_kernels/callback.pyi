from momfit._kernels.solver import Solver
from momfit._typing import Floats

def gauss_newton_step(
    system: Floats, ridge: Floats, tolerance: float
) -> tuple[Floats, float, bool]: ...

class CallbackSolver(Solver):
    def __init__(
        self,
        backend: object,
        is_linear: bytes,
        reads: bytes,
        response: int,
        weight: int,
        n_settings: int,
        rank_tolerance: float,
    ) -> None: ...
