import numpy as np
import pytest

import momfit
from momfit._api.posing import pose
from momfit._starts import find_start, find_starts

X = np.linspace(0, 10, 80)
CURVES = {
    "exponential": 2 * np.exp(0.3 * X),
    "michaelis_menten": 8 * X / (1.5 + X),
    "logistic4": 1 + 4 / (1 + np.exp((4 - X) / 0.7)),
    "gaussian": 1 + 5 * np.exp(-0.5 * ((X - 4) / 0.6) ** 2),
    "a*sin(w*x + p)": 3 * np.sin(2.5 * X + 1),
}


def problem_of(model, y, start=None, bounds=None):
    return pose(momfit.NLS(), model, X, y, None, start, bounds, None, None, 0, 1, True)[0]


@pytest.mark.parametrize("damage", ["none", "wild", "shifted", "leverage"])
@pytest.mark.parametrize("model", CURVES)
def test_outliers_do_not_move_it(model, damage):
    rng, curve = np.random.default_rng(0), CURVES[model]
    size = np.ptp(curve)
    y = curve + 0.02 * size * rng.normal(size=(20, 80))
    if damage == "wild":
        y[np.arange(20), np.linspace(0, 79, 20).astype(int)] = 1e200
    elif damage == "shifted":
        y += 2 * size * (rng.random(y.shape).argsort(axis=1) < 24)
    elif damage == "leverage":
        y[:, -10:] = curve.min() - size
    problem = problem_of(model, y)
    fitted = problem.engine.values(problem.rows, find_start(problem)).reshape(y.shape)
    assert np.abs(fitted - curve).max() < 0.2 * size


def test_given_values_are_kept_or_only_hints():
    problem = problem_of("exponential", CURVES["exponential"][None], start={"b": 0.1})
    assert find_start(problem)[0, 1] == 0.1
    np.testing.assert_allclose(find_start(problem, trust_start=False), [[2, 0.3]], rtol=1e-3)


def test_it_is_finite_and_within_bounds_for_any_series():
    y = np.array([CURVES["exponential"], 0 * X, 1e300 * np.cos(X), 1.0 * (X == 0)])
    problem = problem_of("a*log(x - b)", y, bounds={"a": (-3, -2), "b": (20, None)})
    start = find_start(problem)
    assert (np.isfinite(start) & (start >= [-3, 20]) & (start <= [-2, np.inf])).all()
    assert find_start(problem.take(slice(0, 0))).shape == (0, 2)


def test_least_squares_joins_in_only_where_the_start_is_in_doubt():
    y = CURVES["gaussian"] + 0.05 * np.random.default_rng(0).normal(size=(2, 80))
    y[0, ::11] += 30
    y[1, 60:66] += 30
    starts = find_starts(problem_of("gaussian", y))
    np.testing.assert_allclose(starts[:, 0], [[5, 4, 0.6, 1]] * 2, rtol=0.05)
    assert starts[:, 1, 1] == pytest.approx([4, X[60:66].mean()], abs=0.05)


def test_a_mirrored_minimum_does_not_pass_at_a_glance():
    x, rng = np.linspace(0.1, 10, 24), np.random.default_rng(0)
    curve = 8 - 5 * np.exp(-((x / 4) ** 2))
    y = curve + 0.05 * rng.normal(size=(300, 24)) + 0.5 * (rng.random((300, 24)) < 0.08)
    assert (momfit.fit_many("weibull", x, y, method="mm").params["shape"] > 0).all()
