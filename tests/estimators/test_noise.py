import tracemalloc

import numpy as np
import pytest
from curves import GROWTH, PEAK, POWER, Curve, allowance

import momfit

FADING = Curve("a*exp(-b*x)", lambda x, a, b: a * np.exp(-b * x), (200, 1), (0, 12))
BRIGHT = Curve(PEAK.formula, PEAK.function, (200, 5, 0.8, 3), PEAK.span)
BARE = Curve(
    "a*exp(-0.5*((x - m)/s)**2)", lambda x, *t: PEAK.function(x, *t, 0), (20, 5, 0.3), PEAK.span
)


def draw(curve, kind, shape, seed=0):
    rng = np.random.default_rng(seed)
    x = np.linspace(*curve.span, np.atleast_1d(shape)[-1])
    mean = curve.function(x, *curve.truth)
    y = rng.poisson(mean, shape) if kind == "counts" else mean * rng.normal(1, 0.1, shape)
    return x, y, mean


@pytest.mark.parametrize(
    ("curve", "kind"),
    [(BRIGHT, "counts"), (FADING, "counts")] + [(c, "proportional") for c in (FADING, POWER, BARE)],
)
def test_loud_rows_are_weighted_and_not_rejected(curve, kind):
    x, y, mean = draw(curve, kind, (100, 100))
    mm, nls = (
        momfit.fit_many(curve.formula, x, y, method=method, start=1.02 * np.array(curve.truth))
        for method in ("mm", "nls")
    )
    errors = [np.sort(np.mean((r.predict(x) - mean) ** 2, 1))[:99].mean() for r in (mm, nls)]
    assert errors[0] < 1.2 * errors[1]
    assert np.mean(mm.noise.power > 0) > 0.9
    fits = [momfit.fit(curve.formula, x, y[i], method="mm", start=mm.theta[i]) for i in range(30)]
    assert np.mean([fit.outliers for fit in fits]) < 0.01


@pytest.mark.parametrize(("kind", "power"), [("counts", 0.5), ("proportional", 1)])
def test_the_reported_noise_is_the_true_one(kind, power):
    x, y, mean = draw(BRIGHT, kind, 3000)
    result = momfit.fit(BRIGHT.formula, x, y, method="mm", start=BRIGHT.start)
    noise = result.noise
    assert noise.power == power
    assert ("sqrt" in str(noise)) == (kind == "counts")
    reported = (
        result.scale * np.abs((mean - noise.origin) / (noise.loudest - noise.origin)) ** power
    )
    # The offset is on a grid of half decades.
    np.testing.assert_allclose(reported, np.sqrt(mean) if kind == "counts" else 0.1 * mean, 0.3)
    band = result.predict(x, interval="prediction")
    fresh = draw(BRIGHT, kind, 3000, seed=1)[1]
    is_inside = (band.low <= fresh) & (fresh <= band.high)
    for rows in (mean < 10, mean > 100):
        assert 0.89 < is_inside[rows].mean() < 0.99


def test_outliers_are_judged_by_the_noise_of_their_own_row():
    x, y, mean = draw(FADING, "proportional", 100)
    y[[7, 50, 90]] = 2 * mean[[7, 50, 90]]
    result = momfit.fit(FADING.formula, x, y, method="mm")
    assert np.flatnonzero(result.outliers).tolist() == [7, 50, 90]


def test_noise_that_spans_decades_is_always_modelled():
    x, y, _ = draw(FADING, "proportional", (400, 100))
    result = momfit.fit_many(FADING.formula, x, y, method="mm", start=FADING.truth)
    assert (result.noise.power > 0).all()


def test_constant_noise_is_seldom_modelled():
    x, y = GROWTH.draw((1000, 100))
    y[:, ::10] += 1
    result = momfit.fit_many(GROWTH.formula, x, y, method="mm", start=GROWTH.start)
    assert np.mean(result.noise.power > 0) < 0.04


def test_constant_noise_can_be_insisted_on():
    x, y, _ = draw(POWER, "proportional", 100)
    result = momfit.fit(POWER.formula, x, y, method=momfit.MM(noise="constant"))
    assert (result.noise.power, str(result.noise)) == (0, "constant")


