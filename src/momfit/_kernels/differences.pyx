"""A model that is a Python function: its values, and its slopes by finite differences."""

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY, NAN, cbrt, fabs, isfinite, sqrt
from libc.stdint cimport int64_t
from libc.string cimport memcpy, memset

from .arrays cimport floats_of, integers_of, new_array

cnp.import_array()

cdef extern from "numpy/arrayobject.h":
    object PyArray_Scalar(void* data, cnp.dtype kind, void* base)

cdef cnp.dtype FLOAT64 = cnp.PyArray_DescrFromType(cnp.NPY_FLOAT64)

# The square root and the cube root of the rounding error, which suit a parameter of natural size.
cdef double FORWARD_STEP = 1.5e-8, CENTRAL_STEP = 6e-6
cdef double ROUNDING = 2.2e-16
cdef double ACCURATE = 1e-9  # the relative error of a slope that needs no better step
cdef double TOLERABLE = 3e-6  # that of a forward difference which may stand for a central one
cdef int MOST_STEPS = 14


# How slopes are taken: by forward differences; likewise, if one more call shows them to be good;
# by central differences.
cpdef enum:
    ROUGH, CHECKED, CENTRAL


cdef inline double* data(cnp.ndarray array) noexcept:
    return <double*>cnp.PyArray_DATA(array)


cdef struct Difference:
    double bend  # the second difference over the first: curvature, or the function's own noise
    double blur  # rounding over the first difference


