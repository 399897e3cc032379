import datetime as dt
import tracemalloc
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr

import momfit
from momfit._inputs import as_numbers

GAP = [1, None, 3]
DAY = dt.date(2024, 1, 2)
MOMENT = dt.datetime(2024, 1, 2, 3)
SPAN = dt.timedelta(hours=1)


def check(value, expected):
    result = as_numbers(value, "x")
    assert type(result) is np.ndarray
    assert result.flags.c_contiguous
    assert result.flags.aligned
    np.testing.assert_array_equal(result, np.array(expected, dtype=float), strict=True)


def test_a_ready_array_is_returned_itself():
    array = np.arange(6.0).reshape(2, 3)
    assert as_numbers(array, "x") is array


@pytest.mark.parametrize("dtype", ["u1", "i2", ">i4", "u8", "f2", "f4", ">f8", "f8", "g", "O"])
def test_any_dtype_and_layout(dtype):
    array = np.arange(6).reshape(2, 3).astype(dtype)
    check(array, [[0, 1, 2], [3, 4, 5]])
    check(array.T, [[0, 3], [1, 4], [2, 5]])
    check(array[0, ::-2], [2, 0])


def test_unaligned_memory():
    array = np.frombuffer(b"\0" + np.array([1.0, 2.0]).tobytes(), offset=1)
    assert not array.flags.aligned
    check(array, [1, 2])


@pytest.mark.parametrize(
    "value",
    [
        GAP,
        (1, pd.NA, 3.0),
        [True, np.ma.masked, np.float32(3)],
        [Decimal(1), Decimal("NaN"), Fraction(3)],
        np.ma.array([1, 2, 3], mask=[0, 1, 0]),
        np.ma.array([1, "n/a", 3], mask=[0, 1, 0], dtype=object),
        *(pd.Series(GAP, dtype=kind) for kind in ["Int8", "Float32", "int64[pyarrow]", "category"]),
        pd.Series([1, pd.NA, 3], dtype=object),
        pd.Series([1, np.nan, 3], dtype="Sparse[float]"),
        pd.array(GAP),
        pd.Index(GAP),
        pd.Categorical(GAP),
        *(pl.Series(GAP).cast(kind) for kind in [pl.UInt8, pl.Int128, pl.Decimal(9, 2)]),
        pa.array(GAP),
        pa.array(GAP, pa.decimal128(9, 2)),
        pa.array(GAP).dictionary_encode(),
        pa.chunked_array([[1], [None, 3]]),
        pa.chunked_array([[1], [None, 3]]).dictionary_encode(),
        pd.Series(pd.arrays.ArrowExtensionArray(pa.array(GAP).dictionary_encode())),
        xr.DataArray([1, np.nan, 3]),
    ],
)
def test_missing_values_become_nan(value):
    check(value, [1, np.nan, 3])


@pytest.mark.parametrize("make", [list, pl.Series, pa.array, pd.array])
def test_booleans(make):
    check(make([True, None, False]), [1, np.nan, 0])


@pytest.mark.parametrize(
    "value",
    [
        [[1, 2], (None, 4)],
        [np.array([1, 2]), np.ma.array([9, 4], mask=[1, 0])],
        np.ma.array([[1.0, 9], [2, 4]], mask=[[0, 1], [0, 0]]).T,
        np.array([[1, 2], [np.nan, 4]]).view(np.matrix),
        pd.DataFrame({"a": pd.array([1, None]), "b": [2.0, 4.0]}),
        pl.DataFrame({"a": [1, None], "b": [2.0, 4.0]}),
        pa.table({"a": [1, None], "b": [2.0, 4.0]}),
    ],
)
def test_two_dimensions(value):
    check(value, [[1, 2], [np.nan, 4]])


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (2, 2),
        (np.ma.masked, np.nan),
        ([], []),
        (range(3), [0, 1, 2]),
        ([2**62 + 1, 10**30, np.inf], [2.0**62, 1e30, np.inf]),
    ],
)
def test_scalars_and_extremes(value, expected):
    check(value, expected)


