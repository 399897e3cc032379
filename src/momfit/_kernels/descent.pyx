"""Quasi-Newton steps within bounds, for a batch of smooth criteria that Python computes.

Near a point, a criterion is value + 2 slope'step + step'curvature step. It is on the scale of a
chi-square statistic, so the tolerances have no units.
"""

cimport cython
cimport numpy as cnp
from libc.math cimport isfinite
from libc.stdint cimport int8_t, int64_t
from libc.string cimport memcpy

from .algebra cimport add_multiple, cholesky, dot
from .arrays cimport carve, floats_of, integers_of, new_array
from .solver cimport CONVERGED, EXHAUSTED, NOT_FINITE, STALLED

cnp.import_array()

cdef int MOST_ROUNDS = 200
cdef double SHORTEST_STEP = 1e-6
cdef double SINGULAR = 1e-10  # a relative pivot
cdef double TOLERANCE = 1e-10  # of the decrease that a step promises


cdef struct State:
    double* theta
    double* value
    double* slope
    double* curvature
    double* fraction  # of the step that is tried
    double* may_learn  # not where the curvature is singular, since rounding would teach it
    const double* lower
    const double* upper


@cython.final
cdef class Stepper:
    cdef cnp.ndarray memory
    cdef object pseudo_inverse
    cdef Py_ssize_t k
    cdef double* factor
    cdef double* step
    cdef double* is_free
    cdef double* change
    cdef double* expected

    def __cinit__(self, Py_ssize_t k, pseudo_inverse):
        self.pseudo_inverse = pseudo_inverse
        self.k, self.memory = k, new_array(cnp.NPY_FLOAT64, k * (k + 4))
        cdef double* cursor = <double*>cnp.PyArray_DATA(self.memory)
        self.factor, self.step = carve(&cursor, k * k), carve(&cursor, k)
        self.is_free, self.change = carve(&cursor, k), carve(&cursor, k)
        self.expected = carve(&cursor, k)

    cdef void copy_free(self, const double* curvature, double* copy) noexcept:
        cdef Py_ssize_t i, j, k = self.k
        for i in range(k):
            for j in range(k):
                copy[i * k + j] = curvature[i * k + j] if self.is_free[i] and self.is_free[j] else 0

    cdef int solve(self, State* at) except -1:
        """Newton's step in the free parameters."""
        cdef Py_ssize_t i, k = self.k
        cdef double* lower = self.factor
        self.copy_free(at.curvature, lower)
        cholesky(lower, k)
        at.may_learn[0] = True
        for i in range(k):
            if self.is_free[i] and not lower[i * k + i] ** 2 >= SINGULAR * at.curvature[i * k + i]:
                return self.solve_singular(at)
            self.step[i] = -at.slope[i] - dot(lower + i * k, self.step, i)
            self.step[i] = self.step[i] / lower[i * k + i] if lower[i * k + i] else 0
        for i in range(k - 1, -1, -1):
            self.step[i] = self.step[i] / lower[i * k + i] if lower[i * k + i] else 0
            add_multiple(self.step, -self.step[i], lower + i * k, i)
        return 0

    cdef int solve_singular(self, State* at) except -1:
        cdef Py_ssize_t i, k = self.k
        at.may_learn[0] = False
        matrix = new_array(cnp.NPY_FLOAT64, 1, k, k)
        self.copy_free(at.curvature, floats_of(matrix, 0))
        matrix = self.pseudo_inverse(matrix)
        for i in range(k):
            self.step[i] = -dot(floats_of(matrix, k * k) + i * k, at.slope, k)
        return 0

    cdef int propose(self, State* at, double* trial) except -1:
        """Writes the next point to try and returns EXHAUSTED, or returns how the descent ends."""
        cdef Py_ssize_t i, k = self.k
        cdef bint leaves = True
        for i in range(k):
            self.is_free[i] = not (
                at.theta[i] <= at.lower[i] and at.slope[i] >= 0
                or at.theta[i] >= at.upper[i] and at.slope[i] <= 0
            )
        while leaves:
            self.solve(at)
            leaves = False
            for i in range(k):
                if self.is_free[i] and (
                    at.theta[i] <= at.lower[i] and self.step[i] < 0
                    or at.theta[i] >= at.upper[i] and self.step[i] > 0
                ):
                    self.is_free[i], leaves = False, True
        cdef double promise = -dot(at.slope, self.step, k) / max(at.value[0], 1)
        # The last step is too short to need checking, and it doubles the correct digits.
        cdef double* target = at.theta if promise <= TOLERANCE else trial
        cdef double fraction = 1 if promise <= TOLERANCE else at.fraction[0]
        for i in range(k):
            target[i] = min(max(at.theta[i] + fraction * self.step[i], at.lower[i]), at.upper[i])
        if promise > TOLERANCE and fraction >= SHORTEST_STEP:
            return EXHAUSTED
        # Rounding in the slope can leave a small promise that no step keeps.
        return CONVERGED if promise <= 1e-5 else STALLED

    cdef void judge(
        self, State* at, const double* trial, double value, const double* slope,
        const double* curvature,
    ) noexcept:
        """Moves to the trial if it is better, and else shortens the step."""
        cdef Py_ssize_t i, k = self.k
        for i in range(k):
            self.step[i], self.change[i] = trial[i] - at.theta[i], slope[i] - at.slope[i]
        if not (
            value < at.value[0] + 0.1 * min(dot(at.slope, self.step, k), 0) and are_finite(slope, k)
        ):
            at.fraction[0] /= 3
            return
        # While the value falls fast, the criterion's own curvature is the better guide.
        if not (value > 0.8 * at.value[0] and at.may_learn[0] and self.learn(at.curvature)):
            memcpy(at.curvature, curvature, 8 * k * k)
        memcpy(at.theta, trial, 8 * k)
        memcpy(at.slope, slope, 8 * k)
        at.value[0], at.fraction[0] = value, min(4 * at.fraction[0], 1)

    cdef bint learn(self, double* curvature) noexcept:
        """The BFGS update, damped as Powell's so that it stays positive. False if it fails."""
        cdef Py_ssize_t i, k = self.k
        for i in range(k):
            self.expected[i] = dot(curvature + i * k, self.step, k)
        cdef double assumed = dot(self.expected, self.step, k)
        cdef double found = dot(self.change, self.step, k)
        cdef double trust = 0.8 * assumed / (assumed - found) if found < 0.2 * assumed else 1
        for i in range(k):
            self.change[i] = trust * self.change[i] + (1 - trust) * self.expected[i]
        found = dot(self.change, self.step, k)
        for i in range(k):
            add_multiple(curvature + i * k, self.change[i] / found, self.change, k)
            add_multiple(curvature + i * k, -self.expected[i] / assumed, self.expected, k)
        return assumed > 0 and are_finite(curvature, k * k)


