"""Gives real values to the tracers that a callable has kept, as one that memoises does.

We cannot reach into the callable to replace them, so each becomes a stand-in for its array.
Parameters are NaN, so that a result kept for them is never taken for that of real ones.
"""

import math
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from momfit._expressions.replay import Entry, read_constant

_BINARY = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift"
_OTHER = "neg pos abs invert lt le gt ge eq ne contains getitem setitem"
BINARY = _BINARY.split()

_NOT_IN_NUMPY: dict[str, Callable[..., Any]] = {"as_float": np.float64}


class Slots:
    """The layout that tracers and stand-ins share, so that one can turn into the other."""

    __slots__ = ("_columns", "_has_rows", "_position", "_tape", "_value")
    _columns: Any
    _value: Any


def _real(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_real, value))
    return value._value if type(value) is StandIn else value


class StandIn(Slots):
    __slots__ = ()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._value, name)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self._value, dtype, copy=copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return self.__array_function__(getattr(ufunc, method), (), inputs, options)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return function(*_real(args), **{key: _real(value) for key, value in kwargs.items()})

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.getitem, ([self._value], 0)


def _forward(name: str, function: Callable[..., Any]) -> None:
    setattr(StandIn, f"__{name}__", lambda self, *args: function(self._value, *_real(args)))


for _name in [*BINARY, *_OTHER.split()]:
    _forward(_name, getattr(operator, f"__{_name}__"))
for _name in BINARY:
    _forward(f"r{_name}", lambda a, b, name=_name: getattr(operator, f"__{name}__")(b, a))
for _builtin in (bool, int, float, len, iter, repr, str, format, hash, round):
    _forward(_builtin.__name__, _builtin)


def evaluate(entries: Sequence[Entry], n_parameters: int, columns: Sequence[Any]) -> list[Any]:
    """The value of each entry, by NumPy. The leaves are the parameters, and then the columns."""
    leaves = iter([np.float64(math.nan)] * n_parameters + [np.array(c) for c in columns])
    values: list[Any] = []
    for name, *operands in entries:
        if not operands:
            values.append(next(leaves, math.nan))
            continue
        special = sys.modules.get("scipy.special")
        function = _NOT_IN_NUMPY.get(name) or getattr(np, name, None) or getattr(special, name)
        read = [values[o] if isinstance(o, int) else read_constant(o) for o in operands]
        try:
            with np.errstate(all="ignore"):
                values.append(function(*read))
        except TypeError, ValueError:  # the callable would not have got past this on arrays
            values.append(math.nan)
    return values
