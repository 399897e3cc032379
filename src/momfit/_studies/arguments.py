"""Arguments that several studies take."""

import numbers
from typing import Any

import numpy as np

from momfit._inputs import brief


def read_count(value: Any, argument: str, least: int = 1) -> int:
    is_whole = is_number(value) and float(value).is_integer()
    if not (is_whole and value >= least):
        raise (ValueError if is_number(value) else TypeError)(
            f"{argument} is {brief(value)}. Pass a whole number, {least} or more."
        )
    return int(value)


def read_counts(values: Any, argument: str) -> list[int]:
    """One whole number or several, without repeats."""
    several = isinstance(values, list | tuple | range) or np.ndim(values) == 1
    counts = [read_count(value, argument) for value in (values if several else [values])]
    if not counts:
        raise ValueError(f"{argument} is empty. Pass a whole number, or several.")
    return list(dict.fromkeys(counts))


def is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)
