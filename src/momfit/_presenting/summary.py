"""What `summary()` says of one fit, and of a batch."""

import warnings
from collections import Counter
from typing import Any

import numpy as np

from momfit._estimators import MOM
from momfit._presenting.text import (
    Block,
    Grid,
    Summary,
    counted,
    number,
    probability,
    to_precision,
)
from momfit._results.base import BaseResult, TestResult
from momfit._results.batch import BatchResult
from momfit._results.single import Result
from momfit._status import FitWarning

_TITLES = {
    "mom": "Median of means",
    "mm": "MM estimate",
    "nls": "Nonlinear least squares",
    "el": "Empirical likelihood",
    "gmm": "Generalised method of moments",
    "erm": "Empirical risk minimisation",
}
_LISTED_SERIES = 24


def describe_model(result: BaseResult[Any]) -> str:
    model, origin = result._problem.engine.model, result._origin
    pairs = zip(model.variables, origin.variables, strict=False)
    renamed = "".join(f", {own} = {given}" for own, given in pairs if own != given)
    return f"{origin.response} ~ {model.text}{renamed}"


def describe_rows(result: Result) -> str:
    dropped = f", after leaving out {result.n_dropped:,} with missing values"
    return counted(result.nobs, "row") + dropped * bool(result.n_dropped)


def describe_test(test: TestResult[float]) -> str:
    text = (
        f"statistic {number(test.statistic)} on {test.df} df, "
        f"p-value {probability(test.pvalue)} ({test.calibration})"
    )
    if test.smallest_pvalue > 0.01:
        text += f"; this test cannot go below {probability(test.smallest_pvalue)}"
    return text


def restraints(result: Result) -> list[str]:
    """For each parameter, why it has no ordinary standard error, or an empty string."""
    lower, upper = (bounds[0] for bounds in result._problem.bounds())
    inference = result._inference
    reasons = [lower == upper, inference.is_held[0], ~inference.identified[0]]
    return np.select(reasons, ["fixed", "on bound", "unidentified"], "").tolist()


def intervals(result: Result, level: float) -> tuple[dict[str, tuple[float, float]], list[str]]:
    """The method's own intervals, and what it warns of, which belongs beside them."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", FitWarning)
        ends = result.conf_int(level)
    return ends, [str(warning.message) for warning in caught]


def summarize(result: Result, level: float) -> Summary:
    ends, notes = intervals(result, level)
    tails = [f"{number(100 * share)}%" for share in ((1 - level) / 2, (1 + level) / 2)]
    grid: Grid = [["", "Estimate", "Std. error", *tails, "p-value"]]
    lower, upper = (bounds[0] for bounds in result._problem.bounds())
    calibration = None
    for index, (name, reason) in enumerate(zip(result.names, restraints(result), strict=True)):
        stderr = result.stderr[name]
        estimate, low, high = (to_precision(v, stderr) for v in (result.params[name], *ends[name]))
        row = [name, estimate, reason or number(stderr), low, high, ""]
        if reason == "fixed":
            row[3:5] = "", ""
        elif not reason and lower[index] <= 0 <= upper[index]:
            test = result.test({name: 0.0})
            row[-1], calibration = probability(test.pvalue), test.calibration
        grid.append(row)

    data = describe_rows(result)
    if isinstance(result.method, MOM):
        data += f", in {counted(len(result.group_params), 'group')}"
    blocks: list[Block] = [*_heading(result), f"Data: {data}", "", grid, ""]
    if calibration is not None:
        blocks.append(f"Each p-value tests that the parameter is zero ({calibration}).")
    return Summary([*blocks, *_figures(result), *notes])


def _heading(result: BaseResult[Any]) -> list[str]:
    method = result.method
    return [f"{_TITLES.get(method.name, 'Fit')}: {method!r}", f"Model: {describe_model(result)}"]


def _figures(result: Result) -> list[str]:
    members = result._inference.own_members
    unit = " times sigma" * (result._problem.engine.weight >= 0)
    lines = [
        f"Residual scale: {number(result.scale)}{unit}.  Sum of squares: {number(result.rss)}.  "
        f"Mean absolute residual: {number(result.mae)}."
    ]
    if "loglik" in members:
        lines.append(
            f"Log-likelihood: {result.loglik:.2f}.  AIC: {result.aic:.2f}.  BIC: {result.bic:.2f}."
        )
    if "noise" in members:
        lines.append(f"Noise: {result.noise}")
    if "overidentification" in members and result.overidentification.df:
        lines.append(f"Extra restrictions: {describe_test(result.overidentification)}")
    lines.append(f"Outliers: {result._describe_outliers()}")
    return lines + result._inference.cautions()


def summarize_batch(result: BatchResult) -> Summary:
    counts = Counter(result.status.ravel().tolist()).most_common()
    endings = ", ".join(f"{count:,} {status}" for status, count in counts)
    count = result.status.size
    blocks: list[Block] = [*_heading(result), f"Series: {count:,} ({endings or 'none'})", ""]
    if count <= _LISTED_SERIES:
        return Summary([*blocks, series_grid(result), "", "Standard errors are in brackets."])
    is_used = result.converged
    if not is_used.any():
        return Summary(blocks[:-1])
    grid: Grid = [["", "Minimum", "25%", "Median", "75%", "Maximum", "Median std. error"]]
    stderr = result.stderr
    for name, values in result.params.items():
        error = float(np.median(stderr[name][is_used]))
        quantiles = np.quantile(values[is_used], [0, 0.25, 0.5, 0.75, 1])
        grid.append([name, *(to_precision(q, error) for q in quantiles), number(error)])
    return Summary([*blocks, grid, "", "Over the series that converged. to_frame() lists all."])


def series_names(result: BatchResult) -> list[str]:
    if result.labels is not None:
        return [str(label) for label in result.labels]
    return [", ".join(map(str, index)) for index in np.ndindex(result.shape)]


def series_grid(result: BatchResult) -> Grid:
    """A row for each series."""
    k = len(result.names)
    columns = zip(
        series_names(result),
        result.theta.reshape(-1, k).tolist(),
        np.stack(list(result.stderr.values()), axis=-1).reshape(-1, k).tolist(),
        result.scale.ravel().tolist(),
        result.nobs.ravel().tolist(),
        result.status.ravel().tolist(),
        strict=True,
    )
    return [[result._origin.by or "series", *result.names, "scale", "rows", "status"]] + [
        [
            name,
            *map(with_error, theta, stderr, strict=True),
            number(scale) * (scale == scale),
            str(nobs),
            status,
        ]
        for name, theta, stderr, scale, nobs, status in columns
    ]


def with_error(value: float, stderr: float) -> str:
    return "" if value != value else f"{to_precision(value, stderr)} ({number(stderr)})"
