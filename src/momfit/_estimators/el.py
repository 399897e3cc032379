"""Empirical likelihood."""

from dataclasses import dataclass

import numpy as np

from momfit._estimators.instruments import Instrumented
from momfit._estimators.moments import Moments
from momfit._solvers.descent import descend
from momfit._status import Status
from momfit._typing import Floats, Statuses


@dataclass(frozen=True, eq=False, repr=False)
class EL(Instrumented):
    """Empirical likelihood: tests and intervals that assume no distribution for the errors.

    They allow for noise that differs from row to row. The estimate does not resist outliers.

    Parameters
    ----------
    instruments
        Variables that are uncorrelated with the errors, at least one for each parameter: an array
        with a row for each observation, or formulas in the columns, such as ``["1", "z", "z**2"]``.
        No constant is added. None takes the model's gradient, which gives the estimate of `NLS`.
    """

    name = "el"

    def minimise(
        self, moments: Moments, start: Floats, variance: Floats
    ) -> tuple[Floats, Floats, Statuses]:
        theta = super().minimise(moments, start, variance)[0]
        theta, cost, status = descend(
            moments.likelihood, moments.problem, theta, *moments.problem.bounds()
        )
        # The model is finite there, but no weights on the rows can meet all the conditions.
        status[np.isinf(cost)] = Status.STALLED
        return theta, cost, status
