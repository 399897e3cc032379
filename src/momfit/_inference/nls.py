"""Inference for least squares."""

import numpy as np

from momfit._estimators.nls import least_squares
from momfit._inference.base import Inference, Tester, lazy
from momfit._inference.risk import LikelihoodInference
from momfit._kernels.errors import root_mean_squares
from momfit._solvers.problem import Problem
from momfit._typing import Flags, Floats, Integers


class ResidualScale(Inference):
    @lazy
    def scale(self) -> Floats:
        return root_mean_squares(self.rss, self.residual_df)


class LeastSquaresInference(ResidualScale, LikelihoodInference):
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
