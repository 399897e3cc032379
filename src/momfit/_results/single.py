"""The result of one fit."""

from dataclasses import is_dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from momfit._results.base import BaseResult
from momfit._solvers.pieces import rows_in_blocks
from momfit._status import Status
from momfit._typing import Figure, Flags, Floats, Integers
lazy from momfit._presenting.figures import plot_fit
lazy from momfit._presenting.summary import summarize
lazy from momfit._presenting.text import Summary

_LISTED_OUTLIERS = 10


class Result(BaseResult[float]):
    """A fitted curve. It owns its data, so it does not change when the caller's arrays do."""

    _row_members: ClassVar[tuple[str, ...]] = ("fitted", "residuals", "outliers")

    def _value(self, values: Any) -> float:
        return float(values[0])

    def _by_name(self, values: Floats) -> dict[str, float]:
        return dict(zip(self.names, values[0].tolist(), strict=False))

    def _aligned(self, values: Any, fill: Any) -> Any:
        """Values for the rows used, set among the rows that were left out."""
        if self._origin.kept is None:
            return values.copy()
        aligned = np.full(self._origin.n_rows, fill, values.dtype)
        aligned[self._origin.kept] = values
        return aligned

    def _by_row(self, name: str) -> Any:
        """A member made a block at a time, so that the inference holds no copy of it."""
        work = self._inference.on_block(lambda block, _: getattr(block, name))
        values = rows_in_blocks(self._problem, work)
        return values if self._origin.kept is None else self._aligned(values, np.nan)

    @property
    def theta(self) -> Floats:
        """The estimates, in the order of `names`."""
        theta: Floats = self._estimate.theta[0].copy()
        return theta

    @property
    def status(self) -> str:
        """ "converged", "on_bound" or "unidentified". Any other ending is a `FitError`."""
        return Status(self._estimate.status[0]).name.lower()

    @property
    def nobs(self) -> int:
        """How many rows were used."""
        return self._problem.rows.total

    @property
    def n_dropped(self) -> int:
        """How many rows were left out for a missing value."""
        return self._origin.n_rows - self.nobs

    @cached_property
    def fitted(self) -> Floats:
        """The curve at each input row, and NaN at those left out."""
        fitted: Floats = self._by_row("fitted")
        return fitted

    @cached_property
    def residuals(self) -> Floats:
        """The response less `fitted`."""
        residuals: Floats = self._by_row("residuals")
        return residuals

    @cached_property
    def outliers(self) -> Flags:
        """Which rows lie more than 3.5 robust standard deviations of their noise from the curve."""
        outliers: Flags = self._aligned(self._inference.outliers, False)
        return outliers

    @cached_property
    def groups(self) -> Integers:
        """Each row's MOM group, counting from 0, and -1 for a row left out."""
        groups: Integers = self._aligned(self._own("groups"), -1)
        return groups

    @cached_property
    def weights(self) -> Floats:
        """MM's robustness weights: 1 on the curve, 0 for a row rejected, NaN for one left out."""
        weights: Floats = self._aligned(self._own("weights"), np.nan)
        return weights

    def to_dict(self) -> dict[str, Any]:
        """The members as plain Python data, under their own names."""
        shared = "path status params stderr theta cov scale rss mae nobs n_dropped"
        return as_plain(self, [*shared.split(), *self._inference.own_members, *self._row_members])

    def summary(self, confidence_level: float = 0.95) -> Summary:
        """Estimates, errors, intervals and tests, as text that also has an HTML form."""
        return summarize(self, confidence_level)

    def plot(
        self, ax: Any = None, *, confidence_level: float = 0.95, log_x: bool | None = None
    ) -> Figure:
        """The data, curve, band and outliers, with the residuals and MOM's group estimates.

        Given `ax`, it draws the first of these panels there. With several variables, the
        horizontal axis is the fitted value. It is logarithmic if x looks like a series of doses.
        """
        return plot_fit(self, ax, confidence_level, log_x)

    def _describe_outliers(self) -> str:
        rows = np.flatnonzero(self.outliers)
        if not len(rows):
            return "none"
        listed = ", ".join(map(str, rows[:_LISTED_OUTLIERS]))
        more = ", ..." * (len(rows) > _LISTED_OUTLIERS)
        return f"{len(rows):,} (row{'s' * (len(rows) > 1)} {listed}{more}, counting from 0)"

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def __repr__(self) -> str:
        params = ", ".join(f"{name}={value:.6g}" for name, value in self.params.items())
        return f"<momfit.Result of {self.method!r} on {self.nobs} rows: {params}>"


def as_plain(result: BaseResult[Any], names: list[str]) -> dict[str, Any]:
    """What was fitted, and the named members, without NumPy's or momfit's types."""
    members = {
        "model": result._problem.engine.model.text,
        "response": result._origin.response,
        "method": result.method.name,
    }
    return members | {name: as_plain_value(getattr(result, name)) for name in names}


def as_plain_value(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: as_plain_value(item) for name, item in value.items()}
    if isinstance(value, np.ndarray):
        return value.tolist()
    return as_plain_value(vars(value)) if is_dataclass(value) else value
