"""A start that outliers cannot move.

Most series need only a glance: one fit to rows cleared of spikes, which plainly describes them.
For the rest, candidates also come from fits to small subsets of the rows, some of which hold no
outlier. All are judged by one bounded loss at one scale. Unlike a median of residuals, that counts
every row, and so does not mistake a narrow peak for outliers.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from momfit._expressions import Node, call
from momfit._kernels.heats import (
    descend_each,
    find_doubtful,
    hold_nonlinear,
    most_followed,
    reaches,
    winners,
)
from momfit._kernels.search import subset_rows
from momfit._models.losses import Loss, RowTerms
from momfit._solvers.problem import Problem
from momfit._starts.candidates import (
    chances,
    descend_roughly,
    draw,
    has_serial_pattern,
    hints_of,
    repeat,
    response_of,
    sample,
    shortlist,
    with_linear_solved,
    with_rows,
)
from momfit._starts.cleaning import cleaned
from momfit._starts.effort import WIDE, Effort, effort_of, glancing_effort, n_levels, pieces
from momfit._starts.forms import canonical, relabel
from momfit._starts.plan import Plan
from momfit._starts.search import search_minimum
from momfit._typing import Flags, Floats

_POLISHED = 4
_RIVAL = 2.5  # times the least cost
# Normal errors have a mean loss of about 0.12, and each outlier has a loss of one.
_DOUBTFUL_LOSS = 0.24


def _bounded(y: Node, mean: Node, weight: Node | None, settings: Sequence[Node]) -> RowTerms:
    """Geman and McClure's loss, u**2 / (1 + u**2) for a residual of u times the reach."""
    precision = 1 / settings[0] if weight is None else weight / settings[0]
    size = call("minimum", abs((y - mean) * precision), 1e100)
    share = 1 / (1 + size * size)
    return RowTerms(y - mean, (precision * share) ** 2, size * size * share)


_BOUNDED = Loss("bounded", _bounded, 1)


def find_start(problem: Problem, trust_start: bool = True) -> Floats:
    """A (count, k) start within bounds that resists outliers.

    It keeps the values given. Without `trust_start` they are only hints, and no glance will do,
    since the search follows a fit that went astray.
    """
    return _find(problem, trust_start)[0]


def find_starts(problem: Problem, trust_start: bool = True) -> Floats:
    """As `find_start`, but (count, 2, k): where that start is in doubt, least squares follows it.

    A robust start may take a narrow peak for outliers, which least squares does not.
    """
    theta, doubtful = _find(problem, trust_start)
    starts = theta[:, None].repeat(2, axis=1)
    if doubtful:
        starts[doubtful, 1] = search_minimum(problem.take(np.array(doubtful)))[0]
    return starts


@np.errstate(all="ignore")
def _find(problem: Problem, trust_start: bool) -> tuple[Floats, list[int]]:
    """The starts, and the series that needed more than a glance."""
    theta = np.empty((problem.rows.count, problem.engine.model.k))
    theta[:] = _within_bounds(problem, problem.start)
    if trust_start and problem.is_started:
        return canonical(problem, theta), []
    if trust_start and hints_of(problem) is not None:
        lower, upper = (np.where(np.isnan(theta), bounds, theta) for bounds in problem.bounds())
        problem = replace(problem, lower=lower, upper=upper)
    searched: list[int] = []
    for span, piece, plan in pieces(problem):
        wide, found = sample(piece, WIDE, plan.takes_medians), theta[span]
        # In a rugged formula, a weak part that was missed could pass for noise.
        if trust_start and not plan.is_blind and (plan.is_family or not plan.is_rugged):
            found[:], doubtful = _glance(wide, plan)
        else:
            doubtful = list(range(len(found)))
        if doubtful:
            # Where the model is finite nowhere, the estimator is left to say so.
            best = _search(wide.take(np.array(doubtful)), plan)
            found[doubtful] = np.where(np.isfinite(best), best, 1.0)
            searched += [span.start + index for index in doubtful]
    return _within_bounds(problem, relabel(problem, theta)), searched


def _within_bounds(problem: Problem, theta: Floats) -> Floats:
    return theta if problem.lower is None else np.clip(theta, problem.lower, problem.upper)


def _glance(wide: Problem, plan: Plan) -> tuple[Floats, list[int]]:
    """One polished fit to rows cleared of spikes, and the series for which that may not do."""
    engine, k, effort = wide.engine, len(plan.roles), glancing_effort(plan)
    solver = engine.solver()
    narrow = sample(wide, effort.rows, plan.takes_medians)
    smooth, drawn = _drawn(wide, narrow, plan, effort, 0, None)
    theta = shortlist(solver, smooth, plan, drawn, effort.descents)
    pool, cost, status = descend_each(
        solver, smooth.rows, theta, wide.lower, wide.upper, effort.passes
    )
    theta, least, _ = winners(pool, cost, effort.descents)
    twin = plan.twin
    if plan.n_nonlinear > 1 and twin is None:
        # So few rows cannot choose between two minima that are close. NaN leaves it to the search.
        cost[status.nonzero()] = np.nan
        theta[winners(pool, cost, effort.descents)[1] < _RIVAL * least] = np.nan
    y, residuals = smooth.over_sigma(response_of(smooth)), engine.residuals(narrow.rows, theta)
    # Twice the reach, since these rows are the medians of others, or have been fitted already.
    reach = 2 * reaches(narrow.rows, y, residuals, 1, k)[0]
    solver = engine.solver(_BOUNDED)
    if twin is None:
        theta = solver.solve(wide.rows, theta, wide.lower, wide.upper, reach, 0.3, 12)[0]
    else:
        both = np.stack([theta, twin(theta)], axis=1).reshape(-1, k)
        theta = winners(*descend_roughly(solver, wide, both, 40, reach), 2)[0]
    residuals = engine.residuals(wide.rows, theta)
    return theta, find_doubtful(wide.rows, residuals, engine.response, engine.weight, k)


