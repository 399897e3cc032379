"""Chooses among the parameter values that describe one and the same curve."""

from functools import lru_cache

import numpy as np

from momfit._kernels.heats import find_strays
from momfit._kernels.symmetry import align
from momfit._models.model import GraphModel, Model
from momfit._solvers.problem import Problem
from momfit._starts.flip_flop import order_rates, rates_of
from momfit._starts.mirrors import (
    choose_sides,
    exchanges_of,
    mirrors_of,
    order_pairs,
    prefer_positive,
)
from momfit._starts.phases import phases_of, settle_phases
from momfit._starts.plan import Plan, plan_for
from momfit._starts.recipe import Role
from momfit._typing import Floats, Integers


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
    Waves come out with positive amplitudes.
    """
    engine = problem.engine
    if engine.model.family is not None:
        return canonical(problem, theta)
    plan = plan_for(problem)
    usual = _usual_form(plan)
    prefer_positive(problem, plan, theta)
    choose_sides(problem, plan, theta)
    order_pairs(problem, plan, theta, usual)
    order_rates(problem, theta, usual)
    if len(engine.symmetries):
        # A phase is known only up to whole periods, so its sign says nothing.
        given = problem.start.copy()
        given[..., [phase.place for phase in phases_of(engine.model)]] = np.nan
        is_linear = plan.is_linear.tobytes()
        for reference in usual, given:
            align(theta, engine.symmetries, is_linear, reference, problem.lower, problem.upper)
    settle_phases(problem, plan, theta)
    return theta


def find_mislabelled(problem: Problem, theta: Floats) -> tuple[Integers, Floats] | None:
    """The series whose descent has crossed into another labelling, and their proper values."""
    model = problem.engine.model
    if model.family is not None or not isinstance(model, GraphModel):
        return None
    strays = find_strays(theta, problem.start)
    if not (strays and _has_hidden_labellings(model, plan_for(problem))):
        return None
    at = np.array(strays)
    with np.errstate(all="ignore"):
        proper = relabel(problem.take(at), theta[at])
    differs = (np.abs(proper - theta[at]) > 1e-6 * np.abs(proper)).any(axis=1)
    return (at[differs], proper[differs]) if differs.any() else None


@lru_cache(maxsize=256)
def _has_hidden_labellings(model: Model, plan: Plan) -> bool:
    """Whether it has any beyond its symmetries, which the kernels attend to."""
    return any(
        (mirrors_of(model, plan), exchanges_of(model, plan), rates_of(model), phases_of(model))
    )


@lru_cache(maxsize=256)
def _usual_form(plan: Plan) -> Floats:
    """A reference, in which scales decide signs, being largest, and locations decide the order."""
    usual = np.empty(len(plan.roles))
    for index, role in enumerate(plan.roles):
        is_subtracted = plan.subtracted >> index & 1
        speed = 1000 * is_subtracted - index
        usual[index] = {
            Role.WIDTH: 1e4 - speed, Role.LOCATION: 10 * (index + 1), Role.PHASE: 1e-3 * (index + 1)
        }.get(role, 1e4 + speed)  # fmt: skip
    return usual
