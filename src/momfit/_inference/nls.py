"""Inference for least squares."""

import numpy as np

from momfit._estimators.nls import least_squares
from momfit._inference.base import Inference, Tester, lazy
from momfit._inference.risk import LikelihoodInference
from momfit._solvers.problem import Problem
from momfit._typing import Flags, Floats, Integers


class ResidualScale(Inference):
    @lazy
    def scale(self) -> Floats:
        return np.sqrt(self.rss / np.where(self.residual_df > 0, self.residual_df, np.nan))


class LeastSquaresInference(ResidualScale, LikelihoodInference):
    @lazy
    def cov(self) -> Floats:
        return self.linear.inverse * np.square(self.scale)[:, None, None]

    @lazy
    def loglik(self) -> Floats:
        n = self.problem.lengths
        return self.log_weights - n / 2 * (np.log(2 * np.pi * self.rss / n) + 1)

    def refit(self, held: Problem, series: Integers, is_tested: Flags) -> tuple[Floats, Floats]:
        estimate = least_squares(held)
        extra = np.where(np.isnan(estimate.cost), np.inf, estimate.cost) - self.rss[series]
        return extra / np.square(self.scale[series]), estimate.theta

    def tests(self, n_tested: int) -> dict[str, Tester]:
        first: dict[str, Tester] = {"t": self.wald_test} if n_tested == 1 else {}
        return first | {"f": self.loss_test, "wald": self.wald_test, "sandwich": self.sandwich_test}


INFERENCE = LeastSquaresInference
