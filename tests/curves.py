"""Models with known truths, and tight SciPy solves to compare with."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import optimize


@dataclass(frozen=True)
class Curve:
    formula: str
    function: Callable
    truth: tuple
    span: tuple

    @property
    def start(self):
        return 1.15 * np.array(self.truth)

    def draw(self, shape, noise=0.1, seed=0, random_x=False, tails=None):
        """x and y. The errors are normal, or Student's with `tails` degrees of freedom."""
        rng = np.random.default_rng(seed)
        rows = np.atleast_1d(shape)[-1]
        x = rng.uniform(*self.span, shape) if random_x else np.linspace(*self.span, rows)
        errors = rng.normal(size=shape) if tails is None else rng.standard_t(tails, shape)
        return x, self.function(x, *self.truth) + noise * errors

    def jacobian(self, x, theta):
        """By the complex step."""
        steps = 1e-30j * np.eye(len(theta))
        return np.column_stack([self.function(x, *(theta + s)).imag / 1e-30 for s in steps])

    def scipy_fit(self, x, y, start=None, sigma=1.0, bounds=(-np.inf, np.inf)):
        sigma = np.broadcast_to(sigma, y.shape)
        return optimize.least_squares(
            lambda theta: (self.function(x, *theta) - y) / sigma,
            self.truth if start is None else start,
            lambda theta: self.jacobian(x, theta) / sigma[:, None],
            bounds=bounds, xtol=1e-15, ftol=1e-15, gtol=1e-15,
        ).x  # fmt: skip


GROWTH = Curve("a*exp(b*x)", lambda x, a, b: a * np.exp(b * x), (1.0, 0.8), (0, 2))
DECAY = Curve("a*exp(-b*x) + c", lambda x, a, b, c: a * np.exp(-b * x) + c, (4.0, 0.7, 1.0), (0, 6))
PEAK = Curve(
    "a*exp(-0.5*((x - m)/s)**2) + c",
    lambda x, a, m, s, c: a * np.exp(-0.5 * ((x - m) / s) ** 2) + c,
    (4.0, 5.0, 1.2, 1.0),
    (0, 10),
)
LOGISTIC = Curve(
    "low + (high - low)/(1 + exp((m - x)/s))",
    lambda x, low, high, m, s: low + (high - low) / (1 + np.exp((m - x) / s)),
    (1.0, 5.0, 5.0, 1.0),
    (0, 10),
)
POWER = Curve("a*x**b", lambda x, a, b: a * x**b, (2.0, 0.6), (0.2, 5))
ONE_RATE = Curve("exp(theta*x)", lambda x, theta: np.exp(theta * x), (0.5,), (-1, 0))
CURVES = {"growth": GROWTH, "decay": DECAY, "peak": PEAK, "logistic": LOGISTIC, "power": POWER}


def allowance(rate, replications):
    """Three Monte Carlo standard errors of a rate."""
    return 3 * np.sqrt(rate * (1 - rate) / replications)


def replicates_of(formula, x, truth, noise, count=20):
    """NumPy's values of a formula, with normal errors. `truth` is in order of first appearance."""
    known = {*vars(np), "x"}
    names = dict.fromkeys(n for n in re.findall(r"\b[A-Za-z]\w*", formula) if n not in known)
    curve = eval(formula, dict(vars(np)), dict(zip(names, truth, strict=True), x=x))
    return curve + np.random.default_rng(0).normal(0, noise, (count, len(x)))
