"""Calls a function that could not be traced, so that it is one model on any of a series' rows.

The function may mix rows, or hold arrays of its own. So it gets all of a series' x, and the rows
wanted are picked from what it returns. Each row carries its position in the batch for that.
"""

import math
import pickle
from collections.abc import Callable
from typing import Any

import numpy as np

from momfit._inputs import as_numbers, brief
from momfit._kernels.differences import CENTRAL, Curve
from momfit._kernels.rows import Rows
from momfit._models.model import Model
from momfit._solvers.fallback_argument import Argument, copier, take_rows, take_series
from momfit._typing import Flags, Floats, Integers

# How a function says that parameters are outside its domain, as math.log and math.exp do.
_DOMAIN_ERRORS = (ArithmeticError, ValueError, IndexError)
_MOST_EXCUSES = 1000  # before any call has worked
_SCALES = (1, 1e-3, 1e3, 1e-6, 1e6, 1e-12, 1e12)  # to try for a parameter with no start
_SHORTEST_SPLIT = 100  # a shorter series costs no more to evaluate than a part of it


class CallableModel(Model):
    """A function that could not be traced, and the x that it is called with."""

    def __init__(
        self, function: Callable[..., Any], text: str, names: tuple[str, ...],
        variables: tuple[str, ...], argument: Argument,
    ) -> None:  # fmt: skip
        super().__init__(text, names, variables)
        self.function, self.argument, self.is_linear = function, argument, bytes(self.k)


def generic_point(theta: Floats, lower: Floats | None, upper: Floats | None) -> Floats:
    """A point near `theta` with no zeros or equal values to switch a term off."""
    irregular = 0.5 + np.arange(1, len(theta) + 1) * 0.6180339887498949 % 1
    point = np.where((theta == 0) | np.isnan(theta), irregular, theta * (1 + 0.05 * irregular))
    if lower is None or upper is None:
        return point
    edge = np.clip(point, lower, upper)
    room = np.minimum(upper - lower, np.where(edge == 0, 1, np.abs(edge)))
    return edge + np.sign(edge - point) * room * 0.1 * irregular


def agree(first: Floats, second: Floats, tolerance: float = 1e-13) -> bool:
    scale = np.abs(first).max(initial=0, where=np.isfinite(first))
    is_close = np.abs(first - second) <= tolerance * (np.abs(first) + 1e-3 * scale)
    return bool((is_close | (first == second) | (np.isnan(first) & np.isnan(second))).all())


def _own(values: Floats | None, index: int) -> Any:
    """One series' row of what may be given for each or for all."""
    return values if values is None or values.ndim == 1 else values[index]


class Judge:
    """Checks what a function returns, and excuses domain errors at points that we made up."""

    def __init__(self) -> None:
        self.has_worked = False
        self.n_excused = 0
        self.error: Exception | None = None

    def excuses(self, error: Exception) -> bool:
        self.error = error
        self.n_excused += 1
        return isinstance(error, _DOMAIN_ERRORS) and (
            self.has_worked or self.n_excused < _MOST_EXCUSES
        )

    def convert(self, result: Any, size: int) -> Floats:
        if result is None:
            raise TypeError("The model returned None. Return its value for each row.")
        values = as_numbers(result, "The model's result")
        if values.size == 1 or values.shape == (size,):
            return np.ascontiguousarray(np.broadcast_to(values.reshape(-1), size))
        raise ValueError(
            f"The model returned shape {values.shape} for {size} rows. "
            "Check that x and y have the same rows, and return a 1-D array."
        )


