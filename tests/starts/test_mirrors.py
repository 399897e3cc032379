import numpy as np
import pytest
from curves import replicates_of
from numpy.testing import assert_allclose

import momfit

X = np.linspace(1, 40, 80)
STEP = "d + a/(1 + exp(-b*(x - c)))"

# Each truth is the labelling with a positive rate.
MIRRORED = {
    "amplitude": (lambda x, d, a, b, c: d + a / (1 + np.exp(-b * (x - c))), (1, 5, 0.3, 20)),
    "reciprocal": (lambda x, d, a, b, c: d + a / (1 + c * np.exp(b * x)), (6, -5, 0.25, 0.01)),
    "intercept": (lambda x, d, a, b, c: d + a / (1 + np.exp(-b - c * x)), (1, 5, -6, 0.3)),
    "power": (lambda x, d, a, h, k: d + a * x**h / (k**h + x**h), (1, 5, 3, 12)),
    "bass": (
        lambda x, m, p, q: m * (1 - np.exp(-(p + q) * x)) / (1 + q / p * np.exp(-(p + q) * x)),
        (5, 0.01, 0.25),
    ),
    "two steps": (
        lambda x, d, a, c, w, e, f, v: (
            d + a / (1 + np.exp((c - x) / w)) + e / (1 + np.exp((f - x) / v))
        ),
        (1, 5, 10, 2, 4, 30, 1.5),
    ),
}


def replicates(name):
    curve, truth = MIRRORED[name]
    return curve(X, *truth) + np.random.default_rng(0).normal(0, 0.005, (20, len(X)))


@pytest.mark.parametrize("method", ["nls", "mm", "mom"])
@pytest.mark.parametrize("name", MIRRORED)
def test_replicates_with_no_start_share_one_labelling(name, method):
    curve, truth = MIRRORED[name]
    fits = momfit.fit_many(curve, X, replicates(name), method=method)
    assert_allclose(fits.theta, np.tile(truth, (20, 1)), rtol=0.05)


@pytest.mark.parametrize("method", ["nls", "mm"])
@pytest.mark.parametrize(
    "wish", [{"start": {"b": -0.2}}, {"start": {"a": -4}}, {"bounds": {"a": (None, 0)}}], ids=str
)
def test_a_partial_start_or_a_bound_chooses_the_side(wish, method):
    fits = momfit.fit_many(STEP, X, replicates("amplitude"), method=method, **wish)
    assert_allclose(fits.theta, np.tile([6, -5, -0.3, 20], (20, 1)), rtol=0.05)


@pytest.mark.parametrize("method", ["nls", "mm"])
@pytest.mark.parametrize(
    ("formula", "truth"),
    [
        ("A*(f*exp(-a*x) + (1 - f)*exp(-b*x)) + c", (5, 0.3, 0.5, 0.05, 1)),
        ("f*exp(-x/a) + (1 - f)*exp(-x/b)", (0.3, 2, 20)),
        ("a*exp(-b*x)*cos(w*x + p) + c", (3, 0.05, 0.7, 2.5, 1)),
        ("a*cos(2*pi*(x - m)/T) + c", (2, 3, 11, -1)),
        ("a*cos(2*pi*(x - m)/24) + c", (2, -7, 1)),
        ("a*sin(w*x + p*pi/180)", (2, 0.5, 100)),
        ("A*(1 + m*cos(w*x + p))", (2, 0.4, 0.5, 2)),
        ("a*exp(k*cos(w*x + p))", (2, 1, 0.4, 1)),
        ("a*sin(w*x + p)**2 + c", (2, 0.3, 0.4, 1)),
        ("ka/(V*(ka - CL/V))*(exp(-CL/V*x) - exp(-ka*x))", (0.6, 0.1, 0.008)),
        ("(a*x + P - sqrt((a*x + P)**2 - 4*t*a*x*P))/(2*t) - R", (2.5, 25, 0.75, 1.5)),
        ("A/(1 + ((x - c)/w)**2) + B/(1 + ((x - (c + d))/w)**2)", (3, 14, 2, 2, 12)),
    ],
)
def test_other_coincidences_take_the_usual_labelling(formula, truth, method):
    fits = momfit.fit_many(formula, X, replicates_of(formula, X, truth, 0.001), method=method)
    assert_allclose(fits.theta, np.tile(truth, (20, 1)), rtol=0.05)


@pytest.mark.parametrize("method", ["nls", "mm", "mom"])
@pytest.mark.parametrize("start", [(70, 50, 12, 0), {"P": 11.5}, {"p": 1}])
def test_a_wave_keeps_the_signs_of_its_start(start, method):
    formula, x, truth = "c + A*sin(2*pi*x/P + p)", np.arange(120.0), (80, 60, 11, 1)
    ys = replicates_of(formula, x, truth, 0.5)
    fits = momfit.fit_many(formula, x, ys, method=method, start=start)
    assert_allclose(fits.theta, np.tile(truth, (20, 1)), rtol=0.05)


def test_a_narrow_burst_is_not_moved_by_whole_periods():
    x = np.linspace(0, 1000, 20_001)
    for centre in np.arange(500, 516, 2.0):
        y = 1 + 3 * np.exp(-((x - centre) ** 2)) * np.cos(4 * (x - centre))
        y += np.random.default_rng(0).normal(0, 0.01, len(x))
        formula = "c + a*exp(-(x - m)**2)*cos(4*(x - m))"
        r = momfit.fit(formula, x, y, method="nls", start={"m": centre - 40})
        assert_allclose(r.theta, [1, 3, centre], rtol=1e-2)


def test_a_batch_of_waves_with_no_rows_to_fit():
    fits = momfit.fit_many("a*cos(w*(x - m))", X, np.full((2, len(X)), np.nan), method="nls")
    assert fits.status.tolist() == ["too_few_rows"] * 2
