"""Chooses among the values of a phase that give one and the same curve.

A phase is any parameter that shifts the angle of a sine or cosine alike in every row.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from momfit._expressions import compile_program, gradient
from momfit._expressions.graph import ZERO, topological_order
from momfit._kernels.machine import Tape
from momfit._kernels.rows import rectangular
from momfit._models.model import GraphModel, Model
from momfit._solvers.problem import Problem
from momfit._starts.matching import is_nearer, match_curves, ordinary_problem
from momfit._starts.plan import Plan
from momfit._starts.recipe import Role
from momfit._typing import Floats

_MOST_TRIED = 12  # nonlinear parameters, as amplitudes


class Phase(NamedTuple):
    place: int
    slope: Tape  # of the angle
    amplitude: int | None = None  # the parameter whose sign makes up for half a period

    def half_period(self, theta: Floats) -> Floats:
        return np.pi / np.abs(self.slope.evaluate(rectangular((), len(theta), 1), theta)[0])


def settle_phases(problem: Problem, plan: Plan, theta: Floats) -> None:
    """Brings phases, in place, within half a period of their origins, with positive amplitudes."""
    for phase in phases_of(problem.engine.model):
        half, origin = phase.half_period(theta), _origin(problem, plan, phase.place)
        images = theta.copy()
        if (amplitude := phase.amplitude) is not None:
            images[:, amplitude] *= -1
            turns = is_nearer(images, theta, problem.start, theta[:, amplitude] < 0)
            images[:, phase.place] += half
            images[~turns] = theta[~turns]
        periods = np.rint((images[:, phase.place] - origin) / (2 * half))
        images[:, phase.place] -= 2 * half * periods
        (at,) = (np.isfinite(images).all(axis=1) & (images != theta).any(axis=1)).nonzero()
        if len(at):
            images, is_same = match_curves(problem.take(at), theta[at], images[at], plan.is_linear)
            theta[at[is_same]] = images[is_same]


def _origin(problem: Problem, plan: Plan, place: int) -> Floats:
    """The start, or else zero or, for a location, the least x. Its period is only an estimate."""
    usual: Floats | float = 0.0
    if plan.roles[place] is Role.LOCATION and plan.wave_variable is not None:
        usual = problem.by_series(problem.column(plan.wave_variable), np.inf).min(1, initial=np.inf)
    return np.where(np.isnan(problem.start[..., place]), usual, problem.start[..., place])


@lru_cache(maxsize=256)
def phases_of(model: Model) -> list[Phase]:
    if not isinstance(model, GraphModel):
        return []
    nodes = topological_order([model.node])
    # Squaring a wave halves its period.
    squared = {n.operands[0] for n in nodes if n.op == "mul" and n.operands[0] is n.operands[1]}
    slopes = {
        (place, 2 * slope if wave in squared else slope): None
        for wave in nodes
        if wave.op in ("sin", "cos") and wave.columns
        for place, slope in enumerate(gradient(wave.operands[0], model.k))
        if slope is not ZERO and not slope.columns and not slope.parameters >> place & 1
    }
    phases = [Phase(place, Tape(compile_program([s], model.k, 0))) for place, s in slopes]
    return [phase._replace(amplitude=_amplitude(model, phase)) for phase in phases]


def _amplitude(model: GraphModel, phase: Phase) -> int | None:
    """A linear one changes sign by itself when the curve is matched. Others are tried in turn."""
    is_linear = np.frombuffer(model.is_linear, bool)
    nonlinear = np.flatnonzero(~is_linear)[:_MOST_TRIED]
    problem = ordinary_problem(model, 1 + len(nonlinear))
    images = problem.start.copy()
    images[:, phase.place] += phase.half_period(images)
    images[1 + np.arange(len(nonlinear)), nonlinear] *= -1
    images, is_same = match_curves(problem, problem.start, images, is_linear)
    is_negated = (images < 0) & is_same[:, None]
    is_negated[:, phase.place] = False
    return int(is_negated.nonzero()[1][0]) if is_negated.any() else None
