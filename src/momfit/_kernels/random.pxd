# A counter-based stream (SplitMix64). Its seed comes from NumPy's Generator, and every series
# starts the stream afresh, so a result does not depend on its place in a batch.

from libc.stdint cimport uint64_t


cdef inline uint64_t skip_ahead(uint64_t state, uint64_t draws) noexcept nogil:
    return state + draws * 0x9E3779B97F4A7C15ULL


cdef inline uint64_t next_bits(uint64_t* state) noexcept nogil:
    state[0] = skip_ahead(state[0], 1)
    cdef uint64_t bits = state[0]
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9ULL
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBULL
    return bits ^ (bits >> 31)


cdef inline Py_ssize_t next_below(uint64_t* state, Py_ssize_t n) noexcept nogil:
    """A uniform integer from 0 to n - 1."""
    cdef uint64_t bits = next_bits(state)
    if n >> 24:
        return <Py_ssize_t>(bits % <uint64_t>n)
    return <Py_ssize_t>(((bits >> 24) * <uint64_t>n) >> 40)
