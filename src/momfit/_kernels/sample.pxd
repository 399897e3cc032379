from libc.stdint cimport int64_t, uint64_t


cdef struct Ties:
    double value  # of y, if so many rows share it that they hide the noise; else NaN
    double step  # between the values, if they step evenly, as counts do; else zero


cdef struct Run:
    Py_ssize_t length
    double chance  # of so long a run, were the far rows scattered


cdef Py_ssize_t draw_rows(
    const double* x, const double* y, Py_ssize_t n, double left_out, Py_ssize_t most,
    uint64_t seed, int64_t* rows, double* scratch,
) noexcept nogil
cdef inline bint is_level(const double* weights, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t row
    for row in range(n if weights != NULL else 0):
        if weights[row] != weights[0]:
            return False
    return True


cdef Ties find_ties(const double* y, Py_ssize_t n, double* scratch) noexcept nogil
cdef Run longest_run(const double* residuals, Py_ssize_t n, double reach) noexcept nogil
cdef double lattice_step(
    const double* y, const double* residuals, Py_ssize_t n, double reach, double tie
) noexcept nogil
cdef double reach_of_silence(const double* y, Py_ssize_t n, double tie, double step) noexcept nogil
cdef bint may_be_counts(
    const double* means, const double* residuals, Py_ssize_t n, double scale, double weight,
    double step, Py_ssize_t n_rows, double* scratch,
) noexcept nogil
cdef bint may_vary(
    const double* means, const double* residuals, Py_ssize_t n, double scale, double* scratch
) noexcept nogil
