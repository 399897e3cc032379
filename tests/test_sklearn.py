import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import momfit
from momfit.sklearn import CurveRegressor

WEIGHTS = {
    "check_sample_weight_equivalence_on_dense_data": (
        "a weight is a row's precision, and a robust method does not take it for repeats of the row"
    )
}
FEW_ROWS = dict.fromkeys(
    [
        "check_estimators_nan_inf",
        "check_fit2d_1feature",
        "check_regressors_no_decision_function",
        "check_sample_weights_not_an_array",
        "check_sample_weights_pandas_series",
    ],
    "the check has 12 rows or fewer, and MOM's rule needs 15 for two parameters",
)
EXPECTED_FAILURES = {"mm": WEIGHTS, "mom": WEIGHTS | FEW_ROWS}

RNG = np.random.default_rng(0)
X = RNG.uniform(0, 3, (80, 2))
Y = 2 * np.exp(-X[:, 0]) + 0.5 * X[:, 1] + RNG.normal(0, 0.02, 80)


# The checks' data are a few rows of noise or of whole numbers, of which a fit has much to say.
@pytest.mark.filterwarnings("ignore::momfit.FitWarning")
@parametrize_with_checks(
    [CurveRegressor("a + b*x1", method=name) for name in ("nls", "mm", "mom", "el", "gmm", "erm")],
    expected_failed_checks=lambda estimator: EXPECTED_FAILURES.get(estimator.method, {}),
)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_weights_are_those_of_linear_regression():
    weights = RNG.integers(0, 4, 80)
    ours = CurveRegressor("c + a*x1 + b*x2", method="nls").fit(X, Y, weights)
    theirs = LinearRegression().fit(X, Y, weights)
    assert_allclose(list(ours.params_.values()), [theirs.intercept_, *theirs.coef_])
    assert ours.result_.nobs == np.count_nonzero(weights)


def test_every_way_to_name_the_columns():
    table = pd.DataFrame(X, columns=["time", "a dose"])
    expected = CurveRegressor("a*exp(b*x1) + c*x2", method="nls").fit(X, Y).predict(X)
    assert_allclose(expected, Y, atol=0.08)
    for model, features in [
        ("signal ~ a*exp(b*time) + c*`a dose`", table),
        ("a*exp(b*x1) + c*x2", table),
        (lambda x, a, b, c: a * np.exp(b * x[0]) + c * x[1], X),
    ]:
        fitted = CurveRegressor(model, method="nls").fit(features, Y)
        assert_allclose(fitted.predict(features), expected, rtol=1e-5)
    y = Y - 0.5 * X[:, 1]
    for model in (
        "a*exp(b*x)",
        "exponential",
        "exponential(time)",
        lambda x, a, b: a * np.exp(b * x),
    ):
        fitted = CurveRegressor(model, method="nls").fit(table[["time"]], y)
        assert_allclose(fitted.predict(table[["time"]]), 2 * np.exp(-X[:, 0]), atol=0.02)


def test_a_grid_search_over_a_pipeline_prefers_the_robust_method():
    y = np.where(np.arange(80) % 10, Y, 9)
    curve = CurveRegressor("a*exp(b*x1) + c*x2 + d", method="nls")
    search = GridSearchCV(
        make_pipeline(StandardScaler(), curve),
        {"curveregressor__method": ["nls", momfit.MM()]},
        scoring="neg_median_absolute_error",
        cv=KFold(4),
        error_score="raise",
    ).fit(X, y)
    assert search.best_params_["curveregressor__method"] == momfit.MM()
    assert_allclose(search.predict(X), Y, atol=0.08)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("a*x1 + b*x3", "'x3', and X has n_features=2"),
        ("a*x + b*x2", "'x', and X has n_features=2"),
        ("a*x0 + b*x1", "'x0', and X has n_features=2"),
        ("log(y) ~ a*x1", "TransformedTargetRegressor"),
        ("exponential", "reads 1 columns"),
    ],
)
def test_refuses_what_would_be_misread(model, message):
    with pytest.raises(ValueError, match=message):
        CurveRegressor(model, method="nls").fit(X, Y)