def _drawn(
    wide: Problem, narrow: Problem, plan: Plan, effort: Effort, level: int, hints: Floats | None
) -> tuple[Problem, Floats]:
    """The narrow sample without its spikes, and the candidates that it suggests."""
    source = smooth = cleaned(narrow, plan, level)
    if plan.wave_variable is not None:
        source = cleaned(sample(wide, WIDE, False), plan, level)
    return smooth, draw(source, plan, response_of(source), effort.shape, level, hints)


def _search(wide: Problem, plan: Plan) -> Floats:
    theta, is_rough = _round(wide, plan, 0, hints_of(wide))
    active = np.arange(len(theta))
    for level in range(1, min(n_levels(plan), 2 if plan.is_blind else 4)):
        is_doubtful = has_serial_pattern(wide, theta[active])
        if level == 1 or plan.n_parts > 1:
            is_doubtful |= is_rough | (level == 1 and plan.n_nonlinear > 3)
        else:
            is_doubtful &= wide.lengths > 2 * effort_of(plan, level - 1).rows
        doubtful = is_doubtful.nonzero()[0]
        if not len(doubtful):
            break
        active, wide = active[doubtful], wide.take(doubtful)
        theta[active], is_rough = _round(wide, plan, level, theta[active])
    return theta


def _round(wide: Problem, plan: Plan, level: int, hints: Floats | None) -> tuple[Floats, Flags]:
    """The most plausible candidate for each series, and whether it leaves much unexplained."""
    engine, count, k = wide.engine, wide.rows.count, wide.engine.model.k
    effort = effort_of(plan, level)
    solver = engine.solver()

    def descend(problem: Problem, theta: Floats, passes: int) -> Floats:
        return descend_roughly(solver, problem, theta.reshape(-1, k), passes)[0].reshape(
            count, -1, k
        )

    narrow = sample(wide, 2 * effort.rows, plan.takes_medians)
    smooth, drawn = _drawn(wide, narrow, plan, effort, level, hints)
    solved, cost = with_linear_solved(solver, smooth, plan, drawn)
    pool = descend(smooth, winners(solved, cost, effort.heat)[0], effort.passes)
    candidates = [pool, descend(narrow, pool, 8)]

    # Outliers may have misled all of those, so half of the subsets choose a draw for themselves.
    half = effort.descents if plan.is_blind else min(effort.draws // 4, 4 << min(k + level, 4))
    # Each has one row more than there are parameters.
    subsets = with_rows(
        repeat(narrow, 2 * half), subset_rows(narrow.rows, chances(k + 1, 2 * half, level))
    )
    origins = np.empty((count, half, 2, k))
    choosers = subsets.take(slice(0, None, 2))
    origins[:, :, 0] = shortlist(solver, choosers, plan, drawn, 1).reshape(count, half, k)
    origins[:, :, 1] = pool[:, np.arange(half) % effort.descents]
    candidates.append(descend(subsets, origins, 12))
    if hints is not None:
        candidates.append(np.broadcast_to(hints, (count, k))[:, None])

    theta = np.concatenate(candidates, axis=1)
    residuals = _residuals(narrow, theta)
    y = smooth.over_sigma(response_of(smooth))
    reach, spread = reaches(narrow.rows, y, residuals, theta.shape[1], k)
    if level and not plan.is_blind:
        # Few subsets catch a narrow feature, but the bounded loss finds it given the right reach.
        more = _bounded_search(narrow, plan, solved, 3 * reach, effort)
        theta = np.concatenate([theta, more], axis=1)
        residuals = _residuals(narrow, theta)
    theta = most_followed(narrow.rows, theta, residuals, reach, _POLISHED)
    theta, cost = descend_roughly(engine.solver(_BOUNDED), narrow, theta, 12, reach)
    theta, cost, _ = winners(theta, cost, _POLISHED)
    is_rough = cost > _DOUBTFUL_LOSS * narrow.lengths
    # A wrong frequency leaves residuals that look like noise, but are as large as the signal.
    return theta, is_rough if plan.wave_variable is None else is_rough | (reach > spread)


def _residuals(problem: Problem, candidates: Floats) -> Floats:
    _, number, k = candidates.shape
    return problem.engine.residuals(repeat(problem, number).rows, candidates.reshape(-1, k))


def _bounded_search(
    problem: Problem, plan: Plan, theta: Floats, reach: Floats, effort: Effort
) -> Floats:
    """Screens the draws, and descends from the best, all under the bounded loss."""
    solver = problem.engine.solver(_BOUNDED)
    many = repeat(problem, effort.draws)
    lower, upper = hold_nonlinear(theta, plan.is_linear, many.lower, many.upper)
    settings = reach.repeat(effort.draws)
    theta, cost, _, _ = solver.solve(many.rows, theta, lower, upper, settings, 0.3, 4)
    theta = descend_roughly(solver, problem, winners(theta, cost, effort.heat)[0], 20, reach)[0]
    return theta.reshape(problem.rows.count, effort.descents, -1)
