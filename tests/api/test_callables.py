import functools
import math
import pickle
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize

import momfit

X = np.linspace(0.1, 2, 120)
Z = np.cos(7 * X)
Y = 2 * np.exp(-X) + 0.02 * np.random.default_rng(0).normal(size=120)
START = [1.5, -0.8]


def decay(x, a, b):
    return a * np.exp(b * x)


def opaque(x, a, b):
    return decay(np.asarray(x), a, b)


def centred(x, a, b):
    return decay(x - x.mean(), a, b)


def nls(model, x=X, y=Y, start=START, **options):
    return momfit.fit(model, x, y, method="nls", start=start, **options)


def scipys(model, x=X, y=Y, start=START):
    return optimize.curve_fit(model, x, y, start, ftol=1e-14, xtol=1e-14)[0]


@pytest.mark.parametrize("method", ["nls", "mom", momfit.MOM(debias=False), "mm", "el", "gmm"])
@pytest.mark.parametrize("options", [{}, {"sigma": 1 + X}, {"fixed": {"a": 1.99}}])
def test_both_paths_agree(method, options):
    traced, called = (
        momfit.fit(f, X, Y, method=method, start=START, **options) for f in (decay, opaque)
    )
    assert (traced.path, called.path) == ("compiled", "scipy")
    assert_allclose(called.theta, traced.theta, rtol=1e-4)
    assert_allclose(called.cov, traced.cov, rtol=1e-2)
    assert_allclose(called.predict([0, 3]), traced.predict([0, 3]), rtol=1e-3)


@pytest.mark.parametrize(
    "model", [decay, opaque, lambda x, a, b: a * np.array([math.exp(b * v) for v in x])]
)
def test_no_start(model):
    assert_allclose(nls(model, 1e4 * X, start=None).theta, scipys(decay) / [1, 1e4], rtol=1e-6)


@pytest.mark.parametrize("model", [decay, opaque])
def test_a_global_is_read_at_each_fit_and_results_keep_theirs(model):
    shift = 0.0

    def shifted(x, a, b):
        return model(x - shift, a, b)

    results = []
    for value in (0.0, 0.5):
        shift = value
        results.append(nls(shifted))
        assert_allclose(results[-1].theta, scipys(shifted), rtol=1e-7)
    theta, cov = optimize.curve_fit(decay, X, Y, START)
    assert_allclose(results[0].fitted, decay(X, *theta), rtol=1e-6)
    assert_allclose(results[0].cov, cov, rtol=1e-4)
    if model is opaque:
        with pytest.raises(ValueError, match="no longer gives the curve"):
            results[0].predict(X)


@pytest.mark.parametrize("method", ["nls", "mom", momfit.MOM(debias=False), "mm"])
@pytest.mark.parametrize("gap", [None, "x", "y"])
def test_a_function_that_mixes_rows_stays_one_model(method, gap):
    x, y = X.copy(), Y.copy()
    if gap:
        {"x": x, "y": y}[gap][:20] = np.nan
    mixed = momfit.fit(centred, x, y, method=method, start=[0.7, -1])
    plain = momfit.fit(decay, x - np.nanmean(x), y, method=method, start=[0.7, -1])
    assert mixed.n_dropped == plain.n_dropped == (20 if gap else 0)
    assert_allclose(mixed.theta, plain.theta, rtol=1e-4)


def test_a_function_that_mixes_rows_only_near_the_answer():
    def sly(x, a, b):
        return decay(x - (x.mean() if a < 1 else X.mean()), a, b)

    method = momfit.MOM(debias=False)
    found = momfit.fit(sly, X, Y, method=method, start=START)
    assert_allclose(found.theta, momfit.fit(centred, X, Y, method=method, start=START).theta, 1e-6)


@pytest.mark.parametrize("method", ["nls", "mom"])
def test_a_function_with_rows_of_its_own(method):
    x, y = np.where(np.arange(120) == 5, np.nan, X), Y + Z
    own = momfit.fit(lambda x, a, b: decay(x, a, b) + Z, x, y, method=method, start=START)
    assert_allclose(own.theta, momfit.fit(decay, x, Y, method=method, start=START).theta, 1e-5)


