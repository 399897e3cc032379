from .machine cimport LANES, Interpreter, Tape
from .solver cimport Problems


cdef enum:
    # Up to this many rows, a problem gets one lane. Beyond it, its rows fill all the lanes.
    SHORT = 64


cdef class Passes:
    cdef Tape tape
    cdef Interpreter interpreter
    cdef Py_ssize_t k, n_sums, response, weight, work
    cdef int workers
    cdef const Problems* problems
    cdef bint is_blank
    cdef Py_ssize_t[LANES] index, length, stride  # of the problem in each lane; no rows when idle
    cdef Py_ssize_t[LANES] shared_rows  # how many rows of the shared columns each lane holds
    cdef void* memory
    cdef double* tile  # (n_columns, SHORT, LANES)
    cdef double* totals  # (n_sums, LANES)
    cdef double* chunk  # (n_sums,)
    cdef const double** columns

    cdef void begin(self, const Problems* problems) noexcept nogil
    cdef void load(self, int lane, Py_ssize_t index, Py_ssize_t stride) noexcept nogil
    cdef int run(self, const double* parameters, double* sums) except -1 nogil
    cdef int run_interleaved(
        self, Py_ssize_t first, int n_lanes, const double* parameters, double* sums
    ) except -1 nogil
    cdef int triangle(
        self, int lane, const double* parameters, const double* ridge, double* triangle
    ) except -1 nogil
    cdef double energy(self, int lane) noexcept nogil

    cdef Py_ssize_t tile_rows(self) noexcept nogil
    cdef inline double square(self, int lane, Py_ssize_t row) noexcept nogil
    cdef void accumulate(self, Py_ssize_t packs, bint fresh, double* sums) noexcept nogil
    cdef int run_lanes(
        self, const double* parameters, double* sums, Py_ssize_t limit, bint in_place
    ) except -1 nogil
    cdef int run_long(self, int lane, const double* parameters, double* sums) except -1 nogil
    cdef void point_at(self, Py_ssize_t index, const double* parameters) noexcept nogil
    cdef void sum_chunk(
        self, Py_ssize_t chunk, Py_ssize_t length, Py_ssize_t stride, double* sums
    ) noexcept nogil
