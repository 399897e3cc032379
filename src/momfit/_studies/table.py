"""The tidy table that every study returns."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from momfit._extras import import_extra
from momfit._inputs import brief
from momfit._presenting.text import Block, Grid, Summary
from momfit._typing import DataFrame


class StudyTable:
    """Named columns of equal length. The standard error of a column `c` is the column `c_se`.

    ``table["mse"]`` is a column as an array, ``table.where(method="mom")`` selects rows, and
    iterating gives each row as a dict. `notes` say what the numbers alone do not.
    """

    def __init__(
        self, rows: Sequence[Mapping[str, Any]], title: str, notes: Sequence[str] = ()
    ) -> None:
        self._columns = {name: np.array([row[name] for row in rows]) for name in rows[0]}
        self.title = title
        self.notes = tuple(notes)

    @property
    def columns(self) -> tuple[str, ...]:
        """The names of the columns."""
        return tuple(self._columns)

    def __len__(self) -> int:
        return len(next(iter(self._columns.values())))

    def __contains__(self, name: object) -> bool:
        return name in self._columns

    def __getitem__(self, name: str) -> NDArray[Any]:
        if name not in self._columns:
            raise KeyError(f"There is no column {brief(name)}, only {', '.join(self._columns)}.")
        return self._columns[name].copy()

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for values in zip(*self.to_dict().values(), strict=True):
            yield dict(zip(self._columns, values, strict=True))

    def where(self, **values: Any) -> Self:
        """The rows whose columns have these values, as in ``where(method="mom", T=100)``."""
        rows = list(self)
        for name, value in values.items():
            held = list(dict.fromkeys(self[name].tolist()))
            rows = [row for row in rows if row[name] == value]
            if not rows:
                raise ValueError(f"No row has {brief(values)}. {name} holds {brief(held)}.")
        return type(self)(rows, self.title, self.notes)

    def to_dict(self) -> dict[str, list[Any]]:
        """The columns as lists of plain Python values."""
        return {name: values.tolist() for name, values in self._columns.items()}

    def to_frame(self) -> DataFrame:
        """The columns as a pandas table."""
        return import_extra("pandas", "tables", "to_frame()").DataFrame(self._columns)

    def _grids(self) -> list[Grid]:
        """What is shown: each value shares a cell with its standard error."""
        names = [n for n in self._columns if not (n.endswith("_se") and n[:-3] in self._columns)]
        return [[names, *([_shown(row, name) for name in names] for row in self)]]

    def _summary(self) -> Summary:
        blocks: list[Block] = [self.title]
        for grid in self._grids():
            blocks += ["", grid]
        return Summary([*blocks, "", *self.notes] if self.notes else blocks)

    def __repr__(self) -> str:
        return str(self._summary())

    def _repr_html_(self) -> str:
        return self._summary()._repr_html_()


def _shown(row: dict[str, Any], name: str) -> str:
    if name.endswith("_error"):
        return cell(float(f"{row[name]:.2g}"))
    return cell(row[name], row.get(f"{name}_se"))


def cell(value: Any, error: float | None = None) -> str:
    """A number to the digits that its standard error supports, and that error in parentheses."""
    if not isinstance(value, float):
        return str(value)
    if math.isnan(value):
        return "-"
    if error is None or not (0 < error < math.inf and math.isfinite(value)):
        return f"{value:.7g}"
    decimals = 1 - math.floor(math.log10(error))
    if 0 <= decimals <= 6 and abs(value) < 1e7:
        return f"{value:.{decimals}f} ({error:.{decimals}f})"
    return f"{value:.3g} ({error:.2g})"
