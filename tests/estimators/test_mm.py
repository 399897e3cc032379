import json
import math
import pickle
from pathlib import Path

import numpy as np
import pytest
from curves import CURVES, DECAY, GROWTH, LOGISTIC, PEAK
from scipy import stats

import momfit

HARD_CASES = json.loads((Path(__file__).parents[1] / "data" / "hard_cases.json").read_text())


def shifted(curve, shape, share, seed=0, noise=0.1):
    """x, y with a share of each series moved by 10 standard deviations, and which rows moved."""
    x, y = curve.draw(shape, noise, seed)
    is_bad = np.random.default_rng(seed + 1).random(y.shape).argsort(-1) < share * len(x)
    return x, y + 10 * noise * is_bad, is_bad


def fit(curve, x, y, method="mm", **options):
    return momfit.fit(curve.formula, x, y, method=method, **{"start": curve.start} | options)


def bisquare_weights(u):
    return np.where(np.abs(u) < 1, (1 - u**2) ** 2, 0)


@pytest.mark.parametrize("curve", CURVES.values(), ids=CURVES)
@pytest.mark.parametrize(("efficiency", "tuning"), [(0.95, 4.685), (0.85, 3.444)])
def test_the_estimate_solves_its_two_equations(curve, efficiency, tuning):
    x, y, _ = shifted(curve, 90, 0.1)
    result = fit(curve, x, y, momfit.MM(efficiency, noise="constant"))
    u = (y - curve.function(x, *result.theta)) / result.scale
    weights = bisquare_weights(u / tuning)
    np.testing.assert_allclose(result.weights, weights, atol=1e-3)
    kept = weights > 0
    refit = curve.scipy_fit(x[kept], y[kept], sigma=weights[kept] ** -0.5)
    assert (np.abs(result.theta - refit) < 1e-3 * np.sqrt(np.diag(result.cov))).all()
    mass = stats.norm.expect(lambda z: bisquare_weights(z / 4), lb=-4, ub=4)
    variance = stats.norm.expect(lambda z: z * z * bisquare_weights(z / 4), lb=-4, ub=4) / mass
    weights = bisquare_weights(u / 4)
    assert weights @ u**2 == pytest.approx(variance * (weights.sum() - len(refit)), rel=1e-4)


@pytest.mark.parametrize("curve", [GROWTH, LOGISTIC], ids=["growth", "logistic"])
@pytest.mark.parametrize(
    ("rows", "share", "most"), [(100, 0, 1.2), (100, 0.1, 1.25), (100, 0.3, 1.5), (24, 0.08, 1.5)]
)
def test_it_is_nearly_as_precise_as_least_squares_on_the_good_rows(curve, rows, share, most):
    x, y, is_bad = shifted(curve, (400, rows), share)

    def error(y, method):
        result = momfit.fit_many(curve.formula, x, y, method=method, start=curve.start)
        errors = np.mean((result.predict(x) - curve.function(x, *curve.truth)) ** 2, axis=1)
        return np.sort(errors)[:396].mean()

    assert error(y, "mm") < most * error(np.where(is_bad, np.nan, y), "nls")


@pytest.mark.parametrize("is_started", [True, False])
def test_outliers_with_leverage(is_started):
    cases = HARD_CASES if isinstance(HARD_CASES, list) else HARD_CASES.values()
    (case,) = [case for case in cases if case["check"] == "robust"]
    start = case["start"] if is_started else None
    result = momfit.fit(case["formula"], data=case["data"], method="mm", start=start)
    for name, expected in case["expected"].items():
        assert abs(result.params[name] - expected) < 2 * case["expected_se"][name]
    assert np.flatnonzero(result.outliers).tolist() == case["outlier_rows"]


@pytest.mark.parametrize("wild", [1e6, -9999.0, 9.96921e36, 1e300])
def test_how_far_an_outlier_lies_does_not_matter(wild):
    x, y, is_bad = shifted(DECAY, 80, 0.2)
    result, near = fit(DECAY, x, np.where(is_bad, wild, y)), fit(DECAY, x, y)
    np.testing.assert_allclose(result.theta, near.theta, rtol=1e-5)
    np.testing.assert_allclose(result.cov, near.cov, rtol=1e-4)
    assert result.outliers[is_bad].all()


@pytest.mark.parametrize("start", [None, {"b": 0.5}, [-40, -3, 90], [1, -900, 0]])
def test_the_start_does_not_matter(start):
    x, y, _ = shifted(DECAY, 80, 0.25)
    np.testing.assert_allclose(fit(DECAY, x, y, start=start).theta, fit(DECAY, x, y).theta, 1e-5)


