"""Runs an estimator over a batch: in pieces, on threads, and around series with too few rows."""

from dataclasses import replace

import numpy as np

from momfit._estimators.method import Estimate, Method
from momfit._kernels.adequacy import find_exact_fits, flag_pressed
from momfit._parallel import spread
from momfit._progress import Progress
from momfit._solvers.pieces import cut
from momfit._solvers.problem import Problem
from momfit._starts import find_mislabelled
from momfit._starts.overflow import mark_overflowing
from momfit._starts.runaways import silent_parameters
from momfit._status import Status
from momfit._typing import Floats, Integers

# Small enough to balance threads and to stay in cache, large enough to hide Python's steering.
_ROWS_PER_PIECE = 200_000
_MOST_ROWS_AT_ONCE = 1_500_000  # which bounds the scratch memory of a batch
_PROGRESS_PIECES = 100

_DRIFTING = (Status.DIVERGED, Status.STALLED, Status.EXHAUSTED)
_HAS_ESTIMATE = np.array([s in (Status.CONVERGED, Status.UNIDENTIFIED) for s in Status])


def estimate_batch(method: Method, problem: Problem, progress: bool = False) -> Estimate:
    rows = problem.rows
    fewest = method.fewest_rows(problem.n_free)[0]
    is_one_piece = rows.count == 1 or (problem.workers == 1 and rows.total < _MOST_ROWS_AT_ONCE)
    if is_one_piece and rows.shortest >= fewest and not progress:
        return _estimate_piece(method, problem)
    return _on_threads(method, problem, np.flatnonzero(problem.lengths >= fewest), progress)


def _estimate_piece(method: Method, problem: Problem) -> Estimate:
    """Series that fail get NaN, so that nothing computed from them can pass for an answer."""
    estimate, engine = method.estimate(problem), problem.engine
    if mislabelled := find_mislabelled(problem, estimate.theta):
        _refit(method, problem, estimate, *mislabelled)
    if exact := find_exact_fits(problem.rows, engine.response, engine.weight, estimate.cost):
        _mark_silent(problem, estimate, np.array(exact))
    if mark_overflowing(problem, estimate.theta, estimate.status, estimate.is_plain):
        estimate.is_plain = False
    if not estimate.is_plain:
        family = engine.model.family
        if family is not None and family.is_redundant:
            # Its least cost is often at infinite parameters, which is no harm to the curve.
            is_drifting = np.isin(estimate.status, _DRIFTING) & np.isfinite(estimate.cost)
            estimate.status[is_drifting] = Status.UNIDENTIFIED
        failed = ~_HAS_ESTIMATE[estimate.status]
        for values in (estimate.theta, estimate.cost, *estimate.details.values()):
            if values.dtype.kind == "f":
                values[failed] = np.nan
    if problem.lower is not None and flag_pressed(
        estimate.theta, problem.lower, problem.upper, estimate.status
    ):
        estimate.is_plain = False
    return estimate


def _refit(
    method: Method, problem: Problem, estimate: Estimate, at: Integers, start: Floats
) -> None:
    """Fitting again relabels all else that the method keeps, such as the votes of MOM's groups."""
    has_converged = estimate.status[at] == Status.CONVERGED
    at, start = at[has_converged], start[has_converged]
    if len(at):
        again = method.estimate(problem.take(at).starting_at(start))
        has_converged = again.status == Status.CONVERGED
        estimate.put(at[has_converged], again.take(has_converged))


def _mark_silent(problem: Problem, estimate: Estimate, exact: Integers) -> None:
    is_silent = np.zeros(estimate.theta.shape, bool)
    is_silent[exact] = silent_parameters(problem.take(exact), estimate.theta[exact])
    is_silent &= ~problem.on_bound(estimate.theta) & _HAS_ESTIMATE[estimate.status][:, None]
    if is_silent.any():
        estimate.status[is_silent.any(axis=1)] = Status.UNIDENTIFIED
        estimate.details["is_silent"], estimate.is_plain = is_silent, False


def _on_threads(method: Method, problem: Problem, eligible: Integers, progress: bool) -> Estimate:
    rows, lengths = problem.rows, problem.lengths[eligible]
    fewest = max(4 * problem.workers * (problem.workers > 1), _PROGRESS_PIECES * progress, 1)
    spans = cut(lengths, min(_ROWS_PER_PIECE, (lengths.sum() or 1) / fewest))
    serial = replace(problem, workers=1)
    parts: dict[int, tuple[slice | Integers, Estimate]] = {}

    def run(piece: int) -> None:
        span = spans[piece]
        index = span if len(eligible) == rows.count else eligible[span]
        parts[piece] = index, _estimate_piece(method, serial.take(index))
        shown.advance(span.stop - span.start)

    with Progress("Fitting series", len(eligible), progress) as shown:
        spread(run, len(spans), problem.workers)
    return Estimate.gather(rows.count, list(parts.values()))
