"""Splits each series of a batch into groups. It sees the first column, x, and never y.

A split says which row goes to which place of a copy in which the groups lie side by side: one
after another or, interleaved, a group in each lane of the vector machine.
"""

cimport cython
cimport numpy as cnp
from libc.math cimport ceil, log
from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t
from libc.string cimport memset

from .arrays cimport carve, new_array
from .machine cimport LANES
from .random cimport next_below, skip_ahead
from .rows cimport Rows, Span, column_of
from .sorting cimport bucket_of, sort_order

cnp.import_array()

SCHEMES = ("stratified", "random", "contiguous")
# Row numbers take four bytes, to keep the memory of a long fit down.
MOST_ROWS = 2**32 - 1

cdef enum:
    SORTING_PAYS = 32  # up to this many rows a group
    SHUFFLES = 64


cdef void shuffle(uint32_t* rows, Py_ssize_t n, uint64_t* state) noexcept nogil:
    cdef Py_ssize_t row, other
    for row in range(1, n):
        other = next_below(state, row + 1)
        rows[row], rows[other] = rows[other], rows[row]


cdef void shuffle_ties(
    uint32_t* rows, const double* key, Py_ssize_t n, uint64_t* state
) noexcept nogil:
    """Replicates are often listed in order of y, which must not decide their groups."""
    cdef Py_ssize_t row, first = 0
    for row in range(1, n + 1):
        if row == n or key[rows[row]] != key[rows[first]]:
            if row - first > 1:
                shuffle(rows + first, row - first, state)
            first = row