@pytest.mark.parametrize("kind", ["shifted", "counts", "proportional"])
@pytest.mark.parametrize(("factor", "offset"), [(1e-12, 0), (-1, 0), (1, -500), (-1e12, 3e13)])
def test_the_units_sign_and_offset_of_y_do_not_matter(kind, factor, offset):
    rng = np.random.default_rng(3)
    x, y, _ = shifted(PEAK, (30, 80), 0.15)
    mean = 40 * PEAK.function(x, *PEAK.truth) - 36
    y = {
        "shifted": 40 * y - 36,
        "counts": rng.poisson(mean, y.shape),
        "proportional": mean * rng.normal(1, 0.1, y.shape),
    }[kind]
    stretch, shift = np.array([factor, 1, 1, factor]), np.array([0, 0, 0, offset])
    start = np.array([150, 5.2, 1.3, 5])
    plain = momfit.fit_many(PEAK.formula, x, y, method="mm", start=start)
    moved = momfit.fit_many(
        PEAK.formula, x, factor * y + offset, method="mm", start=stretch * start + shift
    )
    np.testing.assert_allclose((moved.theta - shift) / stretch, plain.theta, rtol=1e-5)
    np.testing.assert_allclose(moved.scale, abs(factor) * plain.scale, rtol=1e-4)
    np.testing.assert_array_equal(moved.noise.power, plain.noise.power)
    np.testing.assert_allclose(moved.cov / np.outer(stretch, stretch), plain.cov, 1e-3, 1e-6)


