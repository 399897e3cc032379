"""What EL and GMM share: their instruments, and the two-step estimate."""

from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np

from momfit._estimators.method import Estimate, Method
from momfit._estimators.moments import Moments
from momfit._estimators.nls import least_squares
from momfit._estimators.valid import fit_valid
from momfit._expressions import column, compile_program, parse
from momfit._inputs import Table, as_numbers, brief, is_table
from momfit._kernels.errors import row_lengths
from momfit._kernels.machine import Tape
from momfit._models.columns import evaluate_columns
from momfit._solvers.descent import descend, inverse_root
from momfit._solvers.pieces import in_pieces, total_in_blocks
from momfit._solvers.problem import Problem
from momfit._starts import canonical
from momfit._status import Status
from momfit._typing import Flags, Floats, Integers, Statuses

# An eigenvalue of the instruments' correlations below this leaves too few digits to invert them.
_COLLINEAR = 1e-12
_UNCORRELATED = 1e-7
# A sum of squared residuals this small, beside that of y, is rounding.
_EXACT = 1e-23


@dataclass(frozen=True, eq=False, repr=False)
class Instrumented(Method):
    """`instruments` is kept as None, a tuple of formulas, or a read-only array."""

    instruments: Any = None

    def __post_init__(self) -> None:
        if self.instruments is not None:
            object.__setattr__(self, "instruments", _read(self.instruments))

    def _key(self) -> object:
        given = self.instruments
        return (given.shape, given.tobytes()) if isinstance(given, np.ndarray) else given

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def __repr__(self) -> str:
        given = self.instruments
        if given is None:
            return f"{type(self).__name__}()"
        shown = list(given) if isinstance(given, tuple) else f"<array of shape {given.shape}>"
        return f"{type(self).__name__}(instruments={shown})"

    @property
    def has_own_columns(self) -> bool:
        return self.instruments is not None

    @property
    def _count(self) -> int:
        given = self.instruments
        return 0 if given is None else len(given) if isinstance(given, tuple) else given.shape[-1]

    def own_columns(self, data: Table) -> dict[str, Floats]:
        given = self.instruments
        if isinstance(given, tuple):
            return {f"instrument {text!r}": _evaluate(text, data) for text in given}
        return {f"instrument {i}": given[..., i].copy() for i in range(self._count)}

    def fewest_rows(self, n_free: int) -> tuple[int, str]:
        if not self._count:
            return super().fewest_rows(n_free)
        if self._count < n_free:
            raise ValueError(
                f"{self!r} has {self._count} instruments for {n_free} parameters. Give at least "
                "one for each. No constant is added: list it as '1', or as a column of ones."
            )
        return self._count + 1, "Add rows, or use fewer instruments."

    def check(self, problem: Problem) -> None:
        if self._count and not _are_independent(problem)[0]:
            raise ValueError(
                f"The instruments of {self!r} are collinear, or all but so. Leave out those that "
                "depend on the others, or centre a variable before taking its powers."
            )

    def estimate(self, problem: Problem) -> Estimate:
        if not self._count:
            return least_squares(problem)
        return fit_valid(problem, _are_independent(problem), self._estimate_valid)

    def _estimate_valid(self, problem: Problem) -> Estimate:
        """The cost is the statistic of the extra restrictions."""
        k = problem.engine.model.k
        found = in_pieces(problem, self._estimate_piece)
        status, identified = found[:, -1].astype(np.int8), found[:, k : 2 * k] > 0
        status[(status == Status.CONVERGED) & ~identified.all(axis=1)] = Status.UNIDENTIFIED
        details = {"identified": identified}
        return Estimate(found[:, :k].copy(), found[:, -2].copy(), status, not status.any(), details)

    def _estimate_piece(self, problem: Problem, index: Integers) -> Floats:
        moments = Moments(problem, np.less(*problem.bounds()))
        first = least_squares(problem)
        theta, cost, status = first.theta, np.zeros(len(index)), first.status
        energy = total_in_blocks(
            problem, lambda part, _: np.square(part.over_sigma(part.column(part.engine.response)))
        )
        # An exact fit meets every condition, and leaves no spread to weight them by.
        at = np.flatnonzero(first.cost > _EXACT * energy)
        variance = first.cost[at] / problem.lengths[at]
        theta[at], cost[at], status[at] = self.minimise(moments.take(at), theta[at], variance)
        theta = canonical(problem, theta)
        return np.column_stack([theta, _identified(moments, theta), cost, status])

    def minimise(
        self, moments: Moments, start: Floats, variance: Floats
    ) -> tuple[Floats, Floats, Statuses]:
        """Two-step GMM, whose first step is two-stage least squares."""
        problem, bounds = moments.problem, moments.problem.bounds()
        roots = inverse_root(moments.gram() * variance[:, None, None])
        theta, _, first = descend(partial(moments.distance, roots), problem, start, *bounds)
        roots = inverse_root(moments.spread(theta))
        theta, cost, status = descend(partial(moments.distance, roots), problem, theta, *bounds)
        return theta, cost, np.where(first == Status.CONVERGED, status, first)


