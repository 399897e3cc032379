"""Formulas that draw candidate parameters from chance and from points of the data.

A candidate is one row of a tape. Its columns are the anchors of `draw_anchors`, then a frequency
for each pair of anchors, then uniform numbers, then whether each part of the model keeps its hints.
Its parameters are the hints, the lower bounds and the upper bounds.
"""

import math
from enum import Enum, auto

from momfit._expressions import Node, call, column, parameter, substitute


class Role(Enum):
    RATE = auto()  # multiplies a variable
    WIDTH = auto()  # divides one
    LOCATION = auto()
    PHASE = auto()
    OTHER = auto()


class Recipe:
    """Collects a formula for each parameter. A part of the model has its own pair of anchors."""

    def __init__(self, k: int, n_variables: int, is_constrained: bool) -> None:
        self.k = k
        self.width = n_variables + 1
        self.is_constrained = is_constrained
        self.values: dict[Node, Node] = {}
        self.roles = [Role.OTHER] * k
        self.assigned = 0  # a bit for each parameter
        self.subtracted = 0  # likewise, for those that shape a term with a minus sign
        self.n_parts = 0
        self.n_chances = 0
        self.wave_variable: int | None = None
        self.begin_part()

    def begin_part(self) -> None:
        self.n_parts += 1

    def _column(self, kind: int, index: int) -> Node:
        # The four kinds are interleaved until `outputs` knows how many there are of each.
        return column(self.width + 4 * index + kind)

    def anchor(self, variable: int, end: int, is_extreme: bool = False) -> Node:
        """An input, or y after the last, at end 0 or 1 of this part's pair or of its range."""
        pair = 0 if is_extreme else self.n_parts
        return self._column(0, (2 * pair + end) * self.width + variable)

    def frequency(self, variable: int) -> Node:
        """One of the data's strong angular frequencies, along the first variable that is asked."""
        if self.wave_variable is None:
            self.wave_variable = variable
        return self._column(1, self.n_parts - 1)

    def chance(self) -> Node:
        self.n_chances += 1
        return self._column(2, self.n_chances - 1)

    def between(self, low: float, high: float) -> Node:
        """Uniform in its logarithm."""
        return low * call("exp", math.log(high / low) * self.chance())

    def either(self, share: float, first: Node | float, second: Node | float) -> Node:
        return call("where", self.chance() < share, first, second)

    def sign(self, positive: float = 0.5) -> Node:
        return self.either(positive, 1, -1)

    def at(self, node: Node, end: int, is_extreme: bool = False) -> Node:
        """The value at an anchor of a node whose parameters all have their formulas."""
        point = {column(i): self.anchor(i, end, is_extreme) for i in range(self.width - 1)}
        return substitute([node], self.values | point)[0]

    def assign(self, index: int, value: Node, role: Role = Role.OTHER) -> None:
        if self.is_constrained:
            hint, lower, upper = (parameter(i * self.k + index) for i in range(3))
            value = call(
                "where", self._column(3, self.n_parts - 1) * call("eq", hint, hint), hint, value
            )
            value = self._within(value, lower, upper, role)
        self.values[parameter(index)] = value
        self.roles[index] = role
        self.assigned |= 1 << index

    def _within(self, value: Node, lower: Node, upper: Node, role: Role) -> Node:
        """A value out of bounds is drawn from them. First the other sign is tried, but not for a
        phase, half of whose circle would then never be drawn."""
        chance = self.chance()
        inside = call(
            "where", lower > -math.inf, lower + chance * abs(value), upper - chance * abs(value)
        )
        inside = call("where", upper - lower < math.inf, lower + chance * (upper - lower), inside)
        for option in (value,) if role is Role.PHASE else (-value, value):
            inside = call("where", (lower <= option) * (option <= upper), option, inside)
        return inside

    def outputs(self, is_linear: bytes, filler: Node) -> tuple[list[Node], int]:
        """The formulas, with `filler` for the linear parameters, and their number of columns."""
        sizes = (
            2 * (self.n_parts + 1) * self.width,
            0 if self.wave_variable is None else self.n_parts,
            self.n_chances,
            self.n_parts * self.is_constrained,
        )
        columns = [self._column(kind, i) for kind, size in enumerate(sizes) for i in range(size)]
        values = [filler if is_linear[i] else self.values[parameter(i)] for i in range(self.k)]
        return substitute(values, {old: column(i) for i, old in enumerate(columns)}), len(columns)
