"""Fast nonlinear regression that survives outliers."""

from momfit._config import __version__, show_config
from momfit._status import FitError, FitWarning
lazy from momfit import models, outliers
lazy from momfit import paper as paper
lazy from momfit import sklearn as sklearn
lazy from momfit._api.curve_fit import curve_fit
lazy from momfit._api.fit import fit, fit_many
lazy from momfit._estimators import EL, ERM, GMM, MM, MOM, NLS
lazy from momfit._presenting.comparison import compare
lazy from momfit._results.base import Band, Derived, TestResult
lazy from momfit._results.batch import BatchResult
lazy from momfit._results.single import Result
lazy from momfit._studies.cross_validation import cross_validate
lazy from momfit._studies.simulation import simulate

__all__ = [
    "EL",
    "ERM",
    "GMM",
    "MM",
    "MOM",
    "NLS",
    "Band",
    "BatchResult",
    "Derived",
    "FitError",
    "FitWarning",
    "Result",
    "TestResult",
    "__version__",
    "compare",
    "cross_validate",
    "curve_fit",
    "fit",
    "fit_many",
    "models",
    "outliers",
    "show_config",
    "simulate",
]


def __dir__() -> list[str]:
    # help() loads every name listed, and momfit.sklearn needs an extra.
    return [*__all__, "paper"]
