"""A group's rows, reduced where they lie to a triangle that stands for them in a linear step.

For slopes J and residuals r, the triangle R of the QR factorisation of [J r] has the same
R'R = [J r]'[J r]. Its k + 1 rows therefore pose the same linear least-squares problem, and the
triangles of several partitions merge by being stacked and factorised again.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from momfit._distributed.partitions import Reader
from momfit._estimators import MOM, Estimate
from momfit._inference.mom import MOMInference
from momfit._inputs.labels import order_by
from momfit._kernels.partition import Partition
from momfit._kernels.rows import rectangular
from momfit._models.model import linear_model
from momfit._solvers.compiled import compiled_engine
from momfit._solvers.problem import Problem
from momfit._typing import Floats, Integers

_ROWS_AT_ONCE = 1 << 15


@dataclass(frozen=True)
class Dealer:
    """Gives one partition's rows to the g groups of the whole series."""

    scheme: str
    g: int
    seed: int
    before: int  # rows used in earlier partitions
    total: int
    codes: Integers | None  # the group of each of the partition's labels

    def groups(self, problem: Problem) -> Integers:
        n, g = problem.rows.total, self.g
        if self.codes is not None:
            return self.codes[problem.column(problem.engine.n_columns).astype(np.int64)]
        if self.scheme == "contiguous":
            sizes = self.total // g + (np.arange(g) < self.total % g)
            return np.searchsorted(np.cumsum(sizes), self.before + np.arange(n), side="right")
        # Every partition deals to every group, which so sees the whole range of x.
        dealt = Partition(problem.rows, 1, min(n, g), 0.0, self.scheme, -1, self.seed).labels_of(0)
        # Its first groups take the rows left over, so each deal starts where the last one ended.
        return ((np.arange(g) + self.before) % g)[dealt]


@dataclass(frozen=True)
class Request:
    """`points` is (g, k). With a `scale`, all are the estimate, and its residuals are counted."""

    dealer: Dealer
    points: Floats
    scale: float | None = None


@dataclass(frozen=True)
class Sums:
    triangles: Floats  # (g, k + 1, k + 1)
    counts: Integers  # of each group's rows
    absolute: float = 0.0  # the sum of the residuals' sizes
    n_outliers: int = 0

    @property
    def slopes(self) -> Floats:
        return self.triangles[:, :, :-1]

    @property
    def costs(self) -> Floats:
        """Each group's sum of squared residuals, which is infinite where it is undefined."""
        with np.errstate(all="ignore"):
            costs = np.square(self.triangles[:, :, -1]).sum(axis=1)
        return np.where(np.isfinite(self.triangles).all(axis=(1, 2)), costs, np.inf)

    def reach(self, moves: Floats) -> Floats:
        """For each group, the squared change in its fitted values that a (g, k) move makes."""
        with np.errstate(all="ignore"):
            return np.square(np.einsum("gri,gi->gr", self.slopes, moves)).sum(axis=1)

    def as_problem(self, like: Problem, points: Floats) -> Problem:
        """The model linearised at `points`, as one series with labelled groups."""
        g, m, _ = self.triangles.shape
        with np.errstate(all="ignore"):
            y = self.triangles[:, :, -1] + np.einsum("gri,gi->gr", self.slopes, points)
        columns = [*np.moveaxis(self.slopes, 2, 0), y, np.repeat(np.arange(float(g)), m)]
        rows = rectangular(tuple([np.ascontiguousarray(c).ravel() for c in columns]), 1, g * m)
        return replace(like, engine=compiled_engine(linear_model(m - 1), False, False), rows=rows)


def linearize(reader: Reader, index: int, arrays: list[Any], request: Request) -> Sums:
    problem = reader.pose(index, arrays)[0]
    points = request.points.copy()  # What Dask sends between processes may arrive unaligned.
    g, k = points.shape
    triangles = np.zeros((g, k + 1, k + 1))
    if not problem.rows.total:
        return Sums(triangles, np.zeros(g, np.int64))
    groups = request.dealer.groups(problem)
    counts = np.bincount(groups, minlength=g)
    order = order_by(groups, g)
    engine, ends = problem.engine, np.cumsum(counts)
    for group in np.flatnonzero(counts):
        for first in range(ends[group] - counts[group], ends[group], _ROWS_AT_ONCE):
            chosen = order[first : min(first + _ROWS_AT_ONCE, ends[group])]
            columns = tuple([values[chosen] for values in problem.rows.columns])
            terms = engine.jacobian(rectangular(columns, 1, len(chosen)), points[group])
            with np.errstate(all="ignore"):
                terms[-1] = columns[engine.response] - terms[-1]
                if engine.weight >= 0:
                    terms *= columns[engine.weight]
            triangles[group] = np.linalg.qr(np.hstack([triangles[group].T, terms]).T, mode="r")
    if request.scale is None:
        return Sums(triangles, counts)
    inference = inference_at(problem, points[0], request.scale)
    absolute = float(inference.mae[0]) * problem.rows.total
    return Sums(triangles, counts, absolute, int(np.count_nonzero(inference.outliers)))


def merge_sums(parts: list[Sums]) -> Sums:
    stacked: Floats = np.concatenate([part.triangles for part in parts], axis=1)
    return Sums(
        np.asarray(np.linalg.qr(stacked, mode="r")),
        np.sum([part.counts for part in parts], axis=0),
        sum(part.absolute for part in parts),
        sum(part.n_outliers for part in parts),
    )


def inference_at(problem: Problem, theta: Floats, scale: float | None = None) -> MOMInference:
    """For the residuals of some of the rows. `scale` is that of all of them."""
    estimate = Estimate(theta[None], np.zeros(1), np.zeros(1, np.int8), True)
    inference = MOMInference(problem, MOM(), estimate)
    if scale is not None:
        inference.robust_scale = np.array([scale])
    return inference
