"""What the trials of shapes.pyx give: the best shape of noise, and the average of them all.

A fit needs one shape for its weights. Its covariance must allow for the others.
"""

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY, NAN, exp, fabs, log, sqrt

from .arrays cimport floats_of, new_array
from .rows cimport column_of
from .sample cimport is_level
from .shapes cimport GROSS, Shape, Trial, Trials, dispersion_at, size_at

cnp.import_array()


cdef struct Mixture:
    # With t from `low` to `high`, the variance is at_low (1 - t)^2 + cross t (1 - t) + at_high t^2.
    double low, high, at_low, cross, at_high
    double counts  # how likely it is that the rows are counts


cdef struct Factors:
    double first, second


cdef inline Factors factors_at(const Trial* trial, double mean) noexcept nogil:
    """Every trial's relative variance is a product of two straight lines in the mean."""
    cdef double size = size_at(trial.shape, mean)
    if trial.shape.power == 1:
        return Factors(size, size)
    return Factors(size * size, dispersion_at(trial.shape, trial.excess, mean))


cdef inline double variance_at(const Mixture* mixture, double mean) noexcept nogil:
    cdef double up = (mean - mixture.low) / (mixture.high - mixture.low)
    cdef double down = (mixture.high - mean) / (mixture.high - mixture.low)
    return down * (mixture.at_low * down + mixture.cross * up) + mixture.at_high * up * up


@cython.final
cdef class Shapes(Trials):
    cdef const double* fit_sds

    def best(self):
        """The best (count, 4) shapes, their costs, those of constant noise, and counts' scales."""
        cdef Py_ssize_t index, trial, first = 0, count = self.rows.count
        cdef cnp.ndarray shapes = new_array(cnp.NPY_FLOAT64, count, 4)
        cdef cnp.ndarray costs = new_array(cnp.NPY_FLOAT64, 3, count)
        cdef double* cost = <double*>cnp.PyArray_DATA(costs)
        cdef Trial best
        cdef double least
        with nogil:
            for index in range(count):
                self.try_all(index, first, False)
                best = Trial(Shape(0, 0, 1, 1), INFINITY, 0, False, 0)
                for trial in range(1, self.n_trials):
                    # Counts have no more parameters than constant noise.
                    self.trials[trial].cost -= 1.5 * self.trials[trial].is_counts
                    if self.trials[trial].cost < best.cost:
                        best = self.trials[trial]
                if best.is_counts:
                    # An sd of 0.8 counts at least, or trimming would cut into the skewed tail.
                    least = 0.64 * self.steps[index] / fabs(best.shape.span)
                    best.shape.offset = max(best.shape.offset, least)
                (<Shape*>cnp.PyArray_DATA(shapes))[index], cost[index] = best.shape, best.cost
                cost[count + index] = self.trials[0].cost if self.n_trials else NAN
                cost[2 * count + index] = best.is_counts * best.scale * sqrt(1 + best.shape.offset)
                first += self.rows.series.spans[index].length
        return shapes, costs[0], costs[1], costs[2]

    def mixtures(self, fit_sds):
        """Each series' Mixture, as a row: its variance averaged over the shapes by their odds.

        It is NaN if the series can show none. `fit_sds` is the flat noise that the fit assumed.
        """
        cdef cnp.ndarray result = new_array(cnp.NPY_FLOAT64, self.rows.count, 6)
        cdef Mixture* out = <Mixture*>cnp.PyArray_DATA(result)
        cdef Py_ssize_t index, first = 0
        self.fit_sds = floats_of(fit_sds, self.rows.total)
        with nogil:
            for index in range(self.rows.count):
                out[index] = self.average(index, first)
                if self.omit_gross_rows(index, first, &out[index]):
                    out[index] = self.average(index, first)
                first += self.rows.series.spans[index].length
        return result

    cdef bint omit_gross_rows(
        self, Py_ssize_t index, Py_ssize_t first, const Mixture* mixture
    ) noexcept nogil:
        """Rows that neither the fit's noise nor a likely shape explains must have no say."""
        cdef const double* y = column_of(&self.rows.series, self.response, index)
        cdef Py_ssize_t row
        cdef double mean, sixth
        cdef bint has_some = False
        for row in range(self.rows.series.spans[index].length):
            mean = self.all_means[first + row]
            sixth = fabs(y[row] - mean) * self.weight_at(index, row) / 6
            if sixth > self.fit_sds[first + row] and not sixth <= sqrt(variance_at(mixture, mean)):
                self.omitted[first + row], has_some = GROSS, True
        return has_some

    cdef Mixture average(self, Py_ssize_t index, Py_ssize_t first) noexcept nogil:
        cdef Py_ssize_t place, length = self.rows.series.spans[index].length
        cdef Factors low, high
        cdef double odds, least = INFINITY, total = 0
        cdef Trial* trial
        # A steep shape lies beyond a hump in the cost, but then the fit would have found it.
        self.patience = 30 if is_level(self.fit_sds + first, length) else INFINITY
        self.try_all(index, first, True)
        for place in range(self.n):
            self.sizes[place] = self.fit_sds[first + self.drawn[place]]
        # The fit's own scale allows for its efficiency and for heavy tails, and saw every row.
        cdef double correction = 1 / self.inlier_scale() if self.n_trials else NAN
        for place in range(self.n_trials):
            trial = &self.trials[place]
            trial.cost += prior_cost(trial, self.n, self.per_decade)
            least = min(least, trial.cost)
        cdef Mixture sums = Mixture(self.low, self.high, 0, 0, 0, 0)
        for place in range(self.n_trials):
            trial = &self.trials[place]
            odds = exp(least - trial.cost)
            # An unlikely shape could move the mean variance far more than it moves a quantile.
            if odds > 0.07:
                total += odds
                sums.counts += odds * (trial.is_counts and not trial.excess)
                odds *= (trial.scale * (1 if trial.is_counts else correction)) ** 2
                low, high = factors_at(trial, self.low), factors_at(trial, self.high)
                sums.at_low += odds * low.first * low.second
                sums.cross += odds * (low.first * high.second + high.first * low.second)
                sums.at_high += odds * high.first * high.second
        return Mixture(
            self.low, self.high, sums.at_low / total, sums.cross / total, sums.at_high / total,
            sums.counts / total,
        )


cdef double prior_cost(const Trial* trial, Py_ssize_t n, Py_ssize_t per_decade) noexcept nogil:
    """The figures are those at which simulated intervals hold their level.

    A steep shape has the benefit of the doubt, since missing one makes intervals too short.
    """
    if trial.excess:
        return 0.6 + 12.0 / n  # a handful of rows could never refute it
    if trial.is_counts or trial.shape.power == 0:
        return -trial.is_counts
    # For one more parameter, shared among a finer grid's steps.
    cdef double cost = 0.25 * log(n) + log(0.5 * per_decade)
    return cost - (trial.shape.power == 1) + 0.4 * log(min(max(trial.shape.offset, 0.02), 1))
