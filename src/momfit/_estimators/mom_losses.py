"""The median of means under a loss other than the squared one.

Debiasing needs votes that do not depend on the point from which the groups step. One scoring step
of a likelihood is linear in y, so it is such a vote. One step of Huber's loss falls short, which
would crowd the votes around the median and make tests reject too often. So for that loss and the
absolute one, each group is fitted to convergence on the model's tangent plane at the median.
"""

from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from momfit._estimators.counts import judge_domain, step_cumulants, typical_mean
from momfit._estimators.distances import (
    HUBER_CORNER,
    absolute_sum,
    drawn_in,
    fit_absolute,
    fit_huber,
    scale_about,
)
from momfit._estimators.erm import ERM
from momfit._estimators.method import Estimate
from momfit._expressions import column, parameter
from momfit._kernels.rows import end_to_end
from momfit._models.losses import HUBER, LIKELIHOODS, ROUNDED_ABSOLUTE, SQUARED
from momfit._models.model import GraphModel, graph_model
from momfit._solvers.compiled import compiled_engine
from momfit._solvers.pieces import in_pieces
from momfit._solvers.problem import Problem
from momfit._status import Status
from momfit._typing import Flags, Floats, Integers

if TYPE_CHECKING:
    from momfit._estimators.mom import MOM

_MOST_ROUNDS = 12
# Where a debiased absolute loss is rounded, in robust standard deviations.
_ROUNDED = 0.2
# As a share of the mean response. It leads a group's step back into the domain.
_VARIANCE_FLOOR = 1e-12
# How far skewness may move a median, in standard errors, and the chance of a typical vote.
_MOST_BIAS, _MOST_CHANCE = 1.5, 0.15
_POOR_DEVIANCE = 2  # for each row, where about 1 is expected


def vote_with_loss(method: "MOM", problem: Problem, start: Floats, one_step: bool) -> Estimate:
    theta = np.broadcast_to(start, (problem.rows.count, problem.engine.model.k)).copy()
    with np.errstate(all="ignore"):
        steer = _on_counts if method.loss in LIKELIHOODS else _on_distances
        estimate = steer(method, problem, theta, one_step)
    estimate.is_plain = not estimate.status.any()
    return estimate


def _on_counts(method: "MOM", problem: Problem, theta: Floats, one_step: bool) -> Estimate:
    loss, debias = method.loss, method.debias
    typical = typical_mean(problem, loss)
    floor = _VARIANCE_FLOOR * typical[:, None]
    if one_step:
        return method.vote(problem, theta, LIKELIHOODS[loss], floor, debias, one_step)
    is_separated = np.zeros(len(theta), bool)
    if loss == "binomial":
        # No proportion is wild enough to ruin the fit to all rows, and small groups need its start.
        whole = ERM(loss=loss).estimate(problem)
        theta = np.where((whole.status == Status.CONVERGED)[:, None], whole.theta, theta)
        is_separated = np.isin(whole.status, [Status.SEPARATED, Status.DIVERGED])
    estimate = method.vote(problem, theta, LIKELIHOODS[loss], floor, debias)
    status = estimate.status
    # The kernel compares a cost with the spread of y, which says little about a deviance.
    status[status == Status.POOR_FIT] = Status.CONVERGED
    status[is_separated] = Status.SEPARATED
    judge_domain(problem, loss, estimate, typical)
    status[(status == Status.CONVERGED) & (estimate.cost > _POOR_DEVIANCE)] = Status.SUSPECT
    has_optimum = np.isin(status, [Status.CONVERGED, Status.UNIDENTIFIED, Status.SUSPECT])
    status[has_optimum & _is_skewed(method, problem, estimate.theta)] = Status.TOO_FEW_EVENTS
    return estimate


