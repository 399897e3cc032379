"""Inference for the median of means, from the group estimates alone."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from momfit._estimators import MOM, Estimate
from momfit._estimators.mom_counts import centred, skewness_of_votes
from momfit._inference.base import Inference, Interval, Test, Tester, lazy
from momfit._inference.counts import CountNoise
from momfit._inference.heavy_tails import HeavyTailedNoise
from momfit._inference.hypotheses import chi2_test
from momfit._inference.members import without
from momfit._inference.roots import whitening
from momfit._inference.sign_flips import joint_sign_test
from momfit._kernels.errors import row_lengths
from momfit._kernels.order import median
from momfit._kernels.signs import sign_interval, sign_test
from momfit._kernels.solver import Linear
from momfit._models.losses import LIKELIHOODS
from momfit._solvers.problem import Problem
from momfit._solvers.quantiles import MAD_TO_SD
from momfit._solvers.tangents import bounds_holding
from momfit._status import FitWarning, Status
from momfit._typing import Flags, Floats, Integers
lazy from momfit._kernels.likelihood import log_ratios

# The median absolute deviation is as precise as the standard deviation of this share of the data.
_MAD_EFFICIENCY = 0.3675
# The joint chi-square calibration needs about this many groups for each pattern of signs.
_GROUPS_PER_ORTHANT = 10
# A true hypothesis hardly ever raises the median group's cost by more than this factor.
_NEAR_COST = 2.5


class MOMInference(HeavyTailedNoise):
    method: MOM
    own_members = ("group_params", "groups")

    @lazy
    def group_params(self) -> Floats:
        votes: Floats = self.estimate.details["group_params"]
        counts = self.estimate.details.get("n_groups")
        if counts is not None and self.method.groups is None and len(counts) == 1 and counts[0]:
            return votes[:, : counts[0]]
        if self.estimate.is_plain:
            return votes
        # Tests split every series, so the groups of one that was never fitted need their places.
        lacking = max(self.method.split(self.problem).most_groups - votes.shape[1], 0)
        return np.pad(votes, ((0, 0), (0, lacking), (0, 0)), constant_values=np.nan)

    @lazy
    def groups(self) -> Integers:
        """For one series."""
        return self._method_used.split(self.problem).labels_of(0)

    @lazy
    def _method_used(self) -> MOM:
        return self.method.with_groups(self.group_params.shape[1]) if self._lowered else self.method

    @lazy
    def _lowered(self) -> int:
        """For one series whose groups had to be made larger, how many the rule gave. Else 0."""
        by_rule = self.method.split(self.problem).most_groups
        return by_rule if self.method.groups is None and self.group_params.shape[1] < by_rule else 0

    def cautions(self) -> list[str]:
        if "is_lost" in self.estimate.details:
            return [
                "The median of the group fits describes the data poorly. Each group may see too "
                "little of the curve: use the stratified partition, fewer groups, or debias=True."
            ]
        if not self._lowered:
            return []
        lack = (
            "held too few events"
            if self.method.loss in LIKELIHOODS
            else "saw too little of the curve"
        )
        return [
            f"MOM used {self.group_params.shape[1]} groups, since each of {self._lowered} {lack}. "
            "It then withstands fewer outliers; method='mm' has no such limit."
        ]

    @lazy
    def n_votes(self) -> Integers:
        counts: Integers = (self.group_params == self.group_params).sum(axis=1)
        return counts

    @lazy
    def identified(self) -> Flags:
        return super().identified & ((self.n_votes > 0) | self.is_held)

    @lazy
    def df(self) -> Floats:
        g = self.n_votes.max(axis=1)
        return np.where(g > 1, np.maximum(_MAD_EFFICIENCY * g, 1), 0)

    @lazy
    def scale(self) -> Floats:
        return self.robust_scale

    @lazy
    def _free_deviations(self) -> Floats:
        is_out = (self.is_held | ~self.identified)[:, None, :]
        return np.where(is_out, 0, self.group_params - self.theta[:, None, :])

    @lazy
    def _whitened_root(self) -> Floats:
        """Of the whitened median's covariance. The design whitens, so a wild y cannot move it."""
        whiten, restore = whitening(self.linear.root)
        return restore * _median_errors(self._free_deviations @ whiten.mT)[:, None, :]

    @lazy
    def errors(self) -> Floats:
        if self.method.median == "whitened":
            return super().errors
        return _median_errors(self._free_deviations)

    @lazy
    def cov(self) -> Floats:
        """The median of g normal estimates has pi/2 times the variance of their mean."""
        root = self._whitened_root
        if self.method.median == "whitened":
            return root @ root.mT
        # Two medians are correlated as the signs of their estimates are: 1 - 2 angle / pi.
        units = _units(root)
        apart, along = (
            np.stack(
                [row_lengths(units + sign * unit[:, None]) for unit in units.swapaxes(0, 1)],
                1,
            )
            for sign in (-1, 1)
        )
        errors = self.errors[:, :, None]
        return (1 - 4 / np.pi * np.arctan2(apart, along)) * errors * errors.mT

    @lazy
    def cov_root(self) -> Floats:
        """Medians of all but collinear estimates often come from one group. They then stray from
        the valley no further than one group does, whatever the limit for many groups says. Where
        they have strayed further, the groups show it."""
        root = self._whitened_root
        if self.method.median == "whitened":
            return root
        whiten, restore = whitening(root)
        variances, axes = np.linalg.eigh(
            np.nan_to_num(whiten @ self.cov @ whiten.mT).clip(-1e99, 1e99)
        )
        one_group = np.max(self.n_votes, axis=1, initial=2, keepdims=True) / (np.pi / 2)
        strayed = median(self._free_deviations @ whiten.mT @ axes, axis=1)
        most = np.fmax(one_group, np.square(strayed))
        return restore @ (axes * np.sqrt(variances.clip(0, most))[:, None, :])

    def intervals(self) -> dict[str, Callable[[float], Interval]]:
        return {
            "exact": partial(self._sign_interval, "exact"),
            "chi2": partial(self._sign_interval, "chi2"),
            "wald": self.wald_interval,
        }

    def _sign_interval(self, calibration: str, level: float) -> Interval:
        low, high, has_open = sign_interval(self.group_params, level, calibration == "exact")
        short = self.n_votes[(low == -np.inf) & np.less(*self.problem.bounds())] if has_open else ()
        if g := min(filter(None, short), default=0):
            warnings.warn(
                f"{g} groups cannot give a {100 * level:g}% interval, so it is unbounded. "
                f"They reach a confidence_level of {1 - 2.0 ** (1 - g):.4g} at most. Ask for that, "
                f"or use {int(np.ceil(1 - np.log2(1 - level)))} groups or more.",
                FitWarning,
                stacklevel=5,
            )
        return self.within_bounds(low, high)

    def tests(self, n_tested: int) -> dict[str, Tester]:
        if n_tested == 1:
            return {name: partial(self._sign_test, name) for name in ("exact", "chi2")}
        return {"sign-flip": self._joint_test, "chi2": self._joint_chi2_test}

    def _deviations(self, votes: Floats, indices: list[int], values: Floats) -> Floats:
        """(count, g, q) estimates less the hypothesis, with ties as exact zeros."""
        deviations = votes.take(indices, 2) - values[:, None]
        # The resolution costs a pass over the rows, and matters only if some estimate is this near.
        size = np.abs(self.theta[:, None]).max(2, keepdims=True)
        if np.count_nonzero(np.abs(deviations) <= 1e-7 * size):
            g = np.sqrt(self.n_votes[:, indices])
            deviations[np.abs(deviations) <= (g * self.resolution[:, indices])[:, None, :]] = 0
        return deviations

    def _sign_test(self, calibration: str, indices: list[int], values: Floats) -> Test:
        deviations, outward = self._deviations(self.group_params, indices, values)[:, :, 0], None
        if self.problem.lower is not None:
            lower, upper = (bounds[:, indices] == values for bounds in self.problem.bounds())
            outward = np.subtract(upper, lower, dtype=float)
        statistic, pvalue, smallest = sign_test(deviations, outward, calibration == "exact")
        return Test(statistic, pvalue, 1, calibration, smallest)

    def _votes_on(self, indices: list[int], values: Floats) -> tuple[Floats, Floats, Linear]:
        """The group estimates for a joint test, and the point and linearisation that go with them.

        Whitening magnifies the curvature of the model between the estimate and the hypothesis.
        Linear steps from the hypothesis itself are free of it, but have no power from afar, so
        they are used where the hypothesis fits about as well as the estimate.
        """
        if not self.method.debias:
            return self.group_params, self.theta, self.linearized(self.theta, self.is_held, indices)
        point = self.theta.copy()
        point[:, indices] = values
        if len(indices) < self.problem.n_free:
            held = self.problem.starting_at(self.theta).holding(indices, values)
            refit = self._method_used.fit_from(held, held.start).theta
            point = np.where(np.isfinite(refit), refit, point)
        # Steps that a bound cut short would not be symmetric.
        is_held = self.problem.on_bound(point)
        lower, upper = bounds_holding(point, without(is_held, indices))
        unbounded = replace(self.problem, lower=lower, upper=upper)
        steps = self._method_used.fit_from(unbounded, point, one_step=True)
        is_near = (steps.status == Status.CONVERGED) & (
            steps.cost <= _NEAR_COST * self.estimate.cost
        )
        votes = np.where(is_near[:, None, None], steps.details["group_params"], self.group_params)
        point = np.where(is_near[:, None], point, self.theta)
        is_held = np.where(is_near[:, None], is_held, self.is_held)
        return votes, point, self.linearized(point, is_held, indices)

    def _whitened(self, indices: list[int], values: Floats) -> Floats:
        counts = self.estimate.details.get("n_groups")
        if counts is not None and self.method.groups is None and len(counts) > 1:
            return self._whitened_apart(counts, indices, values)
        votes, point, linear = self._votes_on(indices, values)
        deviations = self._deviations(votes, indices, values)
        deviations = np.where(self.identified[:, None, indices], deviations, 0)
        whitened = self._along(deviations, whitening(linear.root[:, indices])[0], point, indices)
        return np.where(np.isfinite(whitened).all(axis=2, keepdims=True), whitened, 0)

    def _whitened_apart(self, counts: Integers, indices: list[int], values: Floats) -> Floats:
        """For series that ended with different numbers of groups."""
        whitened = np.zeros((*self.group_params.shape[:2], len(indices)))
        for count in np.unique(counts[self.has_estimate]).tolist():
            at = np.flatnonzero(self.has_estimate & (counts == count))
            estimate = self.estimate.take(at)
            problem = self.problem.take(at)
            method = self.method.with_groups(count) if count else self.method
            width = method.split(problem).most_groups
            estimate.details["group_params"] = self.group_params[at, :width]
            del estimate.details["n_groups"]
            part = type(self)(problem, method, estimate)
            whitened[at, :width] = part._whitened(indices, values[at])
        return whitened

    def _along(self, deviations: Floats, axes: Floats, point: Floats, indices: list[int]) -> Floats:
        return deviations @ axes.mT

    def _joint_test(self, indices: list[int], values: Floats) -> Test:
        whitened = self._whitened(indices, values)
        lengths = np.abs(whitened).max(axis=2, keepdims=True)
        directions = _units(whitened / lengths)
        return joint_sign_test(np.sign(whitened), directions, self.problem.seed)

    def _joint_chi2_test(self, indices: list[int], values: Floats) -> Test:
        signs = np.sign(self._whitened(indices, values))
        needed = _GROUPS_PER_ORTHANT * 2 ** len(indices)
        g = np.count_nonzero(signs.any(axis=2), axis=1)
        if (g[self.has_estimate] < needed).any():
            raise ValueError(
                f"A chi2 test of {len(indices)} parameters rejects too often with fewer than "
                f"{needed} groups, and there are {g[self.has_estimate].min()}. Leave calibration "
                "out, for a test that holds its level."
            )
        return chi2_test(log_ratios(signs)[0], len(indices))


