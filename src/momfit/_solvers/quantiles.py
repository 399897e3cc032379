"""Exact quantiles of a value by row, without holding that of every row of a long series.

`work` gives a block's flat values, each from its own row alone. NaN is left out.
"""

import numpy as np

from momfit._kernels.order import median
from momfit._solvers.pieces import BLOCK_ROWS, Work, in_blocks, in_pieces, is_long
from momfit._solvers.problem import Problem
from momfit._typing import Floats, Integers

# The median of absolute normal errors, times this, is their standard deviation.
MAD_TO_SD = 1.482602218505602
# How far either side of a sample's quantile to look at first: five standard errors or more.
_MARGIN = 2.5 / np.sqrt(BLOCK_ROWS)


def median_in_blocks(problem: Problem, work: Work[Floats]) -> Floats:
    def middle(part: Problem, index: Integers) -> Floats:
        if is_long(part):
            return np.array([_of_long(part, index, work, 0.5)])
        return median(part.by_series(work(part, index)))

    return in_pieces(problem, middle)


def quantiles_in_blocks(problem: Problem, work: Work[Floats], shares: Floats) -> Floats:
    """Interpolated, at (count, m) shares."""

    def quantiles(part: Problem, index: Integers) -> Floats:
        if is_long(part):
            return np.array([[_of_long(part, index, work, share) for share in shares[index[0]]]])
        return sorted_quantiles(np.sort(part.by_series(work(part, index))), shares[index])

    return in_pieces(problem, quantiles)


def sorted_quantiles(ordered: Floats, shares: Floats | float) -> Floats:
    """Interpolates along the last axis, which is sorted with any NaN last, and keeps that axis."""
    ranks, beyond = _ranks(shares, (ordered == ordered).sum(axis=-1, keepdims=True))
    if not ordered.shape[-1]:
        return np.full(beyond.shape, np.nan)
    return _between(np.take_along_axis(ordered[None], ranks, axis=-1), beyond)


def _ranks(shares: Floats | float, n: Integers) -> tuple[Integers, Floats]:
    """The two ranks around each quantile of n values, and how far it lies beyond the first."""
    # A share that is meant to give one of the values must not miss it by rounding.
    places = np.round(shares * np.maximum(n - 1, 0), 4)
    return np.array([np.floor(places), np.ceil(places)], np.int64), places % 1


def _between(pairs: Floats, beyond: Floats) -> Floats:
    return np.where(pairs[0] == pairs[1], pairs[0], pairs[0] * (1 - beyond) + pairs[1] * beyond)


def _of_long(
    problem: Problem, index: Integers, work: Work[Floats], share: float, margin: float = _MARGIN
) -> float:
    """A sample brackets the quantile, and a pass keeps only the values inside the bracket."""
    # The sample decides how much is kept, and has no say in the result.
    positions = np.random.default_rng(0).integers(problem.rows.total, size=(1, BLOCK_ROWS))
    sample = work(problem.select_rows(np.zeros(1, np.int64), positions), index)
    sample = np.sort(np.append(sample[sample == sample], [-np.inf, np.inf]))
    places = np.clip([share - margin, share + margin], 0, 1) * (len(sample) - 1)
    low, high = sample[[int(np.floor(places[0])), int(np.ceil(places[1]))]]

    def sift(part: Problem, _: Integers) -> tuple[Integers, Floats]:
        values = work(part, index)
        tests = values < low, values <= low, values <= high, values == values
        return np.array([*map(np.count_nonzero, tests)]), values[(values < high) & ~tests[1]]

    counts, kept = zip(*in_blocks(problem, sift), strict=True)
    under, up_to_low, up_to_high, n = np.sum(counts, axis=0)
    if not n:
        return np.nan
    ranks, beyond = _ranks(share, n)
    if ranks[0] < under or ranks[1] >= up_to_high:
        return _of_long(problem, index, work, share, 4 * margin)
    # The ends of the bracket may be tied many times over, so they are only counted.
    inside = np.concatenate([[low], *kept, [high]])
    ranks = np.clip(ranks - up_to_low + 1, 0, len(inside) - 1)
    inside.partition(ranks)
    return float(_between(inside[ranks], beyond))
