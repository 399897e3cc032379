"""A scikit-learn estimator, for pipelines, grid searches and cross-validation."""

import re
from typing import Any, Self

import numpy as np

from momfit._api.fit import fit
from momfit._estimators import Method
from momfit._extras import import_extra
from momfit._inputs import as_numbers, brief
from momfit._models.family import FAMILIES, Family, bind_text
from momfit._typing import Floats

_base = import_extra("sklearn.base", "sklearn", "momfit.sklearn")
_validation = import_extra("sklearn.utils.validation", "sklearn", "momfit.sklearn")

__all__ = ["CurveRegressor"]


class CurveRegressor(_base.RegressorMixin, _base.BaseEstimator):  # type: ignore[misc, name-defined]
    """A curve fitted by `momfit.fit`, with X of shape (n_samples, n_features).

    Parameters
    ----------
    model
        A formula in a table's column names, or else in `x` for one column and `x1`, `x2`, ...
        for more. A family takes the columns in order. A function receives the one column, or
        several as `x[0]`, `x[1]`, ...
    method, start, bounds, fixed
        As for `momfit.fit`.
    random_state, n_jobs
        Its `rng` and `workers`.

    Attributes
    ----------
    params_
        The estimates, by name.
    result_
        The `momfit.Result`, for tests, intervals, outliers and plots.
    """

    def __init__(
        self,
        model: Any,
        *,
        method: Method | str,
        start: Any = None,
        bounds: Any = None,
        fixed: Any = None,
        random_state: Any = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.model = model
        self.method = method
        self.start = start
        self.bounds = bounds
        self.fixed = fixed
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """`sample_weight` is 1/sigma**2. A row of weight zero is left out."""
        is_ready = _is_ready(X, 2) and _is_ready(y, 1) and len(X) == len(y) > 1
        X, y = _validation.validate_data(
            self, X, y, skip_check_array=is_ready, dtype=np.float64, y_numeric=True,
            ensure_min_samples=2,
        )  # fmt: skip
        rng = self.random_state
        if isinstance(rng, np.random.RandomState):
            rng = rng.randint(2**31)
        self._columns = self._name_columns(X.shape[1])
        self.result_ = fit(
            self.model, self._variables(X), y, method=self.method, start=self.start,
            bounds=self.bounds, fixed=self.fixed, sigma=_sigma(sample_weight, len(y)), rng=rng,
            workers=1 if self.n_jobs is None else self.n_jobs,
        )  # fmt: skip
        self.params_ = self.result_.params
        return self

    def predict(self, X: Any) -> Floats:
        """The curve at each row of X."""
        _validation.check_is_fitted(self, "result_")
        X = _validation.validate_data(
            self, X, reset=False, skip_check_array=_is_ready(X, 2), dtype=np.float64
        )
        return self.result_.predict(self._variables(X))

    def _variables(self, X: Floats) -> Any:
        if self._columns is None:
            return X[:, 0] if X.shape[1] == 1 else X.T
        return dict(zip(self._columns, X.T, strict=True))

    def _name_columns(self, count: int) -> tuple[str, ...] | None:
        """What the model calls the columns of X, or None if it takes them as an array."""
        own = tuple(getattr(self, "feature_names_in_", ()))
        family = FAMILIES.get(self.model) if isinstance(self.model, str) else self.model
        if isinstance(family, Family):
            if set(family.variables) <= set(own):
                return own
            if len(family.variables) != count:
                raise ValueError(
                    f"{family.name} reads {len(family.variables)} columns, and X has "
                    f"n_features={count}. Select them first, as with a ColumnTransformer."
                )
        if not isinstance(self.model, str) or family is not None:
            return None

        words = {a or b for a, b in re.findall(r"`([^`]+)`|([\w.]+)", self.model.split("~")[-1])}
        if words & set(own) or (own and not any(re.fullmatch(r"x\d*", word) for word in words)):
            columns = own
        elif count == 1 and "x" in words:
            columns = ("x",)
        else:
            columns = tuple([f"x{i + 1}" for i in range(count)])
        declared = [name for v in (self.start, self.fixed) if hasattr(v, "keys") for name in v]
        bound = bind_text(self.model, columns, tuple(declared))
        # x0 is a usual name for a location, unless the columns seem to be counted from it.
        is_from_zero = count > 1 and columns[-1] not in words
        for name in bound.model.names if columns not in (own, ("x",)) else ():
            is_column = re.fullmatch(r"x([1-9]\d*)?", name) or (name == "x0" and is_from_zero)
            if is_column and name not in declared:
                raise ValueError(
                    f"The formula has {name!r}, and X has n_features={count}, called "
                    f"{brief(list(columns))}. If it is a parameter, name it in start."
                )
        response = bound.response
        if response is not None and (response.text.strip("`"),) != response.names:
            raise ValueError(
                f"The response is {brief(response.text)}, so predictions would not be on the scale "
                "of y. Leave it out, and use sklearn.compose.TransformedTargetRegressor."
            )
        return columns

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        # How well it predicts arbitrary data is up to the model that it is given.
        tags.regressor_tags.poor_score = True
        return tags


def _is_ready(values: Any, ndim: int) -> bool:
    """Whether it needs none of scikit-learn's checks, which take as long as ten small fits."""
    is_floats = type(values) is np.ndarray and values.dtype == np.float64
    return is_floats and values.ndim == ndim and values.size > 0 and bool(np.isfinite(values).all())


def _sigma(sample_weight: Any, n_rows: int) -> Floats | None:
    if sample_weight is None:
        return None
    weights = as_numbers(sample_weight, "sample_weight")
    if weights.shape not in ((), (n_rows,)):
        raise ValueError(
            f"sample_weight has shape {weights.shape}. Pass one for each of {n_rows} rows."
        )
    if not (((weights >= 0) & (weights < np.inf)).all() and weights.any()):
        raise ValueError(
            f"sample_weight is {brief(sample_weight)}. Pass finite weights of zero or more, "
            "and not all zero."
        )
    return np.where(weights > 0, weights, np.nan) ** -0.5
