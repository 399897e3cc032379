"""Turn a graph into a program for the register machine."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from momfit._expressions.graph import COMPARISONS, ONE, Node, column, substitute, topological_order

type Instruction = tuple[str, int, *tuple[int, ...]]  # operation, slot written, slots read
type _Steps = dict[Node, tuple[str, tuple[Node, ...]]]  # how the machine computes each node

_ARITHMETIC = frozenset({"neg", "abs", "add", "sub", "mul", "div", "minimum", "maximum", "where"})
_CHEAP = (_ARITHMETIC - {"div"}) | COMPARISONS | {"sign", "floor", "chain", "chain3"}
# A change in the last digit of an operand can make these jump or leave their domain...
_ROUNDING_MATTERS = COMPARISONS | {"sign", "floor", "arcsin", "arccos", "arccosh"}
# ...and these too, but only if it moves their first operand off zero.
_ZERO_MATTERS = frozenset({"sqrt", "pow", "where"})


@dataclass(frozen=True)
class Program:
    """Straight-line code over numbered slots.

    The slots are, in order: parameters, constants and parameter-only temporaries (together the
    `n_uniforms` uniforms), then input columns, then row registers. `setup` runs once a pass; it
    reads uniforms and writes temporaries. `body` runs on every row; it reads any slot and writes
    registers, perhaps one that it also reads. Each of `outputs` is a register.
    """

    n_parameters: int
    constants: tuple[float, ...]
    n_uniforms: int
    n_columns: int
    n_registers: int
    setup: tuple[Instruction, ...]
    body: tuple[Instruction, ...]
    outputs: tuple[int, ...]

    def disassemble(self) -> str:
        """The program as text, for debugging."""
        names = [f"p{i}" for i in range(self.n_parameters)]
        names += [repr(value) for value in self.constants]
        names += [f"u{i}" for i in range(self.n_uniforms - len(names))]
        names += [f"x{i}" for i in range(self.n_columns)]
        names += [f"r{i}" for i in range(self.n_registers)]
        lines = []
        for title, instructions in (("setup:", self.setup), ("body:", self.body)):
            lines.append(title)
            for op, out, *slots in instructions:
                lines.append(f"  {names[out]} = {op}({', '.join(names[s] for s in slots)})")
        lines.append(f"outputs: {', '.join(names[slot] for slot in self.outputs)}")
        return "\n".join(lines)


def compile_program(outputs: Sequence[Node], n_parameters: int, n_columns: int) -> Program:
    """Compile the code that computes all of `outputs`."""
    if any(node.parameters >> n_parameters or node.columns >> n_columns for node in outputs):
        raise ValueError(f"the graph reads more than {n_parameters=} and {n_columns=}")
    steps = _select_instructions(outputs)
    order = topological_order(outputs, lambda node: steps[node][1])

    constants = [node for node in order if node.op == "constant"]
    temporaries = [node for node in order if node.operands and not node.columns]
    slots = {node: slot for slot, node in enumerate(constants + temporaries, n_parameters)}
    n_uniforms = n_parameters + len(slots)
    for node in order:
        if node.op in ("parameter", "column"):
            slots[node] = node.index + (n_uniforms if node.columns else 0)
    setup: list[Instruction] = [
        (steps[node][0], slots[node], *[slots[operand] for operand in steps[node][1]])
        for node in temporaries
    ]

    rows = [node for node in order if node.operands and node.columns]
    last_reader: dict[Node, Node | None] = {o: node for node in rows for o in steps[node][1]}
    last_reader.update(dict.fromkeys(outputs))
    first_register = next_register = n_uniforms + n_columns
    free: list[int] = []
    body: list[Instruction] = []

    def emit(node: Node, op: str, operands: tuple[Node, ...]) -> None:
        nonlocal next_register
        read = [slots[operand] for operand in operands]
        for operand, slot in zip(operands, read, strict=True):
            if slot >= first_register and last_reader[operand] is node and slot not in free:
                free.append(slot)
        if not free:
            free.append(next_register)
            next_register += 1
        slots[node] = free.pop()
        body.append((op, slots[node], *read))

    for node in rows:
        emit(node, *steps[node])
    for node in outputs:
        if slots[node] < first_register:
            emit(node, "copy", (node,))

    return Program(
        n_parameters=n_parameters,
        constants=tuple(node.value for node in constants),
        n_uniforms=n_uniforms,
        n_columns=n_columns,
        n_registers=next_register - first_register,
        setup=tuple(setup),
        body=tuple(body),
        outputs=tuple(slots[node] for node in outputs),
    )


def _select_instructions(outputs: Sequence[Node]) -> _Steps:
    """Replace row divisions by products, and fuse products into the operations that read them."""
    order = topological_order(outputs)
    steps: _Steps = {node: (node.op, node.operands) for node in order}
    verbatim = _sensitive_to_rounding(order)
    rows = [node for node in order if node.columns and node not in verbatim]

    inverses = {n.operands[1]: n for n in order if n.op == "div" and n.operands[0] is ONE}
    for node in rows:
        if node.op == "div" and node.operands[0] is not ONE:
            numerator, denominator = node.operands
            if not denominator.columns:
                inverse = 1 / denominator
                # The inverse of a tiny constant is infinite, and is no substitute for dividing.
                if abs(inverse.value) != float("inf"):
                    steps.update({n: (n.op, n.operands) for n in (inverse, ONE)})
                    steps[node] = ("mul", (inverse, numerator))
            elif denominator in inverses:
                steps[node] = ("mul", (numerator, inverses[denominator]))

    readers = Counter([o for _, operands in steps.values() for o in operands] + list(outputs))

    def is_fusable(node: Node, op: str = "mul") -> bool:
        return steps[node][0] == op and node.columns != 0 and readers[node] == 1

    for node in rows:
        if node.op == "exp" and is_fusable(node.operands[0]):
            steps[node] = ("expmul", steps[node.operands[0]][1])
        elif steps[node][0] == "div" and is_fusable(node.operands[1], "add"):
            steps[node] = ("divadd", (node.operands[0], *node.operands[1].operands))
        elif node.op in ("add", "sub"):
            left, right = node.operands
            if is_fusable(right):
                steps[node] = ("fma" if node.op == "add" else "fnma", (*steps[right][1], left))
            elif is_fusable(left):
                steps[node] = ("fma" if node.op == "add" else "fms", (*steps[left][1], right))
    return steps


def _sensitive_to_rounding(order: list[Node]) -> set[Node]:
    """The arithmetic that must round as written.

    Otherwise floor(x/49) would be 0 at x = 49, and sqrt(r*r - x*x) could be NaN at x = r.
    """
    exact: set[Node] = set()
    zero_matters: set[Node] = set()
    for node in reversed(order):
        if node in zero_matters and node.op in ("add", "sub"):
            exact.add(node)
        if node.op in _ROUNDING_MATTERS or node in exact:
            exact.update(node.operands)
        elif node in zero_matters and node.op in _ARITHMETIC:
            zero_matters.update(node.operands)
        elif node.op in _ZERO_MATTERS:
            zero_matters.add(node.operands[0])
    return exact


def hoist(
    outputs: Sequence[Node], n_variables: int, first_column: int
) -> tuple[list[Node], list[Node]]:
    """Split off the costly work that depends on the first `n_variables` columns alone.

    Returns the nodes to compute once a fit, and the outputs rewritten to read the i-th of them
    from `column(first_column + i)`.
    """

    def is_data(node: Node) -> bool:
        return not node.parameters and not node.columns >> n_variables

    costly: set[Node] = set()
    for node in topological_order(outputs):
        is_cheap = node.op in _CHEAP and costly.isdisjoint(node.operands)
        if node.operands and is_data(node) and not is_cheap:
            costly.add(node)
    outermost = topological_order(outputs, lambda node: () if is_data(node) else node.operands)
    hoisted = [node for node in outermost if node in costly]
    columns = {node: column(index) for index, node in enumerate(hoisted, first_column)}
    return hoisted, substitute(outputs, columns)
