"""What the estimators need of a model, whichever way it is computed."""

from abc import ABC, abstractmethod
from typing import Any

from momfit._kernels.rows import Rows
from momfit._kernels.solver import Solver
from momfit._models.losses import SQUARED, Loss
from momfit._models.model import Model
from momfit._typing import Floats, Integers


class Engine(ABC):
    """Computes a model on `Rows` whose columns are laid out as follows.

    First come the inputs, of which column 0 orders the rows. `response` is the column of y, and
    `weight` that of 1/sigma, or -1. Columns from `n_columns` on belong to the estimator.
    `theta` has a row for each series. Results by row are flat, series after series.
    """

    path: str
    model: Model
    response: int
    weight: int
    n_columns: int

    @property
    def symmetries(self) -> Integers:
        return self.model.symmetries

    @abstractmethod
    def solver(self, loss: Loss = SQUARED, workers: int = 1, residuals: bool = False) -> Solver:
        """A new solver, for one thread. With `residuals`, kernels may ask it for those too."""

    @abstractmethod
    def weighted(self) -> Engine:
        """The same engine, for rows with a weight column just after the response."""

    @abstractmethod
    def values(self, rows: Rows, theta: Floats) -> Floats:
        """The model's value in each row. Only the inputs are read."""

    @abstractmethod
    def jacobian(self, rows: Rows, theta: Floats) -> Floats:
        """The k derivatives and then the value, as (k + 1, rows.total), without weights."""

    @abstractmethod
    def predict(self, variables: list[Any], theta: Floats, with_slopes: bool) -> Floats:
        """As `jacobian`, or only its last row, at new points: (k + 1 or 1, count, n).

        Each variable is (1, n) or (count, n). A model that names none takes x itself.
        """

    @abstractmethod
    def residuals(self, rows: Rows, theta: Floats) -> Floats:
        """(y - value) / sigma."""
