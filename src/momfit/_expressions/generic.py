"""A graph of the same form, in which every part has a say at ordinary values.

On any few rows, a step may be off, a branch unused, or a term such as exp(-(x - 656)**2) nil. What
holds of the generic graph on a few rows holds of the real one on all.
"""

import math
from collections.abc import Callable

from momfit._expressions.graph import Node, call, column, constant, topological_order


def _rounded_size(u: Node) -> Node:
    return call("sqrt", 1 + u * u)


def _lopsided(u: Node, shift: float) -> Node:
    return 1 / (2 + call("sin", u + shift))


# Each is smooth and never level, and has no symmetry that the original lacks.
_SMOOTH: dict[str, Callable[..., Node]] = {
    "abs": _rounded_size,
    "sign": lambda u: call("arctan", 0.83 * u),
    "floor": lambda u: _lopsided(u, 0.1),
    "minimum": lambda a, b: 0.5 * (a + b - _rounded_size(a - b)),
    "maximum": lambda a, b: 0.5 * (a + b + _rounded_size(a - b)),
    "lt": lambda a, b: _lopsided(a - b, 0.2),
    "le": lambda a, b: _lopsided(a - b, 0.3),
    "eq": lambda a, b: 1 / (0.37 + _rounded_size(a - b)),
    "ne": lambda a, b: 1 / (0.71 + _rounded_size(a - b)),
    "where": lambda condition, a, b: a * _rounded_size(condition) + b / (2 + condition * condition),
}


def generic_graph(root: Node) -> tuple[Node, int]:
    """The graph, and its number of columns: one for each function of the data alone."""

    def parts(node: Node) -> tuple[Node, ...]:
        # The third operand of a power is derived from the first.
        operands = node.operands[:2] if node.op == "pow" else node.operands
        return operands if node.parameters or node.op == "neg" else ()

    new: dict[Node, Node] = {}
    sizes: dict[float, float] = {}
    n_columns = 0
    for node in topological_order([root], parts):
        if operands := [new[part] for part in parts(node)]:
            smooth = _SMOOTH.get(node.op)
            new[node] = smooth(*operands) if smooth else call(node.op, *operands)
        elif node.columns:
            new[node], n_columns = column(n_columns), n_columns + 1
        elif node.op == "constant" and node.value and not 0.25 <= abs(node.value) <= 4:
            size = sizes.setdefault(abs(node.value), 0.6 + math.sqrt(2) * (len(sizes) + 1) % 1)
            new[node] = constant(math.copysign(size, node.value))
        else:
            new[node] = node
    return new[root], n_columns
