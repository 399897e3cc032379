import numpy as np
import pytest

from momfit._studies.splits import Splits


def all_splits(splits):
    for block in splits.blocks():
        fitted, held = block.rows()
        yield from zip(np.repeat(block.repeats, len(block.firsts)), fitted, held, strict=True)


@pytest.mark.parametrize(("n", "folds", "repeats"), [(23, 5, 60), (600, 600, 1), (30_001, 7, 2)])
def test_folds_hold_out_each_row_once_and_keep_the_order(n, folds, repeats):
    times, count = np.zeros((repeats, n)), 0
    for repeat, fitted, held in all_splits(Splits.read(n, folds, None, repeats, 0)):
        np.testing.assert_array_equal(fitted, np.setdiff1d(np.arange(n), held))
        assert len(held) in (n // folds, -(-n // folds))
        times[repeat, held] += 1
        count += 1
    assert (times == 1).all()
    assert count == folds * repeats


@pytest.mark.parametrize("test_size", [10, 0.2])
def test_hold_outs_differ(test_size):
    held = {tuple(rows) for *_, rows in all_splits(Splits.read(50, None, test_size, 600, 0))}
    assert len(held) == 600
    assert {len(rows) for rows in held} == {10}
