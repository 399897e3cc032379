"""The noise of a new row, for the methods that do not take it for normal."""

import numpy as np
lazy from scipy import special

from momfit._inference.base import Inference
from momfit._solvers.quantiles import quantiles_in_blocks
from momfit._typing import Floats


class HeavyTailedNoise(Inference):
    """Prediction bands that reach to a quantile of the residuals themselves."""

    def noise_reach(self, level: float, mean: Floats) -> Floats:
        n = self.problem.lengths
        shares = np.minimum((np.ceil(level * (n + 1)) - 1) / np.maximum(n - 1, 1), 1)
        distances = self.on_block(lambda block, _: block.distances)
        observed = quantiles_in_blocks(self.problem, distances, shares[:, None])
        # Too few rows do not reach that quantile, and the normal one is then the least to expect.
        normal = (special.ndtri((1 + level) / 2) * self.scale)[:, None]
        reach = np.where((level * (n + 1) > n)[:, None], np.maximum(observed, normal), observed)
        scaled: Floats = reach * self.relative_noise(mean)
        return scaled
