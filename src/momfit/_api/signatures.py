"""Which of a function's arguments are parameters, and what they are called."""

from collections.abc import Callable
from functools import lru_cache
from types import FunctionType
from typing import Any
lazy import inspect
lazy from annotationlib import Format

import numpy as np

_VARIADIC = 0x04  # the flag of a code object with *args


def read_signature(function: Callable[..., Any]) -> tuple[tuple[str, ...], int, str | None]:
    """The positional arguments after x, how many have no default, and the name of any *args."""
    if type(function) is FunctionType and not function.__dict__:
        # inspect.signature takes as long as a small fit.
        code = function.__code__
        n, names = code.co_argcount, code.co_varnames
        rest = names[n + code.co_kwonlyargcount] if code.co_flags & _VARIADIC else None
        return names[1:n], n - 1 - len(function.__defaults__ or ()), rest

    if isinstance(function, np.vectorize):
        return read_signature(function.pyfunc)
    try:
        # Annotations may name what was imported only for a type checker.
        signature = inspect.signature(function, annotation_format=Format.STRING)
    except TypeError, ValueError:
        return (), 0, "p"
    arguments = signature.parameters.values()
    named = [a for a in arguments if a.kind in (a.POSITIONAL_ONLY, a.POSITIONAL_OR_KEYWORD)][1:]
    rest = next((a.name for a in arguments if a.kind is a.VAR_POSITIONAL), None)
    return tuple([a.name for a in named]), sum(a.default is a.empty for a in named), rest


def _is_row(value: Any) -> bool:
    # np.ndim takes as long as a pass of a small fit to find that a float has no dimensions.
    return type(value) is not float and np.ndim(value) > 0


def parameter_names(function: Callable[..., Any], start: Any, fixed: Any) -> tuple[str, ...]:
    """Every positional argument after x, unless a sequence `start` says how many, as in SciPy."""
    names, n_required, rest = read_signature(function)
    if rest is None and n_required == len(names):
        return names
    held = tuple(fixed.keys()) if hasattr(fixed, "keys") else ()
    if start is None or hasattr(start, "keys"):
        if rest is not None and start is not None:
            names = tuple(dict.fromkeys([*names, *start.keys(), *held]))
        if rest is not None and not names:
            raise ValueError(
                f"The model takes *{rest}, which does not say how many parameters it has. "
                "Pass start, with a value or None for each."
            )
        return names
    if isinstance(start, (list, tuple)) and not (start and all(map(_is_row, start))):
        count = len(start)
    else:
        count = np.atleast_1d(start).shape[-1]
    if rest is None and (count < n_required or count + len(held) == len(names)):
        return names
    return (names if rest is None else _extended(names, rest, count))[: max(count, n_required)]


@lru_cache(maxsize=64)
def _extended(names: tuple[str, ...], rest: str, count: int) -> tuple[str, ...]:
    extra = (f"{rest}{i}" for i in range(count - len(names)))
    return names + tuple([name + "_" * (name in names) for name in extra])
