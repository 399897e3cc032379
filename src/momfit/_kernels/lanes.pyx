"""The k x k systems of LANES problems on one tape, and all that a single pass can tell of them.

Arrays are (k, LANES), so entry i of a lane is at i * LANES + lane.
"""

from cpython.bytes cimport PyBytes_AsString
from cpython.mem cimport PyMem_Free
from libc.math cimport INFINITY, NAN
from libc.stdint cimport int64_t
from libc.string cimport memcpy, memset

from .arrays cimport aligned, allocate, carve
from .machine cimport LANES, Interpreter, Tape
from .passes cimport Passes
from .rows cimport column_of
from .solver cimport Linearization, Problems, Solver, is_fixed, row_of, rows_used
from .triangle cimport factor_size, packed, place_factor, triangle_from_sums

# Below this pivot, the inverse of the normal equations has fewer than nine digits.
cdef double COVARIANCE_PIVOT = 1e-6


cdef inline void unpack(
    const double* packs, Py_ssize_t size, double* rows, Py_ssize_t n_lanes
) noexcept nogil:
    """From (size, LANES) to (n_lanes, size)."""
    cdef Py_ssize_t i, lane
    for i in range(size):
        if n_lanes == LANES:  # a constant count unrolls
            for lane in range(LANES):
                rows[lane * size + i] = packs[i * LANES + lane]
        else:
            for lane in range(n_lanes):
                rows[lane * size + i] = packs[i * LANES + lane]


