import numpy as np
import pytest
from curves import CURVES, DECAY, GROWTH, PEAK

import momfit
from momfit import MOM

PLAIN = MOM(debias=False)


def test_gdp(gdp):
    nls = momfit.fit("gdp ~ a*rank**b", data=gdp, method="nls")
    assert nls.params == {
        "a": pytest.approx(443.0247, abs=5e-5),
        "b": pytest.approx(-0.516794, abs=5e-7),
    }
    method = MOM(groups=5, partition="contiguous", debias=False)
    mom = momfit.fit("gdp ~ a*rank**b", data=gdp, method=method)
    assert mom.params == {
        "a": pytest.approx(598.22, abs=5e-3),
        "b": pytest.approx(-0.6139, abs=5e-5),
    }


@pytest.mark.parametrize("curve", CURVES.values(), ids=CURVES)
@pytest.mark.parametrize("n", [200, 3001])
def test_plain_group_estimates_are_scipy_fits_of_the_groups(curve, n):
    x, y = curve.draw(n, noise=0.2, random_x=True)
    r = momfit.fit(curve.formula, x, y, method=PLAIN, start=curve.start)
    expected = np.array(
        [curve.scipy_fit(x[r.groups == j], y[r.groups == j]) for j in range(r.groups.max() + 1)]
    )
    assert (np.abs(r.group_params - expected) < 1e-4 * expected.std(axis=0)).all()
    np.testing.assert_allclose(r.theta, np.median(r.group_params, axis=0), rtol=1e-15)


@pytest.mark.parametrize("curve", CURVES.values(), ids=CURVES)
@pytest.mark.parametrize("n", [60, 200, 1000, 20_001])
def test_debiased_estimates_are_linear_steps_from_the_median(curve, n):
    x, y = curve.draw(n, noise=0.2, random_x=n == 1000)
    r = momfit.fit(curve.formula, x, y, method="mom", start=curve.start)
    jacobian, residuals = curve.jacobian(x, r.theta), y - curve.function(x, *r.theta)
    expected = r.theta + np.array([
        np.linalg.lstsq(jacobian[r.groups == j], residuals[r.groups == j])[0]
        for j in range(r.groups.max() + 1)
    ])  # fmt: skip
    assert (np.abs(r.group_params - expected) < 0.15 * expected.std(axis=0)).all()
    assert (np.abs(r.theta - np.median(expected, axis=0)) < 0.03 * expected.std(axis=0)).all()
    np.testing.assert_allclose(r.theta, np.median(r.group_params, axis=0), rtol=1e-15)


@pytest.mark.parametrize("method", [MOM(), PLAIN, MOM(median="whitened")], ids=repr)
@pytest.mark.parametrize("wild", [50.0, -1e6, 1e300])
@pytest.mark.parametrize("start", [DECAY.start, None], ids=["start", "no start"])
def test_wild_values_in_under_half_of_the_groups_do_no_harm(method, wild, start):
    x, y = DECAY.draw(1000)
    rows = np.random.default_rng(1).choice(1000, 10, replace=False)
    y[rows] = wild
    r = momfit.fit(DECAY.formula, x, y, method=method, start=start)
    np.testing.assert_allclose(r.theta, DECAY.truth, rtol=0.05)
    assert set(rows) <= set(np.flatnonzero(r.outliers))


def test_groups_by_label_confine_a_bad_batch():
    x = np.tile(np.linspace(0, 6, 20), 7)
    batch = np.repeat(list("gfedcba"), 20)
    y = DECAY.function(x, *DECAY.truth) + np.random.default_rng(0).normal(0, 0.02, 140)
    y[np.isin(batch, ["a", "c"])] *= 3
    data = {"x": x, "y": y, "batch": batch}
    for groups in (batch, "batch"):
        r = momfit.fit(DECAY.formula, data=data, method=MOM(groups=groups), start=DECAY.start)
        np.testing.assert_array_equal(r.groups, np.repeat(range(6, -1, -1), 20))
        np.testing.assert_allclose(r.theta, DECAY.truth, rtol=0.03)
        np.testing.assert_allclose(r.group_params[[0, 2], 0], 12, rtol=0.03)


