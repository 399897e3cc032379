"""The median of means of a series that does not fit in memory.

A sample gives the start. Each pass then reduces the groups to triangles, and the usual estimator,
run on those, takes the groups' linear steps and their median. Only triangles and sums move.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from momfit._api.complaints import too_few_rows
from momfit._distributed.arguments import narrowed
from momfit._distributed.mom_result import PartitionedResult
from momfit._distributed.partitions import Partitions, Reader
from momfit._distributed.survey import Survey, check_groups, merge_surveys, survey
from momfit._distributed.triangles import (
    Dealer,
    Request,
    Sums,
    inference_at,
    linearize,
    merge_sums,
)
from momfit._estimators import MOM, Estimate, Method
from momfit._estimators.batch import estimate_batch
from momfit._inference import infer
from momfit._inputs import number_labels
from momfit._inputs.parameters import draw_seed
from momfit._kernels.order import median
from momfit._kernels.rows import Rows, rectangular
from momfit._kernels.solver import TOLERANCE
from momfit._parallel import count_workers
from momfit._solvers.problem import Problem
from momfit._starts import find_start
from momfit._status import Status
from momfit._typing import Floats

_MOST_PASSES = 24
# A group with a gross outlier can drift for long, and votes on the same side wherever it stops.
_PASSES_FOR_ALL = 12
# A step may raise the typical cost by this factor, since a median does not minimise it.
_WORSE = 2
# A squared change this small beside the squared fitted values is rounding.
_ROUNDING = 1e-26
# A fit to noise does not put every parameter this many standard errors from zero.
_SHARP = 10


def fit_partitions(
    model: Any, rows: dict[str, Any], parameters: dict[str, Any], method: Method, rng: Any,
    workers: int,
) -> PartitionedResult:  # fmt: skip
    """`rows` holds x, y, data and sigma, and `parameters` holds start, bounds and fixed."""
    if not isinstance(method, MOM) or method.loss != "squared":
        raise ValueError(
            f"method is {method!r}, which needs all rows in memory, and they are on Dask. Use "
            "method='mom' with its squared loss or, if they fit, call compute() on them first."
        )
    count_workers(workers)
    rows = narrowed(method, model, rows, parameters["start"], parameters["fixed"])[0]
    is_named = isinstance(method.groups, str)
    rows["groups"] = None
    if method.has_own_columns and not is_named:
        rows["groups"] = np.where(method.groups < 0, np.nan, method.groups)
    reader = Reader(model, rows, parameters, method.groups if is_named else None)
    partitions = Partitions(reader, rows)
    found = partitions.reduce(partial(survey, draw_seed(rng)), merge_surveys)

    total = sum(size.n_used for size in found.sizes)
    n_rows = sum(size.n_rows for size in found.sizes)
    if total < method.fewest_rows(found.sample.n_free)[0]:
        raise too_few_rows(method, found.sample.n_free, total, n_rows)
    sample, on_sample, dealers = _plan(method, found, total)
    passes = _Passes(partitions, dealers, sample, on_sample)
    estimate = estimate_batch(passes, sample)
    origin = replace(found.origin, n_rows=sample.rows.total)
    lengths = [size.n_rows for size in found.sizes]
    return PartitionedResult(
        sample, method, estimate, origin, passes.sums, partitions, dealers, lengths
    )


def _plan(method: MOM, found: Survey, total: int) -> tuple[Problem, MOM, list[Dealer]]:
    """The sample, the method for it, and what each partition needs to find its rows' groups."""
    sample, sizes = found.sample, found.sizes
    codes: list[Any] = [None] * len(sizes)
    if method.has_own_columns:
        labels = [label for size in sizes for label in size.labels]
        numbers, distinct = number_labels(labels, "MOM's groups", order="sorted")
        firsts = np.cumsum([0, *[len(size.labels) for size in sizes]])
        g, codes = len(distinct), np.split(numbers, firsts[1:-1])
        counts = np.bincount(numbers, np.concatenate([size.counts for size in sizes]))
        # As many rows of each group as show whether it has enough.
        few = np.repeat(np.arange(float(g)), np.minimum(counts, sample.n_free).astype(np.int64))
        method.check(
            replace(sample, rows=rectangular((few,) * len(sample.rows.columns), 1, len(few)))
        )
        *columns, own = sample.rows.columns
        columns.append(numbers[firsts[found.partitions] + own.astype(np.int64)].astype(float))
        sample = replace(sample, rows=rectangular(tuple(columns), 1, sample.rows.total))
        on_sample = method
    elif method.groups is None:
        on_sample = replace(method, zeta=method.zeta or total**-0.5)
        g = on_sample.split(sample).most_groups
    else:
        g, room = int(method.groups), sample.rows.total // (2 * sample.n_free + 1)
        on_sample = method if sample.rows.total == total else replace(method, groups=min(g, room))
    check_groups(g)
    befores = np.cumsum([0, *[size.n_used for size in sizes]])[:-1].tolist()
    seeds = np.random.default_rng(sample.seed).integers(2**63, size=len(sizes)).tolist()
    return sample, on_sample, [
        Dealer(method.partition, g, seed, before, total, own)
        for seed, before, own in zip(seeds, befores, codes, strict=True)
    ]  # fmt: skip


