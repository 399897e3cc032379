import inspect
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import momfit

X = np.linspace(0.1, 2, 50)
Y = 2 * np.exp(-X) + 0.02 * np.random.default_rng(0).normal(size=50)
GAPS = np.where(np.arange(50) % 9 == 0, np.nan, Y)
CORRELATED = 0.6 ** np.abs(np.arange(50)[:, None] - np.arange(50))


def decay(x, a, b):
    return a * np.exp(b * x)


def opaque(x, a, b):
    return decay(np.asarray(x), a, b)


def slopes(x, a, b):
    return np.column_stack([np.exp(b * x), a * x * np.exp(b * x)])


def test_signature():
    ours, theirs = (inspect.signature(f).parameters for f in (momfit.curve_fit, optimize.curve_fit))
    assert [(p.name, p.kind, p.default) for p in ours.values()] == [
        (p.name, p.kind, p.default) for p in theirs.values()
    ]


@pytest.mark.parametrize("model", [decay, opaque])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"p0": None},
        {"p0": np.array([1, -1]), "xdata": X.tolist()},
        {"sigma": 0.3, "absolute_sigma": True},
        {"sigma": 1 + X},
        {"sigma": np.where(X > 1, np.inf, 1)},
        {"sigma": np.diag(1 + X), "absolute_sigma": True},
        {"sigma": CORRELATED},
        {"sigma": CORRELATED, "ydata": GAPS, "nan_policy": "omit", "absolute_sigma": True},
        {"bounds": (-5, 5), "p0": None},
        {"bounds": ([0, -5], [1.5, 0])},
        {"bounds": optimize.Bounds([0, -0.9], [5, 0]), "p0": [1, -0.5], "method": "dogbox"},
        {"jac": slopes},
        {"method": "trf", "jac": "3-point", "x_scale": [1, 2], "max_nfev": 100},
        {"method": "trf", "loss": "cauchy", "f_scale": 0.01},
        {"ftol": 0.9},
        {"ftol": 1e-12, "maxfev": 10_000},
        {"ydata": 0.0},
    ],
)
def test_gives_scipys_answer(model, options):
    options = {"xdata": X, "ydata": Y, "p0": [1.0, -1.0], **options}
    if np.ndim(options["ydata"]) == 0:
        model = lambda x, a, b, f=model: f(x, a, b) - Y  # noqa: E731
    theta, cov = momfit.curve_fit(model, **options)
    expected = optimize.curve_fit(model, **options)
    assert_allclose(theta, expected[0], rtol=1e-5)
    assert_allclose(cov, expected[1], rtol=1e-3)


def test_several_variables():
    def model(x, a, b):
        return decay(x[0], a, b) + 0.01 * x[1]

    x = X, np.cos(9 * X)
    assert_allclose(momfit.curve_fit(model, x, Y)[0], optimize.curve_fit(model, x, Y)[0], 1e-6)


@pytest.mark.parametrize("model", [decay, opaque])
def test_finds_a_start_where_ones_overflow(model):
    expected = optimize.curve_fit(decay, X, Y, [2, -1])[0] / [1, 1e4]
    assert_allclose(momfit.curve_fit(model, 1e4 * X, Y)[0], expected, rtol=1e-6)


@pytest.mark.parametrize("method", ["lm", "trf"])
def test_full_output(method):
    options = {"sigma": 1 + X, "method": method, "full_output": True}
    *_, info, message, code = momfit.curve_fit(decay, X, Y, [1, -1], **options)
    expected = optimize.curve_fit(decay, X, Y, [1, -1], **options)[2]
    assert set(info) >= set(expected)
    assert (type(message), code) == (str, 1)
    assert info["nfev"] > 1
    assert_allclose(info["fvec"], expected["fvec"], atol=1e-6)
    if method == "lm":
        assert info["ipvt"].tolist() == expected["ipvt"].tolist()
        assert_allclose(np.tril(info["fjac"]), np.tril(expected["fjac"]), rtol=1e-3)


