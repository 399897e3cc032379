"""Means and their Monte Carlo errors, gathered batch by batch in constant memory."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from momfit._typing import Floats


@dataclass
class Tally:
    """Of several quantities over `count` replications. `failures` counts the others, by status."""

    count: int
    total: Floats
    squares: Floats  # about the mean
    failures: Counter[str] = field(default_factory=Counter)

    @staticmethod
    @np.errstate(all="ignore")
    def of(values: Floats, failures: Counter[str]) -> Tally:
        """`values` has a row for each quantity, and a column for each replication."""
        count, total = values.shape[1], values.sum(axis=1)
        squares = np.square(values - total[:, None] / max(count, 1)).sum(axis=1)
        return Tally(count, total, squares, failures)

    @np.errstate(all="ignore")
    def __add__(self, other: Tally) -> Tally:
        count, squares = self.count + other.count, self.squares + other.squares
        if self.count and other.count:
            squares += np.square(self.mean - other.mean) * (self.count * other.count / count)
        return Tally(count, self.total + other.total, squares, self.failures + other.failures)

    @property
    def mean(self) -> Floats:
        return self.total / (self.count or np.nan)

    @property
    def error(self) -> Floats:
        """The standard error of the mean."""
        return np.sqrt(self.squares / (self.count * (self.count - 1) or np.nan))
