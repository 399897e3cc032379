"""Square roots of (count, k, k) covariances, which keep the digits that correlation would cost."""

import numpy as np

from momfit._kernels.errors import row_lengths
from momfit._solvers.descent import inverse_root
from momfit._typing import Floats


def squared(root: Floats) -> Floats:
    cov: Floats = np.einsum("sij,skj->sik", root, root)
    return cov


def root_of(products: Floats) -> Floats:
    """Times its transpose, these sums of products."""
    return products @ inverse_root(products).mT


def whitening(root: Floats) -> tuple[Floats, Floats]:
    """W and its inverse, where W makes estimates with the covariance root @ root.T uncorrelated.

    It turns them as little as it can, so their order and units do not matter.
    """
    sd = row_lengths(root)[:, :, None]
    sd = np.where(np.isfinite(sd) & (sd > 0), sd, 1)
    axes, sizes, _ = np.linalg.svd(
        np.where(np.isfinite(root), root / sd, 0).clip(-1, 1), full_matrices=False
    )
    sizes = np.where(sizes > 1e-15, sizes, 1)[:, None, :]
    return (axes / sizes) @ axes.mT / sd.mT, sd * ((axes * sizes) @ axes.mT)
