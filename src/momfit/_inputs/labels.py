"""Numbers the labels that assign rows to groups or to series."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from momfit._inputs.libraries import factorize, missing_types, to_numpy
from momfit._inputs.messages import brief
from momfit._typing import Integers


def as_labels(value: Any, name: str) -> NDArray[Any]:
    """Return one label a row as a plain array, without merging any two that differ."""
    if isinstance(value, (list, tuple)):
        # NumPy would make text of the numbers, and of NaN, in a list that also holds text.
        types = set(map(type, value))
        uniform = len(types) == 1 and issubclass(types.pop(), (float, np.number, np.datetime64))
        array = np.array(value) if uniform else np.fromiter(value, object, len(value))
    else:
        array = to_numpy(value, exact=True)
    if array.ndim != 1:
        found = f"shape {array.shape}" if array.ndim else brief(value)
        raise ValueError(f"{name} must be a list or 1-D array with one label a row; got {found}.")
    if type(array) is not np.ndarray and np.ma.is_masked(array):
        # None is stored as NaN among floats and as NaT among dates.
        filled = np.array(array, dtype=None if array.dtype.kind in "fmM" else object)
        filled[np.ma.getmask(array)] = None
        return filled
    return np.asarray(array)


def number_labels(
    labels: object, name: str, *, order: Literal["sorted", "appearance"]
) -> tuple[Integers, NDArray[Any]]:
    """Return each row's code, from 0 or -1 if its label is missing, and the distinct labels.

    Categoricals are treated as their values: unused categories and the declared order play no part.
    """
    if (factorized := factorize(labels)) is not None:
        codes, distinct = factorized
        values = as_labels(distinct, name)
        return _renumber(codes, len(values), order, lambda rows: values[codes[rows]])
    values = as_labels(labels, name)
    if not len(values):
        return np.empty(0, np.int64), values
    # Long tables mostly come in runs of one label, and then only each run's head needs work.
    starts = _run_starts(values)
    heads = values if starts is None else values[starts]
    codes, count = _code_objects(heads, name) if heads.dtype.kind in "OSUTV" else _code(heads)
    codes, distinct = _renumber(codes, count, order, heads.take)
    if starts is not None:
        codes = np.repeat(codes, np.diff(starts, append=len(values)))
    return codes, distinct


def order_by(codes: Integers, count: int) -> Integers:
    """The rows in the order of their codes, from 0 to below `count`, and else in their own."""
    # NumPy sorts by radix, in linear time, only integers of up to 16 bits.
    shifts = range(0, max(count, 1).bit_length(), 16)
    return np.lexsort([(codes >> shift).astype(np.uint16) for shift in shifts])


def _renumber(
    codes: Integers, count: int, order: str, labels_at: Callable[[Integers], NDArray[Any]]
) -> tuple[Integers, NDArray[Any]]:
    """Put arbitrary codes below `count` in order, and close the gaps between them."""
    # The spare slot at the end takes the missing labels, whose code is -1.
    first = np.full(count + 1, len(codes))
    np.minimum.at(first, codes, np.arange(len(codes)))
    used = np.flatnonzero(first[:count] < len(codes))
    distinct = labels_at(first[used])
    ranking = np.argsort(first[used]) if order == "appearance" else _sort(distinct)
    renumbered = np.full(count + 1, -1, np.int64)
    renumbered[used[ranking]] = np.arange(len(used))
    return renumbered[codes], distinct[ranking]


def _run_starts(values: NDArray[Any]) -> NDArray[np.intp] | None:
    """Return where each run of equal labels starts, or None if runs would save nothing."""
    changes = np.ones(len(values), bool)
    try:
        changes[1:] = ~(values[1:] == values[:-1])
    except TypeError, ValueError:  # pandas.NA and arrays are neither equal nor unequal.
        return None
    return np.flatnonzero(changes) if 2 * np.count_nonzero(changes) < len(values) else None


def _code(values: NDArray[Any]) -> tuple[Integers, int]:
    """Give equal numbers or dates equal codes, below the count returned; some may go unused."""
    if values.dtype.kind in "iu":
        low = values.min()
        span = int(values.max()) - int(low) + 1
        if span <= 2 * len(values):
            return np.subtract(values, low, dtype=np.int64, casting="unsafe"), span
    distinct, codes = np.unique(values, return_inverse=True)
    codes[values != values] = -1
    return codes.astype(np.int64, copy=False), len(distinct)


def _code_objects(values: NDArray[Any], name: str) -> tuple[Integers, int]:
    """Do as `_code` by hashing, which is faster for text and needs no order."""
    items = values.tolist()
    missing = missing_types()
    try:
        distinct = dict.fromkeys(items)
    except TypeError as error:
        raise TypeError(
            f"{name} must hold one number, string or date a row, but has an {error}."
        ) from None
    codes = {
        label: -1 if type(label) in missing or label != label else code
        for code, label in enumerate(distinct)
    }
    return np.fromiter(map(codes.__getitem__, items), np.int64, len(items)), len(codes)


def _sort(distinct: NDArray[Any]) -> NDArray[np.intp]:
    try:
        return np.argsort(distinct, kind="stable")
    except TypeError:  # Labels of mixed types: numbers by value, then the rest as text.
        keys = [
            (0, label) if isinstance(label, (int, float, np.number)) else (1, str(label))
            for label in distinct
        ]
        return np.array(sorted(range(len(keys)), key=keys.__getitem__), np.intp)
