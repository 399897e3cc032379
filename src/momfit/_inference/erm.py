"""Inference for empirical risk minimisation, loss by loss."""

from dataclasses import replace
from typing import Self

import numpy as np
lazy from scipy import special

from momfit._estimators import ERM, Estimate
from momfit._estimators.counts import NO_FLOOR, maximise_likelihood, variance
from momfit._estimators.distances import (
    HUBER_CORNER,
    absolute_sum,
    drawn_in,
    fit_absolute,
    scale_about,
)
from momfit._inference.base import ROUNDING, Inference, Test, Tester, lazy
from momfit._inference.counts import CountNoise
from momfit._inference.heavy_tails import HeavyTailedNoise
from momfit._inference.hypotheses import chi2_test
from momfit._inference.nls import LeastSquaresInference
from momfit._inference.risk import LikelihoodInference, RiskInference
from momfit._kernels.solver import Linear
from momfit._models.losses import HUBER, LIKELIHOODS
from momfit._solvers.descent import inverse_root
from momfit._solvers.problem import Problem
from momfit._solvers.quantiles import quantiles_in_blocks
from momfit._status import Status
from momfit._typing import Flags, Floats, Integers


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
    def scale(self) -> Floats:
        return np.where(self.has_estimate, 1, np.nan)

    @lazy
    def df(self) -> Floats:
        return np.full(len(self.theta), np.inf)

    @lazy
    def basis(self) -> Floats:
        return self.information.root

    def scores(self, block: Self, index: Integers) -> Floats:
        variances = variance(self.loss, block.fitted)
        return np.where(variances == 0, 0, block.standardized / variances)

    @lazy
    def loglik(self) -> Floats:
        return np.where(self.has_estimate, self.total(lambda block, _: block._chances()), np.nan)

    def _chances(self) -> Floats:
        """The logarithm of each row's."""
        size = np.square(self.weight)
        count, mean = self.y * size, self.inside(self.fitted)
        terms: Floats = special.xlogy(count, mean) - special.gammaln(count + 1)
        if self.loss == "poisson":
            terms += special.xlogy(count, size) - mean * size
        else:
            failures = (1 - self.y) * size
            terms += (
                special.xlogy(failures, 1 - mean)
                - special.gammaln(failures + 1)
                + special.gammaln(size + 1)
            )
        return terms

    def refit(self, held: Problem, series: Integers, is_tested: Flags) -> tuple[Floats, Floats]:
        estimate = maximise_likelihood(self.loss, held, held.start)
        cost = np.where(estimate.status == Status.NOT_FINITE, np.inf, estimate.cost)
        return cost - self.information.cost[series], estimate.theta

    def tests(self, n_tested: int) -> dict[str, Tester]:
        return {"lr": self._ratio_test, "wald": self.wald_test, "sandwich": self.sandwich_test}

    def _ratio_test(self, indices: list[int], values: Floats) -> Test:
        return replace(chi2_test(self.profile(indices, values), len(indices)), calibration="lr")


class DistanceInference(HeavyTailedNoise, RiskInference):
    """For the losses that are chosen for heavy tails."""

    @lazy
    def spread(self) -> Floats:
        """The scale by which the estimator went, which is never zero."""
        return scale_about(self.problem, self.theta)

    def near(self, held: Problem, series: Integers) -> Problem:
        return drawn_in(held, self.theta[series], self.spread[series])

    def curvatures(self, block: Self, index: Integers) -> Floats:
        """Half the second derivative of each row's loss, smoothed if need be."""
        raise NotImplementedError

    @lazy
    def mean_curvature(self) -> Floats:
        return self.mean(self.curvatures)

    def bread(self) -> Floats:
        root = inverse_root(self.slope_products(lambda *block: np.sqrt(self.curvatures(*block))))
        is_flat = np.count_nonzero(root.any(axis=2), axis=1) < self.linear.rank
        return np.where(is_flat[:, None, None], np.nan, self.basis @ root.mT @ root)

    def tests(self, n_tested: int) -> dict[str, Tester]:
        """With several parameters, the curvature of the model spoils the level of Wald's test."""
        first: dict[str, Tester] = {"wald": self.wald_test} if n_tested == 1 else {}
        return first | {"f": self.loss_test, "wald": self.wald_test, "sandwich": self.sandwich_test}


