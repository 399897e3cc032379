// What every round of damped Gauss-Newton does in every lane: judge the trial, step, and see whether
// that is the end. Most rounds need nothing else. The rest are the caller's to deal with.
#pragma once

#include "cholesky.hpp"

namespace {

constexpr double skip = MF_SKIP, reject = MF_REJECT, poor = MF_POOR, accept = MF_ACCEPT;

MF_FLAT unsigned judge(mf_descents *descents) {
    mf_descents &d = *descents;
    const Pack cost = get(d.sums, packed_index(d.k, d.k)), drop = d.cost - cost;
    // A step that all but silences a parameter, other than by a bound, lands on a plateau with no
    // way back. Its diagonal entry may shrink this much faster than the cost.
    const Pack faded = only_where(Pack(d.is_clipped) == 0.0, 1e-5 * cost / d.cost);
    Pack trace = cost;
    Flags has_faded = everywhere(false);
    for (int64_t i = 0; i < d.k; ++i) {
        const Flags is_free = get(d.fixed, i) == 0.0;
        const Pack diagonal = get(d.sums, packed_index(i, i));
        trace = trace + only_where(is_free, diagonal);
        has_faded = has_faded | (is_free & (diagonal < faded * get(d.kept, packed_index(i, i))));
    }
    const Pack predicted = Pack(d.share) * d.gain, surplus = drop - predicted;
    const Flags is_sound = (trace < INFINITY) & ~has_faded, is_idle = Pack(d.rows) == 0.0;
    const Flags is_enough = drop >= 0.25 * predicted;
    const Flags is_good = is_sound & (surplus > -0.25 * predicted) & (predicted > 0.0);
    const Pack easing = select(abs(surplus) < 0.05 * predicted, d.best_easing, d.easing);
    put(d.damping, select(is_good, easing * d.damping, d.damping));
    put(d.passes, Pack(d.passes) + 1.0);
    const Pack verdict = select(is_sound, select(is_enough, accept, poor), reject);
    put(d.verdict, select(is_idle, skip, verdict));
    return lanes_of(~(is_idle | (is_sound & is_enough)));
}

// Where the step ends within the tolerance of where the steps lead.
template <class Size>
MF_INLINE Flags is_settled(Size k, const mf_descents &d) {
    // A long descent is less regular, so its end is harder to foresee.
    const Pack margin = select(Pack(d.passes) <= 10.0, 1.0, 0.01);
    const Pack gain = d.gain, allowed = margin * d.allowance * d.cost;
    // What remains after the step, over the step, squared.
    const Pack left = max(select(gain < 0.25 * Pack(d.last_gain), 4.0 * gain / d.last_gain, 4.0),
                          d.least_left);
    // Somewhat further away will do if every parameter has enough digits right.
    Flags has_digits = gain * left <= d.leeway * allowed;
    for (int64_t i = 0; i < k; ++i) {
        const Pack step = get(d.step, i), theta = get(d.theta, i);
        has_digits = has_digits & (left * (step * step) <= margin * d.digits * (theta * theta));
    }
    return (gain <= MF_ROUNDING * (Pack(d.energy) + d.response)) | (gain * left <= allowed) |
           has_digits;
}

MF_FLAT unsigned find_settled(const mf_descents *descents) {
    return lanes_of(is_settled(descents->k, *descents));
}

template <class Size>
MF_INLINE unsigned advance_packs(Size k, mf_descents &d) {
    const Flags accepts = Pack(d.verdict) == accept, skips = Pack(d.verdict) == skip;
    Pack energy = 0.0;
    for (int64_t i = 0; i < k; ++i) {
        const Pack diagonal = get(d.sums, packed_index(i, i));
        // Remembering a larger diagonal reins in a parameter whose effect is fading.
        const Pack memory = min(get(d.scaling, i) * 0.5, diagonal * 1e8);
        const Pack scaling = select(accepts, max(diagonal, memory), get(d.scaling, i));
        const Pack theta = select(accepts, get(d.trial, i), get(d.theta, i));
        put(d.ridge, i, select(get(d.held, i) == 0.0, d.damping * scaling, INFINITY));
        put(d.scaling, i, scaling);
        put(d.theta, i, theta);
        energy = energy + only_where(get(d.fixed, i) == 0.0, diagonal * theta * theta);
    }
    const auto [gain, pivot] = solve_packs(k, d.sums, d.ridge, d.step, d.work);
    for (int64_t i = 0; i < k; ++i)
        put(d.trial, i, select(skips, get(d.trial, i), get(d.theta, i) + get(d.step, i)));

    Flags is_pressed = everywhere(false);
    for (int64_t i = 0; i < k && d.is_bounded; ++i) {
        const Pack trial = get(d.trial, i);
        const Flags is_inside = (trial > get(d.lower, i)) & (trial < get(d.upper, i));
        is_pressed = is_pressed | (~is_inside & (get(d.fixed, i) == 0.0));
    }

    const Pack cost = select(accepts, get(d.sums, packed_index(k, k)), d.cost);
    const Pack last_gain = select(accepts, d.gain, d.last_gain);
    put(d.drop, d.cost - cost);
    put(d.cost, cost);
    put(d.energy, energy);
    put(d.last_gain, last_gain);
    put(d.gain, select(skips, d.gain, gain));
    put(d.pivot, select(skips, d.pivot, pivot));
    const Flags has_rank = ~skips & (pivot > 10.0 * Pack(d.damping) + MF_CHOLESKY_PIVOT);
    put(d.had_full_rank, select(has_rank, 1.0, d.had_full_rank));

    const Flags is_slow = (gain > 1e-2 * last_gain) & (last_gain > 0.0) &
                          ((gain * d.rows <= cost) | (gain >= last_gain));
    d.settled = lanes_of(is_settled(k, d));
    d.slow = lanes_of(is_slow);
    d.pressed = lanes_of(is_pressed);
    const Flags is_odd = ~(pivot > MF_CHOLESKY_PIVOT) | (Pack(d.passes) >= d.most_passes);
    return (d.settled | d.slow | d.pressed | lanes_of(is_odd)) & ~lanes_of(skips);
}

MF_FLAT unsigned advance(mf_descents *descents) {
    return with_size(descents->k, [&](auto k) { return advance_packs(k, *descents); });
}

}  // namespace
