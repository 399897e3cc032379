# Keeps one lane's steps within its bounds, which must not be NULL.

from libc.math cimport INFINITY

from .machine cimport LANES, mf_descents
from .triangle cimport packed


cdef struct Box:
    const double* lower
    const double* upper


cdef inline double entry(
    const mf_descents* descents, int lane, Py_ssize_t i, Py_ssize_t j
) noexcept nogil:
    """Of the lane's sums, with j <= i. Row k is the gradient and then the cost."""
    return descents.sums[packed(i, j) * LANES + lane]


cdef inline void hold_pressed(
    mf_descents* descents, int lane, Box box, const double* point
) noexcept nogil:
    """Holds the parameters that are on a bound, with the gradient pushing them out."""
    cdef Py_ssize_t i
    cdef double value, gradient
    for i in range(descents.k):
        value, gradient = point[i * LANES + lane], entry(descents, lane, descents.k, i)
        descents.held[i * LANES + lane] = INFINITY if (
            (value <= box.lower[i] and not gradient > 0)
            or (value >= box.upper[i] and not gradient < 0)
        ) else 0


cdef inline bint hold_leaving(mf_descents* descents, int lane, Box box) noexcept nogil:
    """Holds those on a bound that the step would take out. True if there are any."""
    cdef Py_ssize_t i, at
    cdef bint leaves = False
    for i in range(descents.k):
        at = i * LANES + lane
        if (
            (descents.step[at] < 0 and descents.theta[at] <= box.lower[i])
            or (descents.step[at] > 0 and descents.theta[at] >= box.upper[i])
        ):
            descents.ridge[at], leaves = INFINITY, True
    return leaves


cdef inline bint clip(mf_descents* descents, int lane, Box box) noexcept nogil:
    """True if that changed the trial."""
    cdef Py_ssize_t i
    cdef double value
    cdef bint moved = False
    for i in range(descents.k):
        value = descents.trial[i * LANES + lane]
        if value < box.lower[i] or value > box.upper[i]:
            descents.trial[i * LANES + lane] = min(max(value, box.lower[i]), box.upper[i])
            moved = True
    return moved


cdef inline double shorten(mf_descents* descents, int lane, Box box) noexcept nogil:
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
        if move / step[at] < fraction and (trial[at] == box.lower[i] or trial[at] == box.upper[i]):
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
    clip(descents, lane, box)
    return shortened
