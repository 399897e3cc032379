"""Converts whatever holds real numbers to float64, and refuses whatever only looks as if it did."""

import datetime
from collections.abc import Iterator, Mapping, Set
from typing import Any

import numpy as np
from numpy.typing import NDArray

from momfit._inputs.libraries import frame_columns, missing_types, refuse_lazy_frame, to_numpy
from momfit._inputs.messages import brief
from momfit._typing import Floats

_FLOAT64 = np.dtype(np.float64)
_PLAIN_NUMBERS = frozenset({float, int, bool, np.float64, np.int64})
_SEQUENCES = (list, tuple, range)

type Position = tuple[int, ...]


class Private(np.ndarray[Any, Any]):
    """The `base` of an array that no caller holds, which a result therefore need not copy."""


def private_empty(shape: tuple[int, ...]) -> Floats:
    return Private(shape).view(np.ndarray)


def as_numbers(value: object, name: str) -> Floats:
    """Return `value` as a native, aligned, C-contiguous float64 array of the same shape.

    Missing values become NaN; infinities pass. The result may share memory with `value` and may
    be read-only. `name` is what error messages call the value.
    """
    if type(value) is np.ndarray and value.dtype is _FLOAT64:
        flags = value.flags
        if flags.c_contiguous and flags.aligned:
            return value
    try:
        return _convert(value, name, ())
    except OverflowError:
        raise ValueError(f"{name} holds a number too large for float64. Rescale it.") from None


def _convert(value: Any, name: str, outer: Position) -> Floats:
    """Convert the part of the input that lies at the position `outer`."""
    if isinstance(value, np.ndarray):
        return _from_array(value, name, outer)
    if isinstance(value, _SEQUENCES):
        return _from_sequence(value, name, outer)
    if isinstance(value, (Set, Mapping, Iterator)):
        raise TypeError(
            f"{name} must be an array or a list of numbers, not a {type(value).__name__}: "
            f"{brief(value)}. Put the values in a list, in the order of the rows."
        )
    refuse_lazy_frame(value, name)
    if columns := frame_columns(value):
        converted = [
            _convert(column, f"column {index} of {name}", outer)
            for index, column in enumerate(columns)
        ]
        return np.stack(converted, axis=1)
    return _from_array(to_numpy(value), name, outer)


def _from_sequence(items: Any, name: str, outer: Position) -> Floats:
    # Left to itself, NumPy would drop the rows' masks, and make text of numbers beside text.
    types = set(map(type, items))
    if types <= _PLAIN_NUMBERS:
        return np.array(items, dtype=np.float64)
    if not any(map(_is_container, types - missing_types())):
        return _from_objects(np.fromiter(items, object, len(items)), name, outer)
    rows = [_convert(item, name, (*outer, index)) for index, item in enumerate(items)]
    for index, row in enumerate(rows):
        if row.shape != rows[0].shape:
            raise ValueError(
                f"{name} is ragged: item 0 has shape {rows[0].shape} and item {index} has shape "
                f"{row.shape}. Pad the shorter ones with NaN."
            )
    return np.array(rows)


def _is_container(kind: type) -> bool:
    return hasattr(kind, "__len__") and not issubclass(kind, (str, bytes))


def _from_array(array: NDArray[Any], name: str, outer: Position) -> Floats:
    kind = array.dtype.kind
    if kind in "biuf":
        # The test of the type spares plain arrays the import of numpy.ma.
        is_masked = type(array) is not np.ndarray and np.ma.is_masked(array)
        flags = array.flags
        if array.dtype == _FLOAT64 and flags.c_contiguous and flags.aligned and not is_masked:
            return np.asarray(array)
        numbers = private_empty(array.shape)
        numbers[...] = array
        if is_masked:
            numbers[np.ma.getmask(array)] = np.nan
        return numbers
    if array.dtype.names:
        raise TypeError(
            f"{name} is a structured array with the fields {brief(array.dtype.names)}. "
            "Select one, or pass the array as data."
        )
    if kind in "OSUT":
        objects = np.array(array, dtype=object)
        objects[np.ma.getmaskarray(array)] = None
        return _from_objects(objects, name, outer)
    raise TypeError(f"{name} has dtype {array.dtype}: {_objection(array.dtype.type)}")


def _from_objects(objects: NDArray[Any], name: str, outer: Position) -> Floats:
    items = objects.ravel().tolist()
    types = set(map(type, items))
    missing = types & missing_types()
    objections = {kind: text for kind in types - missing if (text := _objection(kind))}
    if objections:
        index, item = next(pair for pair in enumerate(items) if type(pair[1]) in objections)
        position = (*outer, *map(int, np.unravel_index(index, objects.shape)))
        raise TypeError(f"{name} holds {brief(item)}{_locate(position)}: {objections[type(item)]}")
    if missing:
        items = [np.nan if type(item) in missing else item for item in items]
    return np.fromiter(map(float, items), np.float64, len(items)).reshape(objects.shape)


def _locate(position: Position) -> str:
    if len(position) == 1:
        return f" in row {position[0]}"
    return f" at index {position}" if position else ""


def _objection(kind: type) -> str | None:
    """Say why values of this type are not real numbers and what to do, or None if they are."""
    if issubclass(kind, (str, bytes)):
        return (
            "text is not read as numbers. Convert it first, as with pandas.to_numeric, "
            "and mark missing values with NaN."
        )
    if issubclass(kind, (datetime.timedelta, np.timedelta64)):
        return (
            "durations have no unit as numbers. Convert them first, as with "
            "t / np.timedelta64(1, 's'), or t.dt.total_seconds() for a column."
        )
    if issubclass(kind, datetime.time):
        return (
            "times of day are not numbers. Convert them first, as with "
            "3600 * t.hour + 60 * t.minute + t.second."
        )
    if issubclass(kind, (datetime.date, np.datetime64)) or kind.__name__ == "Period":
        return (
            "dates have no origin or unit as numbers. Convert them to elapsed time, as with "
            "(t - t.min()) / np.timedelta64(1, 'D'), or (t - t.min()).dt.total_seconds() "
            "for a column."
        )
    if issubclass(kind, (complex, np.complexfloating)):
        return "complex numbers cannot be fitted. Pass their .real, .imag or abs()."
    if issubclass(kind, (*_SEQUENCES, np.ndarray)):
        return "each cell must be one number. Join rows of equal length with np.stack."
    if issubclass(kind, np.void) or not hasattr(kind, "__float__"):
        return f"a {kind.__name__} is not a number. Pass an array or a list of real numbers."
    return None
