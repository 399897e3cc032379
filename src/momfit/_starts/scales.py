"""Reads from a model's graph what size each parameter must have for the data to feel it.

The argument of an exponential should change by about one between two points of the data; a term
that is added to another should be of its size, or cancel it somewhere; the whole should be as
large as y. Such wishes are handed down the graph until they reach a parameter. Every value comes
from the data, so none depends on their units.
"""

import math
from dataclasses import dataclass, replace

from momfit._expressions import Node, call, column, constant
from momfit._expressions.graph import COMPARISONS, ONE, ZERO, topological_order
from momfit._starts.recipe import Recipe, Role

_WAVES = ("sin", "cos", "tan")
_ROOTS = {"sqrt": 2, "cbrt": 3}
_LOGARITHMS = {"log": 1.0, "log2": math.log(2), "log10": math.log(10)}
_BOUNDED = ("log1p", "arcsin", "arccos", "arctanh")
_CONTESTS = COMPARISONS | {"minimum", "maximum", "arctan2"}

# Parameters nested more deeply than this are simply drawn near one.
_DEEPEST = 60


@dataclass(frozen=True)
class Wish:
    """What a node should be at the current anchors. With neither size, any will do."""

    level: Node | None = None  # its mean over the two
    change: Node | None = None  # its difference between them
    offset: Node = ZERO  # with a change, its value at the first
    avoids_zero: bool = False
    is_angle: bool = False
    is_inner: bool = False  # within a function's argument, where the anchors stay the same


def write_recipe(node: Node, recipe: Recipe) -> None:
    y = recipe.width - 1
    reader = _Reader(recipe, node)
    reader.settle(node, Wish(level=column(y)))
    for index in range(recipe.k):
        if not recipe.assigned >> index & 1:
            recipe.assign(index, reader.plain())


