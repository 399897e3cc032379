"""Empirical likelihood: -2 log R = 2 max over m of sum_i log(1 + m'g_i), for each series.

Moments are (q, total): q columns that each hold series after series. They are made orthonormal
first, which removes their units and drops those that depend on the others. The sum is concave and
self-concordant, so Newton's method with backtracking finds its maximum, or shows it to be unbounded
where zero is not inside the convex hull of the rows.
"""

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY, NAN, fabs, isfinite, log, sqrt
from libc.stdint cimport int64_t
from libc.string cimport memcpy, memset

from .algebra cimport WIDTH, add_multiple, cholesky, dot, lengths_of
from .arrays cimport carve, floats_of, integers_of, new_array
from .tasks cimport note_work

cnp.import_array()

cdef enum:
    BLOCK = 128
    MOST_PASSES = 400
    HEAVIEST = 64  # rows whose signs are flipped one by one; the others' sum is as good as normal

FLIPPED_ROWS = HEAVIEST


cdef inline double sum_of_logs(const double* values, Py_ssize_t n) noexcept nogil:
    """For a multiple of WIDTH values. Minus infinity unless they are all positive."""
    cdef double[WIDTH] products
    cdef double product = 1, total = 0
    cdef Py_ssize_t pack, i
    for i in range(WIDTH):
        products[i] = 1
    for pack in range(n // WIDTH):
        for i in range(WIDTH):
            # v + |v| is zero for a negative v, so two of those cannot cancel.
            products[i] *= 0.5 * (values[pack * WIDTH + i] + fabs(values[pack * WIDTH + i]))
    for i in range(WIDTH):
        product *= products[i] if 1e-35 < products[i] < 1e35 else 0
    if product:
        return log(product)
    for i in range(n):
        if not values[i] > 0:
            return -INFINITY
    for i in range(n):
        total += log(values[i])
    return total


@cython.final
cdef class Dual:
    """One series at a time, with its rows padded by zeros to a multiple of WIDTH."""

    cdef cnp.ndarray memory, own_lengths
    cdef const double* moments
    cdef const int64_t* lengths
    cdef Py_ssize_t q, count, total, rank, n, work
    cdef bint has_rest
    cdef double* basis  # (rank, n)
    cdef double* mixing  # (rank, q): each column of the basis as a sum of the moments
    cdef double* sources  # the last moment in each of those sums
    cdef double* rest_sum  # rows left out of the basis add m'rest_sum - m'rest_gram m / 2
    cdef double* rest_gram
    cdef double* multiplier
    cdef double* step
    cdef double* gradient
    cdef double* hessian
    cdef double* scaled  # (rank, BLOCK)
    cdef double[BLOCK] ones

    def __cinit__(self, cnp.ndarray moments not None, cnp.ndarray lengths not None):
        cdef Py_ssize_t i, q = len(moments), longest = WIDTH
        self.own_lengths = lengths_of(lengths, moments)
        self.q, self.count, self.total = q, len(lengths), moments.shape[1]
        self.moments, self.lengths = floats_of(moments, 0), integers_of(self.own_lengths, 0)
        for i in range(self.count):
            longest = max(longest, self.lengths[i] + WIDTH)
        self.memory = new_array(cnp.NPY_FLOAT64, q * (longest + BLOCK + 3 * q + 5))
        cdef double* cursor = <double*>cnp.PyArray_DATA(self.memory)
        self.basis, self.scaled = carve(&cursor, q * longest), carve(&cursor, q * BLOCK)
        self.mixing, self.hessian = carve(&cursor, q * q), carve(&cursor, q * q)
        self.rest_gram, self.rest_sum = carve(&cursor, q * q), carve(&cursor, q)
        self.multiplier, self.step = carve(&cursor, q), carve(&cursor, q)
        self.gradient, self.sources = carve(&cursor, q), carve(&cursor, q)
        for i in range(BLOCK):
            self.ones[i] = 1

    cdef bint load(self, Py_ssize_t first, Py_ssize_t length) noexcept nogil:
        """Makes the basis by Gram-Schmidt. False if a moment is not finite."""
        cdef Py_ssize_t i, j, row, q = self.q, n = (length + WIDTH - 1) // WIDTH * WIDTH
        cdef const double* source
        cdef double* column
        cdef double* mixing
        cdef double size, factor
        self.n, self.rank, self.has_rest = n, 0, False
        for i in range(q):
            source, column = self.moments + i * self.total + first, self.basis + self.rank * n
            size = sqrt(dot(source, source, length))
            if not 1e-140 < size < 1e140:
                size = 0
                for row in range(length):
                    size += fabs(source[row])
                if not isfinite(size):
                    return False
                if size < 1e-300:
                    continue
            factor = 1 / size
            for row in range(length):
                column[row] = factor * source[row]
            memset(column + length, 0, 8 * (n - length))
            mixing = <double*>memset(self.mixing + self.rank * q, 0, 8 * q)
            mixing[i] = factor
            if self.rank or not 1e-140 < size < 1e140:
                for j in range(self.rank):
                    factor = -dot(column, self.basis + j * n, n)
                    add_multiple(column, factor, self.basis + j * n, n)
                    add_multiple(mixing, factor, self.mixing + j * q, q)
                size = sqrt(dot(column, column, n))
                if size < 1e-11:
                    continue
                factor = 1 / size
                for row in range(n):
                    column[row] *= factor
                for j in range(q):
                    mixing[j] *= factor
            self.sources[self.rank] = i
            self.rank += 1
        return True

    cdef inline void denominators(self, double* out, Py_ssize_t first, Py_ssize_t n) noexcept nogil:
        """1 + m'g for n rows."""
        cdef Py_ssize_t i
        for i in range(n):
            out[i] = 1
        for i in range(self.rank):
            add_multiple(out, self.multiplier[i], self.basis + i * self.n + first, n)

    cdef double evaluate(self) noexcept nogil:
        """The sum at the multiplier, with its gradient and minus its Hessian."""
        cdef Py_ssize_t block, first, n, i, j, row, rank = self.rank
        cdef double[BLOCK] values
        cdef double total = 0, pull
        cdef const double* column
        cdef double* scaled
        cdef bint separates = not self.has_rest
        memset(self.gradient, 0, 8 * rank)
        memset(self.hessian, 0, 8 * rank * rank)
        for i in range(rank if self.has_rest else 0):
            pull = 0
            for j in range(rank):
                self.hessian[i * rank + j] = self.rest_gram[i * self.q + j]
                pull += self.rest_gram[i * self.q + j] * self.multiplier[j]
            self.gradient[i] = self.rest_sum[i] - pull
            total += self.multiplier[i] * (self.rest_sum[i] - 0.5 * pull)
        for block in range((self.n + BLOCK - 1) // BLOCK):
            first = block * BLOCK
            n = min(BLOCK, self.n - first)
            self.denominators(values, first, n)
            total += sum_of_logs(values, n)
            if total == -INFINITY:
                return total
            row = 0
            while separates and row < n:
                separates = values[row] >= 1
                row += 1
            for row in range(n):
                values[row] = 1 / values[row]
            for i in range(rank):
                column, scaled = self.basis + i * self.n + first, self.scaled + i * BLOCK
                for row in range(n):
                    scaled[row] = column[row] * values[row]
                self.gradient[i] += dot(scaled, self.ones, n)
                for j in range(i + 1):
                    self.hessian[i * rank + j] += dot(scaled, self.scaled + j * BLOCK, n)
        # With every row on one side of a plane through zero, longer multipliers do ever better.
        return INFINITY if separates and total > 0 else total

    cdef double newton_step(self) noexcept nogil:
        """Returns twice the gain that the step promises, or NaN if there is no step."""
        cdef Py_ssize_t i, j, rank = self.rank
        cdef double promise = 0
        if not cholesky(self.hessian, rank):
            return NAN
        for i in range(rank):
            self.step[i] = self.gradient[i]
            for j in range(i):
                self.step[i] -= self.hessian[i * rank + j] * self.step[j]
            self.step[i] /= self.hessian[i * rank + i]
            promise += self.step[i] * self.step[i]
        for i in range(rank - 1, -1, -1):
            for j in range(i + 1, rank):
                self.step[i] -= self.hessian[j * rank + i] * self.step[j]
            self.step[i] /= self.hessian[i * rank + i]
        return promise

    cdef double maximise(self) except -1 nogil:
        """Returns -2 log R."""
        cdef Py_ssize_t i, block, rank = self.rank
        cdef double value = 0, trial, promise = 0, fraction = 1
        cdef int _
        # At zero the Hessian is the identity, so the first step is the sum of the rows.
        for i in range(rank):
            self.step[i] = self.rest_sum[i] if self.has_rest else 0
            for block in range((self.n + BLOCK - 1) // BLOCK):
                self.step[i] += dot(
                    self.basis + i * self.n + block * BLOCK, self.ones,
                    min(BLOCK, self.n - block * BLOCK),
                )
            self.multiplier[i] = self.step[i]
            promise += self.step[i] * self.step[i]
        for _ in range(MOST_PASSES):
            # What this leaves out of the statistic is below the 3/2 power of the promise.
            if promise < 1e-7:
                return 2 * value + promise
            note_work(&self.work, (self.n + BLOCK) * rank * (rank + 4))
            trial = self.evaluate()
            if trial >= value + 0.05 * fraction * promise:
                value, promise, fraction = trial, self.newton_step(), 1
                if not isfinite(value + promise):
                    break
                # On the edge of the hull, some weights sink to where rounding hides them.
                if dot(self.multiplier, self.multiplier, rank) > 1e26:
                    break
                add_multiple(self.multiplier, 1, self.step, rank)
            else:
                fraction *= 0.5
                add_multiple(self.multiplier, -fraction, self.step, rank)
        return INFINITY

    cdef void keep_heaviest(self, double* kept) noexcept nogil:
        """Moves the longest rows to `kept`, (rank, HEAVIEST), and sums up the others."""
        cdef Py_ssize_t[HEAVIEST + 1] rows
        cdef double[HEAVIEST + 1] sizes
        cdef Py_ssize_t row, i, j, at, held = 0, n = self.n, rank = self.rank
        cdef double size
        for row in range(n):
            size = 0
            for i in range(rank):
                size += self.basis[i * n + row] * self.basis[i * n + row]
            at = held
            while at and sizes[at - 1] < size:
                sizes[at], rows[at] = sizes[at - 1], rows[at - 1]
                at -= 1
            sizes[at], rows[at] = size, row
            held = min(held + 1, HEAVIEST)
        for i in range(rank):
            for at in range(held):
                kept[i * HEAVIEST + at] = self.basis[i * n + rows[at]]
                self.basis[i * n + rows[at]] = 0
            for j in range(i + 1):
                self.rest_gram[i * self.q + j] = dot(self.basis + i * n, self.basis + j * n, n)
                self.rest_gram[j * self.q + i] = self.rest_gram[i * self.q + j]
        self.n, self.has_rest = held, n > held


def solve_multipliers(moments, lengths, bint with_weights=False):
    """-2 log R, the (count, q) multipliers and, if asked, each row's 1 / (1 + m'g).

    The statistic is NaN if a moment is not finite. Unless it is finite, the others are zeros.
    """
    cdef Dual dual = Dual(moments, lengths)
    cdef Py_ssize_t index, i, length, first = 0, q = dual.q
    statistic = new_array(cnp.NPY_FLOAT64, dual.count)
    multipliers = new_array(cnp.NPY_FLOAT64, dual.count, q)
    weights = new_array(cnp.NPY_FLOAT64, dual.total if with_weights else 0)
    cdef double* statistics = floats_of(statistic, 0)
    cdef double* multiplier = <double*>memset(floats_of(multipliers, 0), 0, 8 * dual.count * q)
    cdef double* weight = <double*>memset(floats_of(weights, 0), 0, 8 * len(weights))
    with nogil:
        for index in range(dual.count):
            length = dual.lengths[index]
            statistics[index] = dual.maximise() if dual.load(first, length) else NAN
            if isfinite(statistics[index]):
                for i in range(dual.rank):
                    add_multiple(multiplier + index * q, dual.multiplier[i], dual.mixing + i * q, q)
                if with_weights:
                    dual.denominators(weight + first, 0, length)
                    for i in range(first, first + length):
                        weight[i] = 1 / weight[i]
            first += length
    return statistic, multipliers, weights


def log_ratios(moments):
    """-2 log R and the multipliers, for (count, n, q) moments. A row of zeros is ignored."""
    count, n, q = moments.shape
    lengths = new_array(cnp.NPY_INT64, count)
    lengths.fill(n)
    return solve_multipliers(moments.reshape(count * n, q).T.copy(), lengths)[:2]


def flipped_ratios(moments, lengths, signs, normals, Py_ssize_t n_given=0):
    """(count, draws) values of -2 log R with the signs of the rows flipped at random.

    `signs` is (draws, FLIPPED_ROWS), for the longest rows. The sum of the others is drawn from
    `normals`, (draws, q), so the time of a draw does not grow with the series. The value for
    the first `n_given` moments alone is subtracted.
    """
    cdef Dual dual = Dual(moments, lengths)
    cdef Py_ssize_t index, draw, i, j, rank, given, first = 0, q = dual.q, draws = len(signs)
    cdef const double* sign = floats_of(signs, draws * HEAVIEST)
    cdef const double* normal = floats_of(normals, draws * q)
    result = new_array(cnp.NPY_FLOAT64, dual.count, draws)
    scratch = new_array(cnp.NPY_FLOAT64, q * (HEAVIEST + q))
    cdef double* out = floats_of(result, 0)
    cdef double* kept = floats_of(scratch, 0)
    cdef double* root = kept + q * HEAVIEST
    cdef double ratio
    cdef bint is_finite
    with nogil:
        for index in range(dual.count):
            is_finite = dual.load(first, dual.lengths[index])
            first += dual.lengths[index]
            rank, given = dual.rank, 0
            # The basis is made in order, so its first columns span the first moments.
            while given < rank and dual.sources[given] < n_given:
                given += 1
            dual.keep_heaviest(kept)
            for i in range(rank):
                memcpy(root + i * rank, dual.rest_gram + i * q, 8 * rank)
            cholesky(root, rank)
            for draw in range(draws):
                for i in range(rank):
                    dual.rest_sum[i] = dot(root + i * rank, normal + draw * q, i + 1)
                    for j in range(dual.n):
                        dual.basis[i * dual.n + j] = (
                            kept[i * HEAVIEST + j] * sign[draw * HEAVIEST + j]
                        )
                dual.rank = rank
                ratio = dual.maximise() if is_finite else NAN
                if given and isfinite(ratio):
                    dual.rank = given
                    ratio -= dual.maximise()
                out[index * draws + draw] = ratio
    return result
