"""Inference for empirical risk minimisation, loss by loss."""

from dataclasses import replace

import numpy as np

from momfit._estimators import ERM, Estimate
from momfit._estimators.counts import NO_FLOOR, maximise_likelihood, variance
from momfit._estimators.distances import HUBER_CORNER, absolute_sum, fit_absolute, scale_about
from momfit._inference.base import ROUNDING, Inference, Test, Tester, lazy
from momfit._inference.counts import CountNoise
from momfit._inference.heavy_tails import HeavyTailedNoise
from momfit._inference.hypotheses import chi2_test
from momfit._inference.nls import LeastSquaresInference
from momfit._inference.risk import LikelihoodInference, RiskInference
from momfit._kernels.solver import Linear
from momfit._models.losses import HUBER, LIKELIHOODS
from momfit._solvers.problem import Problem
from momfit._status import Status
from momfit._typing import Floats, Integers


class CountInference(CountNoise, LikelihoodInference):
    """Fisher's information with no dispersion, as in a generalised linear model."""

    n_scales = 0

    @lazy
    def information(self) -> Linear:
        solver = self.problem.engine.solver(LIKELIHOODS[self.loss], self.problem.workers)
        return solver.linearize(
            self.problem.rows, self.theta, *self.held_bounds, NO_FLOOR, inverse=True
        )

    @lazy
    def cov(self) -> Floats:
        return self.information.inverse

    @lazy
    def scale(self) -> Floats:
        return np.where(self.has_estimate, 1, np.nan)

    @lazy
    def df(self) -> Floats:
        return np.full(len(self.theta), np.inf)

    def bread(self) -> Floats:
        return self.cov

    def scores(self) -> Floats:
        variances = variance(self.loss, self.fitted)
        return np.where(variances == 0, 0, super().scores() / variances)

    @lazy
    def loglik(self) -> Floats:
        from scipy.special import gammaln, xlogy

        size = np.square(self.weight)
        count, mean = self.y * size, self.inside(self.fitted)
        terms = xlogy(count, mean) - gammaln(count + 1)
        if self.loss == "poisson":
            terms += xlogy(count, size) - mean * size
        else:
            failures = (1 - self.y) * size
            terms += xlogy(failures, 1 - mean) - gammaln(failures + 1) + gammaln(size + 1)
        return np.where(self.has_estimate, self.problem.totals(terms), np.nan)

    def refit(self, held: Problem, series: Integers, indices: list[int]) -> tuple[Floats, Floats]:
        estimate = maximise_likelihood(self.loss, held, held.start)
        cost = np.where(estimate.status == Status.NOT_FINITE, np.inf, estimate.cost)
        return cost - self.information.cost[series], estimate.theta

    def tests(self, n_tested: int) -> dict[str, Tester]:
        return {"lr": self._ratio_test, "wald": self.wald_test, "sandwich": self.sandwich_test}

    def _ratio_test(self, indices: list[int], values: Floats) -> Test:
        return replace(chi2_test(self.profile(indices, values), len(indices)), calibration="lr")


class DistanceInference(HeavyTailedNoise, RiskInference):
    """For the losses that are chosen for heavy tails."""

    def curvatures(self) -> Floats:
        """Half the second derivative of each row's loss, smoothed if need be."""
        raise NotImplementedError

    def bread(self) -> Floats:
        curved = self.problem.with_weight(self.weight * np.sqrt(self.curvatures()))
        solver = curved.engine.solver(workers=curved.workers)
        linear = solver.linearize(curved.rows, self.theta, *self.held_bounds, inverse=True)
        return np.where((linear.rank < self.linear.rank)[:, None, None], np.nan, linear.inverse)

    def tests(self, n_tested: int) -> dict[str, Tester]:
        """With several parameters, the curvature of the model spoils the level of Wald's test."""
        first: dict[str, Tester] = {"wald": self.wald_test} if n_tested == 1 else {}
        return first | {"f": self.loss_test, "wald": self.wald_test, "sandwich": self.sandwich_test}


