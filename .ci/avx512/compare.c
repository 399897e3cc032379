/* Gives every entry of the AVX-512 and AVX2 tables the same input, and expects the same bits.
 * Both fuse the same products, and the tests hold AVX2 to NumPy and SciPy.
 */
#include <stddef.h>

#include "machine.h"

enum { PACKS = 43, SIZE = PACKS * MF_LANES, MOST = 16, ENTRIES = MOST * (MOST + 5) / 2 * MF_LANES };
/* The arrays with a value for each lane lie end to end, from `rows` on. */
enum { BY_LANE = (sizeof(mf_descents) - offsetof(mf_descents, rows)) / sizeof(double) };

/* There is no C library. These stand-ins differ enough to show which lanes were handed to which. */
#define UNARY(name) double name(double x) { return x * 0.5 + __COUNTER__; }
UNARY(acos) UNARY(acosh) UNARY(asin) UNARY(asinh) UNARY(atan) UNARY(atanh) UNARY(cbrt) UNARY(cos)
UNARY(cosh) UNARY(erf) UNARY(erfc) UNARY(expm1) UNARY(floor) UNARY(log) UNARY(log10) UNARY(log1p)
UNARY(log2) UNARY(sin) UNARY(sinh) UNARY(tan) UNARY(tanh)
double pow(double x, double y) { return x - 2 * y; }
double atan2(double y, double x) { return x - 3 * y; }

static void print(const char *text) {
    while (*text) __asm__ volatile("outb %0, $0xe9" : : "a"(*text++));
}

static void print_number(uint64_t number) {
    if (number > 9) print_number(number / 10);
    print((char[]){'0' + number % 10, 0});
}

typedef union { double value; uint64_t bits; } Number;

static uint64_t state, n_compared, n_different;

static uint64_t next_bits(void) {
    state = state * 6364136223846793005u + 1442695040888963407u;
    return state ^ state >> 29;
}

static uint64_t below(uint64_t n) { return (next_bits() >> 20) % n; }

/* Moderate numbers of either sign; then also edges, any bits and any sizes, as `wildness` rises. */
static double draw(int wildness) {
    static const double edges[] = {
        0, 5e-324, 1e-310, 0x1p-1022, 1e-200, 1e-17, 0.5, 0.625, 0.65, 1, 2, 2.2, 3, 22.5, 127.9,
        128, 699.9, 706.9, 708.5, 709.9, 745.3, 999999.5, 999999999.5, 0x1p53, 1e22, 1e99, 1e200,
        0x1.fffffffffffffp1023, __builtin_inf(), __builtin_nan(""),
    };
    const double sign = below(2) ? 1 : -1;
    if (wildness > 0 && below(8) == 0) return sign * edges[below(sizeof edges / sizeof *edges)];
    if (wildness > 1 && below(4) == 0) return (Number){.bits = next_bits()}.value;
    const uint64_t exponent = wildness > 1 ? 983 + below(80) : 1019 + below(8);
    return sign * (Number){.bits = exponent << 52 | next_bits() >> 12}.value;
}

static void fill(double *values, size_t n, int wildness) {
    while (n--) *values++ = draw(wildness);
}

/* All that a trial reads and writes, so that a stray store shows too. */
static struct Data {
    double columns[MOST + 2][SIZE + MF_LANES], arrays[12][ENTRIES];
    mf_descents descents;
    double lanes[6];
} data[2];

static void expect_same(const char *name, const double *first, size_t n) {
    const Number *a = (const Number *)first;
    const Number *b = (const Number *)((const char *)first + sizeof *data);
    const uint64_t before = n_different;
    for (n_compared += n; n--; ++a, ++b)
        n_different += a->bits != b->bits && (a->value == a->value || b->value == b->value);
    if (n_different > before) print(name), print(" differs\n");
}

/* Runs a statement on each machine with its own data, from the same random state. */
#define ON_BOTH(...)                                               \
    for (uint64_t side = 0, start = state; side < 2; ++side) {     \
        const mf_machine *machine = machines[1 + side];            \
        struct Data *own = &data[side];                            \
        state = start;                                             \
        __VA_ARGS__;                                               \
    }

static const mf_machine *machines[3];

static void try_operation(const mf_machine *machine, struct Data *own, int opcode, int trial) {
    const mf_operation *operation = &machine->operations[opcode];
    double *slots[] = {own->columns[0], own->columns[1], own->columns[2], own->columns[3]};
    for (int i = 0; i < operation->arity; ++i) fill(slots[i], SIZE, trial % 3);
    for (int row = 0; row < SIZE && trial % 5 == 0; ++row)
        slots[0][row] = __builtin_fabs(slots[0][row]);
    const mf_instruction code = {
        operation->variants[trial % (1 << operation->arity)], below(4), 0, 1, 2,
    };
    machine->run(&code, 1, slots, PACKS - below(4));
}

