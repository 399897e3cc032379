"""A problem near a point, with some of its parameters held there."""

import numpy as np

from momfit._solvers.problem import Problem
from momfit._typing import Flags, Floats


def bounds_holding(point: Floats, is_held: Flags) -> tuple[Floats, Floats]:
    """Bounds that fix the held parameters, and leave the others open."""
    return np.where(is_held, point, -np.inf), np.where(is_held, point, np.inf)


def slopes_and_residuals(problem: Problem, theta: Floats, is_used: Flags) -> Floats:
    """(k + 1, total), each over sigma. A parameter that a series does not use has no slope."""
    engine = problem.engine
    system = engine.jacobian(problem.rows, theta)
    np.subtract(problem.column(engine.response), system[-1], out=system[-1])
    if engine.weight >= 0:
        system *= problem.weight
    if np.count_nonzero(is_used) < is_used.size:
        system[:-1][problem.by_row(~is_used.T)] = 0
    return system
