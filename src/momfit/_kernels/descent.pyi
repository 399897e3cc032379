from collections.abc import Callable

from momfit._typing import Floats, Integers, Statuses

def quasi_newton(
    criterion: Callable[[Integers, Floats], tuple[Floats, Floats, Floats]],
    start: Floats,
    lower: Floats,
    upper: Floats,
    pseudo_inverse: Callable[[Floats], Floats],
) -> tuple[Floats, Floats, Statuses]: ...
