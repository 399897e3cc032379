"""A curve with named parameters: a graph where we have one, else a Python function."""

from functools import cached_property, lru_cache, reduce
from operator import add
from typing import Any

import numpy as np

from momfit._expressions import (
    MAX_PARAMETERS,
    Node,
    column,
    has_kinks,
    linear_parameters,
    parameter,
)
from momfit._typing import Integers
lazy from momfit._models.family import Family
lazy from momfit._models.symmetries import graph_symmetries


class Model:
    """`variables` names the data that the curve reads; a callable's unnamed ones are x0, x1, ..."""

    family: Family | None = None
    is_linear: bytes  # a flag for each parameter
    has_kinks = False

    def __init__(self, text: str, names: tuple[str, ...], variables: tuple[str, ...]) -> None:
        if not names:
            raise ValueError("The model has no parameter to fit. Give it at least one.")
        if len(names) > MAX_PARAMETERS:
            raise ValueError(
                f"The model has {len(names)} parameters, and the limit is {MAX_PARAMETERS}. "
                "Fit a smaller model, or check that its variables are columns of the data."
            )
        self.text = text
        self.names = names
        self.variables = variables
        self.k = len(names)

    @cached_property
    def symmetries(self) -> Integers:
        """The signed permutations of the parameters that leave the curve as it is, one a row."""
        return np.empty((0, self.k), np.int64)


class GraphModel(Model):
    """A formula, a family or a traced callable. Variable i is column i of its graph."""

    def __init__(
        self,
        node: Node,
        text: str,
        names: tuple[str, ...],
        variables: tuple[str, ...],
        family: Family | None = None,
    ) -> None:
        super().__init__(text, names, variables)
        self.node = node
        self.family = family
        linear = linear_parameters(node, self.k)
        self.is_linear = bytes(i in linear for i in range(self.k))
        self.has_kinks = has_kinks(node)

    @cached_property
    def symmetries(self) -> Integers:
        return graph_symmetries(self.node, self.k)

    def __reduce__(self) -> tuple[Any, ...]:
        return graph_model, (self.node, self.text, self.names, self.variables, self.family)


@lru_cache(maxsize=256)
def graph_model(
    node: Node,
    text: str,
    names: tuple[str, ...],
    variables: tuple[str, ...],
    family: Family | None = None,
) -> GraphModel:
    """One object for each model, since its tapes are cached by its identity."""
    return GraphModel(node, text, names, variables, family)


@lru_cache(maxsize=64)
def linear_model(k: int, has_offset: bool = False) -> GraphModel:
    """The sum of k columns of slopes, each times its parameter: any model, linearised.

    An offset is the second column. The first then only orders the rows.
    """
    leading = ("order", "offset") * has_offset
    terms = [parameter(i) * column(len(leading) + i) for i in range(k)]
    node = reduce(add, [column(1), *terms] if has_offset else terms)
    slopes, names = (tuple([f"{word}{i}" for i in range(k)]) for word in ("slope", "theta"))
    return graph_model(node, "linear", names, leading + slopes)
