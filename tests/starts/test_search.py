import numpy as np
import pytest
from scipy import optimize

import momfit

X = np.linspace(0.2, 10, 60)
NOISE = np.random.default_rng(0).normal(size=60)
DOSES = np.r_[0, np.geomspace(1e-9, 1e-4, 59)]
YEARS = np.arange(1961.0, 2021)

FUNCTIONS = {"exp": np.exp, "log": np.log, "sin": np.sin, "sqrt": np.sqrt}
FORMULAS = {
    "a*exp(b*x)": (YEARS, {"a": 1e-60, "b": 0.07}),
    "exp(a + b*x)": (X, {"a": -20, "b": 0.4}),
    "a*x**h/(k**h + x**h)": (DOSES, {"a": 80, "h": 1.4, "k": 3e-7}),
    "a*(x - c)**b": (X + 100, {"a": 3, "c": 100.1, "b": 0.4}),
    "a*log(x + b) + c": (X, {"a": 3, "b": 0.5, "c": -1}),
    "a*exp(-e/(8.314*x))": (300 + 10 * X, {"a": 1e9, "e": 6e4}),
    "k/(1 + (k - n)/n*exp(-r*x))": (X, {"k": 500, "n": 5, "r": 1.1}),
    "a/sqrt((w**2 - x**2)**2 + (g*x)**2)": (X, {"a": 30, "w": 6, "g": 0.7}),
    "a*sin(w*x + p) + b*sin(v*x + q)": (X, {"a": 2, "w": 9, "p": 1, "b": 1, "v": 2, "q": -2}),
    "a*exp(-((x - m)/s)**2) + b/(1 + ((x - n)/t)**2)": (
        X, {"a": 3, "m": 7, "s": 0.5, "b": 1, "n": 3, "t": 0.6},
    ),
}  # fmt: skip


def noisy(curve):
    return curve + 0.02 * np.ptp(curve) * NOISE


def peak(x, center=6.0, width=0.8):
    return 5 * np.exp(-0.5 * ((x - center) / width) ** 2)


@pytest.mark.parametrize("formula", FORMULAS)
def test_reaches_what_scipy_does_from_the_truth(formula):
    x, truth = FORMULAS[formula]

    def curve(ratios):
        values = {name: ratio * truth[name] for name, ratio in zip(truth, ratios, strict=True)}
        with np.errstate(all="ignore"):
            return eval(formula, FUNCTIONS | values | {"x": x})

    y = noisy(curve(np.ones(len(truth))))
    size = np.ptp(y)
    peer = optimize.least_squares(lambda r: (curve(r) - y) / size, np.ones(len(truth)))
    assert momfit.fit(formula, x, y, method="nls").rss <= 2 * peer.cost * size**2 * (1 + 1e-9)


@pytest.mark.parametrize("method", ["nls", "mom"])
@pytest.mark.parametrize("x_unit", [1e-12, 1e12])
@pytest.mark.parametrize("y_unit", [1e-12, 1e12])
@pytest.mark.parametrize("start", [None, (4.0, 0.5, 5.0, 2.0)])
def test_units_change_nothing_else(method, x_unit, y_unit, start):
    formula, y = "a/(1 + exp(-b*(x - m))) + c", noisy(4 / (1 + np.exp(5 - X)) + 2)
    units = np.array([y_unit, 1 / x_unit, x_unit, y_unit])
    plain = momfit.fit(formula, X, y, start=start, method=method)
    scaled_start = start and units * start
    scaled = momfit.fit(formula, X * x_unit, y * y_unit, start=scaled_start, method=method)
    np.testing.assert_allclose(scaled.theta / units, plain.theta, rtol=1e-5)


def test_widths_are_positive_and_peaks_in_order():
    y = noisy(peak(X, 7) + 2 * peak(X, 3, 0.5))
    formula = "a*exp(-0.5*((x - m)/s)**2) + b*exp(-0.5*((x - n)/t)**2)"
    result = momfit.fit(formula, X, y, method="nls")
    np.testing.assert_allclose(result.theta, [10, 3, 0.5, 5, 7, 0.8], rtol=0.05)
    hinted = momfit.fit(formula, X, y, start={"m": 6.0}, method="nls")
    np.testing.assert_allclose(hinted.theta, np.roll(result.theta, 3), rtol=1e-6)


