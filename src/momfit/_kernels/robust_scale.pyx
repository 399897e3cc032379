"""Two robust scales of n residuals r from a fit of k parameters, both 1 for standard normal noise.

With rho(u) = 1 - (1 - u^2)^3 and w(u) = (1 - u^2)^2 inside |u| < 1, and 1 and 0 outside:

    the M-scale solves       sum rho(r / 1.548 s) = (n - k) / 2
    the inlier scale solves  sum w(r / 4 s) (r / s)^2 = 0.771 (sum w(r / 4 s) - k)

Nothing short of half the rows can carry the first away, but outliers inflate it. They drop out of
the second, which is also more precise, but which needs the first to keep it in range.
"""

from libc.math cimport INFINITY, fabs, sqrt

from .order cimport median_of

cdef extern from *:
    """
    #define S_TUNING 1.547645
    #define INLIER_TUNING 4.0
    #define INLIER_VARIANCE 0.7708826
    """
    const double S_TUNING  # the mean of rho is then 1/2
    const double INLIER_TUNING
    const double INLIER_VARIANCE  # of a standard normal, under the weights w


cdef struct Moments:
    # Sums of the powers of v = 1 - u^2, over the rows inside the cutoff.
    double first, second, third


cdef inline Moments moments(const double* residuals, Py_ssize_t n, double cutoff) noexcept nogil:
    # Four separate sums let the compiler use vectors without reordering any addition.
    cdef double[4] first = [0, 0, 0, 0], second = [0, 0, 0, 0], third = [0, 0, 0, 0]
    cdef double v, inverse = 1 / cutoff
    cdef Py_ssize_t block, lane
    for block in range(n >> 2):
        for lane in range(4):
            v = inside(residuals[4 * block + lane] * inverse)
            first[lane] += v
            second[lane] += v * v
            third[lane] += v * v * v
    for lane in range(n & 3):
        v = inside(residuals[n - 1 - lane] * inverse)
        first[lane] += v
        second[lane] += v * v
        third[lane] += v * v * v
    return Moments(total(first), total(second), total(third))


cdef inline double inside(double u) noexcept nogil:
    """max(0, 1 - u^2) with no branch. An overflow is one more outlier, but NaN stays NaN."""
    cdef double v = 1 - u * u
    return 0 if v < 0 else v


cdef inline double total(const double* parts) noexcept nogil:
    return (parts[0] + parts[1]) + (parts[2] + parts[3])


cdef double s_cutoff(double scale) noexcept nogil:
    return S_TUNING * scale


cdef double total_loss(const double* residuals, Py_ssize_t n, double cutoff) noexcept nogil:
    """The sum of rho."""
    return n - moments(residuals, n, cutoff).third


cdef double capped_loss(const double* residuals, Py_ssize_t n, double cap) noexcept nogil:
    """The sum of min(u^2, 1)."""
    return n - moments(residuals, n, cap).first


cdef bint has_scale_below(
    const double* residuals, Py_ssize_t n, Py_ssize_t k, double scale
) noexcept nogil:
    """Whether the M-scale is below `scale`, in one pass."""
    return total_loss(residuals, n, S_TUNING * scale) < 0.5 * (n - k)


cdef double median_size(const double* values, Py_ssize_t n, double* scratch) noexcept nogil:
    """The median absolute value of those that are not zero. NaN if there are none."""
    cdef Py_ssize_t row, count = 0
    for row in range(n):
        scratch[count] = fabs(values[row])
        count += scratch[count] > 0
    return median_of(scratch, count)


cdef double m_scale(
    const double* residuals, Py_ssize_t n, Py_ssize_t k, double guess, double* scratch
) noexcept nogil:
    """Newton's method within a bracket. Infinite if a residual is NaN."""
    cdef double excess, step = 0, low = 0, high = INFINITY, scale = guess
    cdef Py_ssize_t row, nonzero = 0
    cdef Moments sums
    for row in range(n):
        nonzero += residuals[row] != 0
    if 2 * nonzero <= n - k:
        return 0
    for row in range(200):
        if not 0 < scale < INFINITY or row == 4 and (low == 0 or high == INFINITY) and (
            fabs(step) > 0.3
        ):
            scale = 1.5 * median_size(residuals, n, scratch)
        sums = moments(residuals, n, S_TUNING * scale)
        excess = 0.5 * (n + k) - sums.third
        if excess != excess:
            return INFINITY
        low, high = (scale, high) if excess > 0 else (low, scale)
        step = excess / (6 * (sums.second - sums.third) + 1e-300)
        if fabs(step) < 1e-6:
            return scale * (1 + step)
        scale *= 1 + min(max(step, -0.75), 3.0)
        if not low < scale < high:
            scale = sqrt(low) * sqrt(high)
    return scale


cdef double inlier_scale(
    const double* residuals, Py_ssize_t n, Py_ssize_t k, double scale, double low, double high
) noexcept nogil:
    """The first solution on the way from `scale`, or else `low` or `high`."""
    cdef double spread, mass, slope, step, square = INLIER_TUNING * INLIER_TUNING
    cdef Moments sums
    cdef int _
    for _ in range(100):
        scale = min(max(scale, low), high)
        sums = moments(residuals, n, INLIER_TUNING * scale)
        spread, mass = square * (sums.second - sums.third), INLIER_VARIANCE * (sums.second - k)
        step = 0.3
        if mass > 0:
            # Of spread - mass against log(scale). Where it is flat, Newton could leap over a root.
            slope = 4 * (square - INLIER_VARIANCE) * (sums.first - sums.second) - 6 * spread
            step = (spread - mass) / max(-slope, 0.3 * (spread + mass))
            step = min(max(step, -0.3), 0.3)
        if (scale == low and step < 0) or (scale == high and step > 0):
            break
        scale *= 1 + step
        if not fabs(step) > 1e-7:
            break
    return min(max(scale, low), high)
