import numpy as np
import pytest
from curves import DECAY, GROWTH, LOGISTIC, ONE_RATE, PEAK, allowance
from scipy import stats

import momfit
from momfit import MOM


def fit_with_estimates(estimates):
    """A fit whose group estimates are exactly these."""
    y = np.repeat(estimates, 2).astype(float)
    method = MOM(groups=len(estimates), partition="contiguous", debias=False)
    return momfit.fit("slope*x", np.ones(len(y)), y, method=method, start=[0.5])


@pytest.mark.parametrize(("g", "m"), [(10, 2), (10, 5), (19, 5), (28, 20), (7, 0), (7, 7)])
def test_one_parameter_against_the_closed_forms(g, m):
    r = fit_with_estimates(np.arange(1, g + 1))
    statistic = 2 * (m * np.log(2 * m / g) + (g - m) * np.log(2 - 2 * m / g)) if m % g else np.inf
    exact, chi2 = r.test({"slope": m + 0.5}), r.test({"slope": m + 0.5}, calibration="chi2")
    assert exact.statistic == chi2.statistic == pytest.approx(statistic, abs=1e-12)
    assert exact.pvalue == pytest.approx(stats.binomtest(m, g).pvalue)
    assert chi2.pvalue == pytest.approx(stats.chi2.sf(statistic, 1))
    assert (exact.df, exact.calibration, chi2.calibration) == (1, "exact", "chi2")
    assert exact.smallest_pvalue == pytest.approx(2.0 ** (1 - g))


def test_estimates_tied_with_the_hypothesis_are_left_out():
    r = fit_with_estimates([1, 3, 3, 3, 4, 5, 6, 7, 8])
    assert r.test({"slope": 3}).pvalue == pytest.approx(stats.binomtest(1, 6).pvalue)


@pytest.mark.parametrize("g", [8, 12, 19, 28])
@pytest.mark.parametrize("level", [0.8, 0.95, 0.99])
def test_the_interval_is_that_of_the_sign_test(g, level):
    estimates = np.random.default_rng(g).normal(size=g)
    r = fit_with_estimates(estimates)
    low, high = r.conf_int(level)["slope"]
    assert (low, high) == pytest.approx(stats.quantile_test(estimates).confidence_interval(level))
    pvalues = [
        r.test({"slope": v}).pvalue for v in (low - 1e-6, low + 1e-6, high - 1e-6, high + 1e-6)
    ]
    assert [p > 1 - level for p in pvalues] == [False, True, True, False]


def test_too_few_groups_for_the_level_are_reported():
    r = fit_with_estimates([1, 2, 3, 4, 5])
    with pytest.warns(momfit.FitWarning, match="5 groups cannot give a 95%.*0.9375.*6 groups"):
        assert r.conf_int()["slope"] == (-np.inf, np.inf)
    assert r.conf_int(0.9)["slope"] == pytest.approx((1, 5))


@pytest.mark.parametrize(
    ("curve", "n", "tails"),
    [
        (DECAY, 100, None),
        (DECAY, 1000, 2),
        (PEAK, 1000, 2),
        (ONE_RATE, 1000, None),
        (GROWTH, 100, 2),
        (LOGISTIC, 300, None),
        (PEAK, 100, None),
    ],
)
def test_default_tests_and_intervals_hold_their_level_in_heavy_noise(curve, n, tails):
    count = 1000
    x, y = curve.draw((count, n), noise=1.0, random_x=True, tails=tails)
    fits = momfit.fit_many(curve.formula, x, y, method="mom", start=curve.start)
    assert fits.converged.mean() > 0.995
    truth = dict(zip(fits.names, curve.truth, strict=True))
    limit = 0.05 + allowance(0.05, count)
    for name, (low, high) in fits.conf_int().items():
        assert np.mean(fits.test({name: truth[name]}).pvalue <= 0.05) <= limit
        assert np.mean((low <= truth[name]) & (truth[name] <= high)) >= 1 - limit
    for size in range(2, len(truth) + 1):
        null = dict(list(truth.items())[-size:])
        assert 0.02 <= np.mean(fits.test(null).pvalue <= 0.05) <= limit


