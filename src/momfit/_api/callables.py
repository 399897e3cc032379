"""Turns a Python function into a model: traced where that is safe, else called as it is."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from momfit._api.signatures import parameter_names
from momfit._expressions.trace import trace, trace_table
from momfit._inputs import Table, as_numbers, is_table
from momfit._inputs.libraries import is_from
from momfit._models.model import Model, graph_model
from momfit._solvers.fallback_argument import Argument, broadcasts, copier, map_parts
from momfit._solvers.fallback_calls import CallableModel
from momfit._typing import Floats

type Function = Callable[..., Any]
type Shape = tuple[int, ...]

_ONLY_X: tuple[str, ...] = ("x",)
_WHOLE = {"i": np.int64, "u": np.int64, "b": np.bool_}


def bind_callable(
    function: Function, x: Any, shape: Shape, start: Any, fixed: Any, is_batch: bool
) -> tuple[Model, list[Floats]]:
    """The model, and the variables in `x`, for a response of the given shape."""
    names = parameter_names(function, start, fixed)
    text = getattr(function, "__name__", None) or type(function).__name__
    n_rows = shape[-1] if shape else 0
    variables: list[Floats]
    columns: tuple[str, ...]
    if is_table(x):
        return _bind_table(function, text, names, x, shape, start)
    found = _variables(x, shape, is_batch)
    if found is None:
        if _is_array(x) and isinstance(_failure(function, copier(x)(), start, names), TypeError):
            as_numbers(x, "x")  # which says how to convert dates or text
        argument, columns, variables = Argument(n_rows, copier(x)()), ("row",), [_row(n_rows)]
    else:
        variables, kind = found
        is_one = kind is np.ndarray
        columns = _ONLY_X if is_one else _numbered(len(variables))
        node = trace(function, len(names), None if is_one else len(variables), variables)
        if node is not None:
            return graph_model(node, text, names, columns), variables
        argument = Argument(n_rows, None, kind)
        if variables[0] is not x:
            argument = _as_given(argument, function, x, variables, start, names)
    return CallableModel(function, text, names, columns, argument), variables


def _as_given(
    argument: Argument, function: Function, x: Any, variables: list[Floats], start: Any,
    names: tuple[str, ...],
) -> Argument:  # fmt: skip
    """How to pass an x that had to be converted to give the variables."""
    n_rows, kind = argument.n_rows, argument.kind
    if is_from(x, "pandas", "Series") or is_from(x, "polars", "Series"):
        argument.kind, argument.given = type(x), getattr(x, "index", None)
    elif not isinstance(x, np.ndarray | list | tuple | range):
        argument = Argument(n_rows, copier(x)())
    parts = x if kind is tuple else [x] * len(variables)
    dtypes = [_WHOLE.get(_kind_of(part), np.float64) for part in parts]
    if argument.kind is not None and set(dtypes) != {np.float64}:
        # Integers overflow and truncate, so they are kept only for a function that needs them.
        floats = argument.built([values.reshape(-1)[:n_rows].copy() for values in variables])
        if isinstance(_failure(function, floats, start, names), IndexError | TypeError):
            argument.dtypes = dtypes
    return argument


def _row(n_rows: int) -> Floats:
    """What orders the rows when nothing in x does."""
    return np.arange(float(n_rows))


@lru_cache(maxsize=64)
def _numbered(count: int) -> tuple[str, ...]:
    return tuple([f"x{i}" for i in range(count)])


def _variables(x: Any, shape: Shape, is_batch: bool) -> tuple[list[Floats], Any] | None:
    """The arrays in x and what holds them, or None if it is not made of a number for each row."""
    if type(x) is np.ndarray and x.dtype == np.float64 and x.shape == shape:
        return [as_numbers(x, "x")], np.ndarray
    if not _is_array(x):
        return None
    try:
        if type(x) is tuple and x and hasattr(x[0], "__len__"):
            parts = [as_numbers(part, "x") for part in x]
            return (parts, tuple) if all(_has_rows(part, shape) for part in parts) else None
        values = as_numbers(x, "x")
    except TypeError, ValueError:  # dates or labels, which the function may well understand
        return None
    if values.ndim == 1 and values.shape == shape[-1:]:
        return [values], np.ndarray
    if is_batch and values.ndim and broadcasts(values.shape, shape):
        return [values], np.ndarray
    if values.ndim > 1 and len(values) and _has_rows(values[0], shape):
        return list(values), np.array
    return None


def _is_array(x: Any) -> bool:
    return isinstance(x, list | tuple | range) or hasattr(x, "dtype")


def _has_rows(values: Floats, shape: Shape) -> bool:
    return values.shape[-1:] == shape[-1:] and broadcasts(values.shape, shape)


def _kind_of(values: Any) -> str:
    return np.asarray(values).dtype.kind


def _failure(function: Function, x: Any, start: Any, names: tuple[str, ...]) -> Exception | None:
    """What a trial call raises. Its only use is to see how the function treats x."""
    given = [start.get(name) for name in names] if isinstance(start, Mapping) else start
    if not (isinstance(given, list | tuple | np.ndarray) and len(given) == len(names)):
        given = [None] * len(names)
    theta = [np.float64(v if isinstance(v, int | float | np.number) else 1) for v in given]
    try:
        with np.errstate(all="ignore"):
            function(x, *theta)
    except Exception as error:  # a real one shows again in the fit
        return error
    return None


def _bind_table(
    function: Function, text: str, names: tuple[str, ...], x: Any, shape: Shape, start: Any
) -> tuple[Model, list[Floats]]:
    table = Table(x, "x")
    attributes = table.names if is_from(x, "pandas", "DataFrame") else ()
    attributes = tuple([name for name in attributes if not hasattr(type(x), name)])
    traced = trace_table(function, len(names), x, table.names, attributes)
    if traced is not None:
        node, read = traced
        columns = _numeric(table, read, shape)
        if len(columns) == len(read) > 0:
            return graph_model(node, text, names, read), list(columns.values())

    if isinstance(x, Mapping):
        x = map_parts(x, lambda part: np.array(part) if type(part) is list else part)
    x = copier(x)()
    reader = _Reader(copier(x)(), table.names, attributes)
    failure = _failure(function, reader, start, names)
    read = tuple(reader.read)
    if failure is not None:
        reader.is_blind = True
        if isinstance(_failure(function, copier(x)(), start, names), TypeError):
            for name in read:
                table.numbers(name)  # which says how to convert dates or text
    columns = _numeric(table, table.names if reader.is_blind else read, shape)
    columns = {name: values for name, values in columns.items() if values.ndim}
    if reader.is_blind or not columns:
        # Any column might be the response, which must not order the rows.
        columns = {"the row number": _row(shape[-1] if shape else 0)} | columns
    argument = Argument(shape[-1] if shape else 0, x)
    return CallableModel(function, text, names, tuple(columns), argument), list(columns.values())


def _numeric(table: Table, names: tuple[str, ...], shape: Shape) -> dict[str, Floats]:
    """Those of the columns that have a number for each row."""
    columns = {}
    for name in names:
        try:
            values = table.numbers(name)
        except TypeError, ValueError:
            continue
        if broadcasts(values.shape, shape) and (values.shape != (1,) or shape == (1,)):
            columns[name] = values
    return columns


class _Reader:
    """A table that notes which columns are read, since only their missing values drop a row."""

    def __init__(self, table: Any, names: tuple[str, ...], attributes: tuple[str, ...]) -> None:
        self.__table, self.__names, self.__attributes = table, names, attributes
        self.read: dict[str, None] = {}
        self.is_blind = False

    def __getitem__(self, key: Any) -> Any:
        for name in key if isinstance(key, list) else [key]:
            if isinstance(name, str) and name in self.__names:
                self.read[name] = None
            else:
                self.is_blind = True
        return self.__table[key]

    def __getattr__(self, name: str) -> Any:
        if name in self.__attributes:
            return self[name]
        self.is_blind |= name not in ("index", "shape", "columns", "keys")
        return getattr(self.__table, name)

    def __len__(self) -> int:
        return len(self.__table)
