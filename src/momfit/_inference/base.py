"""The base of each method's inference, and the names that such a module needs."""

from collections.abc import Callable
from typing import ClassVar

import numpy as np

from momfit._inference.hypotheses import Test, Tester
from momfit._inference.members import OUTLIER_DISTANCE, ROUNDING
from momfit._inference.quiet import lazy
from momfit._inference.wald import Interval, Wald
from momfit._inputs import brief
from momfit._typing import Floats

__all__ = [
    "OUTLIER_DISTANCE",
    "ROUNDING",
    "Inference",
    "Interval",
    "Test",
    "Tester",
    "lazy",
]


class Inference(Wald):
    """A method supplies `cov_root` and `scale`, and may add tests and intervals to Wald's."""

    own_members: ClassVar[tuple[str, ...]] = ()  # the results' members that only this method has

    def tests(self, n_tested: int) -> dict[str, Tester]:
        """The calibrations by name, the default first."""
        return ({"f": self.curve_test} if n_tested > 1 else {}) | {"wald": self.wald_test}

    def intervals(self) -> dict[str, Callable[[float], Interval]]:
        """The kinds of interval by name, the default first."""
        return {"wald": self.wald_interval}

    def cautions(self) -> list[str]:
        """The method's own warnings about one series. Asked only if its estimate is not plain."""
        return []

    @np.errstate(all="ignore")
    def interval(self, level: float, kind: str | None) -> Interval:
        return self._choose(self.intervals(), kind, "kind")(level)

    @np.errstate(all="ignore")
    def test(self, indices: list[int], values: Floats, calibration: str | None) -> Test:
        tester = self._choose(self.tests(len(indices)), calibration, "calibration")
        if self.problem.lower is not None:
            self._require_allowed(indices, values)
        test = tester(indices, values)
        if not self.estimate.is_plain:
            test.statistic[~self.has_estimate] = test.pvalue[~self.has_estimate] = np.nan
        return test

    def _require_allowed(self, indices: list[int], values: Floats) -> None:
        lower, upper = (bounds[:, indices] for bounds in self.problem.bounds())
        for is_bad, fault in (
            (lower == upper, "is fixed. Fit it freely to test it"),
            ((values < lower) | (values > upper), "is bounded away from that. Widen its bounds"),
        ):
            if is_bad.any():
                series, place = np.argwhere(is_bad)[0]
                name = self.problem.engine.model.names[indices[place]]
                raise ValueError(f"null has {name!r} at {values[series, place]:g}, but it {fault}.")

    def _choose[Choice](
        self, options: dict[str, Choice], name: str | None, argument: str
    ) -> Choice:
        if name is None:
            return next(iter(options.values()))
        if not isinstance(name, str) or name.lower() not in options:
            raise ValueError(
                f"{argument} is {brief(name)}. Here, {type(self.method).__name__} has "
                f"{', '.join(map(repr, options))}."
            )
        return options[name.lower()]
