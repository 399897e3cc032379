from collections import ChainMap

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from dask.callbacks import Callback
from numpy.testing import assert_allclose, assert_array_equal

import momfit
from momfit._distributed import batch

MODEL = "a*exp(-x/tau)"
T = np.linspace(0, 5, 40)
TAU = np.linspace(1, 2, 30).reshape(5, 6)
Y = 3 * np.exp(-T / TAU[..., None]) + np.random.default_rng(0).normal(0, 0.03, (5, 6, 40))
Y[0, 0], Y[:2, :3, 5:20], Y[4, 4, 0] = np.nan, np.nan, np.inf
# The rows come first, and two of the dimensions have the names of the arguments.
CUBE = xr.DataArray(
    np.moveaxis(Y, -1, 0),
    dims=("time", "y", "x"),
    coords={"time": T, "y": list("abcde"), "x": np.arange(6) * 0.5, "well": ("y", np.arange(5))},
)


@pytest.fixture(autouse=True)
def synchronous():
    with dask.config.set(scheduler="synchronous"):
        yield


def members(result):
    test = result.test({"tau": TAU})
    band = result.predict(T[:3], interval="confidence")
    plain = "theta cov scale rss mae nobs n_dropped status converged"
    return [
        *[getattr(result, name) for name in plain.split()],
        *(result.params["tau"], result.stderr["a"], *result.conf_int(0.9, kind="wald")["a"]),
        *(test.pvalue, band.low, result.predict([1.0]), result.derive("a*tau").stderr),
    ]


@pytest.mark.parametrize("method", ["nls", "mom", "mm", "el", "gmm", "erm"])
def test_dask_equals_memory_and_waits_to_be_asked(method):
    ran = []
    with Callback(pretask=lambda *_: ran.append(1)):
        y = da.from_array(Y, (2, 4, 40))
        lazy = members(momfit.fit_many(MODEL, da.from_array(T, 7), y, method=method))
    assert not ran
    expected = members(momfit.fit_many(MODEL, T, Y, method=method))
    for array, values, wanted in zip(lazy, dask.compute(*lazy), expected, strict=True):
        assert (array.shape, array.dtype) == (wanted.shape, wanted.dtype)
        assert_array_equal(values, wanted)


@pytest.mark.parametrize("chunks", [None, {"y": 2, "x": 3, "time": 9}])
def test_xarray_keeps_its_labels(chunks):
    cube = CUBE if chunks is None else CUBE.chunk(chunks)
    result = momfit.fit_many(MODEL, cube.time, cube, method="mom")
    expected = momfit.fit_many(MODEL, T, Y, method="mom")
    pairs = zip(
        [*members(result), result.group_params],
        [*members(expected), expected.group_params],
        strict=True,
    )
    for array, wanted in pairs:
        assert array.dims[:2] == ("y", "x")
        assert (array.chunks is None) == (chunks is None)
        assert_array_equal(array, wanted)
    assert result.theta.sel(y="c", x=1.0, parameter="tau") == expected.theta[2, 2, 1]
    assert_array_equal(result.params["a"].well, np.arange(5))
    assert_array_equal(result.predict(cube.time[:4]).time, T[:4])
    assert result.to_frame().loc[("c", 1.0), "tau"] == expected.theta[2, 2, 1]


def test_every_way_to_name_the_rows_agrees():
    expected = momfit.fit_many(MODEL, T, Y, method="nls").theta
    dataset = xr.Dataset({"signal": CUBE, "big": np.exp(CUBE), "unused": ("other", [1, 2])})
    for model, arguments in [
        (MODEL, {"y": CUBE, "dim": "time"}),
        (MODEL, {"x": T, "y": CUBE, "dim": "time"}),
        (MODEL, {"x": T, "y": CUBE.transpose(..., "time")}),
        (MODEL, {"x": "time", "y": CUBE}),
        (MODEL, {"x": CUBE.time[::-1], "y": CUBE}),
        (MODEL, {"x": CUBE.time.broadcast_like(CUBE).T, "y": CUBE, "dim": "time"}),
        ("a*exp(-time/tau)", {"y": CUBE}),
        ("signal ~ a*exp(-time/tau)", {"data": dataset}),
        ("log(big) ~ a*exp(-time/tau)", {"data": dataset.chunk({"y": 2})}),
        (lambda x, a, tau: a * np.exp(-x / tau), {"x": CUBE.time, "y": CUBE.chunk({"x": 2})}),
    ]:
        theta = momfit.fit_many(model, **arguments, method="nls").theta
        assert theta.dims == ("y", "x", "parameter")
        assert_allclose(theta, expected, rtol=1e-6)


@pytest.mark.parametrize("chunks", [None, {"y": 2, "x": 2}])
def test_values_for_each_series_are_aligned_by_name(chunks):
    cube = CUBE if chunks is None else CUBE.chunk(chunks)
    heights = xr.DataArray(np.linspace(2.9, 3.1, 5), {"y": CUBE.y})
    sigma = 1 + cube.time * cube.x
    first = momfit.fit_many(MODEL, y=cube, dim="time", method="nls")
    result = momfit.fit_many(
        MODEL, y=cube, dim="time", method="nls", sigma=sigma, fixed={"a": heights[::-1]},
        start={"tau": first.params["tau"]}, bounds={"tau": [0.1, 10 + cube.x]},
    )  # fmt: skip
    expected = momfit.fit_many(
        MODEL, T, Y, method="nls", sigma=sigma.T.values, fixed={"a": heights.values[:, None]}
    )
    assert_allclose(result.theta, expected.theta, rtol=1e-5)
    again = momfit.fit_many(MODEL, y=cube, dim="time", method="nls", start=first.theta)
    assert_allclose(again.theta, first.theta, rtol=1e-5)


