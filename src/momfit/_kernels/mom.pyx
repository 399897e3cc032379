"""The median of means: fit each group of a series, and take the median of each parameter.

Debiasing replaces group j's estimate by the linear step t + (Jj'Jj)^-1 Jj'rj from the median t,
and takes the median again, twice. The group fits are then only a way to reach a good t. Where
the linear steps close in on it quickly from the start, they alone do the work.

Estimates are (g, k), with NaN where a group abstains.
"""

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY, NAN, fabs, isfinite
from libc.stdint cimport int8_t, int64_t, uint8_t
from libc.string cimport memcpy

from .arrays cimport new_array
from .groups cimport Groups, clipped, is_on_bound
from .machine cimport LANES
from .order cimport median_present
from .partition cimport CONTIGUOUS, LABELLED, Partition
from .solver cimport (
    CONVERGED,
    DIVERGED,
    NOT_FINITE,
    POOR_FIT,
    STALLED,
    SUSPECT,
    TOO_FEW_ROWS,
    UNIDENTIFIED,
    Problems,
    Solver,
    Values,
    copy_rows,
    row_of,
)
from .symmetry cimport Symmetries, align_one, symmetries_of
from .triangle cimport packed

cnp.import_array()

from .solver import MAX_PASSES, TOLERANCE

cdef double FULL_TOLERANCE = TOLERANCE
cdef int64_t FULL_PASSES = MAX_PASSES
# Squared moves of the median, in standard errors of one group's estimate.
cdef double NEAR = 1
cdef double STILL = 4e-4
# A step may raise the cost by this factor, since a median does not minimise it.
cdef double WORSE = 2

cdef enum:
    # Before debiasing, the group fits are only a start: short, and on a sample of a long group.
    ROUGH_PASSES = 30
    ROUGH_ROWS = 64
    MOST_STEPS = 12


