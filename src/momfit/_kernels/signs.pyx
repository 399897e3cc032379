"""The test that half of a series' group estimates lie on each side of a value, and its interval.

With m of n estimates on one side, -2 log R = 2 [m log(2m/n) + (n-m) log(2(n-m)/n)]. Its p-value is
that of the binomial law if `is_exact`, and else that of chi-square. NaN is an abstention.
"""

cimport numpy as cnp
from libc.math cimport INFINITY, erfc, ldexp, log, sqrt

from .arrays cimport floats_of, new_array
from .order cimport select

cnp.import_array()


cdef double likelihood_ratio(Py_ssize_t fewer, Py_ssize_t n) noexcept nogil:
    """With all on one side, no weights can meet the constraint."""
    if fewer == 0:
        return INFINITY if n else 0
    cdef double m = fewer
    return max(2 * (m * log(2 * m / n) + (n - m) * log(2 * (n - m) / n)), 0)


cdef double pvalue(Py_ssize_t fewer, Py_ssize_t n, bint is_exact) noexcept nogil:
    if not is_exact:
        return erfc(sqrt(likelihood_ratio(fewer, n) / 2))
    cdef Py_ssize_t m, exponent = 1 - n
    cdef double ways = 1, total = 1
    for m in range(fewer):
        ways = ways * (n - m) / (m + 1)
        total += ways
        if total > 1e200:
            ways, total, exponent = ldexp(ways, -600), ldexp(total, -600), exponent + 600
    return min(ldexp(total, <int>max(exponent, -2000)), 1)


cdef Py_ssize_t depth_of(Py_ssize_t n, double level, bint is_exact) noexcept nogil:
    """The test rejects where fewer than this many of n estimates lie on one side."""
    cdef Py_ssize_t middle, low = 0, high = n // 2
    while low < high:
        middle = (low + high) // 2
        if pvalue(middle, n, is_exact) <= 1 - level:
            low = middle + 1
        else:
            high = middle
    return low


def sign_test(cnp.ndarray deviations not None, cnp.ndarray outward, bint is_exact):
    """The statistic, its p-value and the least possible one, from (count, g) deviations.

    Ties are left out. But where the value is a bound, `outward` has the sign of the way beyond it,
    and ties were headed there. They offset the estimates inside, and no surplus of them speaks for
    a value that the bound allows.
    """
    deviations = cnp.PyArray_GETCONTIGUOUS(deviations)
    cdef Py_ssize_t count = len(deviations), g = (<object>deviations).shape[1]
    cdef const double* values = floats_of(deviations, count * g)
    cdef const double* way = NULL if outward is None else floats_of(outward, count)
    cdef Py_ssize_t index, group, below, above, tied
    result = new_array(cnp.NPY_FLOAT64, 3, count)
    cdef double* out = floats_of(result, 0)
    with nogil:
        for index in range(count):
            below = above = tied = 0
            for group in range(index * g, (index + 1) * g):
                below += values[group] < 0
                above += values[group] > 0
                tied += values[group] == 0
            if way != NULL and way[index] < 0:
                below += min(tied, above)
            elif way != NULL and way[index] > 0:
                above += min(tied, below)
            out[index] = likelihood_ratio(min(below, above), below + above)
            out[count + index] = pvalue(min(below, above), below + above, is_exact)
            out[2 * count + index] = pvalue(0, below + above, is_exact)
    return result[0], result[1], result[2]


def sign_interval(cnp.ndarray votes not None, double level, bint is_exact):
    """The ends of the values that the test accepts, from (count, g, k) votes, and whether some
    parameter has too few for it to reject any."""
    votes = cnp.PyArray_GETCONTIGUOUS(votes)
    cdef Py_ssize_t count, g, k, index, i, group, n, last_n = 0, depth = 0
    count, g, k = (<object>votes).shape
    cdef const double* values = floats_of(votes, 0)
    lows, highs = new_array(cnp.NPY_FLOAT64, count, k), new_array(cnp.NPY_FLOAT64, count, k)
    scratch = new_array(cnp.NPY_FLOAT64, g)
    cdef double* low = floats_of(lows, 0)
    cdef double* high = floats_of(highs, 0)
    cdef double* present = floats_of(scratch, 0)
    cdef bint has_open = False
    with nogil:
        for index in range(count):
            for i in range(k):
                n = 0
                for group in range(g):
                    present[n] = values[(index * g + group) * k + i]
                    n += present[n] == present[n]
                if n != last_n:
                    last_n, depth = n, depth_of(n, level, is_exact)
                has_open |= depth == 0
                low[index * k + i] = select(present, n, depth - 1) if depth else -INFINITY
                high[index * k + i] = select(present, n, n - depth) if depth else INFINITY
    return lows, highs, has_open