@pytest.mark.parametrize("dim", ["x", None])
def test_a_pandas_series_is_aligned_too(dim):
    heights = pd.Series(np.arange(2.0, 8), CUBE["x"].values).rename_axis(dim)
    fits = momfit.fit_many(MODEL, CUBE["time"], CUBE, fixed={"a": heights[::-1]}, method="nls")
    assert_array_equal(fits.params["a"].sel(y="c"), heights)


@pytest.mark.parametrize("mapping", [dict, frozendict, ChainMap])
def test_arrays_in_any_mapping_are_aligned(mapping):
    speeds = xr.DataArray([1.0, 2.0], {"well": ["a", "b"]})
    x = speeds * CUBE["time"]
    data = mapping({"x": x[::-1], "y": 3 * np.exp(-x / 2)})
    fits = momfit.fit_many(f"y ~ {MODEL}", data=data, method="nls")
    assert_allclose(fits.params["tau"].sel(well=["a", "b"]), 2)


def test_an_array_of_starts_and_a_generator_follow_the_blocks():
    start = np.stack([TAU * 0 + 3, TAU], axis=-1)
    method = momfit.MOM(partition="random")
    lazy, expected = (
        momfit.fit_many(MODEL, T, y, method=method, start=start, rng=np.random.default_rng(5))
        for y in (da.from_array(Y, (2, 2, 40)), Y)
    )
    assert_array_equal(lazy.theta.compute(), expected.theta)


def test_several_variables():
    x = np.stack([T, np.sin(T)])
    y = Y[3, :5]

    def model(x, a, b, c):
        return a * np.exp(b * x[0]) + c * x[1]

    lazy, expected = (momfit.fit_many(model, x, v, method="nls") for v in (da.from_array(y, 2), y))
    assert_array_equal(lazy.theta.compute(), expected.theta)


def test_each_block_is_fitted_once(monkeypatch):
    result = momfit.fit_many(MODEL, y=CUBE.chunk({"y": 2, "x": 3}), dim="time", method="nls")
    calls = []
    monkeypatch.setattr(
        batch, "fit_many", lambda *a, **k: calls.append(1) or momfit.fit_many(*a, **k)
    )
    for ask in (
        lambda: dask.compute(*members(result)),
        lambda: result.to_dataset().compute(),
        lambda: [result.compute().params["a"].values],
        lambda: [array.compute() for array in members(result.persist())],
    ):
        calls.clear()
        ask()
        assert len(calls) == 6


def test_compute_leaves_nothing_lazy():
    result = momfit.fit_many(MODEL, T, da.from_array(Y, (2, 4, 40)), method="nls").compute()
    expected = members(momfit.fit_many(MODEL, T, Y, method="nls"))
    for values, wanted in zip(members(result), expected, strict=True):
        assert type(values) is np.ndarray
        assert_array_equal(values, wanted)


def test_summary_and_plain_data():
    expected = momfit.fit_many(MODEL, T, Y[3], method="nls")
    lazy = momfit.fit_many(MODEL, T, da.from_array(Y[3], (2, 40)), method="nls")
    assert (lazy.summary(), lazy.to_dict()) == (expected.summary(), expected.to_dict())
    labelled = momfit.fit_many(MODEL, T, CUBE[:, :, 3].T, method="nls")
    assert labelled.to_dict()["labels"] == list("abcde")
    bare = momfit.fit_many(MODEL, T, xr.DataArray(Y[3]), method="nls")
    assert bare.summary() == expected.summary()


def test_one_series():
    result = momfit.fit_many(MODEL, y=CUBE[:, 3, 3].chunk(), dim="time", method="nls")
    assert_allclose(result.theta, momfit.fit(MODEL, T, Y[3, 3], method="nls").theta, rtol=1e-6)
    assert len(result.to_frame()) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"x": T, "y": CUBE, "dim": "t"}, "Pass one of them as dim"),
        ({"x": T, "y": dask.delayed(Y)}, "Pass a Dask array"),
        ({"y": xr.DataArray(Y)}, "Pass x"),
        ({"x": T, "y": Y, "dim": "time"}, "not a DataArray"),
        ({"x": CUBE.time.assign_coords(time=T + 1), "y": CUBE}, "different labels"),
        ({"x": CUBE.time, "y": CUBE, "sigma": xr.DataArray([1, 2], dims="z")}, "dimension 'z'"),
        ({"x": T, "y": CUBE.to_dataset(name="v")}, "y is a Dataset"),
        ({"x": T[:-1], "y": da.from_array(Y)}, "lengths must match"),
        ({"x": T, "y": da.from_array(Y), "start": {"b": 1}}, "not a parameter"),
        ({"x": T, "y": da.from_array(Y), "start": {"a": np.ones(4)}}, "one value for each"),
        ({"x": T, "y": da.from_array(Y), "progress": True}, "ProgressBar"),
        ({"data": dd.from_pandas(pd.DataFrame({"x": T, "y": T})), "by": "x"}, "map_partitions"),
        ({"data": dd.from_pandas(pd.DataFrame({"x": T, "y": T}))}, "to_dask_array"),
    ],
)
def test_bad_calls_fail_at_once(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        momfit.fit_many(MODEL, **arguments, method="nls")
