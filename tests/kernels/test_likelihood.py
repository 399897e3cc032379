import itertools

import numpy as np
import pytest
from scipy import optimize, special

from momfit._kernels.likelihood import (
    FLIPPED_ROWS,
    flipped_ratios,
    log_ratios,
    solve_multipliers,
)


@pytest.mark.parametrize("g", [1, 2, 7, 28, 300])
def test_signs_have_a_closed_form(g):
    below = np.arange(g + 1)
    signs = np.where(np.arange(g) < below[:, None], -1.0, 1.0)
    expected = 2 * sum(special.xlogy(m, 2 * m / g) for m in (below, g - below))
    expected[[0, g]] = np.inf
    np.testing.assert_allclose(log_ratios(signs[:, :, None])[0], expected, atol=1e-9)


@pytest.mark.parametrize("q", [2, 3, 5])
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_agrees_with_statsmodels(q):
    descriptive = pytest.importorskip("statsmodels.emplike.descriptive")
    moments = np.random.default_rng(q).standard_t(3, (5, 150, q)) + 0.15
    expected = [descriptive.DescStatMV(rows).mv_test_mean(np.zeros(q))[0] for rows in moments]
    np.testing.assert_allclose(log_ratios(moments)[0], expected, rtol=1e-7)


def test_the_weights_meet_the_constraints():
    moments = np.random.default_rng(0).exponential(size=(3, 500)) - 0.4
    statistic, multipliers, weights = solve_multipliers(moments, np.array([500]), True)
    np.testing.assert_allclose(moments @ weights, 0, atol=1e-5)
    np.testing.assert_allclose(weights, 1 / (1 + multipliers[0] @ moments))
    assert statistic[0] == pytest.approx(-2 * np.log(weights).sum())


@pytest.mark.parametrize("discrete", [False, True])
def test_infinite_exactly_where_no_positive_weights_balance(discrete):
    moments = np.random.default_rng(1).normal(size=(150, 8, 3))
    moments = np.sign(moments) if discrete else moments
    balances = [
        optimize.linprog(np.zeros(8), A_eq=rows.T, b_eq=np.zeros(3), bounds=(1, None)).success
        for rows in moments
    ]
    assert 30 < sum(balances) < 130
    assert np.isfinite(log_ratios(moments)[0]).tolist() == balances


def test_units_dependent_columns_and_rows_of_zeros_change_nothing():
    moments = np.random.default_rng(2).normal(0.2, size=(4, 60, 2))
    expected = log_ratios(moments)[0]
    dependent = np.dstack([0 * moments[:, :, 0], moments, moments.sum(axis=2)])
    padded = np.pad(moments, ((0, 0), (3, 200), (0, 0)))
    for same in (moments * [1e-200, 1e200], dependent, padded):
        np.testing.assert_allclose(log_ratios(same)[0], expected, rtol=1e-9)


def test_empty_and_missing():
    assert log_ratios(np.zeros((0, 5, 2)))[0].shape == (0,)
    assert log_ratios(np.zeros((1, 0, 2)))[0] == 0
    assert np.isnan(log_ratios(np.array([[[1.0], [np.nan], [-1.0]]]))[0])
    with pytest.raises(ValueError, match="do not add up"):
        solve_multipliers(np.zeros((1, 4)), np.array([5]))


def test_flips_of_a_short_series_are_the_ratios_of_its_flipped_rows():
    rows = np.random.default_rng(3).normal(size=(9, 2))
    flips = np.array(list(itertools.product([1.0, -1.0], repeat=9)))
    signs = np.pad(flips, ((0, 0), (0, FLIPPED_ROWS - 9)), constant_values=1)
    draws = flipped_ratios(rows.T.copy(), np.array([9]), signs, np.ones((512, 2)))[0]
    expected = log_ratios(flips[:, :, None] * rows)[0]
    np.testing.assert_allclose(np.sort(draws), np.sort(expected), atol=1e-8)


def test_flips_of_a_long_series_have_the_law_of_flipping_every_row():
    stats = pytest.importorskip("scipy.stats")
    generator = np.random.default_rng(4)
    rows = generator.standard_t(2, (400, 2))
    flips = generator.choice([1.0, -1.0], (3000, 400 + FLIPPED_ROWS))
    normals = generator.normal(size=(3000, 2))
    draws = flipped_ratios(rows.T.copy(), np.array([400]), flips[:, 400:].copy(), normals)[0]
    assert stats.ks_2samp(draws, log_ratios(flips[:, :400, None] * rows)[0]).pvalue > 0.01


def test_flips_subtract_the_ratio_of_the_given_moments():
    generator = np.random.default_rng(6)
    rows, flips = generator.normal(size=(40, 3)), generator.choice([1.0, -1.0], (50, FLIPPED_ROWS))
    # The kernel deals the signs out to the rows in order of leverage.
    rows = rows[np.argsort(-np.square(np.linalg.qr(rows)[0]).sum(axis=1))]
    flipped = flips[:, :40, None] * rows
    expected = log_ratios(flipped)[0] - log_ratios(flipped[:, :, :2])[0]
    draws = flipped_ratios(rows.T.copy(), np.array([40]), flips, np.ones((50, 3)), 2)[0]
    np.testing.assert_allclose(draws, expected, atol=1e-8)
