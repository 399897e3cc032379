"""The data of a batch: flat float64 columns, and a span of rows for each series.

A shared column, such as the one x of many curves, holds a single series' worth of rows.
"""

cimport cython
cimport numpy as cnp
from cpython.bytes cimport PyBytes_AsString, PyBytes_FromStringAndSize
from cpython.mem cimport PyMem_Free
from libc.math cimport INFINITY
from libc.stdint cimport uint8_t, uint64_t
from libc.string cimport memcpy

from .arrays cimport allocate, floats_of, integers_of, new_array
from .tasks cimport run_tasks

cnp.import_array()

from momfit._inputs.numbers import Private, private_empty

# A thread is worth starting for a piece of this many values.
cdef Py_ssize_t PIECE = 1 << 18


@cython.final
cdef class Rows:
    def __init__(self, tuple columns not None, bytes shared not None, cnp.ndarray spans not None):
        # Arrays unpickled from out-of-band buffers, as Dask sends them, may not be aligned.
        columns = tuple([realigned(column) for column in columns])
        self.hold(columns, shared, spans.astype("int64", order="C").reshape(-1, 2))

    cdef int hold(self, tuple columns, bytes shared, cnp.ndarray spans) except -1:
        cdef Py_ssize_t index, end = 0, n_columns = len(columns)
        cdef Span span
        if self.series.columns != NULL or len(shared) != n_columns:
            raise ValueError("Rows are made once, with one flag for each column.")
        self.columns, self.shared, self.spans = columns, shared, spans
        self.series.spans = <Span*>integers_of(spans, 0)
        self.series.shared = <uint8_t*>PyBytes_AsString(shared)
        self.series.columns = <const double**>allocate(n_columns * sizeof(double*))
        for index in range(cnp.PyArray_DIM(spans, 0)):
            span = self.series.spans[index]
            if span.first < 0 or span.length < 0 or (span.first | span.length) >> 60:
                raise ValueError("A span lies outside its columns.")
            end = max(end, span.first + span.length)
            self.shortest = min(self.shortest, span.length) if index else span.length
            self.longest = max(self.longest, span.length)
            self.total += span.length
        for index in range(n_columns):
            self.series.columns[index] = floats_of(
                columns[index], self.longest if self.series.shared[index] else end
            )
        self.series.n_columns = n_columns
        self.count = self.series.count = cnp.PyArray_DIM(spans, 0)
        cnp.PyArray_CLEARFLAGS(spans, cnp.NPY_ARRAY_WRITEABLE)
        return 0

    def __dealloc__(self):
        PyMem_Free(self.series.columns)

    def __reduce__(self):
        return Rows, (self.columns, self.shared, self.spans)

    def take(self, index):
        """The series at `index`, a slice or an integer array, without copying their rows."""
        return Rows(self.columns, self.shared, self.spans[index])

    cpdef Rows with_columns(self, tuple columns, bytes shared):
        """The same series in other columns."""
        cdef Rows rows = Rows.__new__(Rows)
        rows.hold(columns, shared, self.spans)
        return rows

    def copy(self, int workers=1):
        """Rows that own their columns."""
        cdef Sweep sweep
        cdef cnp.ndarray column, copy
        copies = []
        for column in self.columns:
            if is_private(column):
                copies.append(column)
                continue
            copy = new_array(cnp.NPY_FLOAT64, cnp.PyArray_SIZE(column))
            sweep.target = <double*>cnp.PyArray_DATA(copy)
            run_sweep(&sweep, copy_piece, column, workers)
            copies.append(copy)
        return self.with_columns(tuple(copies), self.shared)

    cpdef bint is_finite(self, int workers) except -1:
        cdef Sweep sweep
        sweep.is_finite = True
        for column in self.columns:
            run_sweep(&sweep, check_piece, column, workers)
        return sweep.is_finite


cpdef realigned(array):
    """The same array or None, unless it must be copied for the kernels to read it."""
    return array if array is None or array.flags.aligned else array.copy()


