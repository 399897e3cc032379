"""The best point of a descent on a Python function, and the moves that SciPy tries from it.

SciPy asks for these at every step, and in Python they would outlast a quick function.
"""

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY, fabs, isfinite, sqrt
from libc.stdint cimport int64_t
from libc.string cimport memcmp, memcpy, memset

from .algebra cimport dot
from .arrays cimport floats_of, integers_of, new_array

cnp.import_array()

from .differences import CENTRAL, CHECKED, ROUGH


class LeavesBounds(Exception):
    """MINPACK knows no bounds, so it serves only until it meets one."""


class OutOfPasses(Exception):
    """Stops SciPy, which would warn on reaching a limit of its own."""


def squared_terms(cnp.ndarray y not None, cnp.ndarray root, values):
    """The residuals times `root`, which may be None, `root` itself, and the sum of squares."""
    cdef Py_ssize_t row, n = cnp.PyArray_SIZE(y)
    cdef const double* heights = floats_of(y, n)
    cdef const double* fitted = floats_of(values, n)
    cdef const double* roots = NULL if root is None else floats_of(root, n)
    cdef cnp.ndarray residuals = new_array(cnp.NPY_FLOAT64, n)
    cdef double* out = floats_of(residuals, n)
    for row in range(n):
        out[row] = (heights[row] - fitted[row]) * (1 if roots == NULL else roots[row])
    return residuals, root, dot(out, out, n)


cdef class BestPoint:
    """`terms` turns the curve's values into working residuals, their weights' root and the cost."""

    cdef readonly object curve, terms
    cdef readonly cnp.ndarray lower, upper  # both None, or neither
    cdef readonly cnp.ndarray theta, values, residuals, root
    cdef public cnp.ndarray jacobian
    cdef readonly double cost, drop
    cdef readonly int64_t passes
    cdef readonly int slopes
    cdef tuple trial  # the terms of the last point tried

    def __init__(self, curve, terms, cnp.ndarray lower, cnp.ndarray upper):
        self.curve, self.terms, self.lower, self.upper = curve, terms, lower, upper
        self.cost, self.slopes = INFINITY, ROUGH

    cpdef bint try_point(self, theta, double slack=0) except -1:
        """Moves to `theta` if the cost is lower there."""
        cdef double cost
        values = self.curve.values(theta)
        self.trial = residuals, root, cost = self.terms(values)
        self.passes += 1
        if not -INFINITY < cost < self.cost + slack:
            return False
        self.theta, self.values, self.jacobian = theta, values, None
        self.drop = self.cost - cost
        self.residuals, self.root, self.cost = residuals, root, cost
        return True

    def sharpen(self, int kind):
        """Takes slopes at least as precisely as that from now on."""
        if kind > self.slopes:
            self.slopes, self.jacobian = kind, None

    cpdef cnp.ndarray system(self):
        """The weighted slopes and residuals, as (k + 1, n)."""
        if self.jacobian is None:
            self.jacobian = self.curve.jacobian(
                self.theta, self.values, self.lower, self.upper, self.slopes
            )
            if self.slopes == CHECKED and not self.curve.error:
                self.slopes = CENTRAL  # a check that failed here would fail again
        cdef cnp.ndarray system = (
            self.jacobian.copy() if self.root is None else self.jacobian * self.root
        )
        cdef Py_ssize_t k = len(self.theta), n = len(self.values)
        memcpy(floats_of(system, (k + 1) * n) + k * n, floats_of(self.residuals, n), 8 * n)
        return system


@cython.final
cdef class Moves:
    """A descent as SciPy sees it: a sum of squares, over moves back of the `free` parameters.

    Another loss becomes one by a further residual, with no slopes, which makes up the difference
    between its cost and the squares of its working residuals, which are `total` at first.
    """

    cdef BestPoint point
    cdef cnp.ndarray origin, free
    cdef readonly cnp.ndarray best  # the move to the best point
    cdef public bint knows_bounds
    cdef bint is_squared
    cdef Py_ssize_t k, n, n_free, n_padded
    cdef int64_t max_passes
    cdef double size, offset

    def __init__(
        self, BestPoint point not None, list free not None, double total, bint is_squared,
        int64_t max_passes,
    ):
        cdef Py_ssize_t i
        self.point, self.origin = point, point.theta
        self.k, self.n, self.n_free = len(point.theta), len(point.values), len(free)
        self.free = new_array(cnp.NPY_INT64, self.n_free)
        self.best = new_array(cnp.NPY_FLOAT64, self.n_free)
        for i in range(self.n_free):
            if not 0 <= free[i] < self.k:
                raise ValueError("A move names a parameter that is not there.")
            integers_of(self.free, 0)[i], floats_of(self.best, 0)[i] = free[i], 0
        self.is_squared, self.max_passes = is_squared, max_passes
        self.n_padded = max(self.n_free, self.n + (not is_squared))
        self.size, self.offset = sqrt(total), 2 * total - point.cost

    cdef bint is_best(self, move) except -1:
        return not memcmp(floats_of(move, self.n_free), floats_of(self.best, 0), 8 * self.n_free)

    cdef cnp.ndarray theta_after(self, move):
        cdef cnp.ndarray result = self.origin.copy()
        cdef double* theta = floats_of(result, self.k)
        cdef Py_ssize_t i
        cdef double low, high
        for i in range(self.n_free):
            theta[integers_of(self.free, 0)[i]] -= floats_of(move, self.n_free)[i]
        for i in range(0 if self.point.lower is None else self.k):
            low = floats_of(self.point.lower, self.k)[i]
            high = floats_of(self.point.upper, self.k)[i]
            if not self.knows_bounds and (theta[i] < low or theta[i] > high):
                raise LeavesBounds
            theta[i] = min(max(theta[i], low), high)
        return result

    cpdef cnp.ndarray residuals(self, move):
        cdef cnp.ndarray padded = new_array(cnp.NPY_FLOAT64, self.n_padded)
        cdef double* out = <double*>memset(floats_of(padded, 0), 0, 8 * self.n_padded)
        cdef double cost = self.point.cost
        cdef Py_ssize_t row
        residuals = self.point.residuals
        if not self.is_best(move):
            if self.point.passes >= self.max_passes:
                raise OutOfPasses
            if self.point.try_point(self.theta_after(move)):
                self.best = move.copy()
            residuals, _, cost = self.point.trial
            if not fabs(cost) < 1e300:
                for row in range(self.n_padded):
                    out[row] = 1e3 * self.size
                return padded
        memcpy(out, floats_of(residuals, self.n), 8 * self.n)
        if not self.is_squared:
            out[self.n_padded - 1] = sqrt(max(cost + self.offset - dot(out, out, self.n), 0))
        return padded

    def slopes(self, move):
        """A row for each free parameter. If they are not finite, zeros end the descent."""
        if not self.is_best(move):
            self.residuals(move)
        system = self.point.system()
        cdef const double* rows = floats_of(system, self.k * self.n)
        cdef cnp.ndarray matrix = new_array(cnp.NPY_FLOAT64, self.n_free, self.n_padded)
        cdef Py_ssize_t i, size = self.n_free * self.n_padded
        cdef double* out = <double*>memset(floats_of(matrix, 0), 0, 8 * size)
        for i in range(self.n_free):
            memcpy(
                out + i * self.n_padded, rows + integers_of(self.free, 0)[i] * self.n, 8 * self.n
            )
        if not isfinite(dot(out, out, size)):
            memset(out, 0, 8 * size)
        return matrix
