"""Tests, intervals and bands that take the estimate for normal, with the covariance `cov`."""

import numpy as np
lazy from scipy import special

from momfit._inference.hypotheses import Test, f_test
from momfit._inference.members import Members
from momfit._inference.quiet import lazy
from momfit._inference.roots import whitening
from momfit._kernels.errors import row_lengths
from momfit._kernels.order import median
from momfit._solvers.tangents import bounds_holding
from momfit._typing import Flags, Floats, Integers

type Interval = tuple[Floats, Floats]


class Wald(Members):
    @lazy
    def _finite_df(self) -> Floats:
        """Within the range in which SciPy's t and F give numbers."""
        return np.minimum(np.maximum(self.df, 1e-3), 1e12)

    def quantile(self, level: float) -> Floats:
        distinct, which = self._finite_df, None
        if len(distinct) > 1:
            distinct, which = np.unique(distinct, return_inverse=True)
        quantiles: Floats = np.asarray(special.stdtrit(distinct, (1 + level) / 2), float)
        return quantiles if which is None else quantiles[which]

    def wald_interval(self, level: float, stderr: Floats | None = None) -> Interval:
        reach = self.quantile(level)[:, None] * (self.stderr if stderr is None else stderr)
        return self.within_bounds(self.theta - reach, self.theta + reach)

    def within_bounds(self, low: Floats, high: Floats) -> Interval:
        """Cuts the ends of an interval short. A series that failed has none."""
        if self.problem.lower is not None and self.problem.upper is not None:
            low, high = np.maximum(low, self.problem.lower), np.minimum(high, self.problem.upper)
        if not self.estimate.is_plain:
            low[~self.has_estimate] = high[~self.has_estimate] = np.nan
        return low, high

    def tested_root(self, indices: list[int], root: Floats | None = None) -> Floats:
        """The rows of `cov_root` for those parameters, or of another covariance's root."""
        root = self.cov_root if root is None else root
        if self.problem.lower is not None and (is_held := self.is_held[:, indices, None]).any():
            # A parameter on its bound has no standard error, but would have if it were free.
            free = self.linearized(self.theta, self.is_held, indices).root
            root = np.where(
                np.any(is_held, 1, keepdims=True), free * self._noise_at_estimate(), root
            )
        return root.take(indices, 1)

    def wald_test(self, indices: list[int], values: Floats, root: Floats | None = None) -> Test:
        """t for one parameter, and F for several."""
        root, distance = self.tested_root(indices, root), self.distance_to(indices, values)
        if not self.is_regular:
            distance[self.is_unknown[:, indices]] = 0
        scores = distance / row_lengths(root)
        scores[distance == 0] = 0
        if len(indices) == 1:
            t = scores[:, 0]
            return Test(t, 2 * special.stdtr(self._finite_df, -np.abs(t)), 1, "t")
        root = np.where(self.identified[:, indices, None], root, 0)
        whitened = np.einsum("sij,sj->si", whitening(root)[0], distance)
        is_finite = np.isfinite(scores).all(axis=1, keepdims=True)
        statistic = np.square(np.where(is_finite, whitened, scores)).mean(axis=1)
        return f_test(statistic, len(indices), self._finite_df)

    def curve_test(self, indices: list[int], values: Floats, root: Floats | None = None) -> Test:
        """Wald's F, with the distance to the hypothesis measured between the curves.

        Along a curved valley, Wald's ellipse leaves out hypotheses whose curve is all but the
        fitted one. For a linear model the two tests are the same.
        """
        wald = self.wald_test(indices, values, root)
        problem = self.problem.with_response(self.fitted).starting_at(self.theta)
        held = problem.holding(indices, values)
        solver = problem.engine.solver(workers=problem.workers)
        apart = solver.solve(held.rows, held.start, held.lower, held.upper)[1]
        # The same squared distance, were the model its tangent plane.
        root = self.linearized(self.theta, self.is_held, indices).root[:, indices]
        straight = np.einsum("sij,sj->si", whitening(root)[0], self.theta[:, indices] - values)
        share = apart / np.square(straight).sum(axis=1)
        statistic = np.where(np.isfinite(share) & (share > 0), share, 1) * wald.statistic
        return f_test(statistic, len(indices), self._finite_df)

    def _noise_at_estimate(self) -> Floats:
        """A typical row's standard deviation over its sigma, as (count, 1, 1)."""
        relative = self.relative_noise(self.problem.by_series(self.fitted))
        typical = median(relative) if isinstance(relative, np.ndarray) else relative
        return (self.scale * typical)[:, None, None]

    @lazy
    def cautious_root(self) -> Floats:
        """A wider `cov_root`, for a method whose own is too narrow in some directions."""
        return self.cov_root

    @np.errstate(all="ignore")
    def band(self, jacobian: Floats, level: float, sigma: Floats | None) -> Interval:
        """Around the (k + 1, count, n) slopes and values; of a new row if it has a `sigma`."""
        slopes, mean = jacobian[:-1], jacobian[-1]
        if self.problem.lower is not None:
            slopes = np.where(self.is_held.T[:, :, None], 0, slopes)
        moves = self.cautious_root.mT @ slopes.swapaxes(0, 1)
        variance = np.square(moves, out=moves).sum(axis=1)
        if not self.is_regular:
            variance[self.df <= 0] = np.inf
            if len(vague := np.flatnonzero(self.has_estimate & ~self.identified.all(axis=1))):
                variance[vague] += np.where(self._is_estimable(vague, slopes[:, vague]), 0, np.inf)
        reach = self.quantile(level)[:, None] * np.sqrt(variance)
        if sigma is not None:
            reach = np.hypot(reach, self.noise_reach(level, mean) * sigma)
        return mean - reach, mean + reach

    def _is_estimable(self, series: Integers, slopes: Floats) -> Flags:
        """Where (k, count, n) slopes are combinations of the rows', so that the data fix the curve
        even though they leave some parameters open."""
        part, theta = self.problem.take(series), self.theta[series]
        bounds = bounds_holding(theta, self.is_held[series])
        root = part.engine.solver().linearize(part.rows, theta, *bounds, inverse=True).root
        rows = part.by_series(part.over_sigma(part.engine.jacobian(part.rows, theta)[:-1]), 0)
        rows = np.where(
            self.is_held[series, :, None] | np.isnan(rows.swapaxes(0, 1)), 0, rows.swapaxes(0, 1)
        )
        shares = rows @ (rows.mT @ root)
        along = root.mT @ slopes.swapaxes(0, 1)
        miss = np.abs(shares @ along - slopes.swapaxes(0, 1))
        is_missed = miss > 1e-4 * (np.abs(shares) @ np.abs(along))
        return ~(is_missed & ~self.identified[series, :, None]).any(axis=1)

    def noise_reach(self, level: float, mean: Floats) -> Floats:
        """How far from the curve a new row with a sigma of 1 may fall."""
        reach: Floats = (self.quantile(level) * self.scale)[:, None] * self.relative_noise(mean)
        return reach
