"""What a search needs to know of a model, worked out once."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from momfit._expressions import compile_program, constant
from momfit._kernels.machine import Tape
from momfit._models.model import GraphModel, Model
from momfit._solvers.problem import Problem
from momfit._starts.opaque import write_blind_recipe
from momfit._starts.recipe import Recipe, Role
from momfit._starts.scales import write_recipe
from momfit._typing import Flags, Floats


@dataclass(frozen=True, eq=False)
class Plan:
    """How to draw a model's parameters."""

    tape: Tape
    n_variables: int
    is_linear: Flags
    n_nonlinear: int
    n_parts: int
    n_chances: int
    wave_variable: int | None
    roles: tuple[Role, ...]
    subtracted: int  # a bit for each parameter of a term with a minus sign
    is_blind: bool  # the model has no graph, and each evaluation is a Python call
    is_family: bool
    is_rugged: bool  # the cost may have so many minima that it means little when descents agree
    twin: Callable[[Floats], Floats] | None  # the family's
    takes_medians: bool  # neighbours in the first input have much the same value on the curve


def plan_for(problem: Problem, is_constrained: bool = False, is_linear: bytes = b"") -> Plan:
    """`is_linear` says more of a model without a graph than the model itself knows."""
    model, n_inputs = problem.engine.model, problem.engine.response
    if isinstance(model, GraphModel):
        return _plan(model, n_inputs, n_inputs, model.is_linear, is_constrained)
    n_variables = max(1, len(model.variables))
    return _plan(None, n_inputs, n_variables, is_linear or model.is_linear, is_constrained)


@lru_cache(maxsize=256)
def _plan(
    model: Model | None, n_inputs: int, n_variables: int, is_linear: bytes, is_constrained: bool
) -> Plan:
    k = len(is_linear)
    recipe = Recipe(k, n_inputs, is_constrained)
    if isinstance(model, GraphModel):
        write_recipe(model.node, recipe)
        filler = constant(0)
    else:
        write_blind_recipe(recipe, n_variables)
        filler = recipe.anchor(n_inputs, 1, is_extreme=True)  # a finite difference needs a size
    outputs, n_columns = recipe.outputs(is_linear, filler)
    n_nonlinear, family = is_linear.count(0), model and model.family
    has_kinks = model is not None and model.has_kinks
    return Plan(
        Tape(compile_program(outputs, 3 * k * is_constrained, n_columns)), n_variables,
        np.frombuffer(is_linear, bool), n_nonlinear, recipe.n_parts, recipe.n_chances,
        recipe.wave_variable, tuple(recipe.roles), recipe.subtracted,
        is_blind=model is None,
        is_family=family is not None,
        is_rugged=family.has_rival_minima if family else has_kinks or n_nonlinear > 2,
        twin=family.twin if family else None,
        takes_medians=n_variables == 1 and (recipe.wave_variable is None or model is None),
    )  # fmt: skip
