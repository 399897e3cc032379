cimport numpy as cnp
from libc.math cimport sqrt
from libc.string cimport memset


cdef enum:
    WIDTH = 8  # independent accumulators, since a compiler may not reorder a sum


cdef cnp.ndarray lengths_of(cnp.ndarray lengths, cnp.ndarray columns)


cdef inline double dot(const double* a, const double* b, Py_ssize_t n) noexcept nogil:
    cdef double[WIDTH] sums
    cdef double total = 0
    cdef Py_ssize_t pack, i
    memset(sums, 0, sizeof(sums))
    for pack in range(n // WIDTH):
        for i in range(WIDTH):
            sums[i] += a[pack * WIDTH + i] * b[pack * WIDTH + i]
    for i in range(n - n % WIDTH, n):
        total += a[i] * b[i]
    return total + (
        ((sums[0] + sums[4]) + (sums[2] + sums[6])) + ((sums[1] + sums[5]) + (sums[3] + sums[7]))
    )


cdef inline void add_multiple(
    double* target, double factor, const double* source, Py_ssize_t n
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        target[i] += factor * source[i]


cdef inline bint cholesky(double* matrix, Py_ssize_t q) noexcept nogil:
    """In place, on the lower triangle. False if singular, with zeros for the missing columns."""
    cdef Py_ssize_t i, j, k
    cdef double value
    cdef inline bint is_regular = True
    for i in range(q):
        for j in range(i + 1):
            value = matrix[i * q + j]
            for k in range(j):
                value -= matrix[i * q + k] * matrix[j * q + k]
            if j < i:
                matrix[i * q + j] = value / matrix[j * q + j] if matrix[j * q + j] else 0
            elif value > 1e-14 * matrix[i * q + i]:
                matrix[i * q + i] = sqrt(value)
            else:
                matrix[i * q + i], is_regular = 0, False
    return is_regular
