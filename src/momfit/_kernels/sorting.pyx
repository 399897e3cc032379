"""A stable sort, in linear time where the keys are spread about evenly."""

from libc.math cimport isfinite
from libc.stdint cimport int64_t
from libc.string cimport memcpy, memset


cdef void merge_sort(
    const double* keys, Py_ssize_t n, int64_t* order, int64_t* scratch
) noexcept nogil:
    cdef Py_ssize_t target = 0, left = 0, half = n // 2, right = half
    cdef bint from_right
    if n <= 8:
        insertion_sort(keys, n, order)
        return
    merge_sort(keys, half, order, scratch)
    merge_sort(keys, n - half, order + half, scratch)
    if keys[order[half - 1]] <= keys[order[half]]:
        return
    memcpy(scratch, order, 8 * half)
    while left < half and right < n:
        from_right = keys[order[right]] < keys[scratch[left]]
        order[target] = order[right] if from_right else scratch[left]
        target, left, right = target + 1, left + 1 - from_right, right + from_right
    memcpy(order + target, scratch + left, 8 * (half - left))


cdef inline void insertion_sort(const double* keys, Py_ssize_t n, int64_t* order) noexcept nogil:
    cdef Py_ssize_t index, place
    cdef int64_t row
    for index in range(1, n):
        row, place = order[index], index
        while place and keys[order[place - 1]] > keys[row]:
            order[place] = order[place - 1]
            place -= 1
        order[place] = row


cdef void sort_order(
    const double* keys, Py_ssize_t n, int64_t* order, int64_t* scratch
) noexcept nogil:
    """Writes the rows in order of their keys, ties as they came. `scratch` holds 2n + 1."""
    cdef Py_ssize_t row, bucket, first = 0
    cdef int64_t* ends = scratch + n
    if n <= 0:
        return
    cdef double low = keys[0], high = keys[0]
    for row in range(n):
        low, high = min(low, keys[row]), max(high, keys[row])
    # Most designs are near enough to uniform that n buckets do nearly all of the sorting.
    cdef double scale = (n - 0.5) / (high - low)
    if not isfinite(scale):
        scale = 0
    memset(ends, 0, 8 * (n + 1))
    for row in range(n):
        scratch[row] = bucket_of((keys[row] - low) * scale, n)
        ends[scratch[row] + 1] += 1
    for bucket in range(n):
        ends[bucket + 1] += ends[bucket]
    for row in range(n):
        order[ends[scratch[row]]] = row
        ends[scratch[row]] += 1
    for bucket in range(n):
        if ends[bucket] - first > 8:
            merge_sort(keys, ends[bucket] - first, order + first, scratch)
        first = ends[bucket]
    insertion_sort(keys, n, order)
