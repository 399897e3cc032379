"""Maximum likelihood for counts and proportions, whose mean has to stay inside its domain."""

from collections.abc import Callable

import numpy as np

from momfit._estimators.method import Estimate
from momfit._estimators.valid import fit_valid
from momfit._kernels.algebra import transform
from momfit._models.losses import LIKELIHOODS
from momfit._solvers.pieces import total_in_blocks
from momfit._solvers.problem import Problem
from momfit._solvers.tangents import bounds_holding
from momfit._status import Status
from momfit._typing import Flags, Floats, Integers

# The floor of the variance at which a likelihood is exact.
NO_FLOOR = np.array([1e-150])
# Floors on the way there, as shares of the mean response.
_FLOORS = (1e-1, 1e-3, 1e-6)
# A mean this near the edge of its domain, as such a share, has reached it.
_EDGE = 1e-9

_RANGES = {
    "binomial": (1.0, "0 or 1, or a proportion with sigma = 1/sqrt(trials)"),
    "poisson": (np.inf, "counts, which are not negative"),
}


def largest_mean(loss: str) -> float:
    return _RANGES[loss][0]


def _is_invalid(problem: Problem, loss: str) -> Flags:
    y = problem.column(problem.engine.response)
    return (y < 0) | (y > largest_mean(loss))


def check_response(problem: Problem, loss: str) -> None:
    if loss in LIKELIHOODS and (is_invalid := _is_invalid(problem, loss)).any():
        value = problem.column(problem.engine.response)[is_invalid][0]
        raise ValueError(f"y holds {value:g}, and loss is {loss!r}. Pass {_RANGES[loss][1]}.")


def with_valid_response(
    problem: Problem, loss: str, fit: Callable[[Problem], Estimate]
) -> Estimate:
    """Fits the series whose y the loss can take."""
    n_invalid = total_in_blocks(problem, lambda part, _: _is_invalid(part, loss))
    return fit_valid(problem, n_invalid == 0, fit)


def typical_mean(problem: Problem, loss: str) -> Floats:
    """How far the mean response is from the edge of its domain, or 1 if it is on it."""
    mean = problem.means(problem.column(problem.engine.response))
    room = np.minimum(mean, largest_mean(loss) - mean)
    return np.where(room > 0, room, 1)


def maximise_likelihood(loss: str, problem: Problem, start: Floats) -> Estimate:
    """The cost is the deviance, even where the maximum is on the edge of the domain."""
    solver = problem.engine.solver(LIKELIHOODS[loss], problem.workers)
    rows, lower, upper = problem.rows, problem.lower, problem.upper
    typical, theta = typical_mean(problem, loss)[:, None], start
    for floor in _FLOORS:
        theta = solver.solve(rows, theta, lower, upper, floor * typical, 0.01, 50)[0]
    theta, cost, status, _ = solver.solve(rows, theta, lower, upper, NO_FLOOR)
    estimate = Estimate(theta, cost, status, False)
    # Only a row that the curve calls impossible, and so prices by the floor, costs this much.
    status[cost > 1e14 * problem.lengths * np.maximum(typical[:, 0], 1)] = Status.NOT_FINITE
    judge_domain(problem, loss, estimate, typical[:, 0])
    return estimate


def variance(loss: str, mean: Floats) -> Floats:
    """Of one trial, or of a count with an exposure of one."""
    inside = np.minimum(np.maximum(mean, 0), largest_mean(loss))
    return inside * (1 - inside) if loss == "binomial" else inside


def judge_domain(problem: Problem, loss: str, estimate: Estimate, typical: Floats) -> None:
    """Fails a curve that leaves the domain, or that rests on rows at its edge.

    Such rows have no variance left. If they determine some parameter, as under separation, the
    likelihood has no maximum inside the domain, and standard errors would mean nothing.
    """
    engine, theta, status = problem.engine, estimate.theta, estimate.status

    def at_edge(part: Problem, index: Integers) -> Flags:
        """The rows on the edge or beyond, and those beyond."""
        mean, edge = engine.values(part.rows, theta[index]), part.by_row(_EDGE * typical[index])
        is_outside = (mean < -edge) | (mean > largest_mean(loss) + edge)
        return np.array([variance(loss, mean) < edge, is_outside])

    n_on_edge, n_outside = total_in_blocks(problem, at_edge)
    if n_on_edge.any():
        basis = fisher_root(problem, loss, theta)

        def leverage(part: Problem, index: Integers) -> Floats:
            moves = _scaled_slopes(part, loss, theta[index], basis[index].mT)[0]
            return np.square(moves * at_edge(part, index)[0]).sum(axis=0)

        has_optimum = (status <= Status.UNIDENTIFIED) | (status == Status.SUSPECT)
        # The leverage counts how many parameters' worth of information those rows hold.
        is_separated = (status == Status.UNIDENTIFIED) | (total_in_blocks(problem, leverage) > 0.5)
        is_separated |= problem.lengths - n_on_edge < problem.n_free
        status[has_optimum & (n_on_edge > 0) & is_separated] = Status.SEPARATED
        status[n_outside > 0] = Status.NOT_FINITE
    estimate.is_plain = not status.any()


def fisher_root(problem: Problem, loss: str, theta: Floats) -> Floats:
    """Times its transpose, Fisher's covariance of the parameters that are off their bounds."""
    bounds = bounds_holding(theta, problem.on_bound(theta))
    solver = problem.engine.solver(LIKELIHOODS[loss])
    return solver.linearize(problem.rows, theta, *bounds, NO_FLOOR, inverse=True).root


def _scaled_slopes(
    problem: Problem, loss: str, theta: Floats, axes: Floats
) -> tuple[Floats, Floats]:
    """The slopes along (count, q, k) axes over the rows' noise, and the skewness of that noise."""
    jacobian = problem.engine.jacobian(problem.rows, theta)
    mean = jacobian[-1]
    noise = np.sqrt(np.maximum(variance(loss, mean), np.where(mean > 0.5, 1e-16, NO_FLOOR)))
    precision = problem.weight / noise
    skewness = (1 - 2 * mean if loss == "binomial" else 1) / (noise * problem.weight)
    return transform(axes, jacobian[:-1], problem.lengths) * precision, skewness


def step_skewness(problem: Problem, loss: str, theta: Floats, axes: Floats) -> Floats:
    """Of a scoring step from theta, were theta the truth: (count, q) along (count, q, k) axes."""
    root = fisher_root(problem, loss, theta)
    response = axes @ root @ root.mT

    def powers(part: Problem, index: Integers) -> Floats:
        influences, skewness = _scaled_slopes(part, loss, theta[index], response[index])
        squares = np.square(influences)
        return np.array([squares, squares * influences * skewness])

    second, third = total_in_blocks(problem, powers).mT
    skewness: Floats = third / second**1.5
    return skewness
