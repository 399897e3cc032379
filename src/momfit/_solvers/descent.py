"""Minimises a smooth criterion that is no sum over rows, for a batch at once and within bounds."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from momfit._kernels.algebra import inverse_cholesky
from momfit._kernels.descent import quasi_newton
from momfit._solvers.problem import Problem
from momfit._solvers.tangents import bounds_holding
from momfit._typing import Floats, Integers, Statuses


class Local(NamedTuple):
    """A criterion near some points: value + 2 slope'step + |root step|^2."""

    value: Floats
    slope: Floats
    root: Floats  # of a curvature that may be rough


type Criterion = Callable[[Integers, Floats], Local]  # of some series, at a theta for each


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
    criterion: Criterion, problem: Problem, start: Floats, lower: Floats, upper: Floats
) -> tuple[Floats, Floats, Statuses]:
    """Theta, the value and the status.

    The parameters that have no bounds move along axes on which the model's slopes are orthonormal,
    so that their correlation costs no digits, and a redundant one stays where it is. Each of the
    others is its own axis.
    """
    is_own = (lower > -np.inf) | (upper < np.inf)
    solver = problem.engine.solver()
    axes = solver.linearize(problem.rows, start, *bounds_holding(start, is_own), inverse=True).root
    axes = np.where(np.isfinite(axes), axes, 0) + is_own[:, None] * np.eye(len(start.T))
    origin = np.where(is_own, 0, start)

    def along(index: Integers, place: Floats) -> tuple[Floats, Floats, Floats]:
        turn = axes[index]
        value, slope, root = criterion(index, origin[index] + (turn @ place[:, :, None])[:, :, 0])
        root = root @ turn
        return value, (slope[:, None] @ turn)[:, 0], root.mT @ root

    place, value, status = quasi_newton(along, start - origin, lower, upper, pseudo_inverse)
    return origin + (axes @ place[:, :, None])[:, :, 0], value, status
