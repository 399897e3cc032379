/* The vector machine, as a C table. Each instruction set exports one.
 *
 * The unit of data is a pack: MF_LANES doubles side by side, on every instruction set. The lanes
 * hold either different problems or consecutive rows of one problem; the machine does not know
 * which. No lane's result depends on another lane.
 */
#ifndef MOMFIT_MACHINE_H
#define MOMFIT_MACHINE_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { MF_LANES = 8 };

/* out[i] = operation(a[i], b[i], c[i]) for `packs` packs. `out` may be one of the operands. */
typedef void (*mf_kernel)(double *out, const double *a, const double *b, const double *c,
                          int64_t packs);

typedef struct {
    const char *name;
    int arity;
    /* Bit i of the index is set when operand i is uniform: one pack that serves every row. */
    mf_kernel variants[8];
} mf_operation;

typedef struct {
    mf_kernel kernel;
    int32_t out, a, b, c;
} mf_instruction;

/* The square of the relative rounding error of a fitted value. */
#define MF_ROUNDING 1e-31
/* Below this pivot, the normal equations give too poor a step. */
#define MF_CHOLESKY_PIVOT 1e-9

/* On a trial. A poor one is sound, but has gained under a quarter of its promise. */
enum { MF_SKIP, MF_REJECT, MF_POOR, MF_ACCEPT };

/* Damped Gauss-Newton on MF_LANES problems. Pointers are to a pack per entry. */
typedef struct {
    int64_t k;
    double *sums; /* A = J'WJ, then g = J'Wr, then the cost, as `accumulate` leaves them */
    double *kept; /* the same at theta, while the sums at the trial are judged */
    double *theta, *trial, *step;
    double *scaling; /* follows the diagonal of A */
    double *fixed;   /* infinite for a parameter that never moves, else zero */
    double *held;    /* the same for one that is not to move in this step */
    double *ridge, *work; /* as for `solve` */
    double *lower, *upper;
    int is_bounded; /* if not, those two are never read */
    double most_passes;
    unsigned settled; /* the lanes whose step ends within their tolerance */
    unsigned slow;    /* those whose steps grow or, near the end, shrink less than tenfold */
    unsigned pressed; /* those whose trial takes a parameter that is not fixed to a bound, or past */

    /* The machine only reads these. */
    double rows[MF_LANES];         /* zero in an idle lane */
    double response[MF_LANES];     /* the sum of squares of y, or zero if that is not yet known */
    double allowance[MF_LANES];    /* the square of the tolerance, over the number of rows */
    double digits[MF_LANES];       /* the square of a relative error that will do as well... */
    double leeway[MF_LANES];       /* ...within this many times the allowance */
    double least_left[MF_LANES];   /* the least that may remain after a step, over it, squared */
    double is_clipped[MF_LANES];   /* whether a bound has cut the trial's step short */
    double easing[MF_LANES];       /* the fall of the damping after a good step */
    double best_easing[MF_LANES];  /* the same after one that gained just what it promised */
    double share[MF_LANES];        /* of `gain`, that the trial should bring */

    double passes[MF_LANES], verdict[MF_LANES], damping[MF_LANES], had_full_rank[MF_LANES];
    double cost[MF_LANES];   /* at theta; infinite until the start has been accepted */
    double drop[MF_LANES];   /* of the cost, in this round */
    double energy[MF_LANES]; /* sum of A_ii theta_i^2, over the parameters that are not fixed */
    double gain[MF_LANES], pivot[MF_LANES]; /* of the step, as from `solve`; no gain at a start */
    double last_gain[MF_LANES];             /* of the step before, if that was accepted */
} mf_descents;

typedef struct {
    const char *name;
    const mf_operation *operations;
    int n_operations;

    /* Runs `code` over `packs` packs. Instructions name their operands by index into `slots`. */
    void (*run)(const mf_instruction *code, int64_t n_instructions, double *const *slots,
                int64_t packs);

    /* Zeroes pack `row` of each column, for first <= row < packs, in the lanes where
     * row >= limits[lane]. */
    void (*mask)(double *const *columns, int64_t n_columns, const double *limits, int64_t first,
                 int64_t packs);

    /* Adds sum(weight * column_i * column_j) to pack i(i+1)/2 + j of `sums`, for j <= i.
     * There are two columns or more. `weight` may be null. If `cost` is given too, its sum
     * replaces the last product. With `fresh`,
     * the sums begin at zero. Rows are added in order, so blocking does not change the result. */
    void (*accumulate)(double *const *columns, int64_t n_columns, const double *weight,
                       const double *cost, int64_t packs, int fresh, double *sums);

    /* Solves (A + diag(ridge)) step = g. An infinite ridge holds its parameter. `gain` is the
     * decrease of the quadratic model, and `pivot` the least pivot over its diagonal entry.
     * `work` holds k(k+5)/2 packs. */
    void (*solve)(int64_t k, const double *sums, const double *ridge, double *step, double *gain,
                  double *pivot, double *work);

    /* The next three return a set of lanes, with bit i for lane i. */

    /* Gives each trial its verdict, and eases the damping after a good one. Returns the lanes
     * whose trial is rejected or poor. */
    unsigned (*judge)(mf_descents *descents);

    /* In each lane that is not skipped: makes an accepted trial theta, solves with the ridge
     * damping * scaling + held, and makes theta + step the next trial. Returns those that are
     * settled, slow, pressed, ill-conditioned or out of passes. */
    unsigned (*advance)(mf_descents *descents);

    /* As `settled`, after the caller has changed a step. */
    unsigned (*find_settled)(const mf_descents *descents);

    /* The two middle values, equal for an odd number, of the `present` among n values that are
     * not NaN. The values are padded with NaN to a whole number of pairs of packs. */
    void (*middle_pair)(const double *values, int64_t n, int64_t present, double *pair);
} mf_machine;

/* Writes the machines that this processor runs, slowest first, and returns how many: at most 3. */
int mf_available_machines(const mf_machine **machines);

#ifdef __cplusplus
}
#endif

#endif
