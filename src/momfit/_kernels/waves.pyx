"""Frequencies worth trying, from the periodogram. Chance alone would seldom hit one."""

cimport numpy as cnp
from libc.math cimport INFINITY, M_PI, NAN, rint
from libc.string cimport memset

from .arrays cimport data_of, floats_of, new_array
from .rows cimport Rows, column_of

cnp.import_array()

import numpy as np

cdef enum:
    PEAKS = 8
    OVERSAMPLING = 4


cdef cnp.ndarray on_grid(
    const double* x, const double* y, Py_ssize_t n, double low, double span, Py_ssize_t cells
):
    """The sums of y in cells along x, padded with zeros, less the trend that would leak into every
    low frequency."""
    cdef cnp.ndarray grid = new_array(cnp.NPY_FLOAT64, OVERSAMPLING * cells)
    cdef double* sums = <double*>memset(cnp.PyArray_DATA(grid), 0, 8 * OVERSAMPLING * cells)
    cdef double place, middle = 0, level = 0, products = 0, squares = 0
    cdef Py_ssize_t i
    for i in range(n):
        middle += (x[i] - low) / span / n
        level += y[i] / n
    for i in range(n):
        place = (x[i] - low) / span - middle
        products += place * (y[i] - level)
        squares += place * place
    for i in range(n):
        place = (x[i] - low) / span
        if 0 <= place <= 1:
            sums[<Py_ssize_t>rint(place * (cells - 1))] += (
                y[i] - level - (place - middle) * products / squares
            )
    return grid


cdef int find_strongest(const double* x, const double* y, Py_ssize_t n, double* peaks) except -1:
    """The angular frequencies of the highest peaks. Any that are lacking are the lowest one."""
    cdef Py_ssize_t i, rank, cells = 4 << (<object>n).bit_length()
    cdef cnp.ndarray ordered = new_array(cnp.NPY_FLOAT64, n)
    cdef double* places = <double*>cnp.PyArray_DATA(ordered)
    for i in range(n):
        places[i] = x[i]
    ordered.sort()
    cdef double gap = INFINITY, span = places[n - 1] - places[0] if n else NAN
    for i in range(1, n):
        if places[i] - places[i - 1] > 1e-9 * span:
            gap = min(gap, places[i] - places[i - 1])
    spectrum = np.fft.rfft(on_grid(x, y, n, places[0] if n else 0, span, cells))
    cdef const double* parts = <double*>data_of(spectrum, cnp.NPY_COMPLEX128, 2 * cells)
    cdef double cycles = (cells - 1.0) / (OVERSAMPLING * cells), before = 0, power = 0, after
    cdef double[PEAKS] powers
    for rank in range(PEAKS):
        powers[rank], peaks[rank] = 0, 2 * M_PI * cycles / span
    for i in range(2 * OVERSAMPLING * n + 2):
        after = parts[2 * i] * parts[2 * i] + parts[2 * i + 1] * parts[2 * i + 1]
        # On an even grid, a frequency above half the sampling rate is an alias of a lower one.
        if i > 1 and before <= power > after and 2 * (i - 1) * cycles * gap <= span:
            rank = PEAKS
            while rank and power > powers[rank - 1]:
                rank -= 1
                if rank + 1 < PEAKS:
                    powers[rank + 1], peaks[rank + 1] = powers[rank], peaks[rank]
                powers[rank], peaks[rank] = power, 2 * M_PI * (i - 1) * cycles / span
        before, power = power, after
    return 0


def draw_frequencies(Rows rows not None, Py_ssize_t variable, signal, cnp.ndarray chances not None):
    """Angular frequencies of the flat `signal` as (parts, count * draws), the stronger more often.

    `chances` is (parts, draws), uniform.
    """
    if cnp.PyArray_NDIM(chances) != 2 or not 0 <= variable < rows.series.n_columns:
        raise ValueError("Frequencies need chances, and a column to run along.")
    cdef Py_ssize_t n_parts = cnp.PyArray_DIM(chances, 0), draws = cnp.PyArray_DIM(chances, 1)
    cdef const double* uniform = floats_of(chances, n_parts * draws)
    cdef const double* values = floats_of(signal, rows.total)
    cdef cnp.ndarray result = new_array(cnp.NPY_FLOAT64, n_parts, rows.count * draws)
    cdef double* out = <double*>cnp.PyArray_DATA(result)
    cdef Py_ssize_t index, n, part, draw, rank
    cdef double[PEAKS] peaks
    cdef double chance
    for index in range(rows.count):
        n = rows.series.spans[index].length
        find_strongest(column_of(&rows.series, variable, index), values, n, peaks)
        values += n
        for part in range(n_parts):
            for draw in range(draws):
                chance = uniform[part * draws + draw]
                rank = <Py_ssize_t>(chance * chance * chance * <int>PEAKS) if 0 < chance < 1 else 0
                out[(part * rows.count + index) * draws + draw] = peaks[rank]
    return result
