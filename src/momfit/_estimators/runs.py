"""A start for a narrow feature that a robust fit has taken for a run of outliers."""

import numpy as np

from momfit._estimators.bisquare_fit import MOST_SEARCHED
from momfit._solvers.pieces import in_pieces
from momfit._solvers.problem import Problem
from momfit._starts import search_minimum
from momfit._starts.candidates import sample
from momfit._typing import Floats, Integers

_FAR = 2.5  # scales, so that a run takes in the flanks of a low peak
_FEWEST = 3


def start_from_run(problem: Problem, theta: Floats, scale: Floats) -> Floats:
    """Least squares on the densest run of far rows, with the curve `theta` in place of the rest.

    There the outliers cannot compete with it. A series that has no run keeps `theta`.
    """
    return in_pieces(problem, lambda part, index: _start(part, theta[index], scale[index]))


def _start(problem: Problem, theta: Floats, scale: Floats) -> Floats:
    seen = sample(problem, MOST_SEARCHED, False)
    y, means = seen.column(seen.engine.response), seen.engine.values(seen.rows, theta)
    residuals = seen.over_sigma(y - means) / seen.by_row(scale)
    is_far, around = np.stack([residuals > _FAR, residuals < -_FAR]), _windows(seen, 7)
    counts = is_far[:, around].sum(axis=1)
    most = np.maximum.reduceat(counts.max(axis=0), seen.offsets)
    is_near = (counts == seen.by_row(most))[:, around].any(axis=1)
    in_run = (is_far & is_near).any(axis=0)
    wanted, start = np.flatnonzero(most >= _FEWEST), theta.copy()
    if len(wanted):
        # The curve itself may be a spike through outliers, which a running median removes.
        smooth = np.sort(means[_windows(seen, 9)], axis=0)[4]
        # An outlier within the run must not cut it short.
        weight = seen.weight * np.where(is_near.any(axis=0) & ~in_run, 0.1, 1)
        part = seen.with_response(np.where(in_run, y, smooth)).with_weight(weight).take(wanted)
        start[wanted] = search_minimum(part.starting_at(np.full(theta.shape[1], np.nan)))[0]
    return start


def _windows(problem: Problem, width: int) -> Integers:
    """(width, rows) places of each flat row's nearest neighbours in its series."""
    first, last = problem.by_row(problem.offsets + np.outer([0, 1], problem.lengths - 1))
    begin = np.minimum(np.arange(problem.rows.total) - width // 2, last + 1 - width)
    places: Integers = np.minimum(np.maximum(begin, first) + np.arange(width)[:, None], last)
    return places
