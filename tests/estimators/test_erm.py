import numpy as np
import pytest
from scipy import optimize, stats

import momfit
from momfit import ERM, MOM

RNG = np.random.default_rng(0)
X = RNG.uniform(-2, 2, 400)
DESIGN = np.vander(X, 2, increasing=True)
HEAVY = 1 + 2 * X + RNG.standard_t(2, 400)
SIZES = RNG.integers(1, 9, 400)
LOGISTIC = "1/(1 + exp(-a - b*x))"
CASES = {
    "huber": ("a + b*x", HEAVY, None),
    "absolute": ("a + b*x", HEAVY, None),
    "poisson": ("exp(a + b*x)", RNG.poisson(SIZES * np.exp(X / 2)) / SIZES, SIZES**-0.5),
    "binomial": (LOGISTIC, RNG.binomial(SIZES, 1 / (1 + np.exp(-X))) / SIZES, SIZES**-0.5),
}
METHODS = pytest.mark.parametrize("method", [ERM, MOM])


@pytest.fixture
def api():
    return pytest.importorskip("statsmodels.api")


def fit(loss, method=ERM, **options):
    model, y, sigma = CASES[loss]
    return momfit.fit(model, X, y, sigma=sigma, method=method(loss=loss), **options)


def assert_agrees(result, expected, tolerance):
    np.testing.assert_allclose(result.theta, expected.params, rtol=tolerance)
    np.testing.assert_allclose(result.cov, expected.cov_params(), rtol=tolerance)


def least_absolute(design, y):
    n, k = design.shape
    costs, bounds = np.repeat([0, 1], [k, 2 * n]), [(None, None)] * k + [(0, None)] * 2 * n
    equations = np.hstack([design, np.eye(n), -np.eye(n)])
    return optimize.linprog(costs, A_eq=equations, b_eq=y, bounds=bounds)


def test_the_squared_loss_is_least_squares():
    erm, nls = (momfit.fit("a + b*x", X, HEAVY, method=name) for name in ("erm", "nls"))
    assert (erm.params, erm.stderr, erm.aic) == (nls.params, nls.stderr, nls.aic)


def test_huber_agrees_with_rlm(api):
    expected = api.RLM(HEAVY, DESIGN).fit(conv="coefs", tol=1e-13)
    assert_agrees(fit("huber"), expected, 1e-7)
    assert fit("huber").scale == pytest.approx(expected.scale)


def test_absolute_agrees_with_quantile_regression(api):
    result = fit("absolute")
    assert_agrees(result, api.QuantReg(HEAVY, DESIGN).fit(p_tol=1e-12), 1e-4)
    assert result.loglik == pytest.approx(
        stats.laplace.logpdf(result.residuals, 0, result.mae).sum()
    )


@pytest.mark.parametrize("loss", ["poisson", "binomial"])
def test_likelihoods_agree_with_glm(api, loss):
    counts = np.round(CASES[loss][1] * SIZES)

    def glm(design, offset=None, **options):
        if loss == "poisson":
            model = api.GLM(counts, design, api.families.Poisson(), offset, exposure=SIZES)
        else:
            pairs = np.column_stack([counts, SIZES - counts])
            model = api.GLM(pairs, design, api.families.Binomial(), offset)
        return model.fit(tol=1e-13, **options)

    result, expected = fit(loss), glm(DESIGN)
    assert_agrees(result, expected, 1e-6)
    assert (result.loglik, result.aic) == pytest.approx((expected.llf, expected.aic))
    np.testing.assert_allclose(result.sandwich_cov, glm(DESIGN, cov_type="HC0").cov_params(), 1e-6)
    np.testing.assert_allclose([*result.conf_int().values()], expected.conf_int(), 1e-6)
    end = result.conf_int(kind="profile")["b"][1]
    rise = glm(DESIGN[:, :1], end * X).deviance - expected.deviance
    assert stats.chi2.sf(rise, 1) == pytest.approx(0.05)
    assert result.test({"b": end}).statistic == pytest.approx(rise)


