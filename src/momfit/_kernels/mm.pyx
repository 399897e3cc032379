"""The MM-estimate of one series after another.

1. Search a sample of the rows for the S-estimate, as subsets.pyx does.
2. Descend the bisquare loss on all rows from the best three, and from each start by way of a
   shrinking cutoff, which finds a narrow feature that the search took for outliers.
3. From the lowest of those, solve for the curve and the inlier scale together. The M-scale of
   step 1 bounds that scale, and so passes on its breakdown point. If rows with much leverage are
   in dispute, search among those, as leverage.pyx does, and solve again.

Steps 1 and 2 only choose a basin. The answer is a solution of step 3, whatever the path to it.
"""

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY, NAN, exp, fabs, sqrt
from libc.stdint cimport int8_t, int64_t, uint64_t
from libc.string cimport memcpy, memset

from .arrays cimport floats_of, new_array
from .leverage cimport LeverageSearch
from .robust_scale cimport inlier_scale, median_size, total_loss
from .sample cimport (
    Run, Ties, find_ties, is_level, lattice_step, longest_run, may_be_counts, may_vary,
    reach_of_silence,
)
from .solver cimport CONVERGED, NOT_FINITE, POOR_FIT, SUSPECT, UNIDENTIFIED, Problems, Solver
from .subsets cimport KEPT, MOST_STARTS
from .symmetry cimport Symmetries, align_one, symmetries_of

cnp.import_array()

from .solver import MAX_PASSES, TOLERANCE

cdef double FULL_TOLERANCE = TOLERANCE
cdef int64_t FULL_PASSES = MAX_PASSES

# What a fit has to report, in the bits of momfit._estimators.bisquare_fit.Note.
cdef enum:
    EXACT = 1
    TOO_FEW = 2  # rows to tell an outlier, so that the fit is least squares
    RUN = 4
    UNEVEN = 8  # the noise may depend on the signal


cdef struct Grain:
    double tie  # a value of y that so many rows share that it is left out of the scale, or NaN
    double silence  # a tied row shows no noise if the curve comes this near to it
    double step  # between the values that y can take, or zero


cdef struct Outcome:
    double cost  # comparable between fits of one series, whatever their scales
    double scale
    Grain grain
    int notes


