"""A second search, among the few rows that settle a parameter, such as those of a narrow peak.

A curve can pass through an outlier there, and reject two good rows for it. Subsets of all rows
hardly ever hold enough of those few to find the better curve. So these subsets take each row in
proportion to its leverage: its share in its own fitted value, which adds up to k over the rows.
"""

cimport numpy as cnp
from libc.math cimport NAN, fabs
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memcpy, memset

from .arrays cimport new_array
from .robust_scale cimport capped_loss
from .sample cimport draw_rows
from .solver cimport Linearization
from .subsets cimport WAVE, SubsetSearch

cnp.import_array()

cdef enum:
    MOST_ROWS = 16384  # a longer series has no room for the eight columns that this takes
    CHOICES = 256
    MOST_WAVES = 12


cdef class LeverageSearch(SubsetSearch):
    cdef int reserve(self, Py_ssize_t longest) except -1:
        self.room = new_array(
            cnp.NPY_FLOAT64, 8 * min(longest, MOST_ROWS) + (self.k + 2) * self.k + 1
        )
        return SubsetSearch.reserve(self, longest)

    cdef double score(self, Py_ssize_t place, double cutoff) except? -1 nogil:
        """Tells minima apart. The bisquare loss would let a curve bend to reach a few outliers."""
        self.evaluate(&self.whole, place)
        return capped_loss(self.residuals, self.n, 0.58 * cutoff)

    cdef int measure(self, double scale, const double* before, double* leverages) except -1 nogil:
        """At the first point, whose residuals are `before`: by short steps along whitened axes."""
        cdef Py_ssize_t row, i, axis, k = self.k
        cdef double cost, gain, change, step = 1e-3 * scale
        cdef int64_t rank
        cdef double* root = leverages + self.n
        cdef double* moved = self.points + k
        cdef Linearization out = Linearization(
            root + k * k, &cost, &gain, <uint8_t*>(root + k * k + k), &rank, NULL, root
        )
        self.whole.series.count = 1
        self.squares.linearize_all(&self.whole, &out)
        memset(leverages, 0, 8 * self.n)
        for axis in range(k):
            for i in range(k):
                moved[i] = self.points[i] + step * root[i * k + axis]
                if self.whole.lower.data != NULL:
                    moved[i] = min(
                        max(moved[i], self.whole.lower.data[i]), self.whole.upper.data[i]
                    )
            self.evaluate(&self.whole, 1)
            for row in range(self.n):
                change = (self.residuals[row] - before[row]) * (1 / step)
                leverages[row] += change * change if change * change < 1 else 1
        return 0

    cdef bint choose_rows(self, double scale, int64_t* choices) except -1 nogil:
        """Lists rows in order of x, by leverage. False unless one that is far off has much."""
        cdef Py_ssize_t row, place, n = self.n
        cdef double* residuals = <double*>cnp.PyArray_DATA(self.room)
        cdef double* leverages = residuals + n
        cdef int64_t* order = <int64_t*>leverages + n
        cdef double* shares = leverages + 2 * n
        cdef double total = 0, disputed = 0, notable = 0.15, far = 3 * scale
        cdef bint has_far = False
        self.greatest_leverage = 0
        self.squares.residuals(&self.whole, 0, residuals)
        for row in range(n):
            has_far |= fabs(residuals[row]) > far
        if not has_far:
            return False
        self.measure(scale, residuals, leverages)
        for row in range(n):
            self.greatest_leverage = max(self.greatest_leverage, leverages[row])
        if self.greatest_leverage < notable:
            return False
        draw_rows(self.whole.series.columns[0], self.y, n, NAN, n, 0, order, shares)
        for place in range(n):
            # A curve that is too narrow leaves the good rows beside it no leverage of their own.
            shares[place] = 0.4 * leverages[order[place]] + 0.3 * (
                leverages[order[max(place - 1, 0)]] + leverages[order[min(place + 1, n - 1)]]
            )
            total += shares[place]
            if fabs(residuals[order[place]]) > far:
                disputed = max(disputed, shares[place])
        if disputed < notable:
            return False
        cdef double passed = shares[0]
        place = 0
        for row in range(CHOICES):
            while passed < total * (row + 0.5) / CHOICES and place < n - 1:
                place += 1
                passed += shares[place]
            choices[row] = order[place]
        return True

    cdef bint exchange(self, double scale) except -1 nogil:
        """Whether it has moved the first point to a better minimum. Two vain waves end it."""
        cdef int64_t[CHOICES] choices
        cdef uint64_t state = self.seed + 2
        cdef Py_ssize_t place, wave, in_vain = 0
        cdef double* best = <double*>cnp.PyArray_DATA(self.room)
        cdef double loss, least = 0, cutoff = self.tuning * scale
        cdef bint has_moved = False
        for wave in range(MOST_WAVES if self.n <= MOST_ROWS else 0):
            if in_vain == 2 or (in_vain == 0 and not self.choose_rows(scale, choices)):
                break
            if wave == 0:
                least = self.score(0, cutoff)
            in_vain += 1
            memcpy(best, self.points, 8 * self.k)
            for place in range(WAVE):
                self.put(place, best)
                self.cutoffs[place] = cutoff
            self.fit_subsets(choices, CHOICES, WAVE, &state)
            self.solve(self.newton, &self.whole, WAVE, 0.1, 5)
            for place in range(WAVE):
                loss = self.score(place, cutoff)
                # A smaller gain is that of a point short of the same minimum.
                if loss < least - 0.1:
                    least, in_vain, has_moved = loss, 0, True
                    memcpy(best, self.points + place * self.k, 8 * self.k)
            self.put(0, best)
        return has_moved