cdef class LaneSolver(Solver):
    def __cinit__(
        self, Tape tape not None, bytes is_linear not None, Py_ssize_t response, Py_ssize_t weight,
        int workers, Tape residual_tape=None,
    ):
        """`is_linear` has a flag for each parameter; the tape's other parameters are settings."""
        cdef Py_ssize_t i, k = len(is_linear), m = k + 1
        self.passes = Passes.__new__(Passes, tape, k, response, weight, workers)
        self.tape, self.k, self.workers, self.linear_flags = tape, k, workers, is_linear
        self.is_linear = PyBytes_AsString(is_linear)
        for i in range(k):
            self.has_linear |= self.is_linear[i] != 0
        self.n_columns, self.n_settings = tape.n_columns, tape.n_parameters - k
        self.reads, self.response, self.weight = tape.reads, response, weight
        self.rank_tolerance = 1e-12
        if residual_tape is not None:
            if residual_tape.n_parameters != k or residual_tape.n_columns != tape.n_columns or (
                residual_tape.n_outputs != 1
            ):
                raise ValueError("The residuals' tape is not of the same model.")
            self.residual_interpreter = Interpreter(residual_tape)
        cdef Py_ssize_t state = LANES * (2 * tape.n_parameters + 8 * k + 2 * packed(m, 0))
        cdef Py_ssize_t work = LANES * (packed(k, 0) + 2 * k)
        self.memory = allocate(64 + 8 * (state + work + LANES * m * m + factor_size(k)))
        cdef double* cursor = <double*>memset(aligned(self.memory), 0, 8 * state)
        self.all.k = k
        self.all.theta = carve(&cursor, LANES * tape.n_parameters)
        self.all.fixed = carve(&cursor, LANES * k)
        self.all.held = carve(&cursor, LANES * k)
        self.all.lower = carve(&cursor, LANES * k)
        self.all.upper = carve(&cursor, LANES * k)
        self.all.trial = carve(&cursor, LANES * tape.n_parameters)
        self.all.scaling = carve(&cursor, LANES * k)
        self.all.ridge = carve(&cursor, LANES * k)
        self.all.step = carve(&cursor, LANES * k)
        self.spare_step = carve(&cursor, LANES * k)
        self.all.sums = carve(&cursor, LANES * packed(m, 0))
        self.all.kept = carve(&cursor, LANES * packed(m, 0))
        self.all.work = carve(&cursor, work)
        self.triangles = carve(&cursor, LANES * m * m)
        place_factor(&self.factor, k, cursor)

    def __dealloc__(self):
        PyMem_Free(self.memory)

    cdef int residuals(self, Problems* problems, Py_ssize_t index, double* out) except -1 nogil:
        cdef Py_ssize_t length = rows_used(problems.series.spans[index].length, problems.thinning)
        cdef Py_ssize_t column, count, row = 0
        if self.residual_interpreter is None:
            raise ValueError("This solver was made without a tape for its residuals.")
        for column in range(self.n_columns):
            self.passes.columns[column] = column_of(&problems.series, column, index)
        self.residual_interpreter.broadcast(problems.theta + index * self.k, 1)
        while row < length:
            count = self.residual_interpreter.run_rows(
                self.passes.columns, row, length, problems.thinning
            )
            memcpy(out + row, self.residual_interpreter.outputs[0], 8 * count)
            row += count
        return 0

    cdef void place(self, int lane, Py_ssize_t index) noexcept nogil:
        """Makes a problem's own theta and settings the lane's trial."""
        cdef Py_ssize_t i, at, other
        for i in range(self.k):
            self.all.trial[i * LANES + lane] = self.problems.theta[index * self.k + i]
        for i in range(self.n_settings):
            at = (self.k + i) * LANES + lane
            self.all.trial[at] = self.all.theta[at] = row_of(self.problems.settings, index)[i]
        if index == 0:
            # Idle lanes compute too, and ordinary values keep them off slow paths.
            for i in range(self.tape.n_parameters):
                for other in range(lane + 1, LANES):
                    if self.passes.length[other] == 0:
                        self.all.trial[i * LANES + other] = self.all.trial[i * LANES + lane]

    cdef int linearize_each(self, Problems* problems, Linearization* out) except -1 nogil:
        cdef Py_ssize_t pack, first, i, k = self.k
        cdef int lane, other, n_lanes
        cdef double ridge
        self.problems = problems
        self.passes.begin(problems)
        for pack in range((problems.series.count + LANES - 1) // LANES):
            first = pack * LANES
            n_lanes = min(LANES, problems.series.count - first)
            for lane in range(pack == 0 if problems.is_interleaved else n_lanes):
                if not problems.is_interleaved:
                    self.passes.load(lane, first + lane, problems.thinning)
                self.place(lane, first + lane)
                for i in range(k):
                    ridge = INFINITY if is_fixed(problems, first + lane, i) else 0
                    # The first problem fills every lane, which is all that groups need.
                    for other in range(lane, LANES if first + lane == 0 else lane + 1):
                        self.all.ridge[i * LANES + other] = ridge
            for lane in range(n_lanes, LANES):
                self.passes.length[lane] = 0
            if problems.is_interleaved:
                self.passes.run_interleaved(first, n_lanes, self.all.trial, self.all.sums)
            else:
                self.passes.run(self.all.trial, self.all.sums)
            self.tape.machine.solve(
                k, self.all.sums, self.all.ridge, self.all.step, self.all.gain, self.all.pivot,
                self.all.work,
            )
            self.report_sums(out, first, n_lanes)
            for lane in range(n_lanes):
                if self.passes.length[lane] == 0:
                    out.cost[first + lane] = NAN
                if self.passes.length[lane] == 0 or not self.all.pivot[lane] > COVARIANCE_PIVOT:
                    self.passes.triangle(lane, self.all.trial, self.all.ridge, self.triangles)
                elif out.root != NULL:
                    triangle_from_sums(
                        self.triangles, k + 1, self.all.sums + lane, self.all.ridge + lane, LANES
                    )
                else:
                    continue
                self.report(self.triangles, self.all.ridge + lane, LANES, out, first + lane)
        return 0

    cdef void report_sums(self, Linearization* out, Py_ssize_t first, int n_lanes) noexcept nogil:
        """The linearisations of a pack, as they stand for the lanes that are well conditioned."""
        cdef Py_ssize_t i, lane, k = self.k, size = packed(self.k, 0)
        cdef double[LANES] rank
        memcpy(out.cost + first, self.all.sums + packed(k, k) * LANES, 8 * n_lanes)
        memcpy(out.gain + first, self.all.gain, 8 * n_lanes)
        memset(out.identified + first * k, True, n_lanes * k)
        memset(rank, 0, sizeof(rank))
        for i in range(k):
            for lane in range(LANES):
                rank[lane] += 1.0 if self.all.ridge[i * LANES + lane] == 0 else 0.0
        for lane in range(n_lanes):
            out.rank[first + lane] = <int64_t>rank[lane]
        unpack(self.all.step, k, out.step + first * k, n_lanes)
        if out.gram != NULL:
            unpack(self.all.sums, size, out.gram + first * size, n_lanes)