def _forms():
    pandas, polars = pytest.importorskip("pandas"), pytest.importorskip("polars")
    table = {"y": Y, "unused": np.where(X < 1, np.nan, 0), "t": X, "z": Z}
    return [
        (np.array([X, Z]), lambda x: (x[0], x[1])),
        ((X, Z), lambda x: x),
        (table, lambda x: (x["t"], x["z"])),
        (pandas.DataFrame(table, index=np.arange(120)[::-1]), lambda x: (x.t, x["z"])),
        (polars.DataFrame(table), lambda x: (x["t"], x["z"])),
    ]


@pytest.mark.parametrize("method", ["nls", "mom"])
@pytest.mark.parametrize(("convert", "path"), [(lambda v: v, "compiled"), (np.asarray, "scipy")])
def test_forms_of_x(method, convert, path):
    options = {"method": method, "start": [*START, 1]}
    expected = momfit.fit("a*exp(b*t) + c*z", {"t": X, "z": Z}, Y + Z, **options)
    for x, split in _forms():

        def model(x, a, b, c, split=split):
            t, z = map(convert, split(x))
            return decay(t, a, b) + c * z

        result = momfit.fit(model, x, Y + Z, **options)
        assert (result.path, result.nobs) == (path, 120)
        assert_allclose(result.theta, expected.theta, rtol=1e-5)
        assert_allclose(result.predict(x), expected.fitted, atol=1e-4)


def test_x_arrives_as_given():
    pandas = pytest.importorskip("pandas")
    dates = np.datetime64("2020-01-01") + np.arange(120).astype("m8[D]")
    days = np.arange(120)
    for x, read in [
        (SimpleNamespace(t=X), lambda x: x.t),
        (pandas.Series(X), lambda x: x.to_numpy()),
        (days.astype(np.int8), lambda x: X[x]),
        ((X, days), lambda x: x[0][x[1]]),
        (dates, lambda x: X[(x - dates[0]).astype(int)]),
    ]:
        result = nls(lambda x, a, b, read=read: decay(read(x), a, b), x)
        assert_allclose(result.theta, scipys(decay), rtol=1e-7)
        assert_allclose(result.predict(x), result.fitted)


def test_dates_that_the_function_cannot_use():
    dates = np.datetime64("2020-01-01") + np.arange(120).astype("m8[D]")
    for model, x in (decay, dates), (lambda d, a, b: decay(d["t"], a, b), {"t": dates}):
        with pytest.raises(TypeError, match="elapsed time"):
            nls(model, x)


def test_rows_keep_their_places_around_a_missing_x():
    def stepped(x, a, b):
        return decay(x, a, b) + (np.arange(len(x)) >= 60)

    x = np.where(np.arange(120) == 5, np.nan, 1e4 * X)
    found = nls(stepped, x, Y + (np.arange(120) >= 60), start=None)
    assert_allclose(found.theta, nls(decay, x, start=[2, -1e-4]).theta, rtol=1e-6)


def test_integers_neither_overflow_nor_truncate():
    def model(x, a):
        out = np.zeros_like(x)
        out[:] = a * x**2
        return out

    x = np.arange(120, dtype=np.int8)
    assert_allclose(nls(model, x, 0.25 * np.arange(120) ** 2, [1]).theta, [0.25])


def test_x_cannot_be_spoilt():
    def spoils(x, a, b):
        x *= b
        return a * np.exp(x)

    x = X.copy()
    assert_allclose(nls(spoils, x).theta, scipys(decay), rtol=1e-7)
    assert_array_equal(x, X)


@pytest.mark.parametrize("start", [START, None])
@pytest.mark.parametrize("kind", [KeyError, ValueError, ZeroDivisionError])
def test_exceptions_pass_through(kind, start):
    error = kind("mine")

    def fails(x, a, b):
        raise error

    with pytest.raises(kind) as caught:
        nls(fails, start=start)
    assert caught.value is error


