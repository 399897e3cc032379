import pickle

import numpy as np
import pytest
from scipy import optimize, stats

import momfit
from momfit._kernels.likelihood import log_ratios

MODEL, POWERS = "y ~ a*exp(b*x)", ["1", "z", "z**2", "z**3"]
METHODS = pytest.mark.parametrize("method", [momfit.EL, momfit.GMM])


def endogenous(shape):
    z, u = np.random.default_rng(0).normal(size=(2, *np.atleast_1d(shape)))
    x = z + 0.5 * u
    return {"x": x, "y": 2 * np.exp(0.5 * x) + u, "z": z}


DATA = endogenous(300)
Z = np.vander(DATA["z"], 4, increasing=True)


def moments(theta):
    return Z * (DATA["y"] - theta[0] * np.exp(theta[1] * DATA["x"]))[:, None]


def minimum(criterion):
    return optimize.minimize(criterion, [2, 0.5], method="Nelder-Mead", tol=1e-10)


def test_gmm_takes_two_steps():
    def step(spread):
        return minimum(lambda t: moments(t).sum(0) @ np.linalg.solve(spread, moments(t).sum(0)))

    first = moments(step(Z.T @ Z).x)
    second = step(first.T @ first)
    result = momfit.fit(MODEL, data=DATA, method=momfit.GMM(POWERS))
    np.testing.assert_allclose(result.theta, second.x, rtol=1e-6)
    test = result.overidentification
    assert test.df == 2
    assert (test.statistic, test.pvalue) == pytest.approx(
        (second.fun, stats.chi2.sf(second.fun, 2))
    )


def test_linear_gmm_agrees_with_statsmodels():
    gmm = pytest.importorskip("statsmodels.sandbox.regression.gmm")
    model = gmm.LinearIVGMM(DATA["y"], np.vander(DATA["x"], 2, increasing=True), Z)
    expected = model.fit(maxiter=2, inv_weights=Z.T @ Z / 300, wargs={"centered": False})
    result = momfit.fit("y ~ a + b*x", data=DATA, method=momfit.GMM(Z))
    np.testing.assert_allclose(result.theta, expected.params, rtol=1e-8)
    np.testing.assert_allclose([*result.stderr.values()], expected.bse, rtol=1e-6)


def test_el_minimises_its_ratio_and_tests_by_the_rise():
    best = minimum(lambda theta: log_ratios(moments(theta)[None])[0][0])
    result = momfit.fit(MODEL, data=DATA, method=momfit.EL(POWERS))
    np.testing.assert_allclose(result.theta, best.x, rtol=1e-6)
    assert result.overidentification.statistic == pytest.approx(best.fun)
    held = optimize.minimize_scalar(
        lambda a: log_ratios(moments([a, 0.46])[None])[0][0], bounds=(1.7, 2.3)
    )
    assert result.test({"b": 0.46}).statistic == pytest.approx(held.fun - best.fun, rel=1e-5)


@METHODS
def test_as_many_instruments_as_parameters_are_met_exactly(method):
    result = momfit.fit(MODEL, data=DATA, method=method(Z[:, :2]))
    np.testing.assert_allclose(moments(result.theta).mean(axis=0)[:2], 0, atol=1e-8)
    assert (result.overidentification.df, result.overidentification.pvalue) == (0, 1)


@METHODS
def test_the_extra_restrictions_reject_only_a_bad_instrument(method):
    data = endogenous((300, 200))
    data["tainted"] = data["x"] + np.random.default_rng(1).normal(size=(300, 200))
    valid, invalid = (
        momfit.fit_many(MODEL, data=data, method=method(given), start=[2, 0.5]).overidentification
        for given in (["1", "z", "z**2"], ["1", "z", "tainted"])
    )
    # The Monte Carlo error is 0.013.
    assert 0.015 < np.mean(valid.pvalue <= 0.05) < 0.09
    assert np.mean(invalid.pvalue <= 0.05) > 0.95


