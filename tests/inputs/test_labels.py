import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from momfit._inputs import number_labels


@pytest.mark.parametrize(
    "make",
    [
        list,
        pd.Series,
        pd.array,
        pd.Categorical,
        pl.Series,
        pa.array,
        lambda items: pa.chunked_array([items[:2], items[2:]]),
        lambda items: pa.chunked_array([items]).dictionary_encode(),
        lambda items: np.ma.array(
            [item or items[0] for item in items], mask=[item is None for item in items]
        ),
    ],
)
@pytest.mark.parametrize(
    "pair",
    [
        (2, 10),
        (0.5, 1.5),
        ("007", "NA"),
        (dt.date(2023, 5, 1), dt.date(2024, 1, 1)),
        (dt.datetime(2023, 5, 1), dt.datetime(2024, 1, 1)),
    ],
)
@pytest.mark.parametrize("run", [1, 5])
def test_every_library_gives_the_same_codes(make, pair, run):
    low, high = pair
    labels = make([item for item in [high, None, low, high] for _ in range(run)])
    for order, expected in [("sorted", [1, -1, 0, 1]), ("appearance", [0, -1, 1, 0])]:
        codes, distinct = number_labels(labels, "by", order=order)
        np.testing.assert_array_equal(codes, np.repeat(np.int64(expected), run), strict=True)
        assert len(distinct) == 2


@pytest.mark.parametrize("dtype", ["i1", ">i4", "u8", "f4", "U4", "T", "O", "M8[D]", "?"])
@pytest.mark.parametrize("order", ["sorted", "appearance"])
@pytest.mark.parametrize("run", [1, 4])
def test_agrees_with_pandas(dtype, order, run):
    labels = np.random.default_rng(0).integers(-128, 128, 300).repeat(run).astype(dtype)
    expected = pd.factorize(labels.astype(object), sort=order == "sorted")
    codes, distinct = number_labels(labels, "by", order=order)
    assert codes.tolist() == expected[0].tolist()
    assert distinct.tolist() == expected[1].tolist()


def test_the_largest_unsigned_integers():
    labels = np.array([2**64 - 1, 2**64 - 2], np.uint64)
    assert number_labels(labels, "by", order="sorted")[0].tolist() == [1, 0]


@pytest.mark.parametrize("make", [list, pd.array, pd.Categorical, pl.Series, pa.array])
def test_large_identifiers_with_gaps_stay_apart(make):
    codes, distinct = number_labels(make([2**60 + 1, None, 2**60]), "by", order="sorted")
    assert codes.tolist() == [1, -1, 0]
    assert distinct.tolist() == [2**60, 2**60 + 1]


@pytest.mark.parametrize(
    ("make", "kind"),
    [
        (pl.Series, pl.Categorical),
        (pl.Series, pl.Enum(["z", "b", "a"])),
        (pd.Series, pd.CategoricalDtype(["z", "b", "a"], ordered=True)),
    ],
)
def test_categories_are_their_values(make, kind):
    codes, distinct = number_labels(make(["b", None, "a"], dtype=kind), "by", order="sorted")
    assert (codes.tolist(), distinct.tolist()) == ([1, -1, 0], ["a", "b"])


def test_mixed_labels_keep_their_types():
    labels = ["1", 10, np.nan, 1, pd.NA, "nan", pd.NaT]
    codes, distinct = number_labels(labels, "by", order="sorted")
    assert (codes.tolist(), distinct.tolist()) == ([2, 1, -1, 0, -1, 3, -1], [1, 10, "1", "nan"])


@pytest.mark.parametrize(
    "labels",
    [
        [],
        [None] * 3,
        np.full(3, np.nan),
        pd.Series([None], dtype="string"),
        pl.Series([None], dtype=pl.String),
        pa.chunked_array([[None]], pa.string()),
        pa.chunked_array([], pa.string()),
    ],
)
def test_no_labels(labels):
    codes, distinct = number_labels(labels, "by", order="sorted")
    assert (codes.tolist(), len(distinct)) == ([-1] * len(labels), 0)


@pytest.mark.parametrize("labels", [np.ones((2, 2)), "ab", {1, 2}, [[1], [2]]])
def test_one_label_a_row(labels):
    with pytest.raises((TypeError, ValueError), match=r"by must .* a row"):
        number_labels(labels, "by", order="sorted")


def test_a_polars_categorical_in_an_arrow_table():
    frame = pl.DataFrame({"id": pl.Series(["b", None, "a", "b"], dtype=pl.Categorical)})
    codes, distinct = number_labels(pa.table(frame)["id"], "by", order="sorted")
    assert (codes.tolist(), distinct.tolist()) == ([1, -1, 0, 1], ["a", "b"])
