"""One batch of a simulation: draw its data, fit them by every method, and tally the outcomes."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from momfit._api.posing import pose
from momfit._estimators import Method
from momfit._estimators.batch import estimate_batch
from momfit._inputs import brief
from momfit._results.batch import BatchResult
from momfit._results.origin import Origin
from momfit._solvers.problem import Problem
from momfit._studies.labelling import Labelling
from momfit._studies.population import Population
from momfit._studies.tally import Tally
from momfit._typing import Floats

# Large enough to hide Python's steering, and small enough to share out. Changing either number
# changes the random streams, and with them every simulated figure.
_ROWS_PER_BATCH = 250_000
_REPLICATIONS_PER_BATCH = 250
_KEPT_BYTES = 2**24

type Null = tuple[tuple[str, float], ...]  # parameters, with a value for each


class Quantity(NamedTuple):
    """A number that each replication gives, and whose mean is a cell of the table."""

    kind: str  # "error", "squared", "covered", "rejected" or "untested"
    null: Null


class Batch(NamedTuple):
    n_rows: int
    number: int
    size: int


def batches(sizes: list[int], replications: int) -> Iterator[Batch]:
    for n_rows in sizes:
        step = max(1, min(_ROWS_PER_BATCH // n_rows, _REPLICATIONS_PER_BATCH))
        for number, first in enumerate(range(0, replications, step)):
            yield Batch(n_rows, number, min(step, replications - first))


@dataclass(frozen=True)
class Trial:
    """All that a thread or another process needs to run any batch."""

    population: Population
    truth: dict[str, float]  # of every parameter, in their order
    methods: dict[str, Method]
    calibrations: dict[str, str]
    intervals: dict[str, str]
    quantities: list[Quantity]
    alpha: float
    start: Any
    bounds: Any
    fixed: Any
    seed: int

    def __call__(self, batch: Batch) -> dict[str, Tally]:
        # Once glibc has freed a block this large, it keeps one batch's memory for the next. Asking
        # the system for it afresh would take a third of the time.
        np.empty(_KEPT_BYTES, np.uint8)
        # A stream of its own, so that neither other batches nor other values of T affect it.
        key = np.random.SeedSequence(self.seed, spawn_key=(batch.n_rows, batch.number))
        x, y, sigma = self.population.draw(np.random.default_rng(key), (batch.size, batch.n_rows))
        tallies = {}
        for label, result in self._fits(x, y, sigma):
            outcomes = _Outcomes(
                result, self.alpha, self.calibrations.get(label), self.intervals.get(label)
            )
            values = np.array([outcomes.of(quantity) for quantity in self.quantities], np.float64)
            converged = result.converged
            failures = Counter(result.status[~converged].tolist())
            tallies[label] = Tally.of(values[:, converged], failures)
        return tallies

    def _fits(self, x: Any, y: Floats, sigma: Floats | None) -> Iterator[tuple[str, BatchResult]]:
        """As `fit_many`, but the methods share one problem, and no result copies its rows."""
        posed = {}
        for label, method in self.methods.items():
            owner = label if method.has_own_columns else None
            if owner not in posed:
                posed[owner] = self._pose(method, x, y, sigma)
            problem, origin, labelling = posed[owner]
            estimate = estimate_batch(method, problem)
            labelling.impose(method, estimate)
            yield label, BatchResult(problem, method, estimate, origin)

    def _pose(
        self, method: Method, x: Any, y: Floats, sigma: Floats | None
    ) -> tuple[Problem, Origin, Labelling]:
        problem, origin = pose(
            method, self.population.model, x, y, None, self.start, self.bounds, self.fixed, sigma,
            self.seed, 1, True,
        )  # fmt: skip
        if origin.is_invalid is not None and origin.is_invalid.any():
            raise ValueError("An infinite x or y was drawn. Keep noise and outliers finite.")
        if not problem.rows.total:
            raise ValueError("Every y drawn is missing. Check the noise, or the response.")
        names = list(problem.engine.model.names)
        if names != list(self.truth):
            raise ValueError(
                f"The fits have the parameters {brief(names)}, and truth has "
                f"{brief(list(self.truth))}. Give start and truth the same ones."
            )
        return problem, origin, Labelling(problem, np.array(list(self.truth.values())))


class _Outcomes:
    """Computes each test and interval once, and only if a quantity needs it."""

    def __init__(
        self, result: BatchResult, alpha: float, calibration: str | None, kind: str | None
    ) -> None:
        self._result, self._alpha = result, alpha
        self._calibration, self._kind = calibration, kind
        self._pvalues: dict[Null, Floats] = {}

    @cached_property
    def _intervals(self) -> dict[str, tuple[Floats, Floats]]:
        return self._result.conf_int(1 - self._alpha, kind=self._kind)

    def of(self, quantity: Quantity) -> Any:
        kind, null = quantity
        if kind in ("rejected", "untested"):
            if null not in self._pvalues:
                test = self._result.test(dict(null), calibration=self._calibration)
                self._pvalues[null] = test.pvalue
            pvalue = self._pvalues[null]
            return pvalue <= self._alpha if kind == "rejected" else np.isnan(pvalue)
        ((name, truth),) = null
        if kind == "covered":
            low, high = self._intervals[name]
            return (low <= truth) & (truth <= high)
        error = self._result.params[name] - truth
        with np.errstate(over="ignore"):
            return error if kind == "error" else np.square(error)
