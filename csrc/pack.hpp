// Arithmetic on whole packs. Their vectors go through each step side by side, so that code with a
// long chain of dependent steps keeps the processor busy.
#pragma once

#include "vector.hpp"

namespace {

struct Flags {
    Mask parts[vectors_per_pack];
};

struct Pack {
    Vector parts[vectors_per_pack];
    Pack() = default;
    MF_INLINE Pack(double value) {
        unrolled<vectors_per_pack>([&](auto part) { parts[part] = Vector(value); });
    }
    MF_INLINE Pack(const double *lanes) {
        unrolled<vectors_per_pack>([&](auto part) { parts[part] = load(lanes + part * width); });
    }
};

MF_INLINE Pack get(const double *packs, int64_t index) { return packs + index * MF_LANES; }

MF_INLINE void put(double *packs, int64_t index, Pack value) {
    unrolled<vectors_per_pack>(
        [&](auto part) { store(packs + index * MF_LANES + part * width, value.parts[part]); });
}

MF_INLINE void put(double *lanes, Pack value) { put(lanes, 0, value); }

// Bit i is lane i.
MF_INLINE unsigned lanes_of(Flags flags) {
    unsigned lanes = 0;
    unrolled<vectors_per_pack>([&](auto i) { lanes |= flags.parts[i].mask() << i * width; });
    return lanes;
}

#define MF_BY_PART(Result, signature, value)                                   \
    MF_INLINE Result signature {                                               \
        Result result;                                                         \
        unrolled<vectors_per_pack>([&](auto i) { result.parts[i] = (value); }); \
        return result;                                                         \
    }
#define MF_OPERATOR(Result, Operand, symbol) \
    MF_BY_PART(Result, operator symbol(Operand a, Operand b), a.parts[i] symbol b.parts[i])

MF_OPERATOR(Pack, Pack, +)
MF_OPERATOR(Pack, Pack, -)
MF_OPERATOR(Pack, Pack, *)
MF_OPERATOR(Pack, Pack, /)
MF_OPERATOR(Flags, Pack, <)
MF_OPERATOR(Flags, Pack, <=)
MF_OPERATOR(Flags, Pack, >)
MF_OPERATOR(Flags, Pack, >=)
MF_OPERATOR(Flags, Pack, ==)
MF_OPERATOR(Flags, Flags, &)
MF_OPERATOR(Flags, Flags, |)
MF_BY_PART(Flags, operator~(Flags a), ~a.parts[i])
MF_BY_PART(Flags, everywhere(bool value), Mask(value))
MF_BY_PART(Pack, abs(Pack a), xsimd::abs(a.parts[i]))
MF_BY_PART(Pack, min(Pack a, Pack b), xsimd::min(a.parts[i], b.parts[i]))
MF_BY_PART(Pack, max(Pack a, Pack b), xsimd::max(a.parts[i], b.parts[i]))
MF_BY_PART(Pack, fma(Pack a, Pack b, Pack c), xsimd::fma(a.parts[i], b.parts[i], c.parts[i]))
MF_BY_PART(Pack, fnma(Pack a, Pack b, Pack c), xsimd::fnma(a.parts[i], b.parts[i], c.parts[i]))
MF_BY_PART(Pack, only_where(Flags flags, Pack a), only_where(flags.parts[i], a.parts[i]))
MF_BY_PART(Pack, select(Flags flags, Pack a, Pack b),
           xsimd::select(flags.parts[i], a.parts[i], b.parts[i]))

}  // namespace
