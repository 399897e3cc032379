"""Inference for MM: Huber's covariance of an M-estimate, on the rows that the fit kept."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from momfit._estimators import MM
from momfit._estimators.bisquare_fit import Note
from momfit._estimators.noise import noise_by_row, portions, relative_sd, reweighted, shapes_around
from momfit._inference.base import OUTLIER_DISTANCE, ROUNDING, Inference, lazy
from momfit._kernels.solver import Linear
from momfit._models.bisquare import BISQUARE
from momfit._solvers.problem import Problem
from momfit._typing import Flags, Floats, Integers

# On more rows than this, noise that passes for constant is nearly so.
_MOST_IN_DOUBT = 1000


@dataclass(frozen=True)
class Noise:
    """A row's sd is ``scale * sigma * abs((mean - origin) / (loudest - origin)) ** power``.

    `power` is 0 for constant noise, when the rest is None; 0.5 for counts; and 1 for proportional
    error. `quietest` and `loudest` are the ends of the fitted curve. Beyond `quietest` the noise
    stays as it is there. A batch has an array for each, with NaN for None.
    """

    power: Any
    origin: Any
    quietest: Any
    loudest: Any

    def __str__(self) -> str:
        if np.ndim(self.power):
            count = np.count_nonzero(self.power > 0)
            return f"grows with the signal in {count} of {self.power.size} series"
        if not self.power:
            return "constant"
        distance = f"|mean {'-' if self.origin >= 0 else '+'} {abs(self.origin):.4g}|"
        return f"proportional to {distance if self.power == 1 else f'sqrt({distance})'}"


class MMInference(Inference):
    own_members = ("noise", "exact_fit", "weights")
    method: MM

    def _has(self, note: Note) -> Flags:
        return self.estimate.details["notes"] & note != 0

    def _count(self, flags: Flags) -> Floats:
        return self.problem.totals(flags.astype(np.float64))

    @lazy
    def exact_fit(self) -> Flags:
        return self._has(Note.EXACT) & self.has_estimate

    def noise(self, value: Callable[[Floats], Any]) -> Noise:
        power, base, span, offset = self.estimate.details["noise"].T
        base = np.where(power > 0, base, np.nan)
        noise = Noise(*map(value, (power.copy(), base - offset * span, base, base + span)))
        return noise if np.ndim(noise.power) or noise.power else Noise(0.0, None, None, None)

    def relative_noise(self, mean: Floats) -> Floats:
        return relative_sd(self.estimate.details["noise"], mean)

    @lazy
    def _weighted(self) -> Problem:
        """The problem that the estimate solves."""
        details = self.estimate.details
        if not (details["noise"][:, 0] > 0).any():
            return self.problem
        return reweighted(self.problem, details["noise"], details["pilot"])

    @lazy
    def _cutoff(self) -> Floats:
        return self.method.tuning * self.estimate.details["scale"]

    @lazy
    def _standardized(self) -> Floats:
        return self._weighted.engine.residuals(self._weighted.rows, self.theta)

    @lazy
    def _inside(self) -> Floats:
        return _inside(self._standardized, self.problem.by_row(self._cutoff))

    @lazy
    def weights(self) -> Floats:
        return np.square(self._inside)

    @lazy
    def linear(self) -> Linear:
        solver = self._weighted.engine.solver(BISQUARE, self.problem.workers)
        return solver.linearize(
            self._weighted.rows, self.theta, *self.held_bounds, self._cutoff, inverse=True
        )

    @lazy
    def rss(self) -> Floats:
        squares = np.square(self.residuals * self.weight)
        return np.where(self.has_estimate, self.problem.totals(squares), np.nan)

    @lazy
    def _shows_noise(self) -> Flags:
        """The rows kept, except ties at one end of y that the curve meets, like a run of zeros."""
        is_kept = self._inside > 0
        if np.isnan(self.estimate.details["tie"]).all():
            return is_kept
        y = self._weighted.column(self._weighted.engine.response)
        side = np.sign(y - self.problem.by_row(self.estimate.details["tie"]))
        above, below = (self._count(is_kept & (side == s)) for s in (1, -1))
        is_near = np.abs(self._standardized) < 0.7 * self.problem.by_row(
            self.estimate.details["scale"]
        )
        return is_kept & ~(
            (side == 0) & is_near & self.problem.by_row((above == 0) != (below == 0))
        )

    @lazy
    def _n_counted(self) -> Floats:
        return self._count(self._shows_noise)

    def _mean(self, values: Floats) -> Floats:
        return self.problem.totals(np.where(self._shows_noise, values, 0)) / self._n_counted

    @lazy
    def residual_df(self) -> Floats:
        return self._n_counted - self.linear.rank

    @lazy
    def df(self) -> Floats:
        """Fewer than the residuals have, since the weights, and any shape of noise, are estimated.

        The shares are those at which simulated intervals hold their level.
        """
        df = np.maximum(self.residual_df, 0)
        loss = np.where(self.estimate.details["noise"][:, 0] > 0, 0.5, 0.3) * df / (df + 4)
        return np.where(self._has(Note.TOO_FEW), df, df * (1 - loss))

    def _variance(self, values: Floats) -> Floats:
        df = np.where(self.residual_df > 0, self.residual_df, np.nan)
        return self._mean(values * values) * self._n_counted / df

    @lazy
    def scale(self) -> Floats:
        # The fit's own scale leaves out all tied rows, also those that mere rounding has tied.
        details = self.estimate.details
        is_tied = self._shows_noise & (self.y == self.problem.by_row(details["tie"]))
        is_direct = self._has(Note.TOO_FEW) | (self._count(is_tied) > 0)
        scale = np.where(is_direct, np.sqrt(self._variance(self._standardized)), details["scale"])
        return np.where(self.exact_fit, 0.0, scale)

    @lazy
    def cov(self) -> Floats:
        return self.cov_root @ self.cov_root.mT

    @lazy
    def cov_root(self) -> Floats:
        slopes = self._inside * (5 * self._inside - 4)
        slope = self._mean(slopes)
        # Huber's correction, for the variation of the slopes from row to row.
        variation = self._mean(slopes * slopes) / (slope * slope) - 1
        correction = 1 + self.linear.rank / self._n_counted * variation
        psi = self._standardized * self.weights
        variance = np.where(self.exact_fit, 0.0, self._variance(psi))
        variance *= np.square(correction / slope)
        root = self.linear.root.copy()
        if self.method.noise == "auto":
            is_modelled = self.estimate.details["noise"][:, 0] > 0
            is_in_doubt = is_modelled | (self.problem.lengths <= _MOST_IN_DOUBT)
            is_in_doubt &= (variance > 0) & ~self._has(Note.TOO_FEW)
            is_in_doubt &= np.isfinite(root).all(axis=(1, 2))
            for some in portions(self.problem, np.flatnonzero(is_in_doubt)):
                root[some] = self._sandwich_root(some)
        return root * np.sqrt(variance * self._mean(self.weights))[:, None, None]

    def _sandwich_root(self, series: Integers) -> Floats:
        """What `linear.root` becomes if each row's variance is averaged over the shapes of noise.

        The fit took one shape for true, or none, where a short series allows many.
        """
        problem, details = self.problem.take(series), self.estimate.details
        theta = self.theta[series]
        engine, cutoff = problem.engine, problem.by_row(self._cutoff[series])
        assumed = noise_by_row(problem, details["noise"][series], details["pilot"][series])
        jacobian = engine.jacobian(problem.rows, theta)
        excess = shapes_around(problem, theta, jacobian, details["tie"][series]).excess(assumed)
        weight = problem.weight / assumed
        inside = _inside((problem.column(engine.response) - jacobian[-1]) * weight, cutoff)
        slopes, root = jacobian[:-1], self.linear.root[series]
        slopes *= inside * excess * weight
        slopes[:, inside == 0] = 0
        # Whitened first, the products lose no digits to correlated parameters.
        white = root.mT @ problem.by_series(slopes, 0.0).swapaxes(0, 1)
        meat = white @ white.mT
        meat[~np.isfinite(meat).all(axis=(1, 2))] = np.eye(theta.shape[1])
        variances, axes = np.linalg.eigh(meat)
        sandwich: Floats = root @ axes * np.sqrt(np.maximum(variances, 0))[:, None, :]
        return sandwich

    @lazy
    def outliers(self) -> Flags:
        reach = OUTLIER_DISTANCE * self.estimate.details["scale"][0]
        if not np.isnan(self.estimate.details["tie"][0]):
            reach = max(reach, OUTLIER_DISTANCE * self.scale[0])
        if self.exact_fit[0]:
            sizes = np.abs(self.y * self.weight)[self._inside > 0]
            reach = max(reach, ROUNDING * sizes.max(initial=0))
        return np.abs(self._standardized) > reach

    def cautions(self) -> list[str]:
        n = self.problem.rows.total
        if self._has(Note.TOO_FEW)[0]:
            return [
                f"With {n} rows for {self.problem.n_free} parameters, MM cannot tell an outlier, "
                "so this is the least-squares fit. Add rows, or fix some parameters."
            ]
        cautions = []
        if self.exact_fit[0] and (n_far := np.count_nonzero(self.outliers)):
            cautions.append(
                f"The curve passes exactly through {n - n_far} of the {n} rows, so the scale and "
                "standard errors are zero and the other rows are outliers. If those rows are "
                "signal, use method='nls'."
            )
        if self._has(Note.RUN)[0]:
            cautions.append(
                "Among the outliers is a run of neighbours on one side of the curve, "
                "which suggests a wrong model. Plot the residuals before trusting the fit."
            )
        return cautions


def _inside(residuals: Floats, cutoff: Floats) -> Floats:
    """1 - u**2 inside the cutoff, and zero beyond."""
    return 1 - np.square(np.clip(residuals / cutoff, -1, 1))


INFERENCE = MMInference
