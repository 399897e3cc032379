"""Empirical risk minimisation."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from momfit._estimators.counts import check_response, maximise_likelihood, with_valid_response
from momfit._estimators.distances import fit_absolute, fit_huber, is_spike, scale_about
from momfit._estimators.method import Estimate, Method
from momfit._estimators.nls import least_squares
from momfit._kernels.adequacy import flag_poor_fits
from momfit._models.losses import LIKELIHOODS, LOSS_NAMES, LossName
from momfit._solvers.problem import Problem
from momfit._starts import find_start, like_start
from momfit._status import Status
from momfit._typing import Floats, Integers

_DESCENTS: dict[str, Callable[[Problem, Floats], Estimate]] = {
    "absolute": fit_absolute,
    "huber": fit_huber,
    **{name: partial(maximise_likelihood, name) for name in LIKELIHOODS},
}


@dataclass(frozen=True)
class ERM(Method):
    """Empirical risk minimisation: the curve with the least total loss.

    Parameters
    ----------
    loss
        "squared" is `NLS`. "absolute" fits the median of y. "huber" is squared within 1.345 robust
        standard deviations and absolute beyond; both resist wild y, but not wild x.
        "binomial" is maximum likelihood for a model of the probability: y is 0 or 1, or a
        proportion with ``sigma = 1/sqrt(trials)``. "poisson" is that for a model of a mean count.
    """

    name = "erm"

    loss: LossName = "squared"

    def __post_init__(self) -> None:
        self._require_choice("loss", LOSS_NAMES)

    def check(self, problem: Problem) -> None:
        check_response(problem, self.loss)

    def estimate(self, problem: Problem) -> Estimate:
        if self.loss == "squared":
            return least_squares(problem)
        with np.errstate(all="ignore"):
            if self.loss in LIKELIHOODS:
                return with_valid_response(problem, self.loss, self._minimise)
            return self._minimise(problem)

    def _minimise(self, problem: Problem) -> Estimate:
        """Descends from the start, and from two others where that goes astray."""
        start = problem.start if problem.is_started else find_start(problem)
        estimate = self._from(problem, start)
        for restart in (partial(find_start, trust_start=False), _least_squares_start):
            if estimate.is_plain:
                break
            estimate.retry(partial(self._again, problem, restart), problem)
        if self.loss not in LIKELIHOODS:
            self._leave_spikes(problem, estimate)
        return estimate

    def _leave_spikes(self, problem: Problem, estimate: Estimate) -> None:
        """A spike through one wild row can have the least loss, and yet fit no other row."""
        (at,) = is_spike(problem, estimate.theta).nonzero()
        if len(at):
            part = problem.take(at)
            other = self._from(part, find_start(part, trust_start=False))
            other.status[other.status == Status.POOR_FIT] = Status.CONVERGED
            is_better = scale_about(part, other.theta) < 0.8 * scale_about(part, estimate.theta[at])
            is_better &= other.status == Status.CONVERGED
            estimate.put(at[is_better], other.take(is_better))

    def _again(
        self, problem: Problem, restart: Callable[[Problem], Floats], astray: Integers
    ) -> Estimate:
        part = problem.take(astray)
        return self._from(part, restart(part))

    def _from(self, problem: Problem, start: Floats) -> Estimate:
        shape = problem.rows.count, problem.engine.model.k
        estimate = _DESCENTS[self.loss](problem, np.broadcast_to(start, shape).copy())
        if problem.is_started or problem.engine.model.family is not None:
            estimate.theta = like_start(problem, estimate.theta)
        solver = problem.engine.solver(workers=problem.workers)
        squares = solver.linearize(problem.rows, estimate.theta).cost
        estimate.is_plain = flag_poor_fits(solver, problem.rows, squares, estimate.status)
        return estimate


def _least_squares_start(problem: Problem) -> Floats:
    return least_squares(problem).theta
