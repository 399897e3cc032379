"""Lays out the figures of one fit, of a batch and of a comparison."""

import itertools
import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from momfit._estimators import MOM
from momfit._extras import import_extra
from momfit._inputs import brief
from momfit._presenting.drawing import COLOURS, PLAIN, View, draw_legend, draw_votes
from momfit._presenting.summary import describe_model, restraints, series_names
from momfit._presenting.text import number, printable
from momfit._results.base import read_level
from momfit._results.batch import BatchResult
from momfit._results.single import Result
from momfit._typing import Figure

_VOTES_IN_COLUMN = 5
_MOST_VOTE_PANELS = 15
_SERIES_SHOWN = 12
_MOST_SERIES = 400
_DASHES = ("-", "--", "-.", ":")


def _new_figure(width: float, height: float) -> Any:
    pyplot = import_extra("matplotlib.pyplot", "plot", "plot()")
    return pyplot.figure(figsize=(width, height), layout="constrained")


def _whole_figure(ax: Any) -> Figure:
    figure: Figure = ax.figure.figure  # The axes may lie in a subfigure.
    return figure


def _title(text: str) -> str:
    return textwrap.fill(printable(text), 70, max_lines=2, placeholder=" ...")


def plot_fit(result: Result, ax: Any, level: float, log_x: bool | None) -> Figure:
    view, level = View(result, log_x), read_level(level)
    lowest = ax
    if ax is None:
        voted = []
        if isinstance(result.method, MOM):
            voted = [i for i, reason in enumerate(restraints(result)) if reason != "fixed"]
        del voted[_MOST_VOTE_PANELS:]
        n_columns = math.ceil(len(voted) / _VOTES_IN_COLUMN)
        figure = _new_figure(6.8 + 2.2 * n_columns, 5.6)
        sides = figure.add_gridspec(
            1, 1 + bool(voted), width_ratios=[3.1, n_columns][: 1 + bool(voted)]
        )
        ax, lowest = sides[0].subgridspec(2, 1, height_ratios=[3, 1]).subplots(sharex=True)
        if voted:
            _draw_groups(figure, sides[1], result, voted, n_columns)
        view.draw_residuals(lowest)
        n_shown = result._problem.rows.total
        sample = f" (a sample of {n_shown:,} rows)" * (n_shown < result.nobs)
        ax.set_title(_title(describe_model(result) + sample), fontsize="medium", **PLAIN)
    view.set_x_axis(ax)
    line, band = view.draw_curve(ax, COLOURS[0], level)
    entries = [(line, type(result.method).__name__)]
    if band is not None:
        entries.append((band, f"{number(100 * level)}% confidence band"))
    draw_legend(ax, entries + view.draw_data(ax, result._inference.outliers))
    lowest.set_xlabel(printable(view.x_name), **PLAIN)
    return _whole_figure(ax)


def _draw_groups(figure: Any, side: Any, result: Result, voted: list[int], n_columns: int) -> None:
    cells = side.subgridspec(math.ceil(len(voted) / n_columns), n_columns)
    votes = result.group_params
    for place, index in enumerate(voted):
        ax = figure.add_subplot(cells[place])
        draw_votes(ax, result.names[index], votes[:, index], result.theta[index])
        if place == 0:
            ax.set_title(f"Estimates of {len(votes)} groups", fontsize="medium")


def plot_comparison(results: Mapping[str, Result], ax: Any, log_x: bool | None) -> Figure:
    views = {name: View(result, log_x) for name, result in results.items()}
    first = next(iter(views.values()))
    if ax is None:
        ax = _new_figure(6.8, 4.8).subplots()
        ax.set_title(_title(describe_model(first.result)), fontsize="medium", **PLAIN)
    _draw_together(ax, views, has_legend=True)
    return _whole_figure(ax)


