"""Pieces of error messages."""

import reprlib
from collections.abc import Sequence
lazy import difflib

import numpy as np

_LONGEST = 100
_abbreviator = reprlib.Repr()
_abbreviator.maxlevel = 2
_abbreviator.maxstring = _abbreviator.maxother = 60


def brief(value: object) -> str:
    """Return a repr of `value` that fits on one line of an error message."""
    if isinstance(value, np.generic) and value.dtype.kind in "biufcSU":
        value = value.item()
    try:
        text = _abbreviator.repr(value)
    except ValueError:  # Python refuses to print an integer of thousands of digits.
        return f"<a huge {type(value).__name__}>"
    text = " ".join(line.strip() for line in text.splitlines())
    return text if len(text) <= _LONGEST else text[: _LONGEST - 3] + "..."


def suggest_column(column: object, names: Sequence[str]) -> str:
    """Return a sentence that leads from a mistaken column name to the ones that exist."""
    if not names:
        return "It has no columns named by strings."
    spellings = {name.strip().casefold(): name for name in names}
    close = difflib.get_close_matches(str(column).casefold(), spellings)
    if close:
        return f"Did you mean {' or '.join(brief(spellings[name]) for name in close)}?"
    return f"Its columns are {brief(list(names))}."
