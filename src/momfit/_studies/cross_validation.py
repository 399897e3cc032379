"""`cross_validate`."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from momfit._api.methods import Methods, label_methods
from momfit._api.posing import detach, pose
from momfit._estimators import Method
from momfit._estimators.batch import estimate_batch
from momfit._inputs.parameters import draw_seed
from momfit._parallel import count_workers
from momfit._progress import Progress
from momfit._solvers.problem import Problem
from momfit._studies.running import on_threads
from momfit._studies.splits import Block, Splits
from momfit._studies.table import StudyTable
from momfit._typing import Floats, Integers


def cross_validate(
    model: Any,
    x: Any = None,
    y: Any = None,
    *,
    method: Methods,
    data: Any = None,
    folds: int | None = None,
    test_size: float | None = None,
    repeats: int | None = None,
    start: Any = None,
    bounds: Any = None,
    fixed: Any = None,
    sigma: Any = None,
    rng: Any = 0,
    workers: int = 1,
    progress: bool = False,
) -> StudyTable:
    """Compare methods by how well they predict rows that they were not fitted to.

    Every method gets the same splits, of the rows that all of them can use. The rows of a split
    keep their order. Arguments not listed here are as for `fit`.

    Parameters
    ----------
    method
        One, a list, or a mapping from the labels to show in the table.
    folds
        For k-fold cross-validation, 10 by default. As many as there are rows is leave-one-out.
    test_size
        For repeated hold-out instead: the number of rows to predict, or their share.
    repeats
        How often the rows are shuffled. By default 10 for folds, 100 for hold-out, and 1 for
        leave-one-out.
    progress
        Reports on standard error.

    Returns
    -------
    StudyTable
        A row for each method, with `mae`, `rmse` and `median_ae` on the scale of the response as
        fitted, and with `sigma` also `weighted_rmse`. Their standard errors, as in `mae_se`, are
        those of having only these rows, so more repeats do not shrink them; `shuffle_error` is the
        Monte Carlo error of `mae`. `failed` counts the splits that gave no finite prediction.
    """
    methods = label_methods(method, "method")
    workers, seed = count_workers(workers), draw_seed(rng)
    posed = [
        pose(each, model, x, y, data, start, bounds, fixed, sigma, rng, 1, False)
        for each in methods.values()
    ]
    # A method's own columns, such as MOM's labels, may be missing where the others are not.
    kept = [np.ones(o.n_rows, bool) if o.kept is None else o.kept for _, o in posed]
    is_usable = np.logical_and.reduce(kept)
    splits = Splits.read(int(is_usable.sum()), folds, test_size, repeats, seed)
    entrants = [
        _Entrant(each, problem, np.flatnonzero(is_usable[own]), splits)
        for each, (problem, _), own in zip(methods.values(), posed, kept, strict=True)
    ]

    def predict(block: Block) -> tuple[Block, Integers, list[Floats]]:
        fitted, held = block.rows()
        errors = [entrant.errors(fitted, held) for entrant in entrants]
        shown.advance(len(held))
        return block, held, errors

    scores = [_Score(splits) for _ in entrants]
    # As in `fit_many`, a function that could not be traced is called from one thread.
    threads = workers if posed[0][0].engine.path == "compiled" else 1
    with Progress("Fitting splits", splits.count, progress) as shown:
        for block, held, errors in on_threads(predict, splits.blocks(), threads):
            for score, own in zip(scores, errors, strict=True):
                score.add(block, held, own)

    rows = [
        {"method": label} | score.summary(entrant.weights())
        for label, score, entrant in zip(methods, scores, entrants, strict=True)
    ]
    for row, (problem, origin) in zip(rows, posed, strict=True):
        if row["failed"] == splits.count:  # raises the error of a function that never worked
            detach(problem, origin, np.full((1, problem.engine.model.k), np.nan))
    notes = [
        f"{row['method']}: the errors leave out the {row['failed']:,} splits that failed."
        for row in rows
        if row["failed"]
    ]
    if not is_usable.all():
        notes.append(f"Rows left out for a missing value: {len(is_usable) - splits.n_rows:,}.")
    return StudyTable(rows, f"{splits}, with standard errors in parentheses", notes)


@dataclass
class _Entrant:
    """A method and its problem, in which the usable rows are at `places`."""

    method: Method
    problem: Problem
    places: Integers
    splits: Splits

    def __post_init__(self) -> None:
        fewest, remedy = self.method.fewest_rows(self.problem.n_free)
        if self.splits.fewest_fitted < fewest:
            raise ValueError(
                f"A split leaves {self.splits.fewest_fitted} rows to fit, and {self.method!r} "
                f"needs {fewest}. Hold out fewer. {remedy}"
            )
        self.method.check(self.problem)

    def _series(self, rows: Integers) -> Problem:
        return self.problem.select_rows(np.zeros(len(rows), np.int64), self.places[rows])

    def errors(self, fitted: Integers, held: Integers) -> Floats:
        """Absolute errors on the rows `held`, from a fit to each split's `fitted` rows."""
        theta = estimate_batch(self.method, self._series(fitted)).theta
        test, engine = self._series(held), self.problem.engine
        with np.errstate(all="ignore"):
            errors = np.abs(test.column(engine.response) - engine.values(test.rows, theta))
        # A NaN parameter can vanish from a prediction, as in 1**b.
        return np.where(np.isnan(theta[:, :1]), np.nan, errors.reshape(held.shape))

    def weights(self) -> Floats | None:
        """1/sigma."""
        index = self.problem.engine.weight
        return None if index < 0 else self.problem.column(index)[self.places]


