from collections.abc import Callable
from typing import Any

from momfit._typing import Floats, Integers

ROUGH: int
CHECKED: int
CENTRAL: int

class Curve:
    error: float
    def __init__(
        self,
        function: Callable[..., Any],
        fresh: Callable[[], Any],
        judge: object,
        size: int,
        picks: Integers | None,
        weights: Floats | None,
        is_strict: bool,
    ) -> None: ...
    def renewed(self, is_strict: bool) -> Curve: ...
    def values(self, theta: Floats) -> Floats: ...
    def jacobian(
        self,
        theta: Floats,
        values: Floats,
        lower: Floats | None,
        upper: Floats | None,
        kind: int,
    ) -> Floats: ...
