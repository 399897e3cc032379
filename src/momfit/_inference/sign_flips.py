"""The joint test from the signs of group estimates about a hypothesis.

Signs are (count, g, q), with zero for a tie or an abstention.
"""

from functools import lru_cache

import numpy as np

from momfit._inference.hypotheses import Test
from momfit._typing import Floats

_FREE_SIGNS = 11
_PRODUCTS_AT_ONCE = 2_000_000


def joint_sign_test(signs: Floats, directions: Floats, seed: int) -> Test:
    """(sum s)' (sum ss')^+ (sum s), against the same with whole groups' signs flipped at random.

    The statistic takes few values, and counting every tie against it costs much power. So a tie
    counts half if it falls short in the same form of `directions`, the unit vectors that the signs
    were taken of. Not counting it at all would be exact; the half leaves room for nuisance.
    """
    count, g, q = signs.shape
    flips = _flips(g, seed)
    statistic, pvalue = np.empty(count), np.empty(count)
    step = max(1, _PRODUCTS_AT_ONCE // (len(flips) * q))
    for first in range(0, count, step):
        part = slice(first, first + step)
        forms = _forms(signs[part], flips)
        statistic[part] = forms[:, 0]
        finer = _forms(directions[part], flips)
        reaches = forms >= forms[:, :1] - 1e-9
        beats = (forms > forms[:, :1] + 1e-9) | (reaches & (finer >= finer[:, :1] - 1e-9))
        pvalue[part] = (reaches.mean(axis=1) + beats.mean(axis=1)) / 2
    voters = np.count_nonzero(signs.any(axis=2), axis=1)
    smallest = np.clip(0.5 ** (voters - 1.0), 1 / len(flips), 1)
    return Test(statistic, pvalue, q, "sign-flip", smallest)


def _forms(vectors: Floats, flips: Floats) -> Floats:
    """The form is the squared length of a flip's projection on the span of the vectors' columns."""
    basis, sizes, _ = np.linalg.svd(vectors, full_matrices=False)
    basis *= (sizes > 1e-8)[:, None, :]
    count, g, q = basis.shape
    projections = basis.transpose(0, 2, 1).reshape(count * q, g) @ flips.T
    forms: Floats = (
        np.square(projections, out=projections).reshape(count, q, len(flips)).sum(axis=1)
    )
    return forms


@lru_cache(maxsize=8)
def _flips(g: int, seed: int) -> Floats:
    """A group of flips, with no flip first. It has every pattern of the first few signs.

    Each later sign is a random product of those, so the test is exact, and the padding of a
    ragged batch changes no series' flips.
    """
    singles = 1 << np.arange(_FREE_SIGNS)
    products = np.setdiff1d(np.arange(1 << _FREE_SIGNS), singles)
    masks = np.resize(np.append(singles, np.random.default_rng(seed).permutation(products)), g)
    return 1.0 - 2.0 * (np.bitwise_count(np.arange(1 << _FREE_SIGNS)[:, None] & masks) & 1)
