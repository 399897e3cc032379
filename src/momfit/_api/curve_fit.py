"""`curve_fit`, with SciPy's signature, return values, errors and warnings."""

import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
lazy from scipy import optimize

from momfit._api import curve_fit_arguments as arguments
from momfit._api.fit import fit
from momfit._api.posing import detach, pose
from momfit._api.signatures import parameter_names, read_signature
from momfit._estimators import METHODS, NLS, Estimate, Method, as_method
from momfit._expressions import MAX_PARAMETERS
from momfit._inputs import brief
from momfit._kernels.adequacy import flag_poor_fits
from momfit._kernels.solver import MAX_PASSES, TOLERANCE
from momfit._results.origin import Origin
from momfit._solvers.problem import Problem
from momfit._starts import like_start, search_minimum
from momfit._starts.overflow import mark_overflowing
from momfit._status import REMEDIES, FitError, Status
from momfit._typing import Floats

_UNBOUNDED = (-math.inf, math.inf)
_NLS = METHODS["nls"]
_NO_COVARIANCE = "Covariance of the parameters could not be estimated"


def curve_fit(
    f: Callable[..., Any],
    xdata: Any,
    ydata: Any,
    p0: Any = None,
    sigma: Any = None,
    absolute_sigma: bool = False,
    check_finite: bool | None = None,
    bounds: Any = _UNBOUNDED,
    method: Method | str | None = None,
    jac: Any = None,
    *,
    full_output: bool = False,
    nan_policy: str | None = None,
    **kwargs: Any,
) -> tuple[Any, ...]:
    """Fit ``ydata = f(xdata, *params)``, as `scipy.optimize.curve_fit` does.

    Parameters
    ----------
    f, xdata, ydata, sigma, absolute_sigma, check_finite, bounds, full_output, nan_policy
        As in SciPy.
    p0
        The start. None begins at ones, as SciPy does, and searches for a better start if that
        fit fails or leaves a pattern in the residuals.
    method
        None, "lm", "trf" and "dogbox" are least squares. "mm", "mom" and momfit's other methods,
        by name or as objects, give that estimator and its covariance.
    jac
        As in SciPy. It is not needed where `f` can be traced, whose derivatives are exact.
    **kwargs
        `maxfev` or `max_nfev` limits the steps from the start. With an option that asks for
        SciPy's own algorithm, such as `loss` or a loose `ftol`, SciPy does the fit.

    Returns
    -------
    popt, pcov
        And with `full_output`, also infodict, mesg and ier.

    Raises
    ------
    RuntimeError
        If no optimum is found.

    Warns
    -----
    scipy.optimize.OptimizeWarning
        If the covariance cannot be estimated.
    """
    if p0 is None:
        start = [None] * len(read_signature(f)[0])
        if not start:
            raise ValueError("Unable to determine number of fit parameters. Pass p0.")
    else:
        is_plain = type(p0) in (list, tuple) and p0 and type(p0[0]) is float
        start = list(p0) if is_plain else np.ravel(p0).tolist()
    n = len(start)
    box = None if bounds is _UNBOUNDED else arguments.read_bounds(bounds, start)
    estimator = _NLS
    if method not in (None, "lm", "trf", "dogbox"):
        estimator, method = _estimator(method), None
    if method == "lm" and box is not None:
        raise ValueError(
            "Method 'lm' only works for unconstrained problems. Use 'trf' or 'dogbox' instead."
        )
    is_lm = method == "lm" or (method is None and box is None)
    if check_finite is None:
        check_finite = nan_policy is None
    x, y, sigma, is_finite = arguments.read_data(xdata, ydata, sigma, check_finite, nan_policy)
    limit, for_scipy = arguments.read_options(kwargs, is_lm) if kwargs else (None, None)
    names = parameter_names(f, start, None)
    limits = None if box is None else dict(zip(names, box.T.tolist(), strict=False))

    if not isinstance(estimator, NLS):
        arguments.refuse_for(estimator, for_scipy, sigma)
        result = fit(f, x, y, method=estimator, start=start, bounds=limits, sigma=sigma)
        problem, theta, passes = result._problem, result.theta, 0
        with np.errstate(all="ignore"):
            cov = result.cov / result.scale**2 if absolute_sigma else result.cov
        if not np.isfinite(cov).all():
            _warn(_NO_COVARIANCE)
        return (
            (theta, cov, *_report(problem, theta, passes, False)) if full_output else (theta, cov)
        )

    if y.size == 1:
        # One ydata stands for all, as when f returns residuals.
        y = np.full(
            np.size(f(x, *(_default_start(n, box) if p0 is None else np.array(start, float)))),
            y.item(),
        )
        sigma = None if sigma is None else np.full(y.shape, sigma.item())
    # SciPy allows much that is not a curve through rows, and keeps those cases.
    is_curve = is_finite and y.ndim == 1 and 1 < len(y) >= n == len(names) <= MAX_PARAMETERS
    if is_curve and not (for_scipy or x is None or isinstance(x, str)):
        is_matrix = sigma is not None and sigma.ndim == 2
        model, response = arguments.whitened(f, y, sigma) if is_matrix else (f, y)
        problem, origin = pose(
            _NLS, model, x, response, None, start, limits, None, None if is_matrix else sigma, 0,
            1, False,
        )  # fmt: skip
        if origin.kept is not None and check_finite:
            raise ValueError("xdata must not contain infs or NaNs. Leave those rows out.")
        if origin.kept is None and (jac is None or is_matrix or problem.engine.path == "compiled"):
            theta, passes = _solve(problem, origin, box, limit)
            cov = _covariance(problem, theta, absolute_sigma, is_lm)
            return (
                (theta, cov, *_report(problem, theta, passes, is_lm))
                if full_output
                else (theta, cov)
            )

    answer: tuple[Any, ...] = optimize.curve_fit(  # type: ignore[call-overload]
        f, x, y, p0, sigma, absolute_sigma, check_finite, bounds, method, jac,
        full_output=full_output, **kwargs,
    )  # fmt: skip
    return answer


