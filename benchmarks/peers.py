"""What a user would run instead of momfit.

The peers' MOM deals row i to group i % groups, which stratifies sorted x, and does not debias.
"""

import math
import shutil
import subprocess
from contextlib import contextmanager
from typing import Any

import numpy as np
import pytest
from problems import Floats, Problem
from scipy.optimize import curve_fit

# Python loops cost the same for each series, so they are timed on this many and scaled up.
LOOP_SERIES = 50


def group_count(rows: int) -> int:
    """Return the paper's number of groups, with zeta = 1/sqrt(rows)."""
    return math.ceil(4 * math.log(rows))


def scipy_fit(problem: Problem, x: Floats, y: Floats, **options: Any) -> Floats:
    """Fit one series with `curve_fit`."""
    return curve_fit(problem.function, x, y, problem.start, **options)[0]


def scipy_fit_many(problem: Problem, x: Floats, ys: Floats, **options: Any) -> Floats:
    """Loop `curve_fit` over the series."""
    return np.array([scipy_fit(problem, x, y, **options) for y in ys])


def scipy_mom(problem: Problem, x: Floats, y: Floats, groups: int, **options: Any) -> Floats:
    """Loop `curve_fit` over the groups, and take medians."""
    # Strided views would slow every evaluation of a long group.
    estimates = [
        scipy_fit(problem, x[group::groups].copy(), y[group::groups].copy(), **options)
        for group in range(groups)
    ]
    return np.median(estimates, axis=0)


def numba_peer(problem: Problem) -> Any:
    """Return the hand-written solver of this problem."""
    pytest.importorskip("numba", reason="Numba is not installed")
    from numba_solver import numba_solver

    return numba_solver(problem.name)


@contextmanager
def r_session(problem: Problem, x: Floats, y: Floats, package: str = "stats") -> Any:
    """Yield a function that evaluates a line of R to numbers, in one long-lived process.

    The session holds the table `d`, the formula `f`, and the named vector `start`.
    """
    if shutil.which("Rscript") is None:
        pytest.skip("R is not installed")
    serve = (
        'input <- file("stdin", "r"); while (length(line <- readLines(input, 1))) '
        "{cat(format(eval(str2lang(line)), digits = 17), fill = 1e6); flush(stdout())}"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(["Rscript", "-e", serve], **pipes) as process:

        def evaluate(line: str) -> Floats:
            print(line, file=process.stdin, flush=True)
            return np.array(process.stdout.readline().split(), dtype=float)

        if not evaluate(f"0 + suppressWarnings(require({package}, quietly = TRUE))")[0]:
            pytest.skip(f"R's {package} is not installed")
        start = ", ".join(map("{} = {}".format, problem.names, problem.start, strict=True))
        evaluate(
            f"{{d <- data.frame(x = c{tuple(x.tolist())}, y = c{tuple(y.tolist())}); "
            f"f <- y ~ {problem.formula}; start <- c({start}); 0}}"
        )
        yield evaluate
