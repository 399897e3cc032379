"""The result of fitting many series."""

from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from momfit._extras import import_extra
from momfit._results.base import BaseResult
from momfit._results.origin import Origin
from momfit._results.single import Result, as_plain
from momfit._status import Status
from momfit._typing import DataFrame, Figure, Flags, Floats, Integers
lazy from momfit._presenting.figures import plot_batches
lazy from momfit._presenting.summary import summarize_batch
lazy from momfit._presenting.text import Summary

_NAMES = np.array([status.name.lower() for status in Status])
_IS_CONVERGED = np.array([status in (Status.CONVERGED, Status.ON_BOUND) for status in Status])


class BatchResult(BaseResult[Floats]):
    """Fitted curves, with the batch's shape in front of every array. Failed series hold NaN."""

    def _value(self, values: Any) -> Floats:
        shaped: Floats = self._array(values)
        return shaped

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the batch."""
        return self._origin.shape or ()

    @property
    def labels(self) -> NDArray[Any] | None:
        """The series' labels under `by`, in order of first appearance."""
        return None if self._origin.labels is None else self._origin.labels.copy()

    @property
    def status(self) -> NDArray[np.str_]:
        """How each fit ended.

        "converged" and "on_bound" are optima. "unidentified" has estimates, some with infinite
        standard errors. "diverged", "stalled", "exhausted" and "not_finite" found no optimum.
        "too_few_rows" and "invalid_data" (an infinite value, or a sigma that is not positive)
        were not fitted. "too_many_groups" is MOM's, for groups too small to fit the curve. Under
        the losses for counts, "separated" and "too_few_events" are data with no finite optimum.
        """
        return _NAMES[self._estimate.status].reshape(self.shape)

    @property
    def converged(self) -> Flags:
        """Which series ended at an optimum that identifies their parameters."""
        return _IS_CONVERGED[self._estimate.status].reshape(self.shape)

    @property
    def nobs(self) -> Integers:
        """How many rows of each series were used."""
        nobs: Integers = self._array(self._problem.lengths)
        return nobs

    @property
    def n_dropped(self) -> Integers:
        """How many rows of each series were left out."""
        spans = self._problem.rows.spans if self._origin.spans is None else self._origin.spans
        dropped: Integers = self._array(spans[:, 1] - self._problem.lengths)
        return dropped

    def to_frame(self) -> DataFrame:
        """A pandas table with a row for each series: its label, estimates, errors and status."""
        pandas = import_extra("pandas", "tables", "to_frame()")
        first = [] if self._origin.by is None else [(self._origin.by, self.labels)]
        unique = {name: values.reshape(-1) for name, values in table_columns(self, first).items()}
        index = None
        if len(self.shape) > 1:
            index = pandas.MultiIndex.from_product([range(size) for size in self.shape])
        frame: DataFrame = pandas.DataFrame(unique, index=index)
        return frame

    def to_dict(self) -> dict[str, Any]:
        """The members as plain Python data, under their own names."""
        names = "path shape labels status converged params stderr theta cov scale rss mae nobs"
        return as_plain(self, [*names.split(), "n_dropped"])

    def summary(self) -> Summary:
        """How the fits ended, with each series' estimates or, for many, their quartiles."""
        return summarize_batch(self)

    def plot(self, series: Any = None, *, log_x: bool | None = None) -> Figure:
        """A panel for each of `series`, a list of labels or indices; by default the first 12."""
        return plot_batches({type(self.method).__name__: self}, series, log_x)

    def _series(self, index: int) -> Result:
        """One series as a fit of its own, on the rows that were used."""
        part = slice(index, index + 1)
        problem = self._problem.take(part)
        origin = Origin(self._origin.response, self._origin.variables, problem.rows.total)
        return Result(problem, self.method, self._estimate.take(part), origin)

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def __repr__(self) -> str:
        counts = Counter(self._estimate.status.tolist()).most_common()
        endings = ", ".join(f"{count} {_NAMES[status]}" for status, count in counts)
        return f"<momfit.BatchResult of {self.method!r}, shape {self.shape}: {endings}>"


def table_columns(result: Any, first: list[tuple[Any, Any]]) -> dict[str, Any]:
    """The `first` columns, then the estimates, errors and status of a batch, under unique names."""
    columns = [*first, *result.params.items()]
    columns += [(f"{name}_stderr", values) for name, values in result.stderr.items()]
    columns += [(n, getattr(result, n)) for n in ("scale", "rss", "nobs", "status", "converged")]
    unique: dict[str, Any] = {}
    for name, values in columns:
        # A parameter may well be called "scale". The user's names come first, and are kept.
        while name in unique:
            name += "_"
        unique[name] = values
    return unique
