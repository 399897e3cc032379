"""Inference for MM: Huber's covariance of an M-estimate, or a sandwich if the noise is in doubt."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from momfit._estimators import MM
from momfit._estimators.bisquare_fit import MOST_SEARCHED, Note
from momfit._estimators.noise import is_silent, noise_by_row, relative_sd, shapes_around
from momfit._inference.base import OUTLIER_DISTANCE, ROUNDING, Inference, lazy
from momfit._kernels.solver import Linear
from momfit._models.bisquare import BISQUARE
from momfit._solvers.pieces import in_pieces, rows_in_blocks, sum_in_blocks
from momfit._solvers.problem import Problem
from momfit._solvers.triangles import linearized, triangles_of
from momfit._starts.candidates import sample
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


class _Means(NamedTuple):
    """Over the `n` rows of each series that are kept, and not silent."""

    n: Floats
    weight: Floats
    slope: Floats  # of psi
    slope_squared: Floats
    psi_squared: Floats
    squared: Floats
    tied: Floats


class MMInference(Inference):
    own_members = ("noise", "exact_fit", "weights")
    method: MM

    def _has(self, note: Note) -> Flags:
        return self.estimate.details["notes"] & note != 0

    def _part(self, series: Integers) -> Self:
        return type(self)(self.problem.take(series), self.method, self.estimate.take(series))

    @lazy
    def _is_modelled(self) -> Flags:
        return self.estimate.details["noise"][:, 0] > 0

    @lazy
    def exact_fit(self) -> Flags:
        return self._has(Note.EXACT) & self.has_estimate

    def noise(self, value: Callable[[Floats], Any]) -> Noise:
        power, base, span, offset = self.estimate.details["noise"].T
        base = np.where(self._is_modelled, base, np.nan)
        noise = Noise(*map(value, (power.copy(), base - offset * span, base, base + span)))
        return noise if np.ndim(noise.power) or noise.power else Noise(0.0, None, None, None)

    def relative_noise(self, mean: Floats) -> Floats:
        return relative_sd(self.estimate.details["noise"], mean)

    @lazy
    def _assumed(self) -> Floats | float:
        """The relative noise that the fit gave each row."""
        if not self._is_modelled.any():
            return 1.0
        details = self.estimate.details
        return noise_by_row(self.problem, details["noise"], details["pilot"])

    @lazy
    def standardized(self) -> Floats:
        return super().standardized / self._assumed

    @lazy
    def _cutoff(self) -> Floats:
        return self.method.tuning * self.estimate.details["scale"]

    @lazy
    def _inside(self) -> Floats:
        """The root of each row's weight: 1 - u**2, or 1 if the fit only trims. Zero if rejected."""
        u = np.clip(self.standardized / self.problem.by_row(self._cutoff), -1, 1)
        inside = 1 - u * u
        trims = self.estimate.details.get("trims")
        return inside if trims is None else np.where(self.problem.by_row(trims), inside > 0, inside)

    @lazy
    def weights(self) -> Floats:
        return rows_in_blocks(self.problem, self.on_block(lambda block, _: block._inside**2))

    def _triangles(self, factors: Callable[[Self, Integers], Floats | float]) -> Floats:
        """Of the kept rows' slopes, weighted as in the fit, and then by `factors`."""

        def by_row(block: Self, index: Integers) -> Floats:
            weights = block._inside * block.weight / block._assumed * factors(block, index)
            return np.where(block._inside > 0, weights, 0)

        return triangles_of(self.problem, self.theta, self.on_block(by_row))

    @lazy
    def linear(self) -> Linear:
        problem, modelled = self.problem, np.flatnonzero(self._is_modelled)
        solver = problem.engine.solver(BISQUARE, problem.workers)
        linear = solver.linearize(problem.rows, self.theta, *self.held_bounds, self._cutoff, True)
        if len(modelled):
            # The solver would need a column of weights, for which a long series has no room.
            part = self._part(modelled)
            other = linearized(part._triangles(lambda *_: 1.0), part.is_held)
            linear.root[modelled], linear.rank[modelled] = other.root, other.rank
            linear.identified[modelled] = other.identified
        return linear

    @lazy
    def rss(self) -> Floats:
        squares = self.total(lambda block, _: np.square(block.problem.over_sigma(block.residuals)))
        return np.where(self.has_estimate, squares, np.nan)

    @lazy
    def _means(self) -> _Means:
        def by_row(block: Self, _: Integers) -> Floats:
            inside, residuals = block._inside, block.standardized
            weights, slopes = inside * inside, inside * (5 * inside - 4)
            counts, is_tied = inside > 0, np.zeros(len(inside))
            if not np.isnan(ties := block.estimate.details["grain"][:, 0]).all():
                counts &= ~is_silent(block.problem, block.estimate, block.fitted)
                is_tied[:] = block.y == block.problem.by_row(ties)
            terms = counts, weights, slopes, slopes**2, (residuals * weights) ** 2, residuals**2
            return np.where(counts, [*terms, is_tied], 0)

        sums = self.total(by_row)
        return _Means(sums[0], *(sums[1:] / sums[0]))

    @lazy
    def residual_df(self) -> Floats:
        return self._means.n - self.linear.rank

    @lazy
    def df(self) -> Floats:
        """Fewer than the residuals have, since the weights, and any shape of noise, are estimated.

        Counts have more, since their law gives their noise. The figures are those at which
        simulated intervals hold their level.
        """
        df = np.maximum(self.residual_df, 0)
        loss = np.where(self._is_modelled, 0.6, 0.2) * df / (df + 4)
        gain = 30 * np.nan_to_num(self._mixtures[:, -1])
        return np.where(self._has(Note.TOO_FEW), df, df * (1 - loss) + gain)

    @lazy
    def _inflation(self) -> Floats:
        """Of a mean square, for the parameters fitted."""
        return self._means.n / np.where(self.residual_df > 0, self.residual_df, np.nan)

    @lazy
    def scale(self) -> Floats:
        # The fit's own scale leaves out all tied rows, also those that mere rounding has tied.
        is_direct = self._has(Note.TOO_FEW) | (self._means.tied > 0) & (self.residual_df > 0)
        direct = np.sqrt(self._means.squared * self._inflation)
        scale = np.where(is_direct, direct, self.estimate.details["scale"])
        return np.where(self.exact_fit, 0.0, scale)

    @lazy
    def _effective_scale(self) -> Floats:
        """What `linear.root` is to be multiplied by, if the noise has the shape assumed."""
        means = self._means
        # Huber's correction, for the variation of the slopes from row to row.
        variation = means.slope_squared / means.slope**2 - 1
        correction = (1 + self.linear.rank / means.n * variation) / means.slope
        variance = means.psi_squared * self._inflation * means.weight
        return np.where(self.exact_fit, 0.0, np.sqrt(variance) * np.abs(correction))

    @lazy
    def _mixtures(self) -> Floats:
        """As `Shapes.mixtures` gives them, or NaN where the noise is not in doubt.

        The fit took one shape for true, or none, where a short series allows many.
        """
        mixtures = np.full((len(self.theta), 6), np.nan)
        is_in_doubt = self._is_modelled | (self.problem.lengths <= _MOST_IN_DOUBT)
        is_in_doubt &= self.has_estimate & ~self._has(Note.TOO_FEW) & ~self.exact_fit
        series = np.flatnonzero(is_in_doubt & (self.method.noise == "auto"))
        scales = self._effective_scale
        scales = np.where(scales > 0, scales, self.estimate.details["scale"])

        def mix(part: Problem, index: Integers) -> Floats:
            seen, estimate = sample(part, MOST_SEARCHED, False), self.estimate.take(series[index])
            assumed = noise_by_row(seen, estimate.details["noise"], estimate.details["pilot"])
            shapes = shapes_around(seen, estimate, estimate.theta)
            return shapes.mixtures(assumed * seen.by_row(scales[series[index]]))

        if len(series):
            mixtures[series] = in_pieces(self.problem.take(series), mix)
        return mixtures

    @lazy
    def cov_root(self) -> Floats:
        root = self.linear.root
        plain = root * self._effective_scale[:, None, None]
        if np.isnan(self._mixtures).all():
            return plain

        def noise(block: Self, index: Integers) -> Floats:
            low, high, at_low, cross, at_high, _ = block.problem.by_row(self._mixtures[index].T)
            up, down = (block.fitted - low) / (high - low), (high - block.fitted) / (high - low)
            variances = down * (at_low * down + cross * up) + at_high * up * up
            sizes: Floats = np.sqrt(np.maximum(variances, 0)) / block._assumed
            return sizes

        # A held parameter's slope need not be finite.
        meat = np.where(self.is_held[:, None, :], 0, self._triangles(noise))
        sandwich = root @ (meat @ root).mT
        return np.where(np.isfinite(sandwich).all(axis=(1, 2), keepdims=True), sandwich, plain)

    @lazy
    def outliers(self) -> Flags:
        details = self.estimate.details
        reach = OUTLIER_DISTANCE * details["scale"][0]
        if not np.isnan(details["grain"][0, 0]):
            reach = max(reach, OUTLIER_DISTANCE * self.scale[0])
        if self.exact_fit[0]:

            def height(block: Self, _: Integers) -> Floats:
                sizes = np.abs(block.y * block.weight)[block._inside > 0]
                return np.full(1, sizes.max(initial=0))

            greatest = sum_in_blocks(self.problem, self.on_block(height), np.maximum)
            reach = max(reach, ROUNDING * greatest[0])
        flag = self.on_block(lambda block, _: block.distances > reach)
        return rows_in_blocks(self.problem, flag, bool)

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


INFERENCE = MMInference