static void try_sums(const mf_machine *machine, struct Data *own, int64_t k, int trial) {
    double *columns[MOST + 2], limits[MF_LANES];
    const int64_t packs = 1 + below(PACKS);
    for (int64_t i = 0; i < k + 3; ++i)
        fill(columns[i] = own->columns[i], packs * MF_LANES, trial % 7 == 0);
    for (int lane = 0; lane < MF_LANES; ++lane) limits[lane] = below(2 * packs + 1) - 1.0;
    machine->mask(columns, k + 3, limits, below(packs), packs);
    machine->accumulate(columns, k + 1, trial % 3 ? columns[k + 1] : NULL,
                        trial % 3 == 2 ? columns[k + 2] : NULL, packs, trial % 4, own->arrays[0]);
}

static void try_round(const mf_machine *machine, struct Data *own, int64_t k, int trial) {
    double(*a)[ENTRIES] = own->arrays;
    mf_descents *d = &own->descents;
    d->k = k, d->sums = a[0], d->kept = a[1], d->theta = a[2], d->trial = a[3], d->step = a[4];
    d->scaling = a[5], d->fixed = a[6], d->held = a[7], d->ridge = a[8], d->work = a[9];
    d->lower = a[10], d->upper = a[11], d->is_bounded = trial % 2, d->most_passes = 9;
    for (int at = 0; at < k * MF_LANES; ++at) a[10][at] = draw(0) - 20, a[11][at] = draw(0) + 20;
    double *by_lane = (double *)((char *)d + offsetof(mf_descents, rows));
    fill(d->kept, (k + 1) * (k + 2) / 2 * MF_LANES, 1);
    for (int i = 2; i < 6; ++i) fill(a[i], k * MF_LANES, trial % 2);
    for (int i = 6; i < 9; ++i)
        for (int at = 0; at < k * MF_LANES; ++at) a[i][at] = below(6) ? 0 : __builtin_inf();
    for (int at = 0; at < BY_LANE; ++at) by_lane[at] = below(9) ? __builtin_fabs(draw(0)) : 0;
    for (int lane = 0; lane < MF_LANES; ++lane) d->cost[lane] *= 1e4;
    if (trial % 5 < 2) machine->solve(k, d->sums, d->ridge, d->step, d->gain, d->pivot, d->work);
    own->lanes[0] = machine->find_settled(d);
    own->lanes[1] = machine->judge(d);
    own->lanes[2] = machine->advance(d);
    own->lanes[3] = d->settled, own->lanes[4] = d->slow, own->lanes[5] = d->pressed;
}

static void try_ranks(const mf_machine *machine, struct Data *own, int64_t n) {
    double *values = own->columns[0];
    int64_t present = 0;
    for (int i = 0; i < n + 2 * MF_LANES; ++i) {
        /* Adding zero leaves no -0, which would tie with 0. */
        values[i] = i >= n ? __builtin_nan("") : below(3) ? draw(1) + 0.0 : below(3);
        present += values[i] == values[i];
    }
    machine->middle_pair(values, n, present, own->columns[1]);
}

void compare_machines(void) {
    if (mf_available_machines(machines) != 3) return print("AVX-512 was not detected\n");
    for (int opcode = 0; opcode < machines[1]->n_operations; ++opcode)
        for (int trial = 0; trial < 120; ++trial) {
            ON_BOTH(try_operation(machine, own, opcode, trial))
            expect_same(machines[1]->operations[opcode].name, *data->columns, 4 * (SIZE + MF_LANES));
        }
    for (int64_t k = 1; k < MOST; ++k)
        for (int trial = 0; trial < 30; ++trial) {
            ON_BOTH(try_sums(machine, own, k, trial), try_round(machine, own, k, trial))
            expect_same("mask", *data->columns, (MOST + 2) * (SIZE + MF_LANES));
            expect_same("a sum or a step", *data->arrays, 12 * ENTRIES);
            expect_same("the state of a lane", data->descents.rows, BY_LANE);
            expect_same("a set of lanes", data->lanes, 6);
        }
    for (int trial = 0; trial < 1300; ++trial) {
        ON_BOTH(try_ranks(machine, own, trial % 65))
        expect_same("middle_pair", data->columns[1], 2);
    }
    print(machines[2]->name), print(" against "), print(machines[1]->name), print(": ");
    print_number(n_different), print(" of "), print_number(n_compared), print(" values differ\n");
}
