"""A start for a narrow feature that a robust fit has taken for a run of outliers."""

import numpy as np

from momfit._estimators.bisquare_fit import MOST_SEARCHED
from momfit._solvers.problem import Problem
from momfit._starts import search_minimum
from momfit._starts.candidates import sample
from momfit._typing import Flags, Floats

_FAR = 2.5  # scales, so that a run takes in the flanks of a low peak
_SHORTEST = 3


@np.errstate(all="ignore")
def start_from_run(problem: Problem, theta: Floats, scale: Floats) -> Floats:
    """Least squares on the longest run, with the curve `theta` in place of all other rows.

    There the outliers cannot compete with it. A series that has no run keeps `theta`.
    """
    seen = sample(problem, MOST_SEARCHED, False)
    y, means = seen.column(seen.engine.response), seen.engine.values(seen.rows, theta)
    residuals = seen.over_sigma(y - means) / seen.by_row(scale)
    in_run = _in_longest_run(seen, np.where(np.abs(residuals) > _FAR, np.sign(residuals), 0))
    wanted, start = np.flatnonzero(seen.totals(in_run) >= _SHORTEST), theta.copy()
    if len(wanted):
        # The curve itself may be a spike through outliers, which a running median removes.
        rows = np.arange(len(y)) - seen.by_row(seen.offsets)
        around = np.clip(rows + np.arange(-4, 5)[:, None], 0, seen.by_row(seen.lengths) - 1)
        smooth = np.sort(means[around + seen.by_row(seen.offsets)], axis=0)[4]
        part = seen.with_response(np.where(in_run, y, smooth)).take(wanted)
        start[wanted] = search_minimum(part.starting_at(np.full(theta.shape[1], np.nan)))[0]
    return start


def _in_longest_run(problem: Problem, sides: Floats) -> Flags:
    is_first = np.diff(sides, prepend=np.nan) != 0
    is_first[problem.offsets] = True
    runs = is_first.cumsum()
    lengths = np.bincount(runs, np.abs(sides))[runs]
    flags: Flags = lengths == problem.by_row(np.maximum.reduceat(lengths, problem.offsets))
    return flags & (sides != 0)
