"""The groups of one series at a time, as a batch of problems for a solver."""

cimport numpy as cnp
from libc.math cimport INFINITY, NAN, exp, isfinite, log
from libc.stdint cimport int8_t, int64_t, uint8_t, uint32_t
from libc.string cimport memset

from .adequacy cimport explains_little
from .arrays cimport aligned, carve, new_array
from .machine cimport LANES
from .order cimport upper_median
from .partition cimport DEALT, Partition
from .rows cimport Series, Span, column_of
from .solver cimport Solver, rows_used
from .tasks cimport run_tasks
from .triangle cimport packed, triangle_from_sums

cnp.import_array()

cdef enum:
    PIECE = 2048  # rows of each group that one thread gathers
    WINDOW = 64  # rows of one group that are gathered before the next group's


cdef inline void gather_rows(
    Partition partition, const double* source, double* target, Py_ssize_t first, Py_ssize_t end,
    Py_ssize_t window, Py_ssize_t pitch,
) noexcept nogil:
    """Copies rows to their places: `window` of them for each group, or pack of groups, in turn."""
    cdef Py_ssize_t group, row, lane, place, g = partition.n_groups
    cdef const uint32_t* sources = partition.sources
    cdef const Span* spans = partition.spans
    while first < end:
        group = 0
        while group < g:
            # The first group of a pack is its longest.
            for row in range(first, min(first + window, spans[group].length)):
                place = spans[group].first + row * pitch
                for lane in range(pitch):
                    target[place + lane] = source[sources[place + lane]]
            group += pitch
        first += window


