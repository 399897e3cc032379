"""Minimises one problem's cost with SciPy, and then decides for itself how that ended.

SciPy's endings say that steps became short, which they also do on a plateau. So the verdict is
the compiled solver's: the undamped Gauss-Newton step must be a small part of a standard error.
"""

import math
from collections.abc import Callable

import numpy as np
lazy from scipy import optimize

from momfit._kernels.callback import gauss_newton_step
from momfit._kernels.differences import CENTRAL, CHECKED, ROUGH, Curve
from momfit._kernels.moves import BestPoint, LeavesBounds, Moves, OutOfPasses
from momfit._status import Status
from momfit._typing import Flags, Floats

# A little above the error of a central difference.
RANK_TOLERANCE = 3e-9

_ROUNDING = 1e-31  # the square of the relative rounding error of a fitted value
_FINEST = 3e-5  # in standard errors; the step of that size is still taken
_ATTEMPTS = 4

# From the curve's values to the weighted working residuals, the root of the weights, and the cost.
type Terms = Callable[[Floats], tuple[Floats, Floats | None, float]]


class Descent(BestPoint):
    def __init__(
        self, curve: Curve, terms: Terms, is_squared: bool, lower: Floats | None,
        upper: Floats | None,
    ) -> None:  # fmt: skip
        super().__init__(curve, terms, lower, upper)
        self.is_squared = is_squared

    def run(self, start: Floats, tolerance: float, max_passes: int) -> Status:
        if not self.try_point(start):
            return Status.NOT_FINITE
        first = system = self.system()
        if not math.isfinite(np.vdot(system, system)):
            return Status.NOT_FINITE
        tolerance = max(tolerance, _FINEST)
        for _ in range(_ATTEMPTS):
            before = self.cost
            self._descend(system, tolerance, max_passes)
            # A rough answer has no use for precise slopes.
            if tolerance < 1e-2:
                self.sharpen(CHECKED)
            system, gain, has_full_rank, is_settled = self._polish(tolerance, max_passes)
            if not is_settled:
                if self.passes >= max_passes:
                    return Status.EXHAUSTED
                if self.slopes != CENTRAL or before - self.cost > 1e-3 * gain:
                    self.sharpen(CENTRAL)
                    continue
                if not gain <= self._blur(system):
                    return Status.STALLED
            return Status.CONVERGED if has_full_rank else self._degenerate(first, system)
        return Status.STALLED

    def _pressed(self, direction: Floats) -> Flags:
        """Which parameters are on a bound that `direction` does not lead away from."""
        flags: Flags = ((self.theta <= self.lower) & ~(direction > 0)) | (
            (self.theta >= self.upper) & ~(direction < 0)
        )
        return flags

    def _step(self, system: Floats) -> tuple[Floats, float, bool]:
        ridge = np.zeros(len(self.theta))
        # The error of the slopes must not be magnified to the size of the finest step.
        tolerance = max(RANK_TOLERANCE, self.curve.error / _FINEST)
        if self.lower is None:
            return gauss_newton_step(system, ridge, tolerance)
        ridge[self._pressed(system[:-1] @ system[-1])] = np.inf
        while True:
            step, gain, has_full_rank = gauss_newton_step(system, ridge, tolerance)
            leaves = self._pressed(step) & (step != 0) & (ridge == 0)
            if not leaves.any():
                return step, gain, has_full_rank
            ridge[leaves] = np.inf

    def _along(self, step: Floats) -> Floats:
        """Where the step ends, or first meets a bound."""
        if self.lower is None:
            return self.theta + step
        ends = np.where(step > 0, self.upper, self.lower)
        room = np.where(step != 0, (ends - self.theta) / step, np.inf)
        fraction = min(1.0, room.min())
        inside = np.clip(self.theta + fraction * step, self.lower, self.upper)
        return np.where(room <= fraction, ends, inside)

    def _floor(self, system: Floats) -> float:
        """A gain below this moves no fitted value."""
        terms = system[:-1] * self.theta[:, None]
        return _ROUNDING * float(np.vdot(terms, terms) + self._energy(self.values))

    def _energy(self, values: Floats) -> float:
        weighted = values if self.root is None else values * self.root
        return float(weighted @ weighted)

    def _blur(self, system: Floats) -> float:
        """The gain that a function of limited precision, such as an integral, may leave."""
        spread = self._energy(self.values - np.median(self.values))
        variance = abs(self.cost) / len(self.values)
        return max(1e-4 * variance, 1e8 * self._floor(system), 1e-14 * spread)

    def _is_settled(self, step: Floats, gain: float, tolerance: float) -> bool:
        """At the finest tolerance, a parameter with a large standard error needs its digits too."""
        allowed = tolerance**2 * abs(self.cost) / len(self.values)
        # Where the steps shrink fast, the next would be about as much shorter again.
        is_fast = tolerance == _FINEST and self.passes <= 10 and 100 * gain < self.drop < math.inf
        left = max(4 * gain / self.drop, 4e-4) if is_fast else 1
        if tolerance > _FINEST or not 1e-3 * allowed < gain * left <= allowed:
            return gain * left <= allowed
        pairs = zip(step.tolist(), self.theta.tolist(), strict=True)
        return all(abs(move) * math.sqrt(left) <= 1e-6 * abs(value) for move, value in pairs)

    def _polish(self, tolerance: float, max_passes: int) -> tuple[Floats, float, bool, bool]:
        """Takes undamped steps while they shrink. They reach the bounds that SciPy stops near."""
        last_gain = math.inf
        while True:
            system = self.system()
            step, gain, has_full_rank = self._step(system)
            if self.curve.error and not has_full_rank:
                self.sharpen(CENTRAL)
                continue
            if not math.isfinite(gain):
                return system, math.inf, has_full_rank, False
            if self._is_settled(step, gain, tolerance):
                slopes = self.jacobian
                self.try_point(self._along(step), 1e-13 * abs(self.cost))
                if tolerance == _FINEST and slopes is not None:
                    # So short a step leaves the slopes as they were.
                    self.jacobian, slopes[-1] = slopes, self.values
                return system, gain, has_full_rank, True
            floor = self._floor(system)
            if gain <= 10 * floor:
                return system, gain, has_full_rank, True
            noise = 8 * math.sqrt(floor) * math.sqrt(abs(self.cost)) + 1e-15 * abs(self.cost)
            # Within rounding, the cost cannot vouch for a step; that it shrinks has to do.
            is_promising = gain < (0.9 if gain > noise else 0.25) * last_gain
            if not (
                is_promising
                and self.passes < max_passes
                and self.try_point(self._along(step), noise)
            ):
                return system, gain, has_full_rank, False
            is_cut = self.lower is not None and self._pressed(step)[step != 0].any()
            last_gain = math.inf if is_cut else gain

    def _degenerate(self, first: Floats, system: Floats) -> Status:
        """Terms far larger than the data, cancelling each other, mark a run to infinity."""
        size = 1e8 * _ROUNDING * self._energy(self.values)
        has_run_off = self._floor(system) > size > 0 and self.cost > size and self._step(first)[2]
        return Status.DIVERGED if has_run_off else Status.UNIDENTIFIED

    def _descend(self, system: Floats, tolerance: float, max_passes: int) -> None:
        """Hands SciPy the parameters that are free to move, as distances back from here."""
        gram = system.dot(system.T)
        *squares, total = gram.diagonal().tolist()
        pressed = () if self.lower is None else self._pressed(gram[-1, :-1]).nonzero()[0]
        free = [i for i, square in enumerate(squares) if square > 1e-290 and i not in pressed]
        if not (free and 0 < total < math.inf):
            return
        moves = Moves(self, free, total, self.is_squared, max_passes)
        # The test is on the step just taken, so what remains is about its square.
        gain = (
            1e-13 if self.slopes != ROUGH else min(max(tolerance**2 / len(self.values), 3e-3), 1e-2)
        )
        try:
            try:
                # What least_squares(method="lm") runs, without checks that outlast a small fit.
                optimize.leastsq(
                    moves.residuals, np.zeros(len(free)), Dfun=moves.slopes, col_deriv=True,
                    ftol=gain, xtol=1e-15, gtol=1e-15, maxfev=2**30, factor=100 * math.sqrt(total),
                )  # fmt: skip
            except LeavesBounds:
                self._descend_within_bounds(moves, free, gram.diagonal(), gain, max_passes)
        except OutOfPasses:
            pass

    def _descend_within_bounds(
        self, moves: Moves, free: list[int], squares: Floats, gain: float, max_passes: int
    ) -> None:
        """In units that move the curve by its residual, and from ones.

        SciPy takes its first radius from the size of the start, and has absolute tolerances.
        """
        best, moves.knows_bounds = moves.best, True
        size, units = math.sqrt(squares[-1]), np.sqrt(squares[-1] / squares[free])
        low, high = (1 + (self.theta - bound)[free] / units for bound in (self.upper, self.lower))

        def residuals(point: Floats) -> Floats:
            return moves.residuals(best + (point - 1) * units) / size

        def slopes(point: Floats) -> Floats:
            return moves.slopes(best + (point - 1) * units).T * (units / size)

        if (low < high).all():
            optimize.least_squares(
                residuals, np.ones(len(units)), slopes, (low, high),
                ftol=gain, xtol=1e-15, gtol=1e-15, x_scale="jac", max_nfev=max_passes,
            )  # fmt: skip
