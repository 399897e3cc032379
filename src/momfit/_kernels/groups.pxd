cimport numpy as cnp

from .partition cimport Partition
from .solver cimport Linearization, Problems, Solution, Solver


cdef class Groups:
    cdef Solver solver
    cdef Partition partition
    cdef Py_ssize_t k, g, index, height  # the rows of the longest group
    cdef bint is_new_split
    cdef cnp.ndarray memory
    cdef double* packed_rows
    cdef Problems groups
    cdef Solution solution
    cdef Linearization linear
    cdef Py_ssize_t typical  # the group whose cost of a row is the median
    cdef double typical_cost

    cdef const double* lower  # of the series
    cdef const double* upper
    cdef double* held_lower  # as above, but equal for a parameter whose median is on a bound
    cdef double* held_upper
    cdef double* start
    cdef double* centre  # the median so far
    cdef double* previous
    cdef double* soundest  # where the shortest step began that left the cost no worse
    cdef double* estimates  # (g, k)
    cdef double* scratch
    cdef double* pooled

    cdef int load(self, Py_ssize_t index) except -1 nogil
    cdef void gather(self, Py_ssize_t piece) noexcept nogil
    cdef void start_groups(self) noexcept nogil
    cdef int linearize(self, Py_ssize_t thinning) except -1 nogil
    cdef int measure(self, Py_ssize_t thinning) except -1 nogil
    cdef double* pool(self, bint is_weighted) noexcept nogil
    cdef void shift_centre(self) noexcept nogil
    cdef double mean_cost(self) noexcept nogil
    cdef Py_ssize_t count_wild(self) noexcept nogil
    cdef bint has_information(self) noexcept nogil
    cdef double rounding(self) noexcept nogil
    cdef double measure_move(self) noexcept nogil
    cdef bint is_noisy(self, double factor) noexcept nogil


cdef inline double clipped(Groups groups, double value, Py_ssize_t i) noexcept nogil:
    if groups.lower == NULL or value != value:
        return value
    return min(max(value, groups.lower[i]), groups.upper[i])


cdef inline bint is_on_bound(Groups groups, double value, Py_ssize_t i) noexcept nogil:
    return groups.lower != NULL and (value == groups.lower[i] or value == groups.upper[i])
