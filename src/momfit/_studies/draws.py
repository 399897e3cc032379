"""The random parts of a simulation: its design, its noise and its outliers."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator

from momfit._inputs import Table, as_numbers, brief, is_table
from momfit._solvers.fallback_argument import take_rows
from momfit._studies.arguments import is_number
from momfit._typing import Floats, Integers

type Shape = tuple[int, int]  # replications, rows

_EXAMPLE = "{'share': 0.1, 'shift': 10.0}"


def is_random(source: Any) -> bool:
    """Whether it is a function of (rng, shape), or a scipy.stats distribution of either kind."""
    return not is_table(source) and (
        callable(source) or hasattr(source, "rvs") or hasattr(source, "icdf")
    )


def sample(source: Any, rng: Generator, shape: Shape, argument: str) -> Any:
    """What a random source gives, as it gives it."""
    if hasattr(source, "rvs"):
        return source.rvs(size=shape, random_state=rng)
    if hasattr(source, "icdf"):
        return source.sample(shape, rng=rng)
    before = rng.bit_generator.state
    drawn = source(rng, shape)
    parts = [drawn[name] for name in drawn] if isinstance(drawn, Mapping) else [drawn]
    # One draw shared by many replications would make the Monte Carlo errors far too small.
    if rng.bit_generator.state != before and all(np.shape(part)[-2:] != shape for part in parts):
        raise ValueError(
            f"{argument} drew values of shape {np.shape(parts[0])}, and was asked for {shape}. "
            "Draw them all, as in lambda rng, shape: rng.normal(0, 1, shape)."
        )
    return drawn


def numbers(source: Any, rng: Generator, shape: Shape, argument: str) -> Floats:
    """A read-only array of that shape, from a number or a random source."""
    drawn = sample(source, rng, shape, argument) if is_random(source) else source
    return shaped(drawn, shape, argument)


def shaped(drawn: Any, shape: Shape, argument: str) -> Floats:
    if drawn is None:
        raise TypeError(f"{argument} returned None. Return an array of shape {shape}.")
    values = as_numbers(drawn, argument)
    if values.shape not in ((), shape[1:], shape):
        raise ValueError(f"{argument} gave shape {values.shape}. Give an array of shape {shape}.")
    return np.broadcast_to(values, shape)


class Design:
    """The x of each replication. Fixed rows are repeated to reach T."""

    def __init__(self, design: Any) -> None:
        self._frame = design if is_table(design) and not isinstance(design, Mapping) else None
        self._is_table = is_table(design)
        if self._is_table:
            table = Table(design, "design")
            self._parts = {name: _column(table, name) for name in table.names}
        else:
            self._parts = {"x": design if is_random(design) else _fixed(design)}
        lengths = {part.shape[-1] for part in self._parts.values() if np.ndim(part)}
        if len(lengths) > 1 or 0 in lengths or not self._parts:
            raise ValueError(
                f"design has columns of lengths {sorted(lengths)}. Give them all the same rows."
            )
        self.n_rows: int | None = lengths.pop() if lengths else None

    def draw(self, rng: Generator, shape: Shape) -> Any:
        """An x for `fit_many`: columns of shape (T,) or `shape`, or a stack of variables."""
        if self._frame is not None and self.n_rows is not None:
            return take_rows(self._frame, np.arange(shape[1]) % self.n_rows, self.n_rows)
        parts = {name: self._part(name, rng, shape) for name in self._parts}
        return parts if self._is_table else parts["x"]

    def _part(self, name: str, rng: Generator, shape: Shape) -> Any:
        part = self._parts[name]
        if not is_random(part):
            return np.tile(part, shape[1] // part.shape[-1]) if part.ndim else part
        argument = f"design[{name!r}]" if self._is_table else "design"
        drawn = sample(part, rng, shape, argument)
        if isinstance(drawn, Mapping):
            return {key: _with_rows(drawn[key], shape, f"design[{key!r}]") for key in drawn}
        return _with_rows(drawn, shape, argument)


def _column(table: Table, name: str) -> Any:
    if is_random(table.column(name)):
        return table.column(name)
    if np.ndim(table.column(name)) > 1:
        raise ValueError(f"design[{name!r}] has several axes. Give it one value for each row.")
    try:
        return table.numbers(name)
    except TypeError, ValueError:  # text, which may label MOM's groups
        return table.labels(name)


def _fixed(design: Any) -> Floats:
    values = None if design is None else as_numbers(design, "design")
    if values is None or values.ndim not in (1, 2):
        raise ValueError(
            f"design is {brief(design)}. Pass the values of x, a mapping of columns, a scipy.stats "
            "distribution, or a function of (rng, shape)."
        )
    if values.ndim == 2 and len(values) > values.shape[1]:
        raise ValueError(
            f"design has shape {values.shape}, and rows go along its last axis. Pass one axis of "
            "values, or a mapping of several variables."
        )
    # The new axis keeps several variables from being taken for several replications.
    return values if values.ndim == 1 else values[:, None, :]


def _with_rows(drawn: Any, shape: Shape, argument: str) -> Floats:
    if drawn is not None and np.shape(drawn)[-2:] in (shape, shape[1:]):
        return as_numbers(drawn, argument)
    return shaped(drawn, shape, argument)


@dataclass(frozen=True)
class Contamination:
    """Each of `shift`, `replace` and `leverage` is None, a number or a random source."""

    share: float
    shift: Any = None
    replace: Any = None
    leverage: Any = None  # may also be a mapping of them, by column

    @staticmethod
    def read(given: Any) -> Contamination:
        if given is None:
            return Contamination(0.0)
        if not isinstance(given, Mapping):
            raise TypeError(f"contamination is {brief(given)}. Pass a mapping such as {_EXAMPLE}.")
        kinds = {key for key, value in given.items() if value is not None} - {"share"}
        if (
            not (kinds and kinds < {"shift", "replace", "leverage"})
            or {"shift", "replace"} <= kinds
        ):
            raise ValueError(
                f"contamination has the keys {brief(list(given))}. Give 'share' with 'shift' or "
                f"'replace', with 'leverage', or with both, as in {_EXAMPLE}."
            )
        share: Any = given.get("share")
        if not (is_number(share) and 0 <= share <= 1):
            raise ValueError(f"contamination's share is {brief(share)}. Pass a number from 0 to 1.")
        for kind in kinds:
            is_by_name = kind == "leverage" and isinstance(given[kind], Mapping)
            for source in given[kind].values() if is_by_name else [given[kind]]:
                if not (is_random(source) or (is_number(source) and math.isfinite(source))):
                    raise ValueError(
                        f"contamination's {kind} is {brief(source)}. Pass a number, a scipy.stats "
                        "distribution, or a function of (rng, shape)."
                    )
        return Contamination(float(share), **{kind: given[kind] for kind in kinds})

    def count(self, n_rows: int) -> int:
        """How many rows of each replication are outliers."""
        count = math.floor(self.share * n_rows + 0.5)
        if self.share and not count:
            raise ValueError(
                f"contamination's share is {self.share:g}, which is no row of {n_rows}. "
                "Raise it, or raise T."
            )
        return count

    def apply(self, rng: Generator, x: Any, y: Floats) -> Any:
        """Changes y in place, and returns the x to fit it on."""
        count, n_rows = y.shape
        shape = count, self.count(n_rows)
        if not shape[1]:
            return x
        at = np.arange(count)[:, None], _choose_rows(rng, shape, n_rows)
        if self.shift is not None:
            y[at] += numbers(self.shift, rng, shape, "contamination's shift")
        if self.replace is not None:
            y[at] = numbers(self.replace, rng, shape, "contamination's replace")
        if self.leverage is None:
            return x

        def moved(values: Floats, source: Any) -> Floats:
            own = np.broadcast_to(values, (*values.shape[:-2], *y.shape)).copy()
            for variable in own.reshape(-1, *y.shape):
                variable[at] = numbers(source, rng, shape, "contamination's leverage")
            return own

        if not is_table(x):
            return moved(x, self._leverage_by_name(("x",))["x"])
        table = Table(x, "design")
        columns = {name: table.column(name) for name in table.names}
        sources = self._leverage_by_name(table.names)
        return columns | {name: moved(table.numbers(name), sources[name]) for name in sources}

    def _leverage_by_name(self, names: tuple[str, ...]) -> Mapping[str, Any]:
        is_by_name = isinstance(self.leverage, Mapping)
        sources = self.leverage if is_by_name else dict.fromkeys(names, self.leverage)
        if not (sources and set(sources) <= set(names) and (is_by_name or len(names) == 1)):
            raise ValueError(
                f"contamination's leverage is {brief(self.leverage)}, and the design has the "
                f"columns {brief(list(names))}. Name those to move, as in {{{names[0]!r}: 10.0}}."
            )
        return sources


def _choose_rows(rng: Generator, shape: Shape, n_rows: int) -> Integers:
    """Distinct rows for each replication. Python loops over the shorter side of `shape`."""
    count, size = shape
    if count < size:
        return np.array([rng.choice(n_rows, size, replace=False) for _ in range(count)])
    # Floyd's algorithm, for every replication at once.
    lasts = np.arange(n_rows - size, n_rows)
    chosen = rng.integers(0, lasts[:, None] + 1, (size, count))
    is_taken, each = np.zeros((count, n_rows), bool), np.arange(count)
    for rows, last in zip(chosen, lasts, strict=True):
        rows[is_taken[each, rows]] = last
        is_taken[each, rows] = True
    return chosen.T
