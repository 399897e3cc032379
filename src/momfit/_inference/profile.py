"""Tests and intervals that hold some parameters and fit the others again."""

from dataclasses import replace

import numpy as np

from momfit._inference.base import Inference, Interval, lazy
from momfit._solvers.pieces import in_pieces
from momfit._solvers.problem import Problem
from momfit._typing import Flags, Floats, Integers

# An end that is not found within this many first steps is open.
_FARTHEST = 1e9
_MOST_ROUNDS = 100
_TOLERANCE = 1e-8


class ProfiledInference(Inference):
    """A method supplies `refit`."""

    def refit(self, held: Problem, series: Integers, is_tested: Flags) -> tuple[Floats, Floats]:
        """How much worse `held` fits than those series' estimates, as a chi-square, and its theta.

        `held` starts near its optimum, and has the tested parameters fixed.
        """
        raise NotImplementedError

    def _hold(self, series: Integers, start: Floats, is_tested: Flags) -> tuple[Floats, Floats]:
        """Refits with the tested parameters, as many for each series, fixed at their start."""
        problem = self.problem.take(series)
        lower, upper = (np.where(is_tested, start, side) for side in problem.bounds())
        n_free = problem.n_free - int(np.count_nonzero(is_tested[:1]))
        held = replace(problem, lower=lower, upper=upper, n_free=n_free).starting_at(start)

        def refit(part: Problem, index: Integers) -> Floats:
            statistic, theta = self.refit(part, series[index], is_tested[index])
            return np.concatenate([statistic[:, None], theta], axis=1)

        found = in_pieces(held, refit)
        return found[:, 0], found[:, 1:]

    def profile(self, indices: list[int], values: Floats) -> Floats:
        """The statistic of a hypothesis, for every series."""
        statistic, series = np.full(len(self.theta), np.nan), self.has_estimate.nonzero()[0]
        start, is_tested = self.theta[series], np.zeros((len(series), self.theta.shape[1]), bool)
        start[:, indices], is_tested[:, indices] = values[series], True
        statistic[series] = self._hold(series, start, is_tested)[0]
        statistic[(self.distance_to(indices, values) == 0).all(axis=1)] = 0
        return np.maximum(statistic, 0)

    def profile_interval(
        self, critical: Floats | float, limits: Interval | None = None
    ) -> Interval:
        """The values around each estimate whose statistic is at most `critical`, within limits."""
        lower, upper = self.problem.bounds()
        ends = np.where(self.has_estimate[:, None], limits or (lower, upper), np.nan)
        cutoff = np.broadcast_to(np.sqrt(critical), lower.shape)
        is_sought = (lower < upper) & self.identified & (cutoff < np.inf)
        is_sought &= (self.has_estimate & (self.df > 0))[:, None]
        at = np.array([is_sought, is_sought]).nonzero()
        ends[at] = self._ends(at[1], at[2], ends[at], cutoff[at[1:]])
        return ends[0], ends[1]

    @lazy
    def _first_steps(self) -> Floats:
        """Standard errors, with a stand-in for a parameter on its bound."""
        if not self.is_held.any():
            return self.stderr
        problem = self.problem
        solver = problem.engine.solver()
        free = solver.linearize(
            problem.rows, self.theta, problem.lower, problem.upper, inverse=True
        )
        variances = np.abs(np.diagonal(free.inverse, axis1=1, axis2=2))
        guess = np.sqrt(variances * (free.cost / problem.lengths)[:, None])
        guess = np.where(np.isfinite(guess) & (guess > 0), guess, 1e-3 * np.abs(self.theta) + 1e-9)
        return np.where(self.is_held, guess, self.stderr)

    def _ends(self, series: Integers, index: Integers, limits: Floats, cutoff: Floats) -> Floats:
        """Walks from the estimates towards `limits` until the root of the statistic is `cutoff`.

        Each refit starts from the last one inside, so that the walk follows one valley.
        """
        centre, theta = self.theta[series, index], self.theta[series]
        is_tested = index[:, None] == np.arange(theta.shape[1])
        direction, room = np.sign(limits - centre), np.abs(limits - centre)
        first = cutoff * self._first_steps[series, index]
        # Distances from the centre, and by how much the root misses the cutoff there.
        inner, outer = np.zeros(len(series)), np.full(len(series), np.inf)
        last, last_miss = inner.copy(), -cutoff
        trial = np.minimum(first, room)
        # On exact data the statistic is all rounding.
        at = np.flatnonzero((room > 0) & (first > 100 * self.resolution[series, index]))
        for _ in range(_MOST_ROUNDS):
            if not len(at):
                break
            here = trial[at]
            values = np.where(here == room[at], limits[at], centre[at] + direction[at] * here)
            start = np.where(is_tested[at], values[:, None], theta[at])
            statistic, fitted = self._hold(series[at], start, is_tested[at])
            miss = np.sqrt(np.maximum(statistic, 0)) - cutoff[at]
            is_in = miss <= 0
            inside, outside = at[is_in], at[~is_in]
            inner[inside], theta[inside], outer[outside] = here[is_in], fitted[is_in], here[~is_in]

            secant = here - miss * (here - last[at]) / (miss - last_miss[at])
            is_useful = (inner[at] < secant) & (secant < outer[at]) & np.isfinite(last_miss[at])
            is_bracketed = outer[at] < np.inf
            is_useful &= ~is_bracketed | (np.abs(miss) < 0.7 * np.abs(last_miss[at]))
            leap = here * np.where(here < 100 * first[at], 2, 10)
            inward: Floats = np.where(is_useful, secant, (inner[at] + outer[at]) / 2)
            outward: Floats = np.where(is_useful, np.minimum(secant, leap), leap)
            trial[at] = np.where(is_bracketed, inward, np.minimum(outward, room[at]))
            # The secant's error is about the product of its last two misses.
            is_near = is_useful & (np.abs(miss * last_miss[at]) <= _TOLERANCE * cutoff[at] ** 2)
            is_near &= np.abs(miss) <= 1e-5 * cutoff[at]
            last[at], last_miss[at] = here, miss
            is_open = is_in & (here > _FARTHEST * first[at])
            trial[at[is_open]] = room[at[is_open]]
            is_found = np.abs(miss) <= _TOLERANCE * cutoff[at]
            trial[at[is_found]] = here[is_found]
            at = at[~is_open & ~is_near & (np.abs(trial[at] - here) > _TOLERANCE * here)]
        return np.where(trial >= room, limits, centre + direction * trial)
