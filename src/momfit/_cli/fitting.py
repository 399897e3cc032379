"""`momfit fit`."""

import dataclasses
import re
from argparse import Namespace
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from momfit._api.fit import fit, fit_many
from momfit._cli.options import UsageError
from momfit._cli.output import announced, as_json, prepare_plot, save_plot, show, tell
from momfit._distributed.arguments import narrowed
from momfit._estimators import METHODS, MOM, NLS, Method
from momfit._expressions import parse
from momfit._extras import import_extra
from momfit._inputs.delimited import Columns, Needed
from momfit._inputs.files import read_table
from momfit._models.family import FAMILIES
from momfit._presenting.comparison import Comparison, describe_failures, fit_each
from momfit._presenting.figures import plot_batches
from momfit._presenting.summary import describe_model, describe_test, series_grid
from momfit._presenting.text import Block, Summary, probability
from momfit._results.base import BaseResult
from momfit._results.batch import BatchResult
from momfit._results.single import as_plain_value
from momfit._status import FitError

_SIDE_BY_SIDE = ("nls", "mom", "mm")
_METHOD_OPTIONS = {
    "groups": "--groups",
    "partition": "--partition",
    "loss": "--loss",
    "instruments": "--instrument",
}
_PLOTTED_SERIES = 48
_ROWS_FOR_PROGRESS = 100_000


def run_fit(options: Namespace) -> None:
    methods = _choose_methods(options)
    if options.plot is not None:
        prepare_plot(options.plot, options.file)
    arguments = _arguments(options, methods.values())

    def run(method: Method) -> Any:
        with announced(f"fitting by {method.name}"):
            if options.by is None:
                return fit(**arguments, method=method)
            is_long = len(arguments["data"][options.by]) >= _ROWS_FOR_PROGRESS
            return fit_many(**arguments, method=method, by=options.by, progress=is_long)

    is_alone = len(methods) == 1
    if is_alone:
        results = {name: run(method) for name, method in methods.items()}
    else:
        results, failures = fit_each(run, methods)
        for line in describe_failures(failures):
            tell(line)
    first = next(iter(results.values()))
    comparison = Comparison(results, {})

    if options.plot is not None:
        with announced("drawing"):
            if options.by is not None:
                figure = plot_batches(results, first.labels[:_PLOTTED_SERIES], None)
            else:
                figure = (first if is_alone else comparison).plot()
            save_plot(figure, options.plot)
    with announced("computing errors and tests"):
        if options.json:
            plain = {name: _plain(result, options) for name, result in results.items()}
            text = as_json(plain[first.method.name] if is_alone else plain)
        elif options.by is not None:
            text = _batch_tables(results, options)
        else:
            summary = (first if is_alone else comparison).summary()
            tests = _test_lines(results, options)
            text = f"{summary}\n\n{Summary(tests)}" if tests else summary
    show(text)
    if options.by is not None:
        _report_endings(results)


def _choose_methods(options: Namespace) -> dict[str, Method]:
    methods = {name: METHODS[name] for name in options.method or _SIDE_BY_SIDE}
    for option, flag in _METHOD_OPTIONS.items():
        value = getattr(options, option)
        if value is None:
            continue
        takers = [name for name, method in METHODS.items() if hasattr(method, option)]
        if not methods.keys() & takers:
            raise UsageError(
                f"{flag} is for --method {' or '.join(takers)}. Choose that, or omit it."
            )
        for name in methods.keys() & takers:
            methods[name] = dataclasses.replace(methods[name], **{option: value})
    if options.calibration is not None and not options.test:
        raise UsageError("--calibration is for --test. Give a hypothesis, or omit it.")
    return methods


