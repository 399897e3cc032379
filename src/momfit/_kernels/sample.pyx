"""A sample of a series' rows in order of x, and what it shows: ties, runs and uneven noise."""

from libc.math cimport INFINITY, NAN, fabs, log, remainder, rint
from libc.stdint cimport int64_t, uint64_t

from .order cimport median_of
from .random cimport next_below
from .sorting cimport sort_order


cdef Py_ssize_t draw_rows(
    const double* x, const double* y, Py_ssize_t n, double left_out, Py_ssize_t most,
    uint64_t seed, int64_t* rows, double* scratch,
) noexcept nogil:
    """Lists, in order of x, the rows whose y is not `left_out`, and counts them.

    If there are more than `most`, it takes one at random from each of that many blocks.
    `scratch` holds 5 most + 1.
    """
    cdef Py_ssize_t place, first, wanted, row = 0, passed = 0, eligible = n
    cdef int64_t* drawn = <int64_t*>scratch + most
    cdef int64_t* order = drawn + most
    cdef bint is_sorted = True
    for place in range(n if left_out == left_out else 0):
        eligible -= y[place] == left_out
    cdef Py_ssize_t count = min(eligible, most)
    for place in range(count):
        wanted = place
        if count < eligible:
            first = place * eligible // count
            wanted = first + next_below(&seed, (place + 1) * eligible // count - first)
        if eligible == n:
            row = wanted
        while eligible < n and (passed < wanted or y[row] == left_out):
            passed += y[row] != left_out
            row += 1
        rows[place], drawn[place], scratch[place] = row, row, x[row]
        is_sorted &= place == 0 or scratch[place - 1] <= scratch[place]
    if not is_sorted:
        sort_order(scratch, count, order, order + count)
        for place in range(count):
            rows[place] = drawn[order[place]]
    return count


cdef Ties find_ties(const double* y, Py_ssize_t n, double* scratch) noexcept nogil:
    """Looks for a value that 30% of the rows share, or 5% if it is the least or the greatest.

    `scratch` holds 3 n + 1.
    """
    cdef int64_t* order = <int64_t*>scratch
    cdef Py_ssize_t row, first = 0, most = 0, at = 0, even_gaps = 0, neighbours = 0
    cdef double gap, step = INFINITY
    sort_order(y, n, order, order + n)
    for row in range(1, n + 1):
        if row == n or y[order[row]] != y[order[first]]:
            if row - first > most and row - first >= max(
                4, 0.05 * n if first == 0 or row == n else 0.3 * n
            ):
                most, at = row - first, first
            first = row
    if most == 0:
        return Ties(NAN, 0)
    for row in range(1, n):
        gap = y[order[row]] - y[order[row - 1]]
        step = min(step, gap) if gap else step
    for row in range(n):
        even_gaps += row > 0 and fabs(y[order[row]] - y[order[row - 1]] - step) < 1e-3 * step
        neighbours += fabs(fabs(y[row] - y[order[at]]) - step) < 1e-3 * step
    return Ties(y[order[at]], step if even_gaps >= 2 and neighbours >= 2 else 0)


cdef Run longest_run(const double* residuals, Py_ssize_t n, double reach) noexcept nogil:
    """Of neighbours beyond `reach` on one side."""
    cdef Py_ssize_t row, run = 0, longest = 0, far = 0
    for row in range(n):
        if fabs(residuals[row]) > reach:
            far += 1
            run = run + 1 if run and (residuals[row] > 0) == (residuals[row - 1] > 0) else 1
            longest = max(longest, run)
        else:
            run = 0
    cdef double chance = n - longest + 1
    for row in range(longest):
        chance *= <double>(far - row) / (n - row)
    return Run(longest, chance)


cdef double lattice_step(
    const double* y, const double* residuals, Py_ssize_t n, double reach, double tie
) noexcept nogil:
    """The longest step that joins every y within `reach` of the curve, or zero. It is 1 for counts.

    The value `tie` joins them if it can, since it may as well be a code for a missing one.
    """
    cdef double gap, anchor = NAN, widest = 0, step = 0
    cdef Py_ssize_t row
    for row in range(n):
        if fabs(residuals[row]) < reach:
            anchor = anchor if anchor == anchor else y[row]
            gap = fabs(y[row] - anchor)
            widest = max(widest, gap)
            step = common_step(step, gap, widest)
            if widest and not step:
                return 0
    gap = fabs(tie - anchor)
    return (common_step(step, gap, max(widest, gap)) if gap > 0 else 0) or step


cdef double common_step(double step, double gap, double widest) noexcept nogil:
    """By Euclid. Zero if it takes a million to span `widest`, where rounding could feign one."""
    if 0 < step < 1e-6 * widest:
        return 0
    while gap > 1e-9 * widest:
        step, gap = gap, fabs(remainder(step, gap))
    # Euclid's steps compound the rounding.
    return widest / rint(widest / step) if step > 1e-6 * widest else 0


cdef double reach_of_silence(const double* y, Py_ssize_t n, double tie, double step) noexcept nogil:
    """How near to `tie` the curve must come for a row with that y to show no noise.

    Among counts, a zero shows noise unless the mean is a small part of one. Any other count does.
    """
    cdef bint has_next = False, has_previous = False
    cdef Py_ssize_t row
    for row in range(n):
        has_next |= fabs(y[row] - tie - step) < 0.1 * step
        has_previous |= fabs(y[row] - tie + step) < 0.1 * step
    return 0 if has_next and has_previous else 0.2 * step if has_next or has_previous else INFINITY


cdef bint may_be_counts(
    const double* means, const double* residuals, Py_ssize_t n, double scale, double weight,
    double step, Py_ssize_t n_rows, double* scratch,
) noexcept nogil:
    """Whether the variance could rise, or fall, by `step` for each unit of the mean.

    Few loud rows show no trend, so here the burden of proof is on constant noise. A mild trend
    matters only if `n_rows` are enough for the skew of counts to bias the bisquare.
    """
    cdef double variance, square, loudest, cost, sd = scale / weight
    cdef Py_ssize_t row, sign
    for row in range(n):
        scratch[row] = means[row]
    cdef double middle = median_of(scratch, n)
    for sign in range(-1, 2, 2):
        cost = loudest = 0
        for row in range(n):
            variance = max(1 + sign * (step / sd) * ((means[row] - middle) / sd), 0.3)
            square = (residuals[row] / scale) ** 2
            cost += log(variance) + min(square / variance, 9) - min(square, 9)
            loudest = max(loudest, variance)
        if (loudest > 1.5 or n_rows > 10 * (sd / step) ** 2) and cost < 4 * log(loudest) + 2:
            return True
    return False


cdef bint may_vary(
    const double* means, const double* residuals, Py_ssize_t n, double scale, double* scratch
) noexcept nogil:
    """Whether the size of the residuals is correlated with the means, or with their ranks.

    The ranks see a trend that spans decades, and the means a narrow peak. The ranks are tried with
    the outliers as large residuals and without them, since they can be the sign or hide it.
    `scratch` holds 5 n + 1.
    """
    cdef double* sizes = scratch
    cdef double* ranks = scratch + n
    cdef int64_t* order = <int64_t*>scratch + 2 * n
    cdef Py_ssize_t row, first = 0, place
    sort_order(means, n, order, order + n)
    for row in range(1, n + 1):
        if row == n or means[order[row]] != means[order[first]]:
            for place in range(first, row):
                ranks[order[place]] = first + row
            first = row
    for row in range(n):
        sizes[row] = min(fabs(residuals[row]) / scale, 3.0)
    if is_correlated(sizes, ranks, n):
        return True
    for row in range(n):
        sizes[row] = min(fabs(residuals[row]) / scale, 4.0) ** 2
    if is_correlated(sizes, means, n):
        return True
    for row in range(n):
        sizes[row] = sizes[row] if fabs(residuals[row]) < 4 * scale else 0.8
    return is_correlated(sizes, ranks, n)


cdef bint is_correlated(const double* a, const double* b, Py_ssize_t n) noexcept nogil:
    """By Student's t. With many rows, a trend that it can barely see is too mild to matter."""
    cdef double limit = min(0.6 + 0.023 * n, 2.9)
    cdef double u, v, sum_u = 0, sum_v = 0, uu = 0, uv = 0, vv = 0
    cdef Py_ssize_t row
    for row in range(n):
        u, v = a[row], b[row] - b[0]
        sum_u, sum_v = sum_u + u, sum_v + v
        uu, uv, vv = uu + u * u, uv + u * v, vv + v * v
    uv -= sum_u * sum_v / n
    uu, vv = uu - sum_u * sum_u / n, vv - sum_v * sum_v / n
    return (n - 2) * uv * uv > limit * limit * (uu * vv - uv * uv)
