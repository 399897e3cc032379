"""Exact derivatives, by reverse accumulation.

An operation on rows costs far more than one on parameters, so an adjoint is kept as a sum of terms,
each a parameter-only coefficient times a few row factors, and multiplied out as late as possible.
The products are `chain` operations, which turn NaN into 0: in the chain rule 0 * inf arises where
the model is flat (a zero dose, an overflowed logistic, the branch that `where` does not select).

Where a slope is infinite though the value is finite, as for a square root at 0, a finite slope of
the same sign stands in. A solver can then leave that point, and terms that cancel there, as in
sqrt(a - a*exp(-x)) at x = 0, give 0 and not inf - inf.
"""

import math
from collections.abc import Callable, Iterable

from momfit._expressions.graph import (
    COMPARISONS,
    MINUS_ONE,
    ONE,
    ZERO,
    Node,
    call,
    constant,
    is_scaled_data,
    parameter,
    topological_order,
)

type Factors = tuple[Node, ...]
type Adjoint = dict[Factors, Node]  # the coefficient of each product of row factors
type Partials = list[tuple[Node, Factors]]  # a node further down, and the derivative by it

_HALF, _THIRD, _TWO = constant(1 / 2), constant(1 / 3), constant(2)
_ERF_SLOPE = constant(2 / math.sqrt(math.pi))


def _finite_inverse(a: Node) -> Node:
    return 1 / call("where", a, a, ONE)


# The factors of the derivative of f = op(a), given a and f.
_UNARY: dict[str, Callable[[Node, Node], Factors]] = {
    "neg": lambda a, f: (MINUS_ONE,),
    "abs": lambda a, f: (call("sign", a),),
    "sqrt": lambda a, f: (_HALF, _finite_inverse(f)),
    "cbrt": lambda a, f: (_THIRD, _finite_inverse(f * f)),
    "exp": lambda a, f: (f,),
    "expm1": lambda a, f: (f + 1,),
    "log": lambda a, f: (1 / a,),
    "log1p": lambda a, f: (1 / (1 + a),),
    "log2": lambda a, f: (constant(1 / math.log(2)), 1 / a),
    "log10": lambda a, f: (constant(1 / math.log(10)), 1 / a),
    "sin": lambda a, f: (call("cos", a),),
    "cos": lambda a, f: (MINUS_ONE, call("sin", a)),
    "tan": lambda a, f: (1 + f * f,),
    "arcsin": lambda a, f: (_finite_inverse(((1 - a) * (1 + a)) ** 0.5),),
    "arccos": lambda a, f: (MINUS_ONE, _finite_inverse(((1 - a) * (1 + a)) ** 0.5)),
    "arctan": lambda a, f: (1 / (1 + a * a),),
    "sinh": lambda a, f: (call("cosh", a),),
    "cosh": lambda a, f: (call("sinh", a),),
    "tanh": lambda a, f: (1 - f * f,),
    "arcsinh": lambda a, f: ((1 + a * a) ** -0.5,),
    "arccosh": lambda a, f: (_finite_inverse(((a - 1) * (a + 1)) ** 0.5),),
    "arctanh": lambda a, f: (1 / ((1 - a) * (1 + a)),),
    "erf": lambda a, f: (_ERF_SLOPE, call("exp", -(a * a))),
    "erfc": lambda a, f: (MINUS_ONE, _ERF_SLOPE, call("exp", -(a * a))),
}
_FLAT = COMPARISONS | {"sign", "floor"}


def gradient(node: Node, n_parameters: int) -> list[Node]:
    """The derivatives of `node` in its first `n_parameters` parameters."""
    wanted = (1 << n_parameters) - 1
    order = topological_order([node], lambda n: [o for o in n.operands if o.parameters & wanted])
    adjoints: dict[Node, Adjoint] = {node: {(): ONE}}
    for current in reversed(order):
        if not current.operands or current not in adjoints:
            continue
        coefficient, rows = _collect(adjoints.pop(current))
        partials = [pair for pair in _partials(current) if pair[0].parameters & wanted]
        if len(partials) > 1 and len(rows) > 1 and current.op in ("add", "sub"):
            rows = (_multiply_out(ONE, rows),)  # once here, rather than once in each branch
        for target, factors in partials:
            _accumulate(adjoints.setdefault(target, {}), coefficient, rows, factors)

    is_second = any(n.op in ("chain", "chain3") for n in order)
    derivatives = []
    for index in range(n_parameters):
        derivative = _multiply_out(*_collect(adjoints.get(parameter(index), {(): ZERO})))
        if is_second and derivative.op in ("add", "sub"):
            # A first derivative may hold log(0), whose infinite multiples can cancel here.
            derivative = call("chain", ONE, derivative)
        derivatives.append(derivative)
    return derivatives


