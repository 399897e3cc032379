"""Runs the candidates of a search, and judges them by their costs and by their residuals.

Each series has equally many, one after another. Bounds have a row for each series, or one for all.
"""

cimport numpy as cnp
from cpython.mem cimport PyMem_Free
from libc.math cimport INFINITY, NAN, fabs, sqrt
from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memcpy

from .arrays cimport allocate, data_of, floats_of, new_array
from .order cimport select
from .rows cimport Rows, Span, column_of
from .solver cimport Solver, Values, row_of, values_of

cnp.import_array()

# Residuals of this many times the median one cost half as much as the wildest.
cdef double REACH = 4
# Neighbouring residuals that are alike by this many standard errors are a pattern.
cdef double PATTERN = 3


cpdef Rows repeat_rows(Rows rows, Py_ssize_t times):
    """Each series `times` times in a row, without copying."""
    if rows is None or times < 0:
        raise ValueError("Repeating needs rows, and a number of times.")
    cdef cnp.ndarray spans = new_array(cnp.NPY_INT64, rows.count * times, 2)
    cdef Py_ssize_t index, i
    for index in range(rows.count):
        for i in range(times):
            (<Span*>cnp.PyArray_DATA(spans))[index * times + i] = rows.series.spans[index]
    cdef Rows repeated = Rows.__new__(Rows)
    repeated.hold(rows.columns, rows.shared, spans)
    return repeated


cpdef repeat_values(cnp.ndarray values, Py_ssize_t times):
    """Each series' row `times` times in a row. One row for all, or None, stays as it is."""
    return values if values is None or cnp.PyArray_NDIM(values) == 1 else values.repeat(times, 0)


cpdef tuple hold_nonlinear(cnp.ndarray theta, cnp.ndarray is_linear, lower, upper):
    """Bounds for each row of `theta`: those given where it is linear, and elsewhere itself."""
    cdef Py_ssize_t index, i, k = len(is_linear), count = len(theta)
    cdef const uint8_t* flags = <uint8_t*>data_of(is_linear, cnp.NPY_BOOL, k)
    cdef const double* values = floats_of(theta, count * k)
    cdef Values lowers = values_of(lower, count, k), uppers = values_of(upper, count, k)
    cdef cnp.ndarray least = new_array(cnp.NPY_FLOAT64, count, k)
    cdef cnp.ndarray most = new_array(cnp.NPY_FLOAT64, count, k)
    cdef double* low = <double*>cnp.PyArray_DATA(least)
    cdef double* high = <double*>cnp.PyArray_DATA(most)
    for index in range(count):
        for i in range(k):
            low[i] = high[i] = values[index * k + i]
            if flags[i]:
                low[i] = -INFINITY if lower is None else row_of(lowers, index)[i]
                high[i] = INFINITY if upper is None else row_of(uppers, index)[i]
        low += k
        high += k
    return least, most


def solve_linear(Solver solver not None, Rows rows not None, theta, is_linear, lower, upper):
    """Each candidate with its linear parameters solved, and its cost."""
    cdef Py_ssize_t i, number = len(theta) // max(rows.count, 1)
    rows = repeat_rows(rows, number)
    if lower is not None:
        lower, upper = repeat_values(lower, number), repeat_values(upper, number)
        theta = theta.clip(lower, upper)
    low, high = hold_nonlinear(theta, is_linear, lower, upper)
    linear = solver.linearize(rows, theta, low, high)
    cdef const double* starts = floats_of(theta, rows.count * solver.k)
    cdef const double* gains = floats_of(linear.gain, rows.count)
    solved, cost = linear.step, linear.cost
    cdef double* values = floats_of(solved, rows.count * solver.k)
    cdef double* costs = floats_of(cost, rows.count)
    for i in range(rows.count * solver.k):
        values[i] += starts[i]
    for i in range(rows.count):
        costs[i] -= gains[i]
    if lower is not None:
        (outside,) = ((solved < low) | (solved > high)).any(axis=1).nonzero()
        solved[outside], cost[outside], _, _ = solver.solve(
            rows.take(outside), solved[outside], low[outside], high[outside], None, 0.1, 4
        )
    return solved, cost


