"""What one fit and a batch have in common."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, overload

import numpy as np

from momfit._estimators import Estimate, Method
from momfit._inference import Inference, infer
from momfit._inference.base import Test, lazy
from momfit._inference.derived import derive
from momfit._inputs import Table, as_numbers, brief, is_table
from momfit._inputs.parameters import read_values
from momfit._results.origin import Origin
from momfit._solvers.problem import Problem
from momfit._typing import Floats


@dataclass(frozen=True)
class TestResult[Value]:
    """A test of hypothesised values. `df` counts the restrictions.

    `smallest_pvalue` is the least that this test could have given: with five groups, a MOM test
    cannot go below 0.0625, and so never rejects at 5%.
    """

    __test__ = False  # for pytest, in the tests of those who import it

    statistic: Value
    pvalue: Value
    df: int
    calibration: str
    smallest_pvalue: Value


@dataclass(frozen=True)
class Band:
    """A curve, and a pointwise interval around it."""

    fit: Floats
    low: Floats
    high: Floats


@dataclass(frozen=True)
class Derived[Value]:
    """A function of the parameters, with its standard error and interval by the delta method."""

    estimate: Value
    stderr: Value
    low: Value
    high: Value


class BaseResult[Value]:
    """`Value` is a float for one fit, and an array for a batch."""

    def __init__(
        self, problem: Problem, method: Method, estimate: Estimate, origin: Origin
    ) -> None:
        self._problem = problem
        self._estimate = estimate
        self._origin = origin
        self.method = method

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._problem, self.method, self._estimate, self._origin)

    def _value(self, values: Any) -> Value:
        """Presents one number for each series."""
        raise NotImplementedError

    def _array(self, values: Any) -> Any:
        """Presents one array for each series, as a copy that the caller may change."""
        return np.array(values).reshape((self._origin.shape or ()) + values.shape[1:])

    def _by_name(self, values: Floats) -> dict[str, Value]:
        return {name: self._value(values[:, i]) for i, name in enumerate(self.names)}

    @lazy
    def _inference(self) -> Inference:
        return infer(self._problem, self.method, self._estimate)

    @property
    def names(self) -> tuple[str, ...]:
        """The parameters, in the order of `theta` and `cov`."""
        return self._problem.engine.model.names

    @property
    def path(self) -> str:
        """What ran the model: "compiled", or "scipy" for a function that could not be traced."""
        return self._problem.engine.path

    @property
    def theta(self) -> Floats:
        """The estimates, in the order of `names`."""
        theta: Floats = self._array(self._estimate.theta)
        return theta

    @property
    def params(self) -> dict[str, Value]:
        """The estimates, by name."""
        return self._by_name(self._estimate.theta)

    @property
    def cov(self) -> Floats:
        """The covariance of `theta`: zero for a fixed parameter, infinite if unidentified."""
        cov: Floats = self._array(self._inference.reported(self._inference.cov))
        return cov

    @property
    def stderr(self) -> dict[str, Value]:
        """The standard errors, by name."""
        return self._by_name(self._inference.stderr)

    @property
    def scale(self) -> Value:
        """The standard deviation of a row's noise, as a multiple of its `sigma`."""
        return self._value(self._inference.scale)

    @property
    def rss(self) -> Value:
        """The sum of squared residuals, each divided by its `sigma`."""
        return self._value(self._inference.rss)

    @property
    def mae(self) -> Value:
        """The mean absolute residual, in the units of y."""
        return self._value(self._inference.mae)

    @property
    def group_params(self) -> Floats:
        """MOM's (g, k) group estimates, with NaN where a group had no information."""
        estimates: Floats = self._array(self._own("group_params"))
        return estimates

    @property
    def loglik(self) -> Value:
        """The log-likelihood, for NLS and for the losses of ERM that are likelihoods."""
        return self._value(self._own("loglik"))

    @property
    def aic(self) -> Value:
        """Akaike's criterion. As in R, a scale that was estimated counts as a parameter."""
        return self._value(self._own("aic"))

    @property
    def bic(self) -> Value:
        """The Bayesian information criterion, with parameters counted as for `aic`."""
        return self._value(self._own("bic"))

    @property
    def sandwich_cov(self) -> Floats:
        """A covariance that holds when the noise differs from row to row, for NLS and ERM."""
        cov: Floats = self._array(self._inference.reported(self._own("sandwich_cov")))
        return cov

    @property
    def overidentification(self) -> TestResult[Value]:
        """For EL and GMM, the test of the restrictions beyond one for each parameter."""
        return self._test_result(self._own("overidentification"))

    @property
    def noise(self) -> Any:
        """The noise model that MM chose."""
        return self._own("noise")(self._value)

    @property
    def exact_fit(self) -> Any:
        """Whether MM found a curve through most rows exactly."""
        flags = self._array(self._own("exact_fit"))
        return bool(flags) if self._origin.shape is None else flags

    def _test_result(self, test: Test) -> TestResult[Value]:
        smallest = np.full(len(test.pvalue), test.smallest_pvalue)
        statistic, pvalue = self._value(test.statistic), self._value(test.pvalue)
        return TestResult(statistic, pvalue, test.df, test.calibration, self._value(smallest))

    def _own(self, name: str) -> Any:
        """A quantity that only some methods have."""
        if not hasattr(type(self._inference), name):
            raise AttributeError(f"A fit by {type(self.method).__name__} has no {name}.")
        return getattr(self._inference, name)

    def conf_int(
        self, confidence_level: float = 0.95, *, kind: str | None = None
    ) -> dict[str, tuple[Value, Value]]:
        """(low, high) for each parameter.

        The default `kind` is the method's own: "wald" for NLS, which also has "profile", and the
        inverted test for MOM, EL and GMM. Every method has "wald".
        """
        low, high = self._inference.interval(read_level(confidence_level), kind)
        lows, highs = self._by_name(low), self._by_name(high)
        return {name: (lows[name], highs[name]) for name in self.names}

    def test(self, null: Mapping[str, Any], *, calibration: str | None = None) -> TestResult[Value]:
        """Tests that one, some or all parameters have the values in `null`.

        The default `calibration` is the method's own, and the one that best holds its level.
        "chi2" is the large-sample one, for MOM and EL.
        """
        origin = self._origin
        indices, values = read_values(null, "null", self.names, origin.shape, origin.keys)
        return self._test_result(self._inference.test(indices, values, calibration))

    def derive(self, function: str, confidence_level: float = 0.95) -> Derived[Value]:
        """A formula in the parameters, such as the EC90 ``"ec50 * 9**(1/hill)"``."""
        parts = derive(self._inference, function, read_level(confidence_level))
        return Derived(*map(self._value, parts))

    @overload
    def predict(self, x: Any, *, interval: None = None) -> Floats: ...

    @overload
    def predict(
        self,
        x: Any,
        *,
        interval: Literal["confidence", "prediction"],
        confidence_level: float = 0.95,
        sigma: Any = None,
    ) -> Band: ...

    def predict(
        self,
        x: Any,
        *,
        interval: str | None = None,
        confidence_level: float = 0.95,
        sigma: Any = None,
    ) -> Floats | Band:
        """The curve at `x`, an array or a table, on the scale of the response as fitted.

        `interval="confidence"` bounds the curve, and `"prediction"` a new observation. After a
        fit with `sigma`, the latter needs that of the new rows.
        """
        if interval not in (None, "confidence", "prediction"):
            raise ValueError(f"interval is {brief(interval)}. Pass 'confidence' or 'prediction'.")
        variables, shape = self._points(x)
        engine, theta = self._problem.engine, self._estimate.theta
        outputs = engine.predict(variables, theta, interval is not None)
        shape = (self._origin.shape or ()) + (outputs.shape[-1:] if shape is None else shape)
        if interval is None:
            return outputs[-1].reshape(shape)
        noise = None
        if interval == "prediction":
            noise = self._new_sigma(sigma, x, shape).reshape(outputs.shape[1:])
        low, high = self._inference.band(outputs, read_level(confidence_level), noise)
        return Band(outputs[-1].reshape(shape), low.reshape(shape), high.reshape(shape))

    def _points(self, x: Any) -> tuple[list[Any], tuple[int, ...] | None]:
        """The variables of `x` as the engine takes them, and the shape of one curve on them."""
        names = self._origin.variables
        if not names:
            return [x], None
        if is_table(x):
            table = Table(x, "x")
            own = self._problem.engine.model.variables
            # The caller's names come first: a table may also have some other column called "x".
            is_own = not set(names) <= set(table.names) and set(own) <= set(table.names)
            variables = [table.numbers(name) for name in (own if is_own else names)]
        else:
            values = as_numbers(x, "x")
            if len(names) > 1 and (values.ndim < 2 or len(values) != len(names)):
                raise ValueError(
                    f"x has shape {values.shape}, and the model reads {brief(list(names))}. "
                    "Pass a table or a mapping with those columns."
                )
            variables = list(values) if len(names) > 1 else [values]
        batch = self._origin.shape or ()
        try:
            shape = np.broadcast_shapes(*[values.shape for values in variables])
            # In a batch, the leading axes of x give each series its own points.
            is_own = bool(batch) and len(shape) > 1
            whole = (*batch, shape[-1]) if is_own else shape
            variables = [np.broadcast_to(values, whole) for values in variables]
        except ValueError:
            shapes = " and ".join(str(values.shape) for values in variables)
            raise ValueError(
                f"x has shape {shapes}. Its variables must match each other"
                + (f", and have shape (n,) or {(*batch, 'n')}." if batch else ".")
            ) from None
        flat = (math.prod(batch), shape[-1]) if is_own else (1, math.prod(shape))
        variables = [np.ascontiguousarray(values).reshape(flat) for values in variables]
        return variables, shape[-1:] if is_own else shape

    def _new_sigma(self, sigma: Any, x: Any, shape: tuple[int, ...]) -> Floats:
        if sigma is None:
            if self._problem.engine.weight >= 0:
                raise ValueError(
                    "The fit has sigma, so a prediction interval needs that of the new rows. "
                    "Pass sigma to predict, on the same scale."
                )
            return np.ones(shape)
        values = (
            Table(x, "x").numbers(sigma) if isinstance(sigma, str) else as_numbers(sigma, "sigma")
        )
        if values.shape != shape[len(shape) - values.ndim :] or (values < 0).any():
            raise ValueError(f"sigma is {brief(sigma)}. Pass a positive number for each row of x.")
        return np.broadcast_to(values, shape)


def read_level(confidence_level: float) -> float:
    if not (isinstance(confidence_level, float | np.floating) and 0 < confidence_level < 1):
        raise ValueError(
            f"confidence_level is {brief(confidence_level)}. Pass a number between 0 and 1, "
            "such as 0.95."
        )
    return float(confidence_level)
