import math

import numpy as np
import pytest
from curves import GROWTH, allowance

import momfit
from momfit._kernels.partition import SCHEMES, Partition
from momfit._kernels.rows import rectangular


def labels(x, scheme="stratified", count=0, k=2, zeta=0.0, seed=1):
    return Partition(rectangular((x,), 1, len(x)), k, count, zeta, scheme, -1, seed).labels_of(0)


def designs(n):
    rng = np.random.default_rng(n)
    return {
        "sorted": np.linspace(0, 1, n),
        "falling": np.linspace(1, 0, n),
        "shuffled": rng.random(n),
        "skewed": np.exp(20 * rng.random(n)),
        "periodic": np.resize(np.arange(7.0), n),
        "replicated": np.sort(np.resize(np.arange(7.0), n)),
    }


@pytest.mark.parametrize("n", [15, 16, 50, 100, 333, 1000, 10_000])
def test_the_rule_for_the_number_of_groups(n):
    expected = min(math.ceil(8 * math.log(math.sqrt(n))), n // 5)
    assert labels(np.arange(float(n))).max() + 1 == expected


@pytest.mark.parametrize(("n", "k", "g"), [(125, 3, 17), (153, 4, 16), (161, 4, 16), (162, 4, 18)])
def test_the_rule_passes_over_17_groups_from_four_parameters_on(n, k, g):
    assert labels(np.arange(float(n)), k=k).max() + 1 == g


def test_zeta_sets_the_number_of_groups():
    assert labels(np.arange(1000.0), zeta=0.05).max() + 1 == 24


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize(("n", "g"), [(20, 10), (47, 5), (100, 19), (1000, 28), (1001, 3), (5, 1)])
def test_every_row_is_used_and_sizes_differ_by_one_at_most(scheme, n, g):
    for x in designs(n).values():
        sizes = np.bincount(labels(x, scheme, g))
        assert (len(sizes), sizes.sum()) == (g, n)
        assert np.ptp(sizes) <= 1


def test_contiguous_groups_are_those_of_array_split():
    expected = np.repeat(range(5), [len(part) for part in np.array_split(range(47), 5)])
    np.testing.assert_array_equal(labels(np.arange(47.0), "contiguous", 5), expected)


@pytest.mark.parametrize("design", ["sorted", "falling", "shuffled", "skewed"])
def test_small_groups_get_one_row_from_each_stretch_of_x(design):
    x = designs(240)[design]
    blocks = labels(x, count=20)[np.argsort(x)].reshape(12, 20)
    np.testing.assert_array_equal(np.sort(blocks, axis=1), np.tile(range(20), (12, 1)))


@pytest.mark.parametrize("design", ["sorted", "shuffled", "periodic", "replicated"])
@pytest.mark.parametrize("n", [28 * 14, 28 * 200])
def test_every_group_gets_the_spread_of_x(design, n):
    x = designs(n)[design]
    means = np.bincount(labels(x, count=28), x) / (n // 28)
    assert np.abs(means - x.mean()).max() < 4 * x.std() / np.sqrt(n // 28)


@pytest.mark.parametrize("n", [300, 3000])
def test_groups_do_not_depend_on_y(n):
    for x in designs(n).values():
        x = x / x.max()
        y = GROWTH.function(x, 1, 0.8) + np.random.default_rng(0).normal(0, 0.1, (2, n))
        first, second = (momfit.fit(GROWTH.formula, x, s, method="mom", start=[1, 1]) for s in y)
        np.testing.assert_array_equal(first.groups, second.groups)


@pytest.mark.parametrize("n", [200, 2000])
@pytest.mark.parametrize("design", ["by y", "by x, then y"])
def test_the_test_holds_its_level_on_a_table_sorted_by_y(design, n):
    x, y = GROWTH.draw((600, n), noise=1.0, random_x=True)
    if design == "by x, then y":
        y += GROWTH.function(x.round(), *GROWTH.truth) - GROWTH.function(x, *GROWTH.truth)
        x = x.round()
    order = np.argsort(y) if design == "by y" else np.lexsort((y, x))
    x, y = np.take_along_axis(x, order, 1), np.take_along_axis(y, order, 1)
    fits = momfit.fit_many(GROWTH.formula, x, y, method="mom", start=GROWTH.start)
    assert np.mean(fits.test({"b": 0.8}).pvalue <= 0.05) <= 0.05 + allowance(0.05, 600)


@pytest.mark.parametrize("design", ["sorted", "shuffled", "replicated"])
@pytest.mark.parametrize(("g", "n"), [(9, 9 * 2048), (9, 9 * 4096 + 4), (3, 3 * 2049 + 1)])
def test_long_groups_are_fitted_to_the_rows_that_they_name(design, g, n):
    x = designs(n)[design]
    y = 1 + 2 * x + np.random.default_rng(0).normal(size=n)
    one, two = (
        momfit.fit("a*x + b", x, y, method=momfit.MOM(groups=g), start=[1, 1], workers=workers)
        for workers in (1, 2)
    )
    expected = [np.polyfit(x[one.groups == j], y[one.groups == j], 1) for j in range(g)]
    np.testing.assert_allclose(one.group_params, expected, rtol=1e-9)
    np.testing.assert_array_equal(one.group_params, two.group_params)
