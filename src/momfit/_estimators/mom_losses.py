"""The median of means under a loss other than the squared one.

Debiasing needs votes that do not depend on the point from which the groups step. One step of
Huber's loss falls short, which would crowd the votes around the median and make tests reject too
often. So for that loss and the absolute one, each group is fitted to convergence on the model's
tangent plane at the median. Counts are in `mom_counts`.
"""

from dataclasses import replace

import numpy as np

from momfit._estimators.distances import (
    HUBER_CORNER,
    absolute_sum,
    drawn_in,
    fit_absolute,
    fit_huber,
    scale_about,
)
from momfit._estimators.method import Estimate
from momfit._estimators.mom_counts import vote_on_counts
from momfit._estimators.mom_groups import groups_of
from momfit._expressions import constant, gradient, parameter, substitute
from momfit._kernels.rows import end_to_end
from momfit._models.losses import HUBER, LIKELIHOODS, ROUNDED_ABSOLUTE, SQUARED, Loss
from momfit._models.model import GraphModel, linear_model
from momfit._solvers.compiled import CompiledEngine, compiled_engine
from momfit._solvers.pieces import cut
from momfit._solvers.problem import Problem
from momfit._status import Status
from momfit._typing import Floats
lazy from momfit._estimators.mom import MOM

_MOST_ROUNDS = 12
# Where a debiased absolute loss is rounded, in robust standard deviations.
_ROUNDED = 0.2
# On more rows, compiling a tangent plane takes less time than its columns, and no memory.
_LONGEST_STORED = 100_000


def vote_with_loss(method: MOM, problem: Problem, start: Floats, one_step: bool) -> Estimate:
    theta = np.broadcast_to(start, (problem.rows.count, problem.engine.model.k)).copy()
    with np.errstate(all="ignore"):
        steer = vote_on_counts if method.loss in LIKELIHOODS else _on_distances
        estimate = steer(method, problem, theta, one_step)
    estimate.is_plain = not estimate.status.any()
    return estimate


def _on_distances(method: MOM, problem: Problem, theta: Floats, one_step: bool) -> Estimate:
    """All groups share the scale of the whole series, which a few rows could not estimate."""
    debias = method.debias
    scale = scale_about(problem, theta)
    near = drawn_in(problem, theta, scale)
    estimate = method.vote(near, theta, HUBER, HUBER_CORNER * scale[:, None], debias, one_step)
    for _ in range(0 if one_step else _MOST_ROUNDS):
        theta, before = estimate.theta, scale
        scale = scale_about(problem, theta)
        near = drawn_in(problem, theta, scale)
        at = np.flatnonzero(scale < 0.7 * before)
        if not len(at):
            break
        corner = HUBER_CORNER * scale[at, None]
        estimate.put(at, method.vote(near.take(at), theta[at], HUBER, corner, debias))

    loss, corner = HUBER, HUBER_CORNER * scale[:, None]
    if debias:
        if method.loss == "absolute":
            loss, corner = ROUNDED_ABSOLUTE, _ROUNDED * scale[:, None]
        last = _on_tangent(method, near, theta, loss, corner)
        if not one_step:
            # A plane is no guide to a curve far away. Where its median went far, the fit to all
            # rows is a safer point for the second plane.
            size, reached = absolute_sum(near, theta) + scale, absolute_sum(near, last.theta)
            point, far = last.theta.copy(), np.flatnonzero(~(reached <= 2 * size))
            point[far] = fit_huber(near.take(far), theta[far], tolerance=0.3).theta
            second = _on_tangent(method, near, point, loss, corner)
            again = absolute_sum(near, second.theta)
            at = np.flatnonzero((again <= 2 * size) | (again < reached) | np.isnan(reached))
            last.put(at, second.take(at))
            estimate.status[~(np.fmin(again, reached) <= 10 * size)] = Status.STALLED
    elif method.loss == "absolute":
        # Least squares on the groups' own curves finds them again, and then takes their median.
        curves = near.with_response(_absolute_curves(method, near, theta))
        last = method.vote(curves, theta, SQUARED, None, False)
    else:
        last = method.vote(near, theta, loss, corner, False)
    estimate.status[last.status == Status.NOT_FINITE] = Status.NOT_FINITE
    return replace(estimate, theta=last.theta, details=last.details)


def _absolute_curves(method: MOM, problem: Problem, theta: Floats) -> Floats:
    """In each row, the curve that has the least absolute loss in the row's group."""
    curves = np.empty(problem.rows.total)
    for groups, series, _, places in groups_of(problem, method.split(problem)):
        curves[places] = groups.engine.values(
            groups.rows, fit_absolute(groups, theta[series]).theta
        )
    return curves


def _on_tangent(
    method: MOM, problem: Problem, theta: Floats, loss: Loss, corner: Floats
) -> Estimate:
    """The plain median, for the linear model that touches the curves at theta."""
    if problem.rows.longest <= _LONGEST_STORED or problem.engine.path != "compiled":
        return method.vote(_stored_tangent(problem, theta), theta, loss, corner, False)
    parts = []
    for some in cut(problem.lengths, _LONGEST_STORED):
        part = problem.take(some)
        tangent = _stored_tangent if part.rows.longest <= _LONGEST_STORED else _compiled_tangent
        votes = method.vote(tangent(part, theta[some]), theta[some], loss, corner[some], False)
        parts.append((some, votes))
    return Estimate.gather(len(theta), parts)


def _compiled_tangent(problem: Problem, theta: Floats) -> Problem:
    """For one series. It computes its slopes in every pass, and so needs no columns for them."""
    engine, rows, model = problem.engine, problem.rows, problem.engine.model
    assert isinstance(model, GraphModel)
    point = {parameter(i): constant(value) for i, value in enumerate(np.nan_to_num(theta[0]))}
    *slopes, node = substitute([*gradient(model.node, model.k), model.node], point)
    for i in np.flatnonzero(np.less(*problem.bounds())).tolist():
        node += slopes[i] * (parameter(i) - point[parameter(i)])
    plane = GraphModel(node, "tangent plane", model.names, model.variables)
    linear = CompiledEngine(plane, engine.weight >= 0, False)
    first, own = slice(linear.n_columns), slice(engine.n_columns, None)
    kept = rows.columns[first] + rows.columns[own], rows.shared[first] + rows.shared[own]
    return replace(problem, engine=linear, rows=rows.with_columns(*kept))


def _stored_tangent(problem: Problem, theta: Floats) -> Problem:
    """Its first column is the same, so it splits into the same groups."""
    engine, rows = problem.engine, problem.rows
    *slopes, values = engine.jacobian(rows, theta)
    is_fixed = np.equal(*problem.bounds())
    for i, slope in enumerate(slopes):
        slope[problem.by_row(is_fixed[:, i])] = 0
        values -= slope * problem.by_row(theta[:, i])
    weight = [engine.weight] if engine.weight >= 0 else []
    kept = [engine.response, *weight, *range(engine.n_columns, len(rows.columns))]
    columns = [problem.column(0), values, *slopes, *map(problem.column, kept)]
    plane = compiled_engine(linear_model(len(slopes), has_offset=True), bool(weight), False)
    return replace(problem, engine=plane, rows=end_to_end(columns, problem.lengths))
