"""What EL and GMM have in common: a covariance that lets the noise differ from row to row."""

import numpy as np

from momfit._estimators.moments import Moments
from momfit._inference.base import Test, lazy
from momfit._inference.nls import ResidualScale
from momfit._inference.roots import root_of
from momfit._typing import Flags, Floats


class MomentInference(ResidualScale):
    @lazy
    def _products(self) -> Floats:
        return Moments(self.problem, ~self.is_held).influence_sums(self.theta, self.linear.root)[1]

    @lazy
    def cov_root(self) -> Floats:
        return self.linear.root @ root_of(self._products)

    @lazy
    def cautious_root(self) -> Floats:
        """A few rows may decide the curve at some x, and their residuals understate their noise."""
        if self.method.has_own_columns:
            return self.cov_root
        basis, variance = self.linear.root, np.square(self.scale)[:, None, None]
        absorbed = Moments(self.problem, ~self.is_held).absorbed(self.theta, basis)
        return basis @ root_of(self._products + np.nan_to_num(variance) * absorbed)

    @lazy
    def identified(self) -> Flags:
        if not self.method.has_own_columns:
            return super().identified
        return super().identified & self.estimate.details["identified"]

    @property
    def n_extra(self) -> int:
        """How many instruments there are beyond one for each free parameter."""
        return max(Moments(self.problem, ~self.is_held).n_instruments - self.problem.n_free, 0)

    def nothing_to_test(self) -> Test:
        zeros = np.where(self.has_estimate, 0, np.nan)
        return Test(zeros, zeros + 1, 0, "chi2", 1.0)
