"""From a call's arguments to a `Problem`."""

from functools import lru_cache
from typing import Any

import numpy as np

from momfit._api.series import drop_missing, labelled_series, single_series, stacked_series
from momfit._api.sources import find_sources, read_sigma, table_for
from momfit._estimators import Method
from momfit._inputs import Table
from momfit._inputs.libraries import row_labels
from momfit._inputs.parameters import draw_seed, read_parameters
from momfit._kernels.rows import ready_series
from momfit._models.model import GraphModel
from momfit._parallel import count_workers
from momfit._results.origin import Origin
from momfit._solvers.compiled import LONGEST_HOISTED, CompiledEngine, compiled_engine
from momfit._solvers.engine import Engine
from momfit._solvers.fallback import FallbackEngine
from momfit._solvers.fallback_calls import CallableModel, Calls
from momfit._solvers.problem import Problem
from momfit._typing import Floats


def pose(
    method: Method,
    model: Any,
    x: Any,
    y: Any,
    data: Any,
    start: Any,
    bounds: Any,
    fixed: Any,
    sigma: Any,
    rng: Any,
    workers: int,
    is_batch: bool,
    by: Any = None,
) -> tuple[Problem, Origin]:
    """The problem may share memory with the caller, unless `origin.kept` is set."""
    if workers != 1:
        workers = count_workers(workers)
    if (
        type(model) is str
        and data is sigma is None
        and not (is_batch or method.has_own_columns)
        and (ready := ready_series(x, y)) is not None
        and (known := _engine_for_x(model, ready.total <= LONGEST_HOISTED)) is not None
    ):
        # The call that is made millions of times, with nothing to look up, convert or leave out.
        values = read_parameters(known.model.names, start, bounds, fixed, None)
        rows = ready if known.prelude is None else known.with_hoisted(ready)
        problem = Problem(known, rows, *values, draw_seed(rng), workers)
        return problem, Origin("y", ("x",), ready.total)

    sources = find_sources(model, x, y, data, start, fixed, is_batch and by is None)
    columns = [*sources.variables, sources.y]
    names = [*sources.names, sources.response]
    response = len(sources.variables)
    opaque = sources.model if type(sources.model) is CallableModel else None
    if opaque is not None:
        columns.insert(
            response, np.arange(sources.y.shape[-1] if sources.y.ndim else 0.0, dtype=float)
        )
        names.insert(response, "the row number")
        response, workers = response + 1, 1
    if sigma is not None:
        columns.append(read_sigma(sigma, sources.table))
        names.append("sigma")
    if method.has_own_columns:
        table = sources.table or Table(dict(zip(names, columns, strict=False)), "x")
        own = method.own_columns(table)
        columns += own.values()
        names += own

    origin = Origin(sources.response, sources.names, sources.y.shape[-1] if sources.y.ndim else 0)
    if by is not None:
        labels = table_for(sources.table, "by").column(by) if isinstance(by, str) else by
        rows, origin.labels = labelled_series(single_series(columns, names, response), labels)
        origin.shape, origin.by = (rows.count,), by if isinstance(by, str) else "series"
        origin.keys = origin.labels
    elif is_batch:
        rows = stacked_series(columns, names, response)
        origin.shape, origin.keys = sources.y.shape[:-1], row_labels(y)
    else:
        rows = single_series(columns, names, response)

    first, is_started, lower, upper, n_free = read_parameters(
        sources.model.names, start, bounds, fixed, origin.shape, origin.keys
    )
    is_weighted = sigma is not None
    engine: Engine
    if opaque is None:
        assert isinstance(sources.model, GraphModel)
        engine = compiled_engine(sources.model, is_weighted, rows.longest <= LONGEST_HOISTED)
    else:
        shape = None if by is not None else sources.y.shape
        calls = Calls(opaque, rows, shape, is_weighted, first, lower, upper)
        engine, rows = FallbackEngine(calls, is_weighted), calls.numbered(rows)
        if opaque.argument.kind is None:
            origin.variables = ()
    if not rows.is_finite(workers):
        dropped = drop_missing(rows, names, is_batch)
        origin.spans, origin.kept, origin.is_invalid = rows.spans, dropped.kept, dropped.is_invalid
        rows = dropped.rows
    if type(engine) is CompiledEngine and engine.prelude is not None:
        rows = engine.with_hoisted(rows)

    problem = Problem(
        engine, rows, first, is_started, lower, upper, n_free, draw_seed(rng), workers
    )
    return problem, origin


@lru_cache(maxsize=256)
def _engine_for_x(text: str, hoists: bool) -> CompiledEngine | None:
    """None unless the text is a model of x alone, with no response."""
    if "~" in text:
        return None
    nothing = np.empty(0)
    model = find_sources(text, nothing, nothing, None, None, None, False).model
    assert isinstance(model, GraphModel)
    return compiled_engine(model, False, hoists)


def detach(problem: Problem, origin: Origin, theta: Floats) -> None:
    """Results are computed when asked for, by when the caller's arrays or globals may have changed.

    Copying after the fit lets the copy take the place of the estimator's scratch memory.
    """
    if origin.kept is None:
        problem.rows = problem.rows.copy(problem.workers)
    if type(problem.engine) is FallbackEngine:
        problem.engine.calls.remember(theta)
