"""Which descent each lane makes next. A lane whose problem ends takes the next one.

A problem may take several: on ever more of its rows, and a wary one after a rough one.
"""

from libc.math cimport INFINITY, NAN, fabs
from libc.stdint cimport int64_t
from libc.string cimport memset

from .bounds cimport clip, entry
from .lanes cimport LaneSolver
from .machine cimport LANES, SKIP
from .solver cimport CONVERGED, EXHAUSTED, NOT_FINITE, Problems, Solution, row_of, rows_used
from .triangle cimport packed

# A first descent is bold. One that met rough ground is followed by a wary one.
cdef double FIRST_DAMPING = 3e-3
cdef double WARY_DAMPING = 10
# However fast the steps shrink, the next may be a fiftieth of this one.
cdef double LEAST_LEFT = 4e-4
# A solve to this tolerance or more is only a start, and is checked less closely.
cdef double ROUGH = 1e-3

cdef enum:
    # A long problem is first solved on every 31st row. A prime does not alias with replicates.
    COARSENING = 31
    COARSEST_ROWS = 400


cdef class LaneQueue(LaneSolver):
    cdef void begin(self, Problems* problems, Solution* solution) noexcept nogil:
        cdef int lane
        self.problems, self.solution = problems, solution
        self.passes.begin(problems)
        self.all.is_bounded = problems.lower.data != NULL
        memset(self.all.fixed, 0, 8 * LANES * self.k)
        memset(self.all.held, 0, 8 * LANES * self.k)
        self.next_index, self.n_active, self.all.most_passes = 0, LANES, solution.max_passes
        for lane in range(LANES):
            self.refill(lane)

    cdef void refill(self, int lane) noexcept nogil:
        cdef Lane* state = &self.lanes[lane]
        cdef Py_ssize_t length, index
        while self.next_index < self.problems.series.count:
            index = self.next_index
            self.next_index += 1
            length = rows_used(self.problems.series.spans[index].length, self.problems.thinning)
            if length == 0:
                self.solution.cost[index], self.solution.status[index] = NAN, NOT_FINITE
                self.solution.passes[index] = 0
                continue
            state.index, state.coarseness, state.is_wary = index, 1, False
            while length >= state.coarseness * COARSENING * COARSEST_ROWS:
                state.coarseness *= COARSENING
            self.all.passes[lane] = 0
            self.restart(lane, False)
            return
        self.all.rows[lane], self.all.verdict[lane], self.passes.length[lane] = 0, SKIP, 0
        self.watch(lane, False)
        self.n_active -= 1

    cdef void restart(self, int lane, bint is_warm) noexcept nogil:
        """Begins at the lane's coarseness, from its last trial or else the caller's start."""
        cdef Lane* state = &self.lanes[lane]
        cdef double tolerance = self.solution.tolerance if state.coarseness == 1 else 0.1
        cdef Py_ssize_t i, at
        self.passes.load(lane, state.index, self.problems.thinning * state.coarseness)
        if not is_warm:
            self.place(lane, state.index)
            self.all.damping[lane] = FIRST_DAMPING
        if self.all.is_bounded:
            for i in range(self.k):
                at = i * LANES + lane
                self.all.lower[at] = row_of(self.problems.lower, state.index)[i]
                self.all.upper[at] = row_of(self.problems.upper, state.index)[i]
                self.all.fixed[at] = INFINITY if self.all.lower[at] == self.all.upper[at] else 0
            clip(&self.all, lane)
        for i in range(self.k):
            self.all.scaling[i * LANES + lane] = 0
        state.rejections, state.releases, state.growth, state.is_warm = 0, 0, 2, is_warm
        state.is_stuck = state.has_triangle = state.is_corrected = False
        self.all.rows[lane] = self.passes.length[lane]
        self.all.allowance[lane] = tolerance * tolerance / self.all.rows[lane]
        self.all.digits[lane] = tolerance * tolerance if tolerance < ROUGH else 0
        # From a sample's optimum two passes leave about 1e-6 standard errors, but cannot show it.
        self.all.leeway[lane] = 1e8 if is_warm and not state.is_wary else 1e4
        self.all.easing[lane] = 0.25 if state.is_wary else 0.1
        self.all.best_easing[lane] = 0.25 if state.is_wary else 0.01
        self.all.least_left[lane], self.all.is_clipped[lane] = LEAST_LEFT, False
        self.all.cost[lane], self.all.share[lane], self.all.verdict[lane] = INFINITY, 1, SKIP
        self.all.response[lane] = self.all.gain[lane] = self.all.had_full_rank[lane] = 0
        self.watch(lane, is_warm or self.all.is_bounded)

    cdef void finish(self, int lane, int status, const double* point) noexcept nogil:
        cdef Lane* state = &self.lanes[lane]
        cdef Py_ssize_t i
        if state.coarseness > 1 or (state.is_warm and status == NOT_FINITE):
            # A sample that misses a narrow feature sends the steps astray, and is not trusted.
            self.all.passes[lane] = 0
            if status == CONVERGED and state.rejections <= 1:
                state.coarseness //= COARSENING
                self.restart(lane, True)
                return
            state.coarseness = 1
            self.restart(lane, False)
            return
        cdef double* theta = self.problems.theta + state.index * self.k
        cdef double start
        cdef bint goes_again = (
            state.rejections >= 3 and not state.is_wary and status != EXHAUSTED
            and self.solution.tolerance < ROUGH
        )
        self.solution.passes[state.index] = <int64_t>self.all.passes[lane]
        if not state.is_wary or self.is_improvement(lane, status):
            self.solution.cost[state.index] = self.all.cost[lane]
            self.solution.status[state.index] = status
            for i in range(self.k):
                start, theta[i] = theta[i], point[i * LANES + lane]
                self.all.trial[i * LANES + lane] = start
        if not goes_again:
            self.refill(lane)
            return
        # Bold steps over rough ground may have leapt into another valley than the start's.
        state.is_wary = True
        self.restart(lane, True)
        state.is_warm, self.all.damping[lane] = False, WARY_DAMPING

    cdef bint is_improvement(self, int lane, int status) noexcept nogil:
        """Whether the second descent beats the first. In a tie it does, as it strays less."""
        cdef Py_ssize_t index = self.lanes[lane].index
        cdef double margin = 1e-9 if status <= self.solution.status[index] else -1e-6
        return self.all.cost[lane] < self.solution.cost[index] * (1 + margin)

    cdef bint is_like_sample(self, int lane) noexcept nogil:
        """Whether each parameter draws as much on a typical row as it did in the coarser sample."""
        cdef Py_ssize_t i
        cdef double fine, coarse
        for i in range(self.k):
            fine = entry(&self.all, lane, i, i)
            coarse = self.all.kept[packed(i, i) * LANES + lane]
            if not fabs(fine - COARSENING * coarse) <= 0.5 * fine:
                return False
        return True
