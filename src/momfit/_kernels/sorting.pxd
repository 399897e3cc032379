from libc.stdint cimport int64_t


cdef void sort_order(
    const double* keys, Py_ssize_t n, int64_t* order, int64_t* scratch
) noexcept nogil


cdef inline Py_ssize_t bucket_of(double position, Py_ssize_t n) noexcept nogil:
    """An index below n, whatever the position: 0 if it is out of range or NaN."""
    return <Py_ssize_t>position if 0 <= position < n else 0