cdef bint are_finite(const double* values, Py_ssize_t n) noexcept:
    cdef Py_ssize_t i
    for i in range(n):
        if not isfinite(values[i]):
            return False
    return True


cdef inline State state_of(State first, Py_ssize_t index, Py_ssize_t k) noexcept:
    return State(
        first.theta + index * k, first.value + index, first.slope + index * k,
        first.curvature + index * k * k, first.fraction + index, first.may_learn + index,
        first.lower + index * k, first.upper + index * k,
    )


def quasi_newton(criterion, cnp.ndarray start not None, lower, upper, pseudo_inverse):
    """Theta, the value and the status.

    `criterion(index, theta)` gives the values, slopes and curvatures of the series at `index`.
    """
    cdef Py_ssize_t count, k, index, place, n
    count, k = (<object>start).shape
    cdef Stepper stepper = Stepper(k, pseudo_inverse)
    theta, habits = start.copy(), new_array(cnp.NPY_FLOAT64, 2, count)
    places, trials = new_array(cnp.NPY_INT64, count), new_array(cnp.NPY_FLOAT64, count, k)
    statuses = new_array(cnp.NPY_INT8, count)
    cdef int64_t* moving = integers_of(places, 0)
    cdef int8_t* status = <int8_t*>cnp.PyArray_DATA(statuses)
    cdef double* trial = floats_of(trials, 0)
    for index in range(count):
        moving[index] = index
    value, slope, curvature = [array.copy() for array in criterion(places.copy(), theta)]
    lower, upper = lower.copy(), upper.copy()
    cdef State at, new, first = State(
        floats_of(theta, 0), floats_of(value, count), floats_of(slope, count * k),
        floats_of(curvature, count * k * k), floats_of(habits, 0), floats_of(habits, 0) + count,
        floats_of(lower, count * k), floats_of(upper, count * k),
    )
    for index in range(count):
        at = state_of(first, index, k)
        at.fraction[0] = 1
        is_finite = isfinite(at.value[0]) and are_finite(at.slope, k)
        status[index] = EXHAUSTED if is_finite else NOT_FINITE
    for _ in range(MOST_ROUNDS):
        n = 0
        for index in range(count):
            if status[index] == EXHAUSTED:
                at = state_of(first, index, k)
                status[index], moving[n] = stepper.propose(&at, trial + n * k), index
                n += status[index] == EXHAUSTED
        if n == 0:
            break
        found = [array.copy() for array in criterion(places[:n].copy(), trials[:n])]
        new.value, new.slope = floats_of(found[0], n), floats_of(found[1], n * k)
        new.curvature = floats_of(found[2], n * k * k)
        for place in range(n):
            at = state_of(first, moving[place], k)
            stepper.judge(
                &at, trial + place * k, new.value[place], new.slope + place * k,
                new.curvature + place * k * k,
            )
    return theta, value, statuses
