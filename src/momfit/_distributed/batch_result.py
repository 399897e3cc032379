"""The result of `fit_many` on xarray or Dask: the members of a batch, labelled or lazy."""

import dataclasses
import uuid
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from operator import attrgetter
from types import SimpleNamespace
from typing import Any

import numpy as np
lazy import dask
lazy import dask.array as da

from momfit._api.lazy import is_lazy
from momfit._distributed.arguments import (
    Skeleton,
    arrays_in,
    is_labelled,
    map_arrays,
)
from momfit._distributed.layout import Layout
from momfit._extras import import_extra
from momfit._inputs import Table, is_table
from momfit._inputs.libraries import is_from
from momfit._results.batch import BatchResult, table_columns
from momfit._typing import Dataset
lazy from momfit._presenting.text import Summary

_SQUARE = ("parameter", "other_parameter")
_AXES: dict[str, tuple[str, ...]] = {
    "theta": ("parameter",),
    "cov": _SQUARE,
    "sandwich_cov": _SQUARE,
    "group_params": ("group", "parameter"),
}
_SHARED = ("names", "path", "method", "labels")
_COMPUTED = (
    *("params", "stderr", "theta", "cov", "scale", "rss", "mae"),
    *("nobs", "n_dropped", "status", "converged"),
)


