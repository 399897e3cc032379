"""`simulate`."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from contextlib import closing
from typing import Any

import numpy as np

from momfit._api.methods import Methods, label_methods
from momfit._estimators import Method
from momfit._expressions import parse
from momfit._inputs import brief
from momfit._inputs.parameters import draw_seed, read_parameters
from momfit._parallel import count_workers
from momfit._progress import Progress
from momfit._studies.arguments import is_number, read_count, read_counts
from momfit._studies.draws import Contamination, Design
from momfit._studies.layout import Layout
from momfit._studies.population import Population, pose_truth
from momfit._studies.running import on_executor, on_threads
from momfit._studies.table import StudyTable
from momfit._studies.tally import Tally
from momfit._studies.trial import Trial, batches

type Tallies = dict[tuple[str, int], Tally]  # by the method's label and T


def simulate(
    model: Any,
    truth: Any,
    design: Any,
    *,
    method: Methods,
    T: int | Sequence[int] | None = None,
    noise: Any = None,
    response: Any = None,
    contamination: Mapping[str, Any] | None = None,
    hypotheses: Any = None,
    measures: str | Sequence[str] | None = None,
    alpha: float = 0.05,
    calibration: str | Mapping[str, str] | None = None,
    interval: str | Mapping[str, str] | None = None,
    start: Any = "truth",
    bounds: Any = None,
    fixed: Any = None,
    sigma: Any = None,
    replications: int = 1000,
    rng: Any = 0,
    workers: int = 1,
    executor: Executor | None = None,
    progress: bool = False,
) -> StudyTable:
    """Compare methods by Monte Carlo: bias, mean squared error, size, power and coverage.

    Every method is fitted to the same data. Below, a *random source* is a scipy.stats
    distribution, or a function of ``(rng, shape)`` that returns an array of that shape.

    Parameters
    ----------
    model
        As for `fit`. With a transformed response, data are drawn on the transformed scale.
    truth
        The parameters that generate the data, by name.
    design
        The values of x, a random source of them, or a table or mapping of either by variable.
    method
        One, a list, or a mapping from the labels to show in the table.
    T
        The number of rows, or several. A fixed design gives its own, or is repeated to reach T.
    noise
        The standard deviation of normal errors, 1 by default, or a random source of errors.
    response
        In place of `noise`, a function of ``(rng, mean)`` that draws y, as for counts.
    contamination
        "share" of the rows are outliers. "shift" is added to their y, or "replace" takes its
        place; "leverage" takes the place of their x. Each is a number or a random source.
    hypotheses
        False values at which to measure power, such as ``{"b": [0.6, 0.7]}``, or a list of such
        mappings. Several names in one mapping are tested jointly.
    measures
        Some of "bias", "mse", "size", "power" and "coverage", to save the time of the others.
    alpha
        The level of the tests. Intervals are meant to cover 1 - alpha.
    calibration, interval
        For the results' `test` and, as its `kind`, `conf_int`. One name, or a mapping by label.
    start
        By default every fit starts at the truth, which studies the estimator apart from the search
        for it. None has each fit find its own start; anything else is as for `fit`.
    bounds, fixed
        As for `fit`. A fixed parameter that `truth` omits is true at its fixed value.
    sigma
        An array or a column of the design. It multiplies the noise, and is given to the fits.
    replications, rng
        How many data sets to draw at each T, and the seed or Generator to draw them from.
    workers, executor
        Threads, or any `concurrent.futures` executor. The table is the same with any of them.
    progress
        Reports on standard error.

    Returns
    -------
    StudyTable
        A row for each method, T, parameter and hypothesis. Each measure has its Monte Carlo
        standard error beside it, as in `mse_se`. Measures are over the fits that converged, and
        `failed` counts the others.
    """
    methods = label_methods(method, "method")
    replications = read_count(replications, "replications")
    workers, seed = count_workers(workers), draw_seed(rng)
    if executor is not None and workers != 1:
        raise ValueError("Both workers and executor are given. Pass one or the other.")
    if not (is_number(alpha) and 0 < alpha < 1):
        raise ValueError(f"alpha is {brief(alpha)}. Pass a number between 0 and 1, such as 0.05.")
    if isinstance(model, str) and "~" in model:
        model = parse(model).model.text
    if hasattr(truth, "keys") and hasattr(fixed, "keys"):
        truth = dict(truth) | {name: fixed[name] for name in dict(fixed) if name not in truth}
    population = Population(
        model, truth, Design(design), noise, response, sigma, Contamination.read(contamination)
    )
    sizes = _read_sizes(T, population)

    shape = 1, sizes[0]
    x = population.design.draw(np.random.default_rng(seed), shape)
    problem = pose_truth(model, truth, x, shape)
    values = dict(zip(problem.engine.model.names, problem.start.tolist(), strict=True))
    free = _free(values, bounds, fixed)
    layout = Layout(free, hypotheses, measures)
    for each in methods.values():
        fewest, remedy = each.fewest_rows(len(free))
        if min(sizes) < fewest:
            raise ValueError(f"T is {min(sizes)}, and {each!r} needs {fewest} rows. {remedy}")
    if isinstance(start, str) and start == "truth":
        start = truth
    elif start is None:  # but the form of truth still says which parameters there are
        start = dict.fromkeys(values) if hasattr(truth, "keys") else [None] * len(values)
    trial = Trial(
        population, values, methods, _by_label(calibration, methods, "calibration"),
        _by_label(interval, methods, "interval"), layout.quantities, float(alpha),
        start, bounds, fixed, seed,
    )  # fmt: skip
    # As in `fit_many`, a function that could not be traced is called from one thread.
    threads = workers if problem.engine.path == "compiled" else 1
    tallies = _run(trial, sizes, replications, threads, executor, progress)
    return _tabulate(layout, tallies, replications)


def _read_sizes(given: Any, population: Population) -> list[int]:
    n_rows = population.design.n_rows
    if given is None and n_rows is None:
        raise TypeError("A random design needs T, the number of rows. Pass one, or several.")
    sizes = read_counts(n_rows if given is None else given, "T")
    for size in sizes:
        if n_rows is not None and size % n_rows:
            raise ValueError(
                f"T is {size}, and the design has {n_rows} fixed rows. Pass a multiple of that, "
                "or a design such as lambda rng, shape: np.linspace(0, 1, shape[-1])."
            )
        population.contamination.count(size)
    return sizes


def _free(truth: dict[str, float], bounds: Any, fixed: Any) -> dict[str, float]:
    """The true values of the parameters that are estimated."""
    _, _, lower, upper, n_free = read_parameters(tuple(truth), None, bounds, fixed, None)
    if lower is None or upper is None:
        return truth
    if not n_free:
        raise ValueError("Every parameter is fixed. Leave one free, to have something to measure.")
    free = {}
    for (name, value), low, high in zip(truth.items(), lower, upper, strict=True):
        if low < high:
            if not low <= value <= high:
                raise ValueError(f"truth for {name!r} is {value:g}. Widen its bounds to hold that.")
            free[name] = value
    return free


def _by_label(given: Any, methods: dict[str, Method], argument: str) -> dict[str, str]:
    if not isinstance(given, Mapping):
        return {} if given is None else dict.fromkeys(methods, given)
    for label in given:
        if label not in methods:
            raise ValueError(
                f"{argument} names {brief(label)}. The methods are {brief(list(methods))}."
            )
    return dict(given)


def _run(
    trial: Trial,
    sizes: list[int],
    replications: int,
    workers: int,
    executor: Executor | None,
    progress: bool,
) -> Tallies:
    """Adds the batches up in one order, since another would round differently."""
    if executor is None:
        outcomes = on_threads(trial, batches(sizes, replications), workers)
    else:
        outcomes = on_executor(trial, batches(sizes, replications), executor)
    sums: Tallies = {}
    with closing(outcomes), Progress("Simulating", len(sizes) * replications, progress) as shown:
        for batch, outcome in zip(batches(sizes, replications), outcomes, strict=True):
            for label, tally in outcome.items():
                key = label, batch.n_rows
                sums[key] = sums[key] + tally if key in sums else tally
            shown.advance(batch.size)
    return {(label, size): sums[label, size] for label in trial.methods for size in sizes}


def _tabulate(layout: Layout, tallies: Tallies, replications: int) -> StudyTable:
    rows: list[dict[str, Any]] = []
    notes = []
    for (label, size), tally in tallies.items():
        rows += [{"method": label, "T": size} | row for row in layout.rows(tally)]
        if tally.failures:
            statuses = ", ".join(f"{n:,} {status}" for status, n in sorted(tally.failures.items()))
            notes.append(
                f"{label}, T = {size}: the measures leave out the fits that failed ({statuses})."
            )
        notes += [
            f"{label}, T = {size}: {n:,} tests of {null} gave no p-value, and did not reject."
            for null, n in layout.untested(tally)
        ]
    title = f"Replications: {replications:,}. Monte Carlo standard errors are in parentheses."
    return StudyTable(rows, title, notes)
