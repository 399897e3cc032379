"""Recognises noise that grows with the signal, and refits with weights for it.

A shape is (power, base, span, offset), as the kernel defines them. Zeros stand for constant noise.
"""

import numpy as np

from momfit._estimators.bisquare_fit import MOST_SEARCHED, Note, bisquare_fit
from momfit._estimators.method import Estimate
from momfit._kernels.noise import Shapes
from momfit._models.bisquare import BISQUARE_NEWTON, TRIMMED
from momfit._solvers.problem import Problem
from momfit._starts import like_start
from momfit._starts.candidates import sample
from momfit._status import OPTIMA, Status
from momfit._typing import Flags, Floats, Integers

# The log-likelihood that a shape must gain on constant noise, before each of the three refits.
# The first is measured at the same curve, since a curve that suits the shape is yet to be found.
_GAINS = 0.0, 1.0, 1.5

# Noise that grows is mostly skewed, and the bisquare then misses the mean, so the last refit only
# trims. On fewer rows that bias is lost in the noise, and the shape may be hiding outliers.
_FEWEST_TRIMMED = 64

# Against the signal, this is too faint to weigh, like the far tail of a peak.
_SILENT = 1e-12

_HAS_OPTIMUM = np.array([s in OPTIMA for s in Status])


def relative_sd(shapes: Floats, means: Floats) -> Floats:
    """The noise at (count, n) means, over that at the loud end. It is flat past the quiet end."""
    power, base, span, offset = shapes.T[:, :, None]
    # In place, since a long series has no room for temporaries.
    with np.errstate(all="ignore"):
        sizes: Floats = means - base
        sizes /= span
        np.maximum(sizes, 0, out=sizes)
        sizes += offset
        sizes /= 1 + offset
        # NumPy's power rounds differently with the shape of the batch.
        np.sqrt(sizes, out=sizes, where=power == 0.5)
    np.copyto(sizes, 1, where=power == 0)
    return sizes


def noise_by_row(problem: Problem, shapes: Floats, pilots: Floats) -> Floats:
    """`relative_sd` on the curve `pilots`, flat."""
    means = problem.by_series(problem.engine.values(problem.rows, pilots))
    return _flat(problem, relative_sd(shapes, means))


def reweighted(problem: Problem, shapes: Floats, pilots: Floats) -> Problem:
    """The problem with each row's sigma multiplied by its noise on the curve `pilots`."""
    engine, weight = problem.engine, noise_by_row(problem, shapes, pilots)
    np.divide(problem.weight, weight, out=weight)
    # A silent tail is tied at the base, so that it stays out of the scale.
    y = problem.by_series(problem.column(engine.response))
    base, reach = shapes[:, 1:2], _SILENT * np.abs(shapes[:, 2:3])
    is_faint = (base - reach < y) & (y < base + reach) & (y != base)
    if is_faint.any():
        problem = problem.with_response(_flat(problem, np.where(is_faint, base, y)))
    return problem.with_weight(weight)


def _flat(problem: Problem, values: Floats) -> Floats:
    """Undoes `by_series`."""
    if problem.rows.shortest == problem.rows.longest:
        return values.reshape(-1)
    flat: Floats = values[np.arange(problem.rows.longest) < problem.lengths[:, None]]
    return flat


def is_silent(problem: Problem, estimate: Estimate, means: Floats) -> Flags:
    """Which rows are ties that show no noise, such as a run of zeros that the curve meets."""
    tie, silence, _ = problem.by_row(estimate.details["grain"].T)
    faint = problem.by_row(_SILENT * np.abs(estimate.details["noise"][:, 2]))
    y = problem.column(problem.engine.response)
    return (np.abs(y - tie) <= faint) & (np.abs(means - tie) < silence)


