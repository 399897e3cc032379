from collections.abc import Callable
from typing import Any

from momfit._kernels.differences import Curve
from momfit._typing import Floats

class LeavesBounds(Exception): ...
class OutOfPasses(Exception): ...

def squared_terms(
    y: Floats, root: Floats | None, values: Floats
) -> tuple[Floats, Floats | None, float]: ...

class BestPoint:
    curve: Curve
    lower: Any
    upper: Any
    theta: Floats
    values: Floats
    residuals: Floats
    root: Floats | None
    jacobian: Floats | None
    cost: float
    drop: float
    passes: int
    slopes: int
    def __init__(
        self,
        curve: Curve,
        terms: Callable[[Floats], tuple[Floats, Floats | None, float]],
        lower: Floats | None,
        upper: Floats | None,
    ) -> None: ...
    def try_point(self, theta: Floats, slack: float = 0) -> bool: ...
    def sharpen(self, kind: int) -> None: ...
    def system(self) -> Floats: ...

class Moves:
    best: Floats
    knows_bounds: bool
    def __init__(
        self, point: BestPoint, free: list[int], total: float, is_squared: bool, max_passes: int
    ) -> None: ...
    def residuals(self, move: Floats) -> Floats: ...
    def slopes(self, move: Floats) -> Floats: ...
