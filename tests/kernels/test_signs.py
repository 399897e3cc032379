import numpy as np
import pytest
from scipy import stats

from momfit._kernels.signs import sign_interval, sign_test


@pytest.mark.parametrize("n", [1, 5, 28, 61, 5000])
def test_pvalues_are_the_binomial_and_chi_square_ones(n):
    below = np.unique(np.linspace(0, n, 41).astype(int))
    signs = np.where(np.arange(n) < below[:, None], -1.0, 1.0)
    signs = np.hstack([signs, np.full((len(below), 2), [0, np.nan])])
    statistic, exact, smallest = sign_test(signs, None, True)
    expected = np.minimum(2 * stats.binom.cdf(np.minimum(below, n - below), n, 0.5), 1)
    np.testing.assert_allclose(exact, expected, rtol=1e-10, atol=1e-280)
    assert (smallest == 0.5 ** (n - 1)).all()
    chi2 = sign_test(signs, None, False)[1]
    np.testing.assert_allclose(chi2, stats.chi2.sf(statistic, 1), rtol=1e-10, atol=1e-280)


def test_intervals_are_order_statistics_of_the_votes_present():
    votes = np.random.default_rng(0).normal(size=(1, 40, 3))
    votes[0, 17:, 1] = votes[0, 5:, 2] = np.nan
    low, high, has_open = sign_interval(votes, 0.95, True)
    for i, n in enumerate([40, 17]):
        expected = stats.quantile_test(votes[0, :n, i]).confidence_interval()
        assert (low[0, i], high[0, i]) == tuple(expected)
    assert (low[0, 2], high[0, 2], has_open) == (-np.inf, np.inf, True)
