"""What every estimator is, and what it returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from momfit._inputs import Table, brief
from momfit._solvers.problem import HoldsArrays, Problem
from momfit._starts import beats
from momfit._status import Status
from momfit._typing import Flags, Floats, Integers, Statuses


@dataclass(slots=True)
class Estimate(HoldsArrays):
    """Arrays with a row for each series. `details` holds what only this estimator has."""

    theta: Floats
    cost: Floats
    status: Statuses
    is_plain: bool  # true only if every status is CONVERGED
    details: dict[str, NDArray[Any]] = field(default_factory=dict)

    def take(self, index: slice | Integers | Flags) -> Estimate:
        details = {name: values[index] for name, values in self.details.items()}
        return Estimate(
            self.theta[index], self.cost[index], self.status[index], self.is_plain, details
        )

    def put(self, index: slice | Integers, part: Estimate) -> None:
        """Overwrites some series. A detail is NaN or zero where a series lacks it."""
        self.theta[index], self.cost[index], self.status[index] = part.theta, part.cost, part.status
        self.is_plain &= part.is_plain
        for name, values in part.details.items():
            blank = np.nan if values.dtype.kind == "f" else 0
            whole = self.details.setdefault(name, values[:0])
            shape = (len(self.cost), *map(max, whole.shape[1:], values.shape[1:], strict=True))
            if whole.shape != shape:
                self.details[name] = np.full(shape, blank, values.dtype)
                self.details[name][tuple(map(slice, whole.shape))] = whole
            elif values.shape[1:] != shape[1:]:
                whole[index] = blank
            self.details[name][(index, *map(slice, values.shape[1:]))] = values

    @staticmethod
    def gather(count: int, parts: Sequence[tuple[slice | Integers, Estimate]]) -> Estimate:
        """One estimate of `count` series. Those in no part have too few rows."""
        whole = Estimate(
            np.full((count, parts[0][1].theta.shape[1]), np.nan),
            np.full(count, np.nan),
            np.full(count, Status.TOO_FEW_ROWS, np.int8),
            sum(len(part.cost) for _, part in parts) == count,
        )
        for index, part in parts:
            whole.put(index, part)
        return whole

    def retry(
        self, again: Callable[[Integers], Estimate], problem: Problem, is_pulled: bool = False
    ) -> None:
        """Asks `again` for the series that may have gone astray, and keeps what is better.

        `is_pulled` says that this is a least-squares fit, which outliers move.
        """
        (poor,) = (self.status == _POOR_FIT).nonzero()
        if len(poor):
            has_pattern = problem.take(poor).has_patterns(self.theta[poor], is_pulled)
            self.status[poor[~has_pattern]] = _CONVERGED
        (astray,) = _IS_ASTRAY.take(self.status).nonzero()
        if len(astray):
            second = again(astray)
            is_better = beats(second.cost, second.status, self.cost[astray], self.status[astray])
            self.put(astray[is_better], second.take(is_better))
            self.status[self.status >= _POOR_FIT] = _CONVERGED
        self.is_plain = not np.count_nonzero(self.status)


# NumPy takes several microseconds to find out that a member of an enum is an integer.
_CONVERGED, _POOR_FIT = int(Status.CONVERGED), int(Status.POOR_FIT)
_IS_ASTRAY = np.array([s not in (Status.CONVERGED, Status.TOO_FEW_ROWS) for s in Status])


@dataclass(frozen=True)
class Method:
    """The base of the estimators' option objects."""

    name: ClassVar[str]

    @property
    def has_own_columns(self) -> bool:
        return False

    def own_columns(self, data: Table) -> dict[str, Floats]:
        """Named columns that travel with the rows, from `engine.n_columns` on. NaN drops a row."""
        return {}

    def fewest_rows(self, n_free: int) -> tuple[int, str]:
        """The least that a series may have, and the remedy for one that has fewer."""
        return max(1, n_free), "Add rows, or fix some parameters."

    def check(self, problem: Problem) -> None:
        """Raises for a single fit whose input this method cannot serve."""

    def estimate(self, problem: Problem) -> Estimate:
        """Fits series that all have enough rows. Never raises for what one series holds."""
        raise NotImplementedError

    def _require_choice(self, option: str, choices: Sequence[str]) -> None:
        value = getattr(self, option)
        if not isinstance(value, str) or value not in choices:
            raise ValueError(
                f"{type(self).__name__}'s {option} is {brief(value)}. "
                f"Choose from {', '.join(map(repr, choices))}."
            )
