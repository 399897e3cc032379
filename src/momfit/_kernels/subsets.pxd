cimport numpy as cnp
from libc.stdint cimport int8_t, int64_t, uint64_t

from .rows cimport Span
from .solver cimport Problems, Solution, Solver


cdef enum:
    WAVE = 16  # subsets fitted at once
    KEPT = 3  # candidates that are refined
    MOST_STARTS = WAVE - KEPT


cdef class SubsetSearch:
    cdef Solver squares, reweighted
    cdef Py_ssize_t k, n_free, n_subsets, most, n_starts, n_seeds
    cdef Py_ssize_t n, n_sampled
    cdef uint64_t seed
    cdef double tie, s_scale
    cdef double floor  # a scale this small is the rounding of arithmetic
    cdef double least_scale  # that the caller allows
    cdef double coarseness  # that, or the least that rounded data can show
    cdef cnp.ndarray memory
    cdef Problems whole, sample, subsets  # they share `points`, and the cutoffs
    cdef Solution solution
    cdef const double* starts
    cdef const double* seeds
    cdef const double* y
    cdef double* points  # (WAVE, k)
    cdef double* best  # (KEPT, k), in order of `scales`
    cdef double[KEPT] scales
    cdef double[WAVE] cutoffs, costs
    cdef int8_t[WAVE] statuses
    cdef int64_t[WAVE] passes
    cdef Span[3][WAVE] spans
    cdef int64_t* rows
    cdef double* residuals
    cdef double* scratch

    cdef int reserve(self, Py_ssize_t longest) except -1
    cdef void load(self, const Problems* batch, Py_ssize_t index) noexcept nogil
    cdef void draw_sample(self, double tie) noexcept nogil
    cdef int solve(
        self, Solver solver, Problems* problems, Py_ssize_t count, double tolerance, int64_t passes
    ) except -1 nogil
    cdef void put(self, Py_ssize_t place, const double* theta) noexcept nogil
    cdef int evaluate(self, Problems* problems, Py_ssize_t place) except -1 nogil
    cdef int consider(self, Py_ssize_t place) except -1 nogil
    cdef int fit_subsets(
        self, const int64_t* choices, Py_ssize_t n, Py_ssize_t count, uint64_t* state
    ) except -1 nogil
    cdef int try_subsets(self, Py_ssize_t wave, Py_ssize_t count, uint64_t* state) except -1 nogil
    cdef int refine(self, int64_t passes, double tolerance) except -1 nogil
    cdef int search(self) except -1 nogil
    cdef const double* weight_of(self, const Problems* problems) noexcept nogil
    cdef int converge_search(self) except -1 nogil
    cdef void set_floors(self, double step) noexcept nogil