def test_a_start_on_a_plateau_is_rescued_in_its_own_labelling():
    formula = "a*exp(-0.5*((x - m)/s)**2)"
    result = momfit.fit(formula, X, noisy(peak(X)), start=[1, 500, -1], method="nls")
    np.testing.assert_allclose(result.theta, [5, 6, -0.8], rtol=0.03)


def test_bounds_choose_among_minima():
    y = noisy(peak(X, 7) + 2 * peak(X, 2, 0.3))
    options = {"bounds": {"center": (5, 9)}, "fixed": {"offset": 0}, "method": "nls"}
    result = momfit.fit("gaussian", X, y, **options)
    np.testing.assert_allclose(result.theta, [5, 7, 0.8, 0], rtol=0.05)


@pytest.mark.parametrize("method", ["nls", "mom"])
def test_long_series_with_fine_features(method):
    x = np.linspace(0, 10, 200_000)
    noise = 0.3 * np.random.default_rng(1).normal(size=x.size)
    narrow = momfit.fit("gaussian", x, peak(x, 3.3, 0.01) + noise, method=method)
    np.testing.assert_allclose(narrow.theta[:3], [5, 3.3, 0.01], rtol=0.05)
    fast = momfit.fit("a*sin(w*x + p)", x, np.sin(500 * x) + noise, method=method)
    assert fast.params["w"] == pytest.approx(500, abs=0.01)


@pytest.mark.parametrize("family", ["exponential_decay", "logistic4"])
@pytest.mark.parametrize(
    "y", [0 * X + 3, 2 * X + 1, 1.0 * (X[0] == X)], ids=["flat", "line", "spike"]
)
def test_no_optimum_is_a_failure(family, y):
    with pytest.raises(momfit.FitError):
        momfit.fit(family, X, y, method="nls")


@pytest.mark.parametrize(
    ("formula", "y", "expected"),
    [
        ("a*exp(b*x)", 0 * X + 3, [3, 0]),
        ("a*exp(-b*x) + c", 2 * np.exp(-X), [2, 1, 0]),
        ("a*exp(-((x - m)/s)**2)", np.exp(-(X**2) / 9), [1, 0, 3]),
        ("a + b*x + c*x**2", 1 + X**2, [1, 0, 1]),
    ],
)
def test_exact_data_with_an_estimate_of_zero(formula, y, expected):
    np.testing.assert_allclose(momfit.fit(formula, X, y, method="nls").theta, expected, atol=1e-10)


def test_minima_on_kinks():
    x = np.arange(12.0)
    y = np.minimum(1 + x, 7) + 0.3 * np.random.default_rng(2).normal(size=(60, 12))
    knots = np.linspace(3, 9, 601)
    designs = np.stack([np.ones((601, 12)), np.minimum(x, knots[:, None])], axis=2)
    profile = ((y.T - designs @ np.linalg.pinv(designs) @ y.T) ** 2).sum(axis=1)
    assert (knots[profile.argmin(axis=0)] == 6).sum() >= 3
    for formula in ("a + b*minimum(x, knot)", "minimum(a + b*x, c)"):
        result = momfit.fit_many(formula, x, y, method="nls")
        assert result.converged.all()
        assert (result.rss <= profile.min(axis=0) * (1 + 1e-9)).all()


@pytest.mark.parametrize("method", ["nls", "mom"])
def test_a_series_does_not_depend_on_its_batch(method):
    y = peak(X) + np.random.default_rng(3).normal(size=(8, 60)) * np.geomspace(0.01, 3, 8)[:, None]
    y[1, 5:15] = y[6, ::5] = np.nan
    together = momfit.fit_many("gaussian", X, y, method=method)
    for index in range(len(y)):
        alone = momfit.fit_many("gaussian", X, y[index : index + 1], method=method)
        np.testing.assert_array_equal(alone.theta[0], together.theta[index])