class HuberInference(DistanceInference):
    @lazy
    def scale(self) -> Floats:
        return np.where(self.has_estimate, scale_about(self.problem, self.theta)[0], np.nan)

    def scores(self) -> Floats:
        corner = HUBER_CORNER * self.problem.by_row(self.scale)
        return np.clip(self.standardized, -corner, corner)

    def curvatures(self) -> Floats:
        return (np.abs(self.standardized) <= HUBER_CORNER * self.problem.by_row(self.scale)).astype(
            float
        )

    @lazy
    def _share_inside(self) -> Floats:
        return self.problem.means(self.curvatures())

    @lazy
    def _variance(self) -> Floats:
        """What takes the place of the residual variance, with Huber's correction for few rows."""
        share = self._share_inside
        correction = 1 + self.linear.rank / self.problem.lengths * (1 - share) / share
        squares = self.problem.totals(np.square(self.scores())) / self.residual_df
        return np.square(correction / share) * squares

    @lazy
    def cov(self) -> Floats:
        return self.linear.inverse * self._variance[:, None, None]

    def refit(self, held: Problem, series: Integers, indices: list[int]) -> tuple[Floats, Floats]:
        """The scale stays that of the full fit."""
        corner, solver = HUBER_CORNER * self.scale[series, None], held.engine.solver(HUBER)
        near = scale_about(held, self.theta[series])[1]
        theta, cost, _, _ = solver.solve(near.rows, near.start, near.lower, near.upper, corner)
        least = solver.linearize(near.rows, self.theta[series], settings=corner).cost
        rise = np.where(np.isnan(cost), np.inf, cost) - least
        return rise / (self._variance * self._share_inside)[series], theta


class AbsoluteInference(DistanceInference, LikelihoodInference):
    """The precision of a median depends on the density of the errors at zero."""

    @lazy
    def scale(self) -> Floats:
        return self.robust_scale

    def scores(self) -> Floats:
        """Only their squares count, and a row on the curve is as uncertain as any other."""
        return np.full(self.problem.rows.total, 0.5)

    def curvatures(self) -> Floats:
        """Epanechnikov's kernel, at Hall and Sheather's bandwidth."""
        from scipy.special import ndtri

        n = np.maximum(self.problem.lengths, 1)
        ordered = np.sort(self.problem.by_series(self.standardized), axis=1)
        spread = (_quantile(ordered, n, 0.75) - _quantile(ordered, n, 0.25)) / 1.34
        # Where most rows lie on the curve, the quartiles say nothing of the others.
        spread = np.where(spread > self._rounding, spread, self._mean_distance + 1e-100)
        share = np.cbrt(1.5 / (2 * np.pi) * ndtri(0.975) ** 2 / n)
        width = self.problem.by_row(spread * 2 * ndtri(0.5 + np.minimum(share, 0.49)))
        return 0.75 * np.maximum(1 - np.square(self.standardized / width), 0) / width

    @lazy
    def _rounding(self) -> Floats:
        return ROUNDING * self.problem.means(np.abs(self.fitted * self.weight))

    @lazy
    def _mean_distance(self) -> Floats:
        return self.problem.means(np.abs(self.standardized))

    @lazy
    def _density(self) -> Floats:
        return self.problem.means(self.curvatures())

    @lazy
    def cov(self) -> Floats:
        return self.linear.inverse * np.square(0.5 / self._density)[:, None, None]

    @lazy
    def loglik(self) -> Floats:
        """Of Laplace's distribution."""
        return self.log_weights - self.problem.lengths * (np.log(2 * self._mean_distance) + 1)

    def refit(self, held: Problem, series: Integers, indices: list[int]) -> tuple[Floats, Floats]:
        near = scale_about(held, self.theta[series])[1]
        theta = fit_absolute(near, near.start).theta
        rise = absolute_sum(near, theta) - absolute_sum(near, self.theta[series])
        return 4 * self._density[series] * np.where(np.isnan(rise), np.inf, rise), theta


def _quantile(ordered: Floats, n: Integers, share: float) -> Floats:
    """Of the first n values of each sorted row, interpolated."""
    if not ordered.size:
        return np.full(len(n), np.nan)
    place = share * (n - 1)
    below, above = (
        ordered[np.arange(len(n)), at(place).astype(np.int64)] for at in (np.floor, np.ceil)
    )
    quantile: Floats = below + place % 1 * (above - below)
    return quantile


_BY_LOSS: dict[str, type[Inference]] = {
    "squared": LeastSquaresInference,
    "absolute": AbsoluteInference,
    "huber": HuberInference,
    "binomial": CountInference,
    "poisson": CountInference,
}


def _choose(problem: Problem, method: ERM, estimate: Estimate) -> Inference:
    return _BY_LOSS[method.loss](problem, method, estimate)


INFERENCE = _choose