class ArrayResult:
    """A `BatchResult` whose members are DataArrays if y was one, and lazy if y was on Dask.

    Members that are computed together, as by `dask.compute` or `compute`, share one fit of each
    block. After `persist`, all do.
    """

    def __init__(
        self, layout: Layout, result: BatchResult, blocks: Any = None, n_groups: int = 0
    ) -> None:
        """With `blocks`, a Dask array of their results, `result` is that of one empty series."""
        self._layout, self._result, self._blocks, self._n_groups = layout, result, blocks, n_groups
        self._computed: dict[str, Any] = {}

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the batch."""
        return self._layout.shape

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *(n for n in dir(BatchResult) if n[0] != "_")})

    def __getattr__(self, name: str) -> Any:
        if name in _SHARED or (name == "plot" and self._blocks is None):
            return getattr(self._result, name)
        if name == "plot":
            raise AttributeError(
                "A fit on Dask has no plot(), which needs the rows in memory. Select some series, "
                "and compute them before fitting."
            )
        if name.startswith("_") or not hasattr(BatchResult, name):
            raise AttributeError(f"A batch result has no attribute {name!r}.")
        if name in self._computed:
            return _map_values(lambda values, _: values.copy(), self._computed[name])
        axes = _AXES.get(name, ())
        coords: dict[Hashable, Any] = {axis: list(self.names) for axis in axes if axis != "group"}
        if name == "group_params" and self._blocks is not None:
            return self._member(partial(_padded_votes, self._n_groups), (), axes, coords)
        return self._member(attrgetter(name), (), axes, coords)

    def conf_int(self, confidence_level: float = 0.95, *, kind: str | None = None) -> Any:
        """As `BatchResult.conf_int`."""
        return self._call("conf_int", {}, confidence_level=confidence_level, kind=kind)

    def derive(self, function: str, confidence_level: float = 0.95) -> Any:
        """As `BatchResult.derive`."""
        return self._call("derive", {}, function=function, confidence_level=confidence_level)

    def test(self, null: Mapping[str, Any], *, calibration: str | None = None) -> Any:
        """As `BatchResult.test`."""
        if not isinstance(null, Mapping):
            return self._result.test(null)
        values = map_arrays(lambda array: self._layout.arranged(array, "null"), dict(null))
        return self._call("test", {"null": values}, calibration=calibration)

    def predict(self, x: Any, *, sigma: Any = None, **options: Any) -> Any:
        """As `BatchResult.predict`. The curves lie along the dimension of `x`, if it has one."""
        if is_table(x):
            origin, model = self._result._origin, self._result._problem.engine.model
            wanted = {*origin.variables, *model.variables, sigma if isinstance(sigma, str) else ""}
            x = {name: x[name] for name in Table(x, "x").names if name in wanted}
        elif isinstance(x, tuple) and not any(map(np.ndim, x)):
            x = list(x)
        dim, coords = self._layout.dim, {}
        for array in filter(is_labelled, arrays_in(x)):
            for dim in (d for d in array.dims if d not in (self._layout.dims or ())):
                coords = {name: c.variable for name, c in array.coords.items() if c.dims == (dim,)}
        if not coords and not is_table(x) and not is_lazy(x) and np.ndim(x) == 1:
            coords = {dim: np.asarray(x)}
        free = self._layout.without_rows()
        points = map_arrays(
            lambda array: free.arranged(array, "x", (dim,)), {"x": x, "sigma": sigma}
        )
        return self._call("predict", points, (dim,), coords, **options)

    def _call(
        self,
        name: str,
        arguments: dict[str, Any],
        axes: tuple[Hashable, ...] = (),
        coords: dict[Hashable, Any] | None = None,
        **options: Any,
    ) -> Any:
        call = partial(_call_method, name, Skeleton(arguments), options)
        return self._member(call, arrays_in(arguments), axes, coords or {})

    def _member(
        self,
        function: Callable[..., Any],
        arrays: Sequence[Any],
        axes: tuple[Hashable, ...],
        coords: dict[Hashable, Any],
    ) -> Any:
        """`function(result, *arrays)` for the whole batch. The arrays have `axes` of their own."""

        def labelled(values: Any, _: object) -> Any:
            n_own = values.ndim - len(self.shape)
            return self._layout.labelled(values, axes[:n_own], coords if n_own else {})

        if self._blocks is None:
            if any(map(is_lazy, arrays)):
                raise TypeError("An argument is on Dask, and the fit is not. Call compute() on it.")
            return _map_values(labelled, function(self._result, *arrays))
        index = tuple(range(len(self.shape)))

        def stand_in(array: Any) -> Any:
            if array.ndim <= len(axes) and not is_lazy(array):
                return array
            own = array.shape[max(array.ndim - len(axes), 0) :] if axes else ()
            return np.ones((1,) * len(index) * (array.ndim > len(axes)) + own)

        example = function(self._result, *map(stand_in, arrays))
        outputs = self._layout.map_blocks(function, [(a, len(axes)) for a in arrays], self._blocks)

        def lazy(values: Any, path: tuple[Any, ...]) -> Any:
            own = dict(enumerate(values.shape[len(index) :], len(index)))
            picked = da.blockwise(
                partial(_pick, path), (*index, *own), outputs, index, new_axes=own,
                name=f"momfit-{uuid.uuid4().hex}", meta=np.empty((0,) * values.ndim, values.dtype),
            )  # fmt: skip
            return labelled(picked, path)

        members = _map_values(lazy, example)
        return dask.compute(members)[0] if self._computed else members

    def compute(self, **options: Any) -> ArrayResult:
        """Fits each block once, and holds the estimates, errors, sums and statuses in memory.

        Other members then come back computed too, but fit the blocks again unless they were
        persisted. `options` are those of `dask.compute`.
        """
        if self._blocks is None or self._computed:
            return self
        computed = ArrayResult(self._layout, self._result, self._blocks, self._n_groups)
        members = {name: getattr(self, name) for name in _COMPUTED}
        computed._computed = dask.compute(members, **options)[0]
        return computed

    def persist(self, **options: Any) -> ArrayResult:
        """Fits the blocks and keeps them, with their rows, in the memory of the workers."""
        if self._blocks is None:
            return self
        # Dask fuses what it persists, and a cluster takes that amiss under a name that it knows.
        blocks = self._layout.map_blocks(lambda block: block, [], self._blocks).persist(**options)
        return ArrayResult(self._layout, self._result, blocks, self._n_groups)

    def to_dataset(self) -> Dataset:
        """The columns of `to_frame` as a Dataset, which is as lazy as the members are."""
        xarray = import_extra("xarray", "dask", "to_dataset()")
        taken = [*(self._layout.dims or ()), *(self._layout.without_rows().coords or ())]
        columns = table_columns(self, [(name, None) for name in dict.fromkeys(taken)])
        columns = {name: values for name, values in columns.items() if values is not None}
        if self._layout.dims is None:
            dims = [f"dim_{axis}" for axis in range(len(self.shape))]
            columns = {name: (dims, values) for name, values in columns.items()}
        dataset: Dataset = xarray.Dataset(columns)
        return dataset

    def to_frame(self) -> Any:
        """A pandas table with a row for each series, indexed by its labels. It is computed now."""
        dataset = self.to_dataset().compute()
        if not self.shape:
            dataset = dataset.expand_dims("series")
        return dataset.to_dataframe(self._layout.dims or None)

    def to_dict(self) -> dict[str, Any]:
        """As `BatchResult.to_dict`. It is computed now."""
        return BatchResult.to_dict(self._in_memory())

    def summary(self) -> Summary:
        """As `BatchResult.summary`. It is computed now."""
        return BatchResult.summary(self._in_memory())

    def _in_memory(self) -> Any:
        """What those two read of a batch, in NumPy arrays."""
        computed, result, layout = self.compute(), self._result, self._layout
        members = {name: getattr(computed, name) for name in _COMPUTED}
        members = _map_values(lambda values, _: np.asarray(values), members)
        members |= {name: getattr(result, name) for name in (*_SHARED, "_origin", "_problem")}
        if layout.dims is not None and len(layout.dims) == 1:
            members["labels"] = layout.coords[layout.dims[0]].values
        return SimpleNamespace(shape=self.shape, **members)

    def __repr__(self) -> str:
        if self._blocks is None:
            state = repr(self._result).rpartition(": ")[2].removesuffix(">")
        else:
            state = f"{'computed' if self._computed else 'lazy'}, {self._blocks.npartitions} blocks"
        sizes = dict(zip(self._layout.dims or (), self.shape, strict=False)) or self.shape
        return f"<momfit.ArrayResult of {self.method!r}, shape {sizes}: {state}>"


def _call_method(
    name: str, skeleton: Skeleton, options: dict[str, Any], result: BatchResult, *arrays: Any
) -> Any:
    return getattr(result, name)(**skeleton.filled(arrays), **options)


def _padded_votes(n_groups: int, result: BatchResult) -> Any:
    """A block whose series all miss rows may have fewer groups than the others."""
    votes = result.group_params
    if votes.shape[-2] > n_groups:
        raise ValueError("group_params needs labels that are in memory and shared by all series.")
    padded = np.full((*result.shape, n_groups, len(result.names)), np.nan)
    padded[..., : votes.shape[-2], :] = votes
    return padded


def _map_values(function: Callable[..., Any], member: Any, path: tuple[Any, ...] = ()) -> Any:
    """Rebuilds a member around `function` of each of its arrays and the path to that."""
    if isinstance(member, dict):
        return {key: _map_values(function, part, (*path, key)) for key, part in member.items()}
    if isinstance(member, tuple):
        return tuple([_map_values(function, part, (*path, i)) for i, part in enumerate(member)])
    if dataclasses.is_dataclass(member) and not isinstance(member, type):
        return dataclasses.replace(member, **_map_values(function, vars(member), path))
    if isinstance(member, np.ndarray | np.generic) or is_from(member, "xarray", "DataArray"):
        return function(member, path)
    return member


def _pick(path: tuple[Any, ...], member: Any) -> Any:
    for key in path:
        member = (vars(member) if dataclasses.is_dataclass(member) else member)[key]
    return member