class _Passes(Method):
    """An estimator of the sample that goes on to all rows. It keeps the sums at its estimate."""

    sums: Sums | None = None

    def __init__(
        self, partitions: Partitions, dealers: list[Dealer], sample: Problem, method: MOM
    ) -> None:
        self._partitions, self._dealers, self._sample = partitions, dealers, sample
        self._method, self._voter = method, MOM("group", median=method.median)
        self._shape = dealers[0].g, sample.engine.model.k

    def estimate(self, problem: Problem) -> Estimate:
        descend = self._debiased if self._method.debias else self._converged
        estimate = estimate_batch(self._method, problem)
        is_sharp = False
        if not np.isnan(estimate.theta).any():
            inference = infer(problem, self._method, estimate)
            is_sharp = bool((np.abs(estimate.theta) >= _SHARP * inference.stderr).all())
            estimate, self.sums = descend(estimate.theta[0])
        # The sample may be too thin for what all rows show, such as a narrow peak at the start.
        has_failed = estimate.status[0] > Status.UNIDENTIFIED
        if has_failed or (problem.is_started and not is_sharp):
            second, sums = descend(find_start(problem)[0])
            if second.status[0] <= Status.UNIDENTIFIED and (has_failed or self._is_lower(sums)):
                estimate, self.sums = second, sums
        estimate.is_plain = not estimate.status.any()
        return estimate

    @np.errstate(all="ignore")
    def _is_lower(self, sums: Sums) -> bool:
        assert self.sums is not None
        return self._typical(sums, sums.costs / self.sums.costs) < 1

    def _run(self, points: Floats, is_last: bool = False) -> Sums:
        scale = float(inference_at(self._sample, points).robust_scale[0]) if is_last else None
        points = np.broadcast_to(points, self._shape).copy()
        requests = [Request(dealer, points, scale) for dealer in self._dealers]
        sums = self._partitions.reduce(linearize, merge_sums, requests)
        if sums.counts.sum() != self._dealers[0].total:
            raise ValueError(
                "The data had other rows on a second pass. MOM reads them several times, so give "
                "any random step a seed, or write them to files first."
            )
        return sums

    def _typical(self, sums: Sums, values: Floats) -> float:
        """The median over the groups that have rows."""
        return float(median(np.where(sums.counts > 0, values, np.nan)[None])[0])

    def _debiased(self, theta: Floats) -> tuple[Estimate, Sums]:
        """Takes two steps or more, until the last is short and leaves the cost no worse."""
        previous, least_cost, n_steps, is_settled = theta, np.inf, 0, False
        estimate = _failure(theta, Status.NOT_FINITE)
        for _ in range(_MOST_PASSES):
            sums = self._run(theta, is_settled)
            points = np.broadcast_to(theta, self._shape)
            counts = np.maximum(sums.counts, 1)
            cost = self._typical(sums, sums.costs / counts)
            rounding = _ROUNDING * self._typical(sums, sums.reach(np.abs(points)))
            if not (cost < np.inf and cost <= _WORSE * least_cost + rounding):
                if not n_steps:
                    return estimate, sums
                theta, is_settled = (theta + previous) / 2, False
                continue
            if is_settled:
                return estimate, sums
            estimate = self._voter.fit_from(sums.as_problem(self._sample, points), theta)
            if estimate.status[0] == Status.NOT_FINITE:
                return estimate, sums
            if estimate.status[0] != Status.UNIDENTIFIED:
                estimate.status[0] = Status.CONVERGED
            previous, theta = theta, estimate.theta[0]
            least_cost, n_steps = min(least_cost, cost), n_steps + 1
            # Short is within one standard error of a group's estimate.
            moved = self._typical(sums, sums.reach(np.broadcast_to(theta - previous, self._shape)))
            is_settled = n_steps >= 2 and moved <= cost + rounding
        return _failure(theta, Status.STALLED), sums

    def _converged(self, theta: Floats) -> tuple[Estimate, Sums]:
        """Gauss-Newton in every group at once, halving a step that does not lower its cost."""
        g, k = self._shape
        points = np.tile(theta, (g, 1))
        trials, costs, is_done = points.copy(), np.full(g, np.inf), np.zeros(g, bool)
        for n_passes in range(1, 2 * _MOST_PASSES):
            sums = self._run(trials)
            is_better = (sums.costs <= costs * (1 + 1e-12)) & np.isfinite(sums.costs) & ~is_done
            points[is_better], costs[is_better] = trials[is_better], sums.costs[is_better]
            linear = sums.as_problem(self._sample, trials)
            spans = np.column_stack([np.arange(g), np.ones(g, np.int64)]) * (k + 1)
            groups = Rows(linear.rows.columns, linear.rows.shared, spans)
            targets = linear.engine.solver().solve(
                groups, trials, linear.lower, linear.upper, None, TOLERANCE / 1e4
            )[0]
            noise = TOLERANCE**2 * costs + _ROUNDING * sums.reach(np.abs(trials))
            is_short = is_better & (sums.reach(targets - trials) <= noise)
            points[is_short] = targets[is_short]
            is_done |= is_short | np.isinf(costs)
            trials = np.where(is_better[:, None], targets, (trials + points) / 2)
            is_fitted = np.isfinite(costs) & (sums.counts > 0)
            has_most = 2 * (is_done & is_fitted).sum() > is_fitted.sum()
            if is_done.all() or (n_passes >= _PASSES_FOR_ALL and has_most):
                break
        if not has_most:
            return _failure(theta, Status.DIVERGED if is_fitted.any() else Status.NOT_FINITE), sums

        # With the slopes at the median and no residuals, each group's step leads to its own fit.
        theta = median(points[is_fitted], axis=0)
        sums = self._run(theta, is_last=True)
        triangles = np.where(is_fitted[:, None, None], sums.triangles, 0)
        triangles[:, :, -1] = 0
        linear = replace(sums, triangles=triangles).as_problem(self._sample, points)
        estimate = self._voter.fit_from(linear, theta, one_step=True)
        votes = estimate.details["group_params"][0]
        np.copyto(votes, points, where=~np.isnan(votes))
        if self._voter.median == "coordinate" and not np.isnan(votes[is_fitted]).any():
            estimate.theta[0] = theta
            return estimate, sums
        return estimate, self._run(estimate.theta[0], is_last=True)


def _failure(theta: Floats, status: Status) -> Estimate:
    return Estimate(theta[None], np.full(1, np.nan), np.full(1, status, np.int8), False)
