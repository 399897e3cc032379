"""Finds a call's model, and the arrays that it reads."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any
lazy import difflib

import numpy as np

from momfit._api.callables import bind_callable
from momfit._expressions import Expression, column, compile_program
from momfit._inputs import Table, as_numbers, brief, is_table
from momfit._kernels.machine import Tape
from momfit._kernels.rows import invert_sigma
from momfit._models.columns import evaluate_columns
from momfit._models.family import FAMILIES, Family, bind_text, exponential_sum, tanh_network
from momfit._models.model import Model
from momfit._typing import Floats

_ONLY_X = ("x",)


@dataclass(slots=True)
class Sources:
    """`variables` are the model's, in its order, and `names` what the caller calls them."""

    model: Model
    variables: list[Floats]
    names: tuple[str, ...]
    y: Floats
    response: str
    table: Table | None
    x: Any  # as given, for a callable that has to receive it so


def find_sources(
    model: Any, x: Any, y: Any, data: Any, start: Any, fixed: Any, is_batch: bool
) -> Sources:
    table = None if data is None else Table(data)
    if x is not None and type(x) is not np.ndarray and not isinstance(x, str) and is_table(x):
        if table is not None:
            raise ValueError("Both x and data are tables. Put all the columns in one of them.")
        table = Table(x, "x")
    if x is None and table is None:
        raise TypeError("There is nothing to fit. Pass x and y, or a table as data.")

    if isinstance(model, str):
        family = FAMILIES.get(model)
        if family is None:
            return _from_formula(model, x, y, table, start, fixed)
        model = family
    if isinstance(model, Family):
        return _from_family(model, x, y, table)
    if model is exponential_sum or model is tanh_network:
        raise TypeError(f"{model.__name__} makes a family. Call it, as in {model.__name__}(2).")
    if not callable(model):
        raise TypeError(
            f"model is {brief(model)}. Pass a formula such as 'a*exp(b*x)', a family's name, "
            "or a function f(x, *params)."
        )
    response, values = _response(y, table, None)
    names = None
    if isinstance(x, str):
        names, x = (x,), table_for(table, "x").numbers(x)
    elif x is None:
        assert table is not None
        x = table.numbers("x") if "x" in table.names else data
    bound, variables = bind_callable(model, x, values.shape, start, fixed, is_batch)
    return Sources(bound, variables, names or bound.variables, values, response, table, x)


def _from_formula(
    text: str, x: Any, y: Any, table: Table | None, start: Any, fixed: Any
) -> Sources:
    declared: tuple[str, ...] = () if fixed is None else _names_in(fixed)
    if type(start) is not list and start is not None:
        declared += _names_in(start)
    has_own_x = x is not None and (table is None or not is_table(x))
    columns: tuple[str, ...] = _ONLY_X
    if table is not None:
        columns = (*table.names, "x") if has_own_x and "x" not in table.names else table.names
    try:
        bound = bind_text(text, columns, declared)
    except ValueError:
        _refuse_misspelt_family(text)
        raise
    if bound.doubts:
        bound.warn()
    names = bound.model.variables
    if table is None:
        variables = [_array(x, None, "x")]
    else:
        variables = [
            _array(x, table, "x") if has_own_x and name == "x" else table.numbers(name)
            for name in names
        ]
        if isinstance(x, str):
            names = tuple([x if name == "x" else name for name in names])
    response, values = _response(y, table, bound.response)
    return Sources(bound.model, variables, names, values, response, table, None)


def _names_in(values: Any) -> tuple[str, ...]:
    return tuple(values.keys()) if hasattr(values, "keys") else ()


def _refuse_misspelt_family(text: str) -> None:
    if text.isidentifier() and text != "x":
        close = difflib.get_close_matches(text.lower(), FAMILIES, 1)
        raise ValueError(
            f"model is {brief(text)}, which is neither a family nor a formula. "
            + (f"Did you mean {close[0]!r}?" if close else "See momfit.models for the families.")
        ) from None


def _from_family(family: Family, x: Any, y: Any, table: Table | None) -> Sources:
    wanted = names = family.variables
    if table is not None and (x is None or is_table(x)):
        if x is not None and not set(wanted) <= set(table.names):
            names = tuple([name for name in table.names if not (isinstance(y, str) and name == y)])
        variables = [table.numbers(name) for name in names]
    elif isinstance(x, str):
        names, variables = (x,), [_array(x, table, "x")]
    elif isinstance(x, list | tuple) and x and all(isinstance(name, str) for name in x) and table:
        names, variables = tuple(x), [table.numbers(name) for name in x]
    else:
        values = as_numbers(x, "x")
        variables = list(values) if len(wanted) > 1 and values.ndim > 1 else [values]
    if len(variables) != len(wanted):
        raise ValueError(
            f"{family.name} reads {len(wanted)} variables, and x holds {len(variables)}. "
            f"Pass a mapping with the keys {', '.join(wanted)}."
        )
    response, values = _response(y, table, None)
    return Sources(family.model, variables, names, values, response, table, None)


def table_for(table: Table | None, argument: str) -> Table:
    if table is None:
        raise TypeError(f"{argument} is the name of a column, but there is no table. Pass data.")
    return table


def _array(value: Any, table: Table | None, argument: str) -> Floats:
    """An argument that is an array or the name of a column."""
    if isinstance(value, str):
        return table_for(table, argument).numbers(value)
    return as_numbers(value, argument)


def read_sigma(sigma: Any, table: Table | None) -> Floats:
    return invert_sigma(_array(sigma, table, "sigma"))


def _response(y: Any, table: Table | None, formula: Expression | None) -> tuple[str, Floats]:
    if formula is None:
        if y is not None:
            return y if isinstance(y, str) else "y", _array(y, table, "y")
        if table is None or "y" not in table.names:
            raise TypeError(
                "There is no response. Pass y, or name its column, as in 'rate ~ a*exp(b*time)'."
            )
        return "y", table.numbers("y")

    known = () if table is None else table.names
    unknown = [name for name in formula.names if name not in known and name != "x"]
    if y is not None and len(unknown) > 1:
        raise ValueError(f"The response {brief(formula.text)} needs {unknown}, but y is one array.")
    if not formula.names or (y is None and table is None):
        raise TypeError(f"The response {brief(formula.text)} has no data. Pass y, or a table.")
    given = unknown[0] if unknown else formula.names[0]
    columns = [
        _array(y, table, "y")
        if y is not None and name == given
        else table_for(table, "The response").numbers(name)
        for name in formula.names
    ]
    tape = _transform(formula)
    return formula.text, columns[0] if tape is None else evaluate_columns(tape, columns)


@lru_cache(maxsize=64)
def _transform(formula: Expression) -> Tape | None:
    node = formula.build({name: column(i) for i, name in enumerate(formula.names)})
    return None if node is column(0) else Tape(compile_program([node], 0, len(formula.names)))