def _arguments(options: Namespace, methods: Iterable[Method]) -> dict[str, Any]:
    """Those of `fit` but the method, with the table read."""
    model = options.formula
    if not re.search(rf"\b({'|'.join(FAMILIES)})\s*\(", model):
        parse(model)  # so that a slip in the formula is not put down to the file
    x = options.x[0] if options.x and len(options.x) == 1 else options.x
    if isinstance(x, list) and model not in FAMILIES:
        raise UsageError("--x is repeated, which is for a family. A formula names its columns.")
    if options.y is not None and "~" in re.sub("`[^`]*`", "", model).strip()[1:]:
        raise UsageError("Both --y and the formula name a response. Omit one.")
    rows = {"x": x, "y": options.y, "sigma": options.sigma}

    def needed(names: tuple[str, ...]) -> list[str]:
        if options.y is None and "~" not in model and "y" not in names:
            raise ValueError("has no column 'y'. Pass --y, or write 'response ~ ...'.")
        family = FAMILIES.get(model)
        if family is not None and x is None and not set(family.variables) <= set(names):
            raise ValueError(f"has no column {family.variables[-1]!r} for {model}. Pass --x.")
        # Of the columns that methods read, only MOM's are not numbers.
        readers = (m for m in methods if m.has_own_columns and not isinstance(m, MOM))
        call = rows | {"data": dict.fromkeys(names)}
        found = narrowed(next(readers, NLS()), model, call, options.start, options.fixed)
        return list(found[0]["data"])

    labels = [name for name in (options.by, options.groups) if isinstance(name, str)]
    data = read_file(options.file, options, needed, labels)
    given = {name: getattr(options, name) for name in ("start", "bounds", "fixed", "workers")}
    return {"model": model, "data": data, "rng": options.seed, **rows, **given}


def read_file(path: str, options: Namespace, needed: Needed, labels: Sequence[str] = ()) -> Columns:
    import_extra("pandas", "cli", "Reading a file")
    with announced(f"reading {path}"):
        return read_table(
            path, needed=needed, labels=labels, separator=options.sep, decimal=options.decimal,
            encoding=options.encoding, skip_rows=options.skip_rows,
        )  # fmt: skip


def _hypothesis(null: dict[str, float]) -> str:
    return ", ".join(f"{name} = {value:.12g}" for name, value in null.items())


def _plain(result: Any, options: Namespace) -> dict[str, Any]:
    tests = [
        {"null": null} | as_plain_value(result.test(null, calibration=options.calibration))
        for null in options.test
    ]
    return result.to_dict() | ({"tests": tests} if tests else {})


def _test_lines(results: dict[str, BaseResult[float]], options: Namespace) -> list[Block]:
    lines: list[Block] = []
    for null in options.test:
        lines.append(f"Test of {_hypothesis(null)}")
        for name, result in results.items():
            test = result.test(null, calibration=options.calibration)
            lines.append(f"  {name}: {describe_test(test)}")
    return lines


def _batch_tables(results: dict[str, BatchResult], options: Namespace) -> Summary:
    """One table, with the methods of a series on neighbouring rows."""
    grids = []
    for name, result in results.items():
        grid = series_grid(result)
        for null in options.test:
            pvalues = result.test(null, calibration=options.calibration).pvalue
            cells = [
                f"p({_hypothesis(null)})",
                *[probability(p) * (p == p) for p in pvalues.tolist()],
            ]
            grid = [[*row, cell] for row, cell in zip(grid, cells, strict=True)]
        grids.append([[row[0], name if i else "method", *row[1:]] for i, row in enumerate(grid)])
    rows = [row for alike in zip(*grids, strict=True) for row in alike][len(grids) - 1 :]
    model = describe_model(next(iter(results.values())))
    return Summary([f"Model: {model}", "", rows, "", "Standard errors are in brackets."])


def _report_endings(results: dict[str, BatchResult]) -> None:
    if all(np.isnan(result.theta).all() for result in results.values()):
        raise FitError("No series could be fitted. The status of each says why.")
    for name, result in results.items():
        if count := np.count_nonzero(~result.converged):
            tell(f"warning: {name}: {count} of {result.status.size} series did not converge.")
