cdef double total_loss(const double* residuals, Py_ssize_t n, double cutoff) noexcept nogil
cdef double capped_loss(const double* residuals, Py_ssize_t n, double cap) noexcept nogil
cdef double m_scale(
    const double* residuals, Py_ssize_t n, Py_ssize_t k, double guess, double* scratch
) noexcept nogil
cdef bint has_scale_below(
    const double* residuals, Py_ssize_t n, Py_ssize_t k, double scale
) noexcept nogil
cdef double inlier_scale(
    const double* residuals, Py_ssize_t n, Py_ssize_t k, double scale, double low, double high
) noexcept nogil
cdef double median_size(const double* values, Py_ssize_t n, double* scratch) noexcept nogil
cdef double s_cutoff(double scale) noexcept nogil
