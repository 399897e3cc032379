"""Fits that floating point cannot hold, such as those of a*exp(b*x) on calendar years.

The amplitude is then so large or small that the squares of its slopes overflow or vanish. A descent
stops at that wall, where the other parameters look well determined and are wrong. No other
parametrisation would help, since the amplitude's variance is out of range too.
"""

import numpy as np

from momfit._kernels.heats import find_extreme
from momfit._solvers.pieces import in_pieces
from momfit._solvers.problem import Problem
from momfit._starts.candidates import draw, repeat, response_of, sample
from momfit._starts.plan import plan_for
from momfit._status import Status
from momfit._typing import Flags, Floats, Integers, Statuses

_EXTREME = 1e100  # a parameter beyond this, or its reciprocal, is looked into
_LEAST = 1e-305  # a sum of squared slopes that still has its digits
_ROWS, _PROBES = 32, 64

_LOST = (Status.STALLED, Status.EXHAUSTED, Status.TOO_MANY_GROUPS)
_IS_LOST = np.array([s in _LOST for s in Status])
_IS_DOUBTFUL = _IS_LOST | [s in (Status.UNIDENTIFIED, Status.DIVERGED) for s in Status]


def mark_overflowing(problem: Problem, theta: Floats, status: Statuses, is_plain: bool) -> bool:
    """Gives such fits the status NOT_FINITE, and tells whether there were any."""
    extreme = find_extreme(theta, _EXTREME)
    if is_plain and not extreme:
        return False
    is_suspect = _IS_DOUBTFUL[status]
    is_suspect[extreme] |= status[extreme] == Status.CONVERGED
    (at,) = is_suspect.nonzero()
    if not len(at):
        return False

    def judge(part: Problem, index: Integers) -> Floats:
        return _has_overflowed(part, theta[at[index]], status[at[index]]).astype(np.float64)

    at = at[in_pieces(problem.take(at), judge) > 0]
    status[at] = Status.NOT_FINITE
    return len(at) > 0


def _has_overflowed(problem: Problem, theta: Floats, status: Statuses) -> Flags:
    sizes, is_free = np.abs(theta), ~problem.on_bound(theta)
    is_extreme = (sizes > _EXTREME) | (sizes < 1 / _EXTREME) & (sizes > 0)
    is_far = _is_far(problem)
    # A run to infinity meets the same wall, but then the fault is not with the origin.
    has_overflowed: Flags = is_extreme.any(axis=1) & (is_far | (status != Status.DIVERGED))
    if not (has_overflowed | is_far).any():
        return has_overflowed
    squares = _squared_slopes(problem, theta)
    is_out = ~((squares > _LEAST) & (squares < np.inf)) & is_free
    has_overflowed &= (is_out & is_extreme).any(axis=1) | is_far & _IS_LOST[status]
    # On epoch seconds no curve of any use is in range, so that a search never reaches the wall.
    is_blank = (is_out & np.frombuffer(problem.engine.model.is_linear, bool)).any(axis=1)
    (at,) = (is_far & (is_blank | _IS_LOST[status]) & ~has_overflowed).nonzero()
    if len(at) and problem.engine.path == "compiled":
        has_overflowed[at] = _draws_overflow(problem.take(at))
    return has_overflowed


def _is_far(problem: Problem) -> Flags:
    """Where some input is many times further from zero than it is wide."""
    columns = [problem.column(i) for i in range(len(problem.engine.model.variables))]
    inputs = problem.by_series(np.array(columns))
    low, high = np.fmin.reduce(inputs, axis=2), np.fmax.reduce(inputs, axis=2)
    is_far: Flags = ((np.abs(low) > 10 * (high - low)) & (low < high)).any(axis=0)
    return is_far


def _squared_slopes(problem: Problem, theta: Floats) -> Floats:
    slopes = problem.over_sigma(problem.engine.jacobian(problem.rows, theta)[:-1])
    return problem.totals(slopes * slopes).T


def _draws_overflow(problem: Problem) -> Flags:
    """Whether many of the shapes that suit the spacing of the rows are out of range."""
    part, plan = sample(problem, _ROWS, False), plan_for(problem)
    probes = draw(part, plan, response_of(part), (_PROBES, 1), 0, None)
    probes[:, plan.is_linear] = 1
    is_out = np.isinf(_squared_slopes(repeat(part, _PROBES), probes)).any(axis=1)
    is_often: Flags = is_out.reshape(-1, _PROBES).mean(axis=1) > 1 / 8
    return is_often