@pytest.mark.parametrize("debias", [True, False])
def test_a_group_with_no_information_abstains(debias):
    x = np.concatenate([np.zeros(12), np.tile([1.0, 2, 3, 4], 3)])
    method = MOM(groups=6, partition="contiguous", debias=debias)
    r = momfit.fit("theta**x", x, 0.8**x, method=method, start=[0.3])
    np.testing.assert_allclose(r.group_params[:, 0], [np.nan] * 3 + [0.8] * 3)
    assert r.params["theta"] == pytest.approx(0.8)


def test_a_group_that_runs_off_still_votes():
    x = np.tile(np.linspace(1, 5, 8), 5)
    y = 3 * x / (2 + x)
    y[:16] = x[:16]
    method = MOM(groups=5, partition="contiguous", debias=False)
    r = momfit.fit("v*x/(k + x)", x, y, method=method, start=[2, 1])
    assert (r.group_params[:2] > 1e3).all()
    np.testing.assert_allclose(r.theta, [3, 2])


def test_symmetric_models_vote_in_one_form():
    x, y = PEAK.draw((200, 200), noise=0.7)
    fits = momfit.fit_many(PEAK.formula, x, y, method=PLAIN, start=[4, 5, 3.5, 1])
    assert np.nanmin(fits.group_params[..., 2]) > 0

    x = np.linspace(0, 8, 400)
    y = 3 * np.exp(-2 * x) + np.exp(-0.3 * x) + np.random.default_rng(0).normal(0, 0.05, (50, 400))
    fits = momfit.fit_many("a*exp(-b*x) + c*exp(-d*x)", x, y, method=PLAIN, start=[1, 0.8, 3, 0.7])
    assert not (fits.group_params[..., 1] < fits.group_params[..., 3]).any()


@pytest.mark.parametrize("debias", [True, False])
def test_bounds_and_fixed_values_hold_in_every_group(debias):
    x, y = DECAY.draw(500)
    method = MOM(debias=debias)
    with pytest.warns(momfit.FitWarning, match="bound of 'c'"):
        bounded = momfit.fit(DECAY.formula, x, y, method=method, bounds={"c": (1.2, None)})
    fixed = momfit.fit(DECAY.formula, x, y, method=method, fixed={"c": 1.2})
    assert (bounded.group_params[:, 2] >= 1.2).all()
    assert (fixed.group_params[:, 2] == 1.2).all()
    assert bounded.stderr["c"] == fixed.stderr["c"] == 0
    expected = DECAY.scipy_fit(x, y, [4, 1, 1.3], bounds=([0, 0, 1.2], np.inf))
    np.testing.assert_allclose([bounded.theta, fixed.theta], [expected] * 2, rtol=0.03)


@pytest.mark.parametrize("debias", [True, False])
def test_unidentified_parameters_are_named_and_the_curve_still_fits(debias):
    x, y = GROWTH.draw(400)
    with pytest.warns(momfit.FitWarning, match="identify 'a', 'c'"):
        r = momfit.fit("a*exp(b*x + c)", x, y, method=MOM(debias=debias), start=[1, 1, 0])
    assert r.stderr["a"] == r.stderr["c"] == np.inf
    assert r.stderr["b"] < 0.05
    np.testing.assert_allclose(r.fitted, GROWTH.function(x, *GROWTH.truth), rtol=0.05)


@pytest.mark.parametrize("start", [[1, 40, 1, 0], [1e-9, 5, 1, 1], [-3, 1, 0.1, 9]])
def test_a_start_on_a_plateau_is_rescued(start):
    x, y = PEAK.draw(600)
    r = momfit.fit(PEAK.formula, x, y, method="mom", start=start)
    np.testing.assert_allclose(np.abs(r.theta), PEAK.truth, rtol=0.05)


def test_the_whitened_median_predicts_nearly_as_well_as_least_squares():
    x, y = GROWTH.draw((1000, 1000), noise=0.5)
    errors = [
        np.mean((momfit.fit_many(GROWTH.formula, x, y, method=method, start=GROWTH.start).predict(x)
                 - GROWTH.function(x, *GROWTH.truth)) ** 2)
        for method in (MOM(median="whitened"), "nls")
    ]  # fmt: skip
    assert errors[0] < 2 * errors[1]


