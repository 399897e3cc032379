"""One long series on Dask, as partitions that each hold the same rows of every column."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import dask
import numpy as np

from momfit._api.lazy import is_lazy
from momfit._api.posing import pose
from momfit._distributed.arguments import Skeleton, arrays_in, is_labelled, is_lazy_frame
from momfit._estimators import MOM
from momfit._inputs import Table
from momfit._inputs.libraries import to_numpy
from momfit._results.origin import Origin
from momfit._solvers.problem import Problem

_MERGED_AT_ONCE = 8


class Reader:
    """Turns one partition's arrays into a problem, where they are."""

    def __init__(
        self, model: Any, rows: dict[str, Any], parameters: dict[str, Any], column: str | None
    ) -> None:
        """`rows` holds x, y, data, sigma and groups. `column` names the groups, in their place."""
        self._model, self._skeleton, self._parameters = model, Skeleton(rows), parameters
        self._column = column

    def labels(self, arrays: list[Any]) -> Any:
        rows = self._skeleton.filled(arrays)
        if self._column is None:
            return rows["groups"]
        return Table(rows["x"] if rows["data"] is None else rows["data"]).column(self._column)

    def pose(self, index: int, arrays: list[Any]) -> tuple[Problem, Origin]:
        """Labels, if any, come after the engine's columns, numbered within this partition."""
        rows, given = self._skeleton.filled(arrays), self._parameters
        try:
            problem, origin = pose(
                MOM(self.labels(arrays)), self._model, rows["x"], rows["y"], rows["data"],
                given["start"], given["bounds"], given["fixed"], rows["sigma"], 0, 1, False,
            )  # fmt: skip
        except ValueError as error:
            if "row" not in str(error):
                raise
            raise ValueError(f"In partition {index}: {error}") from None
        if problem.engine.path != "compiled":
            raise ValueError(
                "The model is a function that could not be traced, and so may mix rows that lie "
                "in different partitions. Write it as a formula, or with NumPy's ufuncs alone."
            )
        return problem, origin


class Partitions:
    """Nothing is kept between passes, so a worker that is lost takes no state with it."""

    def __init__(self, reader: Reader, rows: dict[str, Any]) -> None:
        self.reader = reader
        self._arrays = _cut(arrays_in(rows))

    def map(self, task: Callable[..., Any], extras: list[Any] | None = None) -> list[Any]:
        """`task(reader, index, arrays, extra)` of each partition, delayed."""
        reader, delayed = dask.delayed(self.reader, traverse=False), dask.delayed(task)
        return [
            delayed(reader, index, list(arrays), None if extras is None else extras[index])
            for index, arrays in enumerate(self._arrays)
        ]

    def reduce[Part](
        self,
        task: Callable[..., Part],
        merge: Callable[[list[Part]], Part],
        extras: list[Any] | None = None,
    ) -> Part:
        """Runs one pass. The order of merging is fixed, so the result does not depend on timing."""
        parts = self.map(task, extras)
        while len(parts) > 1:
            firsts = range(0, len(parts), _MERGED_AT_ONCE)
            parts = [dask.delayed(merge)(parts[i : i + _MERGED_AT_ONCE]) for i in firsts]
        return parts[0].compute()


def _cut(arrays: list[Any]) -> list[tuple[Any, ...]]:
    """For each partition, its piece of each array."""
    arrays = [array.data if is_labelled(array) else array for array in arrays]
    frames = [i for i, array in enumerate(arrays) if is_lazy_frame(array)]
    # Optimised one by one, columns of the same frame could be partitioned differently.
    pieces = {i: arrays[i].to_delayed(optimize_graph=len(frames) == 1) for i in frames}
    if len({len(parts) for parts in pieces.values()}) > 1:
        raise ValueError("The Dask columns differ in their partitions. Pass one frame as data.")
    others = {i: _sized(array) for i, array in enumerate(arrays) if i not in pieces}
    if any(array.ndim for array in others.values()):
        if frames:
            lengths = dask.compute(*map(dask.delayed(len), pieces[frames[0]]))
        else:
            lengths = max((a.chunks[-1] for a in others.values() if is_lazy(a) and a.ndim), key=len)
        pieces |= {i: _pieces(array, lengths) for i, array in others.items() if array.ndim}
    count = len(next(iter(pieces.values())))
    columns = [pieces[i] if i in pieces else [others[i]] * count for i in range(len(arrays))]
    return list(zip(*columns, strict=True))


def _sized(array: Any) -> Any:
    if not is_lazy(array):
        return np.array(array, object) if isinstance(array, list) else to_numpy(array)
    return array.copy().compute_chunk_sizes() if np.isnan(array.shape).any() else array


def _pieces(array: Any, lengths: tuple[int, ...]) -> list[Any]:
    if array.shape[-1] != sum(lengths):
        raise ValueError(
            f"One array has shape {array.shape}, and another has {sum(lengths)} rows. Rows go "
            "along the last axis, and their lengths must match."
        )
    if is_lazy(array):
        whole = array.rechunk((*[-1] * (array.ndim - 1), tuple(lengths)))
        # Without optimising, a chunk that several arrays come from is made once.
        return list(whole.to_delayed(optimize_graph=False).ravel())
    return [array[..., first:end] for first, end in pairwise(np.cumsum([0, *lengths]))]