@pytest.mark.parametrize("n", [5, 12, 100])
@pytest.mark.parametrize("digits", [0, 15])
def test_absolute_reaches_the_optimum_of_the_linear_programme(n, digits):
    x = np.arange(n) % 5.0 if digits == 0 else X[:n]
    y = np.random.default_rng(n).standard_t(2, (10, n)).round(digits)
    result = momfit.fit_many("a + b*x + c*x**2", x, y, method=ERM("absolute"))
    expected = [least_absolute(np.vander(x, 3), row).fun for row in y]
    np.testing.assert_allclose(n * result.mae, expected, rtol=1e-7, atol=1e-9)


def test_no_nearby_curve_has_less_absolute_loss():
    y = 2 * np.exp(X / 2) + 0.1 * (HEAVY - 1 - 2 * X)
    result = momfit.fit("a*exp(b*x)", X, y, method=ERM("absolute"))
    a, b = result.theta
    tangent = np.column_stack([np.exp(b * X), a * X * np.exp(b * X)])
    assert least_absolute(tangent, result.residuals).fun == pytest.approx(400 * result.mae, 1e-10)


def test_undebiased_groups_have_the_least_absolute_loss():
    result = momfit.fit("a + b*x", X, HEAVY, method=MOM(loss="absolute", debias=False))
    members = result.groups == np.arange(len(result.group_params))[:, None]
    expected = [least_absolute(DESIGN[rows], HEAVY[rows]).x[:2] for rows in members]
    np.testing.assert_allclose(result.group_params, expected, rtol=1e-7)
    np.testing.assert_allclose(result.theta, np.median(expected, axis=0), rtol=1e-7)


@METHODS
@pytest.mark.parametrize("loss", ["huber", "absolute"])
def test_the_size_of_a_wild_row_does_not_matter(method, loss):
    ys = (np.where(np.arange(400) % 12, HEAVY, value) for value in (1e3, 9.97e36))
    far, fill = (momfit.fit("a + b*x", X, y, method=method(loss=loss)) for y in ys)
    np.testing.assert_allclose(fill.theta, far.theta, atol=1e-7 if method is ERM else 0.03)


@pytest.mark.parametrize("loss", CASES)
@pytest.mark.parametrize("start", [[-50, 80], [300, -1]])
def test_a_bad_start_is_rescued(loss, start):
    np.testing.assert_allclose(fit(loss, start=start).theta, fit(loss).theta, atol=1e-6)


def test_a_start_outside_the_domain_is_led_inside():
    y = np.random.default_rng(1).poisson(2.2 + X)
    result = momfit.fit("a + b*x", X, y, method=ERM("poisson"), start=[-5, 9])
    np.testing.assert_allclose(DESIGN.T @ (y / result.fitted - 1), 0, atol=1e-4)
    assert result.fitted.min() > 0


@METHODS
@pytest.mark.parametrize(
    ("loss", "model", "x", "y"),
    [
        ("binomial", LOGISTIC, X, X > 0.3),
        ("binomial", LOGISTIC, X.round(), np.where(X.round() == 0, SIZES % 2, X > 0)),
        ("binomial", LOGISTIC, X, np.ones(400)),
        ("binomial", "a + b*x", X, HEAVY > 1),
        ("poisson", "exp(a + b*x)", X, np.zeros(400)),
        ("poisson", "-exp(a + b*x)", X, SIZES),
    ],
)
def test_a_likelihood_with_no_maximum_inside_its_domain_fails(method, loss, model, x, y):
    with pytest.raises(momfit.FitError):
        momfit.fit(model, x, 1.0 * y, method=method(loss=loss))


def test_mom_fails_where_its_groups_hold_too_few_events():
    x = np.linspace(-3, 3, 200)
    y = np.random.default_rng(2).poisson(30 * np.exp(-10 * x * x), (40, 200))
    many, few = (
        momfit.fit_many("a*exp(-b*(x - m)**2)", x, y, method=MOM(g, loss="poisson"))
        for g in (22, 7)
    )
    assert many.converged.mean() < 0.15
    np.testing.assert_allclose(few.params["a"], 30, rtol=0.25)


