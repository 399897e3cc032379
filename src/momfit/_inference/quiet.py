"""Computing without NumPy's warnings.

Failed and exactly fitted series make infinities and NaN ordinary. So every way into an inference
is quiet: its `lazy` members, `test`, `interval` and `band`. The code behind them is plain.
"""

from collections.abc import Callable
from typing import Any

import numpy as np


class lazy[Value]:
    """A member computed once, quietly."""

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self._compute, self._name = np.errstate(all="ignore")(compute), compute.__name__
        self._is_final: dict[type | None, bool] = {}

    def __get__(self, inference: Any, owner: type | None = None) -> Value:
        if inference is None:
            return self  # type: ignore[return-value]
        value = self._compute(inference)
        # Reached through super(), the value is only on the way to the member.
        if owner not in self._is_final:
            self._is_final[owner] = getattr(owner, self._name) is self
        if self._is_final[owner]:
            inference.__dict__[self._name] = value
        return value
