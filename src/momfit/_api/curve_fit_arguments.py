"""Reads the arguments of `curve_fit` by SciPy's rules, and raises SciPy's kinds of error."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
lazy from scipy import linalg

from momfit._estimators import Method
from momfit._inputs import brief
from momfit._inputs.libraries import is_from
from momfit._typing import Floats

_SCIPY_TOLERANCE = 1.5e-8
# These steer SciPy's way to the optimum, and do not move it.
_STEERING = {True: ("factor", "diag", "col_deriv"), False: ("x_scale", "tr_solver", "tr_options")}


def read_bounds(bounds: Any, start: list[Any]) -> Floats | None:
    """The (2, n) bounds, or None if all are infinite."""
    if is_from(bounds, "scipy.optimize", "Bounds"):
        bounds = bounds.lb, bounds.ub
    if len(bounds) != 2:
        raise ValueError(
            f"`bounds` must contain 2 elements, the lower and the upper: {brief(bounds)}."
        )
    box = np.empty((2, len(start)))
    try:
        box[0], box[1] = bounds
    except ValueError:
        raise ValueError(
            f"Inconsistent shapes between bounds and `x0`: {brief(bounds)} for {len(start)} "
            "parameters. Pass one lower and one upper bound for each, or for all."
        ) from None
    lower, upper = box.tolist()
    if not all(low < high for low, high in zip(lower, upper, strict=True)):
        raise ValueError(
            f"Each lower bound must be strictly less than each upper bound: {brief(bounds)}."
        )
    if any(v is not None and not a <= v <= b for v, a, b in zip(start, lower, upper, strict=True)):
        raise ValueError(f"Initial guess is outside of provided bounds: p0 is {brief(start)}.")
    return None if max(lower) == -math.inf and min(upper) == math.inf else box


def _is_finite(values: Floats) -> bool:
    # A finite sum of squares settles it in a fifth of the time.
    return math.isfinite(np.vdot(values, values)) or bool(np.isfinite(values).all())


def read_data(
    xdata: Any, ydata: Any, sigma: Any, check_finite: bool, nan_policy: str | None
) -> tuple[Any, Floats, Floats | None, bool]:
    """x, y and sigma, and whether they are all finite."""
    y = np.asarray(ydata, float)
    is_array = isinstance(xdata, list | tuple | np.ndarray)
    x = np.asarray(xdata, float) if is_array else xdata
    if sigma is not None:
        sigma = np.asarray(sigma, float)
    if not check_finite and nan_policy is not None:
        x, y, sigma = _apply(nan_policy, x, y, sigma)
    is_finite = _is_finite(y) and (not is_array or _is_finite(x))
    if check_finite and not is_finite:
        name = "xdata" if _is_finite(y) else "ydata"
        raise ValueError(
            f"array must not contain infs or NaNs, and {name} does. "
            "Pass nan_policy='omit' to leave out the rows with NaN."
        )
    if not y.size:
        raise ValueError("`ydata` must not be empty!")
    if sigma is None:
        return x, y, None, is_finite
    if sigma.size == 1:
        sigma = np.full(y.size, sigma.item())
    elif sigma.shape not in ((y.size,), (y.size, y.size)):
        raise ValueError(
            f"`sigma` has incorrect shape: {sigma.shape} for {y.size} rows. "
            "Pass a number, one for each row, or their covariance matrix."
        )
    if sigma.ndim == 2 and np.count_nonzero(sigma) == (sigma.diagonal() > 0).sum() == y.size:
        sigma = np.sqrt(sigma.diagonal())
    if check_finite and np.isnan(sigma).any():
        raise ValueError("sigma must not contain NaNs. Leave those rows out.")
    return x, y, np.abs(sigma) if sigma.ndim == 1 else sigma, is_finite and _is_finite(sigma)


def _apply(nan_policy: str, x: Any, y: Floats, sigma: Any) -> tuple[Any, Floats, Any]:
    if nan_policy == "propagate":
        raise ValueError("`nan_policy='propagate'` is not supported by this function.")
    if nan_policy not in ("raise", "omit"):
        raise ValueError(
            f"nan_policy must be one of {{None, 'raise', 'omit'}}, not {brief(nan_policy)}."
        )
    values = np.asarray(x)
    is_numeric = values.dtype.kind in "biuf" and values.ndim > 0
    if not (np.isnan(y).any() or (is_numeric and np.isnan(values).any())):
        return x, y, sigma
    if nan_policy == "raise":
        raise ValueError("The input contains nan values. Pass nan_policy='omit' to leave them out.")
    if not is_numeric or values.shape[-1:] != y.shape:
        raise ValueError(
            "nan_policy='omit' needs xdata as an array whose last axis matches ydata. "
            "Leave the rows out yourself, or use momfit.fit."
        )
    kept = ~(np.isnan(values).reshape(-1, len(y)).any(axis=0) | np.isnan(y))
    if sigma is not None and sigma.shape in (y.shape, y.shape * 2):
        sigma = sigma[np.ix_(*[kept] * sigma.ndim)]
    return (
        values[..., kept] if isinstance(x, np.ndarray) or values.ndim > 1 else x[kept],
        y[kept],
        sigma,
    )


def read_options(options: dict[str, Any], is_lm: bool) -> tuple[int | None, str | None]:
    """The limit on steps, and the first option that only SciPy's own algorithm can honour."""
    if "args" in options:
        raise ValueError("'args' is not a supported keyword argument. Use functools.partial.")
    limit = None
    for name, value in options.items():
        if name in ("maxfev", "max_nfev"):
            if not (value is None or value >= (0 if is_lm else 1)):
                raise ValueError(f"`{name}` is {brief(value)}. Pass a positive whole number.")
            limit = int(min(value, 2**62)) if value else None
        elif name in ("ftol", "xtol", "gtol"):
            if value is not None and not 0 <= value <= _SCIPY_TOLERANCE:
                return None, name
        elif name not in _STEERING[is_lm] and (is_lm or (name, value) != ("loss", "linear")):
            return None, name
    return limit, None


def refuse_for(method: Method, option: str | None, sigma: Floats | None) -> None:
    """Raises for what has a meaning in least squares alone."""
    if option is not None:
        raise TypeError(
            f"{option} is an option of SciPy's least squares, and method is {method!r}. "
            "Leave out one of them."
        )
    if sigma is not None and sigma.ndim == 2:
        raise ValueError(
            f"sigma is a covariance matrix, and {method!r} needs independent rows: undoing their "
            "correlation would spread an outlier over all. Pass a 1-D sigma, or use least squares."
        )


def whitened(
    function: Callable[..., Any], y: Floats, covariance: Floats
) -> tuple[Callable[..., Floats], Floats]:
    """A model and a response whose errors are independent, with unit variance."""
    try:
        root = linalg.cholesky(covariance, lower=True)
    except linalg.LinAlgError as error:
        raise ValueError("`sigma` must be positive definite.") from error

    def whiten(values: Any) -> Floats:
        return linalg.solve_triangular(
            root, np.broadcast_to(values, y.shape), lower=True, check_finite=False
        )

    return lambda x, *theta: whiten(function(x, *theta)), whiten(y)
