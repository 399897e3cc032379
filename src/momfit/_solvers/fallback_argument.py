"""A callable's x, whatever its type: private copies of it, and some of its rows."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from momfit._inputs.libraries import is_from
from momfit._typing import Floats, Integers


@dataclass(slots=True)
class Argument:
    """Arrays are rebuilt from the variables, as `kind` and `dtypes`. All else is `given`."""

    n_rows: int
    given: Any = None
    kind: Any = None  # np.ndarray or a Series class for one variable; np.array or tuple for more
    dtypes: list[Any] | None = None

    def built(self, variables: list[Floats]) -> Any:
        if self.dtypes is not None:
            pairs = list(zip(variables, self.dtypes, strict=True))
            if any((values % 1 > 0).any() for values, dtype in pairs if dtype is not np.float64):
                raise ValueError("x has fractions, and the model needs whole numbers. Round it.")
            variables = [values.astype(dtype) for values, dtype in pairs]
        if self.kind is np.ndarray:
            return variables[0]
        if self.kind in (np.array, tuple):
            return self.kind(variables)
        series = self.kind(variables[0])
        if self.given is not None and len(self.given) == len(series):
            series.index = self.given
        return series


def copier(x: Any) -> Callable[[], Any]:
    """Makes copies for a function to alter as it likes. An object of unknown type is passed on."""
    if isinstance(x, np.ndarray) or is_from(x, "pandas", "DataFrame", "Series"):
        return x.copy
    if type(x) is list and not (x and hasattr(x[0], "__len__")):
        return x.copy
    if is_from(x, "polars", "DataFrame", "Series"):
        return x.clone
    if isinstance(x, dict | frozendict | tuple | list):
        return lambda: map_parts(x, lambda part: copier(part)())
    return lambda: x


def map_parts(x: Any, change: Callable[[Any], Any]) -> Any:
    """A container of the same kind, with each part changed."""
    if isinstance(x, Mapping):
        changed = copy.copy(x) if isinstance(x, dict) else {}
        changed.update({key: change(part) for key, part in x.items()})
        return changed
    parts = [change(part) for part in x]
    return x._make(parts) if hasattr(x, "_make") else type(x)(parts)


def take_rows(x: Any, rows: Integers, length: int) -> Any:
    """Those of the `length` rows. Parts that have no such rows, as constants do, stay whole."""
    if isinstance(x, np.ndarray):
        return x.take(rows, axis=-1) if x.shape[-1:] == (length,) else x
    if is_from(x, "pandas", "DataFrame", "Series"):
        if len(x) != length:
            return x
        # Repeated labels would stop the columns from lining up with each other.
        return x.iloc[rows].set_axis(x.index) if len(rows) == length else x.iloc[rows]
    if is_from(x, "polars", "DataFrame", "Series"):
        return x[rows] if len(x) == length else x
    if is_from(x, "pyarrow", "Table", "RecordBatch", "Array", "ChunkedArray"):
        return x.take(rows) if len(x) == length else x
    if isinstance(x, list | tuple) and x and not any(hasattr(part, "__len__") for part in x):
        return type(x)([x[row] for row in rows]) if len(x) == length else x
    if isinstance(x, Mapping | tuple | list) and not isinstance(x, str):
        return map_parts(x, lambda part: take_rows(part, rows, length))
    return x


def take_series(x: Any, index: int, shape: tuple[int, ...]) -> Any:
    """The x of one series in a batch of the given (..., T) shape."""
    if isinstance(x, Mapping):
        return map_parts(x, lambda part: take_series(part, index, shape))
    if not (isinstance(x, np.ndarray) and x.ndim > 1 and broadcasts(x.shape, shape)):
        return x
    return np.broadcast_to(x, shape)[np.unravel_index(index, shape[:-1])]


def broadcasts(shape: tuple[int, ...], whole: tuple[int, ...]) -> bool:
    pairs = zip(shape[::-1], whole[::-1], strict=False)
    return len(shape) <= len(whole) and all(size in (1, wanted) for size, wanted in pairs)
