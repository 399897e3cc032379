import json
import pickle

import numpy as np
import pytest
from curves import GROWTH, POWER
from scipy import stats

import momfit

every_method = pytest.mark.parametrize("method", ["nls", "mom", "mm", "el", "erm"])


@every_method
def test_a_result_pickles_and_owns_its_data(method):
    x, y = POWER.draw(100)
    sigma, start = 1 + x, POWER.start
    options = {"method": method, "sigma": sigma, "start": start}
    expected = momfit.fit(POWER.formula, x, y, **options).to_dict()
    r = momfit.fit(POWER.formula, x, y, **options)
    for values in (x, y, sigma, start, r.theta):
        values[:] = 7
    assert pickle.loads(pickle.dumps(r)).to_dict() == r.to_dict() == expected
    assert json.loads(json.dumps(expected))["params"] == r.params


@every_method
def test_inputs_are_never_changed(method):
    arrays = [*GROWTH.draw(100), np.ones(100), GROWTH.start]
    copies = [values.copy() for values in arrays]
    r = momfit.fit(GROWTH.formula, *arrays[:2], method=method, sigma=arrays[2], start=arrays[3])
    r.to_dict(), r.conf_int()
    for values, copy in zip(arrays, copies, strict=True):
        np.testing.assert_array_equal(values, copy)


def test_a_straight_line_has_the_textbook_inference():
    x, y = GROWTH.draw(20)
    r = momfit.fit("a + b*x", x, y, method="nls")
    line = stats.linregress(x, y)
    t = stats.t.ppf(0.95, 18)
    assert r.stderr == pytest.approx({"a": line.intercept_stderr, "b": line.stderr})
    assert r.conf_int(0.9)["b"] == pytest.approx(line.slope + np.array([-t, t]) * line.stderr)
    assert r.test({"b": 0}).pvalue == pytest.approx(line.pvalue)
    assert r.mae == pytest.approx(np.abs(y - line.intercept - line.slope * x).mean())

    new = np.array([-1.0, 1.0])
    leverage = 1 / 20 + (new - x.mean()) ** 2 / (20 * x.var())
    for interval, variance in (("confidence", leverage), ("prediction", 1 + leverage)):
        band = r.predict({"x": new}, interval=interval, confidence_level=0.9)
        np.testing.assert_allclose(band.high - band.fit, t * r.scale * np.sqrt(variance))
        np.testing.assert_allclose(band.fit - band.low, t * r.scale * np.sqrt(variance))


def test_a_function_of_the_parameters_equals_the_model_written_in_it():
    x, y = GROWTH.draw(50)
    doubling = momfit.fit(GROWTH.formula, x, y, method="nls").derive("log(2)/b")
    direct = momfit.fit("a*2**(x/d)", x, y, method="nls")
    assert (doubling.estimate, doubling.stderr) == pytest.approx(
        (direct.params["d"], direct.stderr["d"]), rel=1e-5
    )


def test_predict_keeps_the_shape_of_x():
    r = momfit.fit(GROWTH.formula, *GROWTH.draw(20), method="nls")
    for x in (1.5, [1.0, np.nan], np.ones((2, 3)), []):
        expected = GROWTH.function(np.asarray(x), *r.theta)
        np.testing.assert_allclose(r.predict(x), expected, strict=True)


def test_outliers_are_judged_against_each_row_s_sigma():
    x, y = GROWTH.draw(400)
    sigma = np.where(np.arange(400) == 10, 30, 1.0)
    y[[10, 20]] += 2
    r = momfit.fit(GROWTH.formula, x, y, method="mom", sigma=sigma)
    assert r.outliers[[10, 20]].tolist() == [False, True]
    assert r.scale == pytest.approx(0.1, rel=0.15)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda r: r.conf_int(95), "between 0 and 1"),
        (lambda r: r.conf_int(kind="bootstrap"), "kind is 'bootstrap'"),
        (lambda r: r.test({}), "Give a parameter"),
        (lambda r: r.test({"z": 1}), "null names 'z'"),
        (lambda r: r.test({"c": 1}), "is fixed"),
        (lambda r: r.test({"a": -1}), "bounded away"),
        (lambda r: r.test({"a": 1}, calibration="exact"), "calibration is 'exact'"),
        (lambda r: r.predict({"t": [1]}), "no column 'x'"),
        (lambda r: r.predict([1], interval="both"), "interval is 'both'"),
        (lambda r: r.predict([1], interval="prediction"), "Pass sigma"),
        (lambda r: r.derive("a*x"), "only numbers and the parameters"),
        (lambda r: r.group_params, "NLS has no group_params"),
    ],
)
def test_bad_questions_get_clear_errors(call, message):
    x, y = GROWTH.draw(20)
    r = momfit.fit(
        "a*exp(b*x) + c", x, y, method="nls", sigma=1 + x, fixed={"c": 0}, bounds={"a": (0, None)}
    )
    with pytest.raises((ValueError, AttributeError), match=message):
        call(r)


@every_method
def test_a_result_survives_unaligned_buffers_as_a_cluster_sends_them(method):
    r = momfit.fit(POWER.formula, *POWER.draw(100), method=method, bounds={"a": (0, None)})
    buffers = []
    stream = pickle.dumps(r, 5, buffer_callback=buffers.append)
    shifted = [memoryview(bytearray(b"x" + buffer.raw()))[1:] for buffer in buffers]
    copy = pickle.loads(stream, buffers=shifted)
    assert copy.to_dict() == r.to_dict()
    assert copy.test({"a": 2, "b": 0.6}) == r.test({"a": 2, "b": 0.6})


def test_predict_reads_the_column_that_was_fitted_though_another_is_called_x():
    dose = np.arange(1.0, 9)
    table = {"dose": dose, "x": dose[::-1], "response": 2 * dose}
    result = momfit.fit("a*x", x="dose", y="response", data=table, method="nls")
    np.testing.assert_allclose(result.predict(table), 2 * dose)
    np.testing.assert_allclose(result.predict({"x": dose}), 2 * dose)
