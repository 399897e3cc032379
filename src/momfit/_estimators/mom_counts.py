"""The median of means for counts and proportions.

A group votes by one scoring step, which is linear in y and so has the truth for its mean. But
counts are skewed, and the median of a vote of skewness s lies s/6 standard deviations short of its
mean. The fitted law gives s, and debiasing adds that much to each vote. What this leaves moves the
median of g votes by a multiple of s**3 sqrt(g) standard errors, so few events get fewer groups.
"""

import numpy as np

from momfit._estimators.counts import fisher_root, judge_domain, step_skewness, typical_mean
from momfit._estimators.erm import ERM
from momfit._estimators.method import Estimate
from momfit._estimators.mom_groups import groups_of
from momfit._kernels.order import median
from momfit._models.losses import LIKELIHOODS
from momfit._solvers.descent import inverse_root
from momfit._solvers.pieces import in_pieces
from momfit._solvers.problem import Problem
from momfit._solvers.quantiles import MAD_TO_SD
from momfit._status import Status
from momfit._typing import Floats, Integers
lazy from momfit._estimators.mom import MOM

# As a share of the mean response. It leads a group's step back into the domain.
_VARIANCE_FLOOR = 1e-12
# Simulated tests hold their level up to this s**3 sqrt(g).
_MOST_SKEW = 4.0
# How far skewness may move a median that is not debiased, in standard errors.
_MOST_BIAS = 1.5
# Beyond the first of these the rule of s/6 fails. Beyond the second, one group must not decide.
_MOST_SHIFTED, _WILDEST = 2.25, 7.5
_WORSE = 1.25  # the factor by which shifting may raise the median group's deviance
_FEWEST_GROUPS = 6  # which still give a 95% interval
_POOR_DEVIANCE = 2  # for each row, where about 1 is expected


def vote_on_counts(method: MOM, problem: Problem, theta: Floats, one_step: bool) -> Estimate:
    """With `one_step`, the votes are not shifted, since a joint test has axes of its own."""
    loss, typical = method.loss, typical_mean(problem, method.loss)
    floor = _VARIANCE_FLOOR * typical[:, None]
    if one_step:
        return method.vote(problem, theta, LIKELIHOODS[loss], floor, method.debias, one_step)
    is_separated = np.zeros(len(theta), bool)
    if loss == "binomial":
        # No proportion is wild enough to ruin the fit to all rows, and small groups need its start.
        whole = ERM(loss=loss).estimate(problem)
        theta = np.where((whole.status == Status.CONVERGED)[:, None], whole.theta, theta)
        is_separated = np.isin(whole.status, [Status.SEPARATED, Status.DIVERGED])
    estimate, excess = _vote(method, problem, theta, floor)
    counts = estimate.details["n_groups"]
    while method.groups is None and method.debias:
        (crowded,) = ((excess > 1) & (counts > _FEWEST_GROUPS) & ~is_separated).nonzero()
        if not len(crowded):
            break
        # The skewness grows as the root of g. Its estimate is poor where it is large.
        share: Floats = np.maximum(excess**-0.5, 0.5)
        fewer = np.maximum(counts * share, _FEWEST_GROUPS)[crowded] // 1
        for count in np.unique(fewer):
            at = crowded[fewer == count]
            again = method.with_groups(int(count))
            part, left = _vote(again, problem.take(at), theta[at], floor[at])
            # Voting again for every estimate that chanced to be low would bias the last upwards.
            excess[at] = left / 2
            estimate.put(at, part)
    status = estimate.status
    # The kernel compares a cost with the spread of y, which says little about a deviance.
    status[status == Status.POOR_FIT] = Status.CONVERGED
    status[is_separated] = Status.SEPARATED
    judge_domain(problem, loss, estimate, typical)
    status[(status == Status.CONVERGED) & (estimate.cost > _POOR_DEVIANCE)] = Status.SUSPECT
    has_optimum = (status <= Status.UNIDENTIFIED) | (status == Status.SUSPECT)
    status[has_optimum & (excess > 1)] = Status.TOO_FEW_EVENTS
    return estimate


