"""`momfit paper`."""

from argparse import Namespace
from typing import Any

from momfit._cli.fitting import read_file
from momfit._cli.options import UsageError
from momfit._cli.output import as_json, prepare_plot, save_plot, show
lazy from momfit import paper


def run_paper(options: Namespace) -> None:
    if options.plot is not None:
        if options.gdp is None:
            raise UsageError("--plot draws the fits of the GDP analysis. Pass --gdp FILE too.")
        prepare_plot(options.plot, options.gdp)
    numbers = list(dict.fromkeys(options.table or (range(1, 7) if options.gdp is None else ())))
    if options.rows and not numbers:
        raise UsageError("--rows is for the simulations. Pass --table too, or omit it.")
    common = {"mm": options.mm, "rng": options.seed, "workers": options.workers, "progress": True}
    if options.groups is not None:
        common["groups"] = options.groups

    parts: dict[str, Any] = {}
    if options.gdp is not None:
        table = read_file(options.gdp, options, lambda _: [options.column])
        parts["gdp"] = paper.gdp(
            table, column=options.column, splits=options.replications, **common
        )
        if options.plot is not None:
            save_plot(parts["gdp"].plot_fits(), options.plot)
    if numbers:
        sizes = {"T": options.rows} if options.rows else {}
        tables = paper.tables(numbers, replications=options.replications, **sizes, **common)
        parts = {f"table_{number}": table for number, table in tables.items()} | parts
    if options.json:
        show(as_json({name: part.to_dict() for name, part in parts.items()}))
    else:
        show("\n\n".join(map(str, parts.values())))
