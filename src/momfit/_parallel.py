"""Work spread over threads that live for one call, so that a fork finds none to wait for."""

import itertools
import operator
import os
import threading
from collections.abc import Callable

_this_thread = threading.local()


class _CancelledError(Exception):
    """Ends a task whose sibling failed. It never reaches the caller."""


def count_workers(workers: int) -> int:
    """The number of threads that `workers` asks for: -1 is every core, -2 all but one."""
    try:
        asked = operator.index(workers)
    except TypeError:
        raise TypeError(f"workers must be an integer, not {type(workers).__name__}.") from None
    if asked > 0:
        return asked
    count = (os.process_cpu_count() or 1) + 1 + asked
    if asked == 0 or count < 1:
        raise ValueError(f"workers is {asked}. Pass a number of threads, or -1 for every core.")
    return count


def raise_if_cancelled() -> None:
    """Called from long kernels, since only the main thread hears Ctrl-C."""
    if getattr(_this_thread, "failures", None):
        raise _CancelledError


def spread(task: Callable[[int], object], count: int, workers: int) -> None:
    """Runs `task(0)` to `task(count - 1)`. The first exception stops them all and is raised."""
    tickets = itertools.count()
    failures: list[BaseException] = []

    def work() -> None:
        outer = getattr(_this_thread, "failures", None)
        _this_thread.failures = failures
        try:
            while not failures and (index := next(tickets)) < count:
                task(index)
        except BaseException as failure:
            failures.append(failure)
        finally:
            _this_thread.failures = outer

    threads = [threading.Thread(target=work) for _ in range(min(workers, count) - 1)]
    try:
        for thread in threads:
            thread.start()
        work()
        for thread in threads:
            thread.join()
    except BaseException as failure:
        # The threads may be using memory that the caller frees on its way out.
        failures.insert(0, failure)
        for thread in threads:
            if thread.ident is not None:
                thread.join()
    if failures:
        raise failures[0]