def test_rng_decides_the_partition():
    x, y = GROWTH.draw(200)
    first, again, other = (
        momfit.fit(GROWTH.formula, x, y, method="mom", start=GROWTH.start, rng=rng).groups
        for rng in (5, np.random.default_rng(5), 6)
    )
    np.testing.assert_array_equal(first, again)
    assert (first != other).any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": 0}, "positive whole number"),
        ({"groups": 2.5}, "positive whole number"),
        ({"groups": True}, "positive whole number"),
        ({"zeta": 1.5}, "above 0 and below"),
        ({"zeta": 0.1, "groups": 5}, "one or the other"),
        ({"partition": "sorted"}, "Choose from 'stratified'"),
        ({"median": "spatial"}, "Choose from 'coordinate'"),
        ({"debias": "no"}, "True or False"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        MOM(**options)


@pytest.mark.parametrize(
    ("method", "message"),
    [
        (MOM(), "needs 15.*method='mm'"),
        (MOM(groups=8), "fewer groups"),
        (MOM(groups=[0] * 13 + [1]), "1 usable rows for 2 parameters"),
        (MOM(groups=[0, 1]), "groups has 2 rows and y has 14"),
    ],
)
def test_groups_that_cannot_be_fitted_are_refused(method, message):
    with pytest.raises(ValueError, match=message):
        momfit.fit(GROWTH.formula, *GROWTH.draw(14), method=method)


def test_options_are_frozen_values():
    assert MOM(groups=[3, 1, 3]) == MOM(groups=["b", "a", "b"]) != MOM()
    assert len({MOM(), MOM(), PLAIN}) == 2
    assert repr(MOM(groups=5, debias=False)) == "MOM(groups=5, debias=False)"
    with pytest.raises(AttributeError):
        PLAIN.debias = True


@pytest.mark.parametrize("width", [0.6, 1, 1.5, 2])
@pytest.mark.parametrize("has_start", [True, False])
def test_a_peak_that_the_groups_hardly_see_is_found(width, has_start):
    x, truth = np.linspace(0, 100, 400), np.array([10, 40, width, 1])
    y = PEAK.function(x, *truth) + np.random.default_rng(0).normal(0, 0.3, (60, 400))
    fits = momfit.fit_many(PEAK.formula, x, y, method="mom", start=truth if has_start else None)
    assert (np.abs(fits.predict([40.0]) - 11) < 6).all()
    assert np.median(np.abs(fits.theta / truth - 1)) < 0.03


def test_a_plain_median_that_misses_the_curve_draws_a_warning():
    x, y = DECAY.draw(300)
    method = MOM(partition="contiguous", debias=False)
    with pytest.warns(momfit.FitWarning, match="describes the data poorly"):
        momfit.fit(DECAY.formula, x, y, method=method)


def test_groups_that_cannot_fit_a_narrow_peak_are_made_larger_unless_they_were_asked_for():
    x, truth = np.linspace(0, 100, 400), np.array([10, 40, 1, 1])
    y = PEAK.function(x, *truth) + np.random.default_rng(0).normal(0, 0.3, 400)
    with pytest.warns(momfit.FitWarning, match="each of 24 saw too little"):
        r = momfit.fit(PEAK.formula, x, y, method="mom")
    np.testing.assert_allclose(r.theta, truth, rtol=0.1)
    assert len(r.group_params) == r.groups.max() + 1 < 24
    with pytest.raises(momfit.FitError, match="Use fewer groups"):
        momfit.fit(PEAK.formula, x, y, method=MOM(groups=24))
    wide = PEAK.function(x, 10, 40, 15, 1) + np.random.default_rng(1).normal(0, 0.3, 400)
    fits = momfit.fit_many(PEAK.formula, x, [y, wide], method="mom")
    null = dict(zip(r.names[:2], truth, strict=False))
    alone = [fit.test(null).pvalue for fit in (r, momfit.fit(PEAK.formula, x, wide, method="mom"))]
    np.testing.assert_allclose(fits.test(null).pvalue, alone)


def test_a_long_series_of_invalid_counts_leaves_the_joint_test_of_a_short_one_alone():
    x = np.r_[np.linspace(0, 2, 100), np.linspace(0, 2, 1000)]
    y = np.random.default_rng(0).poisson(20 * np.exp(0.5 * x)).astype(float)
    y[-1] = -1
    options = {"method": MOM(loss="poisson"), "start": [15, 0.6]}
    fits = momfit.fit_many("a*exp(b*x)", x, y, by=np.arange(1100) >= 100, **options)
    alone = momfit.fit("a*exp(b*x)", x[:100], y[:100], **options)
    null = {"a": 20, "b": 0.5}
    np.testing.assert_allclose(fits.test(null).pvalue, [alone.test(null).pvalue, np.nan])
