"""The two figures of the GDP analysis."""

from typing import Any

import numpy as np

from momfit._extras import import_extra
from momfit._results.single import Result
from momfit._typing import Figure, Floats

_GDP = "GDP (10 billion RMB)"
# The paper's colours. EL lies on top of NLS, so it is dashed and drawn last.
_LINES: dict[str, dict[str, Any]] = {
    "EL": {"color": "black", "linestyle": (0, (3, 3)), "zorder": 4},
    "MOM": {"color": "tab:blue"},
    "NLS": {"color": "tab:red"},
    "MOM, interleaved": {"color": "tab:blue", "linestyle": ":"},
    "MM": {"color": "tab:green"},
}


def _figure(width: float, height: float) -> Figure:
    module = import_extra("matplotlib.figure", "plot", "Drawing the paper's figures")
    return module.Figure(figsize=(width, height), layout="constrained")


def draw_box_plot(values: Floats) -> Figure:
    figure = _figure(3.6, 4.5)
    axes = figure.subplots()
    drawn = axes.boxplot(values, widths=0.4, medianprops={"color": "black"})
    # Labels go to alternate sides, since two of the cities all but coincide.
    for place, value in enumerate(np.sort(drawn["fliers"][0].get_ydata())):
        offset, side = (-8, "right") if place % 2 else (8, "left")
        axes.annotate(
            f"{value:g}", (1, value), (offset, 0), textcoords="offset points", ha=side, va="center"
        )
    axes.set(xticks=[], ylabel=_GDP, title=f"The {len(values)} largest cities")
    return figure


def draw_fits(values: Floats, results: dict[str, Result]) -> Figure:
    figure = _figure(7, 4.5)
    axes = figure.subplots()
    ranks = np.arange(1, len(values) + 1)
    axes.scatter(ranks, values, color="gold", edgecolor="darkgoldenrod", label="cities")
    grid = np.geomspace(1, len(values), 200)
    for label, result in results.items():
        a, b = result.theta
        axes.plot(
            grid,
            result.predict(grid),
            label=f"{label}: {a:.1f} rank$^{{{b:.3f}}}$",
            **_LINES[label],
        )
    axes.set(xlabel="rank", ylabel=_GDP, ylim=(0, None))
    axes.legend(frameon=False)
    return figure