def shapes_around(problem: Problem, estimate: Estimate, theta: Floats) -> Shapes:
    """The shapes that the residuals of `theta` allow, given the grain that `estimate` found."""
    engine, jacobian = problem.engine, problem.engine.jacobian(problem.rows, theta)
    means, steps = jacobian[-1], estimate.details["grain"][:, 2].copy()
    if problem.lower is not None:
        jacobian[:-1][problem.by_row(problem.on_bound(theta).T)] = 0
    with np.errstate(all="ignore"):
        # At a rejected row with a wild x, the curve could dwarf the whole signal.
        low, high = _ends(problem, problem.column(engine.response))
        low, high = problem.by_row(np.array([low - 10 * (high - low), high + 10 * (high - low)]))
        jacobian[:-1, (means < low) | (means > high)] = 0
        np.clip(means, low, high, out=means)
        low, high = _ends(problem, means)
        floors = _SILENT * (high - low)
        silences = is_silent(problem, estimate, means)
    return Shapes(
        problem.rows,
        jacobian,
        silences,
        steps,
        floors,
        engine.response,
        engine.weight,
        problem.seed,
    )


def _ends(problem: Problem, values: Floats) -> tuple[Floats, Floats]:
    by_series = problem.by_series(values)
    return np.fmin.reduce(by_series, 1), np.fmax.reduce(by_series, 1)


def model_noise(
    problem: Problem, estimate: Estimate, suspects: Integers, starts: Floats, tuning: float
) -> None:
    """Replaces the estimates of those suspects that a shape of noise describes clearly better.

    It alternates between shape and curve from two pilots. The fit for constant noise may have
    rejected the loud rows, and least squares may have followed outliers. Only the last refit sees
    every row of a long series.
    """
    whole, first, starts = problem.take(suspects), estimate.take(suspects), starts[suspects]
    problem = sample(whole, MOST_SEARCHED, False)
    least_squares = problem.engine.solver().solve(
        problem.rows, np.ascontiguousarray(starts[:, -1]), problem.lower, problem.upper
    )[0]
    series = np.tile(np.arange(len(suspects)), 2)
    pilots, constant = np.concatenate([first.theta, least_squares]), np.full(len(suspects), np.inf)
    for turn, gain in enumerate(_GAINS):
        trials = shapes_around(problem.take(series), first.take(series), pilots)
        shapes, costs, constants, scales = trials.best()
        np.fmin.at(constant, series, constants)
        # Unless the rows are counts, an outlier or two can pass for a shape, which must gain more.
        needed = gain + (scales == 0)
        kept = np.flatnonzero(costs + needed < (constant[series] if turn else constants))
        if turn:
            kept = kept[np.argsort(costs[kept], kind="stable")]
            kept = kept[np.unique(series[kept], return_index=True)[1]]
        if not len(kept):
            return
        series, shapes, pilots, scales = series[kept], shapes[kept], pilots[kept], scales[kept]
        both = np.stack([pilots, starts[series, 0]], axis=1)
        if turn < len(_GAINS) - 1:
            weighted = reweighted(problem.take(series), shapes, pilots)
            pilots = bisquare_fit(weighted, both, tuning, turn == 0, least_scales=scales).theta
    trims = (scales > 0) | (whole.lengths[series] >= _FEWEST_TRIMMED)
    for loss, some in (TRIMMED, trims), (BISQUARE_NEWTON, ~trims):
        if some.any():
            part = reweighted(whole.take(series[some]), shapes[some], pilots[some])
            refit = bisquare_fit(part, both[some], tuning, False, loss, scales[some])
            refit.theta = like_start(part.starting_at(both[some, 1]), refit.theta)
            refit.details |= {"noise": shapes[some], "pilot": pilots[some], "trims": trims[some]}
            _adopt(estimate, suspects[series[some]], refit)


def _adopt(estimate: Estimate, series: Integers, refit: Estimate) -> None:
    refit.status[_HAS_OPTIMUM[refit.status]] = Status.CONVERGED
    is_usable = (refit.status == Status.CONVERGED) | (refit.status == estimate.status[series])
    is_usable &= refit.details["notes"] & Note.EXACT == 0
    estimate.put(series[is_usable], refit.take(is_usable))
