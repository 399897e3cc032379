"""The result of MOM on Dask."""

from functools import cached_property, partial
from typing import Any

import dask.array as da
import numpy as np

from momfit._api.lazy import is_lazy
from momfit._distributed.arguments import arrays_in
from momfit._distributed.partitions import Partitions, Reader
from momfit._distributed.triangles import Dealer, Sums, inference_at
from momfit._estimators import Estimate, Method
from momfit._inference.base import lazy
from momfit._inference.mom import MOMInference
from momfit._kernels.solver import Linear
from momfit._results.origin import Origin
from momfit._results.single import Result
from momfit._solvers.problem import Problem
from momfit._typing import Floats

_DTYPES = {"fitted": float, "residuals": float, "outliers": bool, "groups": np.int64}


class _PartitionedInference(MOMInference):
    """Its problem is the sample, which gives the scale. All rows speak through the sums."""

    own_members = ("group_params",)  # type: ignore[assignment]
    sums: Sums

    @lazy
    def linear(self) -> Linear:
        points = np.broadcast_to(self.theta, self.sums.slopes.shape[::2])
        whole = self.sums.as_problem(self.problem, points)
        solver = whole.engine.solver()
        return solver.linearize(whole.rows, self.theta, *self.held_bounds, inverse=True)

    @lazy
    def rss(self) -> Floats:
        return self.sums.costs.sum(keepdims=True)

    @lazy
    def mae(self) -> Floats:
        return np.array([self.sums.absolute / self.sums.counts.sum()])

    @lazy
    def resolution(self) -> Floats:
        # It grows with the root of the squared fitted values, of which the sample has a share.
        return super().resolution * np.sqrt(self.sums.counts.sum() / self.problem.rows.total)

    def _votes_on(self, indices: list[int], values: Floats) -> tuple[Floats, Floats, Linear]:
        """Steps from the hypothesis remove a curvature that long groups are too sharp to see."""
        if self.sums.counts.sum() == self.problem.rows.total:
            return super()._votes_on(indices, values)
        return self.group_params, self.theta, self.linear


class PartitionedResult(Result):
    """A `Result` whose members by row are lazy Dask arrays. No other member reads the data again.

    `scale`, the width of a prediction interval and the points of `plot` come from a random sample.
    """

    _row_members = ()

    def __init__(
        self,
        sample: Problem,
        method: Method,
        estimate: Estimate,
        origin: Origin,
        sums: Sums | None,
        partitions: Partitions | None,
        dealers: list[Dealer],
        lengths: list[int],
    ) -> None:
        """A fit that failed has no sums, and one that was unpickled no partitions."""
        super().__init__(sample, method, estimate, origin)
        self._sums, self._partitions = sums, partitions
        self._dealers, self._lengths = dealers, lengths

    def __reduce__(self) -> tuple[Any, ...]:
        arguments = (*super().__reduce__()[1], self._sums, None, self._dealers, self._lengths)
        return PartitionedResult, arguments

    @cached_property
    def _inference(self) -> _PartitionedInference:
        assert self._sums is not None
        inference = _PartitionedInference(self._problem, self.method, self._estimate)
        inference.sums = self._sums
        inference.robust_scale = inference_at(self._problem, self.theta).robust_scale
        return inference

    @property
    def nobs(self) -> int:
        return self._dealers[0].total

    @property
    def n_dropped(self) -> int:
        return sum(self._lengths) - self.nobs

    @cached_property
    def fitted(self) -> Any:
        return self._by_row("fitted")

    @cached_property
    def residuals(self) -> Any:
        return self._by_row("residuals")

    @cached_property
    def outliers(self) -> Any:
        return self._by_row("outliers")

    @cached_property
    def groups(self) -> Any:
        return self._by_row("groups")

    def _by_row(self, name: str) -> Any:
        if self._partitions is None:
            raise ValueError(f"{name} needs the Dask data, which a pickle leaves out. Use predict.")
        task = partial(_member_of_partition, name, self.theta.tolist(), self.scale)
        parts = zip(self._partitions.map(task, self._dealers), self._lengths, strict=True)
        return da.concatenate([da.from_delayed(part, (n,), _DTYPES[name]) for part, n in parts])

    def _points(self, x: Any) -> tuple[list[Any], tuple[int, ...] | None]:
        if any(map(is_lazy, arrays_in(x))):
            raise TypeError(
                "x is on Dask. Use fitted, or x.map_blocks(result.predict, dtype=float)."
            )
        return super()._points(x)

    def _describe_outliers(self) -> str:
        return f"{self._inference.sums.n_outliers:,}"


def _member_of_partition(
    name: str, theta: list[float], scale: float, reader: Reader, index: int, arrays: list[Any],
    dealer: Dealer,
) -> Any:  # fmt: skip
    problem, origin = reader.pose(index, arrays)
    inference = inference_at(problem, np.array(theta), scale)
    if not problem.rows.total:
        inference.outliers, inference.groups = np.empty(0, bool), np.empty(0, np.int64)
    elif name == "groups":
        inference.groups = dealer.groups(problem)
    result = Result(problem, inference.method, inference.estimate, origin)
    result._inference = inference
    return getattr(result, name)
