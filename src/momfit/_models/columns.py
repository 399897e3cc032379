"""Formulas in the columns of a table, with no parameters."""

import numpy as np

from momfit._inputs.numbers import private_empty
from momfit._kernels.machine import Tape
from momfit._kernels.rows import rectangular
from momfit._typing import Floats


def evaluate_columns(tape: Tape, columns: list[Floats]) -> Floats:
    """A function of columns: NaN where one is missing, and infinite outside its domain."""
    shape = max((values.shape for values in columns), key=len)
    if any(values.shape != shape[len(shape) - values.ndim :] for values in columns):
        sizes = " and ".join(str(values.shape) for values in columns)
        raise ValueError(f"Columns of shapes {sizes} are combined. Give them the same rows.")
    flat = tuple([np.ascontiguousarray(np.broadcast_to(c, shape)).ravel() for c in columns])
    shaped = private_empty(shape)
    result = shaped.reshape(-1)
    result[:] = tape.evaluate(rectangular(flat, 1, result.size), np.empty(0))[0]
    result[np.isnan(result)] = np.inf
    for values in flat:
        result[np.isinf(values)] = np.inf
    for values in flat:
        result[np.isnan(values)] = np.nan
    return shaped
