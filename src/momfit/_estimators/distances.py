"""Fits under the two losses that grow as the distance from the curve: Huber's and the absolute."""

import numpy as np

from momfit._estimators.method import Estimate
from momfit._kernels.order import median
from momfit._kernels.solver import MAX_PASSES, Solver
from momfit._models.losses import HUBER
from momfit._solvers.problem import Problem
from momfit._solvers.quantiles import MAD_TO_SD
from momfit._starts.kinks import settle_on_kinks
from momfit._status import Status
from momfit._typing import Floats, Integers, Statuses

# In standard deviations. It gives 95% of the efficiency of least squares on normal errors.
HUBER_CORNER = 1.345
_MOST_ROUNDS = 100
# The corner shrinks tenfold this many times on its way to the absolute loss.
_SHRINKINGS = 8
# An edge of the absolute loss can be all but level, and the descent along it slow.
_MOST_PASSES = 10_000
_FAR = 1e4


def scale_about(problem: Problem, theta: Floats) -> tuple[Floats, Problem]:
    """The residuals' robust scale, which is positive, and the problem with wild rows drawn in.

    Only the side of a far row matters to these losses, but its size would drown the others' cost.
    """
    engine = problem.engine
    y = problem.column(engine.response)
    weight = problem.weight
    # An exact fit to most rows leaves only rounding. Where most of y is zero, not even that.
    rounding = 1e-13 * median(problem.by_series(np.abs(y * weight)))
    distances = np.abs(engine.residuals(problem.rows, theta))
    by_series = problem.by_series(distances)
    scale = np.maximum(MAD_TO_SD * median(by_series), rounding)
    if not scale.all():
        mean = problem.totals(distances) / problem.lengths
        scale = np.where(scale == 0, np.where(mean == 0, 1e-100, 1e-6 * mean), scale)
    if (by_series > _FAR * scale[:, None]).any():
        reach, values = problem.by_row(_FAR * scale), engine.values(problem.rows, theta)
        nearer = values + np.sign(y - values) * reach / weight
        problem = problem.with_response(np.where(distances > reach, nearer, y))
    return scale, problem


def absolute_sum(problem: Problem, theta: Floats) -> Floats:
    return problem.totals(np.abs(problem.engine.residuals(problem.rows, theta)))


def fit_huber(problem: Problem, start: Floats, tolerance: float = 1e-8) -> Estimate:
    """Alternates between the scale and the curve until the scale settles.

    Costs under different scales cannot be compared, so the cost is from the absolute residuals.
    """
    count = problem.rows.count
    theta, scale, status = start.copy(), np.full(count, np.inf), np.zeros(count, np.int8)
    solver = problem.engine.solver(HUBER, problem.workers)
    at: Integers = np.arange(count)
    for turn in range(_MOST_ROUNDS):
        new, part = scale_about(problem.take(at), theta[at])
        moving = np.flatnonzero(~(np.abs(new - scale[at]) <= tolerance * new))
        if not len(moving):
            break
        at, new, part = at[moving], new[moving], part.take(moving)
        # In a small sample the scale may swing between two values.
        scale[at] = new if turn < 20 else np.sqrt(new) * np.sqrt(scale[at])
        theta[at], ending = _descend(solver, part, theta[at], HUBER_CORNER * scale[at, None])
        status[at] = _after(status[at], ending)
        # A poor start makes a poor scale, so the first failures are not final.
        at = at[(status[at] <= Status.UNIDENTIFIED) | (turn < 2)]
    # That is not what was minimised, so a failure must be ahead by more than chance to be better.
    cost = _as_squares(problem, theta) * np.where(
        status, 1 + 4 * problem.n_free / problem.lengths, 1
    )
    return Estimate(theta, cost, status, not status.any())


def _descend(
    solver: Solver, problem: Problem, start: Floats, corner: Floats, passes: int = MAX_PASSES
) -> tuple[Floats, Statuses]:
    theta, cost, status, _ = solver.solve(
        problem.rows, start, problem.lower, problem.upper, corner, max_passes=passes
    )
    if problem.engine.model.has_kinks:
        with np.errstate(all="ignore"):
            settle_on_kinks(solver, problem, theta, cost, status, corner)
    return theta, status


def _after(earlier: Statuses, later: Statuses) -> Statuses:
    """A descent that resumes where parameters have run off finds them merely unidentified."""
    return np.where(later == Status.UNIDENTIFIED, np.maximum(earlier, later), later)


def fit_absolute(problem: Problem, start: Floats) -> Estimate:
    """Follows Huber's optimum as its corner shrinks, and ends on a curve through k rows."""
    estimate = fit_huber(problem, start, tolerance=0.3)
    theta = estimate.theta
    scale, near = scale_about(problem, theta)
    solver = problem.engine.solver(HUBER, problem.workers)
    for shrinking in range(1, _SHRINKINGS + 1):
        corner = scale[:, None] * 0.1**shrinking
        theta, status = _descend(solver, near, theta, corner, _MOST_PASSES)
        # Later on, rounding and flat minima end a descent in ways that mean nothing.
        if shrinking == 1:
            is_telling = estimate.status != Status.UNIDENTIFIED
            estimate.status[is_telling] = _after(estimate.status, status)[is_telling]
        if shrinking <= 3:
            estimate.status[status == Status.CONVERGED] = Status.CONVERGED
    vertex = _through_nearest(near, theta)
    theta = np.where(
        (absolute_sum(near, vertex) <= absolute_sum(near, theta))[:, None], vertex, theta
    )
    return Estimate(theta, _as_squares(problem, theta), estimate.status, not estimate.status.any())


def _through_nearest(problem: Problem, theta: Floats) -> Floats:
    if not (problem.n_free and problem.rows.count):
        return theta
    distances = problem.by_series(np.abs(problem.engine.residuals(problem.rows, theta)))
    nearest = np.argpartition(np.nan_to_num(distances, nan=np.inf), problem.n_free - 1, axis=1)
    positions = np.sort(np.minimum(nearest[:, : problem.n_free], problem.lengths[:, None] - 1))
    few = problem.select_rows(np.arange(len(theta)), positions)
    return few.engine.solver().solve(few.rows, theta, few.lower, few.upper, max_passes=10)[0]


def _as_squares(problem: Problem, theta: Floats) -> Floats:
    """The sum of squares that normal residuals of the same mean size would have."""
    return np.pi / 2 * np.square(absolute_sum(problem, theta)) / problem.lengths
