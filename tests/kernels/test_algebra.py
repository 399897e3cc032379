import numpy as np
import pytest

from momfit._kernels.algebra import cross_products, inverse_cholesky, transform

LENGTHS, SPANS = np.array([11, 0, 19]), (slice(11), slice(0), slice(11, 30))


def test_cross_products():
    left, right = np.split(np.random.default_rng(5).normal(size=(5, 30)), [2])
    expected = [left[:, s] @ right[:, s].T for s in SPANS]
    np.testing.assert_allclose(cross_products(left, right, LENGTHS), expected)
    with pytest.raises(ValueError, match="do not add up"):
        cross_products(left, right[:, :29].copy(), LENGTHS)


def test_transform_ignores_a_column_that_it_does_not_use():
    rng = np.random.default_rng(6)
    matrices, columns = rng.normal(size=(3, 4, 2)).mT * [1, 1, 0, 1], rng.normal(size=(4, 30))
    expected = np.hstack([m @ columns[:, s] for m, s in zip(matrices, SPANS, strict=True)])
    columns[2] = np.nan
    np.testing.assert_allclose(transform(matrices, columns, LENGTHS), expected)


def test_inverse_cholesky_passes_over_zeros_and_lists_what_it_cannot_invert():
    rows = np.random.default_rng(7).normal(size=(5, 9, 3)) * [1e-30, 1, 1e30]
    rows[1, :, 1], rows[2, :, 2], rows[3, 0, 0], rows[4, 0, 2] = 0, rows[2, :, 0], np.nan, 1e200
    with np.errstate(over="ignore"):
        grams = rows.mT @ rows
    roots, failed = inverse_cholesky(grams)
    assert failed == [2, 3, 4]
    identities = roots[:2] @ grams[:2] @ roots[:2].mT
    np.testing.assert_allclose(identities, [np.eye(3), np.diag([1, 0, 1])], atol=1e-12)
