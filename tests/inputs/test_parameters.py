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


def by_number(numbers, offsets):
    table = TABLE.assign(well=TABLE["well"].map(dict(zip("abc", numbers, strict=True))))
    fixed = {"offset": offsets}
    return momfit.fit_many("y ~ offset + slope*x", data=table, by="well", method="nls", fixed=fixed)


@pytest.mark.parametrize("numbers", [(1, 2, 3), (0, 10, 20), (2023, 2022, 2021)])
def test_evenly_spaced_keys_are_labels(numbers):
    offsets = pd.Series(dict(zip(numbers, (10.0, 20.0, 30.0), strict=True)))
    assert_allclose(by_number(numbers, offsets).params["offset"], [30, 10, 20])


def test_an_index_that_may_be_labels_or_positions_is_refused():
    offsets = pd.Series([10.0, 20.0, 30.0])
    with pytest.raises(ValueError, match="may be labels or positions"):
        by_number((0, 1, 2), offsets)
    assert_allclose(by_number((0, 1, 2), offsets.rename_axis("id")).params["offset"], [30, 10, 20])
    assert_allclose(by_number((1, 2, 0), offsets).params["offset"], offsets)


def test_a_series_is_matched_to_the_index_of_a_wide_frame():
    wide = TABLE.pivot(index="well", columns="x", values="y").loc[list("cab")]
    fits = momfit.fit_many("offset + slope*x", X, wide, method="nls", fixed={"offset": OFFSETS})
    assert_allclose(fits.params["offset"], [30, 10, 20])
    free = momfit.fit_many("offset + slope*x", X, wide, method="nls")
    assert (free.test({"offset": OFFSETS}).pvalue > 0.1).all()


def test_a_list_of_column_names_as_by_is_explained():
    with pytest.raises(ValueError, match="name of one column, not in a list"):
        momfit.fit_many("y ~ a*x", data=TABLE, by=["well"], method="nls")
