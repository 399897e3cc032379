"""One pass over the rows of up to LANES problems, giving [J r]' W [J r] and the cost of each.

The tape's outputs are the k columns of J, the working residual r and, optionally, the weight and
then the cost of each row. Parameters are (n_parameters, LANES) and sums (n_sums, LANES).

A problem's length alone decides its layout and the order of its additions, so its sums are the
same to the last bit in any lane, beside any neighbours and on any number of threads.
"""

cimport cython
from cpython.mem cimport PyMem_Free
from cpython.pyport cimport PY_SSIZE_T_MAX
from libc.math cimport INFINITY, sqrt
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy, memset

from .arrays cimport aligned, allocate, carve
from .order cimport select
from .rows cimport Series, column_of
from .solver cimport rows_used
from .tasks cimport note_work, run_tasks
from .triangle cimport absorb, packed

cdef enum:
    CHUNK = 1 << 15  # rows that one thread sums before the next may take over


cdef struct LongPass:
    void* passes
    int lane
    const double* parameters
    double* chunks
    Py_ssize_t n_chunks, share  # in all, and in a task


@cython.final
cdef class Passes:
    def __cinit__(
        self, Tape tape not None, Py_ssize_t k, Py_ssize_t response, Py_ssize_t weight, int workers
    ):
        """`response` is the column of y, and `weight` that of 1/sigma, or -1."""
        if not (
            0 < k <= tape.n_parameters and k < tape.n_outputs <= k + 3
            and 0 <= response < tape.n_columns and weight < tape.n_columns
        ):
            raise ValueError("The tape is not that of a least-squares problem.")
        self.tape, self.k, self.response, self.weight = tape, k, response, weight
        self.workers = workers
        self.interpreter = Interpreter.__new__(Interpreter, tape)
        self.n_sums = packed(k + 1, 0)
        self.memory = allocate(
            64 + 8 * (tape.n_columns * (SHORT * LANES + 1) + self.n_sums * (LANES + 1))
        )
        cdef double* cursor = aligned(self.memory)
        self.tile = carve(&cursor, tape.n_columns * SHORT * LANES)
        self.totals = carve(&cursor, self.n_sums * LANES)
        self.chunk = carve(&cursor, self.n_sums)
        self.columns = <const double**>cursor

    def __dealloc__(self):
        PyMem_Free(self.memory)

    cdef void begin(self, const Problems* problems) noexcept nogil:
        cdef int lane
        self.problems, self.is_blank = problems, True
        for lane in range(LANES):
            self.length[lane] = self.shared_rows[lane] = 0

    cdef Py_ssize_t tile_rows(self) noexcept nogil:
        cdef Py_ssize_t index, length, most = 0
        for index in range(self.problems.series.count):
            length = rows_used(self.problems.series.spans[index].length, self.problems.thinning)
            if length <= SHORT:
                most = max(most, length)
        return most

    cdef void load(self, int lane, Py_ssize_t index, Py_ssize_t stride) noexcept nogil:
        cdef Py_ssize_t length = rows_used(self.problems.series.spans[index].length, stride)
        cdef Py_ssize_t column, row, other
        cdef const double* source
        cdef double* target
        cdef double value
        self.index[lane], self.length[lane], self.stride[lane] = index, length, stride
        if not 0 < length <= SHORT:
            return
        cdef Py_ssize_t blank_rows = self.tile_rows() if self.is_blank else 0
        for column in range(self.tape.n_columns):
            if not self.tape.reads[column] or (
                self.problems.series.shared[column] and self.shared_rows[lane] == length
            ):
                continue
            source = column_of(&self.problems.series, column, index)
            target = self.tile + column * SHORT * LANES
            if self.is_blank:
                # Idle lanes and spare rows hold real data, which keeps them off slow paths.
                for row in range(blank_rows):
                    value = source[min(row, length - 1) * stride]
                    for other in range(LANES):
                        target[row * LANES + other] = value
            else:
                for row in range(length):
                    target[row * LANES + lane] = source[row * stride]
        self.shared_rows[lane] = length
        self.is_blank = False

    cdef int run(self, const double* parameters, double* sums) except -1 nogil:
        cdef int lane
        cdef Py_ssize_t rows = 0
        self.run_lanes(parameters, sums, SHORT, False)
        for lane in range(LANES):
            rows += self.length[lane]
            if self.length[lane] > SHORT:
                self.run_long(lane, parameters, sums)
        return note_work(&self.work, (rows + LANES * self.k) * (self.tape.n_body + self.n_sums))

    cdef void accumulate(self, Py_ssize_t packs, bint fresh, double* sums) noexcept nogil:
        cdef double** outputs = self.interpreter.outputs
        cdef Py_ssize_t m = self.k + 1
        self.tape.machine.accumulate(
            outputs, m, outputs[m] if self.tape.n_outputs > m else NULL,
            outputs[m + 1] if self.tape.n_outputs > m + 1 else NULL, packs, fresh, sums,
        )

    cdef int run_interleaved(
        self, Py_ssize_t first, int n_lanes, const double* parameters, double* sums
    ) except -1 nogil:
        """A pass over problems that already lie one to a lane, whatever their length."""
        cdef int lane
        for lane in range(LANES):
            self.index[lane], self.stride[lane] = first + lane, self.problems.thinning
            self.length[lane] = rows_used(
                self.problems.series.spans[first + lane].length, self.problems.thinning
            ) if lane < n_lanes else 0
        return self.run_lanes(parameters, sums, PY_SSIZE_T_MAX, True)

    cdef int run_lanes(
        self, const double* parameters, double* sums, Py_ssize_t limit, bint in_place
    ) except -1 nogil:
        """Problems in the lanes, for those of up to `limit` rows."""
        cdef Py_ssize_t column, lane, packs, pack, row = 0, longest = 0, shortest = limit
        cdef const double* source
        cdef double[LANES] limits
        for lane in range(LANES):
            if 0 < self.length[lane] <= limit:
                longest = max(longest, self.length[lane])
                shortest = min(shortest, self.length[lane])
        if longest == 0:
            return 0
        memcpy(self.interpreter.parameters, parameters, 8 * LANES * self.tape.n_parameters)
        self.interpreter.run_setup()
        while row < longest:
            packs = min(self.tape.block, longest - row)
            for column in range(self.tape.n_columns):
                if not in_place:
                    self.interpreter.inputs[column] = self.tile + (column * SHORT + row) * LANES
                    continue
                source = column_of(&self.problems.series, column, self.index[0])
                source += row * self.stride[0]
                self.interpreter.inputs[column] = <double*>source
                if self.stride[0] > LANES and self.tape.reads[column]:
                    self.interpreter.inputs[column] = self.tile + column * SHORT * LANES
                    for pack in range(packs):
                        memcpy(
                            self.interpreter.inputs[column] + pack * LANES,
                            source + pack * self.stride[0], 8 * LANES,
                        )
            self.interpreter.run_body(packs)
            if shortest < row + packs:
                for lane in range(LANES):
                    limits[lane] = self.length[lane] - row
                self.tape.machine.mask(
                    self.interpreter.outputs, self.tape.n_outputs, limits,
                    max(0, shortest - row), packs,
                )
            self.accumulate(packs, row == 0, sums)
            row += packs
            if in_place:
                note_work(&self.work, packs * LANES * (self.tape.n_body + self.n_sums))
        return 0

    cdef void point_at(self, Py_ssize_t index, const double* parameters) noexcept nogil:
        cdef Py_ssize_t column
        for column in range(self.tape.n_columns):
            self.columns[column] = column_of(&self.problems.series, column, index)
        self.interpreter.broadcast(parameters, LANES)

    cdef int run_long(self, int lane, const double* parameters, double* sums) except -1 nogil:
        cdef Py_ssize_t chunk, entry, n_chunks = (self.length[lane] + CHUNK - 1) // CHUNK
        cdef LongPass job = LongPass(
            <void*>self, lane, parameters + lane, NULL, n_chunks, 1 + min(n_chunks // 16, 7)
        )
        cdef const double* part = self.chunk
        if self.workers > 1 and n_chunks >= 4:
            job.chunks = <double*>malloc(8 * n_chunks * self.n_sums)
        try:
            if job.chunks != NULL:
                run_tasks(sum_in_thread, &job, (n_chunks - 1) // job.share + 1, self.workers)
            else:
                self.point_at(self.index[lane], parameters + lane)
            for chunk in range(n_chunks):
                if job.chunks != NULL:
                    part = job.chunks + chunk * self.n_sums
                else:
                    self.sum_chunk(chunk, self.length[lane], self.stride[lane], self.chunk)
                for entry in range(self.n_sums):
                    sums[entry * LANES + lane] = part[entry] + (
                        sums[entry * LANES + lane] if chunk else 0.0
                    )
                if chunk:
                    note_work(&self.work, CHUNK * (self.tape.n_body + self.n_sums))
        finally:
            free(job.chunks)
        return 0

    cdef void sum_chunk(
        self, Py_ssize_t chunk, Py_ssize_t length, Py_ssize_t stride, double* sums
    ) noexcept nogil:
        cdef Py_ssize_t row = chunk * CHUNK, end = min(row + CHUNK, length)
        cdef Py_ssize_t count, packs, lane, entry
        cdef double[LANES] limits
        cdef const double* total
        while row < end:
            count = self.interpreter.run_rows(self.columns, row, end, stride)
            packs = (count + LANES - 1) // LANES
            if count % LANES:
                for lane in range(LANES):
                    limits[lane] = packs - (lane >= count % LANES)
                self.tape.machine.mask(
                    self.interpreter.outputs, self.tape.n_outputs, limits, packs - 1, packs
                )
            self.accumulate(packs, row == chunk * CHUNK, self.totals)
            row += count
        for entry in range(self.n_sums):
            total = self.totals + entry * LANES
            sums[entry] = (
                ((total[0] + total[4]) + (total[2] + total[6]))
                + ((total[1] + total[5]) + (total[3] + total[7]))
            )

    cdef int triangle(
        self, int lane, const double* parameters, const double* ridge, double* triangle
    ) except -1 nogil:
        """QR of one lane's sqrt(W) [J r], block by block. Held columns are left as zeros."""
        cdef Py_ssize_t m = self.k + 1, size = self.tape.block * LANES
        cdef Py_ssize_t column, row, count, first = 0
        cdef double** outputs = self.interpreter.outputs
        cdef double** block = <double**>malloc(m * (sizeof(double*) + 8 * size))
        if block == NULL:
            raise MemoryError
        memset(triangle, 0, 8 * m * m)
        self.point_at(self.index[lane], parameters + lane)
        try:
            while first < self.length[lane]:
                count = self.interpreter.run_rows(
                    self.columns, first, self.length[lane], self.stride[lane]
                )
                for column in range(m):
                    block[column] = <double*>(block + m) + column * size
                    if column < self.k and ridge[column * LANES + lane] == INFINITY:
                        memset(block[column], 0, 8 * count)
                    elif self.tape.n_outputs > m:
                        for row in range(count):
                            block[column][row] = outputs[column][row] * sqrt(outputs[m][row])
                    else:
                        memcpy(block[column], outputs[column], 8 * count)
                absorb(triangle, m, block, count)
                first += count
                note_work(&self.work, count * (self.tape.n_body + 4 * self.n_sums))
        finally:
            free(block)
        return 0

    cdef double energy(self, int lane) noexcept nogil:
        """The weighted sum of squares of one lane's response, which sets its rounding noise."""
        cdef Py_ssize_t row, n = self.length[lane]
        cdef double total = 0
        cdef double[15] sample
        if self.tape.n_outputs < self.k + 3:
            for row in range(n):
                total += self.square(lane, row)
            return total
        # A loss with a cost of its own may ignore a huge y, which must not then count as noise.
        for row in range(15):
            sample[row] = self.square(lane, (2 * row + 1) * n // 30)
        return n * select(sample, 15, 5)

    cdef inline double square(self, int lane, Py_ssize_t row) noexcept nogil:
        cdef const Series* series = &self.problems.series
        row *= self.stride[lane]
        cdef double value = column_of(series, self.response, self.index[lane])[row]
        if self.weight >= 0:
            value *= column_of(series, self.weight, self.index[lane])[row]
        return value * value


cdef int sum_in_thread(void* context, Py_ssize_t task) except -1 with gil:
    cdef LongPass* job = <LongPass*>context
    cdef Passes owner = <Passes>job.passes
    cdef Passes passes = Passes(owner.tape, owner.k, owner.response, owner.weight, 1)
    cdef Py_ssize_t chunk, lane = job.lane
    passes.problems = owner.problems
    with nogil:
        passes.point_at(owner.index[lane], job.parameters)
        for chunk in range(task * job.share, min((task + 1) * job.share, job.n_chunks)):
            passes.sum_chunk(
                chunk, owner.length[lane], owner.stride[lane], job.chunks + chunk * owner.n_sums
            )
            note_work(&passes.work, CHUNK * (owner.tape.n_body + owner.n_sums))
    return 0
