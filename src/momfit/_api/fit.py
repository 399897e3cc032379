"""`fit` and `fit_many`."""

import sys
from collections.abc import Hashable
from typing import Any

import numpy as np

from momfit._api.complaints import complain, too_few_rows
from momfit._api.lazy import holds, is_lazy
from momfit._api.posing import detach, pose
from momfit._estimators import Method, as_method
from momfit._estimators.batch import estimate_batch
from momfit._inputs.libraries import is_from
from momfit._results.batch import BatchResult
from momfit._results.single import Result
from momfit._status import Status
lazy from momfit._distributed.batch import fit_arrays
lazy from momfit._distributed.mom import fit_partitions


def fit(
    model: Any,
    x: Any = None,
    y: Any = None,
    *,
    method: Method | str,
    data: Any = None,
    start: Any = None,
    bounds: Any = None,
    fixed: Any = None,
    sigma: Any = None,
    rng: Any = 0,
    workers: int = 1,
) -> Result:
    """Fit a curve to one series.

    Parameters
    ----------
    model
        A formula such as ``"rate ~ vmax*dose/(km + dose)"``, the name of a built-in family, an
        object from `momfit.models`, or a function ``f(x, *params)``.
    x, y
        Arrays, or names of columns of `data`. A formula calls the array `x`; several variables
        come in `data`, or as a mapping in `x`. Rows with a missing value are left out.
    method
        "mom", "mm", "nls", "el", "gmm" or "erm", or the object of that name with options, such
        as ``MOM(groups=20)``. There is no default, since each fails on some ordinary data.
    data
        A mapping of arrays, or a pandas, Polars or Arrow table.
    start
        A mapping of some or all parameters, a sequence, or None to have a start found.
    bounds, fixed
        Such as ``{"b": (0, None)}`` and ``{"c": 0.0}``.
    sigma
        Relative standard deviations of y, as an array or the name of a column.
    rng
        A seed or a `numpy.random.Generator`. The default makes a call repeat exactly.
    workers
        Threads, or -1 for every core. The result is the same for any number.

    Raises
    ------
    FitError
        If no optimum is found.

    Warns
    -----
    FitWarning
        For parameters that the data do not identify, or that end on a bound.

    Notes
    -----
    MOM also takes Dask arrays and frames, which it reads a partition at a time.
    """
    method = as_method(method)
    result: Result
    if (
        "dask" in sys.modules
        and not (type(x) is type(y) is np.ndarray and data is sigma is None)
        and holds(is_lazy, (x, y, data, sigma))
    ):
        rows = {"x": x, "y": y, "data": data, "sigma": sigma}
        parameters = {"start": start, "bounds": bounds, "fixed": fixed}
        result = fit_partitions(model, rows, parameters, method, rng, workers)
        complain(result)
        return result
    problem, origin = pose(
        method, model, x, y, data, start, bounds, fixed, sigma, rng, workers, False
    )
    if problem.rows.total < method.fewest_rows(problem.n_free)[0]:
        raise too_few_rows(method, problem.n_free, problem.rows.total, origin.n_rows)
    method.check(problem)
    estimate = estimate_batch(method, problem)
    detach(problem, origin, estimate.theta)
    result = Result(problem, method, estimate, origin)
    if not estimate.is_plain:
        complain(result)
    return result


def fit_many(
    model: Any,
    x: Any = None,
    y: Any = None,
    *,
    method: Method | str,
    data: Any = None,
    by: Any = None,
    dim: Hashable | None = None,
    start: Any = None,
    bounds: Any = None,
    fixed: Any = None,
    sigma: Any = None,
    rng: Any = 0,
    workers: int = 1,
    progress: bool = False,
) -> BatchResult:
    """Fit one model to many series, each exactly as `fit` would.

    `y` has shape (..., T), and `x` and `sigma` broadcast to it. Or `by` names the column that
    tells the series of a long table apart; they may then differ in length. `start`, `bounds` and
    `fixed` may hold a value for each series. `progress` reports on standard error.

    A series that cannot be fitted raises nothing: see the result's `status` and `converged`.

    With xarray, the rows lie along `dim`: by default that of x, or else the last. The result's
    members are then DataArrays. With Dask they are lazy, and nothing is fitted until computed.
    """
    method = as_method(method)
    arrays = x, y, data, sigma, start, bounds, fixed
    may_hold = "dask" in sys.modules or "xarray" in sys.modules
    if by is None and (dim is not None or (may_hold and holds(_is_lazy_or_labelled, arrays))):
        rows = {"x": x, "y": y, "data": data, "sigma": sigma}
        parameters = {"start": start, "bounds": bounds, "fixed": fixed}
        # It has the members of a BatchResult, in the caller's kind of array.
        alike: Any = fit_arrays(model, rows, parameters, method, dim, rng, workers, progress)
        return alike
    if by is not None and (dim is not None or holds(is_lazy, (*arrays, by))):
        raise ValueError(
            "by takes a long table in memory, and no dim. For a Dask frame, shuffle it on that "
            "column and call fit_many in map_partitions."
        )
    problem, origin = pose(
        method, model, x, y, data, start, bounds, fixed, sigma, rng, workers, True, by
    )
    fewest, remedy = method.fewest_rows(problem.n_free)
    if by is None and origin.n_rows < fewest:
        raise ValueError(
            f"Each series has {origin.n_rows} rows; {method!r} needs {fewest}. {remedy}"
        )
    estimate = estimate_batch(method, problem, progress)
    if origin.is_invalid is not None:
        estimate.status[origin.is_invalid] = Status.INVALID_DATA
    detach(problem, origin, estimate.theta)
    return BatchResult(problem, method, estimate, origin)


def _is_lazy_or_labelled(value: Any) -> bool:
    return is_lazy(value) or is_from(value, "xarray", "DataArray", "Dataset")