def _partials(node: Node) -> Partials:
    op, operands = node.op, node.operands
    if op in _FLAT:
        return []
    if op in _UNARY:
        return [(operands[0], _UNARY[op](operands[0], node))]
    a, b = operands[:2]
    match op:
        case "add":
            return [(a, ()), (b, ())]
        case "sub":
            return [(a, ()), (b, (MINUS_ONE,))]
        case "mul" if a is b:
            return [(a, (_TWO, a))]
        case "mul" | "chain" | "chain3":
            return [(o, operands[:i] + operands[i + 1 :]) for i, o in enumerate(operands)]
        case "div":
            inverse = 1 / b
            if bool(a.columns) == bool(b.columns):
                return [(a, (inverse,)), (b, (MINUS_ONE, node, inverse))]
            # Not using the quotient leaves it free to be fused into the operation that reads it.
            return [(a, (inverse,)), (b, (MINUS_ONE, a, inverse, inverse))]
        case "pow":
            return [(b, (node, operands[2])), *(_base_partials(node) if a.parameters else [])]
        case "arctan2":
            inverse = 1 / (a * a + b * b)
            return [(a, (inverse, b)), (b, (MINUS_ONE, inverse, a))]
        case "minimum":
            return [(a, (a <= b,)), (b, (a > b,))]
        case "maximum":
            return [(a, (a >= b,)), (b, (a < b,))]
    selected = a if a.op in COMPARISONS else call("ne", a, ZERO)  # only `where` is left
    return [(b, (selected,)), (operands[2], (call("eq", a, ZERO),))]


def _base_partials(power: Node) -> Partials:
    """The slope h * power / base, which needs no second exponential.

    At a base of zero that is 0 / 0. The slope there is 0 for h > 1 and 1 for h = 1, and h stands in
    for the infinite slope of a smaller h.
    """
    base, exponent, _ = power.operands
    has_slope = exponent <= ONE
    if is_scaled_data(base):
        # Through the logarithm of the scale alone, which spares a division in each row.
        scale, data = base.operands
        if scale.columns:
            return [(data, (MINUS_ONE, exponent, power, 1 / data))]
        inverse = call("where", scale, 1 / scale, has_slope)
        unscaled = data if base.op == "mul" else 1 / data
        return [(scale, (exponent, inverse, call("where", scale, power, unscaled)))]
    if not base.columns:
        return [(base, (exponent, _finite_inverse(base), call("where", base, power, has_slope)))]
    return [(base, (exponent, call("where", base, power / base, has_slope)))]


def _accumulate(adjoint: Adjoint, coefficient: Node, rows: Factors, more: Iterable[Node]) -> None:
    """Add the term coefficient * rows * more."""
    for factor in more:
        if factor.op == "neg":
            coefficient, factor = -coefficient, factor.operands[0]
        if not factor.columns:
            coefficient = _scale(coefficient, factor)
        elif len(rows) < 3:
            rows = (*rows, factor)
        else:
            rows = (_multiply_out(ONE, rows), factor)
    adjoint[rows] = adjoint[rows] + coefficient if rows in adjoint else coefficient


def _split_sign(node: Node) -> tuple[bool, Node]:
    if node.op == "neg" or (node.op == "constant" and node.value < 0):
        return True, -node
    return False, node


def _scale(a: Node, b: Node) -> Node:
    """The product of two coefficients, with its sign outermost so that terms can be compared."""
    if a is ONE:
        return b
    (a_is_negative, a), (b_is_negative, b) = _split_sign(a), _split_sign(b)
    product = b if a is ONE else a if b is ONE else call("chain", a, b)
    return product if a_is_negative == b_is_negative else -product


def _multiply_out(coefficient: Node, rows: Factors) -> Node:
    if not rows or coefficient is ZERO:
        return coefficient
    if coefficient is not ONE:
        rows = (coefficient, call("chain3", *rows)) if len(rows) == 3 else (coefficient, *rows)
    return rows[0] if len(rows) == 1 else call("chain" if len(rows) == 2 else "chain3", *rows)


def _collect(adjoint: Adjoint) -> tuple[Node, Factors]:
    """Sum the terms into one, keeping outside the sum a coefficient that they share."""
    if len(adjoint) == 1:
        [(rows, coefficient)] = adjoint.items()
        return coefficient, rows
    terms = [(*_split_sign(coefficient), rows) for rows, coefficient in adjoint.items()]
    is_shared = len({size for _, size, _ in terms}) == 1
    total = ZERO
    for is_negative, size, rows in sorted(terms, key=lambda term: term[0]):
        term = _multiply_out(ONE if is_shared else size, rows)
        total = total - term if is_negative else total + term
    shared = terms[0][1] if is_shared else ONE
    return (shared, (total,)) if total.columns else (_scale(shared, total), ())
