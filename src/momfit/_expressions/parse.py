"""Read a formula.

Names and numbers are swapped for placeholders before `ast` sees the text. So any name can be
quoted, a keyword is an ordinary name, and Python neither normalises a name nor builds a huge
integer. The tree is then read against a list of allowed nodes, and nothing is ever evaluated.
"""

import ast
import difflib
import math
import operator
import re
import reprlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache, partial, reduce
from itertools import pairwise

from momfit._expressions.functions import FUNCTIONS
from momfit._expressions.graph import Node, call, constant
from momfit._expressions.limits import MAX_DEPTH, MAX_LENGTH, MAX_NAMES, MAX_NESTING

_LETTER = r"(?:[A-Za-z_]|[^\x00-\x7f\s])"
_TOKEN = re.compile(
    rf"""(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)
    | (?P<name>\.?{_LETTER}(?:{_LETTER}|[0-9.])*)
    | `(?P<quoted>[^`]+)`
    | (?P<symbol>\*\*|[<>=!]=|&&|\|\||[-+*/^<>&|(),~])
    | (?P<other>\S)""",
    re.VERBOSE,
)
_MODULE = re.compile(r"^(?:np|numpy|math|scipy\.special)\.")

# As `and` and `or`, these bind more loosely than comparisons, so `x > 0 & x < 1` works.
_PYTHON_SPELLING = {"^": "**", "&": "and", "&&": "and", "|": "or", "||": "or"}

_OPERATORS: dict[type[ast.AST], Callable[..., Node]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: lambda a: a,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: partial(call, "eq"),
    ast.NotEq: partial(call, "ne"),
    ast.And: lambda *conditions: reduce(operator.mul, conditions),
    ast.Or: lambda *conditions: reduce(partial(call, "maximum"), conditions),
}

_CHARACTER_REMEDIES = {
    "=": "write 'response ~ expression', or == to compare",
    "`": "put a name between two backticks",
    "%": "for a remainder write a - b*floor(a/b)",
    "[": "use round brackets, and give each variable a name of its own",
}
_FUNCTION_REMEDIES = {
    "ln": "use log",
    "min": "use minimum",
    "pmin": "use minimum",
    "max": "use maximum",
    "pmax": "use maximum",
    "pow": "write a**b",
    "power": "write a**b",
    "ifelse": "use where",
    "I": "leave it out, since a formula is plain arithmetic",
}
_TOO_DEEP = (
    f"formula chains more than {MAX_DEPTH} operations; "
    "split a long sum into bracketed parts, or simplify it"
)

# Postfix code: a name, a constant, or a function with its number of arguments.
type _Step = str | Node | tuple[int, Callable[..., Node]]


@dataclass(frozen=True)
class Expression:
    """One side of a formula. `names` are in order of first appearance."""

    text: str
    names: tuple[str, ...]
    _steps: tuple[_Step, ...] = field(repr=False, compare=False)

    def build(self, leaves: Mapping[str, Node]) -> Node:
        """The graph of the expression, with `leaves[name]` in place of each name."""
        stack: list[Node] = []
        for step in self._steps:
            if isinstance(step, tuple):
                count, function = step
                stack[-count:] = [function(*stack[-count:])]
            else:
                stack.append(leaves[step] if isinstance(step, str) else step)
        return stack[0]

    def __reduce__(self) -> tuple[Callable[[str], Expression], tuple[str]]:
        return _parse_expression, (self.text,)


@dataclass(frozen=True)
class Formula:
    """`response ~ model`, or a model alone."""

    response: Expression | None
    model: Expression


@lru_cache(maxsize=256)
def parse(text: str) -> Formula:
    """Read a formula, or raise a ValueError that says how to mend it."""
    if len(text) > MAX_LENGTH:
        raise ValueError(f"formula has {len(text)} characters; shorten it to {MAX_LENGTH}")
    tildes = [token.start() for token in _TOKEN.finditer(text) if token[0] == "~"]
    if len(tildes) > 1:
        raise ValueError(f"formula {_quote(text)} has several ~; write 'response ~ expression'")
    response, model = (text[: tildes[0]], text[tildes[0] + 1 :]) if tildes else ("", text)
    if not model.strip():
        raise ValueError(f"formula {_quote(text)} has no model; write one like 'y ~ a*exp(b*x)'")
    return Formula(
        _parse_expression(response.strip()) if response.strip() else None,
        _parse_expression(model.strip()),
    )


def _quote(text: str) -> str:
    abbreviation = reprlib.Repr()
    abbreviation.maxstring = 60
    return abbreviation.repr(text)