def _read(instruments: Any) -> tuple[str, ...] | Floats:
    if isinstance(instruments, str):
        instruments = [instruments]
    if isinstance(instruments, list | tuple) and any(isinstance(i, str) for i in instruments):
        if not all(isinstance(text, str) for text in instruments):
            raise TypeError(
                f"instruments is {brief(instruments)}. Pass only formulas, such as '1' and 'x**2'."
            )
        if len(set(instruments)) < len(instruments):
            raise ValueError(f"instruments is {brief(instruments)}. List each formula once.")
        for text in instruments:
            _compile(text)
        return tuple(instruments)
    if is_table(instruments):
        table = Table(instruments, "instruments")
        instruments = np.array([table.numbers(name) for name in table.names]).T
    values = np.array(as_numbers(instruments, "instruments"))
    if not (values.ndim and values.size):
        raise ValueError(
            f"instruments is {brief(instruments)}. Pass formulas, or an array with a row for "
            "each observation."
        )
    values.flags.writeable = False
    return values[:, None] if values.ndim == 1 else values


@lru_cache(maxsize=256)
def _compile(text: str) -> tuple[Tape, tuple[str, ...]]:
    formula = parse(text)
    if formula.response is not None:
        raise ValueError(f"instruments has {brief(text)}. Write an instrument without a ~.")
    names = formula.model.names
    node = formula.model.build({name: column(i) for i, name in enumerate(names)})
    return Tape(compile_program([node], 0, max(len(names), 1))), names


def _evaluate(text: str, data: Table) -> Floats:
    tape, names = _compile(text)
    return evaluate_columns(tape, [data.numbers(name) for name in names] or [np.zeros(())])


def _are_independent(problem: Problem) -> Flags:
    def least_eigenvalue(part: Problem, index: Integers) -> Floats:
        gram = Moments(part, np.less(*part.bounds())).gram()
        sizes = np.sqrt(np.diagonal(gram, axis1=1, axis2=2))
        correlations: Floats = np.nan_to_num(gram / sizes[:, :, None] / sizes[:, None, :])
        return np.linalg.eigvalsh(correlations)[:, 0]

    return in_pieces(problem, least_eigenvalue) > _COLLINEAR


def _identified(moments: Moments, theta: Floats) -> Flags:
    """Which parameters move the moments in a way that no others can."""
    moments = Moments(moments.problem, ~moments.problem.on_bound(theta))
    linear = moments.linearized(theta)
    # The correlations of the instruments with the slopes, both made orthonormal.
    pull = inverse_root(moments.gram()) @ moments.pull(theta, linear.root)
    _, correlations, axes = np.linalg.svd(np.where(np.isfinite(pull), pull, 0), full_matrices=False)
    seen = axes * (correlations > _UNCORRELATED)[:, :, None]
    unseen = row_lengths(linear.root - linear.root @ seen.mT @ seen)
    flags: Flags = linear.identified & (unseen <= 1e-6 * row_lengths(linear.root))
    return flags | ~moments.is_used
