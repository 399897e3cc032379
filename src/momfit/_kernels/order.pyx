"""Order statistics in linear time."""

cimport numpy as cnp
from libc.math cimport NAN

from .arrays cimport floats_of, new_array
from .machine cimport LANES, chosen_machine, mf_machine

cnp.import_array()

cdef const mf_machine* machine = chosen_machine()

cdef enum:
    FEW = 64  # values, up to which counting ranks beats quickselect


cdef inline Py_ssize_t move_below(
    double* values, Py_ssize_t n, double pivot, bint or_equal
) noexcept nogil:
    """Moves the values below the pivot to the front and counts them, with no branches."""
    cdef Py_ssize_t index, below = 0
    cdef double value
    for index in range(n):
        value = values[index]
        values[index] = values[below]
        values[below] = value
        below += (not value > pivot) if or_equal else (value < pivot)
    return below


cdef double safe_pivot(double* values, Py_ssize_t n) noexcept nogil:
    """The median of the medians of fives, which has 3/10 of the values on either side."""
    cdef Py_ssize_t five
    for five in range(n // 5):
        select(values + 5 * five, 5, 2)
        values[five], values[5 * five + 2] = values[5 * five + 2], values[five]
    return select(values, n // 5, n // 10)


cdef double select(double* values, Py_ssize_t n, Py_ssize_t rank) noexcept nogil:
    """Puts the value of the given rank in its place, with none larger before it, and returns it."""
    cdef Py_ssize_t below, budget = 6 * n
    cdef double pivot, first, middle, last
    while n > 1:
        # Cheap pivots get a linear budget, so that no input takes quadratic time.
        budget -= n
        if budget < 0 and n > 20:
            pivot = safe_pivot(values, n)
        else:
            first, middle, last = values[0], values[n // 2], values[n - 1]
            pivot = max(min(first, middle), min(max(first, middle), last))
        below = move_below(values, n, pivot, False)
        if rank < below:
            n = below
            continue
        if below == 0 or budget < 0:
            below += move_below(values + below, n - below, pivot, True)
            if rank < below:
                return pivot
        values += below
        n -= below
        rank -= below
    return values[0]


cdef void middle_of_few(
    const double* values, Py_ssize_t n, Py_ssize_t stride, double* pair
) noexcept nogil:
    cdef double[FEW + 2 * LANES] padded
    cdef Py_ssize_t index, present = 0
    for index in range(n):
        padded[index] = values[index * stride]
        present += padded[index] == padded[index]
    for index in range(2 * LANES):
        padded[n + index] = NAN
    machine.middle_pair(padded, n, present, pair)
    if present == 0:
        pair[0] = pair[1] = NAN


cdef double upper_median(const double* values, Py_ssize_t n, double* scratch) noexcept nogil:
    """As `median_present`, but always one of the values."""
    cdef double[2] pair
    if n <= FEW:
        middle_of_few(values, n, 1, pair)
        return pair[1]
    n = copy_present(values, n, 1, scratch)
    return select(scratch, n, n // 2) if n else NAN


cdef inline Py_ssize_t copy_present(
    const double* values, Py_ssize_t n, Py_ssize_t stride, double* copy
) noexcept nogil:
    cdef Py_ssize_t index, present = 0
    cdef double value
    for index in range(n):
        value = copy[present] = values[index * stride]
        present += value == value
    return present


cdef double median_of(double* values, Py_ssize_t n) noexcept nogil:
    """Reorders `values`, which must hold no NaN. NaN if there are none."""
    if n <= FEW:
        return median_present(values, n, 1, values)
    cdef double upper = select(values, n, n // 2), lower = values[0]
    cdef Py_ssize_t index
    if n % 2:
        return upper
    for index in range(1, n // 2):
        lower = max(lower, values[index])
    return lower / 2 + upper / 2


cdef double median_present(
    const double* values, Py_ssize_t n, Py_ssize_t stride, double* scratch
) noexcept nogil:
    """The median of those of `values` that are not NaN."""
    cdef double[2] pair
    if n > FEW:
        return median_of(scratch, copy_present(values, n, stride, scratch))
    middle_of_few(values, n, stride, pair)
    return pair[0] if pair[0] == pair[1] else pair[0] / 2 + pair[1] / 2


def median(cnp.ndarray values not None, int axis=-1):
    """The median along an axis, leaving out NaN."""
    values = values.astype("float64", order="C", copy=False)
    shape = (<object>values).shape
    axis = range(len(shape))[axis]
    cdef Py_ssize_t n = shape[axis], outer = 1, inner = 1, before, after
    for size in shape[:axis]:
        outer *= size
    for size in shape[axis + 1:]:
        inner *= size
    cdef cnp.ndarray result = new_array(cnp.NPY_FLOAT64, outer * inner)
    cdef cnp.ndarray scratch = new_array(cnp.NPY_FLOAT64, n)
    cdef const double* source = floats_of(values, 0)
    cdef double* target = floats_of(result, 0)
    cdef double* spare = floats_of(scratch, 0)
    with nogil:
        for before in range(outer):
            for after in range(inner):
                target[before * inner + after] = median_present(
                    source + before * n * inner + after, n, inner, spare
                )
    return result.reshape(shape[:axis] + shape[axis + 1:])
