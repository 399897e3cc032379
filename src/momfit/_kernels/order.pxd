cdef double select(double* values, Py_ssize_t n, Py_ssize_t rank) noexcept nogil
cdef double median_of(double* values, Py_ssize_t n) noexcept nogil
cdef double median_present(
    const double* values, Py_ssize_t n, Py_ssize_t stride, double* scratch
) noexcept nogil
cdef double upper_median(const double* values, Py_ssize_t n, double* scratch) noexcept nogil