def descend_each(
    Solver solver not None, Rows rows not None, theta, lower, upper, passes, setting=None
):
    """Theta, cost and status after a short descent from each candidate. `setting` is the loss's."""
    cdef Py_ssize_t number = len(theta) // max(rows.count, 1)
    return solver.solve(
        repeat_rows(rows, number), theta, repeat_values(lower, number),
        repeat_values(upper, number), None if setting is None else setting.repeat(number), 1e-2,
        passes,
    )[:3]


def winners(cnp.ndarray theta not None, cnp.ndarray cost not None, Py_ssize_t heat):
    """Of each `heat` rows of theta: the one of least cost, that cost, and how many tie with it.

    NaN counts as infinite, as does the cost of a row that is not finite. The costs of the winner
    and its ties are overwritten with NaN, so that a second call finds the next minimum.
    """
    if heat < 1 or cnp.PyArray_NDIM(theta) != 2 or not cnp.PyArray_ISWRITEABLE(cost):
        raise ValueError("Heats need a size, a row for each runner, and costs to strike out.")
    cdef Py_ssize_t count = cnp.PyArray_DIM(theta, 0) // heat, k = cnp.PyArray_DIM(theta, 1)
    cdef const double* points = floats_of(theta, 0)
    cdef double* costs = floats_of(cost, count * heat)
    cdef cnp.ndarray best = new_array(cnp.NPY_FLOAT64, count, k)
    cdef cnp.ndarray least = new_array(cnp.NPY_FLOAT64, count)
    cdef cnp.ndarray n_tied = new_array(cnp.NPY_INT64, count)
    cdef Py_ssize_t index, runner, i, winner, ties
    cdef double lowest
    for index in range(count):
        winner, lowest, ties = index * heat, INFINITY, 0
        for runner in range(index * heat, (index + 1) * heat):
            for i in range(runner * k, (runner + 1) * k):
                costs[runner] += 0 * points[i]
            if costs[runner] < lowest:
                winner, lowest = runner, costs[runner]
        for runner in range(index * heat, (index + 1) * heat):
            if costs[runner] - lowest <= 1e-3 * fabs(lowest):
                costs[runner], ties = NAN, ties + 1
        memcpy(<double*>cnp.PyArray_DATA(best) + index * k, points + winner * k, 8 * k)
        (<double*>cnp.PyArray_DATA(least))[index] = lowest
        (<int64_t*>cnp.PyArray_DATA(n_tied))[index] = ties
    return best, least, n_tied


