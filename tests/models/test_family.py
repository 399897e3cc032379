import pickle

import numpy as np
import pytest
from scipy import optimize, special

import momfit
from momfit import models
from momfit._models.family import FAMILIES

X = np.linspace(0.25, 10, 120)
DOSES = np.r_[0, np.geomspace(1e-9, 1e-4, 119)]
GRID = np.array(np.meshgrid(np.arange(12.0), np.arange(10.0))).reshape(2, -1)
HILL = DOSES**1.3 / (DOSES**1.3 + 2e-7**1.3)
SPOT = np.exp(-((GRID[0] - 4) ** 2) / 4.5 - (GRID[1] - 6) ** 2 / 2)

# The variable, the parameters in canonical form, and the curve written out independently.
CASES = {
    "geometric": (X, [0.8], 0.8**X),
    "unit_power": (X, [1.5], X**1.5),
    "unit_exponential": (X, [-0.3], np.exp(-0.3 * X)),
    "power": (X, [4, -0.5], 4 / np.sqrt(X)),
    "exponential": (X, [2, 0.3], 2 * np.exp(0.3 * X)),
    "exponential_decay": (X, [5, 0.6, 1], 5 * np.exp(-0.6 * X) + 1),
    "biexponential": (X, [3, 2, 5, 0.2], 5 * np.exp(-0.2 * X) + 3 * np.exp(-2 * X)),
    "asymptotic": (X, [9, 2, 0.5], 9 - 7 * np.exp(-0.5 * X)),
    "asymptotic_offset": (X, [9, 0.5, 1], -9 * np.expm1(0.5 - 0.5 * X)),
    "asymptotic_origin": (X, [9, 0.5], -9 * np.expm1(-0.5 * X)),
    "first_order_absorption": (X, [30, 2, 0.5], 20 * (np.exp(-0.5 * X) - np.exp(-2 * X))),
    "michaelis_menten": (X, [8, 1.5], 8 / (1 + 1.5 / X)),
    "hill": (DOSES, [90, 2e-7, 1.3], 90 * HILL),
    "logistic3": (X, [7, 4, 0.8], 7 * special.expit((X - 4) / 0.8)),
    "logistic4": (X, [1, 7, 4, -0.8], 7 - 6 * special.expit((X - 4) / 0.8)),
    "log_logistic4": (DOSES, [10, 90, 2e-7, -1.3], 90 - 80 * HILL),
    "log_logistic5": (DOSES, [10, 90, 2e-7, 1.3, 0.5], 10 + 80 * np.sqrt(HILL)),
    "gompertz": (X, [6, 0.7, 3], 6 * np.exp(-np.exp(2.1 - 0.7 * X))),
    "weibull": (X, [9, 6, 4, 2], 9 - 6 * np.exp(-X * X / 16)),
    "richards": (X, [6, 2, 1.5, 5], 6 / np.sqrt(1 + 2 * np.exp(7.5 - 1.5 * X))),
    "gaussian": (X, [-5, 6, 1, 2], 2 - 5 * np.exp(-((X - 6) ** 2) / 2)),
    "lorentzian": (X, [5, 6, 2, 1], 1 + 20 / (4 + (X - 6) ** 2)),
    "gaussian2d": (GRID, [50, 4, 1.5, 6, 1, 3], 3 + 50 * SPOT),
    "damped_sine": (X, [3, 0.2, 0.5, np.pi / 2, 1], 1 + 3 * np.exp(-0.2 * X) * np.cos(np.pi * X)),
}


@pytest.mark.parametrize("method", ["nls", "mom"])
@pytest.mark.parametrize("name", FAMILIES)
def test_recovers_its_parameters(name, method):
    x, expected, y = CASES[name]
    noise = 1e-6 * np.ptp(y) * np.random.default_rng(0).normal(size=y.size)
    result = momfit.fit(getattr(models, name), x, y + noise, method=method)
    np.testing.assert_allclose(result.theta, expected, rtol=1e-3)


@pytest.mark.parametrize("name", FAMILIES)
def test_exact_data(name):
    x, expected, y = CASES[name]
    np.testing.assert_allclose(momfit.fit(name, x, y, method="nls").theta, expected, rtol=1e-8)


@pytest.mark.parametrize(
    ("name", "start"),
    [
        ("biexponential", [5, 0.2, 3, 2]),
        ("first_order_absorption", [30, 0.5, 2]),
        ("logistic4", [7, 1, 4, 0.8]),
        ("log_logistic4", [90, 10, 2e-7, 1.3]),
        ("gaussian", [-5, 6, -1, 2]),
        ("damped_sine", [3, 0.2, -0.5, 4.5 * np.pi, 1]),
        ("damped_sine", [-3, 0.2, 0.5, -0.5 * np.pi, 1]),
    ],
)
def test_a_start_in_another_form_gives_the_canonical_one(name, start):
    x, expected, y = CASES[name]
    result = momfit.fit(name, x, y, start=start, method="nls")
    np.testing.assert_allclose(result.theta, expected, rtol=1e-8)


