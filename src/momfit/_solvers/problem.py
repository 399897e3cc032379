"""A batch of series to fit with one model."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from momfit._kernels.adequacy import have_patterns
from momfit._kernels.rows import Rows, end_to_end, realigned, rectangular
from momfit._solvers.engine import Engine
from momfit._typing import Flags, Floats, Integers


class HoldsArrays:
    """A base for slotted classes whose arrays go to the kernels, which need them aligned."""

    __slots__ = ()

    def __setstate__(self, state: tuple[None, dict[str, Any]]) -> None:
        for name, value in state[1].items():
            if isinstance(value, dict):
                value = {key: realigned(array) for key, array in value.items()}
            setattr(self, name, realigned(value) if isinstance(value, np.ndarray) else value)


@dataclass(slots=True)
class Problem(HoldsArrays):
    """`start`, `lower` and `upper` are (k,) for all series or (count, k).

    NaN in `start` is a value to be found. The bounds are both None or neither; where they are
    equal, the parameter is fixed. Every series draws its random numbers from the same `seed`.
    """

    engine: Engine
    rows: Rows
    start: Floats
    is_started: bool  # whether `start` has no NaN
    lower: Floats | None
    upper: Floats | None
    n_free: int
    seed: int
    workers: int = 1

    def take(self, index: slice | Integers) -> Problem:
        """Some of the series, in any order and with repeats, sharing their rows with this batch."""
        start, lower, upper = (
            values if values is None or values.ndim == 1 else values[index]
            for values in (self.start, self.lower, self.upper)
        )
        assert start is not None
        rows = self.rows.take(index)
        return Problem(
            self.engine, rows, start, self.is_started, lower, upper, self.n_free, self.seed,
            self.workers,
        )  # fmt: skip

    def starting_at(self, start: Floats) -> Problem:
        return replace(self, start=start, is_started=not np.isnan(start).any())

    def holding(self, indices: list[int], values: Floats) -> Problem:
        """The same problem with some parameters fixed, at (count, len(indices)) values."""
        lower, upper = self.bounds()
        start = np.broadcast_to(self.start, lower.shape).copy()
        newly_fixed = int((lower[:1, indices] < upper[:1, indices]).sum())
        start[:, indices] = lower[:, indices] = upper[:, indices] = values
        held = replace(self, lower=lower, upper=upper, n_free=self.n_free - newly_fixed)
        return held.starting_at(start)

    def select_rows(self, series: Integers, positions: Integers) -> Problem:
        """A new series for each of `series`, from its rows at those (len(series), n) places."""
        flat = positions + self.rows.spans[series, :1]
        columns = tuple(
            values.reshape(-1)[positions if is_shared else flat]
            for values, is_shared in zip(self.rows.columns, self.rows.shared, strict=True)
        )
        return replace(self.take(series), rows=rectangular(columns, *positions.shape))

    def with_response(self, y: Floats) -> Problem:
        """The same rows with another flat y."""
        return self._with_column(self.engine, self.engine.response, y, replaces=True)

    def with_weight(self, weight: Floats) -> Problem:
        """The same rows with a flat 1/sigma, in place of any that they had."""
        engine = self.engine.weighted()
        return self._with_column(engine, engine.weight, weight, replaces=self.engine.weight >= 0)

    def _with_column(self, engine: Engine, at: int, values: Floats, replaces: bool) -> Problem:
        shared = self.rows.shared
        columns = [c if shared[i] else self.column(i) for i, c in enumerate(self.rows.columns)]
        columns[at : at + replaces] = [np.ascontiguousarray(values)]
        rows = end_to_end(columns, self.lengths, shared[:at] + bytes(1) + shared[at + replaces :])
        return replace(self, engine=engine, rows=rows)

    def bounds(self) -> tuple[Floats, Floats]:
        """New (count, k) bounds, infinite where there are none."""
        lower, upper = np.empty((2, self.rows.count, self.engine.model.k))
        lower[:] = -np.inf if self.lower is None else self.lower
        upper[:] = np.inf if self.upper is None else self.upper
        return lower, upper

    def on_bound(self, theta: Floats) -> Flags:
        """Which of the (count, k) parameters are fixed or on a bound."""
        lower = -np.inf if self.lower is None else self.lower
        upper = np.inf if self.upper is None else self.upper
        flags: Flags = (theta <= lower) | (theta >= upper)
        return flags

    def has_patterns(self, theta: Floats, is_pulled: bool) -> Flags:
        """Which series have residuals that follow a variable, as those of a poor local minimum do.

        `is_pulled` says that theta is a least-squares fit, which outliers move.
        """
        if all(self.engine.model.is_linear):
            return np.zeros(self.rows.count, bool)
        residuals = self.engine.residuals(self.rows, theta)
        n_inputs = len(self.engine.model.variables) or 1
        return have_patterns(self.rows, n_inputs, residuals, self.n_free, is_pulled)

    @property
    def lengths(self) -> Integers:
        return self.rows.spans[:, 1]

    @property
    def offsets(self) -> Integers:
        """Where each series begins among flat values."""
        lengths = self.lengths
        return lengths.cumsum() - lengths

    @property
    def weight(self) -> Floats | float:
        """1/sigma, flat."""
        return 1.0 if self.engine.weight < 0 else self.column(self.engine.weight)

    def over_sigma(self, values: Floats) -> Floats:
        """Flat (..., rows.total) values times `weight`. Without sigma, they are not copied."""
        return values if self.engine.weight < 0 else values * self.weight

    def column(self, index: int) -> Floats:
        """A column's values, flat and series after series, like the engine's results."""
        values = self.rows.columns[index].reshape(-1)
        if self.rows.count == 1:
            first = 0 if self.rows.shared[index] else self.rows.spans[0, 0]
            return values[first : first + self.rows.total]
        firsts, lengths = self.rows.spans.T
        offsets = self.offsets
        if self.rows.shared[index]:
            firsts = np.zeros_like(firsts)
        if len(firsts) and (firsts - offsets == firsts[0]).all():
            return values[firsts[0] : firsts[0] + self.rows.total]
        return values[np.repeat(firsts - offsets, lengths) + np.arange(self.rows.total)]

    def by_row[Kind: np.generic](self, values: NDArray[Kind]) -> NDArray[Kind]:
        """Repeats each series' value, along the last axis, for each of its rows."""
        return values.repeat(self.lengths, axis=-1)

    def by_series(self, values: Floats, fill: float = np.nan) -> Floats:
        """Turns flat (..., rows.total) values into (..., count, longest), padded with `fill`."""
        shape = (*values.shape[:-1], self.rows.count, self.rows.longest)
        if self.rows.shortest == self.rows.longest:
            return values.reshape(shape)
        padded = np.full(shape, fill)
        padded[..., np.arange(self.rows.longest) < self.lengths[:, None]] = values
        return padded

    def totals(self, values: Floats | Flags) -> Floats:
        """Sums flat (..., rows.total) values within each series."""
        if self.rows.shortest:
            return np.add.reduceat(values, self.offsets, axis=-1, dtype=float)
        sums = np.zeros((*values.shape[:-1], self.rows.count))
        has_rows = self.lengths > 0
        if has_rows.any():
            sums[..., has_rows] = np.add.reduceat(values, self.offsets[has_rows], axis=-1)
        return sums

    def means(self, values: Floats) -> Floats:
        return self.totals(values) / self.lengths
