from libc.math cimport sqrt
from libc.stdint cimport int64_t, uint64_t

from .rows cimport Rows


cdef enum:
    SAMPLE = 1024
    DECADES = 12  # of c
    FINEST = 6  # steps to a decade
    DISPERSIONS = 6  # of counts


cdef enum:  # why a row is omitted
    SILENT = 1
    GROSS = 2


cdef struct Shape:
    double power, base, span, offset  # p, and t = (mean - base) / span, and c


cdef struct Trial:
    Shape shape
    double cost, scale
    bint is_counts
    double excess  # the variance of counts is 1 + excess t times Poisson's


cdef inline double dispersion_at(Shape shape, double excess, double mean) noexcept nogil:
    return 1 + excess * (mean - shape.base) / shape.span


cdef inline double size_at(Shape shape, double mean) noexcept nogil:
    cdef double size = (mean - shape.base) / shape.span + shape.offset
    return 1 if shape.power == 0 else size if shape.power == 1 else sqrt(size)


cdef class Trials:
    cdef Rows rows
    cdef tuple arrays
    cdef const double* jacobian
    cdef const double* all_means
    cdef double* omitted
    cdef const double* steps
    cdef const double* floors
    cdef double low, high, least
    cdef double tie, silent_mean
    cdef double patience  # the greatest rise in cost that a search of c goes on through
    cdef Py_ssize_t n_silent
    cdef Py_ssize_t response, weight, k, most, n, rank, n_trials, per_decade
    cdef uint64_t seed
    cdef Trial[1 + 2 * DISPERSIONS + 4 * DECADES * FINEST] trials  # constant noise first
    cdef int64_t* drawn
    cdef double* y
    cdef double* weights
    cdef double* means
    cdef double* residuals
    cdef double* gaps
    cdef double* sizes  # the relative sd of each row
    cdef double* u  # the residuals' sizes, over that
    cdef double* basis  # (rank, n): orthonormal, and spanning the Jacobian
    cdef double* scratch

    cdef double weight_at(self, Py_ssize_t index, Py_ssize_t row) noexcept nogil
    cdef void load(self, Py_ssize_t index, Py_ssize_t first, bint seeks_clusters) noexcept nogil
    cdef void span_slopes(self, Py_ssize_t first) noexcept nogil
    cdef double log_volume(self) noexcept nogil
    cdef double inlier_scale(self) noexcept nogil
    cdef double attempt(self, Shape shape, double unit, double excess) noexcept nogil
    cdef double quietest_count(self, double base, double step) noexcept nogil
    cdef void try_counts(self, double base, double span, double step, bint varies) noexcept nogil
    cdef void weigh_silence(self, double step, Py_ssize_t length) noexcept nogil
    cdef void try_end(self, double base, double span) noexcept nogil
    cdef void try_all(self, Py_ssize_t index, Py_ssize_t first, bint is_for_average) noexcept nogil
