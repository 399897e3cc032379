"""The search for the least sum of squares, in rounds that end once a series is beyond doubt.

A round draws candidates, descends from the best on a sample of the rows, and polishes on all of
them. Later rounds see more rows, and redraw only some parts of the best model so far.
"""

from dataclasses import dataclass

import numpy as np

from momfit._kernels.adequacy import flag_poor_fits
from momfit._kernels.heats import winners
from momfit._kernels.solver import Solver
from momfit._solvers.problem import Problem
from momfit._starts.candidates import (
    chances,
    descend_roughly,
    draw,
    has_serial_pattern,
    hints_of,
    response_of,
    sample,
    shortlist,
    with_linear_solved,
)
from momfit._starts.effort import LONG, WIDE, effort_of, n_levels, pieces
from momfit._starts.forms import like_start, relabel
from momfit._starts.kinks import settle_on_kinks
from momfit._starts.plan import Plan
from momfit._starts.runaways import mark_collapsed, mark_spurious, rounding_of
from momfit._status import OPTIMA, Status
from momfit._typing import Flags, Floats, Integers, Statuses

_PATIENT_PASSES = 3000
_POLISHING_PASSES = 200
_NEARLY_EXACT = 1e18  # times the cost of rounding

# NumPy takes several microseconds to find out that a member of an enum is an integer.
_CONVERGED = int(Status.CONVERGED)
_HANDICAP = np.array(
    [0 if s in OPTIMA else 1e-6 if s == Status.UNIDENTIFIED else 2e-6 for s in Status]
)


def beats(
    cost: Floats, status: Statuses, rival: Floats, rival_status: Statuses, margin: float = 1e-9
) -> Flags:
    """Where a cost is lower than its rival by that share. NaN is infinite.

    An optimum beats a point that was still moving, unless that is clearly lower.
    """
    share = 1 + margin + _HANDICAP[status] - _HANDICAP[rival_status]
    return cost * share < np.fmin(rival, np.inf)


@dataclass(slots=True)
class Minima:
    theta: Floats
    cost: Floats
    status: Statuses

    def take(self, index: Integers | Flags) -> Minima:
        return Minima(self.theta[index], self.cost[index], self.status[index])

    def improve(self, index: Integers, other: Minima, floor: Floats | float) -> Flags:
        """Takes what is better from `other`, and tells where that was more than polish.

        Costs below `floor` are rounding errors, and count as equal.
        """
        after, before = np.maximum(other.cost, floor), np.maximum(self.cost[index], floor)
        wins = beats(after, other.status, before, self.status[index])
        has_leapt = beats(after, other.status, before, self.status[index], 1e-3)
        at = index[wins]
        self.theta[at], self.cost[at] = other.theta[wins], other.cost[wins]
        self.status[at] = other.status[wins]
        return has_leapt


@np.errstate(all="ignore")
def search_minimum(problem: Problem) -> tuple[Floats, Floats, Statuses]:
    """The best least-squares minimum found, as (theta, cost, status). `start` is only a hint."""
    count, k = problem.rows.count, problem.engine.model.k
    theta, cost, status = np.empty((count, k)), np.empty(count), np.empty(count, np.int8)
    for span, piece, plan in pieces(problem):
        solver = piece.engine.solver(workers=problem.workers)
        if piece.rows.longest > LONG:
            best = _search(solver, sample(piece, LONG, False), plan)
            best = _descend(solver, piece, best.theta, _POLISHING_PASSES)
            _judge(piece, plan, best, rounding_of(piece))
        else:
            best = _search(solver, piece, plan)
        theta[span], cost[span], status[span] = best.theta, best.cost, best.status
    return relabel(problem, theta), cost, status


def _search(solver: Solver, problem: Problem, plan: Plan) -> Minima:
    model = problem.engine.model
    if not plan.n_nonlinear and not plan.is_blind:
        zero = np.zeros((problem.rows.count, model.k))
        theta = with_linear_solved(solver, problem, plan, zero)[0]
        return _descend(solver, problem, theta, _POLISHING_PASSES)
    wide = sample(problem, WIDE, plan.takes_medians)
    best, is_settled = _round(solver, problem, wide, plan, 0, response_of(wide), hints_of(problem))
    if plan.twin is not None:
        twin = _descend(solver, problem, plan.twin(best.theta), _POLISHING_PASSES)
        best.improve(np.arange(len(twin.cost)), twin, 0.0)
        is_settled |= twin.status == _CONVERGED  # descents that are split between them disagree
    if plan.is_rugged:
        is_settled[:] = False
    is_settled &= _fits_well(solver, problem, wide, best)
    if not problem.is_started and all(is_settled.tolist()) and all(best.cost.tolist()):
        return best

    floor = rounding_of(problem)
    everyone = np.arange(len(floor))
    if problem.is_started:
        # On a tie, the optimum that the start leads to is the one that was meant.
        start = np.broadcast_to(problem.start, best.theta.shape).copy()
        plain = _descend(solver, problem, start, _POLISHING_PASSES)
        found, best = best, plain.take(everyone)
        best.improve(everyone, _near_start(solver, problem, wide, plan, start), floor)
        best.improve(everyone, found, floor)
    _persist(solver, problem, wide, plan, best, everyone[~is_settled], floor)
    moving = np.flatnonzero(best.status == Status.EXHAUSTED)
    if len(moving):
        passes = _PATIENT_PASSES // (1 + model.k // 10)
        best.improve(
            moving,
            _descend(solver, problem.take(moving), best.theta[moving], passes),
            floor[moving],
        )
    _judge(problem, plan, best, np.where(is_settled & (best.cost > 0), 0, floor))
    if problem.is_started:
        best.theta = like_start(problem, best.theta)
        _doubt_signs(problem, plan, start, plain, best)
    return best


