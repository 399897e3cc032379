"""Labellings of one curve that take more than moving values about and changing their signs.

With b negated, d + a/(1 + exp(-b*x)) is the same curve for -a and d + a. With its rates exchanged,
f*exp(-b*x) + (1 - f)*exp(-c*x) is the same for 1 - f. So only some parameters are mapped, and the
others come from fitting the curve to itself.
"""

from collections.abc import Iterator
from functools import lru_cache
from itertools import combinations
from typing import NamedTuple

import numpy as np

from momfit._models.model import GraphModel, Model
from momfit._solvers.problem import Problem
from momfit._starts.matching import is_nearer, match_curves, ordinary_problem, refit_curves
from momfit._starts.plan import Plan
from momfit._starts.recipe import Role
from momfit._typing import Flags, Floats

_MOST_PAIRED = 12  # nonlinear parameters, beyond which each is tried alone


class Mirror(NamedTuple):
    """Each of `negated` takes minus the value of its source, and `inverted` their reciprocals.

    A location in `shifted` gains that multiple of the first of `negated`, a doublet's splitting.
    """

    negated: list[int]
    sources: list[int]
    inverted: list[int]
    shifted: tuple[int, int] | None = None

    def __call__(self, theta: Floats) -> Floats:
        image = theta.copy()
        image[..., self.negated] = -theta[..., self.sources]
        image[..., self.inverted] = 1 / theta[..., self.inverted]
        if self.shifted is not None:
            location, multiple = self.shifted
            image[..., location] += multiple * theta[..., self.negated[0]]
        return image


def prefer_positive(problem: Problem, plan: Plan, theta: Floats) -> None:
    """Looks, in place, for the same curve with fewer negative values, as a quadratic's root has."""
    if plan.is_blind or plan.n_nonlinear < 2 or plan.wave_variable is not None:
        return
    is_negative = theta < 0
    is_open = _has_unknown_side(problem.engine.model, plan)
    (at,) = (is_negative & is_open & ~(problem.start < 0)).any(axis=1).nonzero()
    if len(at):
        part = problem.take(at)
        images, is_same = refit_curves(part, theta[at], np.abs(theta[at]))
        has_fewer = (images < 0).sum(axis=1) < is_negative[at].sum(axis=1)
        turns = is_same & has_fewer & is_nearer(images, theta[at], part.start, has_fewer)
        theta[at[turns]] = images[turns]


@lru_cache(maxsize=256)
def _has_unknown_side(model: Model, plan: Plan) -> Flags:
    """The nonlinear parameters whose sign no symmetry or mirror settles."""
    is_open: Flags = ~plan.is_linear & ~(model.symmetries < 0).any(axis=0)
    is_open[[i for mirror in mirrors_of(model, plan) for i in mirror.negated]] = False
    return is_open


def choose_sides(problem: Problem, plan: Plan, theta: Floats) -> None:
    """Takes, in place, each mirror's side that is nearer the start, or else has the higher rate."""
    for mirror in mirrors_of(problem.engine.model, plan):
        images, rate = mirror(theta), mirror.negated[0]
        is_greater = images[:, rate] > theta[:, rate]
        start = np.broadcast_to(problem.start, theta.shape)
        # The linear parameters matter only if the start says nothing of the others.
        may_turn = is_nearer(images, theta, start, is_greater | ~np.isnan(start).all(axis=1))
        (at,) = (may_turn & np.isfinite(images).all(axis=1)).nonzero()
        if len(at):
            images, is_same = match_curves(problem.take(at), theta[at], images[at], plan.is_linear)
            turns = is_same & is_nearer(images, theta[at], start[at], is_greater[at])
            theta[at[turns]] = images[turns]


def order_pairs(problem: Problem, plan: Plan, theta: Floats, usual: Floats) -> None:
    """Puts exchangeable values, in place, in the order that they have in the start or as usual."""
    for pair in exchanges_of(problem.engine.model, plan):
        given = problem.start[..., pair]
        wanted = np.where(np.isnan(given).any(axis=-1, keepdims=True), usual[pair], given)
        (at,) = (np.diff(theta[:, pair])[:, 0] * np.diff(wanted)[..., 0] < 0).nonzero()
        if len(at):
            images, is_same = _exchanged(problem.take(at), theta[at], pair)
            theta[at[is_same]] = images[is_same]


def _exchanged(problem: Problem, theta: Floats, pair: list[int]) -> tuple[Floats, Flags]:
    images = theta.copy()
    images[:, pair] = theta[:, pair[::-1]]
    return refit_curves(problem, theta, images, pair)


@lru_cache(maxsize=256)
def exchanges_of(model: Model, plan: Plan) -> list[list[int]]:
    """Pairs of like parameters that can change places. Empty if symmetries account for them all."""
    if not isinstance(model, GraphModel) or plan.n_nonlinear > _MOST_PAIRED:
        return []
    nonlinear = np.flatnonzero(~plan.is_linear).tolist()
    pairs = [[i, j] for i, j in combinations(nonlinear, 2) if plan.roles[i] is plan.roles[j]]
    others = [[i, j] for i, j in pairs if not (np.abs(model.symmetries[:, i]) == j + 1).any()]
    if not others:
        return []
    problem = ordinary_problem(model, 1)
    pairs = [pair for pair in pairs if _exchanged(problem, problem.start, pair)[1][0]]
    return pairs if any(pair in others for pair in pairs) else []


@lru_cache(maxsize=256)
def mirrors_of(model: Model, plan: Plan) -> list[Mirror]:
    if not isinstance(model, GraphModel) or not (tried := list(_candidates(model, plan))):
        return []
    problem = ordinary_problem(model, len(tried))
    images = np.array([mirror(problem.start[0]) for mirror in tried])
    is_same = match_curves(problem, problem.start, images, plan.is_linear)[1]
    mirrors: list[Mirror] = []
    for index in np.flatnonzero(is_same):
        if not any(tried[index].negated[0] in mirror.negated for mirror in mirrors):
            mirrors.append(tried[index])
    return mirrors


def _candidates(model: GraphModel, plan: Plan) -> Iterator[Mirror]:
    """Rates come first, since the sign of an intercept beside one may be a matter of chance."""
    nonlinear = np.flatnonzero(~plan.is_linear).tolist()
    for i in sorted(nonlinear, key=lambda i: plan.roles[i] not in (Role.RATE, Role.WIDTH)):
        if plan.roles[i] is Role.PHASE or (model.symmetries[:, i] < 0).any():
            continue
        others = [j for j in nonlinear if j != i]
        partners = others if len(nonlinear) <= _MOST_PAIRED else []
        if plan.roles[i] is Role.LOCATION:
            places = [j for j in partners if plan.roles[j] is Role.LOCATION]
            yield from (Mirror([i], [i], [], (j, sign)) for j in places for sign in (1, -1))
            continue
        yield Mirror([i], [i], [])
        for j in partners:
            yield from (Mirror([i], [i], [j]), Mirror([i, j], [i, j], []))
            yield Mirror([i, j], [j, i], [])
        if len(others) > 1:
            yield Mirror([i, *others], [i, *others], [])
