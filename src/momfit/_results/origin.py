"""How the rows and series of a problem relate to what the caller passed."""

from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from momfit._typing import Flags, Integers


@dataclass(slots=True)
class Origin:
    response: str
    variables: tuple[str, ...]  # the caller's names for them
    n_rows: int  # along the last axis of the response
    shape: tuple[int, ...] | None = None  # of a batch
    by: str | None = None
    labels: NDArray[Any] | None = None  # of the series under `by`
    keys: Any = None  # those, or the index of a wide frame: what a pandas Series is matched to
    # These three are set when any row was left out.
    spans: Integers | None = None  # of the series before that
    kept: Flags | None = None
    is_invalid: Flags | None = None