def _draw_together(
    ax: Any, views: Mapping[str, View], has_legend: bool, order: Sequence[str] = ()
) -> None:
    """`order` names every method, so that each keeps its colour where another is missing."""
    # A fit that outliers have dragged along has a large scale, and sees few of them.
    judge = min(views, key=lambda name: float(np.median(np.abs(views[name].inference.residuals))))
    base = views[judge]
    base.set_x_axis(ax)
    entries = []
    styles = zip(order or views, itertools.cycle(COLOURS), itertools.cycle(_DASHES))
    for name, colour, dashes in styles:
        if (view := views.get(name)) is None:
            continue
        if base.has_curve or view is base:
            line = view.draw_curve(ax, colour, 0.95 if len(order or views) == 1 else None)[0]
            line.set_linestyle(dashes)
        else:
            line = view.draw_against(ax, base, colour)
        entries.append((line, name))
    by = f" by {judge}" * (len(views) > 1)
    points = base.draw_data(ax, base.inference.outliers)
    entries += [(artist, name.replace("outlier", f"outlier{by}")) for artist, name in points]
    if has_legend:
        draw_legend(ax, entries)
    ax.set_xlabel(printable(base.x_name + by * (not base.has_curve)), **PLAIN)


def plot_batches(results: Mapping[str, BatchResult], series: Any, log_x: bool | None) -> Figure:
    """A small panel for each chosen series, with each method's curve."""
    first = next(iter(results.values()))
    names, chosen = series_names(first), _choose_series(first, series)
    n_columns = math.ceil(math.sqrt(len(chosen)))
    n_rows = math.ceil(len(chosen) / n_columns)
    figure: Figure = _new_figure(max(3.1 * n_columns, 6), 2.5 * n_rows + 0.6)
    shown = f" ({len(chosen)} of {len(names):,} series)" * (len(chosen) < len(names))
    figure.suptitle(_title(describe_model(first) + shown), fontsize="medium", **PLAIN)
    has_legend = True
    for place, index in enumerate(chosen):
        ax = figure.add_subplot(n_rows, n_columns, place + 1)
        views = {
            name: View(result._series(index), log_x)
            for name, result in results.items()
            if result._inference.has_estimate[index]
        }
        title = names[index]
        if views:
            is_first_full = has_legend and len(views) == len(results)
            _draw_together(ax, views, is_first_full, list(results))
            has_legend &= not is_first_full
        else:
            title += f": {first.status.ravel()[index]}"
            _draw_unfitted(ax, first._series(index), log_x)
        ax.set_title(_title(title), fontsize="medium", **PLAIN)
    return figure


def _draw_unfitted(ax: Any, result: Result, log_x: bool | None) -> None:
    if result.nobs and len(result._origin.variables) == 1:
        view = View(result, log_x)
        view.set_x_axis(ax)
        view.draw_data(ax, np.zeros(result.nobs, bool))
        ax.set_xlabel(printable(view.x_name), **PLAIN)
    else:
        ax.set(xticks=[], yticks=[])


def _choose_series(result: BatchResult, series: Any) -> list[int]:
    count = math.prod(result.shape)
    if series is None:
        chosen = list(range(min(count, _SERIES_SHOWN)))
    else:
        keys: list[Any] = list(np.ndindex(result.shape) if len(result.shape) > 1 else range(count))
        places = {key: i for i, key in enumerate(keys if result.labels is None else result.labels)}
        wanted = series if isinstance(series, list | range | np.ndarray) else [series]
        wanted = [tuple(key) if isinstance(key, list | np.ndarray) else key for key in wanted]
        for key in wanted:
            if key not in places:
                known = keys[:7] if result.labels is None else result.labels[:7].tolist()
                raise ValueError(f"series has {brief(key)}. Pass a list from {brief(known)}.")
        chosen = [places[key] for key in wanted]
    if not 0 < len(chosen) <= _MOST_SERIES:
        raise ValueError(f"There are {len(chosen)} series to plot. Choose 1 to {_MOST_SERIES}.")
    return chosen
