"""The speeds that momfit sets out to reach, through its public functions, on one thread."""

import math
import os
import time
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from peers import (
    LOOP_SERIES,
    group_count,
    numba_peer,
    r_session,
    scipy_fit,
    scipy_fit_many,
    scipy_mom,
)
from scipy.optimize import least_squares
from timing import Runner, assert_close, assert_near

import momfit

MILLION = 1_000_000


def plain_mom(rows):
    """The peers' estimator: their groups, and no debiasing."""
    return momfit.MOM(groups=np.arange(rows) % group_count(rows), debias=False)


def test_nls_batch(race, problem):
    x, ys = problem.batch(20_000, 24)
    ours = partial(momfit.fit_many, problem.formula, x, ys, method="nls", start=problem.start)
    numba = partial(numba_peer(problem).fit_many, x, ys, np.array(problem.start))
    loop = partial(scipy_fit_many, problem, x, ys[:LOOP_SERIES])
    peers = {
        "Numba": Runner(numba, target=3),
        "`curve_fit` loop": Runner(loop, LOOP_SERIES / len(ys), target=200),
    }
    for peer in peers.values():
        assert_close(ours().theta, peer.call())
    race("targets", "`fit_many`, NLS, 20,000 x 24", problem.name, ours, peers)


def test_mom_batch(race, problem):
    x, ys = problem.batch(1000, 1000)
    ours = partial(momfit.fit_many, problem.formula, x, ys, method="mom", start=problem.start)
    numba = partial(numba_peer(problem).mom_many, x, ys, np.array(problem.start), group_count(1000))
    assert_close(ours(method=plain_mom(1000)).theta, numba())
    assert_near(ours(), numba(), 1.5)
    peers = {"Numba": Runner(numba, target=3)}
    race("targets", "`fit_many`, MOM, 1,000 x 1,000", problem.name, ours, peers)


@pytest.mark.parametrize("rows", [1000, MILLION])
def test_mom(race, problem, rows):
    x, y = problem.series(rows)
    groups = group_count(rows)
    ours = partial(momfit.fit, problem.formula, x, y, method="mom", start=problem.start)
    numba = partial(numba_peer(problem).mom, x, y, np.array(problem.start), groups)
    peers = {"Numba": Runner(numba, target=3 if rows == MILLION else 2)}
    if rows < MILLION:
        peers["`curve_fit` loop"] = Runner(partial(scipy_mom, problem, x, y, groups), target=100)
    for peer in peers.values():
        assert_close(ours(method=plain_mom(rows)).theta, peer.call())
    assert_near(ours(), numba(), 4)
    race("targets", f"`fit`, MOM, T = {rows:,}", problem.name, ours, peers)


@pytest.mark.parametrize("rows", [MILLION, 100])
def test_nls(race, problem, rows):
    x, y = problem.series(rows)
    ours = partial(momfit.fit, problem.formula, x, y, method="nls", start=problem.start)
    peers = {}
    if rows == MILLION:
        numba = partial(numba_peer(problem).fit, x, y, np.array(problem.start))
        peers["Numba"] = Runner(numba, target=3)
    scipy = partial(scipy_fit, problem, x, y)
    peers["`curve_fit`"] = Runner(scipy, target=15 if rows == MILLION else 6)
    for peer in peers.values():
        assert_close(ours().theta, peer.call())
    race("targets", f"`fit`, NLS, T = {rows:,}", problem.name, ours, peers)


def test_curve_fit(race, problem):
    x, y = problem.series(100)
    ours = partial(momfit.curve_fit, problem.function, x, y, problem.start)
    scipy = partial(scipy_fit, problem, x, y)
    assert_close(ours()[0], scipy())
    peers = {"`curve_fit`": Runner(scipy, target=3)}
    race("targets", "`momfit.curve_fit`, a lambda, T = 100", problem.name, ours, peers)


def test_mm_soft_l1(race, problem):
    x, y = problem.series(100)
    ours = partial(momfit.fit, problem.formula, x, y, method="mm", start=problem.start)
    scipy = partial(
        least_squares,
        lambda theta: problem.function(x, *theta) - y,
        problem.start,
        loss="soft_l1",
        f_scale=problem.noise,
    )
    assert_near(ours(), scipy().x, 1)
    peers = {"`least_squares`, soft L1": Runner(scipy, target=10)}
    race("targets", "`fit`, MM, T = 100", problem.name, ours, peers)


