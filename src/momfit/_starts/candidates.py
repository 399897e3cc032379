"""Draws candidates for a batch, solves their linear parameters, and keeps the promising ones."""

import math
from functools import lru_cache

import numpy as np

from momfit._kernels.heats import (
    descend_each,
    have_serial_patterns,
    repeat_rows,
    repeat_values,
    solve_linear,
    winners,
)
from momfit._kernels.rows import Rows
from momfit._kernels.search import draw_candidates, sample_rows
from momfit._kernels.solver import Solver
from momfit._kernels.waves import draw_frequencies
from momfit._solvers.problem import Problem
from momfit._starts.opaque import find_linear
from momfit._starts.plan import Plan, plan_for
from momfit._typing import Flags, Floats

_NO_PARAMETERS = np.empty(0)


def probed_plan(problem: Problem) -> Plan:
    """The plan for a single series of a model without a graph, which is tried for linearity."""
    narrow = sample(problem, 64, False)
    hints = hints_of(problem)
    points = draw(narrow, plan_for(problem), response_of(narrow), (32, 2), 0, hints)
    return plan_for(problem, False, find_linear(narrow, points))


def sample(problem: Problem, size: int, by_median: bool) -> Problem:
    """The problem on at most `size` rows of each series, sorted by the first input."""
    rows = sample_rows(problem.rows, size, problem.engine.response if by_median else -1)
    return with_rows(problem, rows)


def with_rows(problem: Problem, rows: Rows) -> Problem:
    """The same series, on other rows."""
    return Problem(
        problem.engine, rows, problem.start, problem.is_started, problem.lower, problem.upper,
        problem.n_free, problem.seed,
    )  # fmt: skip


def response_of(sampled: Problem) -> Floats:
    """The flat y of a problem that `sample` made, and from which no series has been taken."""
    return sampled.rows.columns[sampled.engine.response]


def has_serial_pattern(problem: Problem, theta: Floats) -> Flags:
    """Which sorted series have neighbouring residuals so alike that the curve misses something."""
    return have_serial_patterns(problem.rows, problem.engine.residuals(problem.rows, theta))


def hints_of(problem: Problem) -> Floats | None:
    # For the few values of a single fit, a list is several times quicker than NumPy.
    is_unknown = all(map(math.isnan, problem.start.ravel().tolist()))
    return None if is_unknown else problem.start


def repeat(problem: Problem, times: int) -> Problem:
    """Each series `times` times in a row."""
    return Problem(
        problem.engine, repeat_rows(problem.rows, times), repeat_values(problem.start, times),
        problem.is_started, repeat_values(problem.lower, times),
        repeat_values(problem.upper, times), problem.n_free, problem.seed,
    )  # fmt: skip


@lru_cache(maxsize=64)
def chances(n_columns: int, draws: int, stream: int) -> Floats:
    """Uniform numbers, each row of which covers (0, 1) evenly. They are the same in every call."""
    strata = np.broadcast_to((np.arange(draws) + 0.5) / draws, (n_columns, draws))
    return np.ascontiguousarray(np.random.default_rng(stream).permuted(strata, axis=1))


@lru_cache(maxsize=64)
def _keeping(n_parts: int, draws: int, heats: int, level: int) -> Floats:
    """Which parts of each draw keep their hints.

    None do in every other heat. In the rest all do, or, once the hints are the best fit so far,
    all but one or two. A heat is all of one kind, since a draw that keeps more would always win it.
    """
    keeps = np.zeros((n_parts, heats))
    keeps[:, ::2] = 1
    if level:
        turns = np.arange(len(keeps[0, ::2])) + level * heats // 2
        keeps[turns % n_parts, np.arange(0, heats, 2)] = 0
        keeps[turns // n_parts % n_parts, np.arange(0, heats, 2)] = 0
    return keeps.repeat(draws // heats, axis=1)


def draw(
    problem: Problem, plan: Plan, signal: Floats, shape: tuple[int, int], level: int,
    hints: Floats | None,
) -> Floats:  # fmt: skip
    """(count * draws, k) candidates for sorted series, favouring rows where `signal` stands out.

    `shape` is the number of draws and of the heats that they run in. NaN in `hints` is no hint.
    """
    draws, heats = shape
    is_constrained = hints is not None or problem.lower is not None
    if is_constrained:
        plan = plan_for(problem, True, plan.is_linear.tobytes())
    placing, tuning, common = _chance_columns(plan.n_parts, plan.n_chances, draws, level)
    frequencies, settings = None, _NO_PARAMETERS
    if plan.wave_variable is not None:
        frequencies = draw_frequencies(problem.rows, plan.wave_variable, signal, tuning)
    if is_constrained:
        common = np.concatenate([common, _keeping(plan.n_parts, draws, heats, level)])
        settings = np.empty((problem.rows.count, 3, len(plan.roles)))
        settings[:, 0] = np.nan if hints is None else hints
        settings[:, 1], settings[:, 2] = problem.bounds()
    return draw_candidates(
        plan.tape, problem.rows, problem.engine.response, signal, placing, frequencies, common,
        settings,
    )  # fmt: skip


@lru_cache(maxsize=64)
def _chance_columns(
    n_parts: int, n_chances: int, draws: int, stream: int
) -> tuple[Floats, Floats, Floats]:
    uniform = chances(4 * n_parts + n_chances, draws, stream)
    placing, tuning, others = np.split(uniform, [3 * n_parts, 4 * n_parts])
    return placing.reshape(-1, 3, draws), tuning, others


def with_linear_solved(
    solver: Solver, problem: Problem, plan: Plan, theta: Floats
) -> tuple[Floats, Floats]:
    """The series' equally many candidates with their linear parameters solved, and their costs."""
    return solve_linear(solver, problem.rows, theta, plan.is_linear, problem.lower, problem.upper)


def shortlist(solver: Solver, problem: Problem, plan: Plan, theta: Floats, size: int) -> Floats:
    """`size` of each series' candidates. Each wins a heat of its own, which keeps them diverse."""
    theta, cost = with_linear_solved(solver, problem, plan, theta)
    return winners(theta, cost, len(cost) // (problem.rows.count * size))[0]


def descend_roughly(
    solver: Solver, problem: Problem, theta: Floats, passes: int, setting: Floats | None = None
) -> tuple[Floats, Floats]:
    """Theta and cost after a short descent from each of the series' equally many candidates."""
    lower, upper = problem.lower, problem.upper
    return descend_each(solver, problem.rows, theta, lower, upper, passes, setting)[:2]
