"""Inference for two-step GMM: a score test, the intervals that invert it, and Hansen's J."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
lazy from scipy import special

from momfit._estimators import GMM
from momfit._estimators.moments import Moments
from momfit._estimators.nls import least_squares
from momfit._inference.base import Interval, Test, Tester, lazy
from momfit._inference.hypotheses import chi2_test
from momfit._inference.moments import MomentInference
from momfit._inference.profile import ProfiledInference
from momfit._kernels.errors import row_lengths
from momfit._solvers.descent import inverse_root
from momfit._solvers.problem import Problem
from momfit._typing import Flags, Floats, Integers

# Wald's statistic can be too large, but not by this factor.
_MOST_EXCESS = 5


class GMMInference(MomentInference, ProfiledInference):
    method: GMM
    own_members = ("overidentification",)

    @lazy
    def overidentification(self) -> Test:
        if not self.n_extra:
            return self.nothing_to_test()
        return chi2_test(self.estimate.cost.copy(), self.n_extra)

    def tests(self, n_tested: int) -> dict[str, Tester]:
        return {"score": self._score_test} | super().tests(n_tested)

    def intervals(self) -> dict[str, Callable[[float], Interval]]:
        return {"score": self._score_interval} | super().intervals()

    def refit(self, held: Problem, series: Integers, is_tested: Flags) -> tuple[Floats, Floats]:
        """The rows' pull on the tested parameters at the hypothesis, over its own spread there.

        Residuals at the estimate understate that spread where a few rows have much leverage.
        """
        point = found = held.start
        if held.n_free and self.method.has_own_columns:
            variance = np.square(self.scale[series])
            found = self.method.minimise(Moments(held, np.less(*held.bounds())), point, variance)[0]
        elif held.n_free:
            found = least_squares(held).theta
        point = np.where(np.isfinite(found), found, point)
        moments = Moments(held, ~held.on_bound(point) | is_tested)
        basis = moments.linearized(point).root
        total, products = moments.influence_sums(point, basis)
        # Any rows that span the same directions give the same score, and these lose no digits.
        tested = basis * is_tested[:, :, None]
        tested = inverse_root(tested @ tested.mT) @ tested
        pull = inverse_root(tested @ products @ tested.mT) @ tested @ total
        return np.square(pull).sum(axis=(1, 2)), point

    def _score_test(self, indices: list[int], values: Floats) -> Test:
        # Far from the data a score can vanish, and at an exact fit it is all rounding.
        q = len(indices)
        if q > 1:
            wald = q * self.curve_test(indices, values, self.cautious_root).statistic
        else:
            wald = np.square(self.wald_test(indices, values, self.cautious_root).statistic)
        statistic = np.fmax(self.profile(indices, values), wald / _MOST_EXCESS)
        return replace(chi2_test(np.where(wald > 0, statistic, wald), q), calibration="score")

    def _score_interval(self, level: float) -> Interval:
        critical = float(special.chdtri(1, 1 - level))
        errors = np.maximum(self.stderr, row_lengths(self.cautious_root))
        for index in np.flatnonzero(self.is_held.any(axis=0)).tolist():
            freed = row_lengths(self.tested_root([index]))[:, 0]
            errors[:, index] = np.where(self.is_held[:, index], freed, errors[:, index])
        reach = np.sqrt(_MOST_EXCESS * critical) * errors
        limits = self.within_bounds(self.theta - reach, self.theta + reach)
        return self.profile_interval(critical, limits)


INFERENCE = GMMInference
