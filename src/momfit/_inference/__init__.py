"""Standard errors, tests and intervals, for every series of a batch at once."""

import importlib
from collections.abc import Callable
from functools import cache

from momfit._estimators import Estimate, Method
from momfit._inference.base import Inference
from momfit._solvers.problem import Problem


def infer(problem: Problem, method: Method, estimate: Estimate) -> Inference:
    return _maker(method.name)(problem, method, estimate)


@cache
def _maker(name: str) -> Callable[[Problem, Method, Estimate], Inference]:
    """Each method's inference is the `INFERENCE` of the module of its name, loaded on first use."""
    return importlib.import_module(f"{__name__}.{name}").INFERENCE


__all__ = ["Inference", "infer"]