class Series:
    """One series' x. `places` says where each row is among the function's `size` values."""

    def __init__(self, calls: Calls, index: int) -> None:
        self.calls, self.index = calls, index
        self.first, self.length = first, length = calls.rows.spans[index].tolist()
        self.size = length
        self.every_position = np.arange(float(first), first + length).tobytes()
        self.places: Integers | None = None
        self.start = _own(calls.start, index)
        self.lower, self.upper = _own(calls.lower, index), _own(calls.upper, index)
        self.is_fixed = self.lower is not None and self.lower == self.upper
        *variables, sources = columns = [
            values[:length] if calls.rows.shared[i] else values[first : first + length]
            for i, values in enumerate(calls.rows.columns)
        ]
        self.weights = None if calls.weights is None else calls.weights[first : first + length]
        argument = calls.model.argument
        if argument.kind is not None:
            self.x = argument.built(variables)
        elif calls.shape is None:
            self.x = take_rows(argument.given, sources.astype(np.int64), calls.n_given)
        else:
            self.x = take_series(argument.given, index, calls.shape)
        self.fresh = copier(self.x)
        self.is_row_by_row = length >= _SHORTEST_SPLIT
        self.probes: list[tuple[Floats, Floats]] = []
        self.part: tuple[bytes, Curve] | None = None  # the last rows computed alone
        self.recent: tuple[bytes, Floats, float] | None = None  # the last `slopes`, and where
        self.last_rows = b""
        if calls.has_gaps:
            self._mend(columns)

    def _curve(
        self, fresh: Callable[[], Any], size: int, picks: Integers | None, is_strict: bool,
        weights: Floats | None = None,
    ) -> Curve:  # fmt: skip
        calls = self.calls
        return Curve(calls.model.function, fresh, calls.judge, size, picks, weights, is_strict)

    def probe(self, rows: Integers, theta: Floats) -> Floats:
        """The values on an x that the caller never gave, where any failure is ours."""
        try:
            x = take_rows(self.x, rows, self.size)
            return self._curve(copier(x), len(rows), None, True).values(theta)
        except Exception:
            return np.full(len(rows), np.nan)

    def _mend(self, columns: list[Floats]) -> None:
        """Rows with no x copy another row if that changes no other value, and else are removed."""
        is_whole = np.isfinite(np.array(columns)).all(axis=0)
        whole = np.flatnonzero(is_whole)
        if len(whole) in (0, self.length):
            return
        ends = whole[[columns[0][whole].argmin(), columns[0][whole].argmax()]]
        fillings = [np.where(is_whole, np.arange(self.length), end) for end in ends]
        for scale in _SCALES:
            near = np.where(np.isnan(self.start), scale, self.start)
            point = generic_point(near, self.lower, self.upper)
            low, high = (self.probe(rows, point)[whole] for rows in fillings)
            if 0 < np.ptp(low) < np.inf:
                break
        # A flat or undefined curve shows nothing, but a function that needs every row says so.
        can_shrink = np.isfinite(self.probe(whole, point)).any()
        if agree(low, high) and (0 < np.ptp(low) < np.inf or not can_shrink):
            self.x = take_rows(self.x, fillings[0], self.length)
        else:
            self.x = take_rows(self.x, whole, self.length)
            self.size, self.places = len(whole), np.maximum(np.cumsum(is_whole) - 1, 0)
        self.fresh = copier(self.x)

    def rows_at(self, positions: Floats) -> Integers | None:
        """Rows counted within the series, or None for all of them in order."""
        if len(positions) == self.length and positions.tobytes() == self.every_position:
            return None
        return positions.astype(np.int64) - self.first

    def curve(self, rows: Integers | None, theta: Floats) -> Curve:
        """Errors pass through unless we made `theta` up."""
        self.calls.require_unchanged(self)
        return self.unchecked(rows, theta.tobytes() == self.start.tobytes())

    def unchecked(self, rows: Integers | None, is_strict: bool) -> Curve:
        picks, weights = self.places, self.weights
        if rows is not None:
            picks = rows if picks is None else picks[rows]
            weights = None if weights is None else weights[rows]
        return self._curve(self.fresh, self.size, picks, is_strict, weights)

    def shortcut(self, rows: Integers | None, theta: Floats) -> Curve | None:
        """A curve that computes these rows alone, if that saves time and gives the same values."""
        if rows is None or not self.is_row_by_row or 3 * len(rows) > self.length:
            return None
        self.calls.require_unchanged(self)
        if self.part is None or self.part[0] != rows.tobytes():
            curve = self._proven(rows, theta)
            if curve is None:
                return None
            self.part = rows.tobytes(), curve
        return self.part[1].renewed(theta.tobytes() == self.start.tobytes())

    def _proven(self, rows: Integers, theta: Floats) -> Curve | None:
        if not self.probes:
            points = theta.copy(), generic_point(theta, self.lower, self.upper)
            probes = [(point, self.unchecked(None, False).values(point)) for point in points]
            if not np.ptp(probes[1][1]) > 0:
                return None
            self.probes = probes
        weights = None if self.weights is None else self.weights[rows]
        try:
            x = take_rows(self.x, rows if self.places is None else self.places[rows], self.size)
            curve = self._curve(copier(x), len(rows), None, True, weights)
            for point, values in self.probes:
                part, wanted = curve.values(point), values[rows]
                self.is_row_by_row &= part.tobytes() == wanted.tobytes() or agree(wanted, part)
        except Exception:  # such as a function that holds an array as long as the series
            self.is_row_by_row = False
        return curve if self.is_row_by_row else None

    def known(self, theta: Floats) -> Floats | None:
        key, jacobian = self.calls.known.get(self.index, (None, None))
        return jacobian if key == theta.tobytes() else None

    def values(self, rows: Integers | None, theta: Floats) -> Floats:
        jacobian = self.known(theta)
        if jacobian is None:
            return self.curve(rows, theta).values(theta)
        return jacobian[-1].copy() if rows is None else jacobian[-1, rows]

    def jacobian(self, rows: Integers | None, theta: Floats) -> Floats:
        return self.slopes(rows, theta, None, CENTRAL)[0]

    def slopes(
        self, rows: Integers | None, theta: Floats, held: Flags | None, kind: int
    ) -> tuple[Floats, float]:
        """The Jacobian and its `Curve.error`. The slopes of `held` parameters may be left at zero.

        Found for the whole series and kept, since MOM asks for each group at the same point.
        """
        key = theta.tobytes() + (b"" if held is None else held.tobytes())
        jacobian, error = self.known(theta), 0.0
        if jacobian is None and self.recent is not None and self.recent[0] == key:
            _, jacobian, error = self.recent
        if jacobian is None or (error and kind == CENTRAL):
            lower, upper = self.room(theta)
            if held is not None:
                lower = np.where(held, theta, -np.inf if lower is None else lower)
                upper = np.where(held, theta, np.inf if upper is None else upper)
                if (held > self.is_fixed).any():
                    kind = CENTRAL  # at the wild points of a search, a check seldom passes
            # The same few rows at one point after another are a search for a start.
            is_search = held is not None and rows is not None and rows.tobytes() == self.last_rows
            self.last_rows = b"" if rows is None else rows.tobytes()
            curve = self.shortcut(rows, theta) if is_search else None
            if curve is not None:
                return curve.jacobian(theta, curve.values(theta), lower, upper, CENTRAL), 0.0
            curve = self.curve(None, theta)
            values = curve.values(theta) if jacobian is None else jacobian[-1]
            jacobian, error = curve.jacobian(theta, values, lower, upper, kind), curve.error
            self.recent = key, jacobian, error
        return jacobian.copy() if rows is None else jacobian.take(rows, axis=1), error

    def room(self, theta: Floats) -> tuple[Floats | None, Floats | None]:
        """The bounds of finite differences. A linear step may have left the caller's."""
        if self.lower is None or self.upper is None:
            return None, None
        return np.minimum(self.lower, theta), np.maximum(self.upper, theta)

    def keep(self, theta: Floats, jacobian: Floats) -> None:
        if self.calls.estimate is None:
            self.calls.known[self.index] = theta.tobytes(), jacobian


