"""Moment conditions E[z (y - f)] = 0, with z and the residual each divided by sigma.

The instruments z are columns of the rows or, where there are none, the model's own gradient.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from momfit._kernels.algebra import cross_products, last_columns, transform
from momfit._kernels.likelihood import solve_multipliers
from momfit._kernels.solver import Linear
from momfit._solvers.descent import Local, inverse_root, pseudo_inverse
from momfit._solvers.pieces import sum_in_blocks
from momfit._solvers.problem import Problem
from momfit._solvers.tangents import bounds_holding, slopes_and_residuals
from momfit._typing import Flags, Floats, Integers

# The gradient is differenced over a move that shifts the curve by this share of the noise.
_DIFFERENCE = 1e-3


class Terms(NamedTuple):
    instruments: Floats  # (q, total)
    system: Floats  # (k + 1, total): the slopes, then the residuals
    lengths: Integers

    @property
    def moments(self) -> Floats:
        moments: Floats = self.instruments * self.system[-1]
        return moments


@dataclass(frozen=True)
class Moments:
    """`is_used`, (count, k), leaves out held parameters. Callers silence floating-point errors."""

    problem: Problem
    is_used: Flags

    def take(self, index: Integers) -> Moments:
        """`index` is increasing."""
        is_all = len(index) == len(self.is_used)
        return self if is_all else Moments(self.problem.take(index), self.is_used[index])

    @property
    def n_instruments(self) -> int:
        return len(self.problem.rows.columns) - self.problem.engine.n_columns

    def instruments(self) -> Floats:
        return self.problem.over_sigma(last_columns(self.problem.rows, self.n_instruments))

    def terms(self, theta: Floats) -> Terms:
        system = slopes_and_residuals(self.problem, theta, self.is_used)
        instruments = self.instruments() if self.n_instruments else system[:-1]
        return Terms(instruments, system, self.problem.lengths)

    def products(
        self, theta: Floats, pair: Callable[[Terms, Integers], tuple[Floats, Floats]]
    ) -> Floats:
        """The (count, p, q) sums of products of the columns that `pair` makes of each block."""

        def cross(part: Problem, index: Integers) -> Floats:
            terms = Moments(part, self.is_used[index]).terms(theta[index])
            return cross_products(*pair(terms, index), terms.lengths)

        return sum_in_blocks(self.problem, cross)

    def gram(self) -> Floats:
        """The sums of products of the instruments."""

        def cross(part: Problem, index: Integers) -> Floats:
            instruments = Moments(part, self.is_used[index]).instruments()
            return cross_products(instruments, instruments, part.lengths)

        return sum_in_blocks(self.problem, cross)

    def spread(self, theta: Floats) -> Floats:
        """The uncentred sums of products of the moments."""
        return self.products(theta, lambda terms, _: (moments := terms.moments, moments))

    def linearized(self, theta: Floats) -> Linear:
        """Its root is a basis on which the slopes are orthonormal, and so cost no digits."""
        bounds = bounds_holding(theta, ~self.is_used)
        return self.problem.engine.solver().linearize(
            self.problem.rows, theta, *bounds, inverse=True
        )

    def pull(self, theta: Floats, basis: Floats) -> Floats:
        """The sums of products of the instruments and the slopes along `basis`."""

        def pair(terms: Terms, index: Integers) -> tuple[Floats, Floats]:
            return terms.instruments, transform(basis[index].mT, terms.system[:-1], terms.lengths)

        return self.products(theta, pair)

    def _response(self, theta: Floats, basis: Floats) -> Floats:
        """The (count, k, q) move of the estimate along `basis`, for a unit of each moment."""
        if not self.n_instruments:
            return basis.mT
        root = inverse_root(self.spread(theta))
        pull = root @ self.pull(theta, basis)
        return pseudo_inverse(pull.mT @ pull) @ pull.mT @ root

    def influences(self, theta: Floats, indices: list[int]) -> Floats:
        """How far each row moves the estimates at `indices`, to first order."""
        basis, lengths = self.linearized(theta).root, self.problem.lengths
        moves = transform(self._response(theta, basis), self.terms(theta).moments, lengths)
        return transform(basis[:, indices], moves, lengths)

    def influence_sums(self, theta: Floats, basis: Floats) -> tuple[Floats, Floats]:
        """The (count, k, 1) sum of the rows' influences along `basis`, and of their products."""
        response = self._response(theta, basis)

        def pair(terms: Terms, index: Integers) -> tuple[Floats, Floats]:
            moves = transform(response[index], terms.moments, terms.lengths)
            return moves, np.concatenate([np.ones_like(moves[:1]), moves])

        sums = self.products(theta, pair)
        return sums[:, :, :1], sums[:, :, 1:]

    def absorbed(self, theta: Floats, basis: Floats) -> Floats:
        """What those products lack for a unit of noise, as each row draws the curve to itself."""

        def pair(terms: Terms, index: Integers) -> tuple[Floats, Floats]:
            slopes = transform(basis[index].mT, terms.system[:-1], terms.lengths)
            return slopes * np.square(slopes).sum(axis=0), slopes

        return self.products(theta, pair)

    def unexplained(self, theta: Floats) -> Floats:
        """The combinations of the moments that no change of the free parameters can move."""
        terms = self.terms(theta)
        sizes = np.sqrt(self.problem.totals(np.square(terms.instruments))).T[:, :, None]
        pull = cross_products(terms.instruments, terms.system[:-1], terms.lengths) / sizes
        pull = np.nan_to_num(pull / np.abs(pull).max(axis=1, keepdims=True))
        axes = np.linalg.svd(pull)[0][:, :, self.problem.n_free :] / sizes
        return transform(axes.mT, terms.moments, terms.lengths)

    def log_ratio(self, theta: Floats) -> Floats:
        """-2 log R, which is infinite where the model is not finite."""
        return np.fmin(
            solve_multipliers(self.terms(theta).moments, self.problem.lengths)[0], np.inf
        )

    def likelihood(self, index: Integers, theta: Floats) -> Local:
        """-2 log R as a criterion. At its maximum, the multiplier's own change adds no slope."""
        part = self.take(index)
        instruments, system, lengths = terms = part.terms(theta)
        moments = terms.moments
        value, multipliers, weights = solve_multipliers(moments, lengths, True)
        moments *= weights
        root = inverse_root(cross_products(moments, moments, lengths))
        pull = cross_products(np.multiply(instruments, weights, moments), system[:-1], lengths)
        slope = -(multipliers[:, None, :] @ pull)[:, 0]
        if not self.n_instruments:
            slope += part._bend(theta, multipliers, system, weights)
        return Local(np.fmin(value, np.inf), slope, root @ pull)

    def distance(self, roots: Floats, index: Integers, theta: Floats) -> Local:
        """GMM's criterion: the squared length of the moments' sum, after (count, q, q) `roots`."""
        sums = roots[index] @ self.take(index).products(theta, lambda terms, _: terms[:2])
        form = (sums[:, None, :, -1] @ sums)[:, 0]
        return Local(form[:, -1], -form[:, :-1], sums[:, :, :-1])

    def _bend(self, theta: Floats, direction: Floats, system: Floats, weights: Floats) -> Floats:
        """Sums each row's weighted residual times how its gradient changes along `direction`."""
        problem, lengths = self.problem, self.problem.lengths
        shifts = transform(direction[:, None], system[:-1], lengths)
        noise, shift = problem.totals(np.abs(np.concatenate([system[-1:], shifts])))
        reach = _DIFFERENCE * noise / shift
        reach = np.where(np.isfinite(reach) & (reach > 0), reach, 1)[:, None]
        bends = problem.engine.jacobian(problem.rows, theta + reach * direction)[:-1]
        bends -= problem.engine.jacobian(problem.rows, theta - reach * direction)[:-1]
        # Beyond the edge of the model's domain there is nothing to difference.
        bends[~np.isfinite(bends)] = 0
        sums = cross_products(bends, problem.over_sigma(weights * system[-1:]), lengths)
        bend: Floats = sums[:, :, 0] * self.is_used / (2 * reach)
        return bend
