cimport numpy as cnp
from libc.stdint cimport int64_t

from .solver cimport Solver
from .subsets cimport SubsetSearch


cdef class LeverageSearch(SubsetSearch):
    cdef Solver newton
    cdef double tuning
    cdef double greatest_leverage  # of a row at the point that `exchange` left, or else zero
    cdef cnp.ndarray room

    cdef int reserve(self, Py_ssize_t longest) except -1
    cdef double score(self, Py_ssize_t place, double cutoff) except? -1 nogil
    cdef int measure(self, double scale, const double* before, double* leverages) except -1 nogil
    cdef bint choose_rows(self, double scale, int64_t* choices) except -1 nogil
    cdef bint exchange(self, double scale) except -1 nogil
