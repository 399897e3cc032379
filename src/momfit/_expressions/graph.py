"""Expressions as a graph in which equal subexpressions are one object.

Every rewrite made here gives the value that NumPy would, up to the sign of a zero, except that
powers may differ in the last digits. Nothing recurses over a graph, so depth is no concern.
"""

import math
import os
import threading
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NoReturn
from weakref import WeakValueDictionary

import numpy as np

COMPARISONS = frozenset({"lt", "le", "eq", "ne"})

# Beyond this, repeated multiplication is neither faster nor more accurate than `pow`.
_LARGEST_EXPANDED_POWER = 16


def _chain(*factors: float) -> float:
    product = math.prod(factors)
    return 0.0 if math.isnan(product) else product


_NUMPY_UNARY = (
    "abs sign floor sqrt cbrt exp expm1 log log1p log2 log10 sin cos tan arcsin arccos arctan "
    "sinh cosh tanh arcsinh arccosh arctanh"
)

# Each operation's number of operands, and its value on constants.
OPERATIONS: dict[str, tuple[int, Callable[..., Any]]] = {
    **{name: (1, getattr(np, name)) for name in _NUMPY_UNARY.split()},
    "neg": (1, np.negative),
    "erf": (1, math.erf),
    "erfc": (1, math.erfc),
    "add": (2, np.add),
    "sub": (2, np.subtract),
    "mul": (2, np.multiply),
    "div": (2, np.divide),
    "pow": (2, np.power),
    "arctan2": (2, np.arctan2),
    "minimum": (2, np.minimum),
    "maximum": (2, np.maximum),
    "lt": (2, np.less),
    "le": (2, np.less_equal),
    "eq": (2, np.equal),
    "ne": (2, np.not_equal),
    "where": (3, np.where),
    "chain": (2, _chain),
    "chain3": (3, _chain),
}


def _operator(name: str, *, swap: bool = False) -> Callable[[Node, Node | float], Node]:
    if swap:
        return lambda self, other: call(name, other, self)
    return lambda self, other: call(name, self, other)


