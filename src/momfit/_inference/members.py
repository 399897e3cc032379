"""What follows from an estimate, whichever method gave it: residuals, scales and errors."""

from collections.abc import Callable
from typing import Self

import numpy as np

from momfit._estimators import Estimate, Method
from momfit._inference.quiet import lazy
from momfit._inference.roots import squared
from momfit._kernels.algebra import cross_products
from momfit._kernels.errors import reported_errors, row_lengths
from momfit._kernels.solver import Linear
from momfit._solvers.pieces import Work, rows_in_blocks, sum_in_blocks, total_in_blocks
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

    def on_block[Value](self, work: Callable[[Self, Integers], Value]) -> Work[Value]:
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
    def cov_root(self) -> Floats:
        """Times its transpose, `cov`. Sums of its squares cannot cancel, as those with `cov` do."""
        raise NotImplementedError

    @lazy
    def cov(self) -> Floats:
        """Finite, with a generalised inverse where parameters are unidentified."""
        return squared(self.cov_root)

    @lazy
    def errors(self) -> Floats:
        """The roots of the diagonal of `cov`."""
        return row_lengths(self.cov_root)

    @lazy
    def scale(self) -> Floats:
        raise NotImplementedError

    def relative_noise(self, mean: Floats) -> Floats | float:
        """How the noise depends on the (count, n) means: its sd is this times `scale` and sigma."""
        return 1.0

    @lazy
    def is_held(self) -> Flags:
        """Which parameters are fixed or on a bound."""
        if self.problem.lower is None:
            return np.zeros(self.theta.shape, bool)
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
        df: Floats = np.subtract(self.problem.lengths, self.linear.rank, dtype=float)
        return df

    @lazy
    def df(self) -> Floats:
        """The degrees of freedom behind `cov`, for Student's t. May be infinite."""
        return self.residual_df

    @lazy
    def is_regular(self) -> bool:
        """Whether every parameter of every series is free and has a standard error."""
        if self.problem.lower is not None or not self.estimate.is_plain:
            return False
        n_known = np.count_nonzero(self.identified) + np.count_nonzero(self.df > 0)
        return bool(n_known == self.theta.size + len(self.theta))

    def reported(self, cov: Floats) -> Floats:
        """A covariance as users see it: infinite where the data say nothing."""
        if self.is_regular:
            return cov
        is_free, is_unknown = ~self.is_held, self.is_unknown
        cov = np.where(is_unknown[:, :, None] | is_unknown[:, None], np.inf, cov)
        cov = np.where(is_free[:, :, None] & is_free[:, None], cov, 0.0)
        cov[~self.has_estimate] = np.nan
        return cov

    def reported_errors(self, errors: Floats) -> Floats:
        """The same for the roots of its diagonal."""
        return reported_errors(errors, self.theta, self.is_held, self.identified, self.df)

    @lazy
    def is_unknown(self) -> Flags:
        return ~self.identified | (self.df <= 0)[:, None]

    @lazy
    def stderr(self) -> Floats:
        return self.reported_errors(self.errors)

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
        cost = self.linear.cost
        return cost if self.estimate.is_plain else np.where(self.has_estimate, cost, np.nan)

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
    def resolution(self) -> Floats:
        """How far rounding can move each estimate. Exact data must not reject the truth for it."""

        def energy(block: Members, _: Integers) -> Floats:
            curve = block.problem.over_sigma(block.fitted)[None]
            return cross_products(curve, curve, block.problem.lengths).reshape(-1)

        rounding = 1e-14 * np.sqrt(sum_in_blocks(self.problem, self.on_block(energy)))
        reach = row_lengths(self.linear.root, rounding)
        reach[~np.isfinite(reach)] = 0
        return reach + 1e-15 * np.abs(self.theta)

    def distance_to(self, indices: list[int], values: Floats) -> Floats:
        """The estimates less a hypothesis, or zero where only rounding parts them."""
        distance: Floats = self.theta.take(indices, 1) - values
        distance[np.abs(distance) <= self.resolution.take(indices, 1)] = 0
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
