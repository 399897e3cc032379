// The instruction set of the tape: one function of vectors per operation, and its loops.
#pragma once

#include <type_traits>
#include <utility>

#include "elementary.hpp"

namespace {

template <bool uniform>
struct Operand {
    const double *rows;
    MF_INLINE explicit Operand(const double *data) : rows(data) {}
    MF_INLINE Vector at(int64_t pack, int part) const {
        return load(rows + pack * MF_LANES + part * width);
    }
};

template <>
struct Operand<true> {
    Vector parts[vectors_per_pack];
    MF_INLINE explicit Operand(const double *data) {
        for (int part = 0; part < vectors_per_pack; ++part) parts[part] = load(data + part * width);
    }
    MF_INLINE Vector at(int64_t, int part) const { return parts[part]; }
};

template <auto function>
constexpr int arity_of = std::is_invocable_v<decltype(function), Vector>           ? 1
                         : std::is_invocable_v<decltype(function), Vector, Vector> ? 2
                                                                                   : 3;

template <auto function, int uniforms>
MF_FLAT void kernel(double *out, const double *a, const double *b, const double *c, int64_t packs) {
    const Operand<(uniforms & 1) != 0> first(a);
    [[maybe_unused]] const Operand<(uniforms & 2) != 0> second(b);
    [[maybe_unused]] const Operand<(uniforms & 4) != 0> third(c);
    for (int64_t pack = 0; pack < packs; ++pack)
        unrolled<vectors_per_pack>([&](auto part) {
            double *to = out + pack * MF_LANES + part * width;
            if constexpr (arity_of<function> == 1)
                store(to, function(first.at(pack, part)));
            else if constexpr (arity_of<function> == 2)
                store(to, function(first.at(pack, part), second.at(pack, part)));
            else
                store(to,
                      function(first.at(pack, part), second.at(pack, part), third.at(pack, part)));
        });
}

// exp(a), exp(a*b) and pow(a, b, c) = exp(b*c), by their number of operands, four vectors at a time.
template <int arity, int uniforms>
MF_FLAT void exponential_kernel(double *out, const double *a, const double *b, const double *c,
                                int64_t packs) {
    const Operand<(uniforms & 1) != 0> first(a);
    [[maybe_unused]] const Operand<(uniforms & 2) != 0> second(b);
    [[maybe_unused]] const Operand<(uniforms & 4) != 0> third(c);
    const auto argument = [&](int64_t pack, int part) {
        if constexpr (arity == 1) return first.at(pack, part);
        if constexpr (arity == 2) return first.at(pack, part) * second.at(pack, part);
        if constexpr (arity == 3) return second.at(pack, part) * third.at(pack, part);
    };
    const auto run_packs = [&](int64_t pack, auto n_packs) {
        constexpr int count = n_packs * vectors_per_pack;
        Vector x[count], value[count];
        Mask ordinary(true);
        unrolled<count>([&](auto i) {
            const int64_t own = pack + i / vectors_per_pack;
            x[i] = argument(own, i % vectors_per_pack);
            ordinary = ordinary & within(x[i], arity == 3 ? largest_log_of_power : moderate);
            if constexpr (arity == 3)
                ordinary = ordinary & (first.at(own, i % vectors_per_pack) > Vector(0.0));
        });
        if (xsimd::all(ordinary)) {
            exp_of_moderate<count>(x, value);
            return unrolled<count>(
                [&](auto i) { store(out + pack * MF_LANES + i * width, value[i]); });
        }
        for (int64_t own = pack; own < pack + n_packs; ++own)
            unrolled<vectors_per_pack>([&](auto part) {
                const Vector product = argument(own, part);
                store(out + own * MF_LANES + part * width,
                      arity == 3 ? power_of_any(first.at(own, part), second.at(own, part), product)
                                 : exp_of_any(product));
            });
    };
    constexpr std::integral_constant<int, 4 / vectors_per_pack> together;
    int64_t pack = 0;
    for (; pack + together <= packs; pack += together) run_packs(pack, together);
    for (; pack < packs; ++pack) run_packs(pack, std::integral_constant<int, 1>());
}

template <int arity, int... uniforms>
constexpr mf_operation exponential(const char *name, std::integer_sequence<int, uniforms...>) {
    return {name, arity, {exponential_kernel<arity, uniforms>...}};
}

template <auto function, int... uniforms>
constexpr mf_operation with_variants(const char *name, std::integer_sequence<int, uniforms...>) {
    return {name, arity_of<function>, {kernel<function, uniforms>...}};
}

template <auto function>
constexpr mf_operation operation(const char *name) {
    return with_variants<function>(name,
                                   std::make_integer_sequence<int, 1 << arity_of<function>>());
}

namespace op {

using V = Vector;

MF_INLINE V truth(Mask mask) { return xsimd::select(mask, V(1.0), V(0.0)); }

template <double (*function)(double)>
MF_INLINE V libm(V x) {
    return from_libm(x, Mask(true), function, x);
}

MF_INLINE V copy(V x) { return x; }
MF_INLINE V neg(V x) { return from_bits(bits_of(x) ^ bits_of(V(-0.0))); }
MF_INLINE V abs(V x) { return xsimd::abs(x); }
MF_INLINE V sign(V x) { return xsimd::select(is_nan(x), x, truth(x > V(0.0)) - truth(x < V(0.0))); }
MF_INLINE V floor(V x) { return guarded(xsimd::floor(x), within(x, 1e9), ::floor, x); }
MF_INLINE V sqrt(V x) { return xsimd::sqrt(x); }

MF_INLINE V add(V a, V b) { return a + b; }
MF_INLINE V sub(V a, V b) { return a - b; }
MF_INLINE V mul(V a, V b) { return a * b; }
MF_INLINE V div(V a, V b) { return a / b; }
MF_INLINE V fma(V a, V b, V c) { return xsimd::fma(a, b, c); }
MF_INLINE V fms(V a, V b, V c) { return xsimd::fms(a, b, c); }
MF_INLINE V fnma(V a, V b, V c) { return xsimd::fnma(a, b, c); }
MF_INLINE V divadd(V a, V b, V c) { return a / (b + c); }

// Products of the chain rule. Where the model is finite, 0 * inf means that a row has no say.
MF_INLINE V chain(V a, V b) {
    const V product = a * b;
    return only_where(product == product, product);
}
MF_INLINE V chain3(V a, V b, V c) { return chain(a * b, c); }

MF_INLINE V expm1(V x) { return guarded(xsimd::expm1(x), within(x, 700), ::expm1, x); }
MF_INLINE V log(V x) { return guarded(xsimd::log(x), is_positive_normal(x), ::log, x); }
MF_INLINE V log2(V x) { return guarded(xsimd::log2(x), is_positive_normal(x), ::log2, x); }
MF_INLINE V log10(V x) { return guarded(xsimd::log10(x), is_positive_normal(x), ::log10, x); }
MF_INLINE V log1p(V x) {
    return guarded(xsimd::log1p(x), is_positive_normal(x + 1.0), ::log1p, x);
}

MF_INLINE V sin(V x) { return guarded(shifted_sine(x, 0), within(x, largest_angle), ::sin, x); }
MF_INLINE V cos(V x) { return guarded(shifted_sine(x, 1), within(x, largest_angle), ::cos, x); }
MF_INLINE V tan(V x) {
    return guarded(shifted_sine(x, 0) / shifted_sine(x, 1), within(x, largest_angle), ::tan, x);
}
MF_INLINE V arctan(V x) { return guarded(xsimd::atan(x), within(x, 1e100), ::atan, x); }
MF_INLINE V arctan2(V y, V x) { return lane_by_lane(::atan2, y, x, Mask(true), x); }

MF_INLINE V sinh(V x) { return guarded(xsimd::sinh(x), within(x, 700), ::sinh, x); }
MF_INLINE V cosh(V x) { return guarded(xsimd::cosh(x), within(x, 700), ::cosh, x); }
MF_INLINE V tanh(V x) { return guarded(xsimd::tanh(x), within(x, 1e100), ::tanh, x); }
MF_INLINE V erf(V x) { return guarded(xsimd::erf(x), within(x, 1e10), ::erf, x); }

// As in NumPy, a NaN on either side wins.
MF_INLINE V minimum(V a, V b) { return xsimd::select((a < b) | is_nan(a), a, b); }
MF_INLINE V maximum(V a, V b) { return xsimd::select((a > b) | is_nan(a), a, b); }
MF_INLINE V lt(V a, V b) { return truth(a < b); }
MF_INLINE V le(V a, V b) { return truth(a <= b); }
MF_INLINE V eq(V a, V b) { return truth(a == b); }
MF_INLINE V ne(V a, V b) { return truth(~(a == b)); }
MF_INLINE V where(V condition, V a, V b) { return xsimd::select(condition == V(0.0), b, a); }

}  // namespace op

#define MF_OPERATION(name) operation<op::name>(#name)

constexpr mf_operation operations[] = {
    MF_OPERATION(copy),    MF_OPERATION(neg),     MF_OPERATION(abs),     MF_OPERATION(sign),
    MF_OPERATION(floor),   MF_OPERATION(sqrt),    MF_OPERATION(add),     MF_OPERATION(sub),
    MF_OPERATION(mul),     MF_OPERATION(div),     MF_OPERATION(fma),     MF_OPERATION(fms),
    MF_OPERATION(fnma),    MF_OPERATION(divadd),  MF_OPERATION(chain),   MF_OPERATION(chain3),
    MF_OPERATION(expm1),   MF_OPERATION(log),     MF_OPERATION(log2),    MF_OPERATION(log10),
    MF_OPERATION(log1p),   MF_OPERATION(sin),     MF_OPERATION(cos),     MF_OPERATION(tan),
    MF_OPERATION(arctan),  MF_OPERATION(arctan2), MF_OPERATION(sinh),    MF_OPERATION(cosh),
    MF_OPERATION(tanh),    MF_OPERATION(erf),     MF_OPERATION(minimum), MF_OPERATION(maximum),
    MF_OPERATION(lt),      MF_OPERATION(le),      MF_OPERATION(eq),      MF_OPERATION(ne),
    MF_OPERATION(where),
    exponential<1>("exp", std::make_integer_sequence<int, 2>()),
    exponential<2>("expmul", std::make_integer_sequence<int, 4>()),
    exponential<3>("pow", std::make_integer_sequence<int, 8>()),
    // These are rare in models, so they are not vectorised.
    operation<op::libm<::cbrt>>("cbrt"),
    operation<op::libm<::asin>>("arcsin"),
    operation<op::libm<::acos>>("arccos"),
    operation<op::libm<::asinh>>("arcsinh"),
    operation<op::libm<::acosh>>("arccosh"),
    operation<op::libm<::atanh>>("arctanh"),
    operation<op::libm<::erfc>>("erfc"),
};

void run(const mf_instruction *code, int64_t n_instructions, double *const *slots, int64_t packs) {
    for (const mf_instruction *end = code + n_instructions; code != end; ++code)
        code->kernel(slots[code->out], slots[code->a], slots[code->b], slots[code->c], packs);
}

}  // namespace