@pytest.mark.parametrize(
    ("curve", "kind", "rows"),
    [
        (FADING, "counts", 100),
        (FADING, "proportional", 24),
        (POWER, "proportional", 100),
        (POWER, "proportional", 24),
        (BRIGHT, "counts", 100),
        (BRIGHT, "counts", 24),
        (BARE, "counts", 24),
        (BARE, "counts", 100),
    ],
)
def test_intervals_hold_their_level_under_growing_noise(curve, kind, rows):
    x, y, _ = draw(curve, kind, (800, rows))
    result = momfit.fit_many(curve.formula, x, y, method="mm", start=curve.truth)
    assert result.converged.mean() > 0.97
    np.testing.assert_allclose(coverage(result, curve), 0.95, atol=allowance(0.05, 800))


def coverage(result, curve):
    """Of the series that have an estimate."""
    intervals = zip(result.conf_int(kind="wald").values(), curve.truth, strict=True)
    hits = np.array([(low <= true) & (true <= high) for (low, high), true in intervals])
    return hits[:, ~np.isnan(result.theta[:, 0])].mean(axis=1)


def test_a_peak_of_a_few_counts_is_covered_as_well_as_by_their_likelihood():
    # The curvature of the model costs any Wald interval two or three points here.
    x, y, _ = draw(PEAK, "counts", (500, 100))
    mm, poisson = (
        momfit.fit_many(PEAK.formula, x, y, method=method, start=PEAK.truth)
        for method in ("mm", momfit.ERM("poisson"))
    )
    np.testing.assert_allclose(coverage(mm, PEAK), coverage(poisson, PEAK), atol=0.015)


@pytest.mark.parametrize("formula", ["a + 0*x", "a + b*x"])
@pytest.mark.parametrize("level", [0.2, 0.5, 3])
def test_the_skew_of_counts_does_not_bias_a_baseline(formula, level):
    x = np.linspace(-1, 1, 20_000)
    y = np.random.default_rng(0).poisson(level, len(x))
    result = momfit.fit(formula, x, y, method="mm")
    error = np.sqrt(level / len(x))
    assert result.params["a"] == pytest.approx(y.mean(), abs=error)
    assert result.stderr["a"] == pytest.approx(error, rel=0.1)
    assert result.outliers.mean() < 0.01


def test_the_skew_of_proportional_noise_does_not_bias_the_curve():
    x = np.linspace(*POWER.span, 20_000)
    y = POWER.function(x, *POWER.truth) * np.random.default_rng(0).gamma(16, 1 / 16, len(x))
    result = momfit.fit(POWER.formula, x, y, method="mm")
    assert (np.abs(result.theta - POWER.truth) < 3 * np.sqrt(np.diag(result.cov))).all()


@pytest.mark.parametrize("counts", [(14, 15, 3), (1, 14, 14, 1), (1, 5, 10)])
def test_a_peak_of_three_or_four_rows_is_not_taken_for_outliers_among_zeros(counts):
    x, y = np.linspace(0, 10, 24), np.zeros(24)
    y[10 : 10 + len(counts)] = counts
    result = momfit.fit(BARE.formula, x, y, method="mm", start=BARE.truth)
    assert (np.abs(result.fitted - y) < 1 + np.sqrt(y)).all()


def test_a_constant_sigma_does_not_hide_counts():
    x, y, _ = draw(BRIGHT, "counts", (20, 24))
    plain, scaled = (
        momfit.fit_many(BRIGHT.formula, x, y, method="mm", start=BRIGHT.truth, sigma=sigma)
        for sigma in (None, np.full(24, 1e-4))
    )
    np.testing.assert_allclose(scaled.theta, plain.theta, rtol=1e-6)
    np.testing.assert_allclose(scaled.cov, plain.cov, rtol=1e-3)


@pytest.mark.parametrize("is_modelled", [True, False])
def test_a_long_series_and_its_covariance_take_little_memory(is_modelled):
    rows = 1_000_000
    x, y = draw(POWER, "proportional", rows)[:2] if is_modelled else POWER.draw(rows)
    momfit.fit(POWER.formula, x[::5000], y[::5000], method="mm", start=POWER.start).conf_int()
    tracemalloc.start()
    try:
        result = momfit.fit(POWER.formula, x, y, method="mm", start=POWER.start)
        cov, flagged = result.cov, np.count_nonzero(result.outliers)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert result.noise.power == is_modelled
    assert peak < 1.5 * (x.nbytes + y.nbytes)
    assert flagged < 0.001 * rows
    sd = 0.1 * POWER.function(x, *POWER.truth) if is_modelled else 0.1 / np.sqrt(0.95)
    slopes = POWER.jacobian(x, np.array(POWER.truth)).T / sd
    np.testing.assert_allclose(cov, np.linalg.inv(slopes @ slopes.T), rtol=0.15)
