"""Fits under the two losses that grow as the distance from the curve: Huber's and the absolute."""

import numpy as np

from momfit._estimators.method import Estimate
from momfit._kernels.solver import MAX_PASSES, Solver
from momfit._models.losses import HUBER
from momfit._solvers.pieces import Work, in_blocks, rows_in_blocks, total_in_blocks
from momfit._solvers.problem import Problem
from momfit._solvers.quantiles import MAD_TO_SD, median_in_blocks
from momfit._starts.kinks import settle_on_kinks
from momfit._status import Status
from momfit._typing import Flags, Floats, Integers, Statuses

# In standard deviations. It gives 95% of the efficiency of least squares on normal errors.
HUBER_CORNER = 1.345
_MOST_ROUNDS = 100
# The corner shrinks tenfold this many times on its way to the absolute loss.
_SHRINKINGS = 8
# An edge of the absolute loss can be all but level, and the descent along it slow.
_MOST_PASSES = 10_000
_FAR = 1e4
_UNIDENTIFIED = int(Status.UNIDENTIFIED)  # which NumPy compares faster


def _distances(theta: Floats) -> Work[Floats]:
    return lambda part, index: np.abs(part.engine.residuals(part.rows, theta[index]))


def _rounding(problem: Problem) -> Floats:
    """What an exact fit to most rows leaves."""
    return 1e-13 * median_in_blocks(
        problem, lambda part, _: np.abs(part.over_sigma(part.column(part.engine.response)))
    )


def scale_about(problem: Problem, theta: Floats, rounding: Floats | None = None) -> Floats:
    """The residuals' robust scale, which is positive."""
    scale = MAD_TO_SD * median_in_blocks(problem, _distances(theta))
    scale = np.maximum(scale, _rounding(problem) if rounding is None else rounding)
    # Where most of y is zero, there is not even rounding.
    if np.count_nonzero(scale) < len(scale):
        mean = absolute_sum(problem, theta) / problem.lengths
        scale = np.where(scale == 0, np.where(mean == 0, 1e-100, 1e-6 * mean), scale)
    return scale


def drawn_in(problem: Problem, theta: Floats, scale: Floats) -> Problem:
    """Only the side of a far row matters to these losses, but its size would drown the others."""
    engine, distances, reach = problem.engine, _distances(theta), _FAR * scale

    def is_far(part: Problem, index: Integers) -> Flags:
        return distances(part, index) > part.by_row(reach[index])

    def nearer(part: Problem, index: Integers) -> Floats:
        y, values = part.column(engine.response), engine.values(part.rows, theta[index])
        edge = values + np.sign(y - values) * part.by_row(reach[index]) / part.weight
        return np.where(is_far(part, index), edge, y)

    if any(in_blocks(problem, lambda *block: np.count_nonzero(is_far(*block)))):
        return problem.with_response(rows_in_blocks(problem, nearer))
    return problem


def absolute_sum(problem: Problem, theta: Floats) -> Floats:
    return total_in_blocks(problem, _distances(theta))


def is_spike(problem: Problem, theta: Floats) -> Flags:
    """Where one or two rows hold nearly all of a curve's size."""

    def powers(part: Problem, index: Integers) -> Floats:
        squares = np.square(part.engine.values(part.rows, theta[index]))
        return np.array([squares, squares * squares])

    second, fourth = total_in_blocks(problem, powers)
    is_narrow: Flags = 2.5 * fourth > second * second
    return is_narrow


def fit_huber(problem: Problem, start: Floats, tolerance: float = 1e-8) -> Estimate:
    """Seeks the scale whose curve leaves residuals of that same scale.

    Costs under different scales cannot be compared, so the cost is from the absolute residuals.
    """
    count = problem.rows.count
    theta, status = start.copy(), np.zeros(count, np.int8)
    solver = problem.engine.solver(HUBER, problem.workers)
    # These follow the series that are still moving. Steps and misses are in the scale's logarithm.
    at: Integers = np.arange(count)
    part, rounding = problem, _rounding(problem)
    scale = scale_about(part, theta, rounding)
    step = last_miss = np.full(count, np.nan)
    for turn in range(_MOST_ROUNDS):
        if turn % 4 == 0:
            near = drawn_in(part, theta[at], scale)
        theta[at], ending = _descend(solver, near, theta[at], HUBER_CORNER * scale[:, None])
        if np.count_nonzero(ending):
            ending = _after(status[at], ending)
        status[at] = ending
        found = scale_about(part, theta[at], rounding)
        miss = np.log(found / scale)
        # A poor start makes a poor scale, so the first failures are not final.
        is_moving = ~(np.abs(miss) <= tolerance) & ((ending <= _UNIDENTIFIED) | (turn < 2))
        if not (n_moving := np.count_nonzero(is_moving)):
            break
        # Secant steps close in. In a small sample the scale may swing between two values instead.
        gain = np.fmin(np.fmax(step / (last_miss - miss), 0.2), 3) if turn < 20 else 0.5
        step = np.where(np.abs(last_miss) < 0.2, gain, 1) * miss
        scale, last_miss = np.where(np.isfinite(step), found * np.exp(step - miss), found), miss
        if n_moving < len(at):
            at, rounding, scale = at[is_moving], rounding[is_moving], scale[is_moving]
            step, last_miss = step[is_moving], last_miss[is_moving]
            part, near = problem.take(at), near.take(is_moving.nonzero()[0])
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
    scale = scale_about(problem, theta)
    near = drawn_in(problem, theta, scale)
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
    distances = problem.by_series(rows_in_blocks(problem, _distances(theta)))
    # NaN comes last.
    wanted = min(problem.n_free, problem.rows.longest)
    nearest = np.argpartition(distances, wanted - 1, axis=1)[:, :wanted]
    positions = np.sort(np.minimum(nearest, problem.lengths[:, None] - 1))
    few = problem.select_rows(np.arange(len(theta)), positions)
    return few.engine.solver().solve(few.rows, theta, few.lower, few.upper, max_passes=10)[0]


def _as_squares(problem: Problem, theta: Floats) -> Floats:
    """The sum of squares that normal residuals of the same mean size would have."""
    return np.pi / 2 * np.square(absolute_sum(problem, theta)) / problem.lengths