class _Reader:
    def __init__(self, recipe: Recipe, root: Node) -> None:
        self.recipe = recipe
        self.depth = 0
        self.variables_used = 0  # by the current part
        self.heights: dict[Node, int] = {}
        for node in topological_order([root]):
            below = max((self.heights[operand] for operand in node.operands), default=0)
            self.heights[node] = below + 1 if node.parameters else 0

    def is_open(self, node: Node) -> bool:
        return bool(node.parameters & ~self.recipe.assigned)

    def plain(self) -> Node:
        return self.recipe.sign(0.8) * self.recipe.between(0.2, 5)

    def level(self, node: Node) -> Node:
        if not node.columns:
            return self.recipe.at(node, 0)
        return 0.5 * (self.recipe.at(node, 0) + self.recipe.at(node, 1))

    def change(self, node: Node) -> Node:
        return self.recipe.at(node, 0) - self.recipe.at(node, 1)

    def wished_level(self, wish: Wish) -> Node | None:
        """The wish for y itself is put off until here, when the anchors are known."""
        if wish.level is None:
            return None
        y = self.recipe.width - 1
        if wish.level is column(y):
            return 0.5 * (self.recipe.anchor(y, 0) + self.recipe.anchor(y, 1))
        return wish.level

    def enter(self, node: Node, wish: Wish) -> Wish:
        """A blank wish for a function's argument. A second shape in a variable gets new anchors."""
        if not wish.is_inner:
            if self.variables_used & node.columns:
                self.recipe.begin_part()
                self.variables_used = 0
            self.variables_used |= node.columns
        return Wish(is_inner=True)

    def settle(self, node: Node, wish: Wish) -> None:
        """Gives a formula to every parameter below `node`."""
        if not self.is_open(node):
            return
        self.depth += 1
        if self.depth > _DEEPEST or not node.columns:
            level = self.wished_level(wish) or wish.change
            self.invert(node, level or self.plain())
        elif node.op in ("add", "sub"):
            self.settle_sum(_terms(node), wish)
        elif node.op in ("mul", "div", "neg"):
            self.settle_product(node, wish)
        elif node.op == "pow":
            self.settle_power(node, wish)
        elif node.op in _CONTESTS:
            self.settle_contest(node, wish)
        elif node.op == "where":
            self.settle(node.operands[0], Wish(is_inner=wish.is_inner))
            for branch in node.operands[1:]:
                self.settle(branch, wish)
        else:
            self.settle_function(node, wish)
        self.depth -= 1

    def settle_function(self, node: Node, wish: Wish) -> None:
        recipe, argument = self.recipe, node.operands[0]
        inner = self.enter(node, wish)
        level = self.wished_level(wish)
        if node.op == "abs":
            inner = replace(inner, level=level, change=wish.change)
        elif node.op in _ROOTS:
            size = level or wish.change
            inner = replace(inner, level=size and abs(size) ** _ROOTS[node.op], avoids_zero=True)
        elif node.op in _LOGARITHMS or node.op == "arccosh":
            inner = replace(inner, level=recipe.between(0.3, 30), avoids_zero=True)
        elif node.op in _BOUNDED:
            size = recipe.between(0.05, 20 if node.op == "log1p" else 1)
            inner = replace(inner, level=recipe.sign(0.8) * size)
        elif node.op in _WAVES:
            variable = (argument.columns & -argument.columns).bit_length() - 1
            change = recipe.frequency(variable) * self.change(column(variable))
            change = recipe.either(0.85, change, recipe.between(0.2, 6))
            inner = replace(inner, change=change, is_angle=True)
        else:
            offset = call("log", abs(level)) if node.op == "exp" and level else ZERO
            inner = replace(inner, change=recipe.sign() * recipe.between(0.15, 5), offset=offset)
        self.settle(argument, inner)
        for other in node.operands[1:]:
            self.settle(other, Wish(is_inner=True))

    def settle_contest(self, node: Node, wish: Wish) -> None:
        """The two sides should meet somewhere among the data."""
        inner = self.enter(node, wish)
        left, right = node.operands
        if node.op in ("minimum", "maximum") and left.parameters and right.parameters:
            first = max(node.operands, key=lambda side: (bool(side.columns), self.heights[side]))
            self.settle(first, replace(wish, is_inner=True))
        self.settle_sum([*_terms(left), *_terms(right, -1)], inner)

    def settle_power(self, node: Node, wish: Wish) -> None:
        recipe = self.recipe
        base, exponent = node.operands[:2]
        inner = self.enter(node, wish)
        change = recipe.sign() * recipe.between(0.15, 5)
        if not base.columns and self.is_open(base):
            self.settle(exponent, inner)
            self.invert(base, call("exp", change / self.change(exponent)))
            return
        self.settle(base, replace(inner, level=recipe.between(0.5, 2), avoids_zero=True))
        logarithm = call("log", abs(base))
        if exponent.columns:
            self.settle(exponent, replace(inner, change=change / self.level(logarithm)))
        elif self.is_open(exponent):
            usual = recipe.sign(0.6) * recipe.between(0.3, 4)
            self.invert(exponent, recipe.either(0.6, usual, change / self.change(logarithm)))

    def settle_product(self, node: Node, wish: Wish) -> None:
        """One factor meets the wish, after the others have taken their shapes."""
        sign, powers = _factors(node)
        shapes = [f for f in powers if f.columns and self.is_open(f)]
        shapes.sort(key=lambda f: (self.has_free_size(f), powers[f] > 0, -self.heights[f]))
        is_sized = wish.level is not None or wish.change is not None

        def settle_shape(factor: Node, sized: Wish) -> None:
            if powers[factor] < 0 and factor.op in ("add", "sub") and self.is_open(factor):
                self.enter(factor, wish)
                sized = replace(sized, avoids_zero=True, is_inner=True)
            self.settle(factor, sized)

        blank = Wish(is_inner=wish.is_inner, avoids_zero=wish.avoids_zero)
        in_shapes = 0
        for shape in shapes:
            in_shapes |= shape.parameters
        has_number = any(
            not f.columns and self.is_open(f) and f.parameters & ~in_shapes for f in powers
        )
        last = shapes.pop() if is_sized and shapes and not has_number else None
        for shape in shapes:
            settle_shape(shape, blank)
        numbers = [f for f in powers if not f.columns and self.is_open(f)]
        if last is None:
            if not numbers:
                return
            last = numbers.pop(0)
        for number in numbers:
            if not number.parameters & last.parameters:
                self.settle(number, blank)
        rest = constant(sign)
        for factor, power in powers.items():
            if factor is not last and not self.is_open(factor):
                rest = rest * factor**power
        level = self.wished_level(wish)
        if level is not None:
            settle_shape(last, replace(blank, level=_root(level / self.level(rest), powers[last])))
        elif wish.change is None:
            self.settle(last, blank)
        elif last.columns:
            change = _root(wish.change / self.level(rest), powers[last])
            settle_shape(last, replace(wish, change=change, offset=ZERO))
        else:
            role = Role.RATE if powers[last] > 0 else Role.WIDTH
            self.invert(last, _root(wish.change / self.change(rest), powers[last]), role)
        for factor in powers:
            self.settle(factor, blank)

    def has_free_size(self, node: Node) -> bool:
        """Whether some choice of its open parameters makes this node as large as one likes."""
        if node.op == "exp":
            return any(not t.columns and self.is_open(t) for _, t in _terms(node.operands[0]))
        return all(
            any(not f.columns and self.is_open(f) for f in _factors(term)[1])
            for _, term in _terms(node)
        )

    def settle_sum(self, terms: list[tuple[int, Node]], wish: Wish) -> None:
        """Terms with data come first, the most intricate ahead. Numbers then balance them."""
        recipe = self.recipe
        terms = sorted(terms, key=lambda t: (not t[1].columns, -self.heights[t[1]]))
        for position, (sign, term) in enumerate(terms):
            if not self.is_open(term):
                continue
            known = sum((s * t for s, t in terms if not self.is_open(t)), ZERO)
            part, opened = Wish(is_inner=wish.is_inner), term.parameters & ~recipe.assigned
            if not term.columns and known.columns:
                self.settle_numbers(terms[position:], known, wish)
            elif wish.change is not None:
                change = wish.change
                if position:
                    change = change * recipe.sign() * recipe.between(0.3, 3)
                self.settle(term, replace(wish, change=sign * change))
            elif known is not ZERO and (wish.is_inner or wish.level is None):
                size = recipe.sign(0.7) * recipe.between(0.1, 10)
                self.settle(term, replace(part, level=size * self.level(known)))
            else:
                level = wish.level if sign > 0 else (whole := self.wished_level(wish)) and -whole
                self.settle(term, replace(part, level=level))
            if sign < 0 and not wish.is_inner:
                recipe.subtracted |= opened

    def settle_numbers(self, terms: list[tuple[int, Node]], known: Node, wish: Wish) -> None:
        """The first of a sum's terms without data, or the two that share a location."""
        recipe, (sign, term) = self.recipe, terms[0]
        if wish.is_angle or wish.avoids_zero:
            role = Role.PHASE if wish.is_angle else Role.OTHER
            return self.invert(term, sign * self.balance(known, wish), role)
        parts = [part for sign, term in terms for part in _halves(sign, term)]
        parts = sorted((p for p in parts if self.is_open(p[1])), key=lambda p: self.heights[p[1]])
        if not wish.is_inner or len(parts) != 2 or parts[0][1].parameters & parts[1][1].parameters:
            return self.invert(term, sign * self.balance(known, wish), Role.LOCATION)
        # Either may be the position of a doublet. The other is its splitting.
        (sign, term), (other_sign, other) = parts
        place = recipe.either(0.75, self.balance(known, wish), self.change(known))
        self.invert(term, sign * place, Role.LOCATION)
        self.invert(other, -other_sign * recipe.at(known + sign * term, 1), Role.LOCATION)

    def balance(self, known: Node, wish: Wish) -> Node:
        """A number to add to `known`: one that cancels it, is of its size, or clears its range."""
        recipe = self.recipe
        if wish.is_angle:
            return 2 * math.pi * (recipe.chance() - 0.5)
        level = self.wished_level(wish)
        if level is not None and not wish.is_inner and not wish.avoids_zero:
            return level - self.level(known)
        alike = self.level(known) * recipe.between(0.05, 20)
        first, last = (recipe.at(known, end, is_extreme=True) for end in (0, 1))
        margin = abs(last - first) * recipe.between(0.01, 3)
        beyond = recipe.either(
            0.6, margin - call("minimum", first, last), -margin - call("maximum", first, last)
        )
        cancelling = wish.offset - recipe.at(known, 0)
        if wish.avoids_zero:
            return recipe.either(0.6, alike, recipe.either(0.85, beyond, cancelling))
        return recipe.either(0.85, cancelling, wish.offset + beyond)

    def invert(self, node: Node, value: Node, role: Role = Role.OTHER) -> None:
        """Gives a node without data this value, or else one of its size."""
        recipe, root = self.recipe, node
        for _ in range(_DEEPEST):
            if not self.is_open(node):
                break
            if node.op == "parameter":
                recipe.assign(node.index, value, role)
                break
            first, second = node.operands[0], node.operands[:2][-1]
            if len(node.operands) == 1:
                node, value = first, _undo(node.op, value)
            elif first is second and node.op == "mul":
                node, value = first, _root(value, 2)
            elif self.is_open(first) and self.is_open(second):
                is_sum = node.op in ("add", "sub") and self.depth <= _DEEPEST
                self.depth += 1
                self.invert(second, value * self.plain() if is_sum else self.plain())
                self.depth -= 1
            elif self.is_open(first):
                node, value = first, _undo_left(node.op, value, recipe.at(second, 0))
            else:
                node, value = second, _undo_right(node.op, value, recipe.at(first, 0))
            if self.depth > _DEEPEST:
                break
        for index in range(root.parameters.bit_length()):
            if (root.parameters & ~recipe.assigned) >> index & 1:
                recipe.assign(index, self.plain())