class Node:
    """An immutable expression. Build one with `constant`, `parameter`, `column` and `call`.

    `==` is identity, which here is equality of structure. `value` is a constant's value and
    `index` the number of a parameter or column. `parameters` and `columns` are bit masks of the
    leaves below the node, so each is false when it depends on none.

    A `pow` node has a third operand, log|base|, so that it can be shared and hoisted.
    """

    __slots__ = ("__weakref__", "columns", "index", "op", "operands", "parameters", "value")

    op: str
    operands: tuple[Node, ...]
    value: float
    index: int
    parameters: int
    columns: int

    __array_ufunc__ = None  # NumPy's scalars then defer to the reflected operators

    __add__, __radd__ = _operator("add"), _operator("add", swap=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", swap=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", swap=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", swap=True)
    __pow__, __rpow__ = _operator("pow"), _operator("pow", swap=True)
    __lt__, __gt__ = _operator("lt"), _operator("lt", swap=True)
    __le__, __ge__ = _operator("le"), _operator("le", swap=True)

    def __neg__(self) -> Node:
        return call("neg", self)

    def __abs__(self) -> Node:
        return call("abs", self)

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError("a Node is immutable")

    def __reduce__(self) -> tuple[Any, ...]:
        # A flat list, since pickle would recurse once for each level of the graph.
        position = {node: i for i, node in enumerate(topological_order([self]))}
        records = [(n.op, [position[o] for o in n.operands], n.value, n.index) for n in position]
        return _unpickle, (records,)

    def __repr__(self) -> str:
        return self._abbreviate(levels=5)

    def _abbreviate(self, levels: int) -> str:
        if not self.operands:
            return repr(self.value) if self.op == "constant" else f"{self.op}({self.index})"
        if not levels:
            return "..."
        return f"{self.op}({', '.join(o._abbreviate(levels - 1) for o in self.operands)})"


_interned: WeakValueDictionary[tuple[object, ...], Node] = WeakValueDictionary()
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    # A child must not inherit the lock from a thread that it does not have.
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


def _intern(op: str, operands: tuple[Node, ...] = (), value: float = 0.0, index: int = 0) -> Node:
    # The hexadecimal form tells the two zeros apart and makes NaN equal to itself.
    key = (op, operands) if operands else (op, value.hex(), index)
    node = _interned.get(key)
    if node is not None:
        return node
    parameters = 1 << index if op == "parameter" else 0
    columns = 1 << index if op == "column" else 0
    for operand in operands:
        parameters |= operand.parameters
        columns |= operand.columns
    node, assign = Node(), object.__setattr__
    assign(node, "op", op)
    assign(node, "operands", operands)
    assign(node, "value", value)
    assign(node, "index", index)
    assign(node, "parameters", parameters)
    assign(node, "columns", columns)
    with _lock:
        return _interned.setdefault(key, node)


def _unpickle(records: list[tuple[str, list[int], float, int]]) -> Node:
    nodes: list[Node] = []
    for op, positions, value, index in records:
        nodes.append(_intern(op, tuple(nodes[i] for i in positions), value, index))
    return nodes[-1]


def constant(value: float) -> Node:
    """A number."""
    return _intern("constant", value=float(value))


def parameter(index: int) -> Node:
    """A value that is the same in every row."""
    return _intern("parameter", index=int(index))


def column(index: int) -> Node:
    """A value that is read from the data, row by row."""
    return _intern("column", index=int(index))


ZERO, ONE, MINUS_ONE = constant(0), constant(1), constant(-1)


def call(name: str, *operands: Node | float) -> Node:
    """Apply one of `OPERATIONS`, simplifying where that is safe."""
    if name not in OPERATIONS or len(operands) != OPERATIONS[name][0]:
        raise ValueError(f"there is no operation {name!r} of {len(operands)} operands")
    nodes = tuple([o if isinstance(o, Node) else constant(o) for o in operands])
    for node in nodes:
        if node.op != "constant":
            break
    else:
        with np.errstate(all="ignore"):
            return constant(OPERATIONS[name][1](*[node.value for node in nodes]))
    rule = _RULES.get(name)
    return rule(*nodes) if rule else _intern(name, nodes)


def _negate(a: Node) -> Node:
    if a.op == "neg":
        return a.operands[0]
    if a.columns and a.op in ("mul", "div"):
        # A factor that is the same in every row takes the sign at no cost per row.
        left, right = a.operands
        if not left.columns:
            return call(a.op, -left, right)
        if not right.columns:
            return call(a.op, left, -right)
    return _intern("neg", (a,))


def _is_negated_row(a: Node) -> bool:
    return a.op == "neg" and a.columns != 0


def _add(a: Node, b: Node) -> Node:
    if a is ZERO or b is ZERO:
        return b if a is ZERO else a
    if b.op == "neg":
        return a - b.operands[0]
    if a.op == "neg":
        return b - a.operands[0]
    return _intern("add", (b, a) if a.columns and not b.columns else (a, b))


def _subtract(a: Node, b: Node) -> Node:
    if b is ZERO:
        return a
    return a + b.operands[0] if b.op == "neg" else _intern("sub", (a, b))


def _product(op: str, a: Node, b: Node) -> Node:
    """Multiply or divide, moving a negation outward, where something may absorb it."""
    if b is ONE or b is MINUS_ONE:
        return a if b is ONE else -a
    if _is_negated_row(a):
        return -call(op, a.operands[0], b)
    if _is_negated_row(b):
        return -call(op, a, b.operands[0])
    return _intern(op, (a, b))


def _multiply(a: Node, b: Node) -> Node:
    if a is ONE or a is MINUS_ONE:
        return b if a is ONE else -b
    if a.columns and not b.columns:
        return _multiply(b, a)
    return _product("mul", a, b)


def _where(condition: Node, a: Node, b: Node) -> Node:
    if condition.op == "constant":
        return a if condition.value != 0 else b
    return a if a is b else _intern("where", (condition, a, b))


def _power(base: Node, exponent: Node, log_base: Node | None = None) -> Node:
    size = abs(exponent.value)
    if exponent.op == "constant" and size <= _LARGEST_EXPANDED_POWER and size % 0.5 == 0:
        result = call("sqrt", base) if size % 1 else ONE
        for bit in range(int(size).bit_length()):
            if bit:
                base = base * base
            if int(size) >> bit & 1:
                result = result * base
        return result if exponent.value >= 0 else 1 / result
    return _intern("pow", (base, exponent, log_base or _log_magnitude(base)))


def is_scaled_data(node: Node) -> bool:
    """Whether this is a product or quotient of a data-only and a parameter-only value."""
    if node.op not in ("mul", "div") or not (node.parameters and node.columns):
        return False
    return not any(operand.parameters and operand.columns for operand in node.operands)


def _log_magnitude(base: Node) -> Node:
    if is_scaled_data(base):
        # One logarithm is then needed once a fit, and the other once a pass.
        left, right = (call("log", abs(operand)) for operand in base.operands)
        return left + right if base.op == "mul" else left - right
    return call("log", abs(base))


_RULES: dict[str, Callable[..., Node]] = {
    "neg": _negate,
    "abs": lambda a: a if a.op in ("abs", "exp") else _intern("abs", (a,)),
    "add": _add,
    "sub": _subtract,
    "mul": _multiply,
    "div": lambda a, b: _product("div", a, b),
    "pow": _power,
    "where": _where,
}


def topological_order(
    roots: Iterable[Node], operands_of: Callable[[Node], Iterable[Node]] = lambda n: n.operands
) -> list[Node]:
    """Every node below `roots`, once, each after its operands."""
    order: list[Node] = []
    seen: set[Node] = set()
    path: list[Node] = []
    pending = [iter(roots)]
    while pending:
        for node in pending[-1]:
            if node not in seen:
                seen.add(node)
                path.append(node)
                pending.append(iter(operands_of(node)))
                break
        else:
            pending.pop()
            if path:
                order.append(path.pop())
    return order


def substitute(nodes: Iterable[Node], mapping: Mapping[Node, Node]) -> list[Node]:
    """Replace the keys of `mapping` by its values, all at once, and simplify again."""
    nodes = list(nodes)
    new = dict(mapping)
    for node in topological_order(nodes, lambda n: () if n in mapping else n.operands):
        if node in mapping:
            continue
        operands = tuple([new[operand] for operand in node.operands])
        if operands == node.operands:
            new[node] = node
        elif node.op != "pow":
            new[node] = call(node.op, *operands)
        else:
            base, exponent, log_base = operands
            is_stale = node.operands[0] in mapping and node.operands[2] not in mapping
            if is_stale or base.op == "constant":
                new[node] = base**exponent
            else:
                new[node] = _power(base, exponent, log_base)
    return [new[node] for node in nodes]
