"""A line on standard error that shows how far some long work has come."""

import sys
import threading
import time
from types import TracebackType

_REDRAW_SECONDS = 0.1
_LOG_SECONDS = 5.0  # between lines, when they go to a file and cannot be redrawn


class Progress:
    """Use it as a context. Any thread may call `advance`."""

    def __init__(self, label: str, total: int, is_shown: bool) -> None:
        self._label, self._total, self._is_shown = label, total, is_shown
        self._done = 0
        self._began = self._last_shown = time.monotonic()
        self._lock = threading.Lock()
        self._redraws = is_shown and (sys.stderr.isatty() or "ipykernel" in sys.modules)

    def __enter__(self) -> Progress:
        return self

    def advance(self, count: int) -> None:
        with self._lock:
            self._done += count
            wait = _REDRAW_SECONDS if self._redraws else _LOG_SECONDS
            if self._done < self._total and time.monotonic() - self._last_shown > wait:
                self._show("" if self._redraws else "\n")

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._show("\n")

    def _show(self, end: str) -> None:
        if self._is_shown:
            self._last_shown = time.monotonic()
            share = self._done / self._total if self._total else 1
            line = (
                f"{self._label}: {self._done:,} of {self._total:,} ({share:.0%}) "
                f"in {self._last_shown - self._began:.1f} s"
            )
            print("\r" * self._redraws + line, end=end, file=sys.stderr, flush=True)
