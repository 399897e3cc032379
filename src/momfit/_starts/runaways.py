"""Fits that look finished but have no optimum, because a simpler curve describes the data.

A width on its way to zero, or a rate to infinity, ends once it is beyond what the rows can show.
On data without noise, rounding ends such a run early, at a point that passes for an exact fit.
"""

from functools import partial

import numpy as np

from momfit._kernels.heats import hold_nonlinear
from momfit._solvers.pieces import sum_in_blocks
from momfit._solvers.problem import Problem
from momfit._starts.candidates import draw, repeat, response_of, sample
from momfit._starts.effort import WIDE
from momfit._starts.plan import Plan
from momfit._status import Status
from momfit._typing import Flags, Floats, Integers, Statuses

_PROBES = 16


def mark_collapsed(problem: Problem, plan: Plan, theta: Floats, status: Statuses) -> None:
    """Turns UNIDENTIFIED into DIVERGED where a shape that could have been identified is lost."""
    engine = problem.engine
    if engine.model.has_kinks or plan.is_blind or Status.UNIDENTIFIED not in status.tolist():
        return
    at = np.flatnonzero(status == Status.UNIDENTIFIED)
    part, solver = sample(problem.take(at), WIDE, False), engine.solver()
    # A term with an amplitude of zero is a true optimum, whatever its shape.
    point = np.where(plan.is_linear & (theta[at] == 0), 1.0, theta[at])
    linear = solver.linearize(part.rows, point, part.lower, part.upper)
    slopes = part.by_series(np.abs(engine.jacobian(part.rows, point)[:-1]), 0.0)
    n_felt = (slopes > 1e-4 * slopes.max(axis=2, keepdims=True)).sum(axis=2).T
    is_lost = ~linear.identified & ~plan.is_linear & (4 * n_felt <= part.lengths[:, None])
    is_lost &= ~part.on_bound(point)

    probes = draw(part, plan, response_of(part), (_PROBES, 1), 0, None)
    probes[:, plan.is_linear] = 1 + np.flatnonzero(plan.is_linear)
    many = repeat(part, _PROBES)
    ranks = solver.linearize(many.rows, probes, many.lower, many.upper).rank.reshape(-1, _PROBES)
    y = part.by_series(response_of(part))
    is_flat = ~(np.fmin.reduce(y, axis=1) < np.fmax.reduce(y, axis=1)) & (plan.n_nonlinear > 0)
    status[at[is_flat | is_lost.any(axis=1) & (ranks.max(axis=1) > linear.rank)]] = Status.DIVERGED


def mark_spurious(
    problem: Problem, plan: Plan, theta: Floats, status: Statuses, at: Integers
) -> None:
    """Of the exact fits `at`, marks as DIVERGED those that are as exact with another shape."""
    engine, shapes = problem.engine, np.flatnonzero(~plan.is_linear)
    if not len(at) or engine.model.has_kinks or plan.is_blind:
        return
    part, solver, theta = sample(problem.take(at), WIDE, False), engine.solver(), theta[at]
    terms = engine.jacobian(part.rows, theta)[:-1] * theta.repeat(part.lengths, axis=0).T
    terms = part.over_sigma(terms[plan.is_linear])
    rounding = rounding_of(part) + 1e-30 * part.totals(terms * terms).sum(axis=0)
    allowed = (solver.linearize(part.rows, theta).cost + rounding)[:, None, None]

    # Each parameter of the shape in turn is halved, doubled, and drawn afresh.
    own = theta[:, None, shapes]
    fresh = draw(part, plan, response_of(part), (1, 1), 0, None)[:, None, shapes]
    values = np.concatenate([own / 2, own * 2, fresh], axis=1)
    probes = np.tile(theta[:, None, None], (1, 3, len(shapes), 1))
    probes[:, :, np.arange(len(shapes)), shapes] = values
    many, probes = repeat(part, 3 * len(shapes)), probes.reshape(-1, theta.shape[1])
    before = solver.linearize(many.rows, probes).cost.reshape(values.shape)
    lower, upper = hold_nonlinear(probes, plan.is_linear, many.lower, many.upper)
    after = solver.solve(many.rows, probes, lower, upper, max_passes=12)[1].reshape(values.shape)

    # Doubling an estimate of zero is no change of shape.
    is_new = (before > 1e6 * allowed) | (np.abs(values - own) > 1e-2 * np.abs(fresh))
    lower, upper = (bounds[:, None, shapes] for bounds in part.bounds())
    is_new &= (lower <= values) & (values <= upper) & (lower < upper)
    status[at[(is_new & (after <= allowed)).any(axis=(1, 2))]] = Status.DIVERGED


@np.errstate(all="ignore")
def silent_parameters(problem: Problem, exact: Floats) -> Flags:
    """Flags for the parameters that exact fits leave with no say, such as a flat decay's rate.

    An amplitude of 1e-17 gives them a slope, and zero residuals then a standard error of zero.
    But rounding could hide a move that changes that slope beyond recognition. Unlike a spurious
    fit, this one is where its start led, and its other parameters stand.
    """
    engine = problem.engine

    def squares(part: Problem, index: Integers) -> Floats:
        return part.totals(np.square(engine.jacobian(part.rows, exact[index]))).T

    def change(moved: Floats, i: int, part: Problem, index: Integers) -> Floats:
        before, after = (engine.jacobian(part.rows, theta[index])[i] for theta in (exact, moved))
        return part.totals(np.square(after - before))

    sizes, flags = sum_in_blocks(problem, squares), np.zeros(exact.shape, bool)
    for i in np.flatnonzero(~np.frombuffer(engine.model.is_linear, bool)).tolist():
        moved, reach = exact.copy(), 1e-13 * np.sqrt(sizes[:, -1] / sizes[:, i])
        moved[:, i] += reach
        flags[:, i] = reach > 1e-9 * np.abs(exact[:, i])
        if flags[:, i].any():
            flags[:, i] &= ~(
                sum_in_blocks(problem, partial(change, moved, i)) <= 1e-4 * sizes[:, i]
            )
    return flags


def rounding_of(problem: Problem) -> Floats:
    """The cost that rounding y alone may leave in each series."""
    y = problem.over_sigma(problem.column(problem.engine.response))
    return 1e-29 * problem.totals(y * y)
