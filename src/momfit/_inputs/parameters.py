"""Checks `start`, `bounds`, `fixed` and `rng`, and turns them into arrays."""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from momfit._inputs.libraries import is_indexed
from momfit._inputs.messages import brief
from momfit._inputs.numbers import as_numbers
from momfit._typing import Floats

type Shape = tuple[int, ...]
# Of one parameter: for all series, or for each. Floats stay out of NumPy, which is slow on them.
type Value = float | Floats

_PLAIN = frozenset([float, int, np.float64])
_SEQUENCES = (list, tuple)
_OPEN = -math.inf, math.inf
_OUTSIDE = "That is outside its bounds; change one of them."


def read_parameters(
    names: tuple[str, ...], start: Any, bounds: Any, fixed: Any, shape: Shape | None,
    labels: Any = None,
) -> tuple[Floats, bool, Floats | None, Floats | None, int]:  # fmt: skip
    """The start, whether it is complete, the bounds, and how many parameters are free.

    `shape` is that of a batch, whose series may each have their own values, or None for one fit.
    `labels` are those of its series, if they have any.
    """
    if bounds is None and fixed is None:
        # The usual calls, in a loop: no start, or plain numbers for every parameter.
        if start is None:
            return np.array([math.nan] * len(names)), False, None, None, len(names)
        plain = start
        if type(start) is dict and len(start) == len(names):
            plain = [start.get(name) for name in names]
        elif type(start) is np.ndarray and start.ndim == 1:
            plain = start.tolist()
        if (
            type(plain) in _SEQUENCES
            and len(plain) == len(names)
            and _PLAIN.issuperset(map(type, plain))
            and math.isfinite(sum(plain))
        ):
            return np.array(plain, np.float64), True, None, None, len(names)

    if labels is not None:
        start = _by_label(start, "start", labels)
        bounds = _by_label(bounds, "bounds", labels)
        fixed = _by_label(fixed, "fixed", labels)
    held = dict(_by_name(fixed, "fixed", names, "{'c': 0.0}"))
    firsts = _start_values(start, names, held, shape)
    values: list[Value] = [math.nan] * len(names)
    for index, value in firsts.items():
        values[index] = value = _read(value, "start", names[index], shape)
        if _any(abs(value) == math.inf) or (shape is None and value != value):
            raise ValueError(
                f"start is {brief(start)}. Pass finite numbers, or None for one to find."
            )
    box = {
        index: _read_pair(pair, names[index], shape)
        for index, pair in _by_name(bounds, "bounds", names, "{'b': (0, None)}")
    }
    for index, given in held.items():
        value = _read(given, "fixed", names[index], shape)
        low, high = box.get(index, _OPEN)
        if _any((value != value) | (abs(value) == math.inf)):
            raise _refusal("fixed", names[index], given, "Pass a finite number.")
        if _any((value < low) | (value > high)):
            raise _refusal("fixed", names[index], given, _OUTSIDE)
        box[index] = value, value

    n_free = len(names)
    for index, (low, high) in box.items():
        if not _any(low < high):
            values[index], n_free = low, n_free - 1
        elif _any(low == high):
            values[index] = np.where(low == high, low, values[index])
        if _any((values[index] < low) | (values[index] > high)):
            given = firsts[index] if hasattr(start, "keys") else start
            raise _refusal("start", names[index], given, _OUTSIDE)
    is_started = not any(_any(value != value) for value in values)
    if not box:
        return _table(values), is_started, None, None, n_free
    lows, highs = zip(*[box.get(index, _OPEN) for index in range(len(names))], strict=True)
    both = _table(lows + highs)
    lower = np.ascontiguousarray(both[..., : len(names)])
    return _table(values), is_started, lower, np.ascontiguousarray(both[..., len(names) :]), n_free


def _by_name(
    mapping: Any, argument: str, names: tuple[str, ...], example: str
) -> Iterator[tuple[int, Any]]:
    if mapping is None:
        return
    if not hasattr(mapping, "keys"):
        raise TypeError(f"{argument} is {brief(mapping)}. Pass a mapping, such as {example}.")
    for name in list(mapping.keys()):
        if name not in names:
            raise ValueError(
                f"{argument} names {brief(name)}, which is not a parameter. "
                f"The parameters are {brief(list(names))}."
            )
        if mapping[name] is not None:
            yield names.index(name), mapping[name]


