"""Quantiles of many series at once. `numpy.nanquantile` would loop over them in Python."""

import numpy as np

from momfit._typing import Floats


def sorted_quantile(ordered: Floats, share: float) -> Floats:
    """Interpolates along the last axis, which is sorted with any NaN last, and keeps that axis."""
    if not ordered.shape[-1]:
        return np.full((*ordered.shape[:-1], 1), np.nan)
    count = np.count_nonzero(ordered == ordered, axis=-1, keepdims=True)
    position = share * np.maximum(count - 1, 0)
    below = np.take_along_axis(ordered, np.floor(position).astype(np.intp), axis=-1)
    above = np.take_along_axis(ordered, np.ceil(position).astype(np.intp), axis=-1)
    return below + (position % 1) * (above - below)
