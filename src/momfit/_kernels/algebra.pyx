"""Small matrices for each series of a batch, and their products with its rows.

Columns are (q, total): each holds series after series, of the given lengths.
"""

cimport numpy as cnp
from libc.stdint cimport int64_t
from libc.string cimport memcpy, memset

from .arrays cimport floats_of, integers_of, new_array
from .rows cimport Rows, column_of
from .tasks cimport note_work

cnp.import_array()


cdef cnp.ndarray lengths_of(cnp.ndarray lengths, cnp.ndarray columns):
    """A contiguous copy, once it is known to fit the columns."""
    lengths = cnp.PyArray_NewCopy(lengths, cnp.NPY_CORDER)
    cdef const int64_t* length = integers_of(lengths, len(lengths))
    cdef Py_ssize_t index, left = columns.shape[1] if columns.ndim == 2 else -1
    for index in range(len(lengths)):
        left = left - length[index] if 0 <= length[index] <= left else -1
    if left:
        raise ValueError("The lengths of the series do not add up to that of the columns.")
    return lengths


def last_columns(Rows rows not None, Py_ssize_t q):
    """A copy of so many columns, as (q, total)."""
    if not 0 <= q <= rows.series.n_columns:
        raise ValueError("The rows have fewer columns.")
    result = new_array(cnp.NPY_FLOAT64, q, rows.total)
    cdef double* out = floats_of(result, 0)
    cdef Py_ssize_t column, index
    for column in range(rows.series.n_columns - q, rows.series.n_columns):
        for index in range(rows.count):
            memcpy(out, column_of(&rows.series, column, index), 8 * rows.series.spans[index].length)
            out += rows.series.spans[index].length
    return result


def cross_products(
    cnp.ndarray left not None, cnp.ndarray right not None, cnp.ndarray lengths not None
):
    """The (count, p, q) sums over each series of products of (p, total) and (q, total) columns."""
    lengths = lengths_of(lengths_of(lengths, left), right)
    cdef Py_ssize_t total = left.shape[1], p = len(left), q = len(right)
    cdef Py_ssize_t index, i, j, first = 0, work = 0, count = len(lengths)
    cdef const double* a = floats_of(left, 0)
    cdef const double* b = floats_of(right, 0)
    cdef const int64_t* length = integers_of(lengths, 0)
    result = new_array(cnp.NPY_FLOAT64, count, p, q)
    cdef double* out = floats_of(result, 0)
    with nogil:
        for index in range(count):
            for i in range(p):
                for j in range(q):
                    out[(index * p + i) * q + j] = dot(
                        a + i * total + first, b + j * total + first, length[index]
                    )
                note_work(&work, q * length[index])
            first += length[index]
    return result


def transform(
    cnp.ndarray matrices not None, cnp.ndarray columns not None, cnp.ndarray lengths not None
):
    """Applies each series' (p, q) matrix to its rows of (q, total) columns, giving (p, total).

    A column with a coefficient of zero need not be finite.
    """
    lengths, matrices = lengths_of(lengths, columns), cnp.PyArray_GETCONTIGUOUS(matrices)
    cdef Py_ssize_t total = columns.shape[1], p = (<object>matrices).shape[1], q = len(columns)
    cdef Py_ssize_t index, i, j, first = 0, work = 0, count = len(lengths)
    cdef const double* factor = floats_of(matrices, count * p * q)
    cdef const double* source = floats_of(columns, 0)
    cdef const int64_t* length = integers_of(lengths, 0)
    result = new_array(cnp.NPY_FLOAT64, p, total)
    cdef double* out = <double*>memset(floats_of(result, 0), 0, 8 * p * total)
    with nogil:
        for index in range(count):
            for i in range(p):
                for j in range(q):
                    if factor[j]:
                        add_multiple(
                            out + i * total + first, factor[j], source + j * total + first,
                            length[index],
                        )
                factor += q
                note_work(&work, q * length[index])
            first += length[index]
    return result


def inverse_cholesky(cnp.ndarray matrices not None):
    """R with R'R the inverse of symmetric (count, k, k) matrices, and a list of those that fail.

    Rows of zeros are passed over. A matrix fails if it is not finite, or if it is nearly singular.
    """
    matrices = cnp.PyArray_GETCONTIGUOUS(matrices)
    cdef Py_ssize_t index, i, j, n, count = len(matrices), k = (<object>matrices).shape[1]
    cdef const double* matrix = floats_of(matrices, count * k * k)
    result, scratch = new_array(cnp.NPY_FLOAT64, count, k, k), new_array(cnp.NPY_FLOAT64, k * k)
    cdef double* root = <double*>memset(floats_of(result, 0), 0, 8 * count * k * k)
    cdef double* lower = floats_of(scratch, 0)
    cdef double inflation
    failed = []
    for index in range(count):
        cholesky(<double*>memcpy(lower, matrix, 8 * k * k), k)
        inflation = 0  # the trace of the inverse of the correlations
        for i in range(k):
            if not matrix[i * k + i]:
                continue
            root[i * k + i] = 1
            for n in range(i):
                add_multiple(root + i * k, -lower[i * k + n], root + n * k, n + 1)
            for j in range(i + 1):
                root[i * k + j] /= lower[i * k + i]
                inflation += root[i * k + j] * matrix[j * k + j] * root[i * k + j]
        if not inflation < 1e12:
            failed.append(index)
        matrix, root = matrix + k * k, root + k * k
    return result, failed
