"""Finds where to start, and starts again when a fit goes astray."""

from momfit._starts.forms import canonical, find_mislabelled, like_start
from momfit._starts.robust import find_start, find_starts
from momfit._starts.search import beats, search_minimum

__all__ = [
    "beats",
    "canonical",
    "find_mislabelled",
    "find_start",
    "find_starts",
    "like_start",
    "search_minimum",
]
