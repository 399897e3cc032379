"""What follows from an estimate, whichever method gave it: residuals, scales and errors."""

from collections.abc import Callable
from typing import Self

import numpy as np

from momfit._estimators import Estimate, Method
from momfit._inference.quiet import lazy
from momfit._inference.roots import root_of
from momfit._kernels.solver import Linear
from momfit._solvers.pieces import Value, Work, rows_in_blocks, sum_in_blocks, total_in_blocks
from momfit._solvers.problem import Problem
from momfit._solvers.quantiles import MAD_TO_SD, median_in_blocks
from momfit._solvers.tangents import bounds_holding
from momfit._typing import Flags, Floats, Integers

OUTLIER_DISTANCE = 3.5
# A residual this small beside the data is rounding, whatever the others are.
ROUNDING = 1e-11


class Members:
    """Every array has the series first, and those by row are flat, like the engine's.

    A member by row is as large as the data. So the others read it only from a block's inference.
    """

    def __init__(self, problem: Problem, method: Method, estimate: Estimate) -> None:
        self.problem = problem
        self.method = method
        self.estimate = estimate
        self.theta = estimate.theta

    def on_block(self, work: Callable[[Self, Integers], Value]) -> Work[Value]:
        """Gives `work` an inference on the rows of a block, and the places of its series in this.

        A block may hold only part of a series, so a `scale` or the like must come from this one.
        """

        def run(part: Problem, index: Integers) -> Value:
            if part is self.problem:
                return work(self, index)
            return work(type(self)(part, self.method, self.estimate.take(index)), index)

        return run

    def total(self, by_row: Callable[[Self, Integers], Floats]) -> Floats:
        """Sums (..., rows) values, made a block at a time, to (..., count)."""
        return total_in_blocks(self.problem, self.on_block(by_row))

    def mean(self, by_row: Callable[[Self, Integers], Floats]) -> Floats:
        return self.total(by_row) / self.problem.lengths

    @lazy
    def cov(self) -> Floats:
        """Finite, with a generalised inverse where parameters are unidentified."""
        raise NotImplementedError

    @lazy
    def scale(self) -> Floats:
        raise NotImplementedError

    def relative_noise(self, mean: Floats) -> Floats | float:
        """How the noise depends on the (count, n) means: its sd is this times `scale` and sigma."""
        return 1.0

    @lazy
    def is_held(self) -> Flags:
        """Which parameters are fixed or on a bound."""
        return self.problem.on_bound(self.theta)

    @lazy
    def held_bounds(self) -> tuple[Floats | None, Floats | None]:
        """Bounds that fix the held parameters and leave the others free."""
        if self.problem.lower is None:
            return None, None
        return bounds_holding(self.theta, self.is_held)

    @lazy
    def linear(self) -> Linear:
        """The least-squares problem, linearised at the estimate."""
        solver = self.problem.engine.solver(workers=self.problem.workers)
        return solver.linearize(self.problem.rows, self.theta, *self.held_bounds, inverse=True)

    @lazy
    def has_estimate(self) -> Flags:
        flags: Flags = ~np.isnan(self.theta[:, 0])
        return flags

    @lazy
    def identified(self) -> Flags:
        silent = self.estimate.details.get("is_silent")
        return self.linear.identified if silent is None else self.linear.identified & ~silent

    @lazy
    def residual_df(self) -> Floats:
        return (self.problem.lengths - self.linear.rank).astype(np.float64)

    @lazy
    def df(self) -> Floats:
        """The degrees of freedom behind `cov`, for Student's t. May be infinite."""
        return self.residual_df

    @lazy
    def _is_regular(self) -> bool:
        return bool(self.estimate.is_plain and self.identified.all() and (self.df > 0).all())

    def reported(self, cov: Floats) -> Floats:
        """A covariance as users see it: infinite where the data say nothing."""
        if self.problem.lower is None and self._is_regular:
            return cov
        is_free = ~self.is_held
        unknown = is_free & (~self.identified | (self.df <= 0)[:, None])
        cov = np.where(is_free[:, :, None] & is_free[:, None, :], cov, 0.0)
        cov[
            unknown[:, :, None] & is_free[:, None, :] | is_free[:, :, None] & unknown[:, None, :]
        ] = np.inf
        cov[~self.has_estimate] = np.nan
        return cov

    @lazy
    def stderr(self) -> Floats:
        return np.sqrt(np.diagonal(self.reported(self.cov), axis1=1, axis2=2))

    @lazy
    def y(self) -> Floats:
        return self.problem.column(self.problem.engine.response)

    @lazy
    def weight(self) -> Floats | float:
        return self.problem.weight

    @lazy
    def fitted(self) -> Floats:
        return self.problem.engine.values(self.problem.rows, self.theta)

    @lazy
    def residuals(self) -> Floats:
        return self.y - self.fitted

    @lazy
    def rss(self) -> Floats:
        return np.where(self.has_estimate, self.linear.cost, np.nan)

    @lazy
    def mae(self) -> Floats:
        return self.mean(lambda block, _: np.abs(block.residuals))

    @lazy
    def height(self) -> Floats:
        """The mean size of the curve over sigma, beside which a small residual is rounding."""
        return self.mean(lambda block, _: np.abs(block.problem.over_sigma(block.fitted)))

    @lazy
    def standardized(self) -> Floats:
        return self.problem.over_sigma(self.residuals)

    @lazy
    def distances(self) -> Floats:
        """How far each row is from the curve, in units of `scale` times its sigma."""
        return np.abs(self.standardized)

    @lazy
    def robust_scale(self) -> Floats:
        """From the median absolute residual, which fitting k parameters has made a little small."""
        inflation = np.sqrt(self.problem.lengths / self.residual_df)
        typical = median_in_blocks(self.problem, self.on_block(lambda block, _: block.distances))
        return MAD_TO_SD * typical * np.minimum(inflation, 1e3)

    @lazy
    def outliers(self) -> Flags:
        """For one series."""
        reach = OUTLIER_DISTANCE * self.robust_scale[0]
        height = self.on_block(lambda block, _: np.abs(block.fitted).max(keepdims=True))
        rounding = ROUNDING * sum_in_blocks(self.problem, height, np.maximum)

        def flag(block: Members, _: Integers) -> Flags:
            return (block.distances > reach) & (np.abs(block.residuals) > rounding)

        return rows_in_blocks(self.problem, self.on_block(flag), bool)

    @lazy
    def cov_root(self) -> Floats:
        """Times its transpose, `cov`. Sums of its squares cannot cancel, as those with `cov` do."""
        return root_of(self.cov, self.linear)

    @lazy
    def resolution(self) -> Floats:
        """How far rounding can move each estimate. Exact data must not reject the truth for it."""
        energy = self.total(lambda block, _: np.square(block.problem.over_sigma(block.fitted)))
        variances = np.diagonal(self.linear.inverse, axis1=1, axis2=2)
        reach = np.sqrt(np.abs(variances) * energy[:, None])
        return 1e-14 * np.where(np.isfinite(reach), reach, 0) + 1e-15 * np.abs(self.theta)

    def distance_to(self, indices: list[int], values: Floats) -> Floats:
        """The estimates less a hypothesis, or zero where only rounding parts them."""
        distance: Floats = self.theta[:, indices] - values
        distance[np.abs(distance) <= self.resolution[:, indices]] = 0
        return distance

    def linearized(self, point: Floats, is_held: Flags, freed: list[int]) -> Linear:
        solver = self.problem.engine.solver(workers=self.problem.workers)
        bounds = bounds_holding(point, without(is_held, freed))
        return solver.linearize(self.problem.rows, point, *bounds, inverse=True)


def without(flags: Flags, indices: list[int]) -> Flags:
    """A copy of (count, k) flags, in which those parameters have none."""
    flags = flags.copy()
    flags[:, indices] = False
    return flags
