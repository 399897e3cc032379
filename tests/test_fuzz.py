"""Random and damaged input. These say most under .ci/sanitize, with MOMFIT_FUZZ_ROUNDS raised."""

import contextlib
import io
import os
import pickle
import warnings

import numpy as np
import pytest
from curves import CURVES, DECAY
from random_expressions import N_COLUMNS, N_PARAMETERS, random_formula, run_program

import momfit
from momfit._expressions import column, compile_program, gradient, parameter, parse
from momfit._kernels.machine import Tape
from momfit._kernels.rows import rectangular

every_round = pytest.mark.parametrize("round_", range(int(os.environ.get("MOMFIT_FUZZ_ROUNDS", 1))))

# Around a pack, a lane's limit, a block, and the sizes at which the estimators change their ways.
LENGTHS = [0, 1, 2, 3, 5, 7, 8, 9, 15, 16, 17, 31, 63, 64, 65, 99, 100, 129, 321, 513, 900, 1025]
WILD = [0.0, -1.0, 5e-324, 1e-300, 1e20, 1e154, 1e300, -1.7e308]


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def check_formula(text):
    """Whether the text is a formula. If so, the machine must run it as NumPy runs its program."""
    try:
        model = parse(text).model
    except ValueError as error:
        message = str(error)
    else:
        leaves = {
            name: column(i % N_COLUMNS) if "x" in name else parameter(i % N_PARAMETERS)
            for i, name in enumerate(model.names)
        }
        node = model.build(leaves)
        program = compile_program([node, *gradient(node, N_PARAMETERS)], N_PARAMETERS, N_COLUMNS)
        columns = np.linspace([0.51, 1.93], [1.87, 0.62], 11).T.copy()
        parameters = np.array([0.83, 1.21, 1.57])
        actual = Tape(program).evaluate(rectangular(tuple(columns), 1, 11), parameters)
        expected = run_program(program, parameters, columns)
        # Rounding grows with a value's sensitivity, which a slightly different point shows.
        nearby = run_program(program, parameters * (1 + 1e-12), columns * (1 - 1e-12))
        with np.errstate(all="ignore"):
            is_stable = np.isclose(nearby, expected, rtol=1e-8, atol=0) & (np.abs(expected) < 1e6)
        np.testing.assert_allclose(
            actual[is_stable], expected[is_stable], rtol=1e-6, atol=1e-6, err_msg=text
        )
        return True
    assert len(message) < 300
    return False


@every_round
def test_damaged_formulas_are_refused_or_run(round_):
    rng = np.random.default_rng([0, round_])
    pieces = [*"()+-*/^~,.<=`'\0 019xpe", "**", "exp(", "where(", "1e999", "0", "\u00b2", ""]
    n_accepted = 0
    for _ in range(400):
        text = random_formula(rng, depth=3)
        for _ in range(rng.integers(1, 3)):
            at = rng.integers(len(text) + 1)
            text = text[:at] + pick(rng, *pieces) + text[at + rng.integers(2) :]
        n_accepted += check_formula(text)
    assert 20 < n_accepted < 380


def random_method(rng, length):
    if rng.random() < 0.45:
        return momfit.MOM(
            groups=pick(rng, None, None, 1, 3, 8, 9, 65, rng.integers(0, 5, length)),
            debias=pick(rng, True, True, False),
            partition=pick(rng, "stratified", "stratified", "random", "contiguous"),
            median=pick(rng, "coordinate", "whitened"),
            loss=pick(rng, *["squared"] * 8, "huber", "absolute", "poisson"),
        )
    instruments = pick(rng, None, ["1", "x", "x^2", "sin(x)", "cos(x)"])
    return pick(
        rng, "nls", "nls", "mm", "mm", momfit.MM(noise="constant"), momfit.MOM(zeta=0.3),
        momfit.EL(instruments=instruments), momfit.GMM(instruments=instruments),
        momfit.ERM(loss=pick(rng, "huber", "absolute", "poisson", "binomial")),
    )  # fmt: skip


def random_model(rng):
    """A model, its function of x, and its true parameters by name."""
    if rng.random() < 0.3:
        k = pick(rng, 1, 5, 6, 9, 13)
        formula = " + ".join(f"c{i}*cos({i + 1}*x)" for i in range(k))
        truth = {f"c{i}": 1.0 for i in range(k)}
        return formula, lambda x: sum(np.cos((i + 1) * x) for i in range(k)), truth
    if rng.random() < 0.15:
        truth = dict(zip("abc", DECAY.truth, strict=True))
        return cannot_be_traced, lambda x: DECAY.function(x, *DECAY.truth), truth
    curve = pick(rng, *CURVES.values())
    names = [name for name in parse(curve.formula).model.names if name != "x"]
    truth = dict(zip(names, curve.truth, strict=True))
    return curve.formula, lambda x: curve.function(x, **truth), truth


def cannot_be_traced(x, a, b, c):
    with np.errstate(all="ignore"):
        return a * np.exp(-b * np.asarray(x)) + c


