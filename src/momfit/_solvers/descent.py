"""Minimises a smooth criterion that is no sum over rows, for a batch at once and within bounds.

Criteria are on the scale of a chi-square statistic, so the tolerance has no units.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from momfit._kernels.algebra import inverse_cholesky
from momfit._status import Status
from momfit._typing import Flags, Floats, Integers, Statuses

_MOST_ROUNDS = 200
_SHORTEST_STEP = 1e-6


class Local(NamedTuple):
    """A criterion near some points: value + 2 slope'step + step'curvature step."""

    value: Floats
    slope: Floats
    curvature: Floats  # positive semidefinite, and it may be rough


Criterion = Callable[[Integers, Floats], Local]  # of some series, at a theta for each


def inverse_root(matrices: Floats) -> Floats:
    """R with R'R the pseudo-inverse of symmetric (count, k, k) matrices, or NaN if not finite.

    Which directions count as singular does not depend on the units of the rows.
    """
    roots, failed = inverse_cholesky(matrices)
    if failed:
        roots[failed] = _singular_root(matrices[failed])
    return roots


def _singular_root(matrices: Floats) -> Floats:
    with np.errstate(all="ignore"):
        sizes = np.sqrt(np.diagonal(matrices, axis1=1, axis2=2))
        factors = np.where(sizes > 0, 1 / sizes, 0)
        scaled = matrices * factors[:, :, None] * factors[:, None, :]
        is_finite = np.isfinite(scaled).all(axis=(1, 2), keepdims=True)
        values, axes = np.linalg.eigh(np.where(is_finite, scaled, 0))
        roots = np.where(values > 1e-14, 1 / np.sqrt(values), 0)
        return np.where(is_finite, roots[:, :, None] * axes.mT * factors[:, None, :], np.nan)


def pseudo_inverse(matrices: Floats) -> Floats:
    root = inverse_root(matrices)
    return root.mT @ root


def descend(
    criterion: Criterion, start: Floats, lower: Floats, upper: Floats, tolerance: float = 1e-10
) -> tuple[Floats, Floats, Statuses]:
    """Theta, the value and the status. Stops when a step promises less than `tolerance`."""
    theta = start.copy()
    value, slope, curvature = criterion(np.arange(len(theta)), theta)
    is_finite = np.isfinite(value) & np.isfinite(slope).all(axis=1)
    status = np.where(is_finite, Status.EXHAUSTED, Status.NOT_FINITE).astype(np.int8)
    fraction = np.ones(len(theta))
    at = np.flatnonzero(is_finite)
    with np.errstate(all="ignore"):
        for _ in range(_MOST_ROUNDS):
            step = _step(slope[at], curvature[at], theta[at] <= lower[at], theta[at] >= upper[at])
            promise = -(slope[at] * step).sum(axis=1)
            size = np.maximum(value[at], 1)
            has_ended = ~(promise > tolerance * size) | (fraction[at] < _SHORTEST_STEP)
            # Rounding in the slope can leave a small promise that no step keeps.
            is_minimum = promise[has_ended] <= 1e-5 * size[has_ended]
            status[at[has_ended]] = np.where(is_minimum, Status.CONVERGED, Status.STALLED)
            # The last step is too short to need checking, and it doubles the correct digits.
            is_last = promise <= tolerance * size
            last = at[is_last]
            theta[last] = np.clip(theta[last] + step[is_last], lower[last], upper[last])
            at, step = at[~has_ended], step[~has_ended]
            if not len(at):
                break
            trial = np.clip(theta[at] + fraction[at, None] * step, lower[at], upper[at])
            new = criterion(at, trial)
            move = trial - theta[at]
            is_better = new.value < value[at] + 0.1 * np.minimum((slope[at] * move).sum(axis=1), 0)
            is_better &= np.isfinite(new.slope).all(axis=1)
            # While the value falls fast, the criterion's own curvature is the better guide.
            learnt = _updated(curvature[at], move, new.slope - slope[at])
            is_slow = (new.value > 0.8 * value[at]) & np.isfinite(learnt).all(axis=(1, 2))
            learnt[~is_slow] = new.curvature[~is_slow]
            fraction[at] = np.where(is_better, np.minimum(4 * fraction[at], 1), fraction[at] / 3)
            moved = at[is_better]
            theta[moved], value[moved] = trial[is_better], new.value[is_better]
            slope[moved], curvature[moved] = new.slope[is_better], learnt[is_better]
    return theta, value, status


def _step(slope: Floats, curvature: Floats, is_lowest: Flags, is_highest: Flags) -> Floats:
    """Newton's step in the parameters that are not pushed against a bound."""
    is_free = ~(is_lowest & (slope >= 0) | is_highest & (slope <= 0))
    while True:
        inverse = pseudo_inverse(np.where(is_free[:, :, None] & is_free[:, None, :], curvature, 0))
        step: Floats = -(inverse @ slope[:, :, None])[:, :, 0]
        leaves = is_free & (is_lowest & (step < 0) | is_highest & (step > 0))
        if not leaves.any():
            return step
        is_free &= ~leaves


def _updated(curvature: Floats, move: Floats, change: Floats) -> Floats:
    """The BFGS update, damped as Powell's so that it stays positive."""
    expected = (curvature @ move[:, :, None])[:, :, 0]
    assumed = (expected * move).sum(axis=1, keepdims=True)
    found = (change * move).sum(axis=1, keepdims=True)
    trust = np.where(found < 0.2 * assumed, 0.8 * assumed / (assumed - found), 1)
    change = trust * change + (1 - trust) * expected
    gained = change / np.sqrt((change * move).sum(axis=1, keepdims=True))
    lost = expected / np.sqrt(assumed)
    return curvature + gained[:, :, None] * gained[:, None, :] - lost[:, :, None] * lost[:, None, :]
