"""Published models on which a start or a search can settle in the wrong valley."""

import numpy as np
import pytest
from curves import replicates_of
from numpy.testing import assert_allclose

import momfit

every_method = pytest.mark.parametrize("method", ["nls", "mm", "mom"])
ISOTHERM = "M*C*K*x/((1 - K*x)*(1 - K*x + C*K*x))", np.linspace(0.05, 0.9, 120), (0.08, 12, 0.85)
YIELDS = (
    "b0 + b1*(1 - exp(-x/t))/(x/t) + b2*((1 - exp(-x/t))/(x/t) - exp(-x/t))",
    np.geomspace(0.08, 30, 120),
    (0.045, -0.025, 1.8, 0.04),
)
DIFFUSION = (
    "(f/(1 + x/s) + (1 - f)/(1 + x/t))/N",
    np.geomspace(1e-6, 10, 120),
    (0.6, 1e-4, 2e-2, 4),
)


def assert_on_the_curve(fits, noise):
    assert fits.converged.all()
    assert (np.sqrt(fits.rss / fits.nobs) < 1.5 * noise).all()


@pytest.mark.parametrize(
    ("case", "noise", "start"),
    [
        (ISOTHERM, 0.0045, (0.05, 20, 0.5)),
        (ISOTHERM, 0.0045, {"K": 1.06}),
        (YIELDS, 0.0004, {"b0": 0.054}),
        (DIFFUSION, 0.004, (0.96, 6e-5, 0.032, 2.4)),
    ],
)
def test_mom_leaves_the_valley_of_a_rough_start(case, noise, start):
    formula, x, truth = case
    ys = replicates_of(formula, x, truth, noise, 100)
    assert_on_the_curve(momfit.fit_many(formula, x, ys, method="mom", start=start), noise)


def test_mom_checks_a_last_step_along_a_bent_valley():
    formula = "(a*x + P - sqrt((a*x + P)**2 - 4*t*a*x*P))/(2*t) - R"
    x = np.linspace(0, 2000, 120)
    ys = replicates_of(formula, x, (0.05, 25, 0.75, 1.5), 0.35, 2000)
    ys += np.random.default_rng(1).choice([0, -7, 7], ys.shape, p=[0.98, 0.01, 0.01])
    fits = momfit.fit_many(formula, x, ys, method="mom", start=(0.03, 40, 0.45, 2.4))
    assert fits.converged.mean() > 0.99
    assert (fits.scale[fits.converged] < 7).all()  # the size of an outlier


@every_method
@pytest.mark.parametrize(
    ("formula", "truth"),
    [
        ("A*exp(-((x - c)/w)**2) + B*exp(-((x - c - d)/w)**2) + b", (10, 588.4, 0.5, 7, 1.8, 1)),
        ("A*(exp(-((x - c - J/2)/w)**2) + exp(-((x - c + J/2)/w)**2))", (10, 589.3, 2.4, 0.5)),
        ("b - A/(1 + ((x - (D + E))/w)**2) - A/(1 + ((x - (D - E))/w)**2)", (1, 9, 589, 2, 0.4)),
    ],
)
def test_a_doublet_given_by_its_position_and_splitting(formula, truth, method):
    x = np.linspace(585, 594, 120)
    fits = momfit.fit_many(formula, x, replicates_of(formula, x, truth, 0.1), method=method)
    assert_allclose(fits.theta, np.tile(truth, (20, 1)), rtol=0.15)


@every_method
@pytest.mark.parametrize("hour", [1, 9, 15, 21, 23])
def test_a_phase_bounded_to_one_period(hour, method):
    formula, x = "M + A*cos(2*pi*(x - hour)/24)", np.linspace(0, 72, 120)
    ys, bounds = replicates_of(formula, x, (36.8, 0.4, hour), 0.02), {"hour": (0, 24)}
    fits = momfit.fit_many(formula, x, ys, method=method, bounds=bounds | {"A": (0, None)})
    assert_allclose(fits.params["hour"], hour, atol=0.2)


@pytest.mark.parametrize("loss", ["huber", "absolute"])
def test_a_rough_start_does_not_end_as_a_spike_through_an_outlier(loss):
    formula, x, truth = "h/(1 + ((x - c)/w)**2) + b", np.linspace(0, 20, 200), (-0.026, 11, 2, 1)
    ys = replicates_of(formula, x, truth, 4e-4, 40)
    ys[np.arange(40), 5 * np.arange(40)] = -9999
    fits = momfit.fit_many(formula, x, ys, method=momfit.ERM(loss), start=(-0.02, 14, 1.5, 1.5))
    assert_allclose(fits.theta, np.tile(truth, (40, 1)), rtol=0.05)


@pytest.mark.parametrize("formula", ["A*exp(-x/t)", "A*exp(-k*x)"])
def test_mom_finds_a_start_for_counts_that_are_mostly_zero(formula):
    x = np.linspace(0, 25, 256)
    ys = np.random.default_rng(0).poisson(2000 * np.exp(-x / 1.5), (100, 256))
    fits = momfit.fit_many(formula, x, ys, method=momfit.MOM(loss="poisson"))
    assert_allclose(fits.params["A"], 2000, rtol=0.05)


@every_method
def test_a_pattern_along_the_second_variable_starts_a_search(method):
    rng = np.random.default_rng(0)
    table = {"group": rng.integers(0, 2, 1000), "x": np.linspace(0, 1, 1000)}
    table["y"] = rng.normal(table["group"] + 2 * np.sin(30 * table["x"] + 1), 0.05)
    r = momfit.fit("y ~ d*group + a*sin(w*x + p)", data=table, method=method, start=(1, 2, 44, 1))
    assert_allclose(r.theta, [1, 2, 30, 1], rtol=0.05)
