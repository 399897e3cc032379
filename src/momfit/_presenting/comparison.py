"""Several methods on the same data, in one table and one figure."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from momfit._api.fit import fit
from momfit._api.methods import Methods, label_methods
from momfit._extras import import_extra
from momfit._presenting.figures import plot_comparison
from momfit._presenting.summary import describe_model, describe_rows, restraints, with_error
from momfit._presenting.text import Grid, Summary, number, to_precision
from momfit._results.single import Result
from momfit._status import FitError, FitWarning
from momfit._typing import DataFrame, Figure


class Comparison(Mapping[str, Result]):
    """Results by the name of their method. `failures` says why any other method has none."""

    def __init__(self, results: dict[str, Result], failures: dict[str, str]) -> None:
        self._results = results
        self.failures = failures

    def __getitem__(self, name: str) -> Result:
        return self._results[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._results)

    def __len__(self) -> int:
        return len(self._results)

    def summary(self) -> Summary:
        """A column for each method."""
        first = next(iter(self.values()))
        figures = "residual scale", "median |residual|", "mean |residual|", "outliers"
        columns = [["", *first.names, *figures]]
        columns += [[name, *_column(result)] for name, result in self.items()]
        grid: Grid = [list(row) for row in zip(*columns, strict=True)]
        grid.insert(1 + len(first.names), [""] * len(columns))
        heading = [f"Model: {describe_model(first)}", f"Data: {describe_rows(first)}"]
        notes = ["Standard errors are in brackets.", *describe_failures(self.failures)]
        return Summary([*heading, "", grid, "", *notes])

    def plot(self, ax: Any = None, *, log_x: bool | None = None) -> Figure:
        """Every curve over the data. The fit nearest to most rows marks the outliers."""
        return plot_comparison(self, ax, log_x)

    def to_frame(self) -> DataFrame:
        """A pandas table with a row for each method and parameter."""
        pandas = import_extra("pandas", "tables", "to_frame()")
        rows = [
            (method, name, result.params[name], result.stderr[name])
            for method, result in self.items()
            for name in result.names
        ]
        columns = ["method", "parameter", "estimate", "stderr"]
        frame: DataFrame = pandas.DataFrame(rows, columns=columns)
        return frame

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


def compare(
    model: Any,
    x: Any = None,
    y: Any = None,
    *,
    methods: Methods = ("nls", "mom", "mm"),
    **options: Any,
) -> Comparison:
    """Fit one series by several methods. Where they disagree, look for outliers.

    `methods` lists names or objects, or maps names of your own to them. The other arguments are
    those of `fit`. A method that cannot run, such as MOM on few rows, is listed in the result's
    `failures`; if none can, the first one's error is raised.
    """
    if "method" in options:
        raise TypeError("compare has no method. Pass methods, such as ['nls', 'mm'].")
    return Comparison(*fit_each(partial(fit, model, x, y, **options), methods))


def fit_each[Fitted](
    run: Callable[..., Fitted], methods: Methods
) -> tuple[dict[str, Fitted], dict[str, str]]:
    """The results and the failures of `run(method=...)`. Each warning names its methods."""
    results: dict[str, Fitted] = {}
    errors: dict[str, Exception] = {}
    warned: dict[tuple[str, type[Warning]], list[str]] = {}
    for name, method in label_methods(methods, "methods").items():
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", FitWarning)
            try:
                results[name] = run(method=method)
            except (FitError, ValueError) as error:
                errors[name] = error
        for warning in caught:
            warned.setdefault((str(warning.message), warning.category), []).append(name)
    for (message, category), names in warned.items():
        warnings.warn(f"{', '.join(dict.fromkeys(names))}: {message}", category, stacklevel=3)
    if not results:
        raise next(iter(errors.values()))
    return results, {name: str(error) for name, error in errors.items()}


def describe_failures(failures: Mapping[str, str]) -> list[str]:
    return [f"{name} did not run. {reason}" for name, reason in failures.items()]


def _column(result: Result) -> list[str]:
    cells = [
        f"{to_precision(value, 0)} ({reason})" if reason else with_error(value, stderr)
        for value, stderr, reason in zip(
            result.params.values(), result.stderr.values(), restraints(result), strict=True
        )
    ]
    typical = float(np.median(np.abs(result._inference.residuals)))
    figures = map(number, (result.scale, typical, result.mae))
    return [*cells, *figures, f"{np.count_nonzero(result._inference.outliers):,}"]
