cimport numpy as cnp
from libc.stdint cimport int64_t, uint32_t, uint64_t

from .rows cimport Rows, Span


cdef enum:
    STRATIFIED
    RANDOM
    CONTIGUOUS
    LABELLED
    # The ways to stratify.
    SORTED
    DEALT
    DEALT_WITH_TIES
    DEALT_FROM_AFAR


cdef class Partition:
    cdef Rows rows
    cdef int scheme, pattern
    cdef bint may_interleave
    cdef Py_ssize_t fixed_count, label_column, k
    cdef double zeta
    cdef uint64_t seed
    cdef readonly Py_ssize_t most_groups
    cdef Py_ssize_t most_places
    cdef cnp.ndarray memory
    cdef int64_t* order
    cdef uint32_t* shuffles

    # The series last split. Row r of group j goes to place spans[j].first + r * pitch.
    cdef Py_ssize_t length, n_groups, pitch
    cdef uint64_t state  # of the random stream, before the first block is dealt
    cdef Span* spans
    cdef uint32_t* sources  # per place, its row in the series

    cdef void reset(self, bint interleave) noexcept nogil
    cdef Py_ssize_t groups_for(self, Py_ssize_t length) noexcept nogil
    cdef bint split(self, Py_ssize_t index, uint32_t* scratch) noexcept nogil
    cdef void complete(self, Py_ssize_t first, Py_ssize_t end) noexcept nogil
    cdef void place_groups(self) noexcept nogil
    cdef void place_labelled(self, const double* labels) noexcept nogil
    cdef void deal(self, const uint32_t* sequence, Py_ssize_t first, Py_ssize_t end) noexcept nogil
    cdef void shuffle_stretches(self) noexcept nogil
    cdef void deal_from_afar(self, Py_ssize_t first, Py_ssize_t end) noexcept nogil