def _parse_expression(text: str) -> Expression:
    source, atoms = _replace_atoms(text)
    not_arithmetic = ValueError(
        f"formula {_quote(text)} is not arithmetic; put one operator between terms (2*x, not 2x), "
        "join comparisons with & or |, and put `backticks` around a name with spaces"
    )
    try:
        tree = ast.parse(source, mode="eval").body
    except SyntaxError:
        raise not_arithmetic from None
    except RecursionError, MemoryError:  # how Python's parser reports its own limits on depth
        raise ValueError(_TOO_DEEP) from None

    steps: list[_Step] = []
    pending = [(tree, 0)]
    while pending:
        node, depth = pending.pop()
        if depth > MAX_DEPTH:
            raise ValueError(_TOO_DEEP)
        if isinstance(node, ast.Name):
            steps.append(_leaf(atoms[node.id]))
            continue
        operation = _operation(node, atoms)
        if operation is None:
            raise not_arithmetic
        function, operands = operation
        steps.append((len(operands), function))
        pending.extend((operand, depth + 1) for operand in operands)
    steps.reverse()

    names = tuple(dict.fromkeys(step for step in steps if isinstance(step, str)))
    if len(names) > MAX_NAMES:
        raise ValueError(f"formula has {len(names)} names; use at most {MAX_NAMES}")
    return Expression(text, names, tuple(steps))


def _replace_atoms(text: str) -> tuple[str, dict[str, re.Match[str]]]:
    """Python source for `text`, and the name or number that each placeholder stands for."""
    words: list[str] = []
    atoms: dict[str, re.Match[str]] = {}
    nesting = 0
    for token in _TOKEN.finditer(text):
        word = token[0]
        if token.lastgroup == "other":
            remedy = _CHARACTER_REMEDIES.get(word, "if it is part of a name, use `backticks`")
            raise ValueError(f"formula {_quote(text)} cannot contain {word!r}; {remedy}")
        if token.lastgroup == "name":
            _check_name(word)
        if token.lastgroup == "symbol":
            words.append(_PYTHON_SPELLING.get(word, word))
            nesting += (word == "(") - (word == ")")
            if nesting > MAX_NESTING:
                raise ValueError(f"formula nests more than {MAX_NESTING} brackets; simplify it")
        else:
            words.append(f"_{len(atoms)}")
            atoms[words[-1]] = token
    if nesting:
        raise ValueError(f"formula {_quote(text)} has unmatched brackets; pair each ( with a )")
    return " ".join(words), atoms


def _check_name(word: str) -> None:
    # Python allows a middle dot in a name, but whoever writes one means a product.
    if not word.replace(".", "_").isidentifier() or "\N{MIDDLE DOT}" in word:
        raise ValueError(
            f"formula cannot contain {_quote(word)}; write operators as + - * / **, "
            "or put `backticks` around it if it is a name"
        )


def _leaf(token: re.Match[str]) -> str | Node:
    word = token[0]
    if token.lastgroup == "quoted":
        return token["quoted"]
    if token.lastgroup == "number":
        if math.isinf(float(word)):
            raise ValueError(f"formula has the number {_quote(word)}; keep numbers below 1e308")
        return constant(float(word))
    if _MODULE.sub("", word) == "pi":
        return constant(math.pi)
    if _MODULE.match(word):
        raise ValueError(f"formula uses {_quote(word)}, but pi is the only constant; give a number")
    return word


def _operation(
    node: ast.expr, atoms: Mapping[str, re.Match[str]]
) -> tuple[Callable[..., Node], list[ast.expr]] | None:
    """The function that an allowed node applies, and its operands."""
    match node:
        case ast.BinOp(left, op, right):
            return _OPERATORS[type(op)], [left, right]
        case ast.UnaryOp(op, operand):
            return _OPERATORS[type(op)], [operand]
        case ast.Compare(left, ops, others):
            return partial(_compare, [_OPERATORS[type(op)] for op in ops]), [left, *others]
        case ast.BoolOp(op, values):
            if not all(isinstance(value, ast.Compare | ast.BoolOp) for value in values):
                raise ValueError("formula may use & and | only on comparisons: (x > 0) & (x < 1)")
            return _OPERATORS[type(op)], values
        case ast.Call(ast.Name(placeholder), arguments, []) if atoms[placeholder]["name"]:
            return _function(atoms[placeholder]["name"], len(arguments)), arguments
    return None


def _compare(comparisons: list[Callable[..., Node]], *values: Node) -> Node:
    pairs = zip(comparisons, pairwise(values), strict=True)
    return _OPERATORS[ast.And](*[comparison(*pair) for comparison, pair in pairs])


def _function(written: str, n_arguments: int) -> Callable[..., Node]:
    name = _MODULE.sub("", written)
    if name not in FUNCTIONS:
        similar = difflib.get_close_matches(name.lower(), FUNCTIONS, n=1)
        guess = f"did you mean {similar[0]}?" if similar else "write * for a product"
        remedy = _FUNCTION_REMEDIES.get(name, f"{guess} (A callable model can use any function.)")
        raise ValueError(f"formula calls the unknown function {_quote(written)}; {remedy}")
    expected, function = FUNCTIONS[name]
    if n_arguments != expected:
        raise ValueError(f"formula gives {name} {n_arguments} argument(s); give it {expected}")
    return function
