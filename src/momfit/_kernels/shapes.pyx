"""How the noise of a series grows with its signal, judged from the residuals of one fit.

The signal t runs from 0 at the quiet end of the fitted means to 1 at the other, so that no unit,
sign or offset of y matters. The shapes tried are sd = s ((t + c) / (1 + c))^p, for p of 1/2
(counts) and 1 (proportional error), from either end, with c on a grid of half decades.
If y moves in equal steps, counts are tried too. The step then fixes s, and the law is Poisson's.
For an average, so are counts with some proportional error besides.

With u = r / sd, a row costs log(sd) and the least of three negative log-densities:

    u^2 / 2                 a normal error
    3.4 + log|u|            an outlier, of any order of size
    2.5 + 0.6 (d / sd)^2    one of a cluster, where d is the gap to the nearer neighbour's residual

So a wide sd gains little by covering a lone outlier, and nothing by covering a shifted stretch.
Having m outliers costs 2.5 log(1 + m) more, since the first is more of a surprise than the next.

The likelihood is the restricted one, with the curve's parameters integrated out. Otherwise the few
rows of a peak, which the curve follows closely whatever their noise, would count against a shape.
"""

cimport numpy as cnp
from libc.math cimport INFINITY, copysign, fabs, isfinite, log, sqrt
from libc.stdint cimport int64_t, uint64_t

from .algebra cimport add_multiple, dot
from .arrays cimport carve, floats_of, new_array
from .order cimport select
from .robust_scale cimport median_size
from .rows cimport Rows, Series, column_of
from .sample cimport draw_rows, is_level

cnp.import_array()

cdef extern from *:
    """
    #define OUTLIER_COST 3.4
    #define CLUSTER_COST 2.5
    #define INLIER_REACH 3.0
    #define LEAST_COUNT 0.05
    """
    const double OUTLIER_COST
    const double CLUSTER_COST
    const double INLIER_REACH  # where the first two costs meet
    const double LEAST_COUNT  # the least mean, or a stray count in an empty tail could not be

cdef inline double count_cost(double residual, double variance) noexcept nogil:
    """What stands for u^2 / 2 in Poisson's law, by Stirling. The origin is only an estimate."""
    cdef double count = max(variance + residual, 1e-300), below = min(variance + residual, 0)
    return (
        count * log(count / variance) - count + variance + 0.5 * log((count + 1 / 6.0) / variance)
        + 4 * below * below
    )


cdef double project_out(double* columns, Py_ssize_t n, Py_ssize_t count) noexcept nogil:
    """Makes column `count` orthonormal to those before it, and returns the length it had left."""
    cdef double* column = columns + count * n
    cdef Py_ssize_t other, row
    for other in range(count):
        add_multiple(column, -dot(column, columns + other * n, n), columns + other * n, n)
    cdef double length = sqrt(dot(column, column, n)), inverse = 1 / length
    for row in range(n):
        column[row] *= inverse
    return length


