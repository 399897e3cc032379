"""How hard each round of a search tries, and how a batch is cut up to bound its memory."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from momfit._solvers.pieces import cut
from momfit._solvers.problem import Problem
from momfit._starts.candidates import probed_plan
from momfit._starts.plan import Plan, plan_for

# Patterns and periodograms are read from this many rows of a series.
WIDE = 4096
# Rival minima are compared on this many, and only the winner is polished on the rest.
LONG = 1 << 15

_VALUES_PER_PIECE = 1 << 20


class Effort(NamedTuple):
    rows: int
    draws: int
    descents: int
    passes: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.draws, self.descents

    @property
    def heat(self) -> int:
        return self.draws // self.descents


@lru_cache(maxsize=1024)
def effort_of(plan: Plan, level: int) -> Effort:
    """It depends on the model alone, so that a series is treated alike in any batch."""
    k = len(plan.roles)
    rows = max(32, 8 * k) * (1 if plan.wave_variable is None else 2) * plan.n_variables
    rows = min(rows * (1, 4, 16, 128)[min(level, 3)], WIDE)
    if plan.is_blind:
        return Effort(
            max(rows, 256), 16 << min(plan.n_nonlinear + level, 5), 4 << min(level, 1), 25
        )
    draws = 16 << min(plan.n_nonlinear, 4)
    if k > 12:
        return Effort(rows, draws, 8, 60)
    if level:
        return Effort(rows, 4 * draws, 16 if plan.n_nonlinear < 3 else 32, 50)
    return Effort(rows, draws, 8, 25) if plan.is_family else Effort(rows, 2 * draws, 16, 30)


@lru_cache(maxsize=256)
def glancing_effort(plan: Plan) -> Effort:
    """Less than a first round's, but enough for rival minima to converge where there may be any."""
    first = effort_of(plan, 0)
    return Effort(first.rows, first.draws // 2, 8, 5 if plan.n_nonlinear < 2 else first.passes)


def n_levels(plan: Plan) -> int:
    if plan.is_blind:
        return max(3, min(3 * plan.n_nonlinear - 3, 12))
    if len(plan.roles) > 12:
        return 3
    return 3 + min(plan.n_parts, 5)


def pieces(problem: Problem) -> Iterator[tuple[slice, Problem, Plan]]:
    """A series of more than `LONG` rows, or of a model without a graph, is a piece of its own."""
    count, plan = problem.rows.count, plan_for(problem)
    spans = [slice(0, 1)][:count]
    if count > 1:
        width = plan.tape.n_columns // 2 + 2 * problem.engine.model.k
        sizes = effort_of(plan, 1).draws * width + 40 * np.minimum(problem.lengths, WIDE)
        spans = cut(sizes, _VALUES_PER_PIECE, (problem.lengths > LONG) | plan.is_blind)
    for span in spans:
        piece = problem if count == 1 else problem.take(span)
        yield span, piece, probed_plan(piece) if plan.is_blind else plan