class Calls:
    """The function and the x of every series, before any row was left out.

    `rows` has the variables, and then each row's number in the caller's arrays. `shape` is that of
    the response, or None for a long table that was split by label.
    """

    def __init__(
        self, model: CallableModel, rows: Rows, shape: tuple[int, ...] | None, is_weighted: bool,
        start: Floats, lower: Floats | None, upper: Floats | None,
    ) -> None:  # fmt: skip
        self.model, self.shape = model, shape
        self.start, self.lower, self.upper = start, lower, upper
        self.position = n = len(model.variables)
        self.n_given = model.argument.n_rows
        self.rows = rows.with_columns(rows.columns[: n + 1], rows.shared[: n + 1]).copy()
        self.has_gaps = not self.rows.is_finite(1)
        self.weights = None
        if is_weighted:
            weights = np.nan_to_num(rows.columns[n + 2].reshape(-1), posinf=0)
            self.weights = np.tile(weights, rows.count) if rows.shared[n + 2] else weights
        self.judge = Judge()
        self.known: dict[int, tuple[bytes, Floats]] = {}  # a point and its Jacobian, by series
        self.estimate: Floats | None = None
        self.latest: Series | None = None
        self.last_solution: Floats | float = np.nan
        self.is_lost = False

    def numbered(self, rows: Rows) -> Rows:
        """The rows, with their positions in the batch in place of the caller's row numbers."""
        if rows.count == 1 and self.shape is not None:
            return rows
        columns, shared = list(rows.columns), bytearray(rows.shared)
        columns[self.position], shared[self.position] = np.arange(float(rows.total)), 0
        return rows.with_columns(tuple(columns), bytes(shared))

    def series(self, position: float) -> Series:
        latest = self.latest
        if latest is None or not latest.first <= position < latest.first + latest.length:
            index = 0
            if self.rows.count > 1:
                index = int(np.searchsorted(self.rows.spans[:, 0], int(position), "right")) - 1
            latest = self.latest = Series(self, index)
        return latest

    def remember(self, theta: Floats) -> None:
        """Keeps the values and slopes at the estimates, from which results are computed."""
        failed = list(map(math.isnan, theta[:, 0].tolist()))
        error, self.judge.error = self.judge.error, None
        if error is not None and all(failed) and (len(failed) == 1 or not self.judge.has_worked):
            raise error
        for index, first in enumerate(self.rows.spans[:, 0].tolist()):
            if not failed[index] and self.known.get(index, (None,))[0] != theta[index].tobytes():
                with np.errstate(all="ignore"):
                    series = self.series(first)
                    series.keep(theta[index], series.jacobian(None, theta[index]))
        self.estimate = theta

    def require_unchanged(self, series: Series) -> None:
        """After the fit, the function must still give the curve that was fitted."""
        if self.estimate is None:
            return
        name = brief(self.model.text)
        if self.is_lost:
            raise ValueError(
                f"This needs the function {name}, which could not be pickled with the result. "
                "Define it at the top level of a module, or ask before pickling."
            )
        theta = self.estimate[series.index]
        fitted = series.known(theta)
        if fitted is not None and not agree(
            fitted[-1], series.unchecked(None, True).values(theta), 1e-9
        ):
            raise ValueError(
                f"The function {name} no longer gives the curve that was fitted, so something that "
                "it reads has changed. Restore that, or call the function with the estimates."
            )

    def __getstate__(self) -> dict[str, Any]:
        state = vars(self) | {"latest": None, "judge": Judge()}
        try:
            pickle.dumps(self.model)
        except pickle.PicklingError, AttributeError, TypeError:
            model = CallableModel(
                _lost, self.model.text, self.model.names, self.model.variables, Argument(0)
            )
            state |= {"model": model, "is_lost": True, "has_gaps": False}
        return state


def _lost(*arguments: Any) -> None:
    """Stands for a function that could not be pickled, and is never called."""
