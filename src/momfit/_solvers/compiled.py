"""A graph model on the vector machine."""

from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from momfit._expressions import (
    Node,
    amplitudes_outermost,
    call,
    column,
    compile_program,
    constant,
    gradient,
    hoist,
    parameter,
)
from momfit._kernels.gauss_newton import CompiledSolver
from momfit._kernels.machine import Tape
from momfit._kernels.rows import Rows, rectangular
from momfit._kernels.solver import Solver
from momfit._models.losses import SQUARED, Loss
from momfit._models.model import GraphModel
from momfit._solvers.engine import Engine
from momfit._typing import Floats

# A hoisted column takes memory, and saves little on a series long enough to be sampled first.
LONGEST_HOISTED = 100_000

_NO_PARAMETERS = np.empty(0)


class CompiledEngine(Engine):
    """Its inputs are the model's variables. Hoisted columns, such as log(x), follow the weight."""

    path = "compiled"
    model: GraphModel

    def __init__(self, model: GraphModel, is_weighted: bool, hoists: bool) -> None:
        self.model = model
        self._hoists = hoists
        self.response = len(model.variables)
        self.weight = self.response + 1 if is_weighted else -1
        curve = amplitudes_outermost(model.node)
        self._outputs = self._fitting_outputs = [*gradient(curve, model.k), curve]
        hoisted: list[Node] = []
        first_hoisted = self.response + 1 + is_weighted
        if hoists:
            hoisted, self._fitting_outputs = hoist(self._outputs, self.response, first_hoisted)
        self.n_columns = first_hoisted + len(hoisted)
        self.prelude = Tape(compile_program(hoisted, 0, self.response)) if hoisted else None
        self._loss_tapes: dict[Loss, Tape] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return compiled_engine, (self.model, self.weight >= 0, self._hoists)

    def with_hoisted(self, rows: Rows) -> Rows:
        """Adds the hoisted columns to rows that have the others."""
        assert self.prelude is not None
        variables = rows.columns[: self.response]
        is_shared = all(rows.shared[: self.response])
        if is_shared or not any(rows.shared[: self.response]):
            inputs = rectangular(variables, 1, variables[0].size)
        else:
            inputs = rows
        hoisted = self.prelude.evaluate(inputs, _NO_PARAMETERS)
        at = self.n_columns - len(hoisted)
        return rows.with_columns(
            (*rows.columns[:at], *hoisted, *rows.columns[at:]),
            rows.shared[:at] + bytes([is_shared]) * len(hoisted) + rows.shared[at:],
        )

    def solver(self, loss: Loss = SQUARED, workers: int = 1, residuals: bool = False) -> Solver:
        tape = self._loss_tapes.get(loss)
        if tape is None:
            tape = self._loss_tapes[loss] = self._compile(loss)
        return CompiledSolver(
            tape,
            self.model.is_linear,
            self.response,
            self.weight,
            workers,
            self._residual_tape if residuals else None,
        )

    def weighted(self) -> Engine:
        return compiled_engine(self.model, True, self._hoists)

    def _compile(self, loss: Loss) -> Tape:
        *slopes, mean = self._fitting_outputs
        settings = [parameter(self.model.k + i) for i in range(loss.n_settings)]
        weight = column(self.weight) if self.weight >= 0 else None
        terms = loss.terms(column(self.response), mean, weight, settings)
        if loss.rejects and terms.weight is not None:
            slopes = [call("where", terms.weight, slope, 0.0) for slope in slopes]
        outputs = [*slopes, terms.residual]
        if terms.cost is not None:
            outputs += [constant(1) if terms.weight is None else terms.weight, terms.cost]
        elif terms.weight is not None:
            outputs.append(terms.weight)
        return Tape(compile_program(outputs, self.model.k + loss.n_settings, self.n_columns))

    @cached_property
    def _value_tape(self) -> Tape:
        return Tape(compile_program([self.model.node], self.model.k, self.response))

    @cached_property
    def _jacobian_tape(self) -> Tape:
        return Tape(compile_program(self._outputs, self.model.k, self.response))

    @cached_property
    def _residual_tape(self) -> Tape:
        residual = column(self.response) - self._fitting_outputs[-1]
        if self.weight >= 0:
            residual *= column(self.weight)
        return Tape(compile_program([residual], self.model.k, self.n_columns))

    def values(self, rows: Rows, theta: Floats) -> Floats:
        return self._value_tape.evaluate(rows, theta).reshape(-1)

    def jacobian(self, rows: Rows, theta: Floats) -> Floats:
        return self._jacobian_tape.evaluate(rows, theta)

    def predict(self, variables: list[Any], theta: Floats, with_slopes: bool) -> Floats:
        count, length = len(theta), variables[0].shape[-1]
        tape = self._jacobian_tape if with_slopes else self._value_tape
        outputs = tape.evaluate(rectangular(tuple(variables), count, length), theta)
        return outputs.reshape(len(outputs), count, length)

    def residuals(self, rows: Rows, theta: Floats) -> Floats:
        return self._residual_tape.evaluate(rows, theta).reshape(-1)


@lru_cache(maxsize=256)
def compiled_engine(model: GraphModel, is_weighted: bool, hoists: bool) -> CompiledEngine:
    return CompiledEngine(model, is_weighted, hoists)
