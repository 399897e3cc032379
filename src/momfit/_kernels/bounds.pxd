# Keeps one lane's steps within its bounds, for descents that have any.

from libc.math cimport INFINITY

from .machine cimport LANES, mf_descents
from .triangle cimport packed


cdef inline double entry(
    const mf_descents* descents, int lane, Py_ssize_t i, Py_ssize_t j
) noexcept nogil:
    """Of the lane's sums, with j <= i. Row k is the gradient and then the cost."""
    return descents.sums[packed(i, j) * LANES + lane]


cdef inline void hold_pressed(mf_descents* descents, int lane, const double* point) noexcept nogil:
    """Holds the parameters that are on a bound, with the gradient pushing them out."""
    cdef Py_ssize_t i, at
    cdef double value, gradient
    for i in range(descents.k):
        at = i * LANES + lane
        value, gradient = point[at], entry(descents, lane, descents.k, i)
        descents.held[at] = INFINITY if (
            (value <= descents.lower[at] and not gradient > 0)
            or (value >= descents.upper[at] and not gradient < 0)
        ) else 0


cdef inline bint hold_leaving(mf_descents* descents, int lane) noexcept nogil:
    """Holds those on a bound that the step would take out. True if there are any."""
    cdef Py_ssize_t i, at
    cdef bint leaves = False
    for i in range(descents.k):
        at = i * LANES + lane
        if (
            (descents.step[at] < 0 and descents.theta[at] <= descents.lower[at])
            or (descents.step[at] > 0 and descents.theta[at] >= descents.upper[at])
        ):
            descents.ridge[at], leaves = INFINITY, True
    return leaves


cdef inline bint clip(mf_descents* descents, int lane) noexcept nogil:
    """True if that changed the trial."""
    cdef Py_ssize_t i, at
    cdef double value
    cdef bint moved = False
    for i in range(descents.k):
        at = i * LANES + lane
        value = descents.trial[at]
        if value < descents.lower[at] or value > descents.upper[at]:
            descents.trial[at] = min(max(value, descents.lower[at]), descents.upper[at])
            moved = True
    return moved


cdef inline double shorten(mf_descents* descents, int lane) noexcept nogil:
    """Keeps a clipped trial, or stops the whole step at its first bound if that promises more.

    Returns the gain promised.
    """
    cdef Py_ssize_t i, j, at, first = 0
    cdef double* trial = descents.trial + lane
    cdef const double* theta = descents.theta + lane
    cdef const double* step = descents.step + lane
    cdef double move, other, clipped = 0, fraction = 1, bound = trial[0]
    for i in range(descents.k):
        at = i * LANES
        move = trial[at] - theta[at]
        if move == 0:
            continue
        if move / step[at] < fraction and (
            trial[at] == descents.lower[at + lane] or trial[at] == descents.upper[at + lane]
        ):
            fraction, first, bound = move / step[at], i, trial[at]
        clipped += 2 * move * entry(descents, lane, descents.k, i)
        for j in range(i + 1):
            other = trial[j * LANES] - theta[j * LANES]
            if other:
                clipped -= (1 + (j < i)) * move * other * entry(descents, lane, i, j)
    cdef double shortened = fraction * (2 - fraction) * descents.gain[lane]
    if clipped >= shortened:
        return clipped
    for i in range(descents.k):
        trial[i * LANES] = theta[i * LANES] + fraction * step[i * LANES]
    trial[first * LANES] = bound
    clip(descents, lane)
    return shortened
