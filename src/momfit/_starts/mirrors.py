"""Labellings of one curve that take more than moving values about and changing their signs.

With b negated, d + a/(1 + exp(-b*x)) is the same curve for -a and d + a. So a mirror maps the
nonlinear parameters alone, and the linear ones come from fitting the curve to itself.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from momfit._kernels.heats import hold_nonlinear
from momfit._kernels.rows import rectangular
from momfit._models.model import GraphModel, Model
from momfit._models.symmetries import ordinary_columns, ordinary_point
from momfit._solvers.compiled import compiled_engine
from momfit._solvers.problem import Problem
from momfit._starts.candidates import sample
from momfit._starts.plan import Plan
from momfit._starts.recipe import Role
from momfit._starts.runaways import rounding_of
from momfit._typing import Flags, Floats

_MOST_PAIRED = 12  # nonlinear parameters, beyond which each is tried alone


class Mirror(NamedTuple):
    """Each of `negated` takes minus the value of its source, and `inverted` their reciprocals."""

    negated: list[int]
    sources: list[int]
    inverted: list[int]

    def __call__(self, theta: Floats) -> Floats:
        image = theta.copy()
        image[..., self.negated] = -theta[..., self.sources]
        image[..., self.inverted] = 1 / theta[..., self.inverted]
        return image


def match_curves(
    problem: Problem, theta: Floats, images: Floats, is_free: Flags
) -> tuple[Floats, Flags]:
    """Fits the images' free parameters to theta's curves. Also tells where that is exact."""
    part = sample(problem, max(64, 2 * len(is_free)), False)
    part = part.with_response(part.engine.values(part.rows, theta))
    lower, upper = hold_nonlinear(images, is_free, part.lower, part.upper)
    images, cost, _, _ = part.engine.solver().solve(part.rows, images, lower, upper, max_passes=50)
    lower, upper = part.bounds()
    is_allowed = ((lower <= images) & (images <= upper)).all(axis=1)
    return images, (cost <= 1e4 * rounding_of(part)) & is_allowed


def choose_sides(problem: Problem, plan: Plan, theta: Floats) -> None:
    """Takes, in place, each mirror's side that is nearer the start, or else has the higher rate."""
    for mirror in _mirrors_of(problem.engine.model, plan):
        images, rate = mirror(theta), mirror.negated[0]
        is_greater = images[:, rate] > theta[:, rate]
        start = np.broadcast_to(problem.start, theta.shape)
        may_turn = is_greater | ~np.isnan(start).all(axis=1)
        (at,) = (may_turn & np.isfinite(images).all(axis=1)).nonzero()
        if len(at):
            images, is_same = match_curves(problem.take(at), theta[at], images[at], plan.is_linear)
            gain = _distance(theta[at], start[at]) - _distance(images, start[at])
            turns = is_same & np.where(np.abs(gain) > 1e-6, gain > 0, is_greater[at])
            theta[at[turns]] = images[turns]


def _distance(theta: Floats, start: Floats) -> Floats:
    """Free of units. Each value given adds up to one, and exactly that for the wrong sign."""
    return np.nansum(np.abs(theta - start) / (np.abs(theta) + np.abs(start)), axis=1)


@lru_cache(maxsize=256)
def _mirrors_of(model: Model, plan: Plan) -> list[Mirror]:
    """They are tried at a point that no formula singles out."""
    if not isinstance(model, GraphModel) or not (tried := list(_candidates(model, plan))):
        return []
    engine, point = compiled_engine(model, False, True), ordinary_point(model.k)
    n_rows = model.k + 12
    rows = rectangular(ordinary_columns(len(model.variables) + 1, n_rows), len(tried), n_rows)
    rows = rows if engine.prelude is None else engine.with_hoisted(rows)
    problem = Problem(engine, rows, point, True, None, None, model.k, 0)
    images = np.array([mirror(point) for mirror in tried])
    is_same = match_curves(problem, np.tile(point, (len(tried), 1)), images, plan.is_linear)[1]
    mirrors: list[Mirror] = []
    for index in np.flatnonzero(is_same):
        if not any(tried[index].negated[0] in mirror.negated for mirror in mirrors):
            mirrors.append(tried[index])
    return mirrors


def _candidates(model: GraphModel, plan: Plan) -> Iterator[Mirror]:
    """Rates come first, since the sign of an intercept beside one may be a matter of chance."""
    nonlinear = np.flatnonzero(~plan.is_linear).tolist()
    for i in sorted(nonlinear, key=lambda i: plan.roles[i] not in (Role.RATE, Role.WIDTH)):
        if plan.roles[i] in (Role.LOCATION, Role.PHASE) or (model.symmetries[:, i] < 0).any():
            continue
        yield Mirror([i], [i], [])
        others = [j for j in nonlinear if j != i]
        for j in others if len(nonlinear) <= _MOST_PAIRED else ():
            yield from (Mirror([i], [i], [j]), Mirror([i, j], [i, j], []))
            yield Mirror([i, j], [j, i], [])
        if len(others) > 1:
            yield Mirror([i, *others], [i, *others], [])