cdef double typical_size(
    const double* residuals, Py_ssize_t n, Py_ssize_t k, double most, double* scratch
) noexcept nogil:
    """The median size of a residual, or `most` if that is less. NaN is infinite.

    The median is moved up by half of k, the rows that any candidate can pass through.
    """
    cdef Py_ssize_t i, n_below = 0, rank = min((n + k + 1) // 2, n - 1)
    for i in range(n):
        scratch[n_below] = fabs(residuals[i])
        n_below += fabs(residuals[i]) < most
    return select(scratch, n_below, rank) if n_below > rank else most


def reaches(Rows rows not None, y, residuals, Py_ssize_t number, Py_ssize_t k):
    """For each series, the reach of a bounded loss, and the range of the flat y's middle third.

    The reach is a multiple of the least typical residual of the series' `number` candidates.
    """
    if number < 1 or k < 0 or (rows.count and rows.shortest == 0):
        raise ValueError("A reach needs candidates and rows.")
    cdef const double* values = floats_of(residuals, rows.total * number)
    cdef const double* heights = floats_of(y, rows.total)
    cdef cnp.ndarray result = new_array(cnp.NPY_FLOAT64, rows.count)
    cdef cnp.ndarray spreads = new_array(cnp.NPY_FLOAT64, rows.count)
    cdef double* scratch = <double*>allocate(8 * (rows.longest + 1))
    cdef Py_ssize_t index, i, n
    cdef double least, low, high, spread, reach
    with nogil:
        for index in range(rows.count):
            n, least, low, high = rows.series.spans[index].length, INFINITY, INFINITY, -INFINITY
            for _ in range(number):
                least = typical_size(values, n, k, least, scratch)
                values += n
            for i in range(n):
                scratch[i], low, high = heights[i], min(low, heights[i]), max(high, heights[i])
            heights += n
            spread = select(scratch, n, n - 1 - n // 3)
            spread -= select(scratch, n - n // 3, n // 3)
            # A baseline without noise must not make it so short that no fit of the rest counts.
            reach = max(REACH * least, 1e-3 * (spread or high - low))
            (<double*>cnp.PyArray_DATA(result))[index] = reach if reach > 0 else 1
            (<double*>cnp.PyArray_DATA(spreads))[index] = spread
    PyMem_Free(scratch)
    return result, spreads


def most_followed(
    Rows rows not None, cnp.ndarray theta not None, residuals, reach, Py_ssize_t wanted
):
    """Of (count, number, k) candidates, the (count * wanted, k) that most rows are close to.

    A row counts a half when its residual is the series' `reach`. Ties go to the earlier one.
    """
    if cnp.PyArray_NDIM(theta) != 3 or not 0 < wanted <= cnp.PyArray_DIM(theta, 1):
        raise ValueError("There must be at least as many candidates as are wanted.")
    cdef Py_ssize_t number = cnp.PyArray_DIM(theta, 1), k = cnp.PyArray_DIM(theta, 2)
    cdef const double* points = floats_of(theta, rows.count * number * k)
    cdef const double* values = floats_of(residuals, rows.total * number)
    cdef const double* reaches = floats_of(reach, rows.count)
    cdef cnp.ndarray result = new_array(cnp.NPY_FLOAT64, rows.count * wanted, k)
    cdef double* out = <double*>cnp.PyArray_DATA(result)
    cdef double* merits = <double*>allocate(8 * number)
    cdef Py_ssize_t index, i, candidate, best
    cdef double size, merit
    with nogil:
        for index in range(rows.count):
            for candidate in range(number):
                merit = 0
                for i in range(rows.series.spans[index].length):
                    size = values[i] / reaches[index]
                    merit += 1 / (1 + size * size) if size == size else 0
                merits[candidate] = merit
                values += rows.series.spans[index].length
            for i in range(wanted):
                best = 0
                for candidate in range(number):
                    if merits[candidate] > merits[best]:
                        best = candidate
                merits[best] = -1
                memcpy(out + (index * wanted + i) * k, points + (index * number + best) * k, 8 * k)
    PyMem_Free(merits)
    return result


cdef bint is_serial(const double* residuals, Py_ssize_t n, double limit) noexcept nogil:
    """Whether neighbouring residuals, cut off at the limit, are alike or undefined."""
    cdef Py_ssize_t i
    cdef double value, last = 0, products = 0, squares = 0
    for i in range(n):
        value = min(max(residuals[i] / limit, -1.0), 1.0)
        products += value * last
        squares += value * value
        last = value
    return not products * sqrt(n) < PATTERN * squares


def have_serial_patterns(Rows rows not None, residuals):
    """Which sorted series have neighbouring residuals so alike that the curve misses something."""
    cdef const double* values = floats_of(residuals, rows.total)
    cdef cnp.ndarray result = new_array(cnp.NPY_BOOL, rows.count)
    cdef Py_ssize_t index, i, n
    cdef uint8_t* flags = <uint8_t*>cnp.PyArray_DATA(result)
    cdef double size, largest, second
    with nogil:
        for index in range(rows.count):
            n, largest, second = rows.series.spans[index].length, 0, 0
            for i in range(n):
                size = fabs(values[i])
                largest, second = max(largest, size), max(second, min(largest, size))
            # One wild value must not hide the rest.
            flags[index] = second > 0 and is_serial(values, n, second)
            values += n
    return result


cdef bint is_evident(
    const double* residuals, const double* y, const double* weight, Py_ssize_t n, Py_ssize_t k,
    Py_ssize_t most_far, double* scratch,
) noexcept nogil:
    cdef double typical = typical_size(residuals, n, k, INFINITY, scratch)
    if not 0 < typical < INFINITY or is_serial(residuals, n, 3 * typical):
        return False
    cdef double level = select(<double*>memcpy(scratch, y, 8 * n), n, n // 2), far = 6 * typical
    cdef double height, gain = 0
    cdef Py_ssize_t i, run = 0, n_far = 0, lean = 0
    for i in range(n):
        if fabs(residuals[i]) <= far:
            height = min(fabs(y[i] - level) * (1 if weight == NULL else weight[i]), far)
            gain += height * height - residuals[i] * residuals[i]
            lean += 1 if residuals[i] > 0 else -1
            run = 0
            continue
        n_far += 1
        run = run + 1 if run and (residuals[i] > 0) == (residuals[i - 1] > 0) else 1
        if run == (2 if n < 64 else 3) or residuals[i] != residuals[i]:
            return False
    # A curve that runs between the rows and a cloud of outliers has most rows on one side.
    return n_far <= most_far and lean * lean <= 4 * n and gain >= (2 * k + 2 + n_far) * far * far


def find_doubtful(
    Rows rows not None, residuals, Py_ssize_t response, Py_ssize_t weight, Py_ssize_t k
):
    """A list of the sorted series that might be better described by quite another curve.

    In the others, the curve meets all but scattered rows and leaves no pattern, and it gains more
    over a flat line than it could by passing through a few outliers.
    """
    if not (0 <= response < rows.series.n_columns > weight and k >= 0) or (
        rows.count and rows.shortest == 0
    ):
        raise ValueError("A verdict needs rows, with their response and weight.")
    cdef const double* values = floats_of(residuals, rows.total)
    cdef cnp.ndarray scratch = new_array(cnp.NPY_FLOAT64, rows.longest + 1)
    cdef Py_ssize_t index, n, most_far
    doubtful = []
    for index in range(rows.count):
        n = rows.series.spans[index].length
        # Among several inputs, rows that are neighbours in the first need not be near each other.
        most_far = max(n - 3 * k, 0) // (5 if response == 1 else 30)
        if not is_evident(
            values, column_of(&rows.series, response, index),
            column_of(&rows.series, weight, index) if weight >= 0 else NULL, n, k, most_far,
            <double*>cnp.PyArray_DATA(scratch),
        ):
            doubtful.append(index)
        values += n
    return doubtful


def find_extreme(cnp.ndarray theta not None, double limit):
    """A list of the rows with a value beyond the limit, or between zero and its reciprocal."""
    if cnp.PyArray_NDIM(theta) != 2:
        raise ValueError("Parameters need a row for each series.")
    cdef Py_ssize_t index, i, k = cnp.PyArray_DIM(theta, 1)
    cdef const double* values = floats_of(theta, 0)
    extreme = []
    for index in range(cnp.PyArray_DIM(theta, 0)):
        for i in range(index * k, (index + 1) * k):
            if fabs(values[i]) > limit or 0 < fabs(values[i]) * limit < 1:
                extreme.append(index)
                break
    return extreme


def find_strays(cnp.ndarray theta not None, cnp.ndarray start not None):
    """A list of the finite rows with a value of which the start is not even a rough guess."""
    if cnp.PyArray_NDIM(theta) != 2:
        raise ValueError("Parameters need a row for each series.")
    cdef Py_ssize_t index, i, count = cnp.PyArray_DIM(theta, 0), k = cnp.PyArray_DIM(theta, 1)
    cdef const double* values = floats_of(theta, 0)
    cdef Values guesses = values_of(start, count, k)
    cdef double guess
    cdef bint is_near, is_finite
    strays = []
    for index in range(count):
        is_near = is_finite = True
        for i in range(k):
            guess = row_of(guesses, index)[i]
            is_near &= 2 * fabs(values[i] - guess) <= fabs(values[i]) + fabs(guess)
            is_finite &= fabs(values[i]) < INFINITY
        if is_finite and not is_near:
            strays.append(index)
        values += k
    return strays