@cython.final
cdef class GroupFits(Groups):
    cdef Symmetries symmetries
    cdef bint debias, whiten, one_step
    cdef double* votes
    cdef double soundest_move
    cdef double cost_limit  # on the mean cost of an estimate, from that of the start
    cdef bint is_curved

    cdef int fit(self, Py_ssize_t index) except -1 nogil:
        """Takes the start in `centre`, and leaves the estimate there. Returns the status."""
        cdef Py_ssize_t i, thinning
        cdef int status
        if not self.load(index):
            return TOO_FEW_ROWS
        for i in range(self.k):
            self.start[i] = self.centre[i] = clipped(self, self.centre[i], i)
        if self.one_step:
            return self.step_once()
        if not self.debias:
            status = self.fit_groups(1, FULL_TOLERANCE, FULL_PASSES)
            if status != NOT_FINITE:
                self.measure(1)
                if self.whiten:
                    self.whiten_centre()
            return self.verdict(status)

        # An odd stride does not alias with pairs of replicates.
        thinning = self.partition.length // (self.g * max(ROUGH_ROWS, 16 * self.k)) + 1
        thinning = 1 if thinning <= 2 else min(thinning, 63) | 1
        status = self.debiased(thinning)
        # The steps bend enough to matter once the noise is about a quarter of the signal.
        if (status == CONVERGED or status == SUSPECT) and self.is_curved and self.is_noisy(5):
            self.step_from_pooled()
        return self.verdict(status)

    cdef int verdict(self, int status) noexcept nogil:
        if status == NOT_FINITE or not isfinite(self.typical_cost):
            return NOT_FINITE
        # Steps that closed in slowly, or that changed a sign, may have found another valley.
        cdef bint is_doubtful = self.is_curved
        cdef Py_ssize_t i
        for i in range(self.k):
            is_doubtful |= not self.solver.is_linear[i] and self.centre[i] * self.start[i] < 0
        return POOR_FIT if status == CONVERGED and (is_doubtful or self.is_noisy(1)) else status

    cdef int step_from_pooled(self) except -1 nogil:
        """Takes the last steps from a more precise point than the median, if that does no harm.

        The error of the point that they start from bends every step alike, which a sign test
        takes for evidence. In heavy tails, weighting the groups makes that error much smaller.
        """
        cdef double limit = min(WORSE * self.mean_cost(), self.cost_limit)
        memcpy(self.soundest, self.previous, 8 * self.k)
        for _ in range(2):
            self.measure(1)
            self.pool(True)
            self.shift_centre()
        self.measure(1)
        if self.mean_cost() <= limit and self.vote_by_steps():
            self.measure(1)
            if self.mean_cost() <= limit and self.has_information():
                return 0
        memcpy(self.centre, self.soundest, 8 * self.k)
        self.measure(1)
        return self.vote_by_steps()

    cdef int debiased(self, Py_ssize_t thinning) except -1 nogil:
        """Tries ever slower ways to a point from which the linear steps settle."""
        cdef int status
        self.soundest_move, self.is_curved = INFINITY, False
        memcpy(self.centre, self.start, 8 * self.k)
        cdef bint has_closed_in = self.step_on_sample(thinning) and self.step_boldly(1, False)
        has_closed_in = has_closed_in and not self.has_leapt()
        if has_closed_in and not self.is_noisy(1):
            return CONVERGED
        # The typical group may be blind to a peak that the steps have lost.
        memcpy(self.soundest, self.centre, 8 * self.k)
        memcpy(self.centre, self.start, 8 * self.k)
        self.measure(1)
        self.cost_limit = WORSE * self.mean_cost() + self.rounding()
        if has_closed_in:
            memcpy(self.centre, self.soundest, 8 * self.k)
            self.measure(1)
            if self.mean_cost() <= self.cost_limit:
                return CONVERGED
        self.is_curved = True
        if thinning > 1 and self.fit_groups(thinning, 0.5, ROUGH_PASSES) != NOT_FINITE:
            if self.step_warily() == CONVERGED:
                return CONVERGED
        if self.fit_groups(1, 0.5, ROUGH_PASSES) == NOT_FINITE:
            return NOT_FINITE
        if self.step_warily() == CONVERGED:
            return CONVERGED
        # Small, noisy groups can all run off together, and leave their median on a plateau.
        memcpy(self.centre, self.start, 8 * self.k)
        status = self.step_warily()
        if status == STALLED and self.soundest_move <= 10 * NEAR:
            # In such noise the steps may never settle. The shortest that did no harm will serve.
            memcpy(self.centre, self.soundest, 8 * self.k)
            status = self.step_once()
        return SUSPECT if status == CONVERGED else status

    cdef bint has_leapt(self) noexcept nogil:
        """Whether the last move, however short it looked, ran far along a valley that may bend."""
        cdef const double* gram = self.linear.gram + self.typical * packed(self.k, 0)
        cdef Py_ssize_t i
        cdef double move
        for i in range(self.k):
            move = fabs(self.centre[i] - self.previous[i])
            if not self.solver.is_linear[i] and move > 0.1 * fabs(self.previous[i]) and (
                gram[packed(i, i)] * move * move > 10 * NEAR * self.typical_cost
            ):
                return True
        return False

    cdef int step_once(self) except -1 nogil:
        self.free_bounds()
        self.measure(1)
        return CONVERGED if self.vote_by_steps() else UNIDENTIFIED

    cdef int fit_groups(
        self, Py_ssize_t thinning, double tolerance, int64_t max_passes
    ) except -1 nogil:
        cdef Py_ssize_t group, i, at, k = self.k, n_converged = 0, n_finite = 0
        cdef bint was_linearized = False, abstains
        cdef int status
        memcpy(self.centre, self.start, 8 * k)
        self.start_groups()
        self.groups.thinning = thinning * self.partition.pitch
        self.groups.lower, self.groups.upper = Values(self.lower, 0), Values(self.upper, 0)
        self.solution.tolerance, self.solution.max_passes = tolerance, max_passes
        self.solver.solve_all(&self.groups, &self.solution)
        memcpy(self.estimates, self.groups.theta, 8 * self.g * k)

        for group in range(self.g):
            status = self.solution.status[group]
            n_converged += status == CONVERGED
            n_finite += status != NOT_FINITE
            if status != CONVERGED and not was_linearized:
                # A group that ran off had information at the start. One with none abstains.
                self.linearize(1)
                was_linearized = True
            align_one(
                &self.symmetries, self.estimates + group * k, self.centre, self.lower, self.upper,
                self.scratch,
            )
            for i in range(k):
                at = group * k + i
                abstains = status != CONVERGED and (
                    not self.linear.identified[at] or self.estimates[at] == self.centre[i]
                ) and not is_on_bound(self, self.centre[i], i)
                self.votes[at] = NAN if abstains or status == NOT_FINITE else self.estimates[at]
        if n_finite == 0:
            return NOT_FINITE
        if not self.take_median():
            return UNIDENTIFIED
        if 2 * n_converged >= n_finite:
            return CONVERGED
        return SUSPECT if 5 * n_converged >= n_finite else DIVERGED

    cdef bint take_median(self) noexcept nogil:
        """Whether every parameter has a vote. One that has none keeps a value that fits."""
        cdef Py_ssize_t i
        cdef double value
        cdef bint has_votes = True
        for i in range(self.k):
            value = median_present(self.votes + i, self.g, self.k, self.scratch)
            if value != value:
                has_votes = False
                value = median_present(self.estimates + i, self.g, self.k, self.scratch)
            if isfinite(value):
                self.centre[i] = value
        return has_votes

    cdef void free_bounds(self) noexcept nogil:
        if self.lower != NULL:
            memcpy(self.held_lower, self.lower, 8 * self.k)
            memcpy(self.held_upper, self.upper, 8 * self.k)
            self.groups.lower.data, self.groups.upper.data = self.held_lower, self.held_upper

    cdef bint hold_bounds(self) noexcept nogil:
        """Holds the parameters whose median has reached a bound. True if there is a new one."""
        cdef Py_ssize_t i
        cdef bint is_new = False
        for i in range(self.k if self.lower != NULL else 0):
            if is_on_bound(self, self.centre[i], i) and self.held_lower[i] < self.held_upper[i]:
                self.held_lower[i] = self.held_upper[i] = self.centre[i]
                is_new = True
        return is_new

    cdef bint vote_by_steps(self) noexcept nogil:
        """Moves the centre to the median of the linear steps. True if every parameter has votes."""
        cdef Py_ssize_t group, i, at, k = self.k
        cdef double value, centre, low = -INFINITY, high = INFINITY
        cdef bint is_sound
        cdef const double* steps = self.linear.step
        cdef const uint8_t* identified = self.linear.identified
        cdef double* estimates = self.estimates
        cdef double* votes = self.votes
        memcpy(self.previous, self.centre, 8 * k)
        for i in range(k):
            # A held parameter keeps the votes that put it on its bound, for tests to count.
            if self.lower != NULL and self.held_lower[i] == self.held_upper[i] and (
                self.lower[i] < self.upper[i]
            ):
                continue
            centre = self.centre[i]
            if self.lower != NULL:
                low, high = self.lower[i], self.upper[i]
            for group in range(self.g):
                at = group * k + i
                value = centre + steps[at]
                is_sound = identified[at] and fabs(value) < INFINITY
                value = estimates[at] = low if value < low else high if value > high else value
                votes[at] = value if is_sound else NAN
        if not self.take_median():
            return False
        if self.whiten:
            self.whiten_centre()
        return True

    cdef int step_on_sample(self, Py_ssize_t thinning) except -1 nogil:
        """The first steps need only one pack of short groups, or else some rows of each."""
        cdef Py_ssize_t g = self.g
        cdef bint is_near
        if thinning == 1 and g > LANES and self.partition.scheme not in (CONTIGUOUS, LABELLED):
            self.g = self.groups.series.count = LANES
            is_near = self.step_boldly(1, True) and self.count_wild() < 3
            self.g = self.groups.series.count = g
            if is_near:
                return True
            # Fewer rows in each group leave more groups free of outliers.
            memcpy(self.centre, self.start, 8 * self.k)
        if thinning == 1 and self.partition.length >= 3 * g * (2 * self.k + 1):
            thinning = 3
        return thinning == 1 or self.step_boldly(thinning, True)

    cdef int step_boldly(self, Py_ssize_t thinning, bint is_sample) except -1 nogil:
        """Whether the steps close in quickly. They give up at the first sign of trouble."""
        cdef Py_ssize_t step
        cdef double move, last_move = INFINITY, last_cost = INFINITY
        self.free_bounds()
        for step in range(MOST_STEPS):
            self.measure(thinning)
            if not self.vote_by_steps() or self.hold_bounds():
                return False
            move = self.measure_move()
            # What is left after a move of 25 standard errors, two full steps can mend.
            if is_sample and move * thinning <= 625 * NEAR:
                return True
            # The next move would be about as much shorter again.
            if step and move <= NEAR and move * move <= STILL * max(move, last_move):
                return True
            if not (
                move < 0.1 * last_move or (move > NEAR and self.typical_cost < 0.7 * last_cost)
            ):
                return False
            last_move, last_cost = move, self.typical_cost
        return False

    cdef int step_warily(self) except -1 nogil:
        """Takes two steps or more, until the last is short and leaves the cost no worse."""
        cdef Py_ssize_t step, i, n_steps = 0
        cdef bint has_votes = False, is_settled = False, is_blind = False
        cdef double cost, least_cost = INFINITY, move = INFINITY
        self.free_bounds()
        for step in range(2 * MOST_STEPS):
            self.measure(1)
            cost = self.mean_cost()
            if step == 0:
                is_blind = not self.has_information()
                if not isfinite(self.typical_cost):
                    return NOT_FINITE
            elif not (
                cost <= WORSE * least_cost + self.rounding()
                and (is_blind or self.has_information())
            ):
                for i in range(self.k):
                    self.centre[i] = (self.centre[i] + self.previous[i]) / 2
                for i in range(self.k if self.lower != NULL else 0):
                    if self.held_lower[i] == self.held_upper[i]:
                        self.centre[i] = self.held_lower[i]
                is_settled, move = False, INFINITY
                continue
            if is_settled and cost > self.cost_limit:
                break
            if is_settled:
                return CONVERGED if has_votes else UNIDENTIFIED
            if move < self.soundest_move and cost <= self.cost_limit:
                self.soundest_move = move
                memcpy(self.soundest, self.previous, 8 * self.k)
            least_cost = min(least_cost, cost)
            has_votes = self.vote_by_steps()
            n_steps += 1
            move = INFINITY if self.hold_bounds() else self.measure_move()
            is_settled = n_steps >= 2 and move <= NEAR
        return STALLED

    cdef void whiten_centre(self) noexcept nogil:
        """Moves the centre to the median in coordinates where the estimates are uncorrelated."""
        cdef Py_ssize_t group, i, j, k = self.k, m = k + 1
        cdef double* root = self.pool(False)
        cdef double value
        for i in range(k):
            for group in range(self.g):
                value = 0
                for j in range(i, k):
                    value += root[i * m + j] * (self.votes[group * k + j] - self.centre[j])
                self.scratch[group] = value
            root[i * m + k] = median_present(self.scratch, self.g, 1, self.scratch)
        self.shift_centre()


