"""A solver for a model that is a Python function.

Its work is done in Python, one problem at a time, behind the kernels' interface.
"""

cimport cython
cimport numpy as cnp
from cpython.bytes cimport PyBytes_AsString
from cpython.mem cimport PyMem_Free
from libc.math cimport INFINITY
from libc.stdint cimport uint8_t
from libc.string cimport memcpy, memset

from .arrays cimport allocate, carve, floats_of, new_array
from .rows cimport column_of
from .solver cimport Linearization, Problems, Solution, Solver, is_fixed, row_of, rows_used
from .triangle cimport Factor, absorb, damped_step, factor_size, place_factor, reveal_rank

cnp.import_array()

from .differences import CENTRAL, CHECKED


cdef cnp.ndarray array_from(const double* values, Py_ssize_t size, Py_ssize_t stride):
    if values == NULL:
        return None
    cdef cnp.ndarray array = new_array(cnp.NPY_FLOAT64, size)
    cdef Py_ssize_t index
    for index in range(size):
        (<double*>cnp.PyArray_DATA(array))[index] = values[index * stride]
    return array


def gauss_newton_step(cnp.ndarray system not None, cnp.ndarray ridge not None, double tolerance):
    """For (k + 1, n) slopes and residuals: the step, its gain, and whether the rank is full.

    `ridge` is zero, or infinite to hold a parameter.
    """
    cdef Py_ssize_t i, k = cnp.PyArray_SIZE(ridge), m = k + 1, n = cnp.PyArray_SIZE(system) // m
    cdef cnp.ndarray memory = new_array(cnp.NPY_FLOAT64, m * (n + m + 1) + factor_size(k))
    cdef cnp.ndarray step = new_array(cnp.NPY_FLOAT64, k)
    cdef double* cursor = floats_of(memory, 0)
    cdef double* triangle = <double*>memset(carve(&cursor, m * m), 0, 8 * m * m)
    cdef double** block = <double**>carve(&cursor, m)
    cdef Factor factor
    for i in range(m):
        block[i] = <double*>memcpy(carve(&cursor, n), floats_of(system, m * n) + i * n, 8 * n)
    place_factor(&factor, k, cursor)
    absorb(triangle, m, block, n)
    reveal_rank(&factor, triangle, floats_of(ridge, k), 1, tolerance)
    cdef double gain = damped_step(&factor, floats_of(ridge, 0), 1, floats_of(step, 0), 1)
    return step, gain, factor.rank == factor.n_free


@cython.final
cdef class CallbackSolver(Solver):
    cdef object backend
    cdef bytes read_flags
    cdef void* memory
    cdef double* triangle
    cdef double* ridge
    cdef double** block

    def __cinit__(
        self, backend, bytes is_linear not None, bytes reads not None, Py_ssize_t response,
        Py_ssize_t weight, Py_ssize_t n_settings, double rank_tolerance,
    ):
        cdef Py_ssize_t m = len(is_linear) + 1
        if not (0 <= response < len(reads) and weight < len(reads) and n_settings >= 0):
            raise ValueError("The response and the weight must be among the columns.")
        self.backend, self.linear_flags, self.read_flags = backend, is_linear, reads
        self.is_linear, self.reads = PyBytes_AsString(is_linear), <uint8_t*>PyBytes_AsString(reads)
        self.k, self.n_columns, self.n_settings = m - 1, len(reads), n_settings
        self.response, self.weight, self.rank_tolerance = response, weight, rank_tolerance
        self.workers = 1
        self.memory = allocate(8 * (m * m + 2 * m + factor_size(self.k)))
        cdef double* cursor = <double*>self.memory
        self.triangle, self.ridge = carve(&cursor, m * m), carve(&cursor, m)
        self.block = <double**>carve(&cursor, m)
        place_factor(&self.factor, self.k, cursor)

    def __dealloc__(self):
        PyMem_Free(self.memory)

    cdef tuple arguments(self, Problems* problems, Py_ssize_t index):
        cdef Py_ssize_t column
        cdef Py_ssize_t length = rows_used(problems.series.spans[index].length, problems.thinning)
        columns = [
            array_from(column_of(&problems.series, column, index), length, problems.thinning)
            if self.reads[column] else None
            for column in range(self.n_columns)
        ]
        return (
            columns,
            array_from(problems.theta + index * self.k, self.k, 1),
            array_from(row_of(problems.lower, index), self.k, 1),
            array_from(row_of(problems.upper, index), self.k, 1),
            array_from(row_of(problems.settings, index), self.n_settings, 1),
        )

    cdef int solve_each(self, Problems* problems, Solution* solution) except -1 nogil:
        cdef Py_ssize_t index
        with gil:
            for index in range(problems.series.count):
                theta, solution.cost[index], solution.status[index], solution.passes[index] = (
                    self.backend.solve(
                        *self.arguments(problems, index), solution.tolerance, solution.max_passes
                    )
                )
                memcpy(problems.theta + index * self.k, floats_of(theta, self.k), 8 * self.k)
        return 0

    cdef int linearize_each(self, Problems* problems, Linearization* out) except -1 nogil:
        cdef Py_ssize_t index
        cdef double error
        with gil:
            for index in range(problems.series.count):
                error = self.factorize(problems, index, out, CENTRAL if out.root else CHECKED)
                if error:
                    # Slopes that differ by little more than their errors may really be the same.
                    reveal_rank(&self.factor, self.triangle, self.ridge, 1, 1e3 * error)
                    if self.factor.rank < self.factor.n_free:
                        self.factorize(problems, index, out, CENTRAL)
                self.report(self.triangle, self.ridge, 1, out, index)
        return 0

    cdef double factorize(
        self, Problems* problems, Py_ssize_t index, Linearization* out, int kind
    ) except -1:
        """Fills in the triangle, the ridge and the cost. Returns the error of the slopes."""
        cdef Py_ssize_t i, m = self.k + 1
        cdef Py_ssize_t length = rows_used(problems.series.spans[index].length, problems.thinning)
        system, out.cost[index], error = self.backend.system(*self.arguments(problems, index), kind)
        for i in range(m):
            self.block[i] = floats_of(system, m * length) + i * length
            self.ridge[i] = INFINITY if i < self.k and is_fixed(problems, index, i) else 0
        memset(self.triangle, 0, 8 * m * m)
        absorb(self.triangle, m, self.block, length)
        return error

    cdef int residuals(self, Problems* problems, Py_ssize_t index, double* out) except -1 nogil:
        cdef Py_ssize_t length = rows_used(problems.series.spans[index].length, problems.thinning)
        with gil:
            values = self.backend.residuals(*self.arguments(problems, index)[:2])
            memcpy(out, floats_of(values, length), 8 * length)
        return 0
