"""The analysis of the GDP of China's 50 largest cities in 2019."""

import math
import os
from dataclasses import dataclass
from typing import Any

import numpy as np

from momfit import outliers
from momfit._api.fit import fit
from momfit._estimators import EL, MM, MOM, NLS, Method
from momfit._inputs import Table, as_numbers, brief, is_table
from momfit._inputs.files import read_table
from momfit._results.single import Result
from momfit._studies.arguments import read_count
from momfit._studies.cross_validation import cross_validate
from momfit._studies.table import StudyTable
from momfit._typing import Figure, Floats
from momfit.paper._figures import draw_box_plot, draw_fits

_FORMULA = "gdp ~ a * rank**b"
_HELD_SHARE = 0.2  # 10 of the 50 cities
_PRINTED_SCREENS = {"box plot": (381.55, 353.71, 269.27, 236.28), "three sigma": (381.55, 353.71)}
# a, b, the MAE and the hold-out MAE. The paper gives two MAEs for MOM and none for EL. Its own
# curves show which is which.
_PRINTED_FITS = {
    "EL": (444.0250, -0.5176290, 11.984, 14.206),
    "MOM": (594.1439, -0.6111023, 11.982, 12.242),
    "NLS": (443.0247, -0.5167945, 12.024, 14.271),
}


@dataclass(frozen=True, repr=False, eq=False)
class GDPAnalysis:
    """`values` are in descending order. `results` holds each method's fit to them all."""

    values: Floats
    screens: StudyTable
    fits: StudyTable
    results: dict[str, Result]

    def plot_screen(self) -> Figure:
        """The paper's Figure 1: a box plot of the values."""
        return draw_box_plot(self.values)

    def plot_fits(self) -> Figure:
        """The paper's Figure 2: the values by rank, and the fitted curves."""
        return draw_fits(self.values, self.results)

    def to_dict(self) -> dict[str, Any]:
        """Both tables as plain Python data."""
        return {"screens": self.screens.to_dict(), "fits": self.fits.to_dict()}

    def __repr__(self) -> str:
        return f"{self.screens}\n\n{self.fits}"

    def _repr_html_(self) -> str:
        return self.screens._repr_html_() + self.fits._repr_html_()


def gdp(
    data: Any,
    *,
    column: str = "gdp",
    groups: int = 5,
    splits: int = 1000,
    mm: bool = False,
    rng: Any = 0,
    workers: int = 1,
    progress: bool = False,
) -> GDPAnalysis:
    """Screen the cities for outliers, fit a power law in their rank, and test it on held-out ones.

    Parameters
    ----------
    data
        A CSV, TSV or Parquet file, a table, or the values themselves, in any order. The paper's
        are in units of 10 billion RMB. They do not come with momfit.
    column
        The name of the values in a file or table.
    groups
        MOM's number of groups, which the paper does not give. They are tried both as runs of
        neighbouring ranks and interleaved.
    splits
        How often to fit four fifths of the cities, and predict the others.
    mm
        Adds the MM estimator.
    rng, workers, progress
        As for `momfit.cross_validate`.
    """
    values = _read(data, column)
    groups, splits = read_count(groups, "groups"), read_count(splits, "splits")
    cities = {"rank": np.arange(1.0, len(values) + 1), "gdp": values}
    methods: dict[str, Method] = {
        "EL": EL(),
        "MOM": MOM(groups, debias=False, partition="contiguous"),
        "NLS": NLS(),
        "MOM, interleaved": MOM(np.arange(len(values)) % groups, debias=False),
    }
    if mm:
        methods["MM"] = MM()
    zipf = {"a": np.median(values * cities["rank"]), "b": -1.0}
    options: dict[str, Any] = {"data": cities, "start": zipf, "rng": rng}
    results = {label: fit(_FORMULA, method=m, **options) for label, m in methods.items()}
    held_out = cross_validate(
        _FORMULA, method=methods, test_size=_HELD_SHARE, repeats=splits, workers=workers,
        progress=progress, **options,
    )  # fmt: skip
    return GDPAnalysis(values, _screens(values), _fits(results, held_out), results)


def _read(data: Any, column: str) -> Floats:
    if isinstance(data, str | os.PathLike):
        data = read_table(data, needed=lambda names: [column])
    values = Table(data).numbers(column) if is_table(data) else as_numbers(data, "data")
    if values.ndim != 1 or not ((values > 0) & (values < np.inf)).all():
        raise ValueError(
            f"The GDP values are {brief(values)}. Give a positive number for each city, since a "
            "missing one would shift the ranks."
        )
    return np.sort(values)[::-1].copy()


def _screens(values: Floats) -> StudyTable:
    flags = {"box plot": outliers.boxplot(values), "three sigma": outliers.three_sigma(values)}
    rows = [
        {"screen": screen, "source": source, "count": len(flagged), "values": _listed(flagged)}
        for screen, is_flagged in flags.items()
        for source, flagged in (("ours", values[is_flagged]), ("paper", _PRINTED_SCREENS[screen]))
    ]
    return StudyTable(rows, f"Outliers among {len(values)} cities")


def _listed(values: Any) -> str:
    return ", ".join(f"{value:g}" for value in values)


def _fits(results: dict[str, Result], held_out: StudyTable) -> StudyTable:
    names = "method", "source", "a", "b", "mae", "holdout_mae", "holdout_mae_se", "failed"
    rows: list[tuple[Any, ...]] = []
    for (label, result), held in zip(results.items(), held_out, strict=True):
        errors = result.mae, held["mae"], held["shuffle_error"], float(held["failed"])
        rows.append((label, "ours", *result.theta.tolist(), *errors))
        if label in _PRINTED_FITS:
            rows.append((label, "paper", *_PRINTED_FITS[label], math.nan, math.nan))
    note = f"The hold-out MAE is over {held['splits']:,} splits, with its Monte Carlo error."
    return StudyTable(
        [dict(zip(names, row, strict=True)) for row in rows],
        f"Fits of {_FORMULA}",
        [note, *held_out.notes],
    )