def _persist(
    solver: Solver, problem: Problem, wide: Problem, plan: Plan, best: Minima, active: Integers,
    floor: Floats,
) -> None:  # fmt: skip
    """Further rounds, for as long as they gain something or the residuals show a pattern."""
    engine = problem.engine
    for level in range(1, n_levels(plan)):
        active = active[~(best.cost[active] <= floor[active])]
        if not len(active):
            return
        part, sampled, theta = problem.take(active), wide.take(active), best.theta[active]
        signal = sampled.column(engine.response)
        if level > 1 and plan.n_parts > 1:
            signal = engine.residuals(sampled.rows, theta)
        hints = theta if plan.n_parts > 1 else None
        found = _round(solver, part, sampled, plan, level, signal, hints)[0]
        has_leapt = best.improve(active, found, floor[active])
        has_more_rows = sampled.lengths > effort_of(plan, level).rows
        has_pattern = has_serial_pattern(sampled, best.theta[active])
        may_miss = has_pattern & (has_more_rows | (plan.n_parts > 1))
        active = active[has_leapt | may_miss | (level < plan.n_parts - 1 and not plan.is_blind)]


def _judge(problem: Problem, plan: Plan, best: Minima, floor: Floats) -> None:
    """Corrects the statuses that the end of one descent cannot get right."""
    mark_collapsed(problem, plan, best.theta, best.status)
    is_exact = (best.status == _CONVERGED) & (best.cost <= _NEARLY_EXACT * floor)
    mark_spurious(problem, plan, best.theta, best.status, np.flatnonzero(is_exact))


def _round(
    solver: Solver,
    problem: Problem,
    wide: Problem,
    plan: Plan,
    level: int,
    signal: Floats,
    hints: Floats | None,
) -> tuple[Minima, Flags]:
    """The best that a round finds, and whether several of its descents ended there."""
    effort = effort_of(plan, level)
    narrow = sample(wide, effort.rows, plan.takes_medians)
    theta = draw(wide, plan, signal, effort.shape, level, hints)
    theta = shortlist(solver, narrow, plan, theta, effort.descents)
    theta, cost = descend_roughly(solver, narrow, theta, effort.passes)
    leader, least, n_tied = winners(theta, cost, effort.descents)
    best = _descend(solver, problem, leader, _POLISHING_PASSES)
    # A sample can rank two minima the wrong way round, and a slow descent may yet win.
    for _ in range(2 if level and not plan.is_blind else 1):
        if min(n_tied.tolist()) == effort.descents:
            break
        runner_up, its_cost, _ = winners(theta, cost, effort.descents)
        is_close = np.where(best.status == _CONVERGED, its_cost < 2 * least, its_cost < np.inf)
        close = is_close.nonzero()[0]
        if not len(close):
            break
        rival = _descend(solver, problem.take(close), runner_up[close], _POLISHING_PASSES)
        best.improve(close, rival, 0.0)
    return best, n_tied >= 3


def _descend(solver: Solver, problem: Problem, theta: Floats, passes: int) -> Minima:
    theta, cost, status, _ = solver.solve(
        problem.rows, theta, problem.lower, problem.upper, max_passes=passes
    )
    if problem.engine.model.has_kinks:
        settle_on_kinks(solver, problem, theta, cost, status)
    return Minima(theta, cost, status)


def _fits_well(solver: Solver, problem: Problem, wide: Problem, best: Minima) -> Flags:
    status = best.status.copy()
    flag_poor_fits(solver, problem.rows, best.cost, status)
    is_good: Flags = (status == _CONVERGED) & ~has_serial_pattern(wide, best.theta)
    return is_good


def _near_start(
    solver: Solver, problem: Problem, wide: Problem, plan: Plan, start: Floats
) -> Minima:
    """The best of the start's variants, which have its rates shrunk or grown."""
    effort, k = effort_of(plan, 1), problem.engine.model.k
    exponents = 2 * chances(k, 32, 0).T.copy() - 1
    exponents[:9] = np.arange(-4, 5)[:, None]
    theta = np.where(plan.is_linear, 0, start[:, None] * 4.0**exponents).reshape(-1, k)
    narrow = sample(wide, effort.rows, plan.takes_medians)
    theta, cost = descend_roughly(
        solver, narrow, shortlist(solver, narrow, plan, theta, 4), effort.passes
    )
    return _descend(solver, problem, winners(theta, cost, 4)[0], _POLISHING_PASSES)


def _doubt_signs(problem: Problem, plan: Plan, start: Floats, plain: Minima, best: Minima) -> None:
    """Marks optima on the far side of the infinity that the start ran to, if it fits as well.

    A decay fitted to a straight line does this: the least curvature either way decides the sign.
    """
    is_flipped = (~plan.is_linear & (best.theta * start < 0)).any(axis=1)
    variance = best.cost / np.maximum(problem.lengths - problem.n_free, 1)
    is_doubtful = is_flipped & (plain.status != _CONVERGED) & (plain.cost - best.cost < variance)
    best.status[is_doubtful & (best.status == _CONVERGED)] = Status.UNIDENTIFIED
