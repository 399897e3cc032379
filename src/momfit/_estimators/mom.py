"""The median-of-means estimator."""

import numbers
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from momfit._estimators.counts import check_response, with_valid_response
from momfit._estimators.erm import ERM
from momfit._estimators.method import Estimate, Method
from momfit._estimators.mom_losses import vote_with_loss
from momfit._inputs import Table, brief, number_labels
from momfit._kernels.mom import median_of_means
from momfit._kernels.order import median
from momfit._kernels.partition import SCHEMES, Partition
from momfit._models.losses import LIKELIHOODS, LOSS_NAMES, SQUARED, Loss, LossName
from momfit._solvers.problem import Problem
from momfit._solvers.quantiles import MAD_TO_SD
from momfit._starts import find_start
from momfit._starts.candidates import hints_of
from momfit._status import OPTIMA, Status
from momfit._typing import Flags, Floats, Integers


@dataclass(frozen=True, eq=False, repr=False)
class MOM(Method):
    """Median of means: fit each of g groups of rows, and take the median of each parameter.

    Choose it for heavy tails, rare gross errors and bad batches. It is safe while fewer than half
    of the groups hold an outlier; for more outliers than that, or few rows, choose `MM`.

    Parameters
    ----------
    groups
        A count, one label for each row, or the name of a column of labels. None takes
        g = ceil(8 log(1/zeta)), lowered until each group has 2k + 1 rows (and from 17 to 16 for
        k > 3), and halved with a warning where groups that small cannot fit the curve.
    zeta
        For that rule. None takes 1/sqrt(T).
    debias
        Replaces each group's estimate by a linear step from the median, which is as likely to be
        above the truth as below. False gives the plain median of converged group fits.
    partition
        "stratified" gives every group the spread of x. "random" shuffles the rows. "contiguous"
        keeps neighbours together, which suits errors that come in runs.
    median
        "whitened" takes it in coordinates where the parameters are uncorrelated, which predicts
        better. Each estimate is then no longer the median of its own column of `group_params`.
    loss
        What each group minimises, as for `ERM`.
    """

    name = "mom"

    groups: Any = None
    zeta: float | None = None
    debias: bool = True
    partition: Literal["stratified", "random", "contiguous"] = "stratified"
    median: Literal["coordinate", "whitened"] = "coordinate"
    loss: LossName = "squared"
    _count: int = field(default=0, init=False)  # of the groups, where it is given outright
    _is_labelled: bool = field(default=False, init=False)

    def __post_init__(self) -> None:
        self._require_choice("partition", SCHEMES)
        self._require_choice("median", ("coordinate", "whitened"))
        self._require_choice("loss", LOSS_NAMES)
        if not isinstance(self.debias, bool | np.bool_):
            raise TypeError(f"MOM's debias is {brief(self.debias)}. Pass True or False.")
        if self.zeta is not None:
            if self.groups is not None:
                raise ValueError("MOM has both groups and zeta. Pass one or the other.")
            if not (isinstance(self.zeta, numbers.Real) and 0 < self.zeta < np.exp(-2 / 8)):
                raise ValueError(
                    f"MOM's zeta is {brief(self.zeta)}. Pass a number above 0 and below 0.778, "
                    "which gives three groups or more."
                )
        if isinstance(self.groups, numbers.Number | np.bool_):
            count: Any = self.groups
            is_count = count is not True and isinstance(count, numbers.Integral)
            if not (is_count and 0 < count < 2**30):
                raise ValueError(
                    f"MOM's groups is {brief(self.groups)}. Pass a positive whole number, or one "
                    "label for each row."
                )
            object.__setattr__(self, "_count", int(count))
        elif self.groups is not None:
            object.__setattr__(self, "_is_labelled", True)
            if not isinstance(self.groups, str):
                # Numbered now, so that the caller may go on to change the labels.
                object.__setattr__(self, "groups", _numbered(self.groups))

    def _options(self) -> tuple[object, ...]:
        groups = self.groups.tobytes() if isinstance(self.groups, np.ndarray) else self.groups
        return groups, self.zeta, self.debias, self.partition, self.median, self.loss

    def __eq__(self, other: object) -> bool:
        return isinstance(other, MOM) and self._options() == other._options()

    def __hash__(self) -> int:
        return hash(self._options())

    def __repr__(self) -> str:
        names = "groups", "zeta", "debias", "partition", "median", "loss"
        changed = [
            f"{name}={'<labels>' if isinstance(value, bytes) else repr(value)}"
            for name, value in zip(names, self._options(), strict=True)
            if value != getattr(MOM, name)
        ]
        return f"MOM({', '.join(changed)})"

    @property
    def has_own_columns(self) -> bool:
        return self._is_labelled

    def own_columns(self, data: Table) -> dict[str, Floats]:
        is_name = isinstance(self.groups, str)
        codes = _numbered(data.column(self.groups)) if is_name else self.groups
        return {"MOM's groups": np.where(codes < 0, np.nan, codes)}

    def fewest_rows(self, n_free: int) -> tuple[int, str]:
        k = max(1, n_free)
        if self._count:
            return self._count * k, f"Each group needs {k}, so use fewer groups, or method='mm'."
        if self._is_labelled:
            return super().fewest_rows(n_free)
        return 3 * (2 * k + 1), "For so few rows, use method='mm'."

    def check(self, problem: Problem) -> None:
        check_response(problem, self.loss)
        if self._is_labelled:
            sizes = np.bincount(problem.column(problem.engine.n_columns).astype(np.int64))
            small = np.flatnonzero((sizes > 0) & (sizes < problem.n_free))
            if len(small):
                raise ValueError(
                    f"Group {small[0]} of MOM's groups, counting the sorted labels from 0, has "
                    f"{sizes[small[0]]} usable rows for {problem.n_free} parameters. "
                    "Merge it with another, or leave its rows out."
                )

    def split(self, problem: Problem) -> Partition:
        count, label_column = self._count, -1
        if self._is_labelled:
            label_column = problem.engine.n_columns
            count = int(problem.rows.columns[label_column].max(initial=0)) + 1
        return Partition(
            problem.rows, problem.n_free or 1, count, self.zeta or 0.0, self.partition,
            label_column, problem.seed,
        )  # fmt: skip

    def estimate(self, problem: Problem) -> Estimate:
        family = problem.engine.model.family
        if family is not None and family.mom_refusal:
            raise ValueError(family.mom_refusal)
        if self.loss in LIKELIHOODS:
            return with_valid_response(problem, self.loss, self._rescued)
        return self._rescued(problem)

    def _rescued(self, problem: Problem) -> Estimate:
        # A family's start is made canonical, so that the groups vote in that form.
        is_ready = problem.is_started and problem.engine.model.family is None
        estimate = self.fit_from(problem, problem.start if is_ready else find_start(problem))
        if not problem.is_started and hints_of(problem) is not None:
            # The rest of the start was made to suit the values given, which may be far off.
            is_given = ~np.isnan(problem.start)
            is_partial = is_given.any(axis=-1) & ~is_given.all(axis=-1)
            estimate.status[is_partial & (estimate.status == Status.CONVERGED)] = Status.POOR_FIT
        elif estimate.is_plain:
            return estimate
        retried: list[tuple[Integers, Floats]] = []

        def afresh(astray: Integers) -> Estimate:
            part = problem.take(astray)
            retried.append((astray, find_start(part, trust_start=False)))
            found = self.fit_from(part, retried[0][1])
            if self.loss == "poisson":
                # A robust start may take the few large counts for outliers.
                found.retry(lambda at: self._from_likelihood(part.take(at)), part)
            return found

        estimate.retry(afresh, problem)
        if retried and self.loss == "squared":
            self._recover_lost(problem, estimate, *retried[0])
        return estimate

    def _from_likelihood(self, problem: Problem) -> Estimate:
        return self.fit_from(problem, ERM(self.loss).estimate(problem).theta)

    def _recover_lost(
        self, problem: Problem, estimate: Estimate, astray: Integers, robust: Floats
    ) -> None:
        """Groups that see too little of a narrow feature cannot fit it. Larger ones may."""
        status, part = estimate.status[astray], problem.take(astray)
        is_lost = _is_far_worse(part, estimate.theta[astray], robust)
        if not self.debias:
            # The plain median is what was asked for, however poor. One fit can at least say so.
            if problem.rows.count == 1 and is_lost[0]:
                estimate.details["is_lost"], estimate.is_plain = is_lost, False
            return
        if self.groups is None and (status == Status.UNIDENTIFIED).any():
            linear = part.engine.solver().linearize(part.rows, robust, part.lower, part.upper)
            is_lost |= (status == Status.UNIDENTIFIED) & linear.identified.all(axis=1)
        is_lost = (is_lost | (status == Status.STALLED)) & (status != Status.NOT_FINITE)
        estimate.status[astray[is_lost]] = Status.TOO_MANY_GROUPS
        estimate.is_plain &= not is_lost.any()
        if self.groups is not None:
            return
        lengths = problem.lengths[astray]
        for length in np.unique(lengths[is_lost]):
            at = np.flatnonzero(is_lost & (lengths == length))
            count = self.split(problem.take(astray[at])).most_groups
            while len(at) and count > 3:
                count, part = max(count // 2, 3), problem.take(astray[at])
                fewer = self.with_groups(count).fit_from(part, robust[at])
                is_found = np.isin(fewer.status, OPTIMA)
                is_found &= ~_is_far_worse(part, fewer.theta, robust[at])
                fewer.status[:] = Status.CONVERGED
                fewer.details["n_groups"] = np.full(len(at), count)  # 0 elsewhere: by the rule
                estimate.put(astray[at[is_found]], fewer.take(is_found))
                at = at[~is_found]

    def with_groups(self, count: int) -> MOM:
        return replace(self, groups=count, zeta=None)

    def fit_from(self, problem: Problem, start: Floats, one_step: bool = False) -> Estimate:
        """One attempt, with no rescue. With `one_step`, only the groups' linear steps."""
        if self.loss == "squared":
            return self.vote(problem, start, SQUARED, None, self.debias, one_step)
        return vote_with_loss(self, problem, start, one_step)

    def vote(
        self, problem: Problem, start: Floats, loss: Loss, settings: Floats | None, debias: bool,
        one_step: bool = False,
    ) -> Estimate:  # fmt: skip
        """One run of the kernel."""
        engine = problem.engine
        theta, cost, status, votes, is_plain = median_of_means(
            engine.solver(loss, problem.workers), self.split(problem), start, problem.lower,
            problem.upper, settings, engine.symmetries, debias, self.median == "whitened",
            one_step,
        )  # fmt: skip
        return Estimate(theta, cost, status, is_plain, {"group_params": votes})


def _is_far_worse(problem: Problem, theta: Floats, rival: Floats) -> Flags:
    """Where a curve misses what the rival fits. The median group would not notice a lost peak.

    Outliers must not decide, nor MOM's mere giving way to them: so the curve has to lose both by
    clipped and by plain squares, and by far more than MOM's inefficiency explains.
    """
    with np.errstate(all="ignore"):
        own, other = (np.square(problem.engine.residuals(problem.rows, t)) for t in (theta, rival))
        variance = MAD_TO_SD**2 * median(problem.by_series(other))
        margin = np.maximum(20 + 15 * problem.n_free, problem.lengths / 4) * variance
        cap = problem.by_row(16 * variance)
        clipped = problem.totals(np.fmin(own, cap) - np.fmin(other, cap))
        return (clipped > margin) & ~(problem.totals(own - other) <= margin)


def _numbered(labels: object) -> Integers:
    codes = number_labels(labels, "MOM's groups", order="sorted")[0]
    codes.flags.writeable = False
    return codes