cdef class Trials:
    """Tries every shape on a sample of one series after another.

    `jacobian` is the engine's, with zeros for fixed parameters. The flat `silences` flag the
    ties that show no noise. No residual counts as smaller than its series' entry in `floors`.
    """

    def __init__(
        self, Rows rows not None, cnp.ndarray jacobian not None, silences, steps, floors,
        Py_ssize_t response, Py_ssize_t weight, uint64_t seed,
    ):
        if not (
            0 <= response < rows.series.n_columns and weight < rows.series.n_columns
            and cnp.PyArray_NDIM(jacobian) == 2 and len(jacobian)
            and cnp.PyArray_DIM(jacobian, 1) == rows.total
        ):
            raise ValueError("The response, the weight and the Jacobian must be of these rows.")
        cdef Py_ssize_t k = len(jacobian) - 1, most = min(rows.longest, max(SAMPLE, 32 * k))
        self.jacobian = floats_of(jacobian, (k + 1) * rows.total)
        self.all_means = self.jacobian + k * rows.total
        silences = silences.astype(float)
        self.omitted = floats_of(silences, rows.total)
        self.steps, self.floors = floats_of(steps, rows.count), floats_of(floors, rows.count)
        self.patience = INFINITY
        self.response, self.weight, self.seed, self.k, self.most = response, weight, seed, k, most
        cdef cnp.ndarray memory = new_array(cnp.NPY_FLOAT64, (13 + 2 * k) * most + 1)
        cdef double* cursor = <double*>cnp.PyArray_DATA(memory)
        self.rows, self.arrays = rows, (jacobian, silences, steps, floors, memory)
        self.drawn, self.basis = <int64_t*>carve(&cursor, most), carve(&cursor, k * most)
        self.y, self.weights = carve(&cursor, most), carve(&cursor, most)
        self.means, self.residuals = carve(&cursor, most), carve(&cursor, most)
        self.gaps, self.sizes = carve(&cursor, most), carve(&cursor, most)
        self.u, self.scratch = carve(&cursor, most), carve(&cursor, (5 + k) * most + 1)

    cdef double weight_at(self, Py_ssize_t index, Py_ssize_t row) noexcept nogil:
        return 1 if self.weight < 0 else column_of(&self.rows.series, self.weight, index)[row]

    cdef void load(self, Py_ssize_t index, Py_ssize_t first, bint seeks_clusters) noexcept nogil:
        """Takes the sample of the series that begins at `first`."""
        cdef const Series* series = &self.rows.series
        cdef const double* y = column_of(series, self.response, index)
        cdef const double* mean = self.all_means + first
        cdef Py_ssize_t place, row, n = 0, length = series.spans[index].length
        cdef const double* omitted = self.omitted + first
        self.low, self.high, self.n_silent, self.silent_mean = INFINITY, -INFINITY, 0, 0
        for row in range(length):
            if omitted[row] != GROSS:
                self.low, self.high = min(self.low, mean[row]), max(self.high, mean[row])
            if omitted[row] == SILENT:
                self.n_silent, self.tie = self.n_silent + 1, y[row]
                self.silent_mean += (mean[row] - self.silent_mean) / self.n_silent
        if self.low == self.high:
            self.high += self.steps[index]  # flat counts are skewed too
        for place in range(draw_rows(
            column_of(series, 0, index), omitted, length, SILENT, self.most, self.seed, self.drawn,
            self.scratch,
        )):
            row = self.drawn[n] = self.drawn[place]
            self.y[n], self.means[n] = y[row], mean[row]
            self.weights[n] = self.weight_at(index, row)
            self.residuals[n] = (y[row] - mean[row]) * self.weights[n]
            if not isfinite(self.residuals[n]):
                n = 0
                break
            # A blank that the model pins to its y, as at a dose of zero, shows no noise.
            n += omitted[row] != GROSS and (y[row] != mean[row] or self.steps[index] > 0)
        self.n = n
        for row in range(n):
            self.gaps[row] = INFINITY
            # Equal counts side by side are no cluster.
            if seeks_clusters and row and self.y[row] != self.y[row - 1]:
                self.gaps[row] = fabs(self.residuals[row] - self.residuals[row - 1])
                self.gaps[row - 1] = min(self.gaps[row - 1], self.gaps[row])
        # Allows for rounding, or a curve through a count would seem free of noise.
        self.least = max(self.floors[index], 0.3 * self.steps[index])
        self.span_slopes(first)

    cdef void span_slopes(self, Py_ssize_t first) noexcept nogil:
        cdef Py_ssize_t parameter, row, n = self.n
        cdef double* column
        cdef double largest
        self.rank = 0
        for parameter in range(self.k):
            column, largest = self.basis + self.rank * n, 0
            for row in range(n):
                column[row] = self.weights[row] * self.jacobian[
                    parameter * self.rows.total + first + self.drawn[row]
                ]
                largest = max(largest, fabs(column[row]))
            for row in range(n):
                column[row] /= largest
            self.rank += project_out(self.basis, n, self.rank) > 1e-9

    cdef double log_volume(self) noexcept nogil:
        """Half the log-determinant of the information, over that under constant noise."""
        cdef Py_ssize_t column, row, n = self.n
        cdef double total = 0
        for row in range(n):
            self.u[row] = 1 / self.sizes[row]
        for column in range(self.rank):
            for row in range(n):
                self.scratch[column * n + row] = self.basis[column * n + row] * self.u[row]
            total += log(project_out(self.scratch, n, column))
        return total

    cdef double inlier_scale(self) noexcept nogil:
        """Under `sizes`. Sets `u`."""
        cdef Py_ssize_t row, _, n = self.n
        cdef double* u = self.u
        cdef double count, squares, square, inverse, before = -1
        for row in range(n):
            u[row] = max(fabs(self.residuals[row]), self.least * self.weights[row])
            u[row] /= self.sizes[row]
        cdef double scale = 1.5 * median_size(u, n, self.scratch) * n / max(n - self.rank, 1)
        for _ in range(20):
            count, squares, inverse = 0, 0, 1 / scale
            for row in range(n):
                square = u[row] * inverse if u[row] < INLIER_REACH * scale else 0
                squares += square * square
                count += square != 0
            if count == before:
                break
            scale, before = scale * sqrt(squares / max(count - self.rank, 1)), count
        return scale

    cdef double attempt(self, Shape shape, double unit, double excess) noexcept nogil:
        """Adds a trial, and returns its cost. `unit` is the residual of one count, or zero."""
        cdef Py_ssize_t row, n = self.n, n_far = 0
        cdef double u, cost, gap, one, total = 0, sizes = 1
        for row in range(n):
            self.sizes[row] = size_at(shape, self.means[row])
            if excess:
                self.sizes[row] *= sqrt(dispersion_at(shape, excess, self.means[row]))
            sizes *= self.sizes[row]
            # No size is below 1e-12, so the product of sixteen cannot underflow.
            if row & 15 == 15 or row == n - 1:
                total, sizes = total + log(sizes), 1
        total += self.log_volume()
        cdef double scale = self.inlier_scale()
        if unit:
            scale = sqrt(fabs(unit)) * sqrt(fabs(shape.span) * self.weights[0])
        for row in range(n):
            u = self.u[row] / scale
            cost = 0.5 * u * u
            if unit:
                one = unit * dispersion_at(shape, excess, self.means[row])
                cost = count_cost(self.residuals[row] / one, (scale * self.sizes[row] / one) ** 2)
            if cost > CLUSTER_COST:
                gap = self.gaps[row] / (scale * self.sizes[row])
                n_far += cost > 0.5 * INLIER_REACH * INLIER_REACH
                cost = min(cost, OUTLIER_COST + log(max(u, 1)), CLUSTER_COST + 0.6 * gap * gap)
            total += cost
        total += (n - self.rank) * log(scale) + 2.5 * log(1 + n_far)
        cdef Trial* trial = &self.trials[self.n_trials]
        trial.shape, trial.cost, trial.scale = shape, total if total == total else INFINITY, scale
        trial.is_counts, trial.excess = unit != 0, excess
        self.n_trials += 1
        return trial.cost

    cdef double quietest_count(self, double base, double step) noexcept nogil:
        """The variance at `base`, in squared steps, by scoring on the rows within 4 sd."""
        cdef Py_ssize_t row, _, n = self.n
        cdef double variance, square, excess, mass, unit = step * self.weights[0]
        cdef double quietest = max((self.trials[0].scale / unit) ** 2, LEAST_COUNT)
        for _ in range(8):
            excess = mass = 0
            for row in range(n):
                variance = quietest + fabs(self.means[row] - base) / step
                square = (self.residuals[row] / unit) ** 2 * n / max(n - self.rank, 1)
                if square < 16 * variance + 6:
                    excess += (square - variance) / (variance * variance)
                    mass += 1 / (variance * variance)
            quietest = max(quietest + (excess / mass if mass else 0), LEAST_COUNT)
        return quietest

    cdef void try_counts(self, double base, double span, double step, bint varies) noexcept nogil:
        """Only c is unknown, unless silent rows at this end mark the origin, as zeros do."""
        cdef bint is_anchored = self.n_silent >= 4 and fabs(base - self.tie) < step
        cdef double rise = fabs(span) / step, quietest = (
            fabs(base - self.tie) / step if is_anchored else self.quietest_count(base, step)
        )
        cdef Shape shape = Shape(0.5, base, span, max(quietest, LEAST_COUNT) / rise)
        cdef Py_ssize_t place
        for place in range(DISPERSIONS if varies else 1):
            self.attempt(shape, copysign(step * self.weights[0], span), 2.5 ** place - 1)

    cdef void weigh_silence(self, double step, Py_ssize_t length) noexcept nogil:
        """Silent rows speak for noise that is under a step at their end, but not for much less."""
        cdef Py_ssize_t place
        cdef double sd, n_silent = <double>self.n_silent * self.n / (length - self.n_silent)
        cdef Trial* trial
        for place in range(self.n_trials if self.n_silent else 0):
            trial = &self.trials[place]
            sd = trial.scale * size_at(trial.shape, self.silent_mean)
            trial.cost += n_silent * log(min(max(sd / (0.45 * step * self.weights[0]), 1), 3))

    cdef void try_end(self, double base, double span) noexcept nogil:
        """Lowers c until the cost has clearly turned up."""
        cdef Py_ssize_t row, step
        cdef double cost, offset = sqrt(10), least = self.trials[0].cost
        for row in range(self.n):
            self.scratch[row] = (self.means[row] - base) / span
        # A fit can pass through its k quietest rows, which is no sign that they have no noise.
        cdef double least_offset = 0.2 * select(self.scratch, self.n, self.rank)
        for step in range(DECADES * self.per_decade):
            if step and offset < least_offset:
                return
            cost = self.attempt(Shape(1, base, span, offset), 0, 0)
            cost = min(cost, self.attempt(Shape(0.5, base, span, offset), 0, 0))
            least = min(least, cost)
            if cost > least + min(4 + 0.7 * self.n, self.patience):
                return
            offset /= 10 ** (1.0 / self.per_decade)

    cdef void try_all(self, Py_ssize_t index, Py_ssize_t first, bint is_for_average) noexcept nogil:
        """An average needs a finer grid, and must not depend on how far the outliers lie."""
        self.n_trials = 0
        self.load(index, first, not is_for_average)
        cdef double low = self.low, high = self.high, step = self.steps[index]
        cdef bint may_count = step > 0 and self.n > 0 and is_level(self.weights, self.n)
        if not (0 < high - low < INFINITY and (may_count or self.n >= self.rank + 6)):
            return
        self.per_decade = FINEST if is_for_average and self.n > 200 else 2
        self.attempt(Shape(0, 0, 1, 1), 0, 0)
        if self.n >= self.rank + 6:
            self.try_end(low, high - low)
            self.try_end(high, low - high)
        if may_count:
            self.try_counts(low, high - low, step, is_for_average)
            self.try_counts(high, low - high, step, is_for_average)
            self.weigh_silence(step, self.rows.series.spans[index].length)
