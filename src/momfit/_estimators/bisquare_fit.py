"""The MM-estimate for noise of a known shape."""

import math
from enum import IntEnum
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from momfit._estimators.method import Estimate
from momfit._kernels.mm import mm_estimates
from momfit._kernels.mom import median_of_means
from momfit._kernels.partition import Partition
from momfit._models.bisquare import BISQUARE, BISQUARE_NEWTON
from momfit._models.losses import Loss
from momfit._solvers.problem import Problem
from momfit._starts.candidates import sample
from momfit._starts.kinks import settle_on_kinks
from momfit._typing import Floats

# What only proposes curves sees no more rows of a series than this.
MOST_SEARCHED = 8192


class Note(IntEnum):
    """The bits of the detail "notes", which the kernel writes."""

    EXACT = 1
    TOO_FEW = 2
    RUN = 4
    UNEVEN = 8


def bisquare_fit(
    problem: Problem, starts: Floats, tuning: float, explores: bool, loss: Loss = BISQUARE_NEWTON,
    least_scales: Floats | None = None,
) -> Estimate:  # fmt: skip
    """From (count, m, k) starts and, if it `explores`, from MOM, its groups and random subsets.

    The details are "scale", "notes", and "grain": the kernel's (tie, silence, step) of y.
    "noise" and "pilot" are the shape of the noise, here constant, and the curve it is taken on.
    It ends at a minimum of `loss`. A scale is at least its entry in `least_scales`.
    """
    engine, rows, workers = problem.engine, problem.rows, problem.workers
    if explores and rows.shortest <= MOST_SEARCHED < rows.longest:
        is_long = problem.lengths > MOST_SEARCHED
        kinds = np.flatnonzero(is_long), np.flatnonzero(~is_long)
        parts = [(i, bisquare_fit(problem.take(i), starts[i], tuning, explores)) for i in kinds]
        return Estimate.gather(rows.count, parts)
    squares = engine.solver(workers=workers, residuals=True)
    seeds, n_subsets = starts[:, :0], 0
    if explores:
        seen = sample(problem, MOST_SEARCHED, False).rows if rows.longest > MOST_SEARCHED else rows
        groups = Partition(seen, problem.n_free or 1, 0, 0.0, "stratified", -1, problem.seed)
        centre, _, _, votes, _ = median_of_means(
            squares, groups, np.ascontiguousarray(starts[:, 0]), problem.lower, problem.upper,
            None, engine.symmetries, True, False,
        )  # fmt: skip
        seeds, n_subsets = np.concatenate((centre[:, None], votes), 1), _subsets(problem.n_free)
    theta, cost, status, scale, grain, notes, is_plain = mm_estimates(
        squares, engine.solver(BISQUARE, workers), engine.solver(loss, workers), rows,
        starts, seeds, problem.lower, problem.upper, engine.symmetries, problem.n_free, n_subsets,
        tuning, least_scales, problem.seed,
    )  # fmt: skip
    if not is_plain and engine.model.has_kinks:
        solver, cutoffs = engine.solver(loss, workers), tuning * scale[:, None]
        with np.errstate(all="ignore"):
            losses = solver.linearize(rows, theta, settings=cutoffs).cost
            settle_on_kinks(solver, problem, theta, losses, status, cutoffs)
    details: dict[str, NDArray[Any]] = {"scale": scale, "grain": grain, "notes": notes}
    details |= {"noise": np.zeros((len(theta), 4)), "pilot": theta.copy()}
    return Estimate(theta, cost, status, is_plain, details)


@cache
def _subsets(n_free: int) -> int:
    """Enough that, with 35% outliers, all hold one once in 1,000 fits. The solver takes eights."""
    needed = math.log(1e-3) / math.log1p(-(0.65 ** (n_free + 1)))
    return min(8 * math.ceil(needed / 8), 1024)
