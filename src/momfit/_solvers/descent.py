"""Minimises a smooth criterion that is no sum over rows, for a batch at once and within bounds."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from momfit._kernels.algebra import inverse_cholesky
from momfit._kernels.descent import quasi_newton
from momfit._typing import Floats, Integers, Statuses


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
    criterion: Criterion, start: Floats, lower: Floats, upper: Floats
) -> tuple[Floats, Floats, Statuses]:
    """Theta, the value and the status."""
    return quasi_newton(criterion, start, lower, upper, pseudo_inverse)
