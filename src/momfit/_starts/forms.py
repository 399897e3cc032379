"""Chooses among the parameter values that describe one and the same curve."""

from functools import lru_cache

import numpy as np

from momfit._kernels.symmetry import align
from momfit._models.model import GraphModel
from momfit._solvers.problem import Problem
from momfit._starts.candidates import sample
from momfit._starts.mirrors import choose_sides, match_curves
from momfit._starts.plan import Plan, plan_for
from momfit._starts.recipe import Role
from momfit._typing import Floats


def canonical(problem: Problem, theta: Floats) -> Floats:
    """The same curves in their family's canonical form, where the bounds allow it."""
    family = problem.engine.model.family
    if family is None or family.canonical is None:
        return theta
    if not callable(family.canonical):
        turned, model = theta.copy(), family.model
        align(
            turned,
            model.symmetries,
            model.is_linear,
            family.canonical,
            problem.lower,
            problem.upper,
        )
        return turned
    with np.errstate(all="ignore"):
        turned = family.canonical(theta.copy())
    if problem.lower is None or problem.upper is None:
        return turned
    is_allowed = ((problem.lower <= turned) & (turned <= problem.upper)).all(axis=-1, keepdims=True)
    return np.where(is_allowed, turned, theta)


def like_start(problem: Problem, theta: Floats) -> Floats:
    """A family's canonical form, or else the labelling nearest the start. May change `theta`."""
    model = problem.engine.model
    if model.family is not None:
        return canonical(problem, theta)
    if isinstance(model, GraphModel) and len(model.symmetries):
        align(theta, model.symmetries, model.is_linear, problem.start, problem.lower, problem.upper)
    return theta


def relabel(problem: Problem, theta: Floats) -> Floats:
    """As `like_start`, for values that a search found. It also settles what the start leaves open.

    Widths and rates that may have either sign come out positive, and like terms by rising location,
    or else fastest first. In a difference of like terms, the faster one is subtracted.
    """
    engine = problem.engine
    if engine.model.family is not None:
        return canonical(problem, theta)
    plan = plan_for(problem)
    usual, pair = _usual_form(plan)
    if pair is not None:
        _order_difference(problem, theta, usual, pair)
    choose_sides(problem, plan, theta)
    for reference in (usual, problem.start) if len(engine.symmetries) else ():
        align(
            theta, engine.symmetries, plan.is_linear.tobytes(), reference, problem.lower,
            problem.upper,
        )  # fmt: skip
    if Role.PHASE in plan.roles:
        _wrap_phases(problem, theta, [role is Role.PHASE for role in plan.roles])
    return theta


def _wrap_phases(problem: Problem, theta: Floats, is_phase: list[bool]) -> None:
    """Brings phases within pi of their start, or of zero, in place, if they are in radians."""
    turns = np.rint((theta - np.nan_to_num(problem.start)) / (2 * np.pi)) * is_phase
    at = np.flatnonzero((np.abs(turns) > 0).any(axis=1))
    if not len(at):
        return
    part, wrapped = sample(problem.take(at), 64, False), theta[at] - 2 * np.pi * turns[at]
    before, after = (part.engine.values(part.rows, point) for point in (theta[at], wrapped))
    is_same = part.totals((after - before) ** 2) <= 1e-20 * part.totals(before**2)
    is_same &= (np.clip(wrapped, *part.bounds()) == wrapped).all(axis=1)
    theta[at[is_same]] = wrapped[is_same]


@lru_cache(maxsize=256)
def _usual_form(plan: Plan) -> tuple[Floats, tuple[int, int] | None]:
    """A reference for `align`, and the two rates or widths of a difference, if the model is one.

    In the reference, scales decide signs, being largest, and locations decide the order.
    """
    usual = np.empty(len(plan.roles))
    sides: tuple[list[int], list[int]] = [], []
    for index, role in enumerate(plan.roles):
        is_subtracted = plan.subtracted >> index & 1
        speed = 1000 * is_subtracted - index
        usual[index] = {
            Role.WIDTH: 1e4 - speed, Role.LOCATION: 10 * (index + 1), Role.PHASE: 1e-3 * (index + 1)
        }.get(role, 1e4 + speed)  # fmt: skip
        if role in (Role.RATE, Role.WIDTH):
            sides[is_subtracted].append(index)
    if len(sides[0]) == len(sides[1]) == 1 and plan.roles[sides[0][0]] is plan.roles[sides[1][0]]:
        return usual, (sides[0][0], sides[1][0])
    return usual, None


def _order_difference(
    problem: Problem, theta: Floats, usual: Floats, pair: tuple[int, int]
) -> None:
    """Exchanges two rates, in place, where the other parameters can make up for it.

    A volume does so for absorption and elimination. That is no mere relabelling, so the new values
    come from fitting the curve to itself.
    """
    first, second = pair
    wanted = np.where(
        np.isnan(problem.start[..., pair]).any(axis=-1, keepdims=True), usual, problem.start
    )
    at = np.flatnonzero(
        (theta[:, first] - theta[:, second]) * (wanted[..., first] - wanted[..., second]) < 0
    )
    if not len(at):
        return
    turned = theta[at]
    turned[:, [first, second]] = turned[:, [second, first]]
    is_free = ~np.isin(np.arange(theta.shape[1]), pair)
    turned, is_same = match_curves(problem.take(at), theta[at], turned, is_free)
    theta[at[is_same]] = turned[is_same]
