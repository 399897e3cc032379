"""The MM-estimator."""

import numbers
from dataclasses import dataclass
from typing import Literal

import numpy as np

from momfit._estimators.bisquare_fit import Note, bisquare_fit
from momfit._estimators.method import Estimate, Method
from momfit._estimators.noise import model_noise
from momfit._estimators.runs import start_from_run
from momfit._inputs import brief
from momfit._models.bisquare import tuning_for
from momfit._solvers.pieces import BLOCK_ROWS, cut
from momfit._solvers.problem import Problem
from momfit._starts import canonical, find_starts
from momfit._typing import Floats, Integers


@dataclass(frozen=True)
class MM(Method):
    """Finds the curve that most rows follow, then fits it with weights that drop the others.

    Choose it for scattered outliers, up to about 30% of the rows, and for short series. On clean
    data it is nearly as precise as `NLS`. It trusts the model: rows that the curve cannot reach
    are rejected like any other outlier.

    Parameters
    ----------
    efficiency
        The precision under normal errors, as a share of that of least squares. A lower one
        rejects rows that are nearer to the curve.
    noise
        "auto" recognises noise that grows with the signal, as in counts, and weights the rows for
        it. "constant" takes every row to be as noisy as its `sigma` says.
    """

    name = "mm"

    efficiency: float = 0.95
    noise: Literal["auto", "constant"] = "auto"

    def __post_init__(self) -> None:
        self._require_choice("noise", ("auto", "constant"))
        if not (isinstance(self.efficiency, numbers.Real) and 0.5 <= self.efficiency <= 0.999):
            raise ValueError(
                f"MM's efficiency is {brief(self.efficiency)}. Pass a number from 0.5 to 0.999."
            )
        object.__setattr__(self, "efficiency", float(self.efficiency))

    @property
    def tuning(self) -> float:
        """How many standard deviations from the curve a row's weight reaches zero."""
        return tuning_for(self.efficiency)

    def estimate(self, problem: Problem) -> Estimate:
        if problem.is_started:
            starts = np.empty((problem.rows.count, 1, problem.engine.model.k))
            starts[:, 0] = problem.start
            starts[:, 0] = canonical(problem, starts[:, 0])
        else:
            starts = find_starts(problem)
        estimate = bisquare_fit(problem, starts, self.tuning, explores=True)
        if not estimate.is_plain:
            self._look_again(problem, estimate, starts)
        estimate.theta = canonical(problem, estimate.theta)
        return estimate

    def _look_again(self, problem: Problem, estimate: Estimate, starts: Floats) -> None:
        scale = estimate.details["scale"]

        def afresh(astray: Integers) -> Estimate:
            part = problem.take(astray)
            # Starts that were found already would be found again, but for this hint.
            hinted = part.starting_at(estimate.theta[astray]) if starts.shape[1] > 1 else part
            found = find_starts(hinted, trust_start=False)
            from_run = start_from_run(part, estimate.theta[astray], scale[astray])
            more = np.concatenate([starts[astray], found, from_run[:, None]], axis=1)
            return bisquare_fit(part, more, self.tuning, explores=True)

        if estimate.status.any():
            estimate.retry(afresh, problem)
        notes = estimate.details["notes"]
        suspects = np.flatnonzero(notes & Note.UNEVEN)
        if self.noise == "auto" and len(suspects):
            # The search holds a Jacobian, and cannot be interrupted within its kernel.
            for some in cut(problem.lengths[suspects], BLOCK_ROWS):
                model_noise(problem, estimate, suspects[some], starts, self.tuning)
        notes &= ~Note.UNEVEN
        estimate.is_plain = not (estimate.status.any() or notes.any())