def random_call(rng):
    """The function, and its arguments."""
    model, function, truth = random_model(rng)
    length = pick(rng, *LENGTHS)
    shape = (*pick(rng, (), (), (), (0,), (1,), (3,), (9,) if length < 200 else (2,)), length)
    x = rng.uniform(0.1, 6, pick(rng, shape, length))
    x = pick(rng, x, x, np.sort(x), np.sort(x), np.ceil(np.sort(x)), np.ones_like(x))
    y = function(x) + pick(rng, 0, 0.1, 0.1, 5) * rng.standard_t(2, shape)
    y = pick(rng, y, y, y, y, np.abs(y).round(), 1.0 * (y > 2), np.zeros(shape))
    y *= pick(rng, *[1] * 12, 1e-200, 1e200)
    y[rng.random(shape) < pick(rng, 0, 0, 0.02, 0.4)] = pick(rng, *WILD)
    y[rng.random(shape) < pick(rng, 0, 0, 0.02, rng.uniform(0, 1.2, (*shape[:-1], 1)))] = np.nan
    x[rng.random(x.shape) < pick(rng, *[0] * 6, 0.05)] = pick(rng, np.nan, *WILD)

    first, *_, last = *truth, [*truth][-1]
    start = {name: value * pick(rng, 1, 1.1, 1.1, 1.1, 0, -30) for name, value in truth.items()}
    options = {"x": x, "y": y, "method": random_method(rng, length), "workers": pick(rng, 1, 1, 3)}
    options["start"] = pick(rng, start, start, start, None)
    options["sigma"] = pick(rng, None, None, None, 10 ** rng.uniform(-2, 2, length))
    if rng.random() < 0.25:
        options["bounds"] = {first: (start[first] - pick(rng, 0, 1), start[first] + 0.01)}
    if rng.random() < 0.15 and last != first:
        options["fixed"] = {last: start.pop(last)}
    return momfit.fit_many if len(shape) > 1 else momfit.fit, {"model": model, **options}


def uses_of(result):
    null = dict.fromkeys(result.names, 1.0)
    return [
        lambda: (result.stderr, result.scale, result.rss, result.status),
        lambda: result.conf_int(),
        lambda: result.test(null),
        lambda: result.test({result.names[0]: 1.0}),
        lambda: result.predict([0.5, 2.0], interval="prediction"),
        lambda: result.to_dict(),
        lambda: isinstance(result, momfit.Result) and (result.outliers, str(result.summary())),
    ]


def attempt(call):
    """The value, or None after a refusal that the library itself worded."""
    try:
        return call()
    except (ValueError, TypeError, momfit.FitError) as error:
        # NumPy's and Python's own messages are no sentences, and a kernel's mean a fault above it.
        if not str(error).endswith((".", "?")) or "kernel" in str(error) or len(str(error)) > 600:
            raise
        return None


def check_call(seed):
    """Whether a random call gave a result. Any warning but a FitWarning is an error."""
    function, arguments = random_call(np.random.default_rng([1, seed]))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", momfit.FitWarning)
        result = attempt(lambda: function(**arguments))
        if result is None:
            return False
        assert np.isfinite(result.theta[np.asarray(result.status) == "converged"]).all()
        for use in uses_of(result):
            attempt(use)
    return True


@every_round
def test_random_calls_give_a_result_or_a_clear_refusal(round_):
    assert sum(check_call(seed) for seed in range(60 * round_, 60 * round_ + 60)) > 15


@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(486, id="MM's widest cutoff overflows"),
        pytest.param(922, id="a joint MOM test of counts that were all refused"),
        pytest.param(106438, id="the absolute loss on groups of fewer than k rows"),
        pytest.param(205557, id="a joint MOM test of labelled groups with too few rows"),
    ],
)
def test_rare_calls_give_a_result(seed):
    assert check_call(seed)


def damaged(value, rng):
    if isinstance(value, bytes):
        return pick(rng, value[1:], value + b"\1", bytes(not flag for flag in value))
    if isinstance(value, int):
        return pick(rng, -1, 0, value - 1, value + 1, 2 * value + 50, 2**62)
    if isinstance(value, float):
        return pick(rng, np.nan, np.inf, *WILD)
    value = np.atleast_1d(value)
    with np.errstate(all="ignore"):
        return pick(
            rng, value[:-1], value[..., :-1].copy(), value[..., :0], value[::-1], value.ravel(),
            np.repeat(value, 2, axis=-1), value.astype(np.int8), value * 3, value + 1,
            -1 * value, value * np.nan, None,
        )  # fmt: skip


def damaged_copy(result, rng):
    """By way of a pickle in which one number, string of flags or array has been changed."""
    parts, file = [], io.BytesIO()

    def set_aside(value):
        if type(value) not in (int, float, bytes, np.ndarray):
            return None
        parts.append(value)
        return str(len(parts) - 1)

    type("Pickler", (pickle.Pickler,), {"persistent_id": staticmethod(set_aside)})(file).dump(
        result
    )
    kind = pick(rng, int, int, float, bytes, np.ndarray, np.ndarray, np.ndarray)
    at = pick(rng, *[i for i, part in enumerate(parts) if type(part) is kind])
    parts[at] = damaged(parts[at], rng)
    restore = staticmethod(lambda index: parts[int(index)])
    reader = type("Unpickler", (pickle.Unpickler,), {"persistent_load": restore})
    return reader(io.BytesIO(file.getvalue())).load()


@every_round
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("method", ["nls", "mom", "mm", "gmm", momfit.ERM(loss="huber")])
def test_a_damaged_pickle_can_raise_but_not_crash(method, round_):
    rng = np.random.default_rng([2, round_])
    x, y = DECAY.draw((2, 70))
    y[1, :9] = np.nan
    options = {"method": method, "start": DECAY.start, "bounds": {"a": (0, 9)}}
    results = [momfit.fit(DECAY.formula, x, y[0], **options)]
    results.append(momfit.fit_many(DECAY.formula, x, y, **options))
    n_answers = 0
    for trial in range(20):
        with contextlib.suppress(Exception):
            for use in uses_of(damaged_copy(results[trial % 2], rng)):
                with contextlib.suppress(Exception):
                    use()
                    n_answers += 1
    assert 0 < n_answers < 20 * 7
