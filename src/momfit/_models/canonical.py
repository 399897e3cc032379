"""The canonical forms of the families.

Where the forms of a curve differ by order and signs alone, an example shows the canonical one, with
NaN for the values that have no say. Otherwise a function turns (..., k) parameters in place.
"""

import numpy as np

from momfit._typing import Floats

TOP_ABOVE_BOTTOM = np.array([0, 1, np.nan, np.nan])
FASTER_FIRST = np.array([np.nan, 2, np.nan, 1])
FASTER_ABSORPTION = np.array([np.nan, 2, 1])
POSITIVE_WIDTH = np.array([np.nan, np.nan, 1, np.nan])
POSITIVE_WIDTHS = np.array([np.nan, np.nan, 1, np.nan, 1, np.nan])


def plain_sine(theta: Floats) -> Floats:
    """(amplitude, decay, frequency, phase, offset): both sizes positive, the phase within pi."""
    amplitude, frequency = theta[..., 0], theta[..., 2]
    phase = np.where(frequency < 0, np.pi - theta[..., 3], theta[..., 3]) + np.pi * (amplitude < 0)
    theta[..., 3] = phase - 2 * np.pi * np.rint(phase / (2 * np.pi))
    theta[..., 0], theta[..., 2] = np.abs(amplitude), np.abs(frequency)
    return theta


def mirrored(theta: Floats) -> Floats:
    """(bottom, top, location, hill, asymmetry): a like curve, with its power on the other end.

    It has the same midpoint and the same slope there, and leans the same way.
    """
    bottom, top, location, hill, asymmetry = theta.T
    power = 1 / asymmetry
    odds, new_odds = np.expm1(np.log(2) * power), np.expm1(np.log(2) / power)
    steepness = -hill * asymmetry * odds / (1 + odds) / (power * new_odds / (1 + new_odds))
    location = location * odds ** (-1 / hill) * new_odds ** (1 / steepness)
    return np.stack([top, bottom, location, steepness, power], axis=1)


def ordered_units(n_variables: int, theta: Floats) -> Floats:
    """(offset, then weight, bias and slopes for each unit): first slopes positive and falling."""
    width = n_variables + 2
    units = theta[..., 1:].reshape(*theta.shape[:-1], (theta.shape[-1] - 1) // width, width)
    units = np.where(units[..., 2:3] < 0, -units, units)
    order = np.argsort(-units[..., 2:3], axis=-2, kind="stable")
    theta[..., 1:] = np.take_along_axis(units, order, axis=-2).reshape(theta[..., 1:].shape)
    return theta
