"""A function that could not be traced, on SciPy's solvers and finite differences."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np

from momfit._expressions import column, compile_program, constant, parameter
from momfit._inputs import as_numbers
from momfit._kernels.callback import CallbackSolver
from momfit._kernels.differences import CENTRAL, ROUGH, Curve
from momfit._kernels.machine import Tape
from momfit._kernels.moves import squared_terms
from momfit._kernels.rows import Rows, rectangular
from momfit._kernels.solver import Solver
from momfit._models.losses import SQUARED, Loss
from momfit._solvers.engine import Engine
from momfit._solvers.fallback_argument import copier
from momfit._solvers.fallback_calls import Calls, Series, agree, generic_point
from momfit._solvers.fallback_descent import RANK_TOLERANCE, Descent, Terms
from momfit._status import Status
from momfit._typing import Floats, Integers
lazy from momfit._models.symmetries import find_symmetries

_ROUGH = 1e-3  # a tolerance from which an answer is only a start for something else
_SCREENED_ROWS = 16
_NO_SETTINGS = np.empty(0)


class FallbackEngine(Engine):
    """Its inputs are the model's variables, and then each row's position in the batch."""

    path = "scipy"

    def __init__(self, calls: Calls, is_weighted: bool) -> None:
        self.calls, self.model = calls, calls.model
        self.response = calls.position + 1
        self.weight = self.response + 1 if is_weighted else -1
        self.n_columns = self.response + 1 + is_weighted

    def __reduce__(self) -> tuple[Any, ...]:
        return FallbackEngine, (self.calls, self.weight >= 0)

    def solver(self, loss: Loss = SQUARED, workers: int = 1, residuals: bool = False) -> Solver:
        reads = bytes(self.calls.position).ljust(self.n_columns, b"\1")
        return CallbackSolver(
            _Backend(self, loss), self.model.is_linear, reads, self.response, self.weight,
            loss.n_settings, RANK_TOLERANCE,
        )  # fmt: skip

    def weighted(self) -> Engine:
        return FallbackEngine(self.calls, True)

    def _columns(self, rows: Rows, index: int) -> Iterator[Floats]:
        values, is_shared = rows.columns[index].reshape(-1), rows.shared[index]
        for first, length in rows.spans.tolist():
            yield values[:length] if is_shared else values[first : first + length]

    @np.errstate(all="ignore")
    def _by_series(
        self, compute: Callable[[Series, Integers | None, Floats], Floats], shape: tuple[int, ...],
        rows: Rows, theta: Floats,
    ) -> Floats:  # fmt: skip
        out, end = np.full((*shape, rows.total), np.nan), 0
        points = np.broadcast_to(theta, (rows.count, self.model.k))
        for positions, point in zip(self._columns(rows, self.calls.position), points, strict=True):
            if len(positions) and not np.isnan(point).any():
                series = self.calls.series(positions[0])
                part = compute(series, series.rows_at(positions), point)
                out[..., end : end + len(positions)] = part
            end += len(positions)
        return out

    def values(self, rows: Rows, theta: Floats) -> Floats:
        return self._by_series(Series.values, (), rows, theta)

    def jacobian(self, rows: Rows, theta: Floats) -> Floats:
        return self._by_series(Series.jacobian, (self.model.k + 1,), rows, theta)

    @np.errstate(all="ignore")
    def residuals(self, rows: Rows, theta: Floats) -> Floats:
        residuals = np.concatenate([[], *self._columns(rows, self.response)])
        residuals -= self.values(rows, theta)
        if self.weight >= 0:
            residuals *= np.concatenate([[], *self._columns(rows, self.weight)])
        return residuals

    @np.errstate(all="ignore")
    def predict(self, variables: list[Any], theta: Floats, with_slopes: bool) -> Floats:
        calls, argument = self.calls, self.calls.model.argument
        function = calls.model.function
        curves = {}
        for index in np.flatnonzero(~np.isnan(theta[:, 0])):
            series, point = calls.series(calls.rows.spans[index, 0]), theta[index]
            calls.require_unchanged(series)
            if argument.kind is None:
                fresh = copier(variables[0])
                size = as_numbers(function(fresh(), *point), "The model's result").size
            else:
                own = [values[index % len(values)] for values in variables]
                fresh, size = copier(argument.built(own)), len(own[0])
            curve = Curve(function, fresh, calls.judge, size, None, None, True)
            curves[index] = curve.values(point)
            if with_slopes:
                curves[index] = curve.jacobian(point, curves[index], *series.room(point), CENTRAL)
        if not curves:
            size = argument.n_rows if argument.kind is None else variables[0].shape[-1]
        out = np.full((with_slopes * self.model.k + 1, len(theta), size), np.nan)
        for index, values in curves.items():
            out[:, index] = values
        return out

    @cached_property
    @np.errstate(all="ignore")
    def symmetries(self) -> Integers:
        """Sought near the start, since nothing says where else the function is defined."""
        calls = self.calls
        if not calls.rows.total:
            return self.model.symmetries
        series = calls.series(calls.rows.spans[calls.rows.spans[:, 1].argmax(), 0])
        near = np.where(np.isnan(series.start), calls.last_solution, series.start)
        point = generic_point(near, series.lower, series.upper)
        whole = series.unchecked(None, False)
        few = np.linspace(0, series.size - 1, _SCREENED_ROWS).astype(np.int64)

        def within_bounds(compute: Callable[[Floats], Floats], n: int, thetas: Floats) -> Floats:
            is_allowed = np.ones(len(thetas), bool)
            if series.lower is not None:
                is_allowed = ((series.lower <= thetas) & (thetas <= series.upper)).all(axis=1)
            curves = np.full((len(thetas), n), np.nan)
            for index in is_allowed.nonzero()[0]:
                curves[index] = compute(thetas[index])
            return curves

        curves = partial(within_bounds, whole.values, series.length)
        # Even if the function mixes rows, a symmetry holds on a few of them too.
        screen = partial(within_bounds, partial(series.probe, few), len(few))
        can_screen = np.isfinite(screen(point[None])).any()
        return find_symmetries(curves, point, screen=screen if can_screen else None)


@lru_cache(maxsize=64)
def _loss_tape(loss: Loss, is_weighted: bool) -> Tape:
    """The residual, weight and cost of a row, from the columns mean, y and 1/sigma."""
    settings = [parameter(i) for i in range(loss.n_settings)]
    residual, weight, cost = loss.terms(
        column(1), column(0), column(2) if is_weighted else None, settings
    )
    weight = constant(1) if weight is None else weight
    outputs = [residual, weight, weight * residual * residual if cost is None else cost]
    return Tape(compile_program(outputs, loss.n_settings, 2 + is_weighted))


class _Backend:
    """What `CallbackSolver` asks for, one problem at a time."""

    def __init__(self, engine: FallbackEngine, loss: Loss) -> None:
        self.engine, self.calls, self.loss = engine, engine.calls, loss

    def _locate(
        self, columns: list[Floats], theta: Floats
    ) -> tuple[Series, Integers | None] | None:
        positions = columns[self.calls.position]
        if not (len(positions) and math.isfinite(sum(theta.tolist()))):
            return None
        series = self.calls.series(positions[0])
        return series, series.rows_at(positions)

    def _terms(self, columns: list[Floats], settings: Floats | None) -> Terms:
        data = columns[self.engine.response :]
        y, root = data[0], data[1] if len(data) > 1 else None
        if self.loss is SQUARED:
            return partial(squared_terms, y, root)
        tape = _loss_tape(self.loss, root is not None)
        settings = _NO_SETTINGS if settings is None else settings

        def general(values: Floats) -> tuple[Floats, Floats | None, float]:
            rows = rectangular((values, *data), 1, len(y))
            residuals, weights, costs = tape.evaluate(rows, settings)
            roots = np.sqrt(weights)
            residuals *= roots
            return residuals, roots, float(costs.sum() + 0 * residuals.sum())

        return general

    @np.errstate(all="ignore")
    def solve(
        self, columns: list[Floats], start: Floats, lower: Floats | None, upper: Floats | None,
        settings: Floats | None, tolerance: float, max_passes: int,
    ) -> tuple[Floats, float, int, int]:  # fmt: skip
        if lower is not None:
            start = start.clip(lower, upper)
        located = self._locate(columns, start)
        if located is None:
            return start, math.nan, Status.NOT_FINITE, 0
        series, rows = located
        terms = self._terms(columns, settings)
        shortcut = series.shortcut(rows, start)
        descent = Descent(
            shortcut or series.curve(rows, start), terms, self.loss is SQUARED, lower, upper
        )
        status = descent.run(start, tolerance, max_passes)
        if status == Status.NOT_FINITE:
            return start, descent.cost if descent.cost < math.inf else math.nan, status, 1
        theta = descent.theta
        # A function may mix rows for some parameters only.
        if shortcut and tolerance < _ROUGH:
            series.is_row_by_row = agree(series.values(rows, theta), descent.values)
            if not series.is_row_by_row:
                return self.solve(columns, start, lower, upper, settings, tolerance, max_passes)
        has_every_slope = (
            lower is None or upper is None or bool(((lower < upper) | series.is_fixed).all())
        )
        if (
            rows is None
            and has_every_slope
            and descent.slopes != ROUGH
            and descent.jacobian is not None
        ):
            series.keep(theta, descent.jacobian)
        self.calls.last_solution = theta
        return theta, descent.cost, status, descent.passes

    @np.errstate(all="ignore")
    def system(
        self, columns: list[Floats], theta: Floats, lower: Floats | None, upper: Floats | None,
        settings: Floats | None, kind: int,
    ) -> tuple[Floats, float, float]:  # fmt: skip
        located = self._locate(columns, theta)
        if located is None:
            return np.full((len(theta) + 1, len(columns[-1])), np.nan), math.nan, 0.0
        held = None if lower is None else lower == upper
        system, error = located[0].slopes(located[1], theta, held, kind)
        system[-1], root, cost = self._terms(columns, settings)(system[-1])
        if root is not None:
            system[:-1] *= root
        if held is not None:
            system[:-1][held] = 0
        return system, cost, error

    @np.errstate(all="ignore")
    def residuals(self, columns: list[Floats], theta: Floats) -> Floats:
        located = self._locate(columns, theta)
        if located is None:
            return np.full(len(columns[-1]), np.nan)
        residuals = columns[self.engine.response] - located[0].values(located[1], theta)
        return residuals if self.engine.weight < 0 else residuals * columns[self.engine.weight]
