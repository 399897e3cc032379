import itertools
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize

import momfit
from momfit import NLS
from momfit._api.posing import pose
from momfit._expressions import call
from momfit._kernels.differences import CENTRAL, CHECKED
from momfit._models.losses import Loss, RowTerms
from momfit._status import Status

X = np.linspace(0.1, 2, 40)
NOISE = 0.02 * np.random.default_rng(0).normal(size=40)


def decay(x, a, b):
    return a * np.exp(b * x)


def peak(x, a, centre, width):
    return a * np.exp(-(((x - centre) / width) ** 2))


def posed(function, x, y, start, bounds=None, sigma=None):
    def opaque(x, *theta):
        return function(np.asarray(x), *theta)

    limits = bounds and {f"theta{i}": pair for i, pair in bounds.items()}
    problem = pose(NLS(), opaque, x, y, None, start, limits, None, sigma, 0, 1, False)[0]
    assert problem.engine.path == "scipy"
    return problem


def solve(problem, *loss, **options):
    theta, cost, status, _ = problem.engine.solver(*loss).solve(
        problem.rows, problem.start, problem.lower, problem.upper, **options
    )
    return theta[0], cost[0], Status(status[0])


def complex_step(function, x, theta):
    steps = 1e-100j * np.eye(len(theta))
    return np.array([function(x, *(theta + step)).imag * 1e100 for step in steps])


@pytest.mark.parametrize(
    ("function", "x", "theta"),
    [
        (decay, X, [2, -1]),
        (decay, X * 1e12, [2e-12, -1e-12]),
        (decay, X * 1e-12, [2e12, 0]),
        (decay, X * 1e12, [2, 0]),
        (decay, X, [2, 1e-25]),
        (peak, 1.7e9 + 10 * X, [1, 1.7e9 + 9, 4]),
        (lambda x, *theta: 1e3 + peak(x, *theta), 1e5 + X, [1, 1e5 + 1, 0.4]),
        (peak, 1e-12 * (X - 1), [1, 0, 4e-13]),
        (lambda x, a, b: 1e4 + decay(x, a, b), X, [2, -1]),
    ],
)
@pytest.mark.parametrize(("kind", "error"), [(CENTRAL, 2e-8), (CHECKED, 1e-5)])
def test_slopes_have_no_units(function, x, theta, kind, error):
    problem = posed(function, x, X, theta)
    with np.errstate(all="ignore"):
        slopes = problem.engine.calls.series(0).slopes(None, problem.start, None, kind)[0][:-1]
    exact = complex_step(function, x, problem.start)
    assert (np.abs(slopes - exact).max(axis=1) < error * np.abs(exact).max(axis=1)).all()


def test_forward_differences_do_not_hide_a_confounded_parameter():
    problem = posed(lambda x, a, b, c: a * np.exp(b * x + c), X, X, [1, -1, 0.3])
    linear = problem.engine.solver().linearize(problem.rows, problem.start)
    assert linear.identified.tolist() == [[False, True, False]]


@pytest.mark.parametrize(("method", "groups", "allowed"), [("nls", 1, 1 / 0.8), ("mom", 28, 1.4)])
def test_the_function_runs_little_more_than_under_scipy(method, groups, allowed):
    x, lengths = np.linspace(0.1, 2, 1000), []
    y = peak(x, 2, 1, 0.5) + 0.04 * np.random.default_rng(0).normal(size=(8, 1000))

    def counted(x, *theta):
        x = np.asarray(x)
        lengths.append(len(x))
        return peak(x, *theta)

    for row, group in itertools.product(y, range(groups)):
        optimize.curve_fit(counted, x[group::groups], row[group::groups], [1.5, 1.2, 0.6])
    theirs = sum(lengths)
    for row in y:
        momfit.fit(counted, x, row, start=[1.5, 1.2, 0.6], method=method)
    assert sum(lengths) - theirs <= allowed * theirs


@pytest.mark.parametrize("x_unit", [1e-12, 1, 1e12])
@pytest.mark.parametrize("y_unit", [1e-12, 1, 1e12])
@pytest.mark.parametrize("rate", [0, -1e-20, -3])
@pytest.mark.parametrize("is_bounded", [False, True])
def test_descent_has_no_units(x_unit, y_unit, rate, is_bounded):
    y = decay(X, 2, -1) + NOISE
    bounds = ([0, -np.inf], [1.8, np.inf]) if is_bounded else (-np.inf, np.inf)
    tight = {"ftol": 1e-15, "xtol": 1e-15, "gtol": 1e-15}
    expected = optimize.curve_fit(decay, X, y, [1, -1], bounds=bounds, **tight)[0]
    limits = {0: (0, 1.8 * y_unit)} if is_bounded else None
    theta, _, status = solve(posed(decay, X * x_unit, y * y_unit, [y_unit, rate / x_unit], limits))
    assert status == Status.CONVERGED
    assert_allclose(theta * [1 / y_unit, x_unit], expected, rtol=1e-7)
    assert (theta[0] == 1.8 * y_unit) == is_bounded


