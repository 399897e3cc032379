"""The noise of counts and proportions, for outliers and bands."""

import numpy as np
lazy from scipy import special, stats

from momfit._estimators import ERM, MOM
from momfit._estimators.counts import largest_mean, variance
from momfit._inference.base import Inference, Interval, lazy
from momfit._typing import Floats


class CountNoise(Inference):
    """1/sigma**2 is a row's number of trials, or its exposure."""

    @property
    def loss(self) -> str:
        assert isinstance(self.method, ERM | MOM)
        return self.method.loss

    def inside(self, mean: Floats) -> Floats:
        return np.clip(mean, 0, largest_mean(self.loss))

    def relative_noise(self, mean: Floats) -> Floats:
        return np.sqrt(variance(self.loss, mean))

    @lazy
    def distances(self) -> Floats:
        """Deviance residuals. By standard deviations, any count would be far from a small mean."""
        mean = self.inside(self.fitted)
        halves = special.kl_div(self.y, mean)
        if self.loss == "binomial":
            halves += special.kl_div(1 - self.y, 1 - mean)
        return self.problem.over_sigma(np.sqrt(2 * np.maximum(halves, 0)))

    @lazy
    def robust_scale(self) -> Floats:
        """Sparse counts mostly lie on the curve, but their noise is never less than the law's."""
        return np.maximum(super().robust_scale, 1)

    @np.errstate(all="ignore")
    def band(self, jacobian: Floats, level: float, sigma: Floats | None) -> Interval:
        """For a new row, the law's own quantiles, widened for the uncertainty of the curve."""
        low, high = super().band(jacobian, level, None)
        if sigma is not None:
            mean = self.inside(jacobian[-1])
            tails = np.reshape([1 - level, 1 + level], (2, 1, 1)) / 2
            size = 1 / np.square(sigma)
            if self.loss == "binomial":
                size = np.maximum(np.round(size), 1)
                counts = stats.binom.ppf(tails, size, mean)
            else:
                counts = stats.poisson.ppf(tails, mean * size)
            offsets = counts - mean * size
            reach = np.hypot(offsets, (high - low) / 2 * size)
            ends = np.round(mean * size + np.array([-reach[0], reach[1]])) / size
            low, high = np.where(sigma > 0, ends, [low, high]) + 0.0  # no negative zeros
        return self.inside(low), self.inside(high)