def _terms(node: Node, sign: int = 1) -> list[tuple[int, Node]]:
    """The summands with their signs. A sum without data, or without parameters, is one."""
    signs = {node: sign}
    terms = []

    def parts(n: Node) -> tuple[Node, ...]:
        return n.operands if n.op in ("add", "sub", "neg") and n.columns and n.parameters else ()

    for current in reversed(topological_order([node], parts)):
        for position, operand in enumerate(parts(current)):
            is_negated = current.op == "neg" or (current.op == "sub" and position == 1)
            signs[operand] = -signs[current] if is_negated else signs[current]
        if not parts(current):
            terms.append((signs[current], current))
    return terms[::-1]


def _halves(sign: int, node: Node) -> list[tuple[int, Node]]:
    """The two sides of a sum that has parameters in both, with their signs. Else the whole."""
    if node.op in ("add", "sub") and all(side.parameters for side in node.operands):
        return [(sign, node.operands[0]), (sign if node.op == "add" else -sign, node.operands[1])]
    return [(sign, node)]


def _factors(node: Node) -> tuple[int, dict[Node, int]]:
    """The sign of a product, and the power of each of its factors."""
    sign, powers = 1, {node: 1}

    def parts(n: Node) -> tuple[Node, ...]:
        return n.operands if n.op in ("mul", "div", "neg") and n.parameters else ()

    order = topological_order([node], parts)
    for current in reversed(order):
        if current.op == "neg" and parts(current) and powers[current] % 2:
            sign = -sign
        for position, operand in enumerate(parts(current)):
            power = -powers[current] if current.op == "div" and position else powers[current]
            powers[operand] = powers.get(operand, 0) + power
    return sign, {n: max(-99, min(powers[n], 99)) or 1 for n in order if not parts(n)}


def _root(value: Node, power: int) -> Node:
    if abs(power) == 1:
        return value**power
    size = abs(value) ** (1 / power)
    return call("sign", value) * size if power % 2 else size


def _undo(op: str, value: Node) -> Node:
    if op == "neg":
        return -value
    if op == "exp":
        return call("log", abs(value))
    if op in _LOGARITHMS:
        return call("exp", value * _LOGARITHMS[op])
    if op in _ROOTS:
        return value ** _ROOTS[op]
    return value if op == "abs" else call("tanh", value)


def _undo_left(op: str, value: Node, right: Node) -> Node:
    if op == "pow":
        return abs(value) ** (ONE / right)
    inverse = {"add": "sub", "sub": "add", "mul": "div", "div": "mul"}.get(op)
    return value if inverse is None else call(inverse, value, right)


def _undo_right(op: str, value: Node, left: Node) -> Node:
    if op == "pow":
        return call("log", abs(value)) / call("log", abs(left))
    return call(op, left, value) if op in ("sub", "div") else _undo_left(op, value, left)
