cimport cython

from .lanes cimport LaneSolver
from .machine cimport LANES
from .solver cimport Problems, Solution


cdef struct Lane:
    Py_ssize_t index  # of the problem
    Py_ssize_t coarseness  # thinning beyond what the caller asked for
    int rejections, releases
    bint is_wary, is_stuck, is_warm, has_triangle
    bint is_corrected  # whether the trial's linear parameters have been solved again
    double growth  # of the damping, at the next rejection


cdef class LaneQueue(LaneSolver):
    cdef Solution* solution
    cdef Py_ssize_t next_index, n_active
    cdef Lane[LANES] lanes
    cdef unsigned watched  # the lanes that the next round must visit, whatever the machine finds

    cdef void begin(self, Problems* problems, Solution* solution) noexcept nogil
    cdef void refill(self, int lane) noexcept nogil
    cdef void restart(self, int lane, bint is_warm) noexcept nogil
    cdef void finish(self, int lane, int status, const double* point) noexcept nogil
    cdef bint is_improvement(self, int lane, int status) noexcept nogil
    cdef bint is_like_sample(self, int lane) noexcept nogil

    @cython.final
    cdef inline void watch(self, int lane, bint is_watched) noexcept nogil:
        self.watched = self.watched & ~(1 << lane) | is_watched << lane
