"""A long series is gone through in blocks: with the results of one pass, and in little memory."""

import tracemalloc

import numpy as np
import pytest

import momfit
from momfit import EL, ERM, GMM, MOM
from momfit._estimators import mom_losses
from momfit._solvers import pieces

LOSSES = ["huber", "absolute", "poisson", "binomial"]
METHODS = [ERM(), EL(), GMM(), *map(ERM, LOSSES), *(MOM(loss=loss) for loss in LOSSES)]


def data(n, method):
    rng, x = np.random.default_rng(0), np.linspace(0, 5, n)
    mean = 0.6 * np.exp(-0.7 * x) + 0.2
    is_count = getattr(method, "loss", None) in LOSSES[2:]
    return x, 1.0 * (rng.random(n) < mean) if is_count else mean + 0.1 * rng.standard_t(3, n)


def fit(x, y, method, **options):
    return momfit.fit("a*exp(-b*x) + c", x, y, method=method, start=[0.5, 0.5, 0.3], **options)


def members(result):
    band = result.predict([1.0], interval="prediction", sigma=1)
    own = [getattr(result, name, 0) for name in ("sandwich_cov", "aic")]
    return [result.theta, result.cov, result.scale, result.mae, result.outliers, band.high, *own]


@pytest.mark.parametrize("method", [*METHODS, GMM(["1", "x", "x**2", "x**3"])], ids=repr)
def test_blocks_change_no_result(method, monkeypatch):
    x, y = data(110_000, method)
    options = {"sigma": np.resize([1, 0.5], len(x)), "fixed": {"c": 0.2}}
    found = members(fit(x, y, method, **options))
    monkeypatch.setattr(pieces, "BLOCK_ROWS", 10**9)
    monkeypatch.setattr(mom_losses, "_LONGEST_STORED", 10**9)
    for value, whole in zip(found, members(fit(x, y, method, **options)), strict=True):
        np.testing.assert_allclose(value, whole, rtol=1e-6)


@pytest.mark.parametrize("method", METHODS, ids=repr)
def test_extra_memory_stays_within_one_and_a_half_times_the_data(method):
    members(fit(*data(2000, method), method))
    x, y = data(1_000_000, method)
    tracemalloc.start()
    try:
        members(fit(x, y, method))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 1.5 * (x.nbytes + y.nbytes)