@pytest.mark.parametrize("dtype", [float, object])
def test_the_input_is_not_changed(dtype):
    masked = np.ma.array([1.0, 2.0], mask=[0, 1], dtype=dtype)
    as_numbers(masked, "x")
    assert masked.data.tolist() == [1.0, 2.0]


@pytest.mark.parametrize(
    "value",
    [
        [DAY],
        [1.0, np.datetime64(1, "ns")],
        [np.zeros(1), np.array([1], "M8[ns]")],
        pd.Series([MOMENT]),
        pd.Series([MOMENT]).dt.tz_localize("UTC"),
        pd.Series([MOMENT], dtype="category"),
        pd.Series([DAY], dtype="date32[pyarrow]"),
        pd.period_range("2024", periods=2, freq="M"),
        pd.DataFrame({"a": [1.0], "t": [MOMENT]}),
        pl.Series([DAY]),
        pl.DataFrame({"a": [1.0], "t": [DAY]}),
        pl.DataFrame({"a": [1.0], "t": [DAY]}).to_struct(),
        pa.array([DAY]),
        pa.table({"a": [1], "t": [MOMENT]}),
        xr.DataArray(np.array([1], "M8[ns]")),
    ],
)
def test_dates_are_refused(value):
    with pytest.raises(TypeError, match=r"when.*dates.*t - t\.min\(\)"):
        as_numbers(value, "when")


@pytest.mark.parametrize("make", [list, np.array, pd.Series, pl.Series, pa.array])
@pytest.mark.parametrize(
    ("items", "message"),
    [
        ([SPAN], "durations.*total_seconds"),
        ([dt.time(3)], "times of day.*hour"),
        (["1.5", "2"], r"x holds '1\.5' in row 0: text"),
    ],
)
def test_other_columns_are_refused(make, items, message):
    with pytest.raises(TypeError, match=message):
        as_numbers(make(items), "x")


@pytest.mark.parametrize(
    ("value", "error", "message"),
    [
        ([1, None, "3"], TypeError, "'3' in row 2"),
        ([[1, 2], [3, b"4"]], TypeError, r"b'4' at index \(1, 1\)"),
        (np.array(["1"], dtype="T"), TypeError, "text"),
        ("12", TypeError, "text"),
        ([np.timedelta64(1, "s")], TypeError, "durations"),
        ([1, 2j], TypeError, "complex"),
        (np.ones(2, complex), TypeError, "complex"),
        ([[1, 2], [3]], ValueError, r"ragged.*item 1 has shape \(1,\)"),
        ([1, [2]], ValueError, "ragged"),
        (pl.Series([[1], [2, 3]]), TypeError, "one number"),
        ({1, 2}, TypeError, "not a set"),
        ({1: 2}, TypeError, "not a dict"),
        ((item for item in GAP), TypeError, "not a generator"),
        (len, TypeError, "not a number"),
        ([10**400], ValueError, "too large"),
        (np.zeros(2, [("a", float)]), TypeError, "structured"),
        (pl.LazyFrame({"a": [1]}), TypeError, "collect"),
        pytest.param(pd.col("a"), TypeError, "column expression", id="pandas expression"),
        pytest.param(pl.col("a"), TypeError, "column expression", id="Polars expression"),
    ],
)
def test_refusals_name_the_cause(value, error, message):
    with pytest.raises(error, match=f"^x .*{message}"):
        as_numbers(value, "x")


@pytest.mark.parametrize("convert", [np.float32, lambda v: np.repeat(v, 2)[::2]])
def test_input_that_is_converted_is_copied_once(convert):
    x = np.linspace(1, 2, 500_000)
    x, y, size = convert(x), convert(3 * x + np.resize([0.1, -0.1], len(x))), 2 * x.nbytes
    momfit.fit("a*x", x, y, method="nls", start=[1])
    tracemalloc.start()
    result = momfit.fit("a*x", x, y, method="nls", start=[1])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    y[:] = 0
    assert result.mae == pytest.approx(0.1, rel=1e-3)
    assert size < peak < 1.2 * size
