"""Classical screens for outlying values.

They judge each value against the others and know nothing of a model, so the ends of a steep curve
look outlying to them. To judge rows against a fitted curve, use a result's `outliers`.
"""

import numpy as np
from numpy.typing import ArrayLike

from momfit._inputs import as_numbers, brief
from momfit._solvers.quantiles import sorted_quantiles
from momfit._typing import Flags, Floats

__all__ = ["boxplot", "three_sigma"]


def boxplot(values: ArrayLike, *, whisker: float = 1.5) -> Flags:
    """Flag values more than `whisker` interquartile ranges beyond the quartiles.

    Up to a quarter of the values can be wild without hiding each other. The quartiles are
    interpolated linearly, as by `numpy.quantile` and Matplotlib's box plot.

    Parameters
    ----------
    values : array_like
        Each series along the last axis is screened on its own. Missing values are ignored.
    whisker : float
        The length of the whiskers, in interquartile ranges.

    Returns
    -------
    ndarray of bool
        Of the shape of `values`, and false where a value is missing.

    Examples
    --------
    >>> boxplot([1, 2, 3, None, 4, 50]).tolist()
    [False, False, False, False, False, True]
    """
    length = as_numbers(whisker, "whisker")
    if length.ndim or not 0 <= length < np.inf:
        raise ValueError(f"whisker must be a finite number, 0 or more; got {brief(whisker)}.")
    series = _as_series(values)
    ordered = np.sort(series, axis=-1)
    low, high = sorted_quantiles(ordered, 0.25), sorted_quantiles(ordered, 0.75)
    reach = length * (high - low)
    return (series < low - reach) | (series > high + reach)


def three_sigma(values: ArrayLike) -> Flags:
    """Flag values more than three sample standard deviations from the mean.

    Outliers inflate the standard deviation and so can hide each other, and among ten values or
    fewer none is ever flagged. Prefer `boxplot` unless this rule is asked for.

    Parameters
    ----------
    values : array_like
        Each series along the last axis is screened on its own. Missing values are ignored.

    Returns
    -------
    ndarray of bool
        Of the shape of `values`, and false where a value is missing.

    Examples
    --------
    >>> three_sigma([1, 2] * 10 + [50]).nonzero()[0].tolist()
    [20]
    """
    series = _as_series(values)
    # Scaling by a power of two is exact, and keeps the squares in range whatever the units.
    largest = np.nanmax(np.abs(series), axis=-1, keepdims=True, initial=0.0)
    series = np.ldexp(series, -np.frexp(largest)[1])
    count = np.count_nonzero(series == series, axis=-1, keepdims=True)
    mean = np.nansum(series, axis=-1, keepdims=True) / np.maximum(count, 1)
    squares = (series - mean) ** 2
    variance = np.nansum(squares, axis=-1, keepdims=True) / np.maximum(count - 1, 1)
    flags: Flags = squares > 9 * variance
    return flags


def _as_series(values: ArrayLike) -> Floats:
    series = as_numbers(values, "values")
    if not series.ndim:
        raise ValueError(f"values must be an array or a list of numbers; got {brief(values)}.")
    if (infinite := np.isinf(series)).any():
        position = ", ".join(map(str, np.argwhere(infinite)[0]))
        raise ValueError(f"values[{position}] is infinite. Replace it with NaN to leave it out.")
    return series