def test_a_series_is_fitted_alike_alone_and_in_a_ragged_batch():
    x, y, _ = shifted(GROWTH, (12, 70), 0.1)
    y[::3] = GROWTH.function(x, 5, 1.5) * np.random.default_rng(0).normal(1, 0.1, (4, 70))
    y[np.arange(70) % 12 < np.arange(12)[:, None] // 2] = np.nan
    y[5] = np.nan
    options = {"method": "mm", "start": GROWTH.start}
    batch = momfit.fit_many(GROWTH.formula, x, y, **options)
    threaded = momfit.fit_many(GROWTH.formula, x, y[::-1], workers=2, **options)
    np.testing.assert_array_equal(threaded.theta[::-1], batch.theta)
    assert batch.status[5] == "too_few_rows"
    assert (batch.noise.power[::3] > 0).all()
    for i in np.flatnonzero(batch.converged):
        alone = fit(GROWTH, x, y[i])
        np.testing.assert_array_equal(alone.theta, batch.theta[i])
        np.testing.assert_allclose(alone.cov, batch.cov[i], rtol=1e-10)


def test_an_empty_batch():
    result = momfit.fit_many("a*exp(b*x)", np.arange(9.0), np.empty((0, 9)), method="mm")
    assert result.theta.shape == (0, 2)
    assert result.cov.shape == (0, 2, 2)


def test_sigma_is_the_same_as_dividing_by_it():
    x, y, is_bad = shifted(GROWTH, 80, 0.15)
    sigma = 0.2 + 3 * x
    mean = GROWTH.function(x, *GROWTH.truth)
    y = mean + (y - mean) * sigma
    method = momfit.MM(noise="constant")
    result = fit(GROWTH, x, y, method, sigma=sigma)
    divided = momfit.fit("a*exp(b*x)/(0.2 + 3*x)", x, y / sigma, method=method, start=GROWTH.start)
    np.testing.assert_allclose(result.theta, divided.theta, rtol=1e-6)
    np.testing.assert_allclose(result.cov, divided.cov, rtol=1e-4)
    np.testing.assert_array_equal(result.outliers, is_bad)


def test_a_binding_bound_acts_as_a_fixed_value():
    x, y, _ = shifted(DECAY, 80, 0.15)
    with pytest.warns(momfit.FitWarning, match="bound of 'c'"):
        bounded = fit(DECAY, x, y, bounds={"c": (1.08, None)})
    written = momfit.fit("a*exp(-b*x) + 1.08", x, y, method="mm")
    fixed = fit(DECAY, x, y, start=None, fixed={"c": 1.08})
    np.testing.assert_allclose(fixed.theta, [*written.theta, 1.08], rtol=1e-5)
    np.testing.assert_allclose(fixed.cov[:2, :2], written.cov, rtol=1e-4)
    np.testing.assert_allclose(bounded.theta, fixed.theta, rtol=1e-3)


def test_a_symmetric_model_keeps_the_form_of_its_start():
    x, y, _ = shifted(PEAK, (40, 60), 0.2)
    result = momfit.fit_many(PEAK.formula, x, y, method="mm", start=[4, 5, -1, 1])
    assert (result.params["s"] < 0).all()


def test_a_function_that_cannot_be_traced():
    def growth(x, a, b):
        return np.array([a * math.exp(min(b * value, 700)) for value in x])

    x, y, _ = shifted(GROWTH, 30, 0.2)
    result = momfit.fit(growth, x, y, method="mm", start=GROWTH.start)
    assert result.path == "scipy"
    np.testing.assert_allclose(result.theta, fit(GROWTH, x, y).theta, rtol=1e-5)


def test_a_long_series_is_searched_on_a_sample_and_fitted_on_every_row():
    x, y, is_bad = shifted(DECAY, 30_000, 0.25)
    result = fit(DECAY, x, y)
    oracle = fit(DECAY, x[~is_bad], y[~is_bad], "nls")
    # At 95% efficiency, the two differ with a standard deviation of 0.23 standard errors.
    assert (np.abs(result.theta - oracle.theta) < 0.8 * np.sqrt(np.diag(oracle.cov))).all()
    assert result.scale == pytest.approx(0.1, rel=0.02)


@pytest.mark.parametrize("rows", [200, 20_000])
@pytest.mark.parametrize("height", [30, 3000])
def test_a_narrow_peak_is_fitted(rows, height):
    x = np.linspace(0, 10, rows)
    truth = np.array([height, 6, 20 / rows, 3])
    y = PEAK.function(x, *truth) + np.random.default_rng(0).normal(size=rows)
    y[5::20] += 25 * (np.abs(x[5::20] - 6) > 1)
    result = fit(PEAK, x, y, start=truth * [0.7, 1, 1.4, 0] + [0, 5 / rows, 0, 0])
    assert (np.abs(result.theta - truth) < 4 * np.sqrt(np.diag(result.cov))).all()
    assert (result.weights[np.abs(x - 6) < 40 / rows] > 0).all()


@pytest.mark.parametrize("is_started", [True, False])
def test_outliers_on_and_beside_a_narrow_peak_do_not_capture_the_curve(is_started):
    rng, x = np.random.default_rng(5), np.linspace(0, 10, 100)
    truth = np.tile([100, 0, 0.15, 3], (200, 1)) + np.outer(rng.uniform(2, 8, 200), [0, 1, 0, 0])
    mean = PEAK.function(x, *truth.T[:, :, None])
    is_bad = rng.random(mean.shape) < 0.1
    y = mean + rng.normal(size=mean.shape) + is_bad * rng.uniform(50, 200, mean.shape)
    start = truth * [1.2, 1, 1.3, 0.8] if is_started else None
    result = momfit.fit_many(PEAK.formula, x, y, method="mm", start=start)
    is_right = (np.abs(result.predict(x) - mean) < 5) | is_bad
    # Where three of the peak's six rows are bad, no fit can tell which.
    is_decidable = (is_bad & (mean > 8)).sum(axis=1) < 3
    assert is_right.all(axis=1)[is_decidable].mean() > 0.985


def test_a_peak_between_runs_of_zeros_is_fitted():
    x = np.linspace(0, 10, 200)
    y = np.random.default_rng(0).poisson(PEAK.function(x, 200, 6, 0.2, 0))
    assert np.mean(y == 0) > 0.8
    result = momfit.fit("a*exp(-0.5*((x - m)/s)**2)", x, y, method="mm")
    assert not result.exact_fit
    np.testing.assert_allclose(result.theta, [200, 6, 0.2], rtol=0.1)


def test_ties_from_rounding_are_no_exact_fit():
    x = np.linspace(0, 4, 200)
    y = np.round(5 + 0.1 * x + np.random.default_rng(0).normal(0, 0.4, 200))
    assert np.mean(y == 5) > 0.6
    result = momfit.fit("a + b*x", x, y, method="mm")
    line = stats.linregress(x, y)
    assert result.params["b"] == pytest.approx(line.slope, abs=0.3 * line.stderr)
    assert result.stderr["b"] == pytest.approx(line.stderr, rel=0.1)
    assert not result.outliers.any()


def test_results_pickle():
    x = np.linspace(0, 2, 80)
    y = GROWTH.function(x, 5, 1.5) * np.random.default_rng(0).normal(1, 0.1, 80)
    result = fit(GROWTH, x, y)
    assert pickle.loads(pickle.dumps(result)).to_dict() == result.to_dict()


@pytest.mark.parametrize(
    "options", [{"efficiency": 95}, {"efficiency": 1}, {"efficiency": "high"}, {"noise": "poisson"}]
)
def test_bad_options_are_named(options):
    with pytest.raises(ValueError, match=f"MM's {next(iter(options))} is"):
        momfit.MM(**options)


def test_a_start_far_from_a_peak_does_not_leave_its_outliers_in_the_fit():
    rng = np.random.default_rng(0)
    x = np.linspace(0, 10, 100)
    is_bad = rng.random((30, 100)).argsort(axis=1) < 30
    y = 30 * np.exp(-0.5 * (x - 4) ** 2) + 5 + rng.normal(size=is_bad.shape) + 15 * is_bad
    result = momfit.fit_many("a*exp(-0.5*((x - m)/s)**2) + c", x, y, method="mm", start=[1] * 4)
    np.testing.assert_allclose(result.params["c"], 5, atol=0.7)


@pytest.mark.parametrize("method", ["mm", momfit.ERM("huber")])
def test_an_optimum_on_a_kink_is_found(method):
    x = np.linspace(0, 5, 300)
    y = 1 + 2 * np.maximum(x - 3.3, 0) + np.random.default_rng(0).normal(0, 0.3, (40, 300))
    result = momfit.fit_many("a + b*maximum(x - k, 0)", x, y, method=method)
    np.testing.assert_allclose(result.params["k"], 3.3, atol=0.2)
