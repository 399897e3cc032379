from .machine cimport Interpreter, Tape, mf_descents
from .passes cimport Passes
from .solver cimport Linearization, Problems, Solver


cdef class LaneSolver(Solver):
    cdef Tape tape
    cdef Passes passes
    cdef Interpreter residual_interpreter
    cdef bint has_linear
    cdef Problems* problems
    cdef mf_descents all  # its trial has the settings after the k parameters
    cdef void* memory
    cdef double* spare_step
    cdef double* triangles  # one for each lane

    cdef void place(self, int lane, Py_ssize_t index) noexcept nogil
    cdef void report_sums(self, Linearization* out, Py_ssize_t first, int n_lanes) noexcept nogil
