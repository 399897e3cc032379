"""MOM's groups as series of their own, for what its kernel does not compute."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from momfit._kernels.partition import Partition
from momfit._kernels.rows import end_to_end
from momfit._solvers.pieces import BLOCK_ROWS, cut, is_long
from momfit._solvers.problem import Problem
from momfit._typing import Integers


def groups_of(
    problem: Problem, partition: Partition
) -> Iterator[tuple[Problem, Integers, Integers, Integers]]:
    """Some groups at a time: their series, their labels, and their rows among flat values."""
    most = max(partition.most_groups, 1)
    keys = np.empty(problem.rows.total, np.min_scalar_type(problem.rows.count * most))
    for index, (first, n) in enumerate(np.transpose([problem.offsets, problem.lengths]).tolist()):
        # A series too short to split has no labels, and is one group.
        keys[first : first + n] = labels if len(labels := partition.labels_of(index)) else 0
        keys[first : first + n] += index * most
        del labels
    sizes = np.bincount(keys)
    order, present = keys.argsort(kind="stable"), sizes.nonzero()[0]
    sizes, first = sizes[present], 0
    columns = [*map(problem.column, range(len(problem.rows.columns)))]
    for some in cut(sizes, BLOCK_ROWS) if is_long(problem) else [slice(None)]:
        series, labels = np.divmod(present[some], most)
        places = order[first : (first := first + sizes[some].sum())]
        rows = end_to_end([values[places] for values in columns], sizes[some])
        yield replace(problem.take(series), rows=rows), series, labels, places