@pytest.mark.parametrize(("x_unit", "y_unit"), [(1, 1), (1e9, 1e-12)])
def test_a_callable_without_a_graph(x_unit, y_unit):
    def curve(x, a, m, s, c):
        return a * np.exp(-0.5 * ((np.asarray(x) - m) / s) ** 2) + c

    y = noisy(peak(X) + 1)
    expected = optimize.curve_fit(curve, X, y, [5, 6, 0.8, 1])[0]
    result = momfit.fit(curve, X * x_unit, y * y_unit, method="nls")
    units = [y_unit, x_unit, x_unit, y_unit]
    np.testing.assert_allclose(np.abs(result.theta) / units, expected, rtol=1e-5)


@pytest.mark.parametrize("method", ["nls", "mom"])
@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("60*ka/(v*(ka - ke))*(exp(-ke*x) - exp(-ka*x))", [2, 8, 0.5]),
        ("a*(exp(-x/slow) - exp(-x/fast))", [10, 2, 0.5]),
        ("a*exp(-x/first) + b*exp(-x/second)", [-10, 0.5, 10, 2]),
    ],
)
def test_two_rates_come_in_one_order(formula, expected, method):
    noise = 0.005 * np.random.default_rng(4).normal(size=(30, 60))
    y = 10 * (np.exp(-0.5 * X) - np.exp(-2 * X)) + noise
    result = momfit.fit_many(formula, X, y, method=method)
    np.testing.assert_allclose(result.theta, np.tile(expected, (30, 1)), rtol=0.1)


@pytest.mark.parametrize("method", ["nls", "mom", "mm"])
@pytest.mark.parametrize("rate", [-0.3, 0.3])
@pytest.mark.parametrize("family", ["exponential", "exponential_decay"])
@pytest.mark.parametrize("x", [YEARS, 1.7e9 + 60 * YEARS], ids=["years", "epoch"])
def test_an_amplitude_out_of_range_is_a_failure_with_its_remedy(x, family, rate, method):
    y = noisy(np.exp(rate * (YEARS - YEARS[0])))
    with pytest.raises(momfit.FitError, match="subtract an origin"):
        momfit.fit(family, x, y, method=method)
    found = momfit.fit(family, x - x[0], y, method="nls").theta[1] * (x[1] - x[0])
    assert abs(found) == pytest.approx(0.3, rel=0.05)


@pytest.mark.parametrize("rate", [-0.17, 0.17])
def test_an_amplitude_just_in_range_loses_nothing(rate):
    y = noisy(np.exp(rate * (YEARS - 2000)))
    expected, cov = optimize.curve_fit(
        lambda t, a, b: a * np.exp(b * t), YEARS - 2000, y, [1, rate]
    )
    result = momfit.fit("exponential", YEARS, y, method="nls")
    assert result.params["b"] == pytest.approx(expected[1], rel=1e-6)
    assert result.stderr["b"] == pytest.approx(np.sqrt(cov[1, 1]), rel=1e-4)


def test_curve_fit_does_not_stop_at_the_edge_of_the_range():
    y = noisy(np.exp(-0.3 * (YEARS - YEARS[0])))
    with pytest.raises(RuntimeError, match="subtract an origin"):
        momfit.curve_fit(lambda t, a, b: a * np.exp(b * t), YEARS, y, [1e85, -0.1])


@pytest.mark.parametrize("method", ["nls", "mm"])
@pytest.mark.parametrize("x", [0, 0.5])
@pytest.mark.parametrize("formula", ["a*exp(b*x)", "a*exp(-x/t) + c"])
def test_one_value_of_x_gives_the_mean(formula, x, method):
    with pytest.warns(momfit.FitWarning, match="do not identify"):
        result = momfit.fit(formula, np.full(60, x), 5 + NOISE, method=method)
    assert np.isfinite(result.theta).all()
    np.testing.assert_allclose(result.fitted, 5 + NOISE.mean(), rtol=0.01)


def test_a_phase_is_wrapped_only_if_that_keeps_the_curve():
    y = np.sin(0.9 * YEARS + 1) + 0.01 * NOISE
    wrapped = momfit.fit("a*sin(w*x + p)", YEARS, y, method="nls")
    assert abs(wrapped.params["p"]) <= np.pi
    turns = momfit.fit("a*sin(w*x + p/100)", YEARS, y, method="nls")
    assert turns.rss == pytest.approx(wrapped.rss)
    assert (turns.residuals**2).sum() == pytest.approx(wrapped.rss)