@pytest.mark.parametrize("median", ["coordinate", "whitened"])
@pytest.mark.parametrize(
    ("loss", "model", "truth"), [("poisson", "exp(a + b*x)", -2.5), ("binomial", LOGISTIC, -2.5)]
)
def test_mom_is_centred_and_holds_its_level_on_rare_events(loss, model, truth, median):
    rng, mean = np.random.default_rng(5), np.exp(truth + 0.6 * X)
    shape = 600, 400
    y = rng.poisson(mean, shape) if loss == "poisson" else rng.random(shape) < mean / (1 + mean)
    method = MOM(loss=loss, median=median)
    result = momfit.fit_many(model, X, 1.0 * y, method=method, start=[truth, 0.6])
    assert result.converged.mean() > 0.99
    # Plain steps leave two in three below the truth. The Monte Carlo errors are 0.02 and 0.009.
    assert 0.42 < np.mean(result.params["a"] < truth) < 0.58
    for null in ({"a": truth}, {"b": 0.6}, {"a": truth, "b": 0.6}):
        assert np.mean(result.test(null).pvalue <= 0.05) < 0.07


def test_mom_takes_fewer_groups_for_rare_events_alike_in_a_batch_and_alone():
    y = np.random.default_rng(6).poisson(np.exp([[-3], [1]] + 0.6 * X))
    method, null = MOM(loss="poisson"), {"a": -3, "b": 0.6}
    batch = momfit.fit_many("exp(a + b*x)", X, y, method=method)
    rare, common = (momfit.fit("exp(a + b*x)", X, row, method=method) for row in y)
    assert len(rare.group_params) == rare.groups.max() + 1 < len(common.group_params) == 24
    np.testing.assert_array_equal(rare.theta, np.median(rare.group_params, axis=0))
    np.testing.assert_array_equal(batch.theta, [rare.theta, common.theta])
    assert batch.test(null).pvalue.tolist() == [rare.test(null).pvalue, common.test(null).pvalue]


@METHODS
@pytest.mark.parametrize(("loss", "value"), [("poisson", -1), ("binomial", -0.5), ("binomial", 2)])
def test_y_outside_its_range_is_refused(method, loss, value):
    model, y, sigma = CASES[loss]
    both = np.array([y, y])
    both[0, 9] = value
    with pytest.raises(ValueError, match=f"y holds {value}"):
        momfit.fit(model, X, both[0], method=method(loss=loss))
    batch = momfit.fit_many(model, X, both, sigma=sigma, method=method(loss=loss))
    assert batch.status.tolist() == ["invalid_data", "converged"]


@pytest.mark.parametrize("loss", ["huber", "absolute", "poisson"])
def test_mom_holds_its_level_under_a_loss(loss):
    rng, mean = np.random.default_rng(3), 3 * np.exp(X / 2)
    y = rng.poisson(mean, (1500, 400)) if loss == "poisson" else mean + rng.normal(size=(1500, 400))
    result = momfit.fit_many("a*exp(b*x)", X, y, method=MOM(25, loss=loss), start=[3, 0.5])
    # With 25 groups the exact level is 0.043. The Monte Carlo error is 0.005.
    assert 0.027 < np.mean(result.test({"b": 0.5}).pvalue <= 0.05) < 0.06


@pytest.mark.parametrize("loss", CASES)
def test_prediction_bands_cover(loss):
    _, y, sigma = CASES[loss]
    band = fit(loss).predict(X, interval="prediction", confidence_level=0.9, sigma=sigma)
    share = np.mean((band.low <= y + 1e-12) & (y - 1e-12 <= band.high))
    # A band of whole counts covers more than it is asked to.
    assert 0.87 < share < (0.93 if sigma is None else 0.995)
    if sigma is not None:
        assert band.low.min() == 0
        np.testing.assert_allclose(band.high * SIZES, np.round(band.high * SIZES))


def test_outliers_among_sparse_counts_are_judged_by_their_law():
    y = np.random.default_rng(4).poisson(np.exp(X - 2))
    y[X.argmin()] = 6
    result = momfit.fit("exp(a + b*x)", X, y, method=ERM("poisson"))
    assert np.flatnonzero(result.outliers).tolist() == [X.argmin()]