class HuberInference(DistanceInference):
    @lazy
    def scale(self) -> Floats:
        return np.where(self.has_estimate, self.spread, np.nan)

    def _corners(self, block: Self, index: Integers) -> Floats:
        return block.problem.by_row(HUBER_CORNER * self.scale[index])

    def scores(self, block: Self, index: Integers) -> Floats:
        """Only their squares count."""
        return np.minimum(block.distances, self._corners(block, index))

    def curvatures(self, block: Self, index: Integers) -> Floats:
        return (block.distances <= self._corners(block, index)).astype(float)

    @lazy
    def _variance(self) -> Floats:
        """What takes the place of the residual variance, with Huber's correction for few rows."""
        share = self.mean_curvature
        correction = 1 + self.linear.rank / self.problem.lengths * (1 - share) / share
        squares = self.total(lambda *block: np.square(self.scores(*block))) / self.residual_df
        return np.square(correction / share) * squares

    @lazy
    def unit_error(self) -> Floats:
        return np.sqrt(self._variance)

    def refit(self, held: Problem, series: Integers, is_tested: Flags) -> tuple[Floats, Floats]:
        """The scale stays that of the full fit."""
        corner, solver = HUBER_CORNER * self.scale[series, None], held.engine.solver(HUBER)
        near = self.near(held, series)
        theta, cost, _, _ = solver.solve(near.rows, near.start, near.lower, near.upper, corner)
        least = solver.linearize(near.rows, self.theta[series], settings=corner).cost
        rise = np.where(np.isnan(cost), np.inf, cost) - least
        return rise / (self._variance[series] * self.mean_curvature[series]), theta


class AbsoluteInference(DistanceInference, LikelihoodInference):
    """The precision of a median depends on the density of the errors at zero."""

    @lazy
    def scale(self) -> Floats:
        return self.robust_scale

    def scores(self, block: Self, index: Integers) -> Floats:
        """Only their squares count, and a row on the curve is as uncertain as any other."""
        return np.full(block.problem.rows.total, 0.5)

    def curvatures(self, block: Self, index: Integers) -> Floats:
        """Epanechnikov's kernel."""
        width = block.problem.by_row(self._bandwidth[index])
        return 0.75 * np.maximum(1 - np.square(block.standardized / width), 0) / width

    @lazy
    def _bandwidth(self) -> Floats:
        """Hall and Sheather's."""
        n = np.maximum(self.problem.lengths, 1)
        residuals = self.on_block(lambda block, _: block.standardized)
        low, high = quantiles_in_blocks(
            self.problem, residuals, np.full((len(n), 2), [0.25, 0.75])
        ).T
        spread = (high - low) / 1.34
        # Where most rows lie on the curve, the quartiles say nothing of the others.
        is_rounding = ~(spread > ROUNDING * self.height)
        if is_rounding.any():
            spread[is_rounding] = np.maximum(self._mean_distance, self.spread)[is_rounding]
        share = np.cbrt(1.5 / (2 * np.pi) * special.ndtri(0.975) ** 2 / n)
        width: Floats = spread * 2 * special.ndtri(0.5 + np.minimum(share, 0.49))
        return width

    @lazy
    def _mean_distance(self) -> Floats:
        return self.mean(lambda block, _: block.distances)

    @lazy
    def unit_error(self) -> Floats:
        return 0.5 / self.mean_curvature

    @lazy
    def loglik(self) -> Floats:
        """Of Laplace's distribution."""
        return self.log_weights - self.problem.lengths * (np.log(2 * self._mean_distance) + 1)

    def refit(self, held: Problem, series: Integers, is_tested: Flags) -> tuple[Floats, Floats]:
        near = self.near(held, series)
        theta = fit_absolute(near, near.start).theta
        rise = absolute_sum(near, theta) - absolute_sum(near, self.theta[series])
        return 4 * self.mean_curvature[series] * np.where(np.isnan(rise), np.inf, rise), theta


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