def _units(vectors: Floats) -> Floats:
    """Along the last axis. One that has no direction becomes zeros."""
    units: Floats = vectors / row_lengths(vectors)[:, :, None]
    units[~np.isfinite(units)] = 0
    return units


def _median_errors(deviations: Floats) -> Floats:
    """The standard error of the median of each column of (count, g, k) estimates."""
    g = (deviations == deviations).sum(axis=1)
    spread = median(np.abs(deviations - median(deviations, axis=1)[:, None, :]), axis=1)
    # The median absolute deviation of a few values runs low, by about this factor.
    errors: Floats = MAD_TO_SD * spread * (g / (g - 0.8)) * np.sqrt(np.pi / 2 / g)
    return errors


class CountMOMInference(CountNoise, MOMInference):
    def _along(self, deviations: Floats, axes: Floats, point: Floats, indices: list[int]) -> Floats:
        """The votes are skewed along these axes too. One tied with the hypothesis stays so."""
        along = super()._along(deviations, axes, point, indices)
        if not self.method.debias:
            return along
        axes = axes @ np.eye(self.theta.shape[1])[indices]
        skewness = skewness_of_votes(self._method_used, self.problem, point, axes)
        return np.where(along == 0, 0, centred(along, skewness))


def _choose(problem: Problem, method: MOM, estimate: Estimate) -> Inference:
    kind = CountMOMInference if method.loss in LIKELIHOODS else MOMInference
    return kind(problem, method, estimate)


INFERENCE = _choose