cdef inline void deal_packs(
    uint32_t* target, const Span* spans, Py_ssize_t g, uint32_t first_row, int32_t turn
) noexcept nogil:
    """Deals one block a pack at a time, which vectorises. Idle lanes get rows of the block too."""
    cdef int32_t lane, row, size = <int32_t>g
    cdef Py_ssize_t pack
    cdef uint32_t* places
    for pack in range((g + LANES - 1) // LANES):
        places = target + spans[pack * LANES].first
        for lane in range(LANES):
            row = turn + lane
            places[lane] = first_row + <uint32_t>(row - size if row >= size else row)
        turn = turn + LANES - size if turn + LANES >= size else turn + LANES


cdef int how_to_stratify(const double* key, Py_ssize_t n, Py_ssize_t g) noexcept nogil:
    cdef Py_ssize_t row, turns = 0, window = min(n, 96)
    if n <= SORTING_PAYS * g:
        return SORTED
    for row in range(2, window):
        turns += (key[row] < key[row - 1]) != (key[row - 1] < key[row - 2])
    # Where x jumps about, the order of the rows says nothing of x, and may be that of y.
    if 8 * turns > window:
        return DEALT_FROM_AFAR
    # Only a run of ties longer than a block or so could stratify the groups by y.
    row = 0
    while row + 2 < n:
        if key[row] == key[row + 1] == key[row + 2]:
            return DEALT_WITH_TIES
        row += max(1, g // 2)
    return DEALT


@cython.final
cdef class Partition:
    def __cinit__(
        self, Rows rows not None, Py_ssize_t k, Py_ssize_t count, double zeta, scheme,
        Py_ssize_t label_column, uint64_t seed,
    ):
        """`count` is 0 for the rule, `zeta` 0 for 1/sqrt(T), and `label_column` -1 for none."""
        if not (0 <= count < 1 << 30 and 0 < k < 1 << 20 and 0 <= zeta < 1) or (
            max(0, label_column) >= rows.series.n_columns
        ):
            raise ValueError("These settings describe no partition.")
        if rows.longest >> 32:
            raise ValueError(
                f"MOM takes at most {MOST_ROWS:,} rows in memory. Pass more as a Dask array."
            )
        self.rows, self.k, self.fixed_count, self.zeta, self.seed = rows, k, count, zeta, seed
        self.label_column = label_column
        self.scheme = LABELLED if label_column >= 0 else SCHEMES.index(scheme)
        cdef Py_ssize_t g = self.groups_for(rows.longest)
        cdef Py_ssize_t index, groups, length = -1
        self.most_groups, self.most_places = g, rows.longest
        for index in range(rows.count if self.scheme != LABELLED else 0):
            if rows.series.spans[index].length != length:
                length = rows.series.spans[index].length
                groups = self.groups_for(length)
                if groups >= LANES:
                    self.most_places = max(
                        self.most_places,
                        (length // groups + 1) * ((groups - 1) // LANES + 1) * LANES,
                    )
        cdef Py_ssize_t sorted_rows = min(rows.longest, SORTING_PAYS * g)
        cdef Py_ssize_t shuffles = min(SHUFFLES * g, rows.longest // 4)
        cdef Py_ssize_t places = self.most_places // 2 + 1
        self.memory = new_array(cnp.NPY_FLOAT64, 2 * g + 3 * sorted_rows + 1 + shuffles + places)
        cdef double* cursor = <double*>cnp.PyArray_DATA(self.memory)
        self.spans = <Span*>carve(&cursor, 2 * g)
        self.order = <int64_t*>carve(&cursor, 3 * sorted_rows + 1)
        self.shuffles = <uint32_t*>carve(&cursor, shuffles)
        self.sources = <uint32_t*>carve(&cursor, places)
        self.reset(False)

    cdef void reset(self, bint interleave) noexcept nogil:
        self.may_interleave, self.length = interleave, -1

    cdef Py_ssize_t groups_for(self, Py_ssize_t length) noexcept nogil:
        """Zero for a series with too few rows."""
        if self.scheme == LABELLED:
            return self.fixed_count if length else 0
        if self.fixed_count:
            return self.fixed_count if length >= self.fixed_count * self.k else 0
        if length < 3 * (2 * self.k + 1):
            return 0
        cdef double rule = ceil(-8 * log(self.zeta) if self.zeta else 4 * log(<double>length))
        cdef Py_ssize_t count = min(<Py_ssize_t>rule, length // (2 * self.k + 1))
        # The 5% test of 17 votes has a level of 4.9%, with no room for the bend of a larger model.
        return 0 if rule < 3 else count - (count == 17 and self.k > 3)

    cdef bint split(self, Py_ssize_t index, uint32_t* scratch) noexcept nogil:
        """Begins a split, with room for its row numbers. False if the last one serves again.

        Otherwise `complete` must follow, for every row of the groups.
        """
        cdef const double* key = column_of(&self.rows.series, max(0, self.label_column), index)
        cdef Py_ssize_t row, group, n = self.rows.series.spans[index].length
        cdef int pattern = self.scheme
        cdef bint is_same_length = n == self.length
        if is_same_length and self.rows.series.shared[max(0, self.label_column)]:
            return False
        if not is_same_length:
            self.length, self.n_groups = n, self.groups_for(n)
            # Groups by label can differ too much in size to share a pack, and a few leave it idle.
            self.pitch = LANES if (
                self.may_interleave and self.scheme != LABELLED and self.n_groups >= LANES
            ) else 1
        if self.n_groups == 0:
            return True
        if pattern == STRATIFIED:
            pattern = how_to_stratify(key, n, self.n_groups)
        if is_same_length and pattern == self.pattern and (
            pattern not in (LABELLED, SORTED, DEALT_WITH_TIES)
        ):
            return False
        self.pattern = pattern
        if pattern == LABELLED:
            self.place_labelled(key)
            return True

        self.place_groups()
        self.state = self.seed
        if pattern == DEALT_FROM_AFAR:
            self.shuffle_stretches()
        elif pattern == CONTIGUOUS:
            n = 0
            for group in range(self.n_groups):
                for row in range(self.spans[group].length):
                    self.sources[self.spans[group].first + row * self.pitch] = <uint32_t>(n + row)
                n += self.spans[group].length
        elif pattern != DEALT:
            if pattern == SORTED:
                sort_order(key, n, self.order, self.order + n)
            for row in range(n):
                scratch[row] = <uint32_t>(self.order[row] if pattern == SORTED else row)
            if pattern == RANDOM:
                shuffle(scratch, n, &self.state)
            else:
                shuffle_ties(scratch, key, n, &self.state)
            self.deal(scratch, 0, n)
        return True

    cdef void complete(self, Py_ssize_t first, Py_ssize_t end) noexcept nogil:
        """Finds the sources of those rows of each group. Threads may take different rows."""
        if self.pattern == DEALT:
            self.deal(NULL, first, end)
        elif self.pattern == DEALT_FROM_AFAR:
            self.deal_from_afar(first, end)

    cdef void place_groups(self) noexcept nogil:
        """The first groups take the rows left over. Places that no row takes show row 0."""
        cdef Py_ssize_t g = self.n_groups, size = self.length // g, extra = self.length % g
        cdef Py_ssize_t group, lane = 0, first = 0, height = 0
        for group in range(g):
            self.spans[group] = Span(first + lane, size + (group < extra))
            height = max(height, self.spans[group].length)
            lane += 1
            if lane == self.pitch or group == g - 1:
                first += height * self.pitch
                # Every place is taken but some in the last row, and all in an idle lane.
                height = height if lane < self.pitch else 1
                memset(self.sources + first - height * self.pitch, 0, 4 * height * self.pitch)
                lane = height = 0

    cdef void place_labelled(self, const double* labels) noexcept nogil:
        cdef Py_ssize_t row, group, g = self.n_groups
        memset(self.spans, 0, g * sizeof(Span))
        for row in range(self.length):
            self.spans[bucket_of(labels[row], g)].length += 1
        for group in range(1, g):
            self.spans[group].first = self.spans[group - 1].first + self.spans[group - 1].length
        for group in range(g):
            self.spans[group].length = 0
        for row in range(self.length):
            group = bucket_of(labels[row], g)
            self.sources[self.spans[group].first + self.spans[group].length] = <uint32_t>row
            self.spans[group].length += 1

    cdef void deal(self, const uint32_t* sequence, Py_ssize_t first, Py_ssize_t end) noexcept nogil:
        """Gives each block of g rows in the sequence to the groups, from a random row onwards."""
        cdef Py_ssize_t block, group, size, row, g = self.n_groups
        cdef const Span* spans = self.spans
        cdef uint64_t state = skip_ahead(self.state, first)
        cdef uint32_t* target
        for block in range(first, min(end, (self.length + g - 1) // g)):
            size = min(g, self.length - block * g)
            row = next_below(&state, size)
            target = self.sources + block * self.pitch
            if sequence == NULL and self.pitch == LANES and size == g:
                deal_packs(target, spans, g, <uint32_t>(block * g), <int32_t>row)
                continue
            for group in range(size):
                target[spans[group].first] = (
                    <uint32_t>(block * g + row) if sequence == NULL else sequence[block * g + row]
                )
                row = row + 1 if row + 1 < size else 0

    cdef void shuffle_stretches(self) noexcept nogil:
        """A few random orders of the g stretches of the series, each written twice over."""
        cdef Py_ssize_t order, group, g = self.n_groups, size = self.length // g
        cdef uint32_t* stretches
        for order in range(min(SHUFFLES, size // 4)):
            stretches = self.shuffles + 2 * order * g
            for group in range(g):
                stretches[group] = <uint32_t>(group * size)
            shuffle(stretches, g, &self.state)
            for group in range(g):
                stretches[g + group] = stretches[group]

    cdef void deal_from_afar(self, Py_ssize_t first, Py_ssize_t end) noexcept nogil:
        """As good as a random split, but reads the rows in order, which a long series needs.

        A block takes a row from each stretch, in one of those orders and from a random place in it.
        """
        cdef Py_ssize_t block, group, g = self.n_groups, size = self.length // g
        cdef const Span* spans = self.spans
        cdef uint64_t state = skip_ahead(self.state, 2 * first)
        cdef uint32_t* target
        cdef const uint32_t* stretches
        for block in range(first, min(end, size)):
            stretches = self.shuffles + 2 * g * next_below(&state, min(SHUFFLES, size // 4))
            stretches += next_below(&state, g)
            target = self.sources + block * self.pitch
            for group in range(g):
                target[spans[group].first] = stretches[group] + <uint32_t>block
        for group in range(self.length % g if first <= size < end else 0):
            self.sources[spans[group].first + size * self.pitch] = <uint32_t>(size * g + group)

    def labels_of(self, Py_ssize_t index):
        """Each row's group, in one series."""
        cdef Py_ssize_t group, row
        cdef cnp.ndarray labels = new_array(cnp.NPY_INT64, self.rows.longest)
        cdef int64_t* target = <int64_t*>cnp.PyArray_DATA(labels)
        self.reset(False)
        self.split(range(self.rows.count)[index], <uint32_t*>target)
        if self.n_groups:
            self.complete(0, self.length + 1)
        for group in range(self.n_groups):
            for row in range(self.spans[group].length):
                target[self.sources[self.spans[group].first + row]] = group
        return labels[:self.length if self.n_groups else 0]
