"""Two exponentials whose rates can change places, though no two parameters can.

Absorption and elimination do so where the second is written as a clearance over a volume.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from momfit._expressions import Node, column, constant, substitute
from momfit._expressions.graph import topological_order
from momfit._kernels.rows import Rows, rectangular
from momfit._models.model import GraphModel, Model, graph_model
from momfit._solvers.compiled import CompiledEngine, compiled_engine
from momfit._solvers.problem import Problem
from momfit._starts.matching import is_nearer, ordinary_problem, refit_curves
from momfit._typing import Flags, Floats


class _Rates(NamedTuple):
    """A model of its own, which gives one rate in each of two rows."""

    engine: CompiledEngine
    owners: tuple[list[int], list[int]]  # the parameters of each rate alone

    def at(self, theta: Floats) -> Floats:
        return self.engine.values(_two_rows(np.zeros((len(theta), 2))), theta).reshape(-1, 2)

    def exchanged(self, problem: Problem, theta: Floats) -> tuple[Floats, Flags]:
        rates = self.at(theta)
        images = self.engine.solver().solve(_two_rows(rates[:, ::-1].copy()), theta)[0]
        images, is_same = refit_curves(problem, theta, images)
        return images, is_same & np.isclose(self.at(images), rates[:, ::-1], 1e-6, 0).all(axis=1)


def _two_rows(y: Floats) -> Rows:
    return rectangular((np.array([0.0, 1.0]), y), len(y), 2)


def order_rates(problem: Problem, theta: Floats, usual: Floats) -> None:
    """Takes, in place, the order nearer the start, or else that in which `usual` has them."""
    if (rates := rates_of(problem.engine.model)) is None:
        return
    first, second = (usual[owners].max() for owners in rates.owners)
    is_unusual = np.diff(np.abs(rates.at(theta)))[:, 0] * (second - first) < 0
    (at,) = (is_unusual | ~np.isnan(problem.start).all(axis=-1)).nonzero()
    if len(at):
        part = problem.take(at)
        images, is_same = rates.exchanged(part, theta[at])
        turns = is_same & is_nearer(images, theta[at], part.start, is_unusual[at])
        theta[at[turns]] = images[turns]


@lru_cache(maxsize=256)
def rates_of(model: Model) -> _Rates | None:
    """None unless the model has two such rates."""
    if not isinstance(model, GraphModel) or len(model.symmetries):
        return None
    nodes = topological_order([model.node])
    exponents = [n.operands[0] for n in nodes if n.op == "exp" and n.columns and n.parameters]
    if len(exponents) != 2:
        return None
    first, second = exponents
    masks = first.parameters & ~second.parameters, second.parameters & ~first.parameters
    if not all(masks) or (first.parameters | second.parameters).bit_count() < 3:
        return None
    node = (1 - column(0)) * _rate(first, model) + column(0) * _rate(second, model)
    engine = compiled_engine(graph_model(node, "", model.names, ("x",)), False, False)
    own, other = ([i for i in range(model.k) if mask >> i & 1] for mask in masks)
    rates, problem = _Rates(engine, (own, other)), ordinary_problem(model, 1)
    return rates if rates.exchanged(problem, problem.start)[1][0] else None


def _rate(exponent: Node, model: Model) -> Node:
    """Its change between two points, which is the rate or a fixed multiple of it."""
    low, high = (
        substitute([exponent], {column(i): constant(x) for i in range(len(model.variables))})[0]
        for x in (2, 3)
    )
    return high - low
