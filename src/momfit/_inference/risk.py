"""What least squares and the other losses share: sandwiches, profiles and information criteria."""

from collections.abc import Callable
from dataclasses import replace
from typing import ClassVar, Self

import numpy as np

from momfit._inference.base import Interval, Test, lazy
from momfit._inference.hypotheses import f_test
from momfit._inference.profile import ProfiledInference
from momfit._inference.roots import root_of, squared
from momfit._kernels.algebra import cross_products, transform
from momfit._kernels.errors import row_lengths
from momfit._solvers.pieces import sum_in_blocks
from momfit._solvers.problem import Problem
from momfit._solvers.tangents import slopes_and_residuals
from momfit._typing import Floats, Integers


class RiskInference(ProfiledInference):
    """The defaults are those of least squares. `block` is as in `on_block`."""

    def scores(self, block: Self, index: Integers) -> Floats:
        """Minus half the slope of each row's loss in its mean over sigma."""
        return block.standardized

    @lazy
    def basis(self) -> Floats:
        """Coordinates in which correlated parameters cost no digits."""
        return self.linear.root

    def bread(self) -> Floats:
        """The inverse of half the Hessian of the total loss is this times the basis' transpose."""
        return self.basis

    def slope_products(self, factors: Callable[[Self, Integers], Floats]) -> Floats:
        """The sums of products of the slopes along `basis`, with each row's times its factor."""
        work, basis, is_used = self.on_block(factors), self.basis, ~self.is_held

        def cross(part: Problem, index: Integers) -> Floats:
            slopes = slopes_and_residuals(part, self.theta[index], is_used[index])[:-1]
            slopes = transform(basis[index].mT, slopes, part.lengths)
            slopes *= work(part, index)
            return cross_products(slopes, slopes, part.lengths)

        return sum_in_blocks(self.problem, cross)

    @lazy
    def unit_error(self) -> Floats:
        """The standard error of an estimate along `basis`."""
        return self.scale

    @lazy
    def cov_root(self) -> Floats:
        return self.basis * self.unit_error[:, None, None]

    @lazy
    def errors(self) -> Floats:
        return row_lengths(self.basis, self.unit_error)

    @lazy
    def _sandwich_root(self) -> Floats:
        return self.bread() @ root_of(self.slope_products(self.scores))

    @lazy
    def sandwich_cov(self) -> Floats:
        """White's, with no correction for the size of the sample."""
        return squared(self._sandwich_root)

    def intervals(self) -> dict[str, Callable[[float], Interval]]:
        return {
            "wald": self.wald_interval,
            "profile": self._profile_interval,
            "sandwich": self._sandwich_interval,
        }

    def _profile_interval(self, level: float) -> Interval:
        return self.profile_interval(np.square(self.quantile(level))[:, None])

    def _sandwich_interval(self, level: float) -> Interval:
        return self.wald_interval(level, self.reported_errors(row_lengths(self._sandwich_root)))

    def sandwich_test(self, indices: list[int], values: Floats) -> Test:
        return replace(self.wald_test(indices, values, self._sandwich_root), calibration="sandwich")

    def loss_test(self, indices: list[int], values: Floats) -> Test:
        """The rise in the loss under the hypothesis, for each restriction, over its own scale."""
        q = len(indices)
        statistic = np.where(self.df > 0, self.profile(indices, values) / q, np.nan)
        return f_test(statistic, q, self.df)


class LikelihoodInference(RiskInference):
    """For a loss that is minus a log-likelihood."""

    own_members: ClassVar[tuple[str, ...]] = ("loglik", "aic", "bic")
    n_scales: ClassVar[int] = 1  # estimated beside the model's parameters

    @lazy
    def loglik(self) -> Floats:
        raise NotImplementedError

    @lazy
    def log_weights(self) -> Floats | float:
        """What sigma adds to the log-likelihood of a continuous y."""
        is_weighted = self.problem.engine.weight >= 0
        return self.total(lambda block, _: np.log(np.asarray(block.weight))) if is_weighted else 0.0

    def _criterion(self, penalty: Floats | float) -> Floats:
        n_estimated = self.problem.lengths - self.residual_df + self.n_scales
        return penalty * n_estimated - 2 * self.loglik

    @lazy
    def aic(self) -> Floats:
        return self._criterion(2)

    @lazy
    def bic(self) -> Floats:
        return self._criterion(np.log(np.maximum(self.problem.lengths, 1)))