class _Score:
    """Sums of errors by row and by shuffle, which is all that the summary needs."""

    def __init__(self, splits: Splits) -> None:
        self._times, self._absolute, self._squared = np.zeros((3, splits.n_rows))
        self._shuffle_times, self._shuffle_absolute = np.zeros((2, splits.repeats))
        self._n_splits, self._n_failed = splits.count, 0

    @np.errstate(over="ignore")
    def add(self, block: Block, held: Integers, errors: Floats) -> None:
        is_good = np.isfinite(errors).all(axis=1)
        self._n_failed += int((~is_good).sum())
        held, errors = held[is_good], errors[is_good]
        shuffles = np.repeat(block.repeats, len(block.firsts))[is_good]
        # With flat indices and values of the sums' type, `at` is many times faster.
        np.add.at(self._times, held.ravel(), 1.0)
        np.add.at(self._absolute, held.ravel(), errors.ravel())
        np.add.at(self._squared, held.ravel(), np.square(errors).ravel())
        np.add.at(self._shuffle_times, shuffles, block.size)
        np.add.at(self._shuffle_absolute, shuffles, errors.sum(axis=1))

    @np.errstate(all="ignore")
    def summary(self, weights: Floats | None) -> dict[str, Any]:
        measures = {
            "mae": _pooled_mean(self._absolute, self._times),
            "rmse": _root(*_pooled_mean(self._squared, self._times)),
            "median_ae": _median((self._absolute / self._times)[self._times > 0]),
        }
        if weights is not None:
            measures["weighted_rmse"] = _root(
                *_pooled_mean(self._squared * weights**2, self._times)
            )
        row: dict[str, Any] = {}
        for name, (value, error) in measures.items():
            row[name], row[f"{name}_se"] = float(value), float(error)
        row["shuffle_error"] = _pooled_mean(self._shuffle_absolute, self._shuffle_times)[1]
        return row | {"splits": self._n_splits, "failed": self._n_failed}


def _pooled_mean(totals: Floats, counts: Floats) -> tuple[float, float]:
    """The mean of values that come in clusters, and its standard error over the clusters."""
    mean, n = totals.sum() / counts.sum(), np.count_nonzero(counts)
    spread = np.square(totals - mean * counts).sum() * n / (n - 1 if n > 1 else math.nan)
    return float(mean), float(np.sqrt(spread) / counts.sum())


def _root(mean: float, error: float) -> tuple[float, float]:
    return math.sqrt(mean), error / (2 * math.sqrt(mean)) if mean else error


def _median(values: Floats) -> tuple[float, float]:
    """The share of n values below the true median has a standard deviation of 0.5/sqrt(n)."""
    if not len(values):
        return math.nan, math.nan
    reach = 0.5 / math.sqrt(len(values))
    low, middle, high = np.quantile(values, [0.5 - reach, 0.5, 0.5 + reach])
    return middle, (high - low) / 2 if len(values) > 1 else math.nan