def test_mm_nlrob(race, problem):
    x, y = problem.series(100)
    ours = partial(momfit.fit, problem.formula, x, y, method="mm", start=problem.start)
    with r_session(problem, x, y, "robustbase") as evaluate:
        # Its MM takes a box in place of a start.
        nlrob = partial(
            evaluate,
            '{set.seed(1); coef(nlrob(f, d, method = "MM", lower = start / 2, upper = start * 2))}',
        )
        began = time.perf_counter()
        assert_near(ours(), nlrob(), 0.5)
        # A call takes up to seconds, and has just been timed.
        peer = Runner(nlrob, target=1000, seconds=time.perf_counter() - began, most_rounds=1)
        race("targets", "`fit`, MM, T = 100", problem.name, ours, {"R's `nlrob`, MM": peer})


@pytest.mark.parametrize(("method", "rows"), [("nls", 100), ("mom", 1000), ("mm", 100)])
def test_family_without_start(race, problem, method, rows):
    x, y = problem.series(rows)
    ours = partial(momfit.fit, problem.family, x, y, method=method)
    scipy = partial(scipy_fit, problem, x, y)
    if method == "nls":
        assert_close(ours().theta, scipy())
    else:
        assert_near(ours(), scipy(), 4)
    work = f"a family with no start, {method.upper()}, T = {rows:,}"
    race("targets", work, problem.name, ours, {"`curve_fit` with one": Runner(scipy, target=1)})


def test_formula_without_start(race, problem):
    x, y = problem.series(100)
    ours = partial(momfit.fit, problem.formula, x, y, method="nls")
    # The curves are compared, since a formula may have several labellings.
    assert_close(ours().fitted, problem.function(x, *scipy_fit(problem, x, y)))
    peers = {"5 ms": Runner(ours, target=1, seconds=5e-3, most_rounds=0)}
    race("targets", "a formula with no start, NLS, T = 100", problem.name, ours, peers)


@pytest.mark.parametrize("body", ["NumPy", "Python"])
@pytest.mark.parametrize(("method", "rows"), [("nls", 100), ("mom", 1000)])
def test_untraceable(race, problem, method, rows, body):
    x, y = problem.series(rows)
    if body == "NumPy":
        curve = problem.function

        def function(x, *theta):
            return curve(np.asarray(x), *theta)
    else:
        curve = SCALAR_CURVES[problem.name]

        def function(x, *theta):
            return np.array([curve(value, *theta) for value in x])

    opaque = replace(problem, function=function)
    ours = partial(momfit.fit, function, x, y, start=problem.start)
    if method == "nls":
        ours = partial(ours, method="nls")
        scipy = partial(scipy_fit, opaque, x, y)
        assert_close(ours().theta, scipy())
    else:
        ours = partial(ours, method="mom")
        scipy = partial(scipy_mom, opaque, x, y, group_count(rows))
        assert_close(ours(method=plain_mom(rows)).theta, scipy())
    assert ours().path == "scipy"
    work = f"an untraceable {body} function, {method.upper()}, T = {rows:,}"
    race("targets", work, problem.name, ours, {"`curve_fit` loop": Runner(scipy, target=0.8)})


SCALAR_CURVES = {
    "exponential": lambda x, a, b: a * math.exp(b * x),
    "decay": lambda x, a, b, c: a * math.exp(-b * x) + c,
    "logistic": lambda x, low, high, at, width: (
        low + (high - low) / (1 + math.exp((at - x) / width))
    ),
    "peak": lambda x, height, at, width, c: height * math.exp(-0.5 * ((x - at) / width) ** 2) + c,
    "michaelis_menten": lambda x, vmax, km: vmax * x / (km + x),
}


@pytest.mark.skipif((os.cpu_count() or 1) < 2, reason="there is only one core")
@pytest.mark.parametrize("method", ["nls", "mom"])
@pytest.mark.parametrize("is_batch", [True, False], ids=["batch", "single"])
def test_workers(race, problem, method, is_batch):
    if is_batch:
        count, rows = (100_000, 24) if method == "nls" else (2000, 1000)
        function, data = momfit.fit_many, problem.batch(count, rows)
        size = f"{count:,} x {rows:,}"
    else:
        function, data, size = momfit.fit, problem.series(4 * MILLION), "T = 4,000,000"
    one = partial(function, problem.formula, *data, method=method, start=problem.start)
    ours = partial(one, workers=2)
    np.testing.assert_array_equal(ours().theta, one().theta)
    work = f"`workers=2`, {method.upper()}, {size}"
    # A round in which neither core is disturbed is rarer.
    race("targets", work, problem.name, ours, {"one thread": Runner(one, target=1.7)}, patience=4)
