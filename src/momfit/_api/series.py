"""Lays the columns of a call out as series, and leaves out the rows that are missing."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from momfit._inputs.labels import number_labels, order_by
from momfit._inputs.numbers import private_empty
from momfit._kernels.rows import Rows, end_to_end, rectangular
from momfit._typing import Flags, Floats


def single_series(columns: list[Floats], names: list[str], response: int) -> Rows:
    shape = columns[response].shape
    if len(shape) != 1:
        raise ValueError(
            f"{names[response]} has shape {shape}, and must have one axis. "
            "Flatten it with ravel(), or pass several series to fit_many."
        )
    for index, values in enumerate(columns):
        if values.shape != shape:
            if values.ndim:
                raise _mismatch(names[index], values.shape, names[response], shape)
            columns[index] = np.full(shape, values)
    return rectangular(tuple(columns), 1, shape[0])


def stacked_series(columns: list[Floats], names: list[str], response: int) -> Rows:
    """Series along the last axis. A column that is the same for all of them is kept once."""
    shape = columns[response].shape
    if not shape:
        raise ValueError(f"{names[response]} is one number. Pass series of shape (..., T).")
    for index, values in enumerate(columns):
        if values.shape not in (shape, shape[-1:]):
            try:
                # One row is not stretched over many: it is far more likely a transposed array.
                if values.shape[-1:] not in ((), shape[-1:]) and values.shape[:-1] != shape[:-1]:
                    raise ValueError
                whole = np.broadcast_to(values, shape)
            except ValueError:
                raise _mismatch(names[index], values.shape, names[response], shape) from None
            is_shared = math.prod(values.shape[:-1]) == 1
            columns[index] = np.ascontiguousarray(
                np.broadcast_to(values.reshape(-1), shape[-1:]) if is_shared else whole
            )
    return rectangular(tuple(columns), math.prod(shape[:-1]), shape[-1])


def _mismatch(
    name: str, shape: tuple[int, ...], response: str, wanted: tuple[int, ...]
) -> Exception:
    if len(shape) == len(wanted) == 1:
        return ValueError(
            f"{name} has {shape[0]} rows and {response} has {wanted[0]}. Their lengths must match."
        )
    return ValueError(
        f"{name} has shape {shape} and {response} has shape {wanted}. Rows go along the last axis, "
        "and their lengths must match. Several variables go in a mapping, by name."
    )


def labelled_series(rows: Rows, labels: Any) -> tuple[Rows, NDArray[Any]]:
    """Splits one long series by label. Also returns the labels. Rows with none are left out."""
    codes, distinct = number_labels(labels, "by", order="appearance")
    if len(codes) != rows.total:
        if isinstance(labels, list | tuple) and all(isinstance(label, str) for label in labels):
            raise ValueError(
                f"by has {len(codes)} labels for {rows.total} rows. Pass a label for each row, or "
                "the name of one column, not in a list. Join several columns into one first."
            )
        raise _mismatch("by", codes.shape, "the response", (rows.total,))
    codes += 1
    lengths = np.bincount(codes, minlength=len(distinct) + 1)
    columns = rows.columns
    if lengths[0] or (codes[1:] < codes[:-1]).any():
        order = order_by(codes, len(lengths))[lengths[0] :]
        del codes  # to make room
        # In its default mode, take would fill a temporary array first.
        columns = tuple([c.take(order, 0, private_empty(order.shape), "clip") for c in columns])
    return end_to_end(columns, lengths[1:]), distinct


@dataclass(slots=True)
class Dropped:
    rows: Rows  # that remain
    kept: Flags  # for each row before
    is_invalid: Flags  # for each series


def drop_missing(rows: Rows, names: list[str], is_batch: bool) -> Dropped:
    """An infinite value is an error or, in one series of a batch, the end of that series alone."""
    shape = (rows.count, rows.longest) if any(rows.shared) else (rows.total,)
    # A batch of no series has no rows, however long its shared columns are.
    columns = [
        np.broadcast_to(values.reshape(-1)[: rows.longest], shape)
        if values.size != rows.total
        else values.reshape(shape)
        for values in rows.columns
    ]
    kept = columns[0] == columns[0]
    for values in columns[1:]:
        kept &= values == values
    firsts, lengths = rows.spans.T
    ends = firsts + lengths
    is_invalid = np.zeros(rows.count, bool)
    for values, name, is_shared in zip(columns, names, rows.shared, strict=True):
        (infinite,) = (np.isinf(values) & kept).ravel().nonzero()
        if len(infinite):
            if is_shared or not is_batch:
                raise _invalid(name, int(infinite[0]) % shape[-1], len(infinite) // rows.count)
            is_invalid[ends.searchsorted(infinite, side="right")] = True
    if np.count_nonzero(is_invalid):
        kept &= ~is_invalid.repeat(lengths).reshape(shape)
    (gone,) = (~kept).ravel().nonzero()
    losses = gone.searchsorted(ends) - gone.searchsorted(firsts)
    remaining = end_to_end(tuple([values[kept] for values in columns]), lengths - losses)
    return Dropped(remaining, kept.reshape(-1), is_invalid)


def _invalid(name: str, row: int, count: int) -> ValueError:
    if name == "sigma":
        fault = "is not a positive, finite number"
    else:
        fault = "is infinite" if "(" not in name else "is infinite or undefined"
    others = f", and in {count - 1} more" if count > 1 else ""
    return ValueError(
        f"{name} {fault} in row {row} (counting from 0){others}. "
        "Correct it, or make it NaN to leave the row out."
    )
