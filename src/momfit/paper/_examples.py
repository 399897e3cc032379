"""The paper's three models, its outliers, and the values that it prints for them."""

import csv
import math
from dataclasses import dataclass
from functools import cache
from importlib import resources
from typing import Any

import numpy as np
from numpy.random import Generator
lazy from scipy import special

from momfit._studies.draws import Shape
from momfit._studies.population import true_curve
from momfit._typing import Floats

ALPHA = 0.05
SIZES = tuple(range(100, 1001, 100))


@dataclass(frozen=True)
class Law:
    """A distribution in the paper's notation: Poisson, uniform, binomial or normal.

    The second argument of a normal is read as its variance. The paper does not say.
    """

    letter: str
    first: float
    second: float = math.nan

    def __call__(self, rng: Generator, shape: Shape) -> Any:
        if self.letter == "P":
            return rng.poisson(self.first, shape)
        if self.letter == "U":
            return rng.uniform(self.first, self.second, shape)
        if self.letter == "B":
            return rng.binomial(int(self.first), self.second, shape)
        return rng.normal(self.first, math.sqrt(self.second), shape)

    def __str__(self) -> str:
        second = "" if self.letter == "P" else ",1/2" if self.letter == "B" else f",{self.second:g}"
        return f"{self.letter}({self.first:g}{second})"

    def quadrature(self) -> tuple[Floats, Floats]:
        """Points and weights for the mean of a smooth function of a Poisson or uniform x."""
        if self.letter == "P":
            counts = np.arange(40.0)
            return counts, math.exp(-self.first) * np.cumprod([1, *(self.first / counts[1:])])
        points, weights = np.polynomial.legendre.leggauss(20)
        return self.first + (self.second - self.first) * (points + 1) / 2, weights / 2


@dataclass(frozen=True)
class Example:
    """One model. Tables 1 to 3 use its `outliers`, as percentages, and 4 to 6 its `shifts`."""

    formula: str
    theta: float
    design: Law
    outliers: tuple[tuple[int, Law], ...]
    shifts: tuple[float, ...]

    def __str__(self) -> str:
        return f"y = {self.formula} + N(0,1), theta = {self.theta:g}, x ~ {self.design}"

    def contaminations(self) -> dict[str, dict[str, Any] | None]:
        """By the heading of their column."""
        return {"none": None} | {
            f"{percent}% {law}": {"share": percent / 100, "replace": law}
            for percent, law in self.outliers
        }

    def power_bound(self, shift: float, n_rows: int) -> float:
        """The power of Neyman and Pearson's test, which is told the truth and the noise.

        Its statistic is normal, and moves by the distance between the two curves over the rows.
        The square of that distance is taken at its mean over the design.
        """
        x, weights = self.design.quadrature()
        true, shifted = (
            true_curve(self.formula, [theta], x, (1, len(x)))[0]
            for theta in (self.theta, self.theta + shift)
        )
        distance = math.sqrt(n_rows * weights @ np.square(shifted - true))
        return float(special.ndtr(distance + special.ndtri(ALPHA)))


EXAMPLES = (
    Example(
        "theta**x",
        0.8,
        Law("P", 0.7),
        ((1, Law("B", 20, 0.5)), (2, Law("U", 7, 8)), (2, Law("N", 6, 2))),
        (0.1, 0.2),
    ),
    Example(
        "x**theta",
        0.6,
        Law("U", 2, 3),
        ((1, Law("B", 22, 0.5)), (2, Law("N", 7, 3)), (2, Law("U", 7, 8))),
        (0.1, 0.15),
    ),
    Example(
        "exp(theta*x)",
        0.5,
        Law("U", -1, 0),
        ((1, Law("B", 20, 0.5)), (2, Law("N", 6, 2)), (2, Law("U", 6, 7))),
        (0.2, 0.3),
    ),
)


@cache
def printed_values() -> dict[tuple[int, int, str, str], float]:
    """By table, T, column and method."""
    text = resources.files("momfit.paper").joinpath("printed.csv").read_text(encoding="utf-8")
    return {
        (int(row["table"]), int(row["T"]), row["column"], row["method"]): float(row["value"])
        for row in csv.DictReader(text.splitlines())
    }
