from libc.stdint cimport int32_t, int64_t, uint8_t


cdef extern from "machine.h" nogil:
    enum:
        LANES "MF_LANES"
        SKIP "MF_SKIP"
        REJECT "MF_REJECT"
        POOR "MF_POOR"
        ACCEPT "MF_ACCEPT"

    const double ROUNDING "MF_ROUNDING"
    const double CHOLESKY_PIVOT "MF_CHOLESKY_PIVOT"

    ctypedef void (*mf_kernel)(double*, const double*, const double*, const double*, int64_t)

    ctypedef struct mf_operation:
        const char* name
        int arity
        mf_kernel variants[8]

    ctypedef struct mf_instruction:
        mf_kernel kernel
        int32_t out, a, b, c

    ctypedef struct mf_descents:
        int64_t k
        double* sums
        double* kept
        double* theta
        double* trial
        double* step
        double* scaling
        double* fixed
        double* held
        double* ridge
        double* work
        double* lower
        double* upper
        bint is_bounded
        double most_passes
        unsigned settled, slow, pressed
        double[LANES] rows, response, allowance, digits, leeway, least_left, is_clipped
        double[LANES] easing, best_easing, share, passes, verdict, damping, had_full_rank
        double[LANES] cost, drop, energy, gain, pivot, last_gain

    ctypedef struct mf_machine:
        const char* name
        const mf_operation* operations
        int n_operations
        void (*run)(const mf_instruction*, int64_t, double**, int64_t) noexcept nogil
        void (*mask)(double**, int64_t, const double*, int64_t, int64_t) noexcept nogil
        void (*accumulate)(
            double**, int64_t, const double*, const double*, int64_t, int, double*
        ) noexcept nogil
        void (*solve)(
            int64_t, const double*, const double*, double*, double*, double*, double*
        ) noexcept nogil
        unsigned (*judge)(mf_descents*) noexcept nogil
        unsigned (*advance)(mf_descents*) noexcept nogil
        unsigned (*find_settled)(const mf_descents*) noexcept nogil
        void (*middle_pair)(const double*, int64_t, int64_t, double*) noexcept nogil

    int mf_available_machines(const mf_machine** machines)


cdef const mf_machine* chosen_machine() noexcept


cdef class Tape:
    cdef readonly object program
    cdef readonly Py_ssize_t n_parameters, n_columns, n_outputs
    cdef const mf_machine* machine
    cdef Py_ssize_t n_constants, n_uniforms, n_registers, n_setup, n_body
    cdef Py_ssize_t block  # packs that a register holds
    cdef double* constants
    cdef mf_instruction* code  # the setup, then the body
    cdef int32_t* outputs
    cdef uint8_t* reads  # per column

    cdef int assemble(self, mf_instruction* target, instruction, dict opcodes, bint body) except -1


cdef class Interpreter:
    cdef Tape tape
    cdef void* memory
    cdef double** slots
    cdef double** inputs  # the slots of the columns
    cdef double** outputs
    cdef double* parameters  # a pack each
    cdef double* staging

    cdef void broadcast(self, const double* values, Py_ssize_t stride) noexcept nogil
    cdef void run_setup(self) noexcept nogil
    cdef void run_body(self, Py_ssize_t packs) noexcept nogil
    cdef Py_ssize_t run_rows(
        self, const double** columns, Py_ssize_t first, Py_ssize_t end, Py_ssize_t stride
    ) noexcept nogil
