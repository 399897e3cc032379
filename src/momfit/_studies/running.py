"""Runs a study's batches on threads or an executor, and hands back their results in order."""

import itertools
import pickle
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent import futures
from typing import Any

from momfit._inputs import brief
from momfit._parallel import spread

# Results wait to be taken in order, so only this many are under way at once.
_TASKS_PER_THREAD = 16
_TASKS_PER_EXECUTOR = 1024


def on_threads[Task, Outcome](
    work: Callable[[Task], Outcome], tasks: Iterable[Task], workers: int
) -> Generator[Outcome]:
    remaining = iter(tasks)
    size = 1 if workers == 1 else _TASKS_PER_THREAD * workers
    while wave := list(itertools.islice(remaining, size)):
        yield from _run_wave(work, wave, workers)


def _run_wave[Task, Outcome](
    work: Callable[[Task], Outcome], wave: list[Task], workers: int
) -> list[Outcome]:
    outcomes: dict[int, Outcome] = {}

    def run(index: int) -> None:
        outcomes[index] = work(wave[index])

    spread(run, len(wave), workers)
    return [outcomes[index] for index in range(len(wave))]


def on_executor[Task, Outcome](
    work: Callable[[Task], Outcome], tasks: Iterable[Task], executor: Any
) -> Generator[Outcome]:
    """Closing the iterator cancels what has not begun. The executor itself stays open."""
    _check(executor, work)
    pending: deque[futures.Future[Outcome]] = deque()
    try:
        for task in tasks:
            pending.append(executor.submit(work, task))
            if len(pending) == _TASKS_PER_EXECUTOR:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()


def _check(executor: Any, work: object) -> None:
    if isinstance(executor, type) or not hasattr(executor, "submit"):
        raise TypeError(
            f"executor is {brief(executor)}. Pass a concurrent.futures executor, such as "
            "ProcessPoolExecutor() or a Dask client's get_executor()."
        )
    if isinstance(executor, futures.ProcessPoolExecutor):
        try:
            pickle.dumps(work)
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise TypeError(
                f"executor is a process pool, which cannot be sent this study ({error}). Define "
                "its functions at the top level of a module, or use formulas and scipy.stats "
                "distributions."
            ) from None