def _by_label(given: Any, argument: str, labels: Any) -> Any:
    """The same argument, with the values of each pandas Series in the order of the labels."""

    def ordered(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [ordered(part) for part in value]
        if not is_indexed(value, labels, argument):
            return value
        places = value.index.get_indexer(labels) if value.index.is_unique else np.full(1, -1)
        if (places < 0).any():
            raise ValueError(
                f"{argument} has a Series with no single value for {brief(labels[places.argmin()])}"
                ". Index it by the labels of the series, or pass an array in their order."
            )
        return value.iloc[places]

    if hasattr(given, "keys"):
        return {name: ordered(given[name]) for name in list(given.keys())}
    return ordered(given)


def read_values(
    mapping: Any, argument: str, names: tuple[str, ...], shape: Shape | None, labels: Any
) -> tuple[list[int], Floats]:
    """The indices of the parameters in a mapping, and their finite values for each series."""
    if labels is not None:
        mapping = _by_label(mapping, argument, labels)
    given = dict(sorted(_by_name(mapping, argument, names, f"{{{names[0]!r}: 1.0}}")))
    values = _table([_read(value, argument, names[i], shape) for i, value in given.items()])
    if not given or not np.isfinite(values).all():
        raise ValueError(f"{argument} is {brief(mapping)}. Give a parameter a finite value.")
    if values.ndim == 1:
        values = values[None].repeat(math.prod(shape or ()), axis=0)
    return list(given), values


def _start_values(
    start: Any, names: tuple[str, ...], held: dict[int, Any], shape: Shape | None
) -> dict[int, Any]:
    if start is None or hasattr(start, "keys"):
        return dict(_by_name(start, "start", names, ""))
    if type(start) is np.ndarray and start.ndim == 1 and start.dtype == np.float64:
        start = start.tolist()
    elif not isinstance(start, _SEQUENCES) or _is_row_per_series(start, len(names), shape):
        start = list(np.moveaxis(np.atleast_1d(as_numbers(start, "start")), -1, 0))
    free = [index for index in range(len(names)) if index not in held]
    if len(start) not in (len(names), len(free)):
        raise ValueError(
            f"start has {len(start)} values for the parameters {brief(list(names))}. "
            "Pass one for each, or a mapping with some of them."
        )
    indices = range(len(names)) if len(start) == len(names) else free
    return {i: value for i, value in zip(indices, start, strict=True) if value is not None}


def _is_row_per_series(start: Any, k: int, shape: Shape | None) -> bool:
    """Nested lists are read as an array would be, with parameters along the last axis."""
    return bool(shape) and all(np.ndim(row) > 0 and np.shape(row)[-1] == k for row in start)


def _read(value: Any, argument: str, name: str, shape: Shape | None) -> Value:
    if type(value) in _PLAIN:
        return float(value)
    values = as_numbers(value, f"{argument} for {name!r}")
    if values.size == 1:
        return float(values.item())
    try:
        return np.broadcast_to(values, shape or ()).reshape(-1)
    except ValueError:
        remedy = f", or one for each of the {shape} series" if shape else ""
        raise ValueError(
            f"{argument} for {name!r} has shape {values.shape}. Pass one number{remedy}."
        ) from None


def _read_pair(pair: Any, name: str, shape: Shape | None) -> tuple[Value, Value]:
    if not (isinstance(pair, (tuple, list, np.ndarray)) and len(pair) == 2):
        raise TypeError(
            f"bounds for {name!r} is {brief(pair)}. Pass (low, high), with None for an open end."
        )
    low = -math.inf if pair[0] is None else _read(pair[0], "bounds", name, shape)
    high = math.inf if pair[1] is None else _read(pair[1], "bounds", name, shape)
    if _any((low > high) | (low != low) | (high != high) | (low == math.inf) | (high == -math.inf)):
        raise _refusal("bounds", name, pair, "Pass (low, high) with low below high.")
    return low, high


def _any(flags: Any) -> bool:
    return flags if type(flags) is bool else bool(flags.any())


def _table(values: Sequence[Value]) -> Floats:
    """(k,) values, or (count, k) if any differs by series."""
    if _PLAIN.issuperset(map(type, values)):
        return np.array(values)
    return np.stack(np.broadcast_arrays(*values), axis=-1)


def _refusal(argument: str, name: str, given: Any, remedy: str) -> ValueError:
    return ValueError(f"{argument} for {name!r} is {brief(given)}. {remedy}")


def draw_seed(rng: Any) -> int:
    """The seed of every random choice in one call."""
    return _seed_of_integer(rng) if type(rng) is int else _draw(rng)


def _draw(rng: Any) -> int:
    try:
        return int(np.random.default_rng(rng).integers(2**63))
    except (TypeError, ValueError) as error:
        raise type(error)(
            f"rng is {brief(rng)}. Pass an integer from 0 up, a numpy.random.Generator, or None."
        ) from None


# Making a Generator takes longer than a small fit.
_seed_of_integer = lru_cache(maxsize=256)(_draw)
