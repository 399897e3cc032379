"""Draws the parts of a fit on Matplotlib axes."""

from typing import Any

import numpy as np

from momfit._presenting.text import printable
from momfit._results.single import Result
from momfit._typing import Flags, Floats, Integers

# Okabe and Ito's colours, which colour-blind readers can tell apart. Vermilion marks outliers.
COLOURS = ("#0072B2", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
OUTLIER, ROW = "#D55E00", "0.35"
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}

_MOST_POINTS = 10_000
_FEW_POINTS = 200
_MOST_BARS = 500
_CURVE_POINTS = 1000
# Outliers that would stretch an axis by more than this factor are shown on its edge.
_STRETCH = 6

type Legend = list[tuple[Any, str]]


class View:
    """One fit's rows, against its variable or, if it has several, against the fitted values."""

    def __init__(self, result: Result, log_x: bool | None) -> None:
        self.result = result
        self.inference = inference = result._inference
        variables = result._origin.variables
        self.has_curve = len(variables) == 1
        self.x = result._problem.column(0) if self.has_curve else inference.fitted
        self.x_name = variables[0] if self.has_curve else f"fitted {result._origin.response}"
        self.is_weighted = result._problem.engine.weight >= 0
        self.is_log = self.has_curve and _is_dose_like(self.x) if log_x is None else log_x
        if self.is_log and not self.x.min() >= 0 < self.x.max():
            raise ValueError(f"log_x is True, but the axis starts at {self.x.min():g}. Omit it.")

    def set_x_axis(self, ax: Any) -> None:
        if self.is_log:
            least = self.x[self.x > 0].min()
            if self.x.min() > 0:
                ax.set_xscale("log")
            else:  # A zero dose gets a short linear stretch, below the lowest decade.
                ax.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(least)), linscale=1)

    def draw_curve(self, ax: Any, colour: str, level: float | None) -> tuple[Any, Any]:
        """Returns the line, and the band if a level asks for one and there is any."""
        if not self.has_curve:
            ends = [self.x.min(), self.x.max()]
            return ax.plot(ends, ends, color=colour, zorder=3)[0], None
        problem = self.result._problem
        if self.result.path == "compiled":
            x = self._grid()
            outputs = problem.engine.predict([x[None]], self.inference.theta, True)
        else:  # The function may be another curve, or none, on other rows than its own.
            order = _thinned(np.argsort(self.x))
            x = self.x[order]
            outputs = problem.engine.jacobian(problem.rows, self.inference.theta)[:, None, order]
        line = ax.plot(x, outputs[-1, 0], color=colour, zorder=3)[0]
        if level is None or not self.inference.identified.all():
            return line, None
        low, high = self.inference.band(outputs, level, None)
        return line, ax.fill_between(x, low[0], high[0], color=colour, alpha=0.2, linewidth=0)

    def draw_against(self, ax: Any, other: View, colour: str) -> Any:
        """This fit's values over another's, where several variables leave no curve to draw."""
        rows = _thinned(np.arange(len(other.x)))
        heights = self.result.fitted[~np.isnan(other.result.fitted)]
        return ax.plot(other.x[rows], heights[rows], "_", color=colour, zorder=3)[0]

    def _grid(self) -> Floats:
        low, high = self.x.min(), self.x.max()
        if not self.is_log:
            return np.linspace(low, high, _CURVE_POINTS)
        least = self.x[self.x > 0].min()
        return np.union1d(np.linspace(low, least, 50), np.geomspace(least, high, _CURVE_POINTS))

    def draw_data(self, ax: Any, is_outlier: Flags) -> Legend:
        y = self.inference.y
        if self.is_weighted and len(y) <= _MOST_BARS:
            bars = self.result.scale / self.inference.weight
            ax.errorbar(self.x, y, bars, fmt="none", ecolor="0.7", elinewidth=0.8, zorder=1)
            extent = np.concatenate([(y - bars)[~is_outlier], (y + bars)[~is_outlier]])
        else:
            extent = y[~is_outlier]
        extent = np.concatenate([extent, y[~is_outlier], self.inference.fitted[~is_outlier]])
        ax.set_ylabel(printable(self.result._origin.response), **PLAIN)
        return self._draw_points(ax, y, is_outlier, extent, self.inference.fitted)

    def draw_residuals(self, ax: Any) -> None:
        residuals = self.inference.residuals * self.inference.weight
        is_outlier = self.inference.outliers
        ax.axhline(0, color=COLOURS[0], linewidth=1)
        self._draw_points(ax, residuals, is_outlier, np.append(residuals[~is_outlier], 0))
        ax.set_ylabel("residual / sigma" if self.is_weighted else "residual")

    def _draw_points(
        self, ax: Any, y: Floats, is_outlier: Flags, extent: Floats, wanted: Any = ()
    ) -> Legend:
        low, high = limits(extent, np.append(y, wanted))
        ax.set_ylim(low, high)
        inset = 0.02 * (high - low)
        is_many = len(y) > 1000
        style = {"linestyle": "none", "markersize": 2 if is_many else 4, "rasterized": is_many}
        kinds = [
            (~is_outlier, ".o"[not is_many], ROW, "data"),
            (is_outlier & (y >= low) & (y <= high), "x", OUTLIER, "outlier"),
            (is_outlier & (y > high), "^", OUTLIER, "outlier above the axis"),
            (is_outlier & (y < low), "v", OUTLIER, "outlier below the axis"),
        ]
        legend = []
        for is_shown, marker, colour, name in kinds:
            rows = np.flatnonzero(is_shown)
            # In proportion, so that outliers look no more common than they are, unless few.
            rows = _thinned(rows, max(_MOST_POINTS * len(rows) // len(y), _FEW_POINTS))
            if len(rows):
                heights = y[rows].clip(low + inset, high - inset)
                (points,) = ax.plot(self.x[rows], heights, marker=marker, color=colour, **style)
                if colour == OUTLIER:
                    points.set(markersize=4 if is_many else 6, markeredgewidth=1.4)
                else:
                    points.set_alpha(0.4 if is_many else 0.8)
                total = int(is_shown.sum())
                legend.append(
                    (points, name + f" ({len(rows):,} of {total:,})" * (len(rows) < total))
                )
        return legend


def limits(needed: Floats, wanted: Floats) -> tuple[float, float]:
    """Axis limits around `needed`, and around as much of `wanted` as leaves that readable."""
    needed = needed[np.isfinite(needed)]
    if not len(needed):
        return -1.0, 1.0
    low, high = float(needed.min()), float(needed.max())
    reach = _STRETCH / 2 * (high - low) or abs(high) or 1.0
    near = wanted[(wanted >= low - reach) & (wanted <= high + reach)]
    low, high = near.min(initial=low), near.max(initial=high)
    margin = max(0.06 * (high - low), 1e-12 * abs(high)) if high > low else 0.06 * reach
    return low - margin, high + margin


def draw_votes(ax: Any, name: str, votes: Floats, estimate: float) -> None:
    """One parameter's group estimates along a line, a group to each height."""
    votes = votes[~np.isnan(votes)]
    middle = np.quantile(votes, [0.2, 0.8], method="nearest") if len(votes) else votes
    low, high = limits(np.append(middle, estimate), votes)
    inset = 0.02 * (high - low)
    heights = np.arange(len(votes))
    for is_shown, marker, colour in [
        ((votes >= low) & (votes <= high), "o", ROW),
        (votes < low, "<", OUTLIER),
        (votes > high, ">", OUTLIER),
    ]:
        places = votes[is_shown].clip(low + inset, high - inset)
        ax.plot(places, heights[is_shown], marker, color=colour, markersize=3.5)
    ax.axvline(estimate, color=COLOURS[0])
    ax.set(xlim=(low, high), yticks=[])
    ax.margins(y=0.12)
    ax.locator_params(axis="x", nbins=3)
    ax.tick_params(labelsize="small")
    ax.set_ylabel(printable(name), **PLAIN)


def draw_legend(ax: Any, entries: Legend) -> None:
    # Matplotlib would drop a label that starts with an underscore, so the text is set afterwards.
    legend = ax.legend([artist for artist, _ in entries], ["-"] * len(entries), fontsize="small")
    for text, (_, name) in zip(legend.get_texts(), entries, strict=True):
        text.set(text=printable(name), **PLAIN)


def _thinned(rows: Integers, most: int = _MOST_POINTS) -> Integers:
    """A random choice, in order, since every nth row can trace a pattern that is not there."""
    if len(rows) <= most:
        return rows
    return rows[np.sort(np.random.default_rng(0).choice(len(rows), most, replace=False))]


def _is_dose_like(x: Floats) -> bool:
    """Whether x spans decades, and is spread more evenly over them than over its range."""
    levels = np.unique(x[_thinned(np.arange(len(x)))])
    levels = levels[levels > 0]
    if x.min() < 0 or len(levels) < 4 or levels[-1] / 50 < levels[0]:
        return False
    even = np.linspace(0, 1, len(levels))
    misfits = [
        np.abs((values - values[0]) / (values[-1] - values[0]) - even).mean()
        for values in (np.log(levels), levels)
    ]
    return bool(misfits[0] < misfits[1])
