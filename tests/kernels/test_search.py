import numpy as np
import pytest

from momfit import NLS
from momfit._api.posing import pose
from momfit._kernels.heats import find_doubtful, most_followed, reaches, solve_linear
from momfit._kernels.rows import end_to_end
from momfit._kernels.search import subset_rows, without_extremes, without_spikes
from momfit._kernels.waves import draw_frequencies

LENGTHS = np.array([7, 1, 40, 2, 3])
SERIES = [np.random.default_rng(n).standard_cauchy(n) for n in LENGTHS]
FLAT = np.concatenate(SERIES)
ROWS = end_to_end((FLAT,), LENGTHS)


@pytest.fixture
def residuals():
    """Those of six candidates for each series, some of which are undefined in places."""
    rng = np.random.default_rng(0)
    blocks = [rng.normal(size=(6, n)) for n in LENGTHS]
    for block in blocks:
        block[0], block[3, 0] = np.nan, np.inf
    return blocks, np.concatenate([block.ravel() for block in blocks])


def test_a_value_is_held_between_its_neighbours():
    y = np.array([9.0, 1, 2, 50, 4, 5, -7])
    assert without_spikes(end_to_end((y,), LENGTHS[:1]), y).tolist() == [2, 2, 2, 4, 5, 4, 4]
    alone = [without_spikes(end_to_end((y,), np.array([len(y)])), y) for y in SERIES]
    np.testing.assert_array_equal(without_spikes(ROWS, FLAT), np.concatenate(alone))


def test_extremes_are_held_to_the_next():
    cuts = [min(1, (len(y) - 1) // 2) for y in SERIES]
    expected = [y.clip(*np.sort(y)[[cut, -1 - cut]]) for y, cut in zip(SERIES, cuts, strict=True)]
    np.testing.assert_array_equal(without_extremes(ROWS, FLAT), np.concatenate(expected))


def test_frequencies_come_by_strength():
    x = np.r_[np.linspace(5, 15, 200), np.random.default_rng(0).uniform(0, 10, 300), 1.0]
    y = 3 * np.sin(20 * x) + 2 * np.cos(7 * x) + 10 * x
    rows = end_to_end((x, y), np.array([200, 300, 1]))
    found = draw_frequencies(rows, 0, y, np.array([[0.1, 0.55]]))
    np.testing.assert_allclose(found[0, :4], [20, 7, 20, 7], atol=0.15)


def test_reaches_match_a_sort(residuals):
    blocks, flat = residuals
    reach, middle = reaches(ROWS, FLAT, flat, 6, 2)
    ordered = [np.sort(y) for y in SERIES]
    assert middle.tolist() == [y[-1 - len(y) // 3] - y[len(y) // 3] for y in ordered]
    assert reach.tolist() == [
        4 * np.nanmin(np.sort(np.abs(block))[:, min((n + 3) // 2, n - 1)])
        for block, n in zip(blocks, LENGTHS, strict=True)
    ]


def test_an_exact_fit_still_has_a_reach():
    y = np.array([0.0, 1, 2, 4, 8, 0, 0, 0, 0, 7, 5, 5, 5, 5, 5])
    rows = end_to_end((y,), np.full(3, 5))
    assert reaches(rows, y, 0 * y, 1, 2)[0] == pytest.approx([3e-3, 7e-3, 1])


def test_only_a_tight_fit_with_scattered_outliers_is_beyond_doubt():
    x = np.linspace(0, 1, 100)
    residuals = np.tile(np.random.default_rng(0).normal(size=100), (7, 1))
    curves = np.tile(100 * x, (7, 1))
    residuals[1, ::10] = 1e200
    residuals[2, 40:43] += 20  # a narrow peak
    residuals[3] += 2 * np.sin(9 * x)
    residuals[4, ::3] = 50 * (-1) ** np.arange(34)
    residuals[5, 7] = np.nan
    curves[6] = x
    rows = end_to_end((np.tile(x, 7), np.nan_to_num(curves + residuals).ravel()), np.full(7, 100))
    assert find_doubtful(rows, residuals, 1, -1, 2) == [2, 3, 4, 5, 6]


def test_the_most_followed_have_the_least_bounded_loss(residuals):
    blocks, flat = residuals
    theta, reach = np.arange(60.0).reshape(5, 6, 2), np.linspace(0.5, 2, 5)
    chosen = most_followed(ROWS, theta, flat, reach, 3).reshape(5, 3, 2)
    for i, block in enumerate(blocks):
        merits = np.nansum(1 / (1 + (block / reach[i]) ** 2), axis=1)
        np.testing.assert_array_equal(chosen[i], theta[i, np.argsort(-merits)[:3]])


def test_a_subset_has_a_row_from_each_part():
    chances = np.random.default_rng(0).random((3, 4))
    subsets = subset_rows(ROWS, chances).columns[0].reshape(5, 4, 3)
    for y, found in zip(SERIES, subsets, strict=True):
        places = len(y) * (chances.T + np.arange(3)) / 3
        np.testing.assert_array_equal(found, y[places.astype(int)])


@pytest.mark.parametrize("number", [1, 300, 30_000])
def test_linear_parameters_are_solved_within_bounds(number):
    x, rates = np.linspace(0, 1, 5), np.linspace(-3, 3, number)
    problem = pose(NLS(), "a*exp(b*x)", x, 1 + x, None, None, None, None, None, 0, 1, False)[0]
    theta, cost = solve_linear(
        problem.engine.solver(), problem.rows, np.column_stack([0 * rates + 0.5, rates]),
        np.array([True, False]), np.array([0, -2.0]), np.array([2, 2.0]),
    )  # fmt: skip
    shapes = np.exp(np.outer(rates.clip(-2, 2), x))
    amplitudes = (shapes @ (1 + x) / np.square(shapes).sum(axis=1)).clip(0, 2)
    np.testing.assert_allclose(theta, np.column_stack([amplitudes, rates.clip(-2, 2)]), rtol=1e-9)
    np.testing.assert_allclose(cost, np.square(1 + x - amplitudes[:, None] * shapes).sum(axis=1))