def median_of_means(
    Solver solver not None, Partition partition not None, start, lower, upper, settings, symmetries,
    bint debias, bint whiten, bint one_step=False,
):
    """Returns theta, the median cost of a row, the status and the (count, g, k) group estimates,
    and whether every status is plain convergence.

    With `one_step`, the estimates are the linear steps from the start, and the cost is that there.
    """
    cdef Problems series
    solver.pose(&series, partition.rows, lower, upper, settings)
    cdef Py_ssize_t index, at, count = series.series.count, k = solver.k
    cdef Py_ssize_t size = partition.most_groups * k
    cdef cnp.ndarray theta = copy_rows(start, count, k)
    cdef cnp.ndarray cost = new_array(cnp.NPY_FLOAT64, count)
    cdef cnp.ndarray status = new_array(cnp.NPY_INT8, count)
    cdef cnp.ndarray votes = new_array(cnp.NPY_FLOAT64, count, partition.most_groups, k)
    cdef int8_t* statuses = <int8_t*>cnp.PyArray_DATA(status)
    cdef bint is_plain = True
    cdef GroupFits fits = GroupFits.__new__(GroupFits, solver, partition)
    fits.symmetries = symmetries_of(symmetries, k, solver.is_linear)
    fits.debias, fits.whiten, fits.one_step = debias, whiten, one_step
    partition.reset(debias)
    with nogil:
        for index in range(count):
            fits.centre = <double*>cnp.PyArray_DATA(theta) + index * k
            fits.votes = <double*>cnp.PyArray_DATA(votes) + index * size
            fits.lower, fits.upper = row_of(series.lower, index), row_of(series.upper, index)
            fits.groups.settings = Values(row_of(series.settings, index), 0)
            statuses[index] = fits.fit(index)
            (<double*>cnp.PyArray_DATA(cost))[index] = fits.typical_cost
            is_plain &= statuses[index] == CONVERGED
            for at in range(fits.g * k, size):
                fits.votes[at] = NAN
    return theta, cost, status, votes, is_plain
