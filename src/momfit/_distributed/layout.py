"""Lines up the arrays of a batch: by the names of their dimensions, and in common blocks."""

import math
import uuid
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
lazy import dask.array as da
lazy from dask.array.core import normalize_chunks

from momfit._api.lazy import is_lazy
from momfit._distributed.arguments import is_labelled, is_lazy_frame
from momfit._extras import import_extra
from momfit._inputs import as_numbers, brief
from momfit._inputs.libraries import is_indexed

_SMALL_BLOCK = 2**20  # bytes


@dataclass(frozen=True)
class Layout:
    """The batch's axes. `dims` and `coords` are set for xarray, and `chunks` for Dask."""

    shape: tuple[int, ...]
    dims: tuple[Hashable, ...] | None
    coords: Any
    dim: Hashable  # along which the rows lie
    chunks: tuple[tuple[int, ...], ...] | None

    def arranged(self, array: Any, name: str, along: tuple[Hashable, ...] = ()) -> Any:
        """A NumPy or Dask array with the batch's axes and then those `along`, or only the last."""
        labels = self.coords.indexes.get(self.dims[-1]) if self.dims else None
        if self.dims and not along and is_indexed(array, labels, name):
            array = array.rename_axis(self.dims[-1]) if array.index.names == [None] else array
            array = array.to_xarray()
        if is_labelled(array):
            array = self._by_name(array, name, along)
        array = _as_array(array, name)
        if array.ndim <= len(along) and not is_lazy(array):
            return array
        leading = array.shape[: array.ndim - len(along)] if array.ndim >= len(along) else ()
        if len(leading) > len(self.shape) or any(
            size not in (1, wanted)
            for size, wanted in zip(leading[::-1], self.shape[::-1], strict=False)
        ):
            raise ValueError(
                f"{name} has shape {array.shape}, and the batch has shape {self.shape}. "
                + ("Rows go along the last axis." if along else "Pass one value for each series.")
            )
        return array

    def _by_name(self, array: Any, name: str, along: tuple[Hashable, ...]) -> Any:
        if self.dims is None:
            return array.data
        order = (*self.dims, *along)
        if extra := [dim for dim in array.dims if dim not in order]:
            raise ValueError(
                f"{name} has the dimension {brief(extra[0])}, and may have only "
                f"{brief(list(order))}. Rename it, or select along it."
            )
        for dim in array.indexes:
            if dim in array.dims and dim in self.coords.indexes:
                array = _in_order(array, name, dim, self.coords.indexes[dim])
        is_shared = not set(array.dims) & set(self.dims)
        return array.variable.set_dims(along if is_shared and array.ndim else order).data

    def without_rows(self) -> Layout:
        """The same batch, for arrays of other rows than those fitted."""
        if self.dims is None:
            return self
        coords = self.coords.to_dataset().drop_dims(self.dim, errors="ignore").coords
        return replace(self, coords=coords)

    def map_blocks(
        self, function: Callable[..., Any], arrays: Sequence[tuple[Any, int]], *blocks: Any
    ) -> Any:
        """What `function` gives for each block of the batch, as a Dask array of objects.

        It takes one each of `blocks`, which are earlier results of this, then a part of each of
        `arrays`. Those come with the number of their axes that are not the batch's.
        """
        assert self.chunks is not None
        index = tuple(range(len(self.shape)))
        pairs: list[Any] = [part for earlier in blocks for part in (earlier, index)]
        for place, (array, n_own) in enumerate(arrays):
            n_own = min(n_own, array.ndim)
            is_shared = array.ndim == n_own
            if is_shared and not is_lazy(array):
                pairs += [array, None]
                continue
            own = array.shape[array.ndim - n_own :]
            chunks = (*(() if is_shared else self.chunks), *((size,) for size in own))
            if not is_lazy(array):
                # Dask would hash it for a name. The copy keeps later changes out of the fit.
                array = as_numbers(array, "An array").copy()
                whole = array if is_shared else np.broadcast_to(array, self.shape + own)
                array = da.from_array(whole, chunks, name=False)
            elif not is_shared:
                array = da.broadcast_to(array, self.shape + own)
            pairs += [array.rechunk(chunks), (*(() if is_shared else index), *[-1 - place] * n_own)]
        return da.blockwise(
            function, index, *pairs, name=f"momfit-{uuid.uuid4().hex}", concatenate=True,
            align_arrays=False, meta=np.empty((0,) * len(index), object),
        )  # fmt: skip

    def labelled(self, values: Any, dims: Sequence[Hashable], coords: dict[Hashable, Any]) -> Any:
        """Values with the batch's axes and then `dims`, as a DataArray if the input was one."""
        if self.dims is None:
            return values
        xarray = import_extra("xarray", "dask", "A labelled result")
        if taken := [dim for dim in dims if dim in self.dims]:
            raise ValueError(f"The result needs a dimension {brief(taken[0])}. Rename the data's.")
        array = xarray.DataArray(values, dims=(*self.dims, *dims)).rename(None)
        return array.assign_coords(self.without_rows().coords).assign_coords(coords)


def _as_array(array: Any, name: str) -> Any:
    if is_lazy_frame(array):
        raise TypeError(
            f"{name} is a Dask frame or column, and fit_many needs arrays. "
            "Convert its columns with to_dask_array(lengths=True)."
        )
    if not is_lazy(array):
        return array if isinstance(array, np.ndarray) else as_numbers(array, name)
    if np.isnan(array.shape).any():
        raise ValueError(f"{name} has chunks of unknown size. Call compute_chunk_sizes() on it.")
    return array


def _in_order(array: Any, name: str, dim: Hashable, index: Any) -> Any:
    own = array.indexes[dim]
    if own.equals(index):
        return array
    if own.is_unique and len(own) == len(index) and own.isin(index).all() and index.is_unique:
        return array.sel({dim: index})
    raise ValueError(
        f"{name} and the response have different labels along {brief(dim)}. "
        "Give them the same, as with xarray.align."
    )


def find_layout(response: Any, others: Sequence[Any], dim: Hashable | None) -> Layout:
    """`others` are the call's other arrays, the model's variables first."""
    dims = coords = None
    if is_labelled(response):
        if dim is None:
            own = (a.dims[0] for a in others if is_labelled(a) and a.ndim == 1)
            dim = next(own, response.dims[-1] if response.ndim else None)
        if dim not in response.dims:
            raise ValueError(
                f"The rows lie along {brief(dim)}, and the response has the dimensions "
                f"{brief(list(response.dims))}. Pass one of them as dim."
            )
        response = response.transpose(..., dim)
        dims, coords, response = response.dims[:-1], response.coords, response.data
    elif dim is not None:
        raise TypeError(f"dim is {brief(dim)}, but the response is not a DataArray. Omit dim.")
    response = _as_array(response, "The response")
    if not response.ndim:
        raise ValueError("The response is one number. Pass series of shape (..., T).")
    shape, whole = response.shape[:-1], ("auto",) * (response.ndim - 1) + (-1,)
    chunks = None
    if is_lazy(response):
        if len(response.chunks[-1]) > 1:
            # A block must hold whole series, and should not grow for that.
            size = max(math.prod(response.chunksize) * response.itemsize, _SMALL_BLOCK)
            response = response.rechunk(whole, block_size_limit=size)
        chunks = response.chunks[:-1]
    elif any(map(is_lazy, others)):
        chunks = normalize_chunks(whole, response.shape, dtype=float)[:-1]
    return Layout(shape, dims, coords, dim, chunks)
