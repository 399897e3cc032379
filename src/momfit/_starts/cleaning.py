"""Responses from which least squares can find the neighbourhood of a robust fit."""

import numpy as np

from momfit._kernels.search import without_extremes, without_spikes
from momfit._solvers.problem import Problem
from momfit._starts.candidates import response_of, with_rows
from momfit._starts.plan import Plan
from momfit._typing import Floats

# How many rows to either side the envelope of each round looks. Other rounds only cut spikes.
_ENVELOPES = {1: 2, 2: 1}


def cleaned(problem: Problem, plan: Plan, level: int) -> Problem:
    """A sample with its outliers flattened, in a way that differs from round to round."""
    y = response_of(problem)
    if plan.n_variables == 1 and level in _ENVELOPES:
        y = without_spikes(problem.rows, _envelope(problem, y, level))
    elif plan.takes_medians:
        y = without_spikes(problem.rows, y)
    else:
        y = without_extremes(problem.rows, y)  # its neighbours say nothing of a row
    columns = list(problem.rows.columns)
    columns[problem.engine.response] = y
    return with_rows(problem, problem.rows.with_columns(tuple(columns), problem.rows.shared))


def _envelope(problem: Problem, y: Floats, level: int) -> Floats:
    """Cuts off runs of outliers on the side that has more, which a running median lets through."""
    lengths, reach = problem.lengths, _ENVELOPES[level]
    spikes = y - without_spikes(problem.rows, y)
    sides = np.where(problem.totals(np.cbrt(spikes)) < 0, -1.0, 1.0).repeat(lengths)
    firsts = problem.offsets.repeat(lengths)
    window = np.arange(len(y)) + np.arange(-reach, reach + 1)[:, None]
    window = np.clip(window, firsts, firsts + lengths.repeat(lengths) - 1)
    return sides * (sides * y)[window].min(axis=0)[window].max(axis=0)
