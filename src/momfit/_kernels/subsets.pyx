"""The search for the S-estimate: the curve whose residuals have the least M-scale.

It looks at a sample of one series' rows. The candidates are the caller's starts and seeds, and fits
to subsets of k + 1 rows. The best few are refined by reweighted least squares.
"""

cimport numpy as cnp
from libc.math cimport INFINITY, isfinite
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memcmp, memcpy, memset

from .arrays cimport carve, new_array
from .random cimport next_below
from .robust_scale cimport has_scale_below, m_scale, median_size, s_cutoff
from .rows cimport Series, Span, column_of
from .sample cimport draw_rows
from .solver cimport Problems, Solution, Solver, Values, row_of

cnp.import_array()

cdef enum:
    SAMPLE = 512


cdef class SubsetSearch:
    """Holds the scratch memory, which serves one series at a time."""

    cdef int reserve(self, Py_ssize_t longest) except -1:
        cdef Py_ssize_t k = self.k, n_columns = self.squares.n_columns, column, part
        cdef Problems* problems
        self.most = min(longest, max(SAMPLE, 32 * self.n_free))
        cdef Py_ssize_t[3] sizes = [0, self.most, WAVE * (k + 1)]
        self.memory = new_array(
            cnp.NPY_FLOAT64,
            n_columns * (4 + sizes[1] + sizes[2]) + (WAVE + KEPT) * k + 7 * self.most + sizes[2]
            + longest,
        )
        cdef double* cursor = <double*>cnp.PyArray_DATA(self.memory)
        cdef uint8_t* none_shared = <uint8_t*>memset(carve(&cursor, n_columns), 0, n_columns)
        self.points, self.best = carve(&cursor, WAVE * k), carve(&cursor, KEPT * k)
        self.rows, self.residuals = <int64_t*>carve(&cursor, self.most), carve(&cursor, longest)
        self.scratch = carve(&cursor, 6 * self.most + sizes[2])
        memset(self.spans, 0, sizeof(self.spans))
        for part in range(3):
            problems = &self.whole if part == 0 else &self.sample if part == 1 else &self.subsets
            problems.series = Series(
                <const double**>carve(&cursor, n_columns), none_shared, n_columns,
                &self.spans[part][0], 0,
            )
            problems.thinning, problems.theta = 1, self.points
            problems.settings = Values(&self.cutoffs[0], 1)
            for column in range(n_columns):
                problems.series.columns[column] = carve(&cursor, sizes[part])
        self.solution = Solution(0, 0, &self.costs[0], &self.statuses[0], &self.passes[0])
        return 0

    cdef void load(self, const Problems* batch, Py_ssize_t index) noexcept nogil:
        cdef Py_ssize_t i
        self.n = batch.series.spans[index].length
        for i in range(self.whole.series.n_columns):
            self.whole.series.columns[i] = column_of(&batch.series, i, index)
        for i in range(WAVE):
            self.spans[0][i].length = self.n
        self.y = self.whole.series.columns[self.squares.response]
        self.whole.lower = Values(row_of(batch.lower, index), 0)
        self.whole.upper = Values(row_of(batch.upper, index), 0)
        self.sample.lower = self.subsets.lower = self.whole.lower
        self.sample.upper = self.subsets.upper = self.whole.upper

    cdef void draw_sample(self, double tie) noexcept nogil:
        cdef Py_ssize_t i
        self.tie = tie
        self.n_sampled = draw_rows(
            self.whole.series.columns[0], self.y, self.n, tie, self.most, self.seed, self.rows,
            self.scratch,
        )
        gather(&self.whole, self.rows, self.n_sampled, &self.sample)
        for i in range(WAVE):
            self.spans[1][i].length = self.n_sampled

    cdef int solve(
        self, Solver solver, Problems* problems, Py_ssize_t count, double tolerance, int64_t passes
    ) except -1 nogil:
        problems.series.count = count
        self.solution.tolerance, self.solution.max_passes = tolerance, passes
        return solver.solve_all(problems, &self.solution)

    cdef void put(self, Py_ssize_t place, const double* theta) noexcept nogil:
        memcpy(self.points + place * self.k, theta, 8 * self.k)

    cdef int evaluate(self, Problems* problems, Py_ssize_t place) except -1 nogil:
        return self.squares.residuals(problems, place, self.residuals)

    cdef int consider(self, Py_ssize_t place) except -1 nogil:
        """Keeps a point if it is among the best so far. One pass rejects most."""
        cdef Py_ssize_t rank = KEPT - 1, k = self.k, n = self.n_sampled
        cdef double scale = self.scales[rank]
        for rank in range(k):
            if not isfinite(self.points[place * k + rank]):
                return 0
        self.evaluate(&self.sample, place)
        if scale < INFINITY and not has_scale_below(self.residuals, n, self.n_free, scale):
            return 0
        scale = m_scale(self.residuals, n, self.n_free, self.scales[0], self.scratch)
        rank = KEPT - 1
        if not scale < self.scales[rank]:
            return 0
        while rank and scale < self.scales[rank - 1]:
            self.scales[rank] = self.scales[rank - 1]
            memcpy(self.best + rank * k, self.best + (rank - 1) * k, 8 * k)
            rank -= 1
        self.scales[rank] = scale
        memcpy(self.best + rank * k, self.points + place * k, 8 * k)
        return 0

    cdef int fit_subsets(
        self, const int64_t* choices, Py_ssize_t n, Py_ssize_t count, uint64_t* state
    ) except -1 nogil:
        """Moves each point to its fit of a few of the n `choices`: rows, in order of x.

        Half take a row from each stretch of x, to see the whole curve. The rest may skip one.
        """
        cdef Py_ssize_t subset, i, first, size = self.n_free + 1
        cdef int64_t* rows = <int64_t*>self.scratch
        for subset in range(count):
            self.spans[2][subset] = Span(subset * size, size)
            for i in range(size):
                first = i * n // size
                rows[subset * size + i] = choices[next_below(state, n) if subset & 1 else (
                    first + next_below(state, (i + 1) * n // size - first)
                )]
        gather(&self.whole, rows, count * size, &self.subsets)
        return self.solve(self.squares, &self.subsets, count, 0.5, 8)

    cdef int try_subsets(self, Py_ssize_t wave, Py_ssize_t count, uint64_t* state) except -1 nogil:
        cdef Py_ssize_t subset
        for subset in range(count):
            if subset & 2 and self.scales[0] < INFINITY:
                self.put(subset, self.best)
            else:
                self.put(subset, self.starts + (wave + subset // 4) % self.n_starts * self.k)
        self.fit_subsets(self.rows, self.n_sampled, count, state)
        for subset in range(count):
            self.consider(subset)
        return 0

    cdef int refine(self, int64_t passes, double tolerance) except -1 nogil:
        """Lowers the loss of the kept candidates at their own scales, which lowers those."""
        cdef Py_ssize_t place, count = 0
        for place in range(KEPT):
            if self.scales[place] < INFINITY:
                self.put(count, self.best + place * self.k)
                self.cutoffs[count] = s_cutoff(max(self.scales[place], self.coarseness, self.floor))
                count += 1
            self.scales[place] = INFINITY
        self.solve(self.reweighted, &self.sample, count, tolerance, passes)
        for place in range(count):
            self.consider(place)
        self.s_scale = max(self.scales[0], self.coarseness)
        return 0

    cdef int search(self) except -1 nogil:
        cdef Py_ssize_t i
        cdef uint64_t state = self.seed + 1
        for i in range(KEPT):
            self.scales[i] = INFINITY
        for i in range(self.n_seeds):
            self.put(0, self.seeds + i * self.k)
            self.consider(0)
        for i in range(self.n_starts):
            if i and memcmp(self.starts + i * self.k, self.starts, 8 * self.k) == 0:
                continue
            self.put(0, self.starts + i * self.k)
            self.consider(0)
            self.solve(self.squares, &self.sample, 1, 0.1, 40)
            self.consider(0)
        for i in range((self.n_subsets + WAVE - 1) // WAVE):
            self.try_subsets(i, min(WAVE, self.n_subsets - i * WAVE), &state)
        self.refine(3, 0.1)
        return self.refine(3, 0.1)

    cdef const double* weight_of(self, const Problems* problems) noexcept nogil:
        return problems.series.columns[self.squares.weight] if self.squares.weight >= 0 else NULL

    cdef int converge_search(self) except -1 nogil:
        """The rough S-estimate becomes the true one, for when its scale is the answer."""
        cdef double before
        cdef int _
        for _ in range(30):
            before = self.s_scale
            self.refine(20, 1e-5)
            if not self.s_scale < before * (1 - 1e-9) or self.s_scale <= self.floor:
                break
        return 0

    cdef void set_floors(self, double step) noexcept nogil:
        cdef const double* y = self.sample.series.columns[self.squares.response]
        cdef const double* weights = self.weight_of(&self.sample)
        cdef Py_ssize_t row
        for row in range(self.n_sampled):
            self.residuals[row] = y[row] * (1 if weights == NULL else weights[row])
        self.coarseness = 0.6 * step
        if step and weights != NULL:
            self.coarseness *= median_size(weights, self.n_sampled, self.scratch)
        self.coarseness = self.least_scale or self.coarseness
        self.floor = 1e-14 * median_size(self.residuals, self.n_sampled, self.scratch)
        if not self.floor > 0:
            self.floor = 1e-100  # y is all zeros, and has no units


cdef void gather(
    const Problems* source, const int64_t* rows, Py_ssize_t count, Problems* target
) noexcept nogil:
    cdef Py_ssize_t column, row
    for column in range(source.series.n_columns):
        for row in range(count):
            (<double*>target.series.columns[column])[row] = source.series.columns[column][rows[row]]
