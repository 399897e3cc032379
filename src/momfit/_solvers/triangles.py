"""Weighted slopes J, reduced to the (k, k) triangle R of their QR factorisation.

Since R'R = J'J, its k rows pose the same linear problem. Two triangles merge by being stacked and
factorised again, so a long series needs no array by row.
"""

import numpy as np

from momfit._kernels.rows import rectangular
from momfit._kernels.solver import Linear
from momfit._models.model import linear_model
from momfit._solvers.compiled import compiled_engine
from momfit._solvers.pieces import Work, sum_in_blocks
from momfit._solvers.problem import Problem
from momfit._typing import Flags, Floats, Integers


def triangles_of(problem: Problem, theta: Floats, weigh: Work[Floats]) -> Floats:
    """(count, k, k). A row that `weigh` gives zero need not have finite slopes."""
    k = theta.shape[1]

    def reduce(part: Problem, index: Integers) -> Floats:
        weights = weigh(part, index)
        slopes = np.where(weights == 0, 0, part.engine.jacobian(part.rows, theta[index])[:-1])
        slopes = part.by_series(slopes * weights, 0.0).transpose(1, 2, 0)
        return _merged(slopes, np.zeros((len(index), k, k)))

    return sum_in_blocks(problem, reduce, _merged)


def _merged(*parts: Floats) -> Floats:
    return np.asarray(np.linalg.qr(np.concatenate(parts, axis=1), mode="r"))


def linearized(triangles: Floats, is_held: Flags) -> Linear:
    """The solver's rank and inverse of each R'R."""
    count, k = is_held.shape
    columns = (*np.ascontiguousarray(triangles.transpose(2, 0, 1)), np.zeros((count, k)))
    room = np.where(is_held, 0, np.inf)
    solver = compiled_engine(linear_model(k), False, False).solver()
    return solver.linearize(rectangular(columns, count, k), np.zeros(k), -room, room, inverse=True)
