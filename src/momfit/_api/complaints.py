"""The errors and warnings of a single fit. In a batch, each series gets a status instead."""

import warnings
from typing import Any

import numpy as np

from momfit._estimators import Method
from momfit._results.single import Result
from momfit._status import REMEDIES, FitError, FitWarning, Status


def too_few_rows(method: Method, n_free: int, n_used: int, n_rows: int) -> ValueError:
    fewest, remedy = method.fewest_rows(n_free)
    missing = n_rows - n_used
    return ValueError(
        f"Too few rows: {n_used}"
        + (f" are left without the {missing} that have missing values" if missing else "")
        + f". For {n_free} parameters, {method!r} needs {fewest}. {remedy}"
    )


def complain(result: Result) -> None:
    """Raises or warns, at the line that called `fit`."""
    problem, estimate = result._problem, result._estimate
    status = Status(estimate.status[0])
    if status in REMEDIES:
        raise FitError(f"The fit found no optimum: {REMEDIES[status]}")
    for caution in result._inference.cautions():
        warnings.warn(caution, FitWarning, stacklevel=3)
    names = np.array(result.names)
    lower, upper = problem.bounds()
    pressed = names[(problem.on_bound(estimate.theta) & (lower < upper))[0]]
    unidentified = names[~result._inference.identified[0]]
    if len(unidentified):
        warnings.warn(
            f"The data do not identify {_listed(unidentified)}: other values fit as well, and the "
            "standard error is infinite. Fix a parameter, simplify the model, or widen the data.",
            FitWarning,
            stacklevel=3,
        )
    elif status == Status.UNIDENTIFIED:
        warnings.warn(
            "The data do not identify the parameters: other values fit as well, so rely on the "
            "curve alone. Fix a parameter, or simplify the model.",
            FitWarning,
            stacklevel=3,
        )
    if len(pressed):
        warnings.warn(
            f"The fit ended on the bound of {_listed(pressed)}, which therefore counts as fixed in "
            "the standard errors. Widen the bound if it was not meant to bind.",
            FitWarning,
            stacklevel=3,
        )


def _listed(names: Any) -> str:
    return ", ".join(repr(str(name)) for name in names[:20]) + ", ..." * (len(names) > 20)