def _vote(method: MOM, problem: Problem, start: Floats, floor: Floats) -> tuple[Estimate, Floats]:
    """The estimate, and how many times too skewed its votes are."""
    estimate = method.vote(problem, start, LIKELIHOODS[method.loss], floor, method.debias)
    skewness = skewness_of_votes(method, problem, estimate.theta)
    estimate.details["n_groups"] = g = (skewness == skewness).sum(axis=1).max(axis=1)
    typical = np.nansum(np.abs(skewness), axis=1).max(axis=1) / g
    if not method.debias:
        # A vote is above its mean with a chance that is off by s / (6 sqrt(2 pi)).
        bias = np.abs(np.nansum(skewness, axis=1)).max(axis=1) / (3 * np.sqrt(2 * np.pi * g))
        return estimate, np.maximum(typical / _MOST_SHIFTED, bias / _MOST_BIAS)
    theta, votes = _shifted(method, problem, estimate, skewness)
    cost = method.vote(problem, theta, LIKELIHOODS[method.loss], floor, True, one_step=True).cost
    # Where the data barely identify the parameters, the shifts can take them out of their valley.
    at = cost <= _WORSE * estimate.cost
    estimate.theta[at], estimate.cost[at] = theta[at], cost[at]
    estimate.details["group_params"][at] = votes[at]
    return estimate, typical**3 * np.sqrt(g) / _MOST_SKEW


def skewness_of_votes(
    method: MOM, problem: Problem, theta: Floats, axes: Floats | None = None
) -> Floats:
    """(count, g, q), along (count, q, k) axes or else the parameters. NaN for an empty group."""
    count, k = theta.shape
    along = np.broadcast_to(np.eye(k), (count, k, k)) if axes is None else axes
    most = method.split(problem).most_groups

    def by_group(part: Problem, index: Integers) -> Floats:
        found = np.full((len(index), max(most, 1), along.shape[1]), np.nan)
        for groups, series, labels, _ in groups_of(part, method.split(part)):
            skewness = step_skewness(
                groups, method.loss, theta[index[series]], along[index[series]]
            )
            found[series, labels] = np.nan_to_num(skewness).clip(-_WILDEST, _WILDEST)
        return found[:, :most]

    return in_pieces(problem, by_group)


def centred(votes: Floats, skewness: Floats) -> Floats:
    """(count, g, q) votes, each shifted so that it is as likely to be above its mean as below."""
    spread = MAD_TO_SD * median(np.abs(votes - median(votes, axis=1)[:, None]), axis=1)
    shifted: Floats = votes + skewness.clip(-_MOST_SHIFTED, _MOST_SHIFTED) * spread[:, None] / 6
    return shifted


def _shifted(
    method: MOM, problem: Problem, estimate: Estimate, skewness: Floats
) -> tuple[Floats, Floats]:
    """The median of the centred votes, and those votes."""
    theta, votes = estimate.theta, estimate.details["group_params"]
    lower, upper = (bounds[:, None] for bounds in problem.bounds())
    # A vote that a bound has stopped stays there, for tests to count.
    is_free = (lower < votes) & (votes < upper)
    shifted = np.where(is_free, centred(votes, skewness).clip(lower, upper), votes)
    centre = median(shifted, axis=1)
    if method.median == "whitened":
        root = fisher_root(problem, method.loss, theta)
        whiten = inverse_root(root @ root.mT)
        along = (votes - theta[:, None]) @ whiten.mT
        along = centred(along, skewness_of_votes(method, problem, theta, whiten))
        move = median(along, axis=1)[:, None] @ whiten @ root @ root.mT
        centre = (theta[:, None] + move).clip(lower, upper)[:, 0]
    return np.where(np.isfinite(centre), centre, theta), shifted
