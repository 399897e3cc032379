import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import momfit

OFFSETS = pd.Series({"a": 10.0, "b": 20.0, "c": 30.0, "unused": 0.0})
X = np.arange(6.0)
TABLE = pd.concat(
    pd.DataFrame({"well": well, "x": X, "y": OFFSETS[well] + 2 * X + (-1) ** X / 100})
    for well in "cab"
)


def by_well(**options):
    return momfit.fit_many("y ~ offset + slope*x", data=TABLE, by="well", method="nls", **options)


def test_a_series_of_values_goes_by_its_labels():
    assert_allclose(by_well(fixed={"offset": OFFSETS}).params["offset"], [30, 10, 20])
    pressed = by_well(bounds={"offset": (OFFSETS + 1, None)}, start={"offset": OFFSETS + 2})
    assert_allclose(pressed.params["offset"], [31, 11, 21])
    assert (by_well().test({"offset": OFFSETS}).pvalue > 0.05).all()


def test_a_series_without_labels_goes_by_position():
    offsets = by_well().to_frame()["offset"].round()
    assert_allclose(by_well(fixed={"offset": offsets}).params["offset"], [30, 10, 20])


@pytest.mark.parametrize("values", [OFFSETS.drop("c"), TABLE.set_index("well")["y"]])
def test_each_label_needs_one_value(values):
    with pytest.raises(ValueError, match="fixed has a Series with no single value for 'c'"):
        by_well(fixed={"offset": values})
