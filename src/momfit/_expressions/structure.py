"""What the shape of a graph says about how its parameters enter."""

from momfit._expressions.graph import COMPARISONS, ONE, Node, call, topological_order

_KINKED = COMPARISONS | {"abs", "minimum", "maximum", "sign", "floor"}
_PRODUCTS = ("mul", "chain", "chain3")

# The exact search doubles in cost with each tangled parameter, so more are chosen greedily.
_LARGEST_EXACT_SEARCH = 20


def has_kinks(node: Node) -> bool:
    """Whether a parameter passes through an operation that is not smooth."""
    # The absolute value inside a power's logarithm is no part of the model.
    order = topological_order([node], lambda n: n.operands[:2] if n.op == "pow" else n.operands)
    return any(
        n.operands[0].parameters if n.op == "where" else n.op in _KINKED and n.parameters
        for n in order
    )


def linear_parameters(node: Node, n_parameters: int) -> tuple[int, ...]:
    """A largest set of the first `n_parameters` parameters in which `node` is jointly affine."""
    candidates = node.parameters & ((1 << n_parameters) - 1)
    conflicts = [0] * n_parameters  # for each parameter, those that it is multiplied by
    for n in topological_order([node]):
        if n.op in _PRODUCTS:
            for position, factor in enumerate(n.operands):
                for other in n.operands[:position] + n.operands[position + 1 :]:
                    candidates &= ~(factor.parameters & other.parameters)
                    for index in _members(factor.parameters & candidates):
                        conflicts[index] |= other.parameters
        elif n.op == "div":
            candidates &= ~n.operands[1].parameters
        elif n.op == "where":
            candidates &= ~n.operands[0].parameters
        elif n.op not in ("parameter", "add", "sub", "neg"):
            candidates &= ~n.parameters
    absent = ~node.parameters & ((1 << n_parameters) - 1)
    return tuple(_members(_largest_compatible(candidates, conflicts) | absent))


def amplitudes_outermost(node: Node) -> Node:
    """The same curve with a*x/(b + x) as a*(x/(b + x)), so that its slope in `a` comes free.

    Denominators and the arguments of functions stay as written, since their rounding can matter.
    """

    def factors_of(n: Node) -> tuple[Node, ...]:
        is_open = n.columns and n.op in ("add", "sub", "neg", "mul", "div")
        return n.operands[: 1 if n.op == "div" else 2] if is_open else ()

    split: dict[Node, tuple[Node, Node]] = {}  # what is the same in every row, and the rest
    for n in topological_order([node], factors_of):
        parts = [split[factor] for factor in factors_of(n)]
        if not parts:
            split[n] = (ONE, n) if n.columns else (n, ONE)
        elif n.op == "mul":
            split[n] = parts[0][0] * parts[1][0], parts[0][1] * parts[1][1]
        elif n.op == "div":
            split[n] = parts[0][0], parts[0][1] / n.operands[1]
        else:
            split[n] = ONE, call(n.op, *[amplitude * rest for amplitude, rest in parts])
    return split[node][0] * split[node][1]


def _members(mask: int) -> list[int]:
    return [index for index in range(mask.bit_length()) if mask >> index & 1]


def _largest_compatible(candidates: int, conflicts: list[int]) -> int:
    """A maximum independent set of the graph of conflicts."""
    chosen = 0
    while candidates:
        degree, index = min(
            ((conflicts[i] & candidates).bit_count(), i) for i in _members(candidates)
        )
        bit = 1 << index
        # Taking a parameter with at most one conflict never makes the set smaller.
        if degree > 1 and candidates.bit_count() <= _LARGEST_EXACT_SEARCH:
            taken = bit | _largest_compatible(candidates & ~bit & ~conflicts[index], conflicts)
            left_out = _largest_compatible(candidates & ~bit, conflicts)
            return chosen | max(taken, left_out, key=int.bit_count)
        chosen |= bit
        candidates &= ~bit & ~conflicts[index]
    return chosen
