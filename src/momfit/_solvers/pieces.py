"""Work that needs arrays by row, done a part at a time so that they stay small and in cache.

A piece is a few whole series. A block is a piece too, or a stretch of the rows of one long series.
`work(part, index)` gets either as a problem, with the places of its series in the batch, and runs
with NumPy's warnings off. A problem that needs no cutting is passed as itself.
"""

from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from momfit._kernels.rows import rectangular
from momfit._parallel import spread
from momfit._solvers.problem import Problem
from momfit._typing import Flags, Floats, Integers

BLOCK_ROWS = 32_768
# A series counts as this many rows at least, so that a thousand values for each stay small too.
_FEWEST_ROWS = 32

type Work[Value] = Callable[[Problem, Integers], Value]


def cut(sizes: Integers, most: float, is_alone: Flags | bool = False) -> list[slice]:
    """Runs of neighbours whose sizes add up to about `most`. A larger one is a run of its own."""
    if not len(sizes):
        return [slice(0, 0)]
    before = sizes.cumsum() - sizes
    (alone,) = (is_alone | (sizes > most)).nonzero()
    full = before.searchsorted(most * np.arange(before[-1] // most + 1))
    cuts = {*full.tolist(), *alone.tolist(), *(alone + 1).tolist(), len(sizes)}
    return [slice(*ends) for ends in pairwise(sorted(cuts))]


def in_pieces(problem: Problem, work: Work[Floats]) -> Floats:
    """Stacks what `work` gives for each series, seeing all of its rows at once."""
    return _joined(_run(problem, lambda part, index, _: work(part, index), splits=False))


def in_blocks[Value](problem: Problem, work: Work[Value]) -> list[Value]:
    """What `work` gives for each block, in order. A series' own length decides its blocks."""
    return _run(problem, lambda part, index, _: work(part, index), is_long(problem))


def sum_in_blocks(
    problem: Problem, work: Work[Floats], add: Callable[[Floats, Floats], Floats] = np.add
) -> Floats:
    """Adds up what `work` gives for each series. `add` may also be `np.maximum` or its like."""
    sums: list[Floats] = []
    before: Integers = np.empty(0, np.int64)
    for index, values in in_blocks(problem, lambda part, index: (index, work(part, index))):
        is_continued = len(before) and before[0] == index[0]
        sums.append(add(sums.pop(), values) if is_continued else values)
        before = index
    return _joined(sums)


def total_in_blocks(problem: Problem, work: Work[NDArray[Any]]) -> Floats:
    """Sums within each series the flat (..., rows) values that `work` gives, to (..., count)."""
    return sum_in_blocks(problem, lambda part, index: part.totals(work(part, index)).T).T


def rows_in_blocks(problem: Problem, work: Work[NDArray[Any]], kind: type = float) -> NDArray[Any]:
    """Joins the flat values that `work` gives for each row, in a new array."""
    flat: NDArray[Any] = np.empty(problem.rows.total, kind)

    def fill(part: Problem, index: Integers, first: int) -> None:
        flat[first : first + part.rows.total] = work(part, index)

    _run(problem, fill, is_long(problem))
    return flat


def is_long(problem: Problem) -> bool:
    """Whether some series has several blocks. An untraced function would run in full for each."""
    return problem.rows.longest > BLOCK_ROWS and problem.engine.path == "compiled"


def _joined(arrays: list[Floats]) -> Floats:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


@np.errstate(all="ignore")
def _run[Value](
    problem: Problem, work: Callable[[Problem, Integers, int], Value], splits: bool
) -> list[Value]:
    """`work` is also told where its rows begin among flat values."""
    rows, series = problem.rows, np.arange(problem.rows.count)
    if not splits and (rows.count < 2 or rows.total + _FEWEST_ROWS * rows.count <= BLOCK_ROWS):
        return [work(problem, series, 0)]
    lengths, offsets, serial = problem.lengths, problem.offsets, replace(problem, workers=1)
    tasks = [
        (piece, first)
        for piece in cut(np.maximum(lengths, _FEWEST_ROWS), BLOCK_ROWS)
        for first in range(0, max(lengths[piece.start] * splits, 1), BLOCK_ROWS)
    ]
    results: dict[int, Value] = {}

    @np.errstate(all="ignore")
    def run(task: int) -> None:
        piece, first = tasks[task]
        part = serial.take(piece)
        if splits and is_long(part):
            part = _stretch(part, first)
        results[task] = work(part, series[piece], offsets[piece.start] + first)

    spread(run, len(tasks), problem.workers)
    return [results[task] for task in range(len(tasks))]


def _stretch(problem: Problem, first: int) -> Problem:
    """The block of one series that begins at that row."""
    rows = problem.rows
    begin, length = rows.spans[0].tolist()
    length = min(length - first, BLOCK_ROWS)
    columns = [
        values.reshape(-1)[first if is_shared else begin + first :][:length]
        for values, is_shared in zip(rows.columns, rows.shared, strict=True)
    ]
    return replace(problem, rows=rectangular(tuple(columns), 1, length))