@pytest.mark.parametrize(
    "options",
    [
        {"ydata": GAPS},
        {"xdata": X * np.inf},
        {"ydata": GAPS, "nan_policy": "raise"},
        {"nan_policy": "propagate"},
        {"nan_policy": "other"},
        {"xdata": [], "ydata": []},
        {"sigma": X[:3]},
        {"sigma": -CORRELATED},
        {"bounds": (-5, 5), "method": "lm"},
        {"bounds": (0, 5)},
        {"bounds": (5, -5)},
        {"bounds": ([0, 0, 0], 5)},
        {"method": "newton"},
        {"args": (1,)},
        {"unknown": 1},
        {"loss": "cauchy"},
        {"p0": [1, 2, 3]},
        {"p0": [50, 5], "maxfev": 2},
        {"p0": [50, 5], "max_nfev": 2, "method": "trf"},
        {"f": lambda x, *p: x, "p0": None},
        {"f": lambda x, a, b, c: a + x, "xdata": X[:2], "ydata": Y[:2], "p0": None},
    ],
)
def test_raises_as_scipy_does(options):
    options = {"f": decay, "xdata": X, "ydata": Y, "p0": [1, -1], **options}
    with pytest.raises((TypeError, ValueError, RuntimeError)) as expected:
        optimize.curve_fit(**options)
    with pytest.raises(expected.type):
        momfit.curve_fit(**options)


def test_covariance_that_cannot_be_estimated():
    for model, n_rows in (decay, 2), (lambda x, a, b: a * x, 50):
        with pytest.warns(optimize.OptimizeWarning, match="Covariance") as caught:
            cov = momfit.curve_fit(model, X[:n_rows], Y[:n_rows], [1, -1])[1]
        assert np.isinf(cov).all()
        assert caught[0].filename == __file__
    with pytest.warns(optimize.OptimizeWarning, match="Covariance"):
        cov = momfit.curve_fit(model, X, Y, method="trf")[1]
    assert_allclose(cov, optimize.curve_fit(model, X, Y, method="trf")[1], rtol=1e-6)


@pytest.mark.parametrize("method", ["mm", momfit.MOM(groups=7)])
def test_our_methods(method):
    y = Y + 30 * (np.arange(50) == 20)
    theta, cov, info, *_ = momfit.curve_fit(
        decay, X, y, method=method, bounds=(-9, 9), full_output=True
    )
    result = momfit.fit(decay, X, y, method=method, bounds={"a": (-9, 9), "b": (-9, 9)})
    assert_allclose(theta, [2, -1], atol=0.06)
    assert_allclose(cov, result.cov)
    assert_allclose(info["fvec"], -result.residuals)
    with pytest.raises(ValueError, match="independent rows"):
        momfit.curve_fit(decay, X, y, method=method, sigma=CORRELATED)
    with pytest.raises(TypeError, match="loss"):
        momfit.curve_fit(decay, X, y, method=method, loss="huber")


def test_a_traced_fit_does_not_import_scipy():
    code = (
        "import sys, momfit; momfit.curve_fit(lambda x, a: a * x, [1, 2, 3], [2, 4, 6.1], [1]); "
        "assert 'scipy' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("seed", range(12))
def test_outliers_do_not_draw_a_good_start_onto_a_spike(seed):
    def peak(x, height, centre, width, offset):
        return height * np.exp(-0.5 * ((x - centre) / width) ** 2) + offset

    rng, x = np.random.default_rng(seed), np.linspace(0, 10, 100)
    y = peak(x, 4, 4, 1.5, 1) + rng.normal(0, 0.08, 100)
    y[[rng.integers(10, 40), rng.integers(45, 90)]] += 20
    start = [3, 4.8, 1.9, 1.25]
    expected = optimize.curve_fit(peak, x, y, start, ftol=1e-14, xtol=1e-14)[0]
    assert_allclose(momfit.curve_fit(peak, x, y, start)[0], expected, rtol=1e-4)
    assert_allclose(momfit.fit(peak, x, y, method="nls", start=start).theta, expected, rtol=1e-4)
