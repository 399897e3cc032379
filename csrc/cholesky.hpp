// The k x k step, in every lane at once: A + diag(ridge) = L D L', then two substitutions.
// Without square roots or pivoting, rescaling a parameter changes nothing but the units.
#pragma once

#include <math.h>

#include "pack.hpp"
#include "sums.hpp"

namespace {

// Calls `visit` with k as an integral constant if it is small, so that loops over it unroll.
template <int64_t largest = 4, class Visit>
MF_INLINE auto with_size(int64_t k, Visit &&visit) {
    if constexpr (largest == 0)
        return visit(k);
    else if (k == largest)
        return visit(std::integral_constant<int64_t, largest>());
    else
        return with_size<largest - 1>(k, visit);
}

struct Solved {
    Pack gain, pivot;
};

template <class Size>
MF_INLINE Solved solve_packs(Size k, const double *__restrict sums, const double *__restrict ridge,
                             double *__restrict step, double *__restrict work) {
    const auto moves = [&](int64_t i) { return ~(get(ridge, i) == INFINITY); };
    double *lower = work;
    double *inverse = lower + packed_index(k, 0) * MF_LANES;
    double *row = inverse + k * MF_LANES;

    Pack least = 1.0, decrease = 0.0;
    for (int64_t i = 0; i < k; ++i) {
        const Pack diagonal = get(sums, packed_index(i, i)) + get(ridge, i);
        Pack remainder = diagonal, forward = only_where(moves(i), get(sums, packed_index(k, i)));
        for (int64_t j = 0; j < i; ++j) {
            Pack entry = only_where(moves(i) & moves(j), get(sums, packed_index(i, j)));
            for (int64_t m = 0; m < j; ++m)
                entry = fnma(get(row, m), get(lower, packed_index(j, m)), entry);
            put(row, j, entry);
            const Pack factor = entry * get(inverse, j);
            put(lower, packed_index(i, j), factor);
            remainder = fnma(factor, entry, remainder);
            forward = fnma(factor, get(step, j), forward);
        }
        // A column that is held, or that rounding cannot tell from earlier ones, takes no step.
        const Flags usable = remainder > fma(diagonal, 1e-15, 1e-290);
        const Pack reciprocal = only_where(usable, 1.0 / remainder);
        put(inverse, i, reciprocal);
        put(step, i, forward);
        decrease = fma(forward * reciprocal, forward, decrease);
        least = select(moves(i), min(least, only_where(usable, remainder / diagonal)), least);
    }
    for (int64_t i = k - 1; i >= 0; --i) {
        Pack value = get(step, i) * get(inverse, i);
        for (int64_t j = i + 1; j < k; ++j)
            value = fnma(get(lower, packed_index(j, i)), get(step, j), value);
        put(step, i, value);
        decrease = fma(only_where(moves(i), get(ridge, i)) * value, value, decrease);
    }
    return {decrease, least};
}

MF_FLAT void solve(int64_t size, const double *sums, const double *ridge, double *step,
                   double *gain, double *pivot, double *work) {
    with_size(size, [&](auto k) {
        const Solved solved = solve_packs(k, sums, ridge, step, work);
        put(gain, solved.gain);
        put(pivot, solved.pivot);
    });
}

}  // namespace