def test_bounds_are_never_crossed():
    def guarded(x, a, b):
        assert 0 <= a <= 1.5
        assert -0.5 <= b <= 0
        return decay(x, a, b)

    theta, _, status = solve(
        posed(guarded, X, decay(X, 2, -1), [0, 0], {0: (0, 1.5), 1: (-0.5, 0)})
    )
    shape = np.exp(-0.5 * X)
    assert status == Status.CONVERGED
    assert_allclose(theta, [shape @ decay(X, 2, -1) / (shape @ shape), -0.5], rtol=1e-9)


def test_nan_is_a_rejected_step():
    y = 2 * np.log(X - 0.099)
    theta, _, status = solve(posed(lambda x, a, c: a * np.log(x - c), X, y, [1, -2]))
    assert status == Status.CONVERGED
    assert_allclose(theta, [2, 0.099], rtol=1e-10)


@pytest.mark.parametrize(
    ("function", "start", "options", "expected"),
    [
        (lambda x, a, b: a * b * x, [1, 2], {}, Status.UNIDENTIFIED),
        (lambda x, a, b, c: a * np.exp(b * x + c), [1, -1, 0.3], {}, Status.UNIDENTIFIED),
        (peak, [1, 500, 1], {}, Status.UNIDENTIFIED),
        (lambda x, a: np.log(a * x), [-1], {}, Status.NOT_FINITE),
        (decay, [100, 5], {"max_passes": 3}, Status.EXHAUSTED),
    ],
)
def test_endings_are_honest(function, start, options, expected):
    assert solve(posed(function, X, decay(X, 2, -1) + NOISE, start), **options)[2] == expected


def test_a_run_to_infinity_is_not_converged():
    problem = posed(lambda x, a, b: a * x / (b + x), X, X + 0.1 * X * X, [1, 1])
    assert solve(problem)[2] != Status.CONVERGED


@pytest.mark.parametrize(
    "function",
    [
        lambda x, a, b: decay(x, a, b).astype(np.float32),
        lambda x, a, b: integrate.odeint(lambda y, t: b * y, a, np.r_[0, x])[1:, 0],
        lambda x, a, b: [a * math.exp(b * value) for value in x],
    ],
)
@pytest.mark.parametrize("noise", [0, 1])
def test_functions_of_limited_precision(function, noise):
    y = decay(X, 2, -1) + noise * NOISE
    theta, _, status = solve(posed(function, X, y, [1, -0.5]))
    assert status == Status.CONVERGED
    assert_allclose(theta, optimize.curve_fit(decay, X, y, [2, -1])[0], rtol=1e-4)


def _cauchy(y, mean, weight, settings):
    square = ((y - mean) * weight / settings[0]) ** 2
    cost = settings[0] ** 2 * call("log1p", square)
    return RowTerms(y - mean, weight * weight / (1 + square), cost)


@pytest.mark.parametrize("top", [np.inf, 1.9])
def test_any_loss(top):
    y, sigma = decay(X, 2, -1) + NOISE + 3 * (np.arange(40) % 7 == 3), 1 + X
    expected = optimize.least_squares(
        lambda theta: (decay(X, *theta) - y) / sigma, [1.5, -1], bounds=(-np.inf, [top, np.inf]),
        loss="cauchy", f_scale=0.05, ftol=1e-15, xtol=1e-15, gtol=1e-15,
    )  # fmt: skip
    problem = posed(decay, X, y, [1.5, -1], {0: (None, top)}, sigma)
    theta, cost, status = solve(problem, Loss("cauchy", _cauchy, 1), settings=np.array([0.05]))
    assert status == Status.CONVERGED
    assert_allclose(theta, expected.x, rtol=1e-6)
    assert_allclose(cost, 2 * expected.cost, rtol=1e-9)


def test_symmetries():
    assert posed(peak, X, X, [1, 0, 1]).engine.symmetries.tolist() == [[1, 2, -3]]
    assert not len(posed(decay, X, X, [1, 1e-30]).engine.symmetries)


@pytest.mark.parametrize("start", ["start1", "start2"])
def test_nist_problems_reach_six_digits_on_scipy(nist, start):
    for name, problem in nist.items():
        if "x" not in problem["data"]:
            continue
        body = problem["formula"].split("~")[1]
        source = f"lambda x, {', '.join(problem['parameters'])}: (lambda x: {body})(asarray(x))"
        x, y = problem["data"]["x"], problem["data"]["y"]
        r = momfit.fit(eval(source, dict(vars(np))), x, y, method="nls", start=problem[start])
        assert r.path == "scipy"
        np.testing.assert_allclose(r.theta, problem["certified"], rtol=1e-6, err_msg=name)