def _on_distances(method: "MOM", problem: Problem, theta: Floats, one_step: bool) -> Estimate:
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
        last = method.vote(_tangent(near, theta), theta, loss, corner, False)
        if not one_step:
            # A plane is no guide to a curve far away. Where its median went far, the fit to all
            # rows is a safer point for the second plane.
            size, reached = absolute_sum(near, theta) + scale, absolute_sum(near, last.theta)
            point, far = last.theta.copy(), np.flatnonzero(~(reached <= 2 * size))
            point[far] = fit_huber(near.take(far), theta[far], tolerance=0.3).theta
            second = method.vote(_tangent(near, point), point, loss, corner, False)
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


def _groups(method: "MOM", problem: Problem) -> tuple[Problem, Integers, Integers]:
    """Every group as a series, the series that each is from, and the order of their rows."""
    count, partition = problem.rows.count, method.split(problem)
    # A series too short to split has no labels, and resizing makes it one group.
    parts = [np.resize(partition.labels_of(i), n) for i, n in enumerate(problem.lengths.tolist())]
    labels = np.concatenate([np.empty(0, np.int64), *parts])
    most = labels.max(initial=0) + 1
    keys = np.repeat(np.arange(count) * most, problem.lengths) + labels
    order = np.argsort(keys, kind="stable")
    sizes = np.bincount(keys)
    series = np.flatnonzero(sizes) // most
    columns = [problem.column(i)[order] for i in range(len(problem.rows.columns))]
    return replace(problem.take(series), rows=end_to_end(columns, sizes[sizes > 0])), series, order


def _absolute_curves(method: "MOM", problem: Problem, theta: Floats) -> Floats:
    """In each row, the curve that has the least absolute loss in the row's group."""
    groups, series, order = _groups(method, problem)
    curves = np.empty(len(order))
    curves[order] = groups.engine.values(groups.rows, fit_absolute(groups, theta[series]).theta)
    return curves


def _is_skewed(method: "MOM", problem: Problem, theta: Floats) -> Flags:
    """Where the groups hold so few events that their votes would agree on a wrong curve.

    A vote of skewness s is above its mean with a chance that is off by about s / (6 sqrt(2 pi)),
    which moves the median of g votes by 2 sqrt(g) times as many standard errors.
    """

    def excess(part: Problem, index: Integers) -> Floats:
        groups, series, _ = _groups(method, part)
        second, third = step_cumulants(
            groups, method.loss, theta[index][series], np.eye(theta.shape[1])
        )
        skewness = np.nan_to_num(third / second**1.5)
        chances = np.clip(skewness / (6 * np.sqrt(2 * np.pi)), -0.5, 0.5)
        sums = np.zeros((len(index), 2, theta.shape[1]))
        np.add.at(sums, series, np.stack([chances, np.abs(chances)], axis=1))
        net, gross = np.abs(sums).max(axis=2).T
        g = np.bincount(series, minlength=len(index))
        shares: Floats = np.maximum(2 * net / np.sqrt(g) / _MOST_BIAS, gross / g / _MOST_CHANCE)
        return shares

    return in_pieces(problem, excess) > 1


def _tangent(problem: Problem, theta: Floats) -> Problem:
    """The linear model that touches the curves at theta. It splits into the same groups."""
    engine, rows = problem.engine, problem.rows
    *slopes, values = engine.jacobian(rows, theta)
    is_fixed = np.equal(*problem.bounds())
    for i, slope in enumerate(slopes):
        slope[np.repeat(is_fixed[:, i], problem.lengths)] = 0
        values -= slope * problem.by_row(theta[:, i])
    weight = [engine.weight] if engine.weight >= 0 else []
    kept = [engine.response, *weight, *range(engine.n_columns, len(rows.columns))]
    columns = [problem.column(0), values, *slopes, *map(problem.column, kept)]
    plane = compiled_engine(_plane(len(slopes)), bool(weight), False)
    return replace(problem, engine=plane, rows=end_to_end(columns, problem.lengths))


@lru_cache(maxsize=64)
def _plane(k: int) -> GraphModel:
    node = sum((parameter(i) * column(2 + i) for i in range(k)), column(1))
    slopes = tuple([f"slope{i}" for i in range(k)])
    names = tuple([f"theta{i}" for i in range(k)])
    return graph_model(node, "tangent plane", names, ("order", "offset", *slopes))