def rectangular(tuple columns not None, Py_ssize_t count, Py_ssize_t length):
    """`count` series of `length` rows, end to end. A column of only `length` values is shared."""
    cdef Rows rows = Rows.__new__(Rows)
    cdef cnp.ndarray spans = new_array(cnp.NPY_INT64, count, 2)
    cdef bytes shared = PyBytes_FromStringAndSize(NULL, len(columns))
    cdef char* flags = PyBytes_AsString(shared)
    cdef Py_ssize_t index
    for index in range(count):
        (<Span*>cnp.PyArray_DATA(spans))[index] = Span(index * length, length)
    for index in range(len(columns)):
        floats_of(columns[index], 0)
        flags[index] = count != 1 and cnp.PyArray_SIZE(<cnp.ndarray>columns[index]) == length
    rows.hold(columns, shared, spans)
    return rows


def end_to_end(columns, lengths, shared=None):
    """Series of the given lengths, one after another."""
    spans = lengths.repeat(2).reshape(-1, 2)
    spans[:, 0] = lengths.cumsum() - lengths
    return Rows(tuple(columns), shared or bytes(len(columns)), spans)


def ready_series(x, y):
    """x and y as one series if they can be used just as they are, finite and all. Else None."""
    if not (is_ready(x) and is_ready(y) and len(x) == len(y) <= PIECE):
        return None
    cdef Rows rows = Rows.__new__(Rows)
    cdef cnp.ndarray spans = new_array(cnp.NPY_INT64, 1, 2)
    (<Span*>cnp.PyArray_DATA(spans))[0] = Span(0, len(y))
    rows.hold((x, y), b"\0\0", spans)
    return rows if rows.is_finite(1) else None


def invert_sigma(cnp.ndarray sigma):
    """1/sigma, infinite where sigma is not a positive number, so that the row is refused."""
    cdef const double* values = floats_of(sigma, 0)
    cdef cnp.ndarray result = private_empty((<object>sigma).shape)
    cdef double* weights = floats_of(result, 0)
    cdef Py_ssize_t row
    for row in range(cnp.PyArray_SIZE(sigma)):
        weights[row] = INFINITY if values[row] <= 0 or values[row] == INFINITY else 1 / values[row]
    return result


cdef inline bint is_private(cnp.ndarray column) noexcept:
    return cnp.PyArray_BASE(column) != NULL and type(<object>cnp.PyArray_BASE(column)) is Private


cdef inline bint is_ready(value) noexcept:
    return (
        cnp.PyArray_CheckExact(value) and cnp.PyArray_NDIM(value) == 1
        and cnp.PyArray_TYPE(value) == cnp.NPY_FLOAT64 and cnp.PyArray_ISCARRAY_RO(value)
    )


cdef struct Sweep:
    const double* source
    double* target
    Py_ssize_t size
    bint is_finite


cdef int run_sweep(
    Sweep* sweep, int (*task)(void*, Py_ssize_t) except -1 nogil, cnp.ndarray column, int workers
) except -1:
    sweep.source = <double*>cnp.PyArray_DATA(column)
    sweep.size = cnp.PyArray_SIZE(column)
    if sweep.size <= PIECE:
        return task(sweep, 0)
    with nogil:
        return run_tasks(task, sweep, (sweep.size + PIECE - 1) // PIECE, workers)


cdef int copy_piece(void* context, Py_ssize_t piece) except -1 nogil:
    cdef Sweep* sweep = <Sweep*>context
    cdef Py_ssize_t first = piece * PIECE
    memcpy(sweep.target + first, sweep.source + first, 8 * min(PIECE, sweep.size - first))
    return 0


cdef int check_piece(void* context, Py_ssize_t piece) except -1 nogil:
    cdef Sweep* sweep = <Sweep*>context
    cdef Py_ssize_t row
    cdef double difference
    cdef uint64_t bits, found = 0
    # v - v is zero for finite values alone, and OR, unlike a sum, vectorises as written.
    for row in range(piece * PIECE, min((piece + 1) * PIECE, sweep.size)):
        difference = sweep.source[row] - sweep.source[row]
        memcpy(&bits, &difference, 8)
        found |= bits
    if found:
        sweep.is_finite = False
    return 0
