import numpy as np
import pytest
from curves import allowance
from scipy import optimize, stats

import momfit
from momfit._kernels.likelihood import log_ratios

DECAY, TRUTH = "a*exp(-b*x) + c", {"a": 4, "b": 0.7, "c": 1}


def decay(shape, tails=None, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 5, shape)
    errors = rng.standard_t(tails, shape) if tails else rng.normal(size=shape)
    return x, 4 * np.exp(-0.7 * x) + 1 + errors


def test_the_estimate_is_that_of_least_squares_with_its_sandwich():
    el, nls = (momfit.fit(DECAY, *decay(80), method=name) for name in ("el", "nls"))
    assert el.params == nls.params
    np.testing.assert_allclose(el.cov, nls.sandwich_cov, rtol=1e-8)
    assert not hasattr(el, "overidentification")


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("null", [{"b": 1.8}, {"a": 1.3}, {"a": 1.1, "b": 1.9}])
def test_a_linear_model_agrees_with_statsmodels(null):
    api = pytest.importorskip("statsmodels.api")
    x, errors = np.random.default_rng(1).normal(size=(2, 60))
    y = 1 + 2 * x + errors
    places = np.array(["ab".index(name) for name in null])
    expected = api.OLS(y, api.add_constant(x)).fit().el_test(np.array([*null.values()]), places)
    test = momfit.fit("a + b*x", x, y, method="el").test(null, calibration="chi2")
    assert (test.statistic, test.pvalue) == pytest.approx(expected[:2], rel=1e-4)


@pytest.mark.parametrize("null", [{"a": 3.5}, {"b": 0.4}, {"a": 4.5, "c": 0.7}])
def test_nuisance_parameters_are_profiled_out_of_a_curved_model(null):
    x, y = decay(100, tails=4)
    result = momfit.fit(DECAY, x, y, method="el")
    free = [name for name in TRUTH if name not in null]

    def statistic(values):
        a, b, c = (TRUTH | dict(zip(free, values, strict=True)) | null).values()
        fall = np.exp(-b * x)
        moments = np.array([fall, -a * x * fall, np.ones(100)]) * (y - a * fall - c)
        return min(log_ratios(moments.T[None])[0][0], 1e6)

    start = [result.params[name] for name in free]
    least = optimize.minimize(statistic, start, method="Nelder-Mead", tol=1e-9).fun
    assert result.test(null).statistic == pytest.approx(least, rel=1e-6)


def test_intervals_invert_the_tests():
    result = momfit.fit(DECAY, *decay(150), method="el")
    for kind in ("chi2", "bootstrap"):
        for end in result.conf_int(0.9, kind=kind)["b"]:
            nudge = 1e-4 * (end - result.params["b"])
            inner, outer = (result.test({"b": end + n}, calibration=kind) for n in (-nudge, nudge))
            assert inner.pvalue > 0.1 >= outer.pvalue
    with pytest.raises(ValueError, match="kind='chi2'"):
        result.conf_int(0.9999)


def test_the_default_holds_its_level_where_chi2_does_not():
    result = momfit.fit_many(DECAY, *decay((800, 100), tails=2), method="el", start=TRUTH)
    test = result.test(TRUTH)
    assert test.calibration == "bootstrap"
    # The Monte Carlo error is 0.008.
    assert 0.03 < np.mean(test.pvalue <= 0.05) < 0.075
    assert np.mean(test.statistic > stats.chi2.isf(0.05, 3)) > 0.1


def test_the_default_has_the_power_of_the_t_test():
    x, y = decay((300, 300))
    el, nls = (momfit.fit_many(DECAY, x, y, method=name, start=TRUTH) for name in ("el", "nls"))
    power = np.mean(nls.test({"a": 3.4}, calibration="F").pvalue <= 0.05)
    assert power > 0.5
    assert np.mean(el.test({"a": 3.4}).pvalue <= 0.05) > power - 0.06


def test_the_bootstrap_follows_rng():
    results = [momfit.fit(DECAY, *decay(80), method="el", rng=seed) for seed in (0, 0, 1)]
    first, same, other = (result.test(TRUTH).pvalue for result in results)
    assert first == same != other


def test_a_hypothesis_outside_the_hull_has_an_infinite_statistic():
    test = momfit.fit("a + b*x", *decay(50), method="el").test({"a": 100, "b": 0})
    assert (test.statistic, test.pvalue) == (np.inf, test.smallest_pvalue)


def short_peaks(method, rows):
    x = np.linspace(0, 10, rows)
    ys = np.random.default_rng(0).normal(10 * np.exp(-0.5 * (x - 5) ** 2) + 1, 0.3, (1000, rows))
    return momfit.fit_many("gaussian", x, ys, method=method)


@pytest.mark.parametrize("method", ["el", "gmm"])
@pytest.mark.parametrize("rows", [12, 50])
def test_a_band_covers_where_few_rows_decide(method, rows):
    band = short_peaks(method, rows).predict([5.0], interval="confidence")
    assert np.mean((band.low < 11) & (band.high > 11)) > 0.94 - allowance(0.06, 1000)


def test_gmm_holds_its_level_where_few_rows_decide():
    fits = short_peaks("gmm", 12)
    pvalues = fits.test(dict(zip(fits.names, (10, 5, 1, 1), strict=True))).pvalue
    assert np.mean(pvalues < 0.05) < 0.05 + allowance(0.05, 1000)
