"""Pieces, blocks and their quantiles, against NumPy on whole series."""

import numpy as np
import pytest

import momfit
from momfit._solvers.pieces import BLOCK_ROWS, cut, in_pieces, rows_in_blocks, sum_in_blocks
from momfit._solvers.quantiles import _of_long, median_in_blocks, quantiles_in_blocks

LENGTHS = [5, 2 * BLOCK_ROWS + 3, 40, 7, BLOCK_ROWS, BLOCK_ROWS + 1, 9]


def ragged(series, workers=1):
    y = np.concatenate(series)
    table = {"x": np.ones(len(y)), "y": y, "s": np.repeat(range(len(series)), [*map(len, series)])}
    return momfit.fit_many("y ~ a*x", data=table, by="s", method="nls", workers=workers)._problem


def response(part, index):
    return part.column(part.engine.response)


def test_cut_covers_all_in_order_and_leaves_large_ones_alone():
    sizes = np.array([3, 3, 3, 3, 3, 50, 1, 1, 1])
    assert cut(sizes, 10) == [slice(0, 4), slice(4, 5), slice(5, 6), slice(6, 9)]
    assert cut(sizes[:3], 10, np.array([False, True, False])) == [slice(i, i + 1) for i in range(3)]


@pytest.mark.parametrize("workers", [1, 2])
def test_blocks_see_every_row_once(workers):
    rng = np.random.default_rng(0)
    series = [rng.normal(size=n) for n in LENGTHS]
    problem = ragged(series, workers)

    def total(part, index):
        assert part.rows.longest <= BLOCK_ROWS
        return part.totals(response(part, index))

    sums = sum_in_blocks(problem, total)
    np.testing.assert_allclose(sums, [*map(np.sum, series)], rtol=1e-11)
    assert sums[1] == sum_in_blocks(ragged(series[1:2]), total)[0]
    np.testing.assert_array_equal(rows_in_blocks(problem, response), np.concatenate(series))
    assert in_pieces(problem, lambda part, index: part.lengths).tolist() == LENGTHS


def test_blocks_of_series_that_share_x():
    x = np.linspace(1, 2, BLOCK_ROWS + 5)
    problem = momfit.fit_many("a*x", x, [x, 2 * x], method="nls")._problem
    found = rows_in_blocks(problem, lambda part, index: response(part, index) / part.column(0))
    np.testing.assert_array_equal(found, np.repeat([1, 2], len(x)))


@pytest.mark.parametrize("shape", [np.positive, np.round, np.sort, np.zeros_like, np.log])
def test_quantiles_are_exact_with_ties_order_and_nan(shape):
    rng = np.random.default_rng(1)
    series = [rng.normal(1, size=n) for n in LENGTHS]
    if shape is np.sort:
        series, shape = [*map(np.sort, series)], np.positive
    problem, shares = ragged(series), [0, 0.25, 0.5, 0.975, 1]
    with np.errstate(invalid="ignore"):
        expected = np.array([np.nanquantile(shape(y), shares) for y in series])

    def work(part, index):
        return shape(response(part, index))

    found = quantiles_in_blocks(problem, work, np.tile(shares, (len(series), 1)))
    np.testing.assert_allclose(found, expected, rtol=1e-12)
    np.testing.assert_allclose(median_in_blocks(problem, work), expected[:, 2], rtol=1e-12)


def test_a_bracket_that_misses_is_widened():
    y = np.random.default_rng(2).normal(size=3 * BLOCK_ROWS + 1)
    assert _of_long(ragged([y]), np.zeros(1, int), response, 0.5, margin=1e-7) == np.median(y)