def _estimator(method: Any) -> Method:
    if isinstance(method, str) and method.lower() not in METHODS:
        choices = ", ".join(map(repr, ["lm", "trf", "dogbox", *METHODS]))
        raise ValueError(f"method is {brief(method)}. Choose from {choices}.")
    return as_method(method)


def _solve(
    problem: Problem, origin: Origin, box: Floats | None, limit: int | None
) -> tuple[Floats, int]:
    """Least squares, but from SciPy's default start, within its limit, and counting the steps."""
    start = problem.start if problem.is_started else _default_start(len(problem.start), box)
    solver = problem.engine.solver()
    theta, cost, status, passes = solver.solve(
        problem.rows, start, problem.lower, problem.upper, None, TOLERANCE, limit or MAX_PASSES
    )
    is_plain = flag_poor_fits(solver, problem.rows, cost, status, passes)
    if problem.is_started:
        theta = like_start(problem, theta)
    elif is_plain and problem.has_patterns(theta, is_pulled=True)[0]:
        # No one chose this start, so even a fit that explains much is examined.
        status[0], is_plain = Status.SUSPECT, False
    if is_plain and not mark_overflowing(problem, theta, status, True):
        return theta[0], int(passes[0])
    # A limit above ours is there to allow more work, which a search is.
    if status[0] == Status.EXHAUSTED and limit and limit < MAX_PASSES:
        raise FitError(
            "Optimal parameters not found: Number of calls to function has reached "
            f"maxfev = {limit}. Raise it, or give a better p0."
        )
    estimate = Estimate(theta, cost, status, False)
    estimate.retry(lambda _: Estimate(*search_minimum(problem), False), problem, is_pulled=True)
    mark_overflowing(problem, estimate.theta, estimate.status, False)
    remedy = REMEDIES.get(Status(estimate.status[0]))
    if remedy:
        detach(problem, origin, np.full_like(theta, np.nan))
        raise FitError(f"Optimal parameters not found: {remedy}")
    return estimate.theta[0], int(passes[0])


def _default_start(n: int, box: Floats | None) -> Floats:
    """One, or one inside a bound, or the middle of two."""
    if box is None:
        return np.ones(n)
    options = [((low + high) / 2, low + 1, high - 1, 1.0) for low, high in box.T.tolist()]
    return np.array([next(filter(math.isfinite, values)) for values in options])


def _weighted_slopes(problem: Problem, theta: Floats) -> Floats:
    return problem.over_sigma(problem.engine.jacobian(problem.rows, theta)[:-1])


def _covariance(problem: Problem, theta: Floats, absolute_sigma: bool, is_lm: bool) -> Floats:
    """SciPy's, in which a parameter on its bound counts as free."""
    linear = problem.engine.solver().linearize(problem.rows, theta, None, None, None, True)
    n, rank, root = len(theta), linear.rank.item(), linear.root[0]
    freedom = problem.rows.total - n
    is_known = math.isfinite(linear.gain.item()) and (absolute_sigma or freedom > 0)
    if not is_known or (rank < n and is_lm):
        _warn(_NO_COVARIANCE, 4)
        return np.full((n, n), np.inf)
    if rank < n:
        _warn(f"{_NO_COVARIANCE} in full: pcov leaves out what the data do not determine.", 4)
        directions, sizes, _ = np.linalg.svd(_weighted_slopes(problem, theta), full_matrices=False)
        root = directions[:, :rank] / sizes[:rank]
    cov: Floats = root.dot(root.T)
    return cov if absolute_sigma else cov * (linear.cost.item() / freedom)


def _warn(message: str, stacklevel: int = 3) -> None:
    warnings.warn(message, optimize.OptimizeWarning, stacklevel=stacklevel)


def _report(
    problem: Problem, theta: Floats, passes: int, is_lm: bool
) -> tuple[dict[str, Any], str, int]:
    """infodict, mesg and ier."""
    residuals = -problem.engine.residuals(problem.rows, theta)
    info = {"nfev": passes, "fvec": residuals}
    if is_lm:
        # The layout of fjac, ipvt and qtf is MINPACK's and varies by version, so it factors them.
        slopes = _weighted_slopes(problem, theta)
        factored = optimize.leastsq(  # type: ignore[call-overload]
            lambda _: residuals.copy(), theta, Dfun=lambda _: slopes.copy(), col_deriv=True,
            full_output=True, maxfev=1,
        )[2]  # fmt: skip
        info = factored | info | {"njev": passes}
    return info, "The step that remains is a negligible part of a standard error.", 1