@pytest.mark.parametrize("hill", [-2, 2])
def test_the_lower_of_two_mirrored_minima_is_found(hill):
    def curve(x, bottom, top, location, hill, asymmetry):
        return bottom + (top - bottom) / (1 + (x / location) ** -hill) ** asymmetry

    x = np.geomspace(0.03, 30, 40)
    y = curve(x, 0, 10, 1, hill, 0.7) + 0.1 * np.random.default_rng(0).normal(size=(30, 40))
    starts = [0, 10, 1, hill, 0.7], [10, 0, 1, -hill, 1.4]
    costs = [
        [np.square(curve(x, *optimize.curve_fit(curve, x, row, start)[0]) - row).sum() for row in y]
        for start in starts
    ]
    assert set(np.argmin(costs, axis=0)) == {0, 1}
    result = momfit.fit_many("log_logistic5", x, y, method="nls")
    np.testing.assert_allclose(result.rss, np.min(costs, axis=0), rtol=1e-6)


def test_bounds_and_fixed_values_overrule_the_form():
    y = CASES["logistic4"][2]
    for options in ({"fixed": {"bottom": 7}}, {"bounds": {"scale": (0, None)}}):
        result = momfit.fit("logistic4", X, y, method="nls", **options)
        np.testing.assert_allclose(result.theta, [7, 1, 4, 0.8], rtol=1e-8)


def test_ways_to_name_the_data():
    table = {"dose": np.exp(X), "log dose": X, "effect": CASES["logistic4"][2]}
    for result in (
        momfit.fit("logistic4", "log dose", "effect", data=table, method="nls"),
        momfit.fit("effect ~ logistic4(log(dose))", data=table, method="nls"),
        momfit.fit("effect ~ logistic4(`log dose`)", data=table, method="nls"),
    ):
        assert result.params == pytest.approx({"bottom": 1, "top": 7, "midpoint": 4, "scale": -0.8})
        copy = pickle.loads(pickle.dumps(result))
        np.testing.assert_allclose(copy.predict(table), table["effect"])
    image = {"row": GRID[0], "column": GRID[1], "z": 3 + 50 * SPOT}
    result = momfit.fit("z ~ gaussian2d(row, maximum(column, 0))", data=image, method="nls")
    np.testing.assert_allclose(result.theta, CASES["gaussian2d"][1])


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("y ~ logistic4(doze)", "no column"),
        ("y ~ logistic4(x, x)", "whole right side"),
        ("y ~ gaussian(x) + gaussian(x)", "write it out"),
        ("y ~ hill(3)", "no variable"),
        ("logistc4", "Did you mean 'logistic4'"),
        ("gaussian2d", "reads 2 variables"),
        (models.tanh_network, "Call it"),
    ],
)
def test_misuse(model, message):
    with pytest.raises((ValueError, TypeError), match=message):
        momfit.fit(model, X, X, method="nls")


def test_exponential_sum():
    x = np.random.default_rng(0).normal(size=(2, 50))
    y = 2 * np.exp(0.5 * x[0]) - np.exp(-0.7 * x[1])
    result = momfit.fit(models.exponential_sum(2), {"u": x[0], "v": x[1]}, y, method="nls")
    assert result.params == pytest.approx({"a1": 2, "b1": 0.5, "a2": -1, "b2": -0.7})


def test_network():
    network = pickle.loads(pickle.dumps(models.tanh_network(2)))
    assert network == models.tanh_network(2)
    y = 1 + 2 * np.tanh(2 - X) + np.tanh(3 * X - 21)
    result = momfit.fit(network, X, y, method="nls")
    np.testing.assert_allclose(result.theta, [1, 1, -21, 3, -2, -2, 1], rtol=1e-7)
    with pytest.raises(ValueError, match="groups end in different minima"):
        momfit.fit(network, X, y, method="mom")


def test_a_network_whose_weights_drift_still_predicts():
    y = np.sin(X) + 0.1 * np.random.default_rng(0).normal(size=(4, X.size))
    result = momfit.fit_many(models.tanh_network(4), X, y, method="nls")
    assert np.sqrt(((result.predict(X) - np.sin(X)) ** 2).mean()) < 0.06


@pytest.mark.parametrize("units", [0, 2.0, True, 100, 10**9])
def test_network_sizes_are_checked(units):
    with pytest.raises((ValueError, TypeError), match=r"units is|limit"):
        models.tanh_network(units)
