"""Notices the arguments that belong to `_distributed`, without importing it or its libraries."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

_PLAIN = frozenset({type(None), np.ndarray, str, float, int})
_MOST_VARIABLES = 16


def is_lazy(value: Any) -> bool:
    """Whether it is a Dask collection, or an xarray object that holds one."""
    kind = type(value)
    if not hasattr(kind, "__dask_graph__"):
        return False
    # A frame would build its whole graph to answer.
    return not kind.__module__.startswith("xarray") or value.__dask_graph__() is not None


def holds(is_wanted: Callable[[Any], bool], values: Iterable[Any]) -> bool:
    """Whether any of the values is wanted, or a mapping or tuple of arrays with one that is."""
    for value in values:
        kind = type(value)
        if kind in _PLAIN:
            continue
        if kind is tuple or kind is list:
            # A long one holds rows or series, which are converted one by one and refused if lazy.
            if len(value) <= _MOST_VARIABLES and holds(is_wanted, value):
                return True
        elif is_wanted(value) or (_is_plain_mapping(value) and holds(is_wanted, value.values())):
            return True
    return False


def _is_plain_mapping(value: Any) -> bool:
    """A Dataset answers for itself, and an npz file would read every array that it holds."""
    return isinstance(value, Mapping) and not type(value).__module__.startswith(("xarray", "numpy"))
