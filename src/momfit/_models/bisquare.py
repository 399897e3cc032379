"""Tukey's bisquare loss. Its one setting is the cutoff, beyond which a row counts for nothing.

With u = residual / cutoff inside it, the cost is residual**2 (1 - u**2 + u**4 / 3), half its
slope is psi = residual (1 - u**2)**2, and half its curvature is (1 - u**2)(1 - 5 u**2).
"""

from collections.abc import Sequence
from functools import lru_cache, partial

import numpy as np

from momfit._expressions import Node, call
from momfit._models.losses import Loss, RowTerms

# The true curvature turns negative, and a step needs a positive one.
_LEAST_CURVATURE = 0.2


def _clipped(y: Node, mean: Node, weight: Node | None, cutoff: Node) -> tuple[Node, Node]:
    """The weighted residual, held within the cutoff, and whether it was so already."""
    residual = y - mean if weight is None else (y - mean) * weight
    return call("maximum", call("minimum", residual, cutoff), -cutoff), abs(residual) < cutoff


def _weighted(residual: Node, share: Node, cost: Node, weight: Node | None) -> RowTerms:
    if weight is None:
        return RowTerms(residual, share, cost)
    return RowTerms(residual / weight, share * (weight * weight), cost)


def _terms(
    is_newton: bool, y: Node, mean: Node, weight: Node | None, settings: Sequence[Node]
) -> RowTerms:
    (cutoff,) = settings
    clipped, is_kept = _clipped(y, mean, weight, cutoff)
    u = clipped * (1 / cutoff)
    # Rounding must not leave a rejected row a trace of weight.
    square = call("where", is_kept, u * u, 1.0)
    inside = 1 - square
    cost = clipped * clipped * (inside + square * square * (1 / 3))
    bend = inside
    if is_newton:
        bend = call("maximum", 1 - 5 * square, _LEAST_CURVATURE)
        clipped = clipped * inside / bend
    return _weighted(clipped, inside * bend, cost, weight)


def _trimmed(y: Node, mean: Node, weight: Node | None, settings: Sequence[Node]) -> RowTerms:
    clipped, is_kept = _clipped(y, mean, weight, settings[0])
    return _weighted(clipped, call("where", is_kept, 1.0, 0.0), clipped * clipped, weight)


# Reweighted least squares, whose steps are short and safe, and whose weights are the usual ones.
BISQUARE = Loss("bisquare", partial(_terms, False), 1, rejects=True)
# The same minima, in half the passes from a start nearby.
BISQUARE_NEWTON = Loss("bisquare, by its curvature", partial(_terms, True), 1, rejects=True)
# Least squares on the rows inside the cutoff. Under skewed noise, the bisquare misses the mean.
TRIMMED = Loss("trimmed", _trimmed, 1, rejects=True)


@lru_cache(maxsize=64)
def tuning_for(efficiency: float) -> float:
    """The cutoff, in standard deviations, with this efficiency under normal errors."""
    nodes, weights = np.polynomial.legendre.leggauss(200)
    low, high = 1.0, 40.0
    for _ in range(50):
        cutoff = (low + high) / 2
        z = cutoff * nodes
        mass = cutoff * weights * np.exp(-z * z / 2) / np.sqrt(2 * np.pi)
        psi = z * (1 - nodes**2) ** 2
        # By parts, the mean slope of psi is the mean of z psi.
        if (mass @ (z * psi)) ** 2 < efficiency * (mass @ psi**2):
            low = cutoff
        else:
            high = cutoff
    return cutoff
