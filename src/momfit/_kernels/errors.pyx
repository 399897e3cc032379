"""The arithmetic of standard errors, on which NumPy would spend longer than a small fit takes."""

cimport numpy as cnp
from libc.math cimport INFINITY, NAN, sqrt
from libc.stdint cimport uint8_t

from .algebra cimport dot
from .arrays cimport data_of, floats_of, new_array

cnp.import_array()


def root_mean_squares(cnp.ndarray squares not None, cnp.ndarray df not None):
    """NaN where there are no degrees of freedom."""
    cdef Py_ssize_t index, count = len(df)
    cdef const double* total = floats_of(squares, count)
    cdef const double* n = floats_of(df, count)
    result = new_array(cnp.NPY_FLOAT64, count)
    cdef double* out = floats_of(result, 0)
    for index in range(count):
        out[index] = sqrt(total[index] / n[index]) if n[index] > 0 else NAN
    return result


def row_lengths(cnp.ndarray roots not None, cnp.ndarray factors=None):
    """Of (count, k, n) matrices, each times its factor. Those of a covariance's root are errors."""
    roots = cnp.PyArray_GETCONTIGUOUS(roots)
    cdef Py_ssize_t count, k, n, index, row
    count, k, n = (<object>roots).shape
    cdef const double* values = floats_of(roots, 0)
    cdef const double* factor = NULL if factors is None else floats_of(factors, count)
    result = new_array(cnp.NPY_FLOAT64, count, k)
    cdef double* out = floats_of(result, 0)
    for index in range(count):
        for row in range(index * k, (index + 1) * k):
            out[row] = sqrt(dot(values + row * n, values + row * n, n))
            out[row] *= 1 if factor == NULL else factor[index]
    return result


def reported_errors(errors, theta, is_held, identified, df):
    """NaN for a series that failed, zero for a held parameter, infinite where the data say nothing.

    `df` has a value for each series, and the others are (count, k).
    """
    cdef Py_ssize_t count, k, index, at
    count, k = theta.shape
    cdef const double* error = floats_of(errors, count * k)
    cdef const double* estimate = floats_of(theta, 0)
    cdef const double* n = floats_of(df, count)
    cdef const uint8_t* held = <uint8_t*>data_of(is_held, cnp.NPY_BOOL, count * k)
    cdef const uint8_t* known = <uint8_t*>data_of(identified, cnp.NPY_BOOL, count * k)
    result = new_array(cnp.NPY_FLOAT64, count, k)
    cdef double* out = floats_of(result, 0)
    for index in range(count):
        for at in range(index * k, (index + 1) * k):
            if estimate[index * k] != estimate[index * k]:
                out[at] = NAN
            elif held[at]:
                out[at] = 0
            else:
                out[at] = INFINITY if n[index] <= 0 or not known[at] else error[at]
    return result