@cython.final
cdef class Search(LeverageSearch):
    """Steps 2 and 3, and what to make of ties and of the residuals."""

    cdef double largest_residual(self, Py_ssize_t place) except? -1 nogil:
        cdef Py_ssize_t row
        cdef double largest = 0
        self.evaluate(&self.whole, place)
        for row in range(self.n):
            largest = max(largest, fabs(self.residuals[row]))
        return largest

    cdef int descend(self, double cutoff) except -1 nogil:
        """Leaves the best minimum of the loss that it finds as the first point."""
        cdef Py_ssize_t place, lowest = 0, count = 0, n_starts = self.n_starts
        cdef double wide, loss, least = INFINITY
        self.put(0, self.best)
        self.cutoffs[0] = cutoff
        self.solve(self.newton, &self.whole, 1, 0.02, 20)
        wide = min(2 * self.largest_residual(0), 3 ** 7 * cutoff)
        if wide < 1.2 * cutoff and self.statuses[0] == CONVERGED:
            return 0  # every row is fitted
        memcpy(self.best, self.points, 8 * self.k)
        for place in range(n_starts):
            self.put(place, self.starts + place * self.k)
        for _ in range(7):  # counted, since an infinite cutoff never shrinks
            if not wide > 1.2 * cutoff:
                break
            for place in range(n_starts):
                self.cutoffs[place] = wide
            self.solve(self.reweighted, &self.whole, n_starts, 0.3, 4 if count else 12)
            wide, count = wide / 3, 1
        count = n_starts
        for place in range(KEPT):
            if self.scales[place] < INFINITY:
                self.put(count, self.best + place * self.k)
                count += 1
        for place in range(count):
            self.cutoffs[place] = cutoff
        self.solve(self.newton, &self.whole, count, 0.02, 20)
        for place in range(count):
            loss = self.score(place, cutoff)
            if loss < least and self.statuses[place] != NOT_FINITE:
                lowest, least = place, loss
        if lowest:
            self.put(0, self.points + lowest * self.k)
        return 0

    cdef Py_ssize_t take_residuals(self) except -1 nogil:
        """Those of the first point that count for the scale. An exact fit raises the floor."""
        cdef Py_ssize_t row, count = 0
        cdef const double* weight = self.weight_of(&self.whole)
        cdef double size, largest = 0
        self.evaluate(&self.whole, 0)
        for row in range(self.n):
            size = fabs(self.y[row] if weight == NULL else self.y[row] * weight[row])
            if fabs(self.residuals[row]) < 1e-9 * size:
                largest = max(largest, size)
            self.residuals[count] = self.residuals[row]
            count += self.y[row] != self.tie
        self.floor = max(self.floor, 1e-14 * largest)
        return count

    cdef int settle(self, double step, double* theta, Outcome* outcome) except -1 nogil:
        """Steps 1 to 3. Returns the status."""
        cdef Py_ssize_t count, turn
        cdef double before, low, high, freedom = self.n_sampled - self.n_free
        cdef bint is_rough = True, is_first = True, is_exchanged = False
        cdef int status = NOT_FINITE
        self.greatest_leverage = 0
        self.set_floors(step)
        self.search()
        if self.s_scale == INFINITY:
            return NOT_FINITE
        # In a small sample, half of the rows can lie close to some curve by chance.
        cdef double slack = 1 + 1.2 / sqrt(freedom) + 8 / freedom + 40 / freedom ** 2
        cdef double scale = max((0.7 + 3 / freedom) * self.s_scale, self.floor)
        self.descend(self.tuning * scale)
        for turn in range(40):
            count = self.take_residuals()
            before = scale
            low = max(0.25 * self.s_scale, self.coarseness, self.floor)
            high = max(slack * self.s_scale, self.floor)
            scale = inlier_scale(self.residuals, count, self.n_free, scale, low, high)
            if (scale == low or scale == high) and scale > self.floor and is_rough:
                memcpy(theta, self.points, 8 * self.k)
                self.consider(0)
                self.converge_search()
                self.put(0, theta)
                is_rough, scale = False, before
                continue
            if is_first:
                # With few rows the scale is uncertain, so those just beyond it get another hearing.
                scale, is_first = scale * (1 + 4 / freedom + 14 / freedom ** 2), False
            elif turn > 1 and fabs(scale - before) <= 1e-6 * scale:
                scale = before
                if is_exchanged or scale <= self.floor or not self.exchange(scale):
                    break
                is_exchanged = True
            self.cutoffs[0] = self.tuning * scale
            self.solve(self.newton, &self.whole, 1, FULL_TOLERANCE, FULL_PASSES)
            status = self.statuses[0]
            if status > UNIDENTIFIED and turn > 1:
                if is_exchanged or scale <= self.floor or not self.exchange(scale):
                    break
                is_exchanged = True
        memcpy(theta, self.points, 8 * self.k)
        outcome.scale = scale
        outcome.cost = scale * scale * exp(3 * self.score(0, self.tuning * scale) / self.n)
        outcome.notes = EXACT if scale <= self.floor else 0
        return status

    cdef bint beats_flat_line(self, const Outcome* outcome) except -1 nogil:
        """Whether the fit does better than a line through the tied rows."""
        cdef Py_ssize_t row
        cdef const double* weight = self.weight_of(&self.whole)
        cdef double cutoff = self.tuning * outcome.scale
        self.evaluate(&self.whole, 0)
        cdef double loss = total_loss(self.residuals, self.n, cutoff)
        for row in range(self.n):
            self.residuals[row] = self.y[row] - outcome.grain.tie
            self.residuals[row] *= 1 if weight == NULL else weight[row]
        return loss + 0.5 * self.n_free < total_loss(self.residuals, self.n, cutoff)

    cdef int settle_around(self, Ties ties, double* theta, Outcome* outcome) except -1 nogil:
        """A run of zeros would pass for noise of zero, and the signal for outliers.

        Returns NOT_FINITE if a flat line through the ties is as good.
        """
        cdef Py_ssize_t row, n
        cdef int status
        self.draw_sample(ties.value)
        n, outcome.grain.tie = self.n_sampled, ties.value
        if n > self.n_free:
            status = self.settle(ties.step, theta, outcome)
            if status != NOT_FINITE and (ties.step or self.beats_flat_line(outcome)):
                return status
        if not 2 <= n <= 2 * self.n_free:
            return NOT_FINITE
        # So few rows show no noise. A curve within half of their height has reached them.
        for row in range(n):
            self.residuals[row] = self.y[self.rows[row]] - ties.value
        cdef double height = median_size(self.residuals, n, self.scratch)
        self.draw_sample(NAN)
        status = self.settle(height / 6, theta, outcome)
        return status if status != NOT_FINITE and self.beats_flat_line(outcome) else NOT_FINITE

    cdef int fit_all_rows(self, double* theta, Outcome* outcome) except -1 nogil:
        cdef Py_ssize_t place, lowest = 0
        for place in range(self.n_starts):
            self.put(place, self.starts + place * self.k)
        self.solve(self.squares, &self.whole, self.n_starts, FULL_TOLERANCE, FULL_PASSES)
        for place in range(self.n_starts):
            if self.costs[place] < self.costs[lowest] or self.statuses[lowest] == NOT_FINITE:
                lowest = place
        memcpy(theta, self.points + lowest * self.k, 8 * self.k)
        outcome[0] = Outcome(self.costs[lowest], INFINITY, Grain(NAN, 0, 0), TOO_FEW)
        return self.statuses[lowest]

    cdef int fit(self, double* theta, Outcome* outcome) except -1 nogil:
        cdef int status = NOT_FINITE
        outcome[0] = Outcome(NAN, NAN, Grain(NAN, 0, 0), 0)
        memcpy(theta, self.starts, 8 * self.k)
        if self.n < self.n_free + 3:
            return self.fit_all_rows(theta, outcome)
        self.draw_sample(NAN)
        cdef Ties ties = find_ties(
            self.sample.series.columns[self.squares.response], self.n_sampled, self.scratch
        )
        if ties.value == ties.value and not self.least_scale:
            status = self.settle_around(ties, theta, outcome)
            if status == NOT_FINITE:
                self.draw_sample(NAN)
        if status == NOT_FINITE:
            status = self.settle(0, theta, outcome)
            outcome.grain.tie = ties.value if self.least_scale else NAN
        return status if status == NOT_FINITE else self.review(status, outcome)

    cdef int review(self, int status, Outcome* outcome) except -1 nogil:
        """Notes what the residuals of the first point suggest, and may ask for another start."""
        cdef Py_ssize_t row, n = self.n_sampled, n_far = 0
        cdef int notes = outcome.notes
        cdef double* y = <double*>self.sample.series.columns[self.squares.response]
        cdef const double* weight = self.weight_of(&self.sample)
        cdef double* means = self.scratch + 5 * n + 1
        cdef Grain* grain = &outcome.grain
        cdef double unit, spread = 0
        self.evaluate(&self.sample, 0)
        for row in range(n):
            n_far += fabs(self.residuals[row]) > 3.5 * outcome.scale
        cdef Run run = longest_run(self.residuals, n, 3.5 * outcome.scale)
        if run.length >= 4 and run.chance < 1e-3:
            notes |= RUN
        grain.step = lattice_step(y, self.residuals, n, 3.5 * outcome.scale, grain.tie)
        grain.silence = reach_of_silence(y, n, grain.tie, grain.step)
        # Subtracting the residual from a wild y would leave no digits of the mean.
        memset(y, 0, 8 * n)
        self.squares.residuals(&self.sample, 0, means)
        for row in range(n if weight != NULL else 0):
            means[row] /= weight[row]
        if notes & RUN or status != CONVERGED or may_vary(
            means, self.residuals, n, outcome.scale, self.scratch
        ):
            notes |= UNEVEN
        elif grain.step and is_level(weight, n):
            unit = 1 if weight == NULL else weight[0]
            if grain.tie == grain.tie or may_be_counts(
                means, self.residuals, n, outcome.scale, unit, grain.step, self.n, self.scratch
            ):
                notes |= UNEVEN
        outcome.notes = notes
        if status != CONVERGED:
            return status
        if notes & RUN:
            return SUSPECT
        for row in range(n):
            spread += ((means[row] - means[n // 2]) * (1 if weight == NULL else weight[row])) ** 2
        cdef double noise = n * outcome.scale * outcome.scale
        cdef bint is_flat = spread < 3 * noise
        # A curve that is flat, or a spike through an outlier or two, may have missed a short peak.
        if self.greatest_leverage > 0.8 and run.length >= 2 or is_flat and run.length >= 3:
            return SUSPECT
        # A wrong minimum hides behind rejected rows or a wide scale, where residuals cannot tell.
        if self.n_starts == 1 and (n_far >= max(2, 0.02 * n) or spread < 25 * noise):
            if not self.gap_to_start(means) < max(0.5 * spread, noise):
                return SUSPECT
        return POOR_FIT if is_flat else CONVERGED

    cdef double gap_to_start(self, const double* means) except? -1 nogil:
        """The squared distance between `means` and the start's, both negated as in `review`."""
        cdef const double* weight = self.weight_of(&self.sample)
        cdef Py_ssize_t row
        cdef double gap, total = 0
        self.put(1, self.starts)
        self.evaluate(&self.sample, 1)
        for row in range(self.n_sampled):
            gap = self.residuals[row] - means[row] * (1 if weight == NULL else weight[row])
            total += gap * gap
        return total


def mm_estimates(
    Solver squares not None, Solver reweighted not None, Solver newton not None, rows,
    cnp.ndarray starts not None, cnp.ndarray seeds not None, lower, upper, symmetries,
    Py_ssize_t n_free, Py_ssize_t n_subsets, double tuning, least_scales, uint64_t seed,
):
    """Returns theta, the cost, status, scale, grain and notes, and whether all is plain.

    `starts` and `seeds` are (count, any number, k). A seed is only a candidate for the search. The
    first start also gives symmetric models their form. `least_scales` is (count,) or None.
    """
    cdef Problems batch
    squares.pose(&batch, rows, lower, upper, None)
    cdef Py_ssize_t index, count = batch.series.count, k = squares.k
    if not (
        cnp.PyArray_NDIM(starts) == 3 == cnp.PyArray_NDIM(seeds) and 0 <= n_free <= k
        and 0 < cnp.PyArray_DIM(starts, 1) <= MOST_STARTS and reweighted.k == k == newton.k
        and reweighted.n_columns == squares.n_columns == newton.n_columns
        and reweighted.n_settings == 1 == newton.n_settings
    ):
        raise ValueError("The solvers, starts and seeds are not of one model.")
    cdef Search search = Search.__new__(Search)
    search.squares, search.reweighted, search.newton = squares, reweighted, newton
    search.k, search.n_free, search.n_subsets = k, n_free, n_subsets
    search.n_starts, search.n_seeds = cnp.PyArray_DIM(starts, 1), cnp.PyArray_DIM(seeds, 1)
    search.tuning, search.seed = tuning, seed
    search.reserve(rows.longest)
    cdef const double* all_starts = floats_of(starts, count * search.n_starts * k)
    cdef const double* all_seeds = floats_of(seeds, count * search.n_seeds * k)
    cdef const double* least = NULL if least_scales is None else floats_of(least_scales, count)
    cdef Symmetries forms = symmetries_of(symmetries, k, squares.is_linear)
    cdef cnp.ndarray theta = new_array(cnp.NPY_FLOAT64, count, k)
    cdef cnp.ndarray status = new_array(cnp.NPY_INT8, count)
    cdef cnp.ndarray cost = new_array(cnp.NPY_FLOAT64, count)
    cdef cnp.ndarray scale = new_array(cnp.NPY_FLOAT64, count)
    cdef cnp.ndarray grain = new_array(cnp.NPY_FLOAT64, count, 3)
    cdef cnp.ndarray notes = new_array(cnp.NPY_INT8, count)
    cdef int8_t* statuses = <int8_t*>cnp.PyArray_DATA(status)
    cdef double* point
    cdef Outcome outcome
    cdef bint is_plain = True
    with nogil:
        for index in range(count):
            point = <double*>cnp.PyArray_DATA(theta) + index * k
            search.load(&batch, index)
            search.starts = all_starts + index * search.n_starts * k
            search.seeds = all_seeds + index * search.n_seeds * k
            search.least_scale = 0 if least == NULL else least[index]
            statuses[index] = search.fit(point, &outcome)
            align_one(
                &forms, point, search.starts, search.whole.lower.data, search.whole.upper.data,
                search.scratch,
            )
            (<double*>cnp.PyArray_DATA(cost))[index] = outcome.cost
            (<double*>cnp.PyArray_DATA(scale))[index] = outcome.scale
            (<Grain*>cnp.PyArray_DATA(grain))[index] = outcome.grain
            (<int8_t*>cnp.PyArray_DATA(notes))[index] = outcome.notes
            is_plain &= statuses[index] == CONVERGED and outcome.notes == 0
    return theta, cost, status, scale, grain, notes, is_plain
