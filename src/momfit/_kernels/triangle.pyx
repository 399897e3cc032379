"""Least squares from the triangle R of [J r] = QR, for when the normal equations will not do.

A triangle is (m, m) and row-major, with m = k + 1. A `ridge` has an entry per parameter, `stride`
apart; an infinite one holds the parameter still.
"""

from libc.math cimport INFINITY, copysign, fabs, hypot, sqrt
from libc.stdint cimport uint8_t
from libc.string cimport memcpy, memset

from .algebra cimport dot
from .arrays cimport carve


cdef void place_factor(Factor* factor, Py_ssize_t k, double* memory) noexcept nogil:
    cdef Py_ssize_t m = k + 1
    factor.k = k
    factor.matrix = carve(&memory, m * m)
    factor.work = carve(&memory, m * m + m)
    factor.norms = carve(&memory, m)
    factor.kept = <Py_ssize_t*>carve(&memory, m)
    factor.identified = <uint8_t*>memory


cdef void absorb(double* triangle, Py_ssize_t m, double** block, Py_ssize_t rows) noexcept nogil:
    """Folds a block of rows, given as m columns that it overwrites, into the triangle."""
    cdef Py_ssize_t i, j, row
    cdef double below, top, diagonal, head, share
    cdef double* source
    cdef double* target
    for i in range(m):
        source = block[i]
        below = dot(source, source, rows)
        if below == 0:
            continue
        top = triangle[i * m + i]
        diagonal = triangle[i * m + i] = -copysign(sqrt(top * top + below), top)
        head = top - diagonal
        for j in range(i + 1, m):
            target = block[j]
            share = (head * triangle[i * m + j] + dot(source, target, rows)) / diagonal / head
            triangle[i * m + j] += share * head
            for row in range(rows):
                target[row] += share * source[row]


cdef void triangle_from_sums(
    double* triangle, Py_ssize_t m, const double* sums, const double* ridge, Py_ssize_t stride
) noexcept nogil:
    """The Cholesky factor of well-conditioned packed sums, with zeros for held parameters."""
    cdef Py_ssize_t i, j, above
    cdef double entry
    memset(triangle, 0, 8 * m * m)
    for i in range(m - 1):
        if ridge[i * stride] == INFINITY:
            continue
        for j in range(i, m):
            if j < m - 1 and ridge[j * stride] == INFINITY:
                continue
            entry = sums[packed(j, i) * stride]
            for above in range(i):
                entry -= triangle[above * m + i] * triangle[above * m + j]
            triangle[i * m + j] = sqrt(entry) if j == i else entry / triangle[i * m + i]


cdef double column_norm(
    const double* matrix, Py_ssize_t m, Py_ssize_t column, Py_ssize_t first
) noexcept nogil:
    cdef double total = 0
    cdef Py_ssize_t row
    for row in range(first, column + 1):
        total += matrix[row * m + column] * matrix[row * m + column]
    return sqrt(total)


cdef inline void rotate(
    double* upper, double* lower, Py_ssize_t first, Py_ssize_t end
) noexcept nogil:
    """A Givens rotation of two rows that zeroes lower[first]."""
    if lower[first] == 0:
        return
    cdef double length = hypot(upper[first], lower[first])
    cdef double cosine = upper[first] / length, sine = lower[first] / length
    cdef Py_ssize_t column
    for column in range(first, end):
        upper[column], lower[column] = (
            cosine * upper[column] + sine * lower[column],
            cosine * lower[column] - sine * upper[column],
        )


cdef void substitute(
    const Factor* factor, const double* matrix, Py_ssize_t column, Py_ssize_t rank, double* solution
) noexcept nogil:
    """Writes `column` of the matrix as a combination of its first `rank` kept columns."""
    cdef Py_ssize_t i, j, m = factor.k + 1
    cdef double value
    for i in range(rank - 1, -1, -1):
        value = matrix[i * m + column]
        for j in range(i + 1, rank):
            value -= matrix[i * m + factor.kept[j]] * solution[j]
        solution[i] = value / matrix[i * m + factor.kept[i]]


cdef void reveal_rank(
    Factor* factor, const double* triangle, const double* ridge, Py_ssize_t stride, double tolerance
) noexcept nogil:
    """Drops the columns that are held, or within `tolerance` of the span of the earlier ones.

    A dropped column is unidentified, and so is every column that helps to make it up.
    """
    cdef Py_ssize_t i, row, m = factor.k + 1
    cdef double* matrix = <double*>memcpy(factor.matrix, triangle, 8 * m * m)
    factor.rank = factor.n_free = 0
    for i in range(factor.k):
        factor.identified[i] = True
        if ridge[i * stride] == INFINITY:
            continue
        factor.n_free += 1
        factor.norms[i] = column_norm(matrix, m, i, 0)
        if column_norm(matrix, m, i, factor.rank) > tolerance * factor.norms[i]:
            for row in range(factor.rank + 1, i + 1):
                rotate(matrix + factor.rank * m, matrix + row * m, i, m)
            factor.kept[factor.rank] = i
            factor.rank += 1
            continue
        factor.identified[i] = False
        substitute(factor, matrix, i, factor.rank, factor.work)
        for row in range(factor.rank):
            if (
                fabs(factor.work[row]) * factor.norms[factor.kept[row]]
                > sqrt(tolerance) * factor.norms[i]
            ):
                factor.identified[factor.kept[row]] = False


cdef double damped_step(
    Factor* factor, const double* ridge, Py_ssize_t stride, double* step, Py_ssize_t step_stride
) noexcept nogil:
    """Minimises |J step - r|^2 + sum(ridge step^2) over the kept columns; returns the gain."""
    cdef Py_ssize_t i, j, column, m = factor.k + 1
    cdef double* matrix = <double*>memcpy(factor.work, factor.matrix, 8 * m * m)
    cdef double* extra = matrix + m * m
    cdef double gain = 0
    for i in range(factor.rank):
        column = factor.kept[i]
        if ridge[column * stride] > 0:
            memset(extra, 0, 8 * m)
            extra[column] = sqrt(ridge[column * stride])
            for j in range(i, factor.rank):
                rotate(matrix + j * m, extra, factor.kept[j], m)
    substitute(factor, matrix, factor.k, factor.rank, extra)
    for i in range(factor.k):
        step[i * step_stride] = 0
    for i in range(factor.rank):
        column = factor.kept[i]
        step[column * step_stride] = extra[i]
        gain += matrix[i * m + factor.k] ** 2 + ridge[column * stride] * extra[i] * extra[i]
    return gain


cdef void invert(Factor* factor, double* root) noexcept nogil:
    """Writes R^-1 of the kept columns, as (k, k) with zeros for the others."""
    cdef Py_ssize_t i, j, n, k = factor.k, m = factor.k + 1
    cdef const Py_ssize_t* kept = factor.kept
    cdef double value
    memset(root, 0, 8 * k * k)
    for j in range(factor.rank):
        for i in range(j, -1, -1):
            value = i == j
            for n in range(i + 1, j + 1):
                value -= factor.matrix[i * m + kept[n]] * root[kept[n] * k + kept[j]]
            root[kept[i] * k + kept[j]] = value / factor.matrix[i * m + kept[i]]
