from libc.stdint cimport int64_t


cdef double select(double* values, Py_ssize_t n, Py_ssize_t rank) noexcept nogil
cdef double median_of(double* values, Py_ssize_t n) noexcept nogil
cdef double median_present(
    const double* values, Py_ssize_t n, Py_ssize_t stride, double* scratch
) noexcept nogil
cdef double upper_median(const double* values, Py_ssize_t n, double* scratch) noexcept nogil
cdef void sort_order(
    const double* keys, Py_ssize_t n, int64_t* order, int64_t* scratch
) noexcept nogil


cdef inline Py_ssize_t bucket_of(double position, Py_ssize_t n) noexcept nogil:
    """An index below n, whatever the position: 0 if it is out of range or NaN."""
    return <Py_ssize_t>position if 0 <= position < n else 0
