"""How a fit ends, and what to do about it."""

from enum import IntEnum


class FitError(RuntimeError):
    """A fit found no optimum."""


class FitWarning(UserWarning):
    """A fit ended, but some of it should not be taken at face value."""


class Status(IntEnum):
    """The kernels write these numbers. A batch result shows their names in lower case."""

    CONVERGED = 0
    UNIDENTIFIED = 1
    DIVERGED = 2
    STALLED = 3
    EXHAUSTED = 4
    NOT_FINITE = 5
    TOO_FEW_ROWS = 6
    INVALID_DATA = 7
    ON_BOUND = 8
    SEPARATED = 9
    TOO_FEW_EVENTS = 10
    TOO_MANY_GROUPS = 11
    # These two ask an estimator to try another start. No result holds them.
    POOR_FIT = 12  # if the residuals have a pattern
    SUSPECT = 13


# How a descent ends that reached an optimum, though perhaps not the best.
OPTIMA = (Status.CONVERGED, Status.POOR_FIT, Status.SUSPECT)

REMEDIES = {
    Status.DIVERGED: (
        "the parameters run off to infinity, so a simpler curve describes the data. "
        "Use a model with fewer parameters, or fix or bound some."
    ),
    Status.STALLED: (
        "no step improves the fit, yet it is not at an optimum. The data may not determine every "
        "parameter. Give a better start, fix or bound some parameters, or simplify the model."
    ),
    Status.EXHAUSTED: (
        "the parameters were still drifting when the iterations ran out. The data may not "
        "determine them all. Give a better start, fix or bound some, or simplify the model."
    ),
    Status.SEPARATED: (
        "the likelihood is greatest where some means are exactly 0 or 1, as when x separates the "
        "outcomes. Fix or bound a parameter, or add rows where the outcomes are mixed."
    ),
    Status.TOO_FEW_EVENTS: (
        "MOM's groups hold too few events for their median to be trusted. "
        "Use fewer groups, or ERM with the same loss."
    ),
    Status.TOO_MANY_GROUPS: (
        "each of MOM's groups sees too little of the curve to fit it. "
        "Use fewer groups, or ones that span the range of x, or method='mm'."
    ),
    Status.NOT_FINITE: (
        "the model or its gradient is not finite, or beyond the range of float64, wherever it "
        "might fit. If x is far from 0, as years are, subtract an origin from it. Else look for "
        "rows outside the model's domain, such as the logarithm of a negative x."
    ),
}
