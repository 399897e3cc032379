"""The empirical likelihood ratio test, with nuisance parameters profiled out, and its intervals."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
lazy from scipy import special

from momfit._estimators import EL, Estimate
from momfit._estimators.moments import Moments
from momfit._inference.base import Interval, Test, Tester, lazy
from momfit._inference.hypotheses import chi2_test
from momfit._inference.members import without
from momfit._inference.moments import MomentInference
from momfit._inference.profile import ProfiledInference
from momfit._kernels.likelihood import FLIPPED_ROWS, flipped_ratios
from momfit._solvers.descent import descend
from momfit._solvers.pieces import in_pieces
from momfit._solvers.problem import Problem
from momfit._typing import Flags, Floats, Integers

_DRAWS = 999
# Where a hypothesis has no likelihood at its first guess, it is approached in this many steps.
_APPROACH = 6

# (count, draws) values of a statistic under its hypothesis, for a piece of a batch.
type Draw = Callable[[Problem, Integers], Floats]


class ELInference(MomentInference, ProfiledInference):
    def refit(self, held: Problem, series: Integers, is_tested: Flags) -> tuple[Floats, Floats]:
        estimate, is_held = self.theta[series], self.is_held[series]
        # A parameter on its bound counts as fixed, unless it is the one in question.
        moments = Moments(held, ~is_held | is_tested)
        theta, value = _least_ratio(moments, estimate, ~is_held & ~is_tested)
        if moments.n_instruments:
            value -= self.estimate.cost[series]
        elif (is_pressed := (is_held & is_tested).any(axis=1)).any():
            value -= np.where(is_pressed, moments.log_ratio(estimate), 0)
        return value, theta

    def tests(self, n_tested: int) -> dict[str, Tester]:
        return {"bootstrap": self._bootstrap_test, "chi2": self._chi2_test, "wald": self.wald_test}

    def intervals(self) -> dict[str, Callable[[float], Interval]]:
        return {
            "bootstrap": self._bootstrap_interval,
            "chi2": self._chi2_interval,
            "wald": self.wald_interval,
        }

    def _chi2_test(self, indices: list[int], values: Floats) -> Test:
        return chi2_test(self.profile(indices, values), len(indices))

    def _chi2_interval(self, level: float) -> Interval:
        return self.profile_interval(float(special.chdtri(1, 1 - level)))

    def _bootstrap_test(self, indices: list[int], values: Floats) -> Test:
        statistic = self.profile(indices, values)
        return self._ranked(statistic, len(indices), self._null_draws(indices))

    def _ranked(self, statistic: Floats, df: int, draw: Draw) -> Test:
        def rank(part: Problem, index: Integers) -> Floats:
            draws = draw(part, index)
            counts = [(draws >= statistic[index, None]).sum(axis=1), np.isinf(draws).sum(axis=1)]
            shares = (1 + np.column_stack(counts)) / (_DRAWS + 1)
            return np.where(np.isnan(draws[:, :1] + statistic[index, None]), np.nan, shares)

        pvalue, smallest = in_pieces(self.problem, rank).T
        return Test(statistic, pvalue, df, "bootstrap", smallest)

    def _bootstrap_interval(self, level: float) -> Interval:
        beyond = int((1 - level) * (_DRAWS + 1) + 1e-6)
        if not beyond:
            raise ValueError(
                f"confidence_level is {level}, and EL's bootstrap reaches {1 - 1 / (_DRAWS + 1)} "
                "at most. Ask for that, or pass kind='chi2'."
            )

        def critical(parameter: int) -> Floats:
            draw = self._null_draws([parameter])
            return in_pieces(self.problem, lambda *piece: np.sort(draw(*piece))[:, -beyond])

        return self.profile_interval(np.transpose([*map(critical, range(self.theta.shape[1]))]))

    def _null_draws(self, indices: list[int]) -> Draw:
        """Draws the statistic of a linearised model whose residuals have random signs.

        Profiling leaves of the moments only each row's influence on the tested parameters, and
        the extra restrictions, whose own statistic is subtracted.
        """
        # The residuals of exact data are rounding, which has no law to draw from.
        is_exact = self.scale <= 1e-14 * self.height
        n_extra = self.n_extra

        def draw(part: Problem, index: Integers) -> Floats:
            theta = self.theta[index]
            rows = Moments(part, ~without(self.is_held[index], indices)).influences(theta, indices)
            if n_extra:
                rows = np.vstack([_unexplained(part, theta), rows])
            return np.where(is_exact[index, None], 0, _flipped(part, rows, n_extra))

        return draw


class InstrumentedELInference(ELInference):
    own_members = ("overidentification",)

    @lazy
    def overidentification(self) -> Test:
        def draw(part: Problem, index: Integers) -> Floats:
            return _flipped(part, _unexplained(part, self.theta[index]), 0)

        if not self.n_extra:
            return self.nothing_to_test()
        return self._ranked(self.estimate.cost.copy(), self.n_extra, draw)


def _unexplained(problem: Problem, theta: Floats) -> Floats:
    return Moments(problem, np.less(*problem.bounds())).unexplained(theta)


def _flipped(problem: Problem, rows: Floats, n_given: int) -> Floats:
    signs, normals = _randomness(problem.seed, len(rows))
    return flipped_ratios(rows, problem.lengths, signs, normals, n_given)


@lru_cache(maxsize=8)
def _randomness(seed: int, q: int) -> tuple[Floats, Floats]:
    generator = np.random.default_rng(seed)
    signs = 1.0 - 2.0 * generator.integers(0, 2, (_DRAWS, FLIPPED_ROWS))
    # All series share these draws, so their lengths are spread evenly rather than left to chance.
    lengths = np.sqrt(special.chdtri(q, (np.arange(_DRAWS) + 0.5) / _DRAWS))
    normals = generator.standard_normal((_DRAWS, q))
    return signs, normals * (lengths / np.linalg.norm(normals, axis=1))[:, None]


def _least_ratio(moments: Moments, estimate: Floats, is_free: Flags) -> tuple[Floats, Floats]:
    """Minimises -2 log R over the free parameters, with the others that are used at their start."""
    problem = moments.problem
    target = np.where(moments.is_used, problem.start, estimate)
    if not is_free.any():
        return target, moments.log_ratio(target)

    def descend_from(at: Integers, start: Floats, by_squares: bool) -> tuple[Floats, Floats]:
        part = moments.take(at)
        lower, upper = (np.where(is_free[at], side, start) for side in part.problem.bounds())
        start = np.clip(start, lower, upper)
        if by_squares:
            solver = problem.engine.solver()
            start = solver.solve(part.problem.rows, start, lower, upper, tolerance=1e-3)[0]
        return descend(part.likelihood, part.problem, start, lower, upper)[:2]

    theta, value = descend_from(np.arange(len(target)), target, not moments.n_instruments)
    lost = np.flatnonzero(np.isinf(value))
    here = before = estimate[lost]
    for left in range(_APPROACH - 1, -1, -1):
        if not len(lost):
            break
        on_the_way = target[lost] + (estimate[lost] - target[lost]) * left / _APPROACH
        guess = np.where(is_free[lost], 2 * here - before, on_the_way)
        found, reached = descend_from(lost, guess, False)
        is_finite = np.isfinite(reached)
        lost, before, here = lost[is_finite], here[is_finite], found[is_finite]
        if not left:
            theta[lost], value[lost] = here, reached[is_finite]
    return theta, value


def _choose(problem: Problem, method: EL, estimate: Estimate) -> ELInference:
    kind = InstrumentedELInference if method.has_own_columns else ELInference
    return kind(problem, method, estimate)


INFERENCE = _choose