@pytest.mark.parametrize(
    "null",
    [
        {"a": 4.2, "m": 5.05, "s": 1.2, "c": 1.0},
        {"m": 5.1, "s": 1.2},
        {"m": 50.0, "s": 1.2},
        {"a": 0.0, "c": 1.0},
        {"a": 4.0, "m": -20.0, "s": 0.1, "c": 1.0},
    ],
)
def test_the_joint_test_has_power_near_and_far(null):
    x, y = PEAK.draw((100, 1000), noise=0.3)
    fits = momfit.fit_many(PEAK.formula, x, y, method="mom", start=PEAK.start)
    assert np.mean(fits.test(null).pvalue <= 0.05) > 0.9


def test_the_level_holds_where_the_rule_would_give_seventeen_small_groups():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, (4000, 160))
    y = 1 + 4 / (1 + np.exp(5 - x)) + rng.standard_t(2, x.shape)
    model, truth = "a + (b - a)/(1 + exp((m - x)/s))", {"a": 1, "b": 5, "m": 5, "s": 1}
    fits = momfit.fit_many(model, x, y, method="mom", start=truth)
    # Seventeen groups reject s in 6.7%. The Monte Carlo error is 0.3.
    for name, value in truth.items():
        assert np.mean(fits.test({name: value}).pvalue <= 0.05) < 0.055


def test_a_joint_chi2_test_is_refused_unless_it_can_hold_its_level():
    x, y = GROWTH.draw((1000, 1200), noise=0.3)
    truth = {"a": 1.0, "b": 0.8}
    few = momfit.fit(GROWTH.formula, x, y[0], method="mom", start=GROWTH.start)
    with pytest.raises(ValueError, match="fewer than 40 groups"):
        few.test(truth, calibration="chi2")
    fits = momfit.fit_many(GROWTH.formula, x, y, method=MOM(groups=60), start=GROWTH.start)
    rate = np.mean(fits.test(truth, calibration="chi2").pvalue <= 0.05)
    assert rate == pytest.approx(0.05, abs=allowance(0.05, 1000))


@pytest.mark.parametrize("median", ["coordinate", "whitened"])
def test_the_covariance_and_the_bands_match_the_spread_of_the_estimates(median):
    count = 1500
    x, y = GROWTH.draw((count, 1000), noise=0.3)
    fits = momfit.fit_many(GROWTH.formula, x, y, method=MOM(median=median), start=GROWTH.start)
    np.testing.assert_allclose(fits.cov.mean(axis=0), np.cov(fits.theta.T), rtol=0.2)
    grid = np.array([0.0, 1.0, 1.6, 2.0])
    truth = GROWTH.function(grid, *GROWTH.truth)
    new = truth + np.random.default_rng(9).normal(0, 0.3, (count, 4))
    for interval, target in (("confidence", truth), ("prediction", new)):
        band = fits.predict(grid, interval=interval)
        coverage = np.mean((band.low <= target) & (target <= band.high), axis=0)
        assert (coverage > 0.95 - allowance(0.05, count)).all()
        assert (coverage < 0.99).all()


@pytest.mark.parametrize("formula", ["A*K**a*L**b", "exp(c + a*log(K) + b*log(L))"])
def test_bands_cover_where_three_parameters_are_correlated(formula):
    count, rng = 300, np.random.default_rng(0)
    inputs = dict(zip("KL", rng.lognormal(8, 0.5, (2, 500)), strict=True))
    truth = 3 * inputs["K"] ** 0.3 * inputs["L"] ** 0.7
    fits = momfit.fit_many(formula, inputs, rng.normal(truth, 300, (count, 500)), method="mom")
    band = fits.predict(inputs, interval="confidence")
    assert np.mean((band.low <= truth) & (truth <= band.high)) > 0.95 - allowance(0.05, count)
