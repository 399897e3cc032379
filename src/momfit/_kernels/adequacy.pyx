"""Signs that a fit needs a second look: a poor or exact fit, a bound, patterned residuals."""

cimport numpy as cnp
from libc.math cimport INFINITY, fabs, isfinite, log1p, sqrt
from libc.stdint cimport int8_t, int64_t, uint8_t
from libc.string cimport memset

from .arrays cimport data_of, floats_of, integers_of, new_array
from .order cimport select
from .rows cimport Rows, column_of
from .solver cimport CONVERGED, ON_BOUND, POOR_FIT, Solver, Values, row_of, values_of
from .sorting cimport bucket_of

cnp.import_array()

cdef enum:
    SAMPLE = 128
    BINS = 64
    FEW = 21
    LONG_DESCENT = 16  # passes


cdef bint explains_little(
    const double* y, const double* weight, Py_ssize_t n, Py_ssize_t pitch, double cost
) noexcept nogil:
    """Whether the cost is more than a third of what a constant would leave."""
    cdef Py_ssize_t row = 0, count = 0, stride = 1 if n <= SAMPLE else (n // SAMPLE) | 1
    cdef double value, square = 1, weights = 0, total = 0, squares = 0
    # Two rows far enough apart settle it for most good fits.
    if weight == NULL and n and 6 * cost < max(
        (y[(n - 1) * pitch] - y[0]) ** 2, (y[n // 2 * pitch] - y[0]) ** 2
    ):
        return False
    while row < n:
        value = y[row * pitch] - y[0]
        if weight != NULL:
            square = weight[row * pitch] ** 2
        weights += square
        total += square * value
        squares += square * value * value
        row += stride
        count += 1
    return 3 * cost * count > (squares - total * total / weights) * n > 0


def flag_poor_fits(Solver solver not None, Rows rows not None, cost, status, passes=None):
    """Marks converged fits that explain little or took long. True if all are plainly converged."""
    cdef const int64_t* counts = NULL
    if passes is not None:
        counts = integers_of(passes, rows.count)
    cdef const double* costs = floats_of(cost, rows.count)
    cdef int8_t* statuses = <int8_t*>data_of(status, cnp.NPY_INT8, rows.count)
    cdef const double* weight = NULL
    cdef Py_ssize_t index
    cdef bint is_plain = True
    if rows.series.n_columns < solver.n_columns:
        raise ValueError("The rows are not this solver's.")
    with nogil:
        for index in range(rows.count):
            if solver.weight >= 0:
                weight = column_of(&rows.series, solver.weight, index)
            if statuses[index] == CONVERGED and (
                (counts != NULL and counts[index] > LONG_DESCENT) or explains_little(
                    column_of(&rows.series, solver.response, index), weight,
                    rows.series.spans[index].length, 1, costs[index],
                )
            ):
                statuses[index] = POOR_FIT
            is_plain &= statuses[index] == CONVERGED
    return is_plain


def find_exact_fits(Rows rows not None, Py_ssize_t response, Py_ssize_t weight, cost):
    """The series whose cost is no more than rounding, judged by a few of their rows."""
    cdef const double* costs = floats_of(cost, rows.count)
    cdef Py_ssize_t index, row, n, part
    cdef double value, largest
    if not (0 <= response < rows.series.n_columns and weight < rows.series.n_columns):
        raise ValueError("The rows lack the response or the weight.")
    exact = []
    for index in range(rows.count):
        n, largest = rows.series.spans[index].length, 0
        for part in range(3 if n else 0):
            row = part * (n - 1) // 2
            value = column_of(&rows.series, response, index)[row]
            if weight >= 0:
                value *= column_of(&rows.series, weight, index)[row]
            largest = max(largest, value * value)
        if costs[index] <= 1e-24 * n * largest:
            exact.append(index)
    return exact


def flag_pressed(cnp.ndarray theta not None, lower, upper, status):
    """Marks converged fits with a free parameter on a bound. True if any fit has one."""
    cdef const double* values = floats_of(theta, 0)
    cdef Py_ssize_t index, i, count, k
    count, k = (<object>theta).shape
    cdef Values lows = values_of(lower, count, k), highs = values_of(upper, count, k)
    cdef int8_t* statuses = <int8_t*>data_of(status, cnp.NPY_INT8, count)
    cdef bint is_any = False
    for index in range(count if lows.data != NULL and highs.data != NULL else 0):
        for i in range(k):
            # A fixed parameter is on both.
            if (values[i] <= row_of(lows, index)[i]) != (values[i] >= row_of(highs, index)[i]):
                is_any = True
                statuses[index] = ON_BOUND if statuses[index] == CONVERGED else statuses[index]
        values += k
    return is_any


cdef struct Pattern:
    bint is_clear
    double between  # the sum of squares that follows x
    double squares


cdef double usual_size(const double* residuals, Py_ssize_t n, double mean) noexcept nogil:
    """Their mean size, unless a few wild ones have made that large enough to hide any pattern."""
    cdef double[FEW] sizes
    cdef Py_ssize_t i
    for i in range(FEW):
        sizes[i] = fabs(residuals[(2 * i + 1) * n // (2 * FEW)])
    cdef double upper = select(sizes, FEW, 2 * FEW // 3)
    return min(mean, 2 * upper) if upper > 0 else mean


cdef Pattern pattern_of(
    const double* x, const double* residuals, Py_ssize_t n, Py_ssize_t k, bint clips
) noexcept nogil:
    """A lack-of-fit F test over bins of x at a very small level, perhaps of clipped residuals."""
    cdef double[BINS] totals, counts
    cdef Py_ssize_t row, place, used = 0, bins = min(BINS, n // 2)
    cdef double value, between = 0, squares = 0, size = 0
    if bins < 2:
        return Pattern(True, INFINITY, 0)
    cdef double low = x[0], high = x[0], total = 0, unit = 0
    for row in range(n):
        low, high, total = min(low, x[row]), max(high, x[row]), total + x[row]
        size += fabs(residuals[row])
    if low == high:
        return Pattern(False, 0, 0)
    # Doses or times that span decades would all but share a bin, so those go by their logarithm.
    if total / n - low < 0.2 * (high - low):
        unit = high - low
        for row in range(n):
            unit = min(unit, x[row] - low) if x[row] > low else unit
    cdef double span = log1p((high - low) / unit) if unit else high - low
    cdef double scale = (bins - 0.001) / span
    if not (isfinite(scale) and isfinite(size)):
        return Pattern(True, INFINITY, 0)
    cdef double limit = 3 * usual_size(residuals, n, size / n) if clips else INFINITY
    memset(totals, 0, sizeof(totals))
    memset(counts, 0, sizeof(counts))
    for row in range(n):
        value = min(max(residuals[row], -limit), limit)
        place = bucket_of((log1p((x[row] - low) / unit) if unit else x[row] - low) * scale, bins)
        totals[place] += value
        counts[place] += 1
        squares += value * value
    # Outliers on one side shift every residual alike, which is no pattern.
    value = 0
    for place in range(bins):
        if counts[place]:
            used += 1
            value += totals[place]
            between += totals[place] * totals[place] / counts[place]
    cdef double freedom = max(1, used - k), within = (squares - between) / (n - used)
    between -= value * value / n
    return Pattern(
        between / freedom > within * (1 + 6 * sqrt(2 / freedom + 1.0 / (n - used))),
        between, squares,
    )


cdef bint has_pattern(
    const double* x, const double* residuals, Py_ssize_t n, Py_ssize_t k, bint is_pulled
) noexcept nogil:
    cdef Pattern clipped = pattern_of(x, residuals, n, k, True)
    if not (clipped.is_clear and is_pulled):
        return clipped.is_clear
    # Outliers pull least squares off the other rows, by a chi-square of k degrees times the
    # variance that they add. A search would answer that pattern with a spike on an outlier.
    cdef Pattern whole = pattern_of(x, residuals, n, k, False)
    cdef double pull = (k + 3 * sqrt(2 * k)) * (whole.squares - clipped.squares) / n
    return whole.is_clear or not clipped.between < pull


def have_patterns(
    Rows rows not None, Py_ssize_t n_inputs, residuals, Py_ssize_t k, bint is_pulled
):
    """For each series, whether its residuals follow any of its first `n_inputs` columns.

    `is_pulled` says that they are those of least squares, which outliers move.
    """
    cdef const double* values = floats_of(residuals, rows.total)
    cdef cnp.ndarray result = new_array(cnp.NPY_BOOL, rows.count)
    cdef uint8_t* flags = <uint8_t*>cnp.PyArray_DATA(result)
    cdef Py_ssize_t index, column, length
    if not 0 < n_inputs <= rows.series.n_columns:
        raise ValueError("The rows lack an input.")
    with nogil:
        for index in range(rows.count):
            length = rows.series.spans[index].length
            flags[index] = False
            for column in range(n_inputs):
                flags[index] = flags[index] or has_pattern(
                    column_of(&rows.series, column, index), values, length, k, is_pulled
                )
            values += length
    return result
