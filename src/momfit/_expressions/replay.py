"""Build the graph of a recorded trace, giving each operation NumPy's meaning."""

import math
import operator
from collections.abc import Callable
from enum import IntEnum
from functools import lru_cache, partial

from momfit._expressions.functions import FUNCTIONS
from momfit._expressions.graph import Node, call, column, constant, parameter

# The position of an earlier entry in the trace, or a constant as text. Text keeps apart what `==`
# would merge in a cache key: 1, 1.0 and True, and the two zeros.
type Operand = int | str
type Entry = tuple[str, *tuple[Operand, ...]]

type _Builders = dict[str, Callable[..., Node]]


class _Kind(IntEnum):
    """The kind of dtype that a value would have, in order of promotion."""

    BOOLEAN = 0
    INTEGER = 1
    REAL = 2


_KINDS = {bool: _Kind.BOOLEAN, int: _Kind.INTEGER, float: _Kind.REAL}


def _logaddexp(a: Node, b: Node) -> Node:
    # The opposite orders give a tie one slope from each side, and `chain` clears inf - inf.
    high, low = call("maximum", a, b), call("minimum", b, a)
    return high + call("log1p", call("exp", call("chain", 1, low - high)))


def _truth(a: Node) -> Node:
    return call("ne", a, 0)


_TESTS: _Builders = {
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "equal": partial(call, "eq"),
    "not_equal": partial(call, "ne"),
    "isnan": lambda a: call("ne", a, a),
    "isfinite": lambda a: abs(a) < math.inf,
    "logical_and": lambda a, b: _truth(a) * _truth(b),
    "logical_or": lambda a, b: call("maximum", _truth(a), _truth(b)),
    "logical_not": lambda a: call("eq", a, 0),
}
_ON_BOOLEANS: _Builders = {
    "bitwise_and": operator.mul,
    "bitwise_or": partial(call, "maximum"),
    "bitwise_xor": partial(call, "ne"),
    "invert": lambda a: 1 - a,
    "multiply": operator.mul,
}
# These give integers from integers.
_ON_NUMBERS: _Builders = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "power": operator.pow,
    "negative": operator.neg,
    "positive": lambda a: a,
    "absolute": abs,
    "square": lambda a: a * a,
    "ceil": lambda a: -call("floor", -a),
    **{name: partial(call, name) for name in ("sign", "floor", "minimum", "maximum")},
}
_ON_REALS: _Builders = {
    **{name: build for name, (_, build) in FUNCTIONS.items() if name != "where"},
    **_ON_NUMBERS,
    "divide": operator.truediv,
    "reciprocal": lambda a: 1 / a,
    "float_power": operator.pow,
    "fabs": abs,
    "exp2": lambda a: 2**a,
    "hypot": lambda a, b: call("sqrt", a * a + b * b),
    "logaddexp": _logaddexp,
    "heaviside": lambda a, middle: call("where", a, (call("sign", a) + 1) * 0.5, middle),
    "sinc": lambda a: call("where", a, call("sin", math.pi * a) / (math.pi * a), 1),
    "ndtr": lambda a: 0.5 * call("erfc", -math.sqrt(0.5) * a),
    **dict.fromkeys(("deg2rad", "radians"), lambda a: a * (math.pi / 180)),
    **dict.fromkeys(("rad2deg", "degrees"), lambda a: a * (180 / math.pi)),
}
_BY_KIND = {_Kind.BOOLEAN: _ON_BOOLEANS, _Kind.INTEGER: _ON_NUMBERS, _Kind.REAL: _ON_REALS}

OPERATION_NAMES = frozenset({*_TESTS, *_ON_BOOLEANS, *_ON_REALS})


@lru_cache(maxsize=128)
def replay(n_parameters: int, entries: tuple[Entry, ...], result: int) -> Node | None:
    """The graph of entry number `result`, or None if the graph cannot express some entry.

    Entries with no operands are the leaves: the parameters, and then the columns in order.
    """
    values = [(parameter(i), _Kind.REAL) for i in range(n_parameters)]
    n_columns = 0
    for name, *operands in entries[n_parameters:]:
        read = [values[o] if isinstance(o, int) else _constant(o) for o in operands]
        if read:
            value = _apply(name, [node for node, _ in read], [kind for _, kind in read])
        else:
            value, n_columns = (column(n_columns), _Kind.REAL), n_columns + 1
        if value is None:
            return None
        values.append(value)
    return values[result][0]


def read_constant(text: str) -> float:
    if text in ("False", "True"):
        return text == "True"
    return int(text) if text.lstrip("-").isdigit() else float.fromhex(text)


def _constant(text: str) -> tuple[Node, _Kind]:
    value = read_constant(text)
    return constant(float(value)), _KINDS[type(value)]


def _apply(name: str, nodes: list[Node], kinds: list[_Kind]) -> tuple[Node, _Kind] | None:
    if name in _TESTS:
        return _TESTS[name](*nodes), _Kind.BOOLEAN
    match name:
        case "where":
            return call("where", *nodes), max(kinds[1:])
        case "copy":
            return nodes[0], kinds[0]
        case "as_float":
            return nodes[0], _Kind.REAL
        case "full_like":
            return (nodes[1], _Kind.REAL) if kinds[0] is _Kind.REAL else None
    kind = _Kind.REAL if name == "divide" else max(kinds)
    build = _BY_KIND[kind].get(name)
    return (build(*nodes), kind) if build else None
