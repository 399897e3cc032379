"""The row-by-row work of a search for starts: small samples, and the points that set its scales."""

cimport numpy as cnp
from cpython.mem cimport PyMem_Free
from libc.math cimport fabs, pow, sqrt
from libc.stdint cimport int64_t
from libc.string cimport memcpy

from .arrays cimport allocate, floats_of, new_array
from .machine cimport Interpreter, Tape
from .order cimport median_of, select
from .rows cimport Rows, Span, column_of
from .sorting cimport sort_order

cnp.import_array()

cdef enum:
    WINDOW = 7  # the most neighbours that one sampled row stands for


cdef inline Py_ssize_t scattered(Py_ssize_t i, Py_ssize_t n, Py_ssize_t length) noexcept nogil:
    """A row in the i-th of n equal parts. Its place there is irregular, so that nothing aliases."""
    cdef Py_ssize_t first = i * length // n, size = (i + 1) * length // n - first
    cdef double place = 0.6180339887498949 * i * i
    return first + <Py_ssize_t>((place - <int64_t>place) * size)


cdef Py_ssize_t typical(
    const double* y, const int64_t* order, Py_ssize_t i, Py_ssize_t n, Py_ssize_t length
) noexcept nogil:
    """The row with the median y of those in the middle of the i-th of n equal parts."""
    cdef Py_ssize_t first = i * length // n, size = (i + 1) * length // n - first
    cdef Py_ssize_t j, width = min(<Py_ssize_t>WINDOW, (size - 1) | 1)
    cdef double[WINDOW] values
    first += (size - width) // 2
    if width == 1:
        return first
    for j in range(width):
        values[j] = y[order[first + j]]
    cdef double middle = select(values, width, width // 2)
    for j in range(width):
        if y[order[first + j]] == middle:
            return first + j
    return first


def sample_rows(Rows rows not None, Py_ssize_t size, Py_ssize_t response=-1):
    """At most `size` rows of each series, spread over its first column and sorted by it.

    With the column of a `response`, each is the median of its neighbours. Without, y plays no part.
    """
    cdef Py_ssize_t index, i, column, length, read, n, total = 0
    cdef Py_ssize_t n_columns = rows.series.n_columns
    if size < 1 or not -1 <= response < n_columns or n_columns == 0:
        raise ValueError("A sample needs a size, and columns to read.")
    cdef Py_ssize_t most = min(rows.longest, size * (WINDOW if response >= 0 else 1))
    cdef cnp.ndarray spans = new_array(cnp.NPY_INT64, rows.count, 2)
    cdef Span* span = <Span*>cnp.PyArray_DATA(spans)
    for index in range(rows.count):
        span[index] = Span(total, min(size, rows.series.spans[index].length))
        total += span[index].length
    cdef cnp.ndarray block = new_array(cnp.NPY_FLOAT64, n_columns, total)
    cdef double* target = <double*>cnp.PyArray_DATA(block)
    cdef double* keys = <double*>allocate(8 * 5 * (most + 1))
    cdef int64_t* places = <int64_t*>keys + most
    cdef int64_t* order = places + most
    cdef const double* source
    cdef bint is_sorted
    with nogil:
        for index in range(rows.count):
            length, n = rows.series.spans[index].length, span[index].length
            read, source, is_sorted = min(length, most), column_of(&rows.series, 0, index), True
            for i in range(read):
                order[i] = places[i] = i if read == length else scattered(i, read, length)
                keys[i] = source[places[i]]
                is_sorted &= i == 0 or keys[i - 1] <= keys[i]
            if not is_sorted:
                sort_order(keys, read, order, order + most)
                for i in range(read):
                    order[i] = places[order[i]]
            source = column_of(&rows.series, max(response, 0), index)
            for i in range(n):
                places[i] = order[i if n == read else typical(source, order, i, n, read)]
            for column in range(n_columns):
                source = column_of(&rows.series, column, index)
                for i in range(n):
                    target[column * total + span[index].first + i] = source[places[i]]
    PyMem_Free(keys)
    return rows_of(block, spans)


cdef Rows rows_of(cnp.ndarray block, cnp.ndarray spans):
    cdef Rows rows = Rows.__new__(Rows)
    # Iterating over an array ends in an exception, which takes longer than all the rest.
    columns = tuple([block[i] for i in range(len(block))])
    # The solver loads a shared column once for all the candidates of a single series.
    rows.hold(columns, (b"\1" if len(spans) == 1 else b"\0") * len(block), spans)
    return rows


def subset_rows(Rows rows not None, cnp.ndarray chances not None):
    """For each series, a subset for each column of the uniform (size, subsets) `chances`.

    Its i-th row comes from the i-th of `size` equal parts of the series.
    """
    if cnp.PyArray_NDIM(chances) != 2 or (rows.count and rows.shortest == 0):
        raise ValueError("Subsets need chances and rows.")
    cdef Py_ssize_t size = cnp.PyArray_DIM(chances, 0), number = cnp.PyArray_DIM(chances, 1)
    cdef Py_ssize_t index, i, column, length, row, count = rows.count * number
    cdef const double* uniform = floats_of(chances, size * number)
    cdef cnp.ndarray block = new_array(cnp.NPY_FLOAT64, rows.series.n_columns, count * size)
    cdef cnp.ndarray spans = new_array(cnp.NPY_INT64, count, 2)
    cdef double* target = <double*>cnp.PyArray_DATA(block)
    with nogil:
        for index in range(count):
            (<Span*>cnp.PyArray_DATA(spans))[index] = Span(index * size, size)
            length = rows.series.spans[index // number].length
            for i in range(size):
                row = <Py_ssize_t>(length * ((uniform[i * number + index % number] + i) / size))
                row = min(max(row, 0), length - 1)
                for column in range(rows.series.n_columns):
                    target[(column * count + index) * size + i] = column_of(
                        &rows.series, column, index // number
                    )[row]
    return rows_of(block, spans)


def without_spikes(Rows rows not None, y):
    """Each of the flat `y` held between its two nearest neighbours in the series."""
    cdef const double* values = floats_of(y, rows.total)
    cdef cnp.ndarray result = new_array(cnp.NPY_FLOAT64, rows.total)
    cdef double* out = <double*>cnp.PyArray_DATA(result)
    cdef Py_ssize_t index, i, n
    cdef double left, right
    with nogil:
        for index in range(rows.count):
            n = rows.series.spans[index].length
            for i in range(n):
                left = values[i - 1 if i else min(2, n - 1)]
                right = values[i + 1 if i < n - 1 else max(n - 3, 0)]
                out[i] = min(max(values[i], min(left, right)), max(left, right))
            values += n
            out += n
    return result


def without_extremes(Rows rows not None, y):
    """The flat `y` with the highest and the lowest few of each series held to the next."""
    cdef const double* values = floats_of(y, rows.total)
    cdef cnp.ndarray result = new_array(cnp.NPY_FLOAT64, rows.total)
    cdef double* out = <double*>cnp.PyArray_DATA(result)
    cdef Py_ssize_t index, i, n, cut
    cdef double low, high
    with nogil:
        for index in range(rows.count):
            n = rows.series.spans[index].length
            if n == 0:
                continue
            cut = min(1 + n // 200, (n - 1) // 2)
            high = select(<double*>memcpy(out, values, 8 * n), n, n - 1 - cut)
            low = select(out, n - cut, cut)
            for i in range(n):
                out[i] = min(max(values[i], low), high)
            values += n
            out += n
    return result


cdef Py_ssize_t notable(const double* cumulative, Py_ssize_t n, double fraction) noexcept nogil:
    cdef Py_ssize_t middle, low = 0, high = n - 1
    while low < high:
        middle = (low + high) // 2
        if cumulative[middle] < fraction * cumulative[n - 1]:
            low = middle + 1
        else:
            high = middle
    return low


cdef cnp.ndarray draw_anchors(Rows rows, Py_ssize_t response, signal, cnp.ndarray chances):
    """Pairs of points of each sorted series, some close together and some far apart.

    `chances` is (pairs, 3, candidates), uniform. Half of the first points fall where the flat
    `signal` is far from its median. The result is (2 * (pairs + 1) * (response + 1), count *
    candidates): each point's inputs and y, beginning with the least and the greatest of each.
    """
    if cnp.PyArray_NDIM(chances) != 3 or not 0 < response < rows.series.n_columns or (
        rows.count and rows.shortest == 0
    ):
        raise ValueError("Anchors need chances, a response and rows.")
    cdef Py_ssize_t pairs = cnp.PyArray_DIM(chances, 0), draws = cnp.PyArray_DIM(chances, 2)
    cdef Py_ssize_t width = response + 1, stride = rows.count * draws
    cdef const double* uniform = floats_of(chances, 3 * pairs * draws)
    cdef const double* values = floats_of(signal, rows.total)
    cdef cnp.ndarray result = new_array(cnp.NPY_FLOAT64, 2 * (pairs + 1) * width, stride)
    cdef double* cumulative = <double*>allocate(8 * (rows.longest + 1))
    cdef double* ends
    cdef double* out
    cdef const double* source
    cdef const double* chance
    cdef Py_ssize_t index, n, i, column, pair, draw, first, second, distance
    cdef double middle, total, low, high, blend, point, other
    with nogil:
        for index in range(rows.count):
            n = rows.series.spans[index].length
            ends = <double*>cnp.PyArray_DATA(result) + index * draws
            for column in range(width):
                source = column_of(&rows.series, column, index)
                low = high = source[0]
                for i in range(n):
                    low, high = min(low, source[i]), max(high, source[i])
                for draw in range(draws):
                    ends[column * stride + draw], ends[(width + column) * stride + draw] = low, high
            memcpy(cumulative, values, 8 * n)
            middle, total = median_of(cumulative, n), 0
            for i in range(n):
                total += (values[i] - middle) * (values[i] - middle)
                cumulative[i] = total
            values += n
            for pair in range(pairs):
                for draw in range(draws):
                    chance = uniform + 3 * pair * draws + draw
                    out = ends + 2 * (pair + 1) * width * stride + draw
                    if chance[0] < 0.5 or not total > 0:
                        first = <Py_ssize_t>(2 * fabs(chance[0]) * n) % n
                    else:
                        first = notable(cumulative, n, 2 * chance[0] - 1)
                    distance = <Py_ssize_t>pow(n, sqrt(fabs(chance[draws])))
                    second = first + distance
                    if first >= distance and (second >= n or draw % 2):
                        second = first - distance
                    elif second >= n:
                        second = 0 if 2 * first >= n else n - 1
                    blend = chance[2 * draws] - 0.5
                    i = min(max(first + (1 if blend > 0 else -1), 0), n - 1)
                    for column in range(width):
                        source = column_of(&rows.series, column, index)
                        point = source[first] + fabs(blend) * (source[i] - source[first])
                        other = source[second]
                        if column < response and (column or other == source[first]):
                            # Ranks say nothing of this distance, so it is a share of the range.
                            low, high = ends[column * stride], ends[(width + column) * stride]
                            other = low if point - low > high - point else high
                            if low == high:  # so that no rate is infinite
                                other = point + (point or 1)
                            other = point + (other - point) * min(1.0, 0.03 + 2.0 * distance / n)
                        out[column * stride], out[(width + column) * stride] = point, other
    PyMem_Free(cumulative)
    return result


def draw_candidates(
    Tape tape not None, Rows rows not None, Py_ssize_t response, signal,
    cnp.ndarray placing not None, cnp.ndarray own, cnp.ndarray common not None, settings,
):
    """The tape's outputs as (count * candidates, k), with a row of `settings` for each series.

    Its columns are the anchors that `placing` picks, then any (number, count * candidates) of the
    series' `own`, then the (number, candidates) that they have in `common`.
    """
    cdef cnp.ndarray anchors = draw_anchors(rows, response, signal, placing)
    cdef Py_ssize_t draws = cnp.PyArray_DIM(placing, 2), total = rows.count * draws
    cdef Py_ssize_t n_anchors = len(anchors), n_own = 0 if own is None else len(own)
    cdef Py_ssize_t index, column, i, row, first, done, k = tape.n_outputs
    cdef const double* points = <double*>cnp.PyArray_DATA(anchors)
    cdef const double* owned = floats_of(own, n_own * total) if n_own else NULL
    cdef const double* shared = floats_of(common, (tape.n_columns - n_anchors - n_own) * draws)
    cdef const double* values = floats_of(settings, rows.count * tape.n_parameters)
    cdef cnp.ndarray result = new_array(cnp.NPY_FLOAT64, total, k)
    cdef double* out = <double*>cnp.PyArray_DATA(result)
    cdef Interpreter interpreter = Interpreter.__new__(Interpreter, tape)
    cdef const double** columns = <const double**>allocate(tape.n_columns * sizeof(double*))
    with nogil:
        for index in range(rows.count):
            for column in range(tape.n_columns):
                i = column - n_anchors
                if i < 0:
                    columns[column] = points + column * total + index * draws
                elif i < n_own:
                    columns[column] = owned + i * total + index * draws
                else:
                    columns[column] = shared + (i - n_own) * draws
            interpreter.broadcast(values + index * tape.n_parameters, 1)
            first = 0
            while first < draws:
                done = interpreter.run_rows(columns, first, draws, 1)
                for i in range(k):
                    for row in range(done):
                        out[row * k + i] = interpreter.outputs[i][row]
                first += done
                out += done * k
    PyMem_Free(columns)
    return result
