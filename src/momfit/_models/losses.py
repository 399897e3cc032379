"""The loss of one row, as graphs, so that every loss runs in the one Gauss-Newton loop."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

from momfit._expressions import Node, call


class RowTerms(NamedTuple):
    """The step solves (J'WJ) step = J'Wr, so weight * residual must be -(d cost / d mean) / 2.

    With no cost, it is weight * residual**2. With no weight either, that is 1.
    """

    residual: Node
    weight: Node | None = None
    cost: Node | None = None


@dataclass(frozen=True, eq=False)
class Loss:
    """`terms` takes y, the mean, 1/sigma or None, and the settings, such as a scale."""

    name: str
    terms: Callable[[Node, Node, Node | None, Sequence[Node]], RowTerms]
    n_settings: int = 0
    rejects: bool = False  # whether a row can have no weight, and so need not be finite


def _squared(y: Node, mean: Node, weight: Node | None, settings: Sequence[Node]) -> RowTerms:
    return RowTerms(y - mean, None if weight is None else weight * weight)


SQUARED = Loss("squared", _squared)


def _huber(y: Node, mean: Node, weight: Node | None, settings: Sequence[Node]) -> RowTerms:
    """The setting is the corner, in units of y / sigma.

    Beyond it the curvature is zero, and reweighting would use corner / distance. The square of
    that lies between: it converges much faster than the one, and unlike the other keeps the rank.
    """
    distance = abs(y - mean if weight is None else (y - mean) * weight)
    inner = call("minimum", distance, settings[0])
    excess = call("maximum", distance / settings[0], 1)
    row_weight = (1 if weight is None else weight * weight) / (excess * excess)
    return RowTerms((y - mean) * excess, row_weight, inner * (2 * distance - inner))


def _rounded(y: Node, mean: Node, weight: Node | None, settings: Sequence[Node]) -> RowTerms:
    """A hyperbola: the absolute loss, rounded within the setting. Its minimum is never flat."""
    distance = y - mean if weight is None else (y - mean) * weight
    square = 1 + (distance / settings[0]) ** 2
    root = call("sqrt", square)
    row_weight = (1 if weight is None else weight * weight) / square
    return RowTerms((y - mean) * root, row_weight, 2 * distance * distance / (1 + root))


def _count(y: Node, mean: Node, floor: Node) -> tuple[Node, Node]:
    """The variance of a count, which is its mean but at least `floor`, and its deviance.

    Below the floor the deviance goes on as a parabola, which leads a mean back into its domain.
    """
    variance = call("maximum", mean, floor)
    gap, shortfall = y - variance, variance - mean
    logarithm = call("log1p", call("maximum", gap / variance, -1 + 1e-16))
    return variance, 2 * (y * logarithm - gap) + shortfall * (shortfall + 2 * gap) / floor


def _poisson(y: Node, mean: Node, weight: Node | None, settings: Sequence[Node]) -> RowTerms:
    """The setting is the floor of the variance."""
    exposure = 1 if weight is None else weight * weight
    variance, deviance = _count(y, mean, settings[0])
    return RowTerms(y - mean, exposure / variance, exposure * deviance)


def _binomial(y: Node, mean: Node, weight: Node | None, settings: Sequence[Node]) -> RowTerms:
    """Two counts, of successes and of failures. Rounding hides a smaller chance of failure."""
    trials = 1 if weight is None else weight * weight
    successes, first = _count(y, mean, settings[0])
    failures, second = _count(1 - y, 1 - mean, call("maximum", settings[0], 1e-16))
    return RowTerms(y - mean, trials / successes + trials / failures, trials * (first + second))


HUBER = Loss("huber", _huber, 1)
ROUNDED_ABSOLUTE = Loss("rounded absolute", _rounded, 1)
LIKELIHOODS = {"binomial": Loss("binomial", _binomial, 1), "poisson": Loss("poisson", _poisson, 1)}

type LossName = Literal["squared", "absolute", "huber", "binomial", "poisson"]
LOSS_NAMES: tuple[str, ...] = get_args(LossName.__value__)
