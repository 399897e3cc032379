"""Chooses among the values of a phase that give one and the same curve.

A phase is any parameter that shifts the angle of a sine or cosine alike in every row.
"""

from functools import lru_cache

import numpy as np

from momfit._expressions import compile_program, gradient
from momfit._expressions.graph import ZERO, topological_order
from momfit._kernels.machine import Tape
from momfit._kernels.rows import rectangular
from momfit._models.model import GraphModel, Model
from momfit._solvers.problem import Problem
from momfit._starts.mirrors import is_nearer, match_curves
from momfit._starts.plan import Plan
from momfit._starts.recipe import Role
from momfit._typing import Floats


def settle_phases(problem: Problem, plan: Plan, theta: Floats) -> None:
    """Brings phases, in place, within half a period of their origins, with positive amplitudes."""
    for phase, slope in _phases_of(problem.engine.model):
        is_free = plan.is_linear | [role is Role.OTHER for role in plan.roles]
        is_free[phase] = False
        half = np.pi / np.abs(slope.evaluate(rectangular((), len(theta), 1), theta)[0])
        origin = _origin(problem, plan, phase)

        periods = np.rint((theta[:, phase] - origin) / (2 * half))
        (at,) = (np.abs(periods) > 0).nonzero()
        if len(at):
            images = theta[at]
            images[:, phase] -= (2 * half * periods)[at]
            images, is_same = match_curves(problem.take(at), theta[at], images, is_free)
            theta[at[is_same]] = images[is_same]

        has_start = ~np.isnan(problem.start).all(axis=-1)
        (at,) = (has_start | (theta[:, is_free] < 0).any(axis=1)).nonzero()
        if len(at):
            part, images = problem.take(at), theta[at]
            images[:, phase] -= np.copysign(half, theta[:, phase] - origin)[at]
            images, is_same = match_curves(part, theta[at], images, is_free)
            amplitude = (is_free & (images * theta[at] < 0)).argmax(axis=1, keepdims=True)
            is_positive = np.take_along_axis((images > 0) & (theta[at] < 0), amplitude, 1)[:, 0]
            turns = is_same & is_nearer(images, theta[at], part.start, is_positive)
            theta[at[turns]] = images[turns]


def _origin(problem: Problem, plan: Plan, phase: int) -> Floats:
    """The start, or else zero or, for a location, the least x. Its period is only an estimate."""
    usual: Floats | float = 0.0
    if plan.roles[phase] is Role.LOCATION and plan.wave_variable is not None:
        usual = np.fmin.reduce(problem.by_series(problem.column(plan.wave_variable)), axis=1)
    return np.where(np.isnan(problem.start[..., phase]), usual, problem.start[..., phase])


@lru_cache(maxsize=256)
def _phases_of(model: Model) -> list[tuple[int, Tape]]:
    """Each phase, with a tape for the slope of its angle."""
    if not isinstance(model, GraphModel):
        return []
    waves = [n for n in topological_order([model.node]) if n.op in ("sin", "cos") and n.columns]
    slopes = {
        (index, slope): None
        for wave in waves
        for index, slope in enumerate(gradient(wave.operands[0], model.k))
        if slope is not ZERO and not slope.columns and not slope.parameters >> index & 1
    }
    return [(index, Tape(compile_program([slope], model.k, 0))) for index, slope in slopes]
