"""Gives a simulation's estimates the labelling of the truth, since another is no error.

Terms can change places, signs can cancel, and a phase can gain whole periods. No list of such
cases is needed: the model is fitted to the estimated curve itself, starting from the truth. If that
fit is exact and ends elsewhere, it has found the same curve under the truth's labelling.
"""

from dataclasses import replace

import numpy as np

from momfit._estimators import Estimate, Method
from momfit._estimators.batch import estimate_batch
from momfit._solvers.problem import Problem
from momfit._typing import Flags, Floats, Integers

_SEARCHED_ROWS = 2048
_SCREENED_ROWS = 16
_MOST_REFITS = 3
# Curves are the same if they differ by this share of their size, in squares.
_SAME = 1e-16
# Of the way to the next row. No whole number of periods fits into an irrational share.
_BETWEEN = 0.5**0.5


class Labelling:
    """The truth's, for the estimates of one problem."""

    @np.errstate(all="ignore")
    def __init__(self, problem: Problem, truth: Floats) -> None:
        self._problem, self._truth = problem, truth
        length = problem.rows.longest
        rows = np.arange(0, length, 1 + length // _SEARCHED_ROWS)
        jacobian = problem.engine.jacobian(_longest_series(problem, rows).rows, truth[None])
        # A few rows will do, if they include the one on which each parameter acts most.
        few = np.abs(jacobian).argmax(axis=1).tolist()
        few += range(0, len(rows), 1 + len(rows) // _SCREENED_ROWS)
        self._screen = _longest_series(problem, rows[few])
        self._slopes, self._curve = jacobian[:-1, few], jacobian[-1, few]
        self._reach = np.linalg.norm(self._slopes, axis=1)

    def impose(self, method: Method, estimate: Estimate) -> None:
        """Relabels in place. Fitting again relabels all else that the method keeps, too."""
        series = np.flatnonzero(self._is_suspect(estimate.theta))
        if not len(series):
            return
        lower, upper = (bounds.copy() for bounds in self._problem.bounds())
        for _ in range(_MOST_REFITS):
            series, twins = self._twins(series, estimate.theta[series])
            if not len(series):
                return
            # A family, or a search that rescues the fit, has its own preferred labelling. Bounds
            # halfway to that, on the parameter that moves most, keep it from going back.
            moves = np.abs(twins - estimate.theta[series])
            most = (moves * self._reach).argmax(axis=1, keepdims=True)
            room = np.where(np.arange(len(self._truth)) == most, moves / 2, np.inf)
            lower[series] = np.maximum(lower[series], twins - room)
            upper[series] = np.minimum(upper[series], twins + room)
            fenced = replace(self._problem, lower=lower, upper=upper).take(series)
            estimate.put(series, estimate_batch(method, fenced.starting_at(twins)))

    @np.errstate(all="ignore")
    def _is_suspect(self, theta: Floats) -> Flags:
        """Where the truth's slopes do not account for the curve, as they do near the truth."""
        rows = self._screen.rows.take(np.zeros(len(theta), np.int64))
        gaps = self._problem.engine.values(rows, theta).reshape(len(theta), -1) - self._curve
        unexplained = (theta - self._truth) @ self._slopes - gaps
        return 4 * _squares(unexplained) > _squares(gaps) + _SAME * _squares(self._curve)

    @np.errstate(all="ignore")
    def _twins(self, series: Integers, theta: Floats) -> tuple[Integers, Floats]:
        """The series whose curve has parameters nearer to the truth, and those parameters."""
        part, engine = self._problem.take(series), self._problem.engine
        curves = engine.values(part.rows, theta)
        part = part.with_response(curves)
        start = np.clip(self._truth, *part.bounds())
        twins, cost = engine.solver().solve(part.rows, start, part.lower, part.upper)[:2]
        before, after = (_squares((point - self._truth) * self._reach) for point in (theta, twins))
        is_twin = cost <= _SAME * part.totals(np.square(part.over_sigma(curves)))
        is_twin &= (after < 0.999 * before) & self._agree_between_rows(theta, twins)
        return series[is_twin], twins[is_twin]

    def _agree_between_rows(self, theta: Floats, twins: Floats) -> Flags | bool:
        """An aliased frequency meets every row of an even design, but is another curve."""
        engine = self._problem.engine
        if engine.path != "compiled":  # such a function may be undefined on other rows
            return True
        variables = []
        for index in range(len(engine.model.variables)):
            values, levels = self._screen.column(index), np.unique(self._problem.column(index))
            # A variable with two values is a switch, and has nothing in between.
            steps = np.diff(levels, append=levels[-1]) * _BETWEEN * (len(levels) > 2)
            variables.append((values + steps[levels.searchsorted(values)])[None])
        first, second = (engine.predict(variables, point, False)[0] for point in (theta, twins))
        return ~(_squares(first - second) > 1e4 * _SAME * _squares(first))


def _longest_series(problem: Problem, rows: Integers) -> Problem:
    return problem.select_rows(problem.lengths.argmax(0, keepdims=True), rows[None])


def _squares(values: Floats) -> Floats:
    return np.vecdot(values, values)