@cython.final
cdef class Curve:
    """`function(fresh(), *theta)` gives `size` values, of which those at `picks` are kept.

    `judge` converts any result but a float64 vector, and says what an exception stands for.
    `weights` tell which of the kept rows the slopes must be accurate in.
    """

    cdef object function, fresh, judge
    cdef cnp.ndarray picks, weights
    cdef double[64] steps  # the last good central step of the first parameters, or zero
    cdef Py_ssize_t size, n
    cdef bint is_strict  # whether an exception always passes through
    cdef readonly double error  # relative, in the last slopes, if they were checked; else zero

    def __cinit__(
        self, function, fresh, judge, Py_ssize_t size, cnp.ndarray picks, cnp.ndarray weights,
        bint is_strict,
    ):
        cdef Py_ssize_t row
        cdef const int64_t* places
        self.function, self.fresh, self.judge, self.is_strict = function, fresh, judge, is_strict
        self.size, self.n, self.picks, self.weights = size, size, picks, weights
        if picks is not None:
            self.n, places = cnp.PyArray_SIZE(picks), integers_of(picks, 0)
            for row in range(self.n):
                if not 0 <= places[row] < size:
                    raise ValueError("A row lies outside the function's values.")
        if weights is not None:
            floats_of(weights, self.n)

    def renewed(self, bint is_strict):
        """The same curve, with no memory of the steps that suited another point."""
        return Curve(
            self.function, self.fresh, self.judge, self.size, self.picks, self.weights, is_strict
        )

    cdef int evaluate(self, double* theta, Py_ssize_t k, double* out, bint is_strict) except -1:
        cdef Py_ssize_t row
        arguments = [self.fresh()]
        for row in range(k):
            arguments.append(PyArray_Scalar(theta + row, FLOAT64, NULL))
        try:
            result = self.function(*arguments)
        except Exception as error:
            if is_strict or not self.judge.excuses(error):
                raise
            for row in range(self.n):
                out[row] = NAN
            return 0
        if not (
            type(result) is cnp.ndarray and cnp.PyArray_TYPE(result) == cnp.NPY_FLOAT64
            and cnp.PyArray_NDIM(result) == 1 and cnp.PyArray_ISCARRAY_RO(result)
            and cnp.PyArray_SIZE(result) == self.size
        ):
            result = self.judge.convert(result, self.size)
        self.judge.has_worked = True
        cdef const double* values = floats_of(result, self.size)
        if self.picks is None:
            memcpy(out, values, 8 * self.n)
            return 0
        for row in range(self.n):
            out[row] = values[(<int64_t*>cnp.PyArray_DATA(self.picks))[row]]
        return 0

    def values(self, cnp.ndarray theta not None):
        cdef cnp.ndarray out = new_array(cnp.NPY_FLOAT64, self.n)
        self.evaluate(floats_of(theta, 0), cnp.PyArray_SIZE(theta), data(out), self.is_strict)
        return out

    def jacobian(
        self, cnp.ndarray theta not None, cnp.ndarray values not None, cnp.ndarray lower,
        cnp.ndarray upper, int kind,
    ):
        """The k slopes and then `values`, as (k + 1, n). A fixed parameter's slopes are zero."""
        cdef Py_ssize_t i, k = cnp.PyArray_SIZE(theta), n = self.n
        cdef cnp.ndarray out = new_array(cnp.NPY_FLOAT64, k + 1, n)
        cdef cnp.ndarray scratch = new_array(cnp.NPY_FLOAT64, 2 * k + 2 * n)
        cdef double* point = <double*>memcpy(data(scratch), floats_of(theta, k), 8 * k)
        cdef double* back = <double*>memcpy(point + k + 2 * n, point, 8 * k)
        cdef double* centre = <double*>memcpy(data(out) + k * n, floats_of(values, n), 8 * n)
        cdef double step, change, size = 0, least = INFINITY, low = -INFINITY, high = INFINITY
        for i in range(n):
            size += self.weight(i) * fabs(centre[i])
        for i in range(k):
            if lower is not None:
                low, high = floats_of(lower, k)[i], floats_of(upper, k)[i]
            if low == high:
                memset(data(out) + i * n, 0, 8 * n)
                continue
            step = self.first_step(point, i) * (FORWARD_STEP / CENTRAL_STEP)
            if kind == ROUGH or kind == CHECKED and low + 2 * step <= point[i] <= high - step:
                change = self.forward(point, k, i, step, low, high, centre, data(out) + i * n)
                # A curve that moved too little or too much gives no slope to be trusted.
                if (1e-11 if kind == ROUGH else 5e-10) * size < change < 1e-5 * size:
                    # Irregular, so that the errors of two slopes do not cancel in the check.
                    back[i], least = point[i] - step * (0.6 + 0.618 * i % 1), min(least, change)
                    continue
            self.central(point, k, i, low, high, centre, data(out) + i * n)
        self.error = 0
        if kind == CHECKED and least < INFINITY:
            self.error = self.surprise(point, back, k, data(out)) / least + 1e-8
            if not self.error <= TOLERABLE:
                return self.jacobian(theta, values, lower, upper, CENTRAL)
        return out

    cdef double surprise(
        self, double* point, double* other, Py_ssize_t k, const double* jacobian
    ) except? -1:
        """How far the curve at the other point is from where the slopes put it.

        Curvature and the function's own noise both show in it, as they do in the slopes.
        """
        cdef Py_ssize_t row, i
        cdef double* found = point + k
        cdef double gap, total = 0
        self.evaluate(other, k, found, False)
        for row in range(self.n):
            gap = found[row] - jacobian[k * self.n + row]
            for i in range(k):
                gap -= jacobian[i * self.n + row] * (other[i] - point[i])
            total += self.weight(row) * fabs(gap)
        return total

    cdef inline double first_step(self, const double* point, Py_ssize_t i) noexcept:
        """For a central difference. The parameter's size says nothing at zero, or for a date."""
        return self.steps[i] if i < 64 and self.steps[i] else CENTRAL_STEP * (fabs(point[i]) or 1)

    cdef int moved(
        self, double* point, Py_ssize_t k, Py_ssize_t i, double value, double* out, bint is_strict
    ) except -1:
        cdef double kept = point[i]
        point[i] = value
        self.evaluate(point, k, out, is_strict)
        point[i] = kept
        return 0

    cdef inline double weight(self, Py_ssize_t row) noexcept:
        return 1 if self.weights is None else data(self.weights)[row]

    cdef double forward(
        self, double* point, Py_ssize_t k, Py_ssize_t i, double step, double low, double high,
        const double* centre, double* out,
    ) except? -1:
        """One call. Returns how far the curve moved."""
        cdef Py_ssize_t row
        cdef double change = 0
        cdef double value = point[i] + step if point[i] + step <= high else point[i] - step
        if value < low or value == point[i]:
            return 0
        self.moved(point, k, i, value, out, self.is_strict)
        step = 1 / (value - point[i])
        for row in range(self.n):
            out[row] -= centre[row]
            change += self.weight(row) * fabs(out[row])
            out[row] *= step
        return change

    cdef int central(
        self, double* point, Py_ssize_t k, Py_ssize_t i, double low, double high,
        const double* centre, double* out,
    ) except -1:
        """Seeks the step at which curvature and rounding both do least harm."""
        cdef double step = self.first_step(point, i)
        cdef double least = 4 * ROUNDING * fabs(point[i]), most = (high - low) / 4
        cdef double too_short = 0, too_long = INFINITY, best = 0.01, last_bend = INFINITY
        cdef double error, first = min(max(step, least), most), leap = 1e3
        cdef double* slopes = point + k
        cdef Difference found
        cdef int attempt
        step = first
        for attempt in range(MOST_STEPS):
            found = self.difference(point, k, i, low, high, centre, step, attempt == 0)
            error = found.bend * found.bend + found.blur
            if attempt == 0 or error < best:
                memcpy(out, slopes, 8 * self.n)
            if error < best:
                best = error
                if i < 64:
                    self.steps[i] = step if attempt or self.steps[i] else 0
            if error <= ACCURATE:
                break
            if found.blur > 1e-3 and found.bend == found.bend and not found.bend == INFINITY:
                too_short, step = step, step * leap
                leap = min(leap * leap, 1e50)
            elif found.blur > found.bend * found.bend:
                too_short = step
                step *= min(
                    20 * found.blur / ACCURATE, cbrt(found.blur / (found.bend ** 2 + 1e-300))
                )
            elif last_bend < 0.5 * found.bend and last_bend < 0.1 and step < first:
                # Shorter steps bend more, so this is noise, which only longer ones can outgrow.
                too_short, too_long, step = first, INFINITY, 30 * first
            elif step > first and found.bend < 0.2 * last_bend < 0.1:
                too_short, step = step, 10 * step
            else:
                too_long = step
                step *= 1e-5 / found.bend if found.bend < 0.1 else 1e-4
            last_bend = found.bend if found.blur <= 1e-3 else last_bend
            if not too_short < step < too_long:
                step = sqrt(too_short) * sqrt(too_long)
            step = min(max(step, least), most)
            if not 2 * too_short < step < 0.5 * too_long:
                break
        return 0

    cdef Difference difference(
        self, double* point, Py_ssize_t k, Py_ssize_t i, double low, double high,
        const double* centre, double step, bint is_first,
    ) except *:
        """Writes the slopes of a parabola after `point`. One-sided at a bound or a domain's end."""
        cdef Py_ssize_t row
        cdef double* near = point + k
        cdef double* far = near + self.n
        cdef double value = point[i], a = value + step, b = value - step
        cdef double left, right, size = 0, first = 0, second = 0
        cdef bint is_strict = self.is_strict and is_first and not (a > high or b < low)
        if a > high or b < low:
            a = b if a > high else a
            b = value + 2 * (a - value)
        self.moved(point, k, i, a, near, is_strict)
        self.moved(point, k, i, b, far, False)
        if (a > value) != (b > value) and self.is_lost(near, centre) != self.is_lost(far, centre):
            if self.is_lost(near, centre):
                a = b
                memcpy(near, far, 8 * self.n)
            b = min(max(value + 2 * (a - value), low), high)
            self.moved(point, k, i, b, far, False)
        a, b = a - value, b - value
        if a == 0 or b == 0 or a == b:
            memset(near, 0, 8 * self.n)
            return Difference(0, INFINITY)
        for row in range(self.n):
            right, left = (near[row] - centre[row]) / a, (far[row] - centre[row]) / b
            near[row] = right + (left - right) * (a / (a - b))
            if isfinite(centre[row]):
                size += self.weight(row) * fabs(centre[row])
                first += self.weight(row) * fabs(near[row])
                second += self.weight(row) * fabs(left - right)
        if not isfinite(first + second):
            return Difference(INFINITY, 0)
        if step * (first + second) <= 8 * ROUNDING * size:
            return Difference(0, INFINITY)
        if first < 1e-3 * second:
            return Difference(INFINITY, 0)
        return Difference(0.5 * second / first, 0.5 * ROUNDING * size / (step * first))

    cdef bint is_lost(self, const double* values, const double* centre) noexcept:
        cdef Py_ssize_t row
        for row in range(self.n):
            if isfinite(centre[row]) and not isfinite(values[row]):
                return True
        return False
