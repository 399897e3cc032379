"""Whether other parameter values give the same curve, found by fitting the curve to itself."""

from collections.abc import Sequence

import numpy as np

from momfit._kernels.heats import hold_nonlinear
from momfit._kernels.rows import rectangular
from momfit._models.model import GraphModel
from momfit._models.symmetries import ordinary_columns, ordinary_point
from momfit._solvers.compiled import compiled_engine
from momfit._solvers.pieces import total_in_blocks
from momfit._solvers.problem import Problem
from momfit._starts.candidates import sample
from momfit._starts.runaways import rounding_of
from momfit._typing import Flags, Floats, Integers


def match_curves(
    problem: Problem, theta: Floats, images: Floats, is_free: Flags
) -> tuple[Floats, Flags]:
    """Fits the images' free parameters to theta's curves. Also tells where that is exact."""
    part = sample(problem, max(64, 2 * len(is_free)), False)
    part = part.with_response(part.engine.values(part.rows, theta))
    lower, upper = hold_nonlinear(images, is_free, part.lower, part.upper)
    images, cost, _, _ = part.engine.solver().solve(part.rows, images, lower, upper, max_passes=50)
    lower, upper = part.bounds()
    floor = 1e4 * rounding_of(part)
    is_same = (cost <= floor) & ((lower <= images) & (images <= upper)).all(axis=1)
    # The sample may have missed a narrow feature.
    (at,) = (is_same & (problem.lengths > part.lengths)).nonzero()
    if len(at):

        def gaps(block: Problem, index: Integers) -> Floats:
            before, after = (block.engine.values(block.rows, t[at[index]]) for t in (theta, images))
            return block.over_sigma(after - before) ** 2

        is_same[at] = total_in_blocks(problem.take(at), gaps) <= (floor * problem.lengths)[at]
    return images, is_same


def refit_curves(
    problem: Problem, theta: Floats, images: Floats, held: Sequence[int] = ()
) -> tuple[Floats, Flags]:
    """As `match_curves`, with all parameters free but those `held`."""
    # The linear parameters go first, or they could drag the others into another valley.
    is_linear = np.frombuffer(problem.engine.model.is_linear, bool)
    images = match_curves(problem, theta, images, is_linear)[0]
    return match_curves(problem, theta, images, ~np.isin(np.arange(len(is_linear)), held))


def is_nearer(images: Floats, theta: Floats, start: Floats, on_ties: Flags) -> Flags:
    """Where an image is nearer than theta to the values given. A wrong sign is as far as can be."""
    before, after = (np.abs(t - start) / (np.abs(t) + np.abs(start)) for t in (theta, images))
    gain = np.nansum(before - after, axis=1)
    return np.where(np.abs(gain) > 1e-6, gain > 0, on_ties)


def ordinary_problem(model: GraphModel, count: int) -> Problem:
    """Copies of a series, with a start, that no formula singles out."""
    engine, n_rows = compiled_engine(model, False, True), model.k + 12
    rows = rectangular(ordinary_columns(len(model.variables) + 1, n_rows), count, n_rows)
    rows = rows if engine.prelude is None else engine.with_hoisted(rows)
    start = np.tile(ordinary_point(model.k), (count, 1))
    return Problem(engine, rows, start, True, None, None, model.k, 0)