@METHODS
def test_arrays_formulas_and_tables_agree_and_travel_with_their_rows(method):
    gapped = Z.copy()
    gapped[:7, 2] = np.nan
    table = {name: values[7:] for name, values in DATA.items()}
    expected = momfit.fit(MODEL, data=table, method=method(POWERS))
    for given in (gapped, 1e9 * gapped, dict(zip("pqrs", gapped.T, strict=True))):
        result = momfit.fit(MODEL, data=DATA, method=method(given))
        assert result.n_dropped == 7
        np.testing.assert_allclose(result.theta, expected.theta, rtol=1e-8)
    assert pickle.loads(pickle.dumps(result)).method == method(gapped) != method(Z)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (["z"], "1 instruments for 2 parameters"),
        (["1", "z", "2*z - 1"], "collinear"),
        (["z", "z"], "once"),
        (["1", "w"], "no column 'w'"),
        (["1", "y ~ z"], "without a ~"),
        (["1", "log(z)"], "log"),
        (Z[:50], "50 rows"),
        ([], "Pass formulas"),
    ],
)
def test_bad_instruments_are_refused(given, message):
    with pytest.raises(ValueError, match=message):
        momfit.fit(MODEL, data=DATA, method=momfit.GMM(given))


def test_collinear_instruments_fail_only_their_own_series():
    data = endogenous((3, 100))
    data["z"][1] = 4
    result = momfit.fit_many(MODEL, data=data, method=momfit.GMM(["1", "z"]))
    assert result.status.tolist() == ["converged", "invalid_data", "converged"]


@METHODS
def test_unidentified_parameters_are_named(method):
    with pytest.warns(momfit.FitWarning, match="'a', 'c':"):
        result = momfit.fit("y ~ a*c*exp(b*x)", data=DATA, method=method(POWERS))
    assert np.isinf([*result.stderr.values()]).tolist() == [True, True, False]


@pytest.mark.parametrize("given", [None, POWERS])
def test_gmm_intervals_end_where_its_test_rejects(given):
    result = momfit.fit(MODEL, data=DATA, method=momfit.GMM(given))
    for name, ends in result.conf_int(0.9).items():
        assert [result.test({name: end}).pvalue for end in ends] == pytest.approx([0.1, 0.1], 1e-4)


def test_gmm_intervals_cover_in_a_small_sample():
    data, method = endogenous((800, 50)), momfit.GMM(POWERS)
    low, high = momfit.fit_many(MODEL, data=data, method=method, start=[2, 0.5]).conf_int()["b"]
    # Wald's cover 0.88. The Monte Carlo error is 0.008.
    assert 0.93 < np.mean((low <= 0.5) & (high >= 0.5)) < 0.975


@METHODS
def test_a_quadratic_on_calendar_years_is_the_centred_one(method):
    data = endogenous((20, 100))
    data["year"] = data["x"] + 2000
    years, centred = (
        momfit.fit_many(f"y ~ a + b*{x} + c*{x}**2", data=data, method=method(POWERS))
        for x in ("year", "x")
    )
    assert years.converged.all()
    np.testing.assert_allclose(years.params["c"], centred.params["c"], atol=1e-6)
    np.testing.assert_allclose(years.stderr["c"], centred.stderr["c"], rtol=1e-5)


@METHODS
def test_a_parameter_that_the_instruments_cannot_see_does_not_pass_for_known(method):
    design = np.column_stack([Z, DATA["x"]])
    noise = np.random.default_rng(2).normal(size=300)
    data = DATA | {"w": noise - design @ np.linalg.lstsq(design, noise)[0]}
    result = momfit.fit_many("y ~ a + b*x + c*w", data=data, method=method(POWERS))
    assert not result.converged
    assert not np.isfinite(result.stderr["c"])


@METHODS
def test_redundant_parameters_do_not_stall_the_descent_though_one_is_bounded(method):
    data, given = endogenous((20, 100)), method(POWERS)
    result = momfit.fit_many("y ~ a*c*exp(b*x)", data=data, method=given, bounds={"c": (0, 9)})
    expected = momfit.fit_many(MODEL, data=data, method=given)
    np.testing.assert_allclose(result.params["b"], expected.params["b"], rtol=1e-4)
