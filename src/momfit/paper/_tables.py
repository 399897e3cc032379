"""Tables 1 to 6."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from momfit._estimators import EL, MM, MOM, NLS, Method
from momfit._inputs import brief
from momfit._inputs.parameters import draw_seed
from momfit._presenting.text import Grid
from momfit._progress import Progress
from momfit._studies.arguments import read_count, read_counts
from momfit._studies.simulation import simulate
from momfit._studies.table import StudyTable
from momfit.paper._examples import ALPHA, EXAMPLES, SIZES, printed_values

_NUMBERS = (1, 2, 3, 4, 5, 6)
_LAST_OF_ERRORS = 3  # the later tables are of tests

type Row = dict[str, Any]


class PaperTable(StudyTable):
    """A row for each T, column and method, with `value`, `value_se`, `printed` and `failed`.

    `value` is ours: 100 times the mean squared error in Tables 1 to 3, and the rate of rejection
    in 4 to 6. There, `bound` is the most power that any test at the 5% level can have.
    """

    def _grids(self) -> list[Grid]:
        """As the paper lays them out, with a block for each of its columns."""
        blocks: dict[str, dict[int, list[Row]]] = {}
        for row in self:
            blocks.setdefault(row["column"], {}).setdefault(row["T"], []).append(row)
        width = max(map(len, map(self._heading, blocks)))
        return [_block(self._heading(name).ljust(width), lines) for name, lines in blocks.items()]

    def _heading(self, column: str) -> str:
        if "bound" in self:
            return column if column == "size" else f"power at +{column}"
        return "no outliers" if column == "none" else column


def _block(heading: str, lines: dict[int, list[Row]]) -> Grid:
    grid = []
    for size, rows in lines.items():
        cells = [(heading, f"T = {size}")]
        for row in rows:
            cells.append((row["method"], f"{row['value']:.3f} ({row['value_se']:.3f})"))
            if row["method"] != "MM":
                cells.append(("paper", _printed(row["printed"])))
        if not math.isnan(rows[0].get("bound", math.nan)):
            cells.append(("bound", _printed(rows[0]["bound"])))
        grid.append([text for _, text in cells])
    return [[name for name, _ in cells], *grid]


def _printed(value: float) -> str:
    return "-" if math.isnan(value) else f"{value:.3f}"


def table(
    number: int,
    *,
    replications: int = 1000,
    T: int | Sequence[int] = SIZES,
    groups: int | None = None,
    mm: bool = False,
    rng: Any = 0,
    workers: int = 1,
    progress: bool = False,
) -> PaperTable:
    """One of Tables 1 to 6, simulated again and set beside the printed values.

    Parameters
    ----------
    number
        1 to 3 hold mean squared errors, and 4 to 6 sizes and powers.
    replications, T
        The paper's by default: 1,000 data sets at each of 100, 200, ..., 1,000 rows.
    groups
        MOM's number of groups, which the paper does not give. None follows its rule.
    mm
        Adds the MM estimator, with its own default test.
    rng, workers, progress
        As for `momfit.simulate`.
    """
    if isinstance(number, bool) or not isinstance(number, int | np.integer) or not 1 <= number <= 6:
        raise ValueError(f"The table's number is {brief(number)}. The paper has Tables 1 to 6.")
    sizes, replications = read_counts(T, "T"), read_count(replications, "replications", 2)
    count = None if groups is None else read_count(groups, "groups")
    # The rows are independent, so contiguous groups are too, as the paper's theorems assume.
    mom = MOM(count, debias=False, partition="contiguous")
    study = _Study(int(number), sizes, replications, draw_seed(rng), workers)
    extra: dict[str, Method] = {"MM": MM()} if mm else {}
    if number <= _LAST_OF_ERRORS:
        what = "100 times the mean squared error"
        rows = study.errors({"MOM": mom, "NLS": NLS()} | extra, progress)
    else:
        what = "Size and power at the 5% level"
        rows = study.rejections({"MOMEL": mom, "EL": EL()} | extra, progress)
    found = list(rows)
    notes = [
        f"Ours are from {replications:,} replications, with Monte Carlo errors in parentheses."
    ]
    if number > _LAST_OF_ERRORS:
        notes.append("No test at the 5% level can have more power than the bound.")
    title = f"Table {number}. {what}: {study.example}"
    return PaperTable(found, title, notes + study.notes)


def tables(numbers: Sequence[int] = _NUMBERS, **options: Any) -> dict[int, PaperTable]:
    """Several tables by number, all six by default. `options` are those of `table`."""
    return {number: table(number, **options) for number in read_counts(numbers, "numbers")}


class _Study:
    """The simulations behind one table. Each column of Tables 1 to 3 has data of its own."""

    def __init__(
        self, number: int, sizes: list[int], replications: int, seed: int, workers: int
    ) -> None:
        self.example = EXAMPLES[(number - 1) % len(EXAMPLES)]
        self.notes: list[str] = []
        self._number, self._sizes, self._replications = number, sizes, replications
        self._seed, self._workers = seed, workers

    def _simulate(self, stream: int, size: int, **options: Any) -> StudyTable:
        example = self.example
        return simulate(
            example.formula, {"theta": example.theta}, example.design, T=size, alpha=ALPHA,
            replications=self._replications, rng=[self._seed, self._number, stream],
            workers=self._workers, **options,
        )  # fmt: skip

    def _progress(self, n_columns: int, is_shown: bool) -> Progress:
        total = n_columns * len(self._sizes) * self._replications
        return Progress(f"Table {self._number}", total, is_shown)

    def _row(self, column: str, found: Row, measure: str, factor: float = 1.0) -> Row:
        key = self._number, found["T"], column, found["method"]
        return dict(zip(("table", "T", "column", "method"), key, strict=True)) | {
            "value": factor * found[measure],
            "value_se": factor * found[f"{measure}_se"],
            "printed": printed_values().get(key, math.nan),
            "failed": found["failed"],
        }

    def errors(self, methods: dict[str, Method], progress: bool) -> Iterator[Row]:
        columns = self.example.contaminations()
        with self._progress(len(columns), progress) as shown:
            for stream, (column, outliers) in enumerate(columns.items()):
                for size in self._sizes:
                    found = self._simulate(
                        stream, size, method=methods, contamination=outliers, measures="mse"
                    )
                    self.notes += [f"{column}, {note}" for note in found.notes]
                    # With one equation for each parameter, the EL estimate is the NLS estimate.
                    (nls,) = found.where(method="NLS")
                    el: Row = nls | {"method": "EL"}
                    for row in [el, *found]:
                        # The paper divides its sum of squares by one less than the count.
                        count = self._replications - row["failed"]
                        yield self._row(column, row, "mse", 100 * count / max(count - 1, 1))
                    shown.advance(self._replications)

    def rejections(self, methods: dict[str, Method], progress: bool) -> Iterator[Row]:
        shifts = {self.example.theta + shift: shift for shift in self.example.shifts}
        with self._progress(1, progress) as shown:
            for size in self._sizes:
                found = self._simulate(
                    0, size, method=methods, hypotheses={"theta": list(shifts)},
                    measures=("size", "power"), calibration={"MOMEL": "chi2", "EL": "chi2"},
                )  # fmt: skip
                self.notes += found.notes
                for row in found.where(null=next(iter(shifts))):
                    yield self._row("size", row, "size") | {"bound": math.nan}
                for null, shift in shifts.items():
                    bound = self.example.power_bound(shift, size)
                    for row in found.where(null=null):
                        yield self._row(f"{shift:g}", row, "power") | {"bound": bound}
                shown.advance(self._replications)