@pytest.mark.parametrize(
    ("result", "message"), [(None, "None"), (X[:5], r"shape \(5,\)"), (X * 1j, "complex")]
)
def test_bad_results(result, message):
    with pytest.raises((TypeError, ValueError), match=message):
        nls(lambda x, a, b: result)


def test_a_memoising_function_is_left_with_real_values():
    class Model:
        logs = None

        def __call__(self, x, a, b):
            if self.logs is None:
                self.logs, self.x = np.log(x), x
            return a * np.exp(b * np.exp(self.logs))

    model = Model()
    for _ in range(2):
        assert_allclose(nls(model).theta, scipys(decay), rtol=1e-7)
    assert_allclose(model(X, 2, -1), decay(X, 2, -1))
    assert_array_equal(1 + model.x[:3], 1 + X[:3])


class Holder:
    def method(self, x, a, b):
        return decay(x, a, b)

    __call__ = method

    def annotated(self, x: OnlyForTypeCheckers, a, b):  # noqa: F821
        return decay(x, a, b)


@pytest.mark.parametrize(
    ("model", "start", "names"),
    [
        (Holder().method, START, ("a", "b")),
        (Holder(), None, ("a", "b")),
        (Holder().annotated, START, ("a", "b")),
        (functools.partial(lambda x, a, b, c: decay(x, a, b) + c, c=0), None, ("a", "b")),
        (functools.wraps(decay)(lambda *args: decay(*args)), None, ("a", "b")),
        (lambda x, *p: decay(x, *p), START, ("p0", "p1")),
        (lambda x, a, *rest: decay(x, a, *rest), {"a": 1, "k": -1}, ("a", "k")),
        (lambda x, a, b, c=0: decay(x, a, b) + c, START, ("a", "b")),
        (lambda x, a=1, b=1, *, c=0: decay(x, a, b) + c, None, ("a", "b")),
    ],
)
def test_names(model, start, names):
    result = nls(model, start=start)
    assert result.names == names
    assert_allclose(result.theta, scipys(decay), rtol=1e-6)


def test_uncounted_parameters():
    with pytest.raises(ValueError, match="how many parameters"):
        nls(lambda x, *p: x, start=None)


@pytest.mark.parametrize("method", ["nls", "mom", "mm"])
def test_pickling(method):
    named, nameless = (
        momfit.fit(f, X, Y, method=method, start=START)
        for f in (opaque, lambda x, a, b: opaque(x, a, b))
    )
    assert_allclose(pickle.loads(pickle.dumps(named)).predict(1.0), named.predict(1.0))
    copy = pickle.loads(pickle.dumps(nameless))
    assert_allclose(copy.cov, named.cov)
    assert_allclose(copy.residuals, named.residuals)
    with pytest.raises(ValueError, match="could not be pickled"):
        copy.predict(X)


@pytest.mark.parametrize("method", ["nls", "mom"])
@pytest.mark.parametrize("layout", ["shared", "own", "by"])
def test_batches(method, layout):
    x = np.array([X, X if layout == "shared" else 2 * X, X])
    y = np.array([Y, 3 * Y, np.full(120, np.nan)])
    y[1, :9] = np.nan
    options = {"method": method, "start": [0.7, -0.8]}
    if layout == "by":
        data = {"t": x.T.ravel(), "y": y.T.ravel(), "s": np.tile([0, 1, 2], 120)}
        batch = momfit.fit_many(lambda d, a, b: centred(d["t"], a, b), data=data, by="s", **options)
    else:
        batch = momfit.fit_many(centred, X if layout == "shared" else x, y, workers=2, **options)
    assert batch.status.tolist() == ["converged", "converged", "too_few_rows"]
    for i in range(2):
        single = momfit.fit(centred, x[i], y[i], **options)
        assert_allclose(batch.theta[i], single.theta, rtol=1e-12)
        assert_allclose(batch.cov[i], single.cov, rtol=1e-9)
