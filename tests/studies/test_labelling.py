import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

from momfit import simulate

X = np.linspace(0, 6, 150)
WAVE = "a*sin(w*x + p)"
TWO_DECAYS = "a*exp(-k*x) + b*exp(-m*x)"


def wave_in_a_loop(x, a, w, p):
    return np.array([a * math.sin(w * value + p) for value in x])


@pytest.mark.parametrize("method", ["nls", "mom", "mm"])
@pytest.mark.parametrize(
    ("model", "truth", "start"),
    [
        (TWO_DECAYS, [1, 5, 2, 0.5], None),
        (TWO_DECAYS, [2, 0.5, 1, 5], None),
        (WAVE, [2, 3, 7], None),
        (WAVE, [-2, 3, 1], None),
        (WAVE, [2, 3, 1], [-2, -3, -1 + 4 * math.pi]),
        (WAVE, [2, 3, math.pi], None),
        ("a*cos(2*pi*(x - peak)/1.5) + c", [2, 2000.3, 1], {"peak": 0.8}),
        ("a*sin(2*x + degrees*pi/180)", [2, 400], {"degrees": 40}),
        ("ka/v/(ka - ke)*(exp(-ke*x) - exp(-ka*x))", [0.4, 0.2, 2], None),
        ("damped_sine", [2, 0.1, 0.5, math.pi, 1], "truth"),
        ("gaussian", [3, 2, -0.5, 1], "truth"),
        ("logistic4", [5, 1, 3, 0.5], None),
    ],
)
def test_the_same_curve_under_other_labels_is_no_error(model, truth, start, method):
    table = simulate(model, truth, X, method=method, noise=0.0005, start=start, replications=30)
    assert (table["failed"] == 0).all()
    assert (table["mse"] < 0.01).all()
    assert (table["coverage"] > 0.75).all()
    assert (table["size"] < 0.25).all()


@pytest.mark.parametrize("model", [WAVE, wave_in_a_loop])
def test_a_start_some_periods_away_changes_no_measure(model):
    options = {"method": "nls", "noise": 0.3, "hypotheses": {"p": 1.1}, "replications": 20}
    near = simulate(model, [2, 3, 1], X, **options)
    far = simulate(model, [2, 3, 1], X, start=[-2, 3, 1 + 3 * math.pi], **options)
    for measure in ("bias", "mse", "size", "power", "coverage"):
        assert_allclose(far[measure], near[measure], rtol=1e-3)


def test_a_switch_may_carry_the_phase():
    design = {"x": X, "treated": np.arange(150) % 2}
    table = simulate(
        "a*sin(3*x + lag*treated)", [2, 1], design, method="nls", noise=0.01,
        start=[2, 1 + 2 * math.pi], replications=10,
    )  # fmt: skip
    assert (table["mse"] < 1e-4).all()


def test_an_aliased_frequency_is_an_error():
    table = simulate(
        WAVE, [2, 1 + 2 * math.pi, 0.5], np.arange(40), method="nls", noise=0.01, start=None,
        replications=10,
    )  # fmt: skip
    assert_allclose(table.where(parameter="w")["bias"], -2 * math.pi, rtol=1e-3)