cdef class Groups:
    def __cinit__(self, Solver solver not None, Partition partition not None):
        cdef Py_ssize_t column, k = solver.k, g = partition.most_groups, m = k + 1
        cdef Py_ssize_t n_columns = solver.n_columns, n_read = 0
        self.solver, self.partition, self.k = solver, partition, k
        for column in range(n_columns):
            n_read += solver.reads[column] != 0
        self.memory = new_array(
            cnp.NPY_FLOAT64,
            n_read * (partition.most_places + 8) + 2 * n_columns + 2 * m * m + 6 * k
            + g * (4 * k + packed(k, 0) + 9),
        )
        cdef double* cursor = <double*>cnp.PyArray_DATA(self.memory)
        self.groups.series = Series(
            <const double**>carve(&cursor, n_columns),
            <uint8_t*>memset(carve(&cursor, n_columns), 0, n_columns),
            n_columns, <Span*>carve(&cursor, 2 * g), 0,
        )
        self.start, self.soundest = carve(&cursor, k), carve(&cursor, k)
        self.held_lower, self.held_upper = carve(&cursor, k), carve(&cursor, k)
        self.previous, self.pooled = carve(&cursor, k), carve(&cursor, 2 * m * m)
        self.scratch, self.estimates = carve(&cursor, g + k), carve(&cursor, g * k)
        self.groups.theta = carve(&cursor, g * k)
        self.solution.cost, self.linear.cost = carve(&cursor, g), carve(&cursor, g)
        self.solution.status = <int8_t*>carve(&cursor, g)
        self.solution.passes = <int64_t*>carve(&cursor, g)
        self.linear.step, self.linear.gain = carve(&cursor, g * k), carve(&cursor, g)
        self.linear.identified = <uint8_t*>carve(&cursor, g * k)
        self.linear.rank = <int64_t*>carve(&cursor, g)
        self.linear.gram = carve(&cursor, g * packed(k, 0))
        self.packed_rows = cursor
        for column in range(n_columns):
            self.groups.series.columns[column] = self.packed_rows
            if solver.reads[column]:
                self.groups.series.columns[column] = aligned(
                    carve(&cursor, partition.most_places + 8)
                )

    cdef int load(self, Py_ssize_t index) except -1 nogil:
        """Splits a series and gathers its groups. False if it has too few rows."""
        cdef Py_ssize_t i, pitch
        cdef Span* spans = <Span*>self.groups.series.spans
        self.index, self.typical_cost = index, NAN
        self.is_new_split = self.partition.split(index, <uint32_t*>self.packed_rows)
        self.g = self.groups.series.count = self.partition.n_groups
        if self.g == 0:
            return False
        pitch = self.partition.pitch
        self.groups.is_interleaved = pitch > 1
        for i in range(self.g if self.is_new_split else 0):
            spans[i] = Span(self.partition.spans[i].first, self.partition.spans[i].length * pitch)
        if self.is_new_split:
            self.height = 0
            for i in range(self.g):
                self.height = max(self.height, self.partition.spans[i].length)
        run_tasks(gather_piece, <void*>self, (self.height - 1) // PIECE + 1, self.solver.workers)
        return True

    cdef void gather(self, Py_ssize_t piece) noexcept nogil:
        cdef const Series* series = &self.partition.rows.series
        cdef Py_ssize_t column, first = piece * PIECE, end = min(first + PIECE, self.height)
        cdef const double* source
        cdef double* target
        if self.is_new_split:
            self.partition.complete(first, end)
        for column in range(self.solver.n_columns):
            if not self.solver.reads[column] or (series.shared[column] and not self.is_new_split):
                continue
            source = column_of(series, column, self.index)
            target = <double*>self.groups.series.columns[column]
            # The compiler makes a loop for each set of constants.
            if self.partition.pitch == 1:
                gather_rows(self.partition, source, target, first, end, WINDOW, 1)
            elif self.partition.pattern == DEALT and self.height > PIECE:
                # This reads the series in order, which is twice as fast beyond the cache.
                gather_rows(self.partition, source, target, first, end, 1, LANES)
            else:
                gather_rows(self.partition, source, target, first, end, WINDOW, LANES)

    cdef void start_groups(self) noexcept nogil:
        cdef Py_ssize_t group, i
        cdef double* theta = self.groups.theta
        cdef double value
        for i in range(self.k):
            value = self.centre[i]
            for group in range(self.g):
                theta[group * self.k + i] = value

    cdef int linearize(self, Py_ssize_t thinning) except -1 nogil:
        self.start_groups()
        self.groups.thinning = thinning * self.partition.pitch
        return self.solver.linearize_all(&self.groups, &self.linear)

    cdef int measure(self, Py_ssize_t thinning) except -1 nogil:
        """Linearises at the centre, and finds the group whose cost of a row is the median."""
        self.linearize(thinning)
        cdef Py_ssize_t group, typical = 0
        cdef double* costs = self.linear.cost
        cdef const Span* spans = self.partition.spans
        for group in range(self.g):
            costs[group] /= rows_used(spans[group].length, thinning)
        cdef double middle = upper_median(costs, self.g, self.scratch)
        for group in range(self.g):
            typical = group if costs[group] == middle else typical
        self.typical, self.typical_cost = typical, middle
        return 0

    cdef double mean_cost(self) noexcept nogil:
        """The geometric mean over the groups. An outlier scales it alike for any curve, and unlike
        the median it rises when a curve loses a peak that only some groups see."""
        cdef Py_ssize_t group, n = 0
        cdef double total = 0, floor = self.rounding() + 1e-3 * self.typical_cost
        for group in range(self.g):
            if self.linear.cost[group] < INFINITY:
                total += log(self.linear.cost[group] + floor)
                n += 1
        return exp(total / n) if 2 * n > self.g else INFINITY

    cdef Py_ssize_t count_wild(self) noexcept nogil:
        """How many groups cost ten times the least, as those with an outlier do."""
        cdef Py_ssize_t group, count = 0
        cdef double least = INFINITY
        for group in range(self.g):
            least = min(least, self.linear.cost[group])
        for group in range(self.g):
            count += not self.linear.cost[group] <= 10 * least
        return count

    cdef bint has_information(self) noexcept nogil:
        """Whether, at the last linearisation, some group had information on each parameter."""
        cdef Py_ssize_t group, i
        for i in range(self.k):
            for group in range(self.g):
                if self.linear.identified[group * self.k + i]:
                    break
            else:
                return False
        return True

    cdef double rounding(self) noexcept nogil:
        """A cost that is no more than the rounding of the typical group's fitted values."""
        cdef const double* gram = self.linear.gram + self.typical * packed(self.k, 0)
        cdef Py_ssize_t i, at
        cdef double energy = 0
        for i in range(self.k):
            if self.lower == NULL or self.lower[i] < self.upper[i]:
                energy += gram[packed(i, i)] * self.centre[i] * self.centre[i]
        # Parameters that have run off make rounding as large as the noise, which excuses nothing.
        cdef Span span = self.partition.spans[self.typical]
        cdef double value, largest = 0
        if not 1e-26 * energy > 1e-6 * self.typical_cost:
            return 0
        for i in range(span.length):
            at = span.first + i * self.partition.pitch
            value = self.groups.series.columns[self.solver.response][at]
            if self.solver.weight >= 0:
                value *= self.groups.series.columns[self.solver.weight][at]
            largest = max(largest, value * value)
        return min(1e-26 * energy, 1e-10 * largest)

    cdef double measure_move(self) noexcept nogil:
        """The square of the centre's last move, in standard errors of one group's estimate."""
        cdef const double* gram = self.linear.gram + self.typical * packed(self.k, 0)
        cdef Py_ssize_t i, j
        cdef double move, moved = 0
        for i in range(self.k):
            move = self.centre[i] - self.previous[i]
            for j in range(i + 1 if move else 0):
                if self.centre[j] != self.previous[j]:
                    moved += (1 + (j < i)) * gram[packed(i, j)] * move * (
                        self.centre[j] - self.previous[j]
                    )
        if moved <= self.rounding():
            return 0
        # What the group's own step leaves is noise, however far the centre is from the optimum.
        cdef double rows = rows_used(
            self.groups.series.spans[self.typical].length, self.groups.thinning
        )
        cdef double noise = self.typical_cost * rows - self.linear.gain[self.typical]
        if rows < 2 * self.k + 1 or not noise > 0:
            return moved / self.typical_cost
        return moved * (rows - self.k) / noise

    cdef double* pool(self, bint is_weighted) noexcept nogil:
        """The triangle of all the groups' last linearisations, with zeros for a held parameter.

        Weights fall as a group's cost rises, so that a group with an outlier has little say.
        """
        cdef Py_ssize_t group, i, j, k = self.k, m = k + 1, size = packed(k, 0)
        cdef double* sums = <double*>memset(self.pooled, 0, 8 * packed(m, 0))
        cdef const double* gram
        cdef const double* step
        cdef double weight = 1
        for group in range(self.g):
            if is_weighted:
                weight = self.typical_cost / (self.linear.cost[group] + 0.3 * self.typical_cost)
            if not (weight > 0 and isfinite(self.linear.gain[group])):
                continue
            gram, step = self.linear.gram + group * size, self.linear.step + group * k
            for i in range(size):
                sums[i] += weight * gram[i]
            for j in range(k):
                for i in range(k if step[j] else 0):
                    sums[size + i] += weight * gram[packed(max(i, j), min(i, j))] * step[j]
        for i in range(k):
            self.scratch[i] = INFINITY if is_on_bound(self, self.centre[i], i) else 0
        triangle_from_sums(self.pooled + m * m, m, sums, self.scratch, 1)
        return self.pooled + m * m

    cdef void shift_centre(self) noexcept nogil:
        """Moves the centre by the solution of the pooled triangle for its last column."""
        cdef Py_ssize_t i, j, k = self.k, m = k + 1
        cdef const double* root = self.pooled + m * m
        cdef double* shift = self.scratch
        for i in range(k - 1, -1, -1):
            shift[i] = root[i * m + k]
            for j in range(i + 1, k):
                shift[i] -= root[i * m + j] * shift[j]
            shift[i] = shift[i] / root[i * m + i] if root[i * m + i] else 0
            if not isfinite(shift[i]):
                return
        for i in range(k):
            self.centre[i] = clipped(self, self.centre[i] + shift[i], i)

    cdef bint is_noisy(self, double factor) noexcept nogil:
        """Whether the fit would explain little of the typical group at `factor` times its cost."""
        cdef const double* weight = NULL
        cdef Span span = self.partition.spans[self.typical]
        if self.solver.weight >= 0:
            weight = self.groups.series.columns[self.solver.weight] + span.first
        return explains_little(
            self.groups.series.columns[self.solver.response] + span.first, weight, span.length,
            self.partition.pitch, factor * self.typical_cost * span.length,
        )


cdef int gather_piece(void* context, Py_ssize_t piece) except -1 nogil:
    (<Groups>context).gather(piece)
    return 0
