"""Finds the relabellings of a model's parameters that leave its curve unchanged."""

import itertools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from momfit._expressions import Node, compile_program
from momfit._expressions.generic import generic_graph
from momfit._expressions.graph import topological_order
from momfit._kernels.machine import Tape
from momfit._kernels.rows import rectangular
from momfit._typing import Floats, Integers

# Up to this many parameters, any two pairs may be exchanged. Beyond it, only whole terms.
_EXHAUSTIVE = 6
_MOST_CANDIDATES = 5_000


def graph_symmetries(node: Node, k: int) -> Integers:
    """The symmetries of a graph, which hold on any data."""
    generic, n_columns = generic_graph(node)
    tape = Tape(compile_program([generic], k, n_columns))
    n_rows = 12
    columns = ordinary_columns(n_columns, n_rows)

    def curves(thetas: Floats) -> Floats:
        rows = rectangular(columns, len(thetas), n_rows)
        return tape.evaluate(rows, thetas).reshape(-1, n_rows)

    return find_symmetries(curves, ordinary_point(k), _terms(node))


def find_symmetries(
    curves: Callable[[Floats], Floats],
    point: Floats,
    terms: Sequence[tuple[int, ...]] = (),
    screen: Callable[[Floats], Floats] | None = None,
) -> Integers:
    """Rows of signed positions from 1, such as [1, 2, -3] for a third parameter of either sign.

    `curves` maps (n, k) parameters to n curves. `terms` lists the parameters of each summand.
    `screen` is a cheaper `curves`, which only rules candidates out.
    """
    k = len(point)
    candidates = dict.fromkeys(itertools.islice(_candidates(k, terms), _MOST_CANDIDATES))
    maps = np.array(list(candidates), np.int64).reshape(-1, k)

    def with_images(theta: Floats) -> Floats:
        return np.vstack([theta, np.sign(maps) * theta[np.abs(maps) - 1]])

    if screen is not None:
        values = screen(with_images(point))
        slack = 1e-9 * np.abs(values[0]).max(initial=0, where=np.isfinite(values[0]))
        maps = maps[~(np.abs(values[1:] - values[0]) > slack).any(axis=1)]
    # Two points, since at one of them a branch of the model may be switched off.
    for theta in (point, point * (0.6 + _irregular(k, 0.7))):
        if not len(maps):
            return maps
        values = curves(with_images(theta))
        rows = np.isfinite(values[0])
        reference, images = values[0, rows], values[1:, rows]
        if not rows.any() or not np.ptp(reference):
            return maps[:0]
        maps = maps[(np.abs(images - reference) <= 1e-11 * np.abs(reference).max()).all(axis=1)]
    # A parameter with no say here would seem to have every symmetry.
    for i in range(k):
        if (is_moved := maps[:, i] != i + 1).any():
            pair = np.array([point, point * (1 - 0.03 * (np.arange(k) == i))])
            if not any(_differ(*f(pair)) for f in (screen, curves) if f is not None):
                maps = maps[~is_moved]
    return _generators(maps)


def _differ(first: Floats, second: Floats) -> bool:
    rows = np.isfinite(first) & np.isfinite(second)
    first, second = first[rows], second[rows]
    return bool(np.abs(first - second).max(initial=0) > 1e-8 * np.abs(first).max(initial=0))


def ordinary_point(k: int) -> Floats:
    return 0.5 + _irregular(k, 0.1)


def ordinary_columns(count: int, n_rows: int) -> tuple[Floats, ...]:
    # Squared, so that no column is another one shifted.
    return tuple(0.4 + _irregular(count * n_rows, 0.3).reshape(count, n_rows) ** 2)


def _irregular(count: int, offset: float) -> Floats:
    return (offset + np.arange(1, count + 1) * 0.6180339887498949) % 1


def _candidates(k: int, terms: Sequence[tuple[int, ...]]) -> Iterator[tuple[int, ...]]:
    def mapping(
        swaps: Sequence[tuple[int, int]] = (), flips: Sequence[int] = ()
    ) -> tuple[int, ...]:
        positions = list(range(1, k + 1))
        for i, j in swaps:
            positions[i], positions[j] = j + 1, i + 1
        for i in flips:
            positions[i] = -positions[i]
        return tuple(positions)

    for i in range(k):
        yield mapping(flips=[i])
    for first, second in itertools.combinations(terms, 2):
        own = [i for i in first if i not in second], [i for i in second if i not in first]
        if 0 < len(own[0]) == len(own[1]) <= 4:
            for partner in itertools.permutations(own[1]):
                yield mapping(list(zip(own[0], partner, strict=True)))
    pairs = list(itertools.combinations(range(k), 2))
    for pair in pairs:
        yield mapping(flips=pair)
        yield mapping([pair])
    if k > _EXHAUSTIVE:
        return
    for triple in itertools.combinations(range(k), 3):
        yield mapping(flips=triple)
    for pair in pairs:
        yield from (mapping([pair], [i]) for i in range(k) if i not in pair)
    for count in (2, 3):
        for swaps in itertools.combinations(pairs, count):
            if len({i for pair in swaps for i in pair}) == 2 * count:
                yield mapping(swaps)


def _generators(maps: Integers) -> Integers:
    """Leaves out the maps that only combine smaller ones."""
    moved = maps != np.arange(1, maps.shape[1] + 1)
    kept: list[int] = []
    for index in np.argsort(moved.sum(axis=1), kind="stable"):
        if not any((maps[other] == maps[index])[moved[other]].all() for other in kept):
            kept.append(index)
    return maps[kept]


def _terms(node: Node) -> list[tuple[int, ...]]:
    """The parameters of each summand, of every sum in the graph."""
    masks = {
        operand.parameters: None
        for parent in topological_order([node])
        if parent.op in ("add", "sub")
        for operand in parent.operands
        if 1 < operand.parameters.bit_count() <= 6
    }
    return [tuple(i for i in range(mask.bit_length()) if mask >> i & 1) for mask in masks]
