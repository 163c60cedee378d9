/* float32 functions, within 4 ULP over their whole range. */
#include "coefficients.h"

/* A number below 2**22 in size, plus this, has the nearest whole number in its low bits. */
#define NPG_WHOLE_F32 0x1.8p23f

/* Coefficients run from the constant term up. */
#define NPG_POLYNOMIAL(x, coefficients) npg_polynomial(x, coefficients, NPG_COUNT(coefficients))
NPG_INLINE vf32 npg_polynomial(vf32 x, const f32 *coefficients, int count) {
    vf32 sum = splat_vf32(coefficients[count - 1]);
    NPG_UNROLL for (int k = count - 2; k >= 0; k--)
        sum = muladd_vf32(sum, x, splat_vf32(coefficients[k]));
    return sum;
}

/* a * b + c, for a constant b */
NPG_INLINE vf32 npg_add_times(vf32 a, f32 b, vf32 c) { return muladd_vf32(a, splat_vf32(b), c); }

/* `size`, which is not negative, with the sign of x */
NPG_INLINE vf32 npg_signed_as(vf32 size, vf32 x) {
    return (vf32)((vu32)size | ((vu32)x & 0x80000000u));
}

/* What is left of x after n steps of `octaves` times ln 2, for the best n among the multiples of
   the last place of `magic`. The first part of ln 2 has so few bits that its product is exact. */
NPG_INLINE vf32 npg_less_steps(vf32 x, int octaves, f32 magic, vf32 *n, vf32 *n_in_low_bits) {
    *n_in_low_bits = npg_add_times(x, NPG_LOG2E / octaves, splat_vf32(magic));
    *n = *n_in_low_bits - magic;
    x = npg_add_times(*n, -0x1.63p-1f * octaves, x);
    return npg_add_times(*n, (0x1.63p-1 - NPG_LN2) * octaves, x);
}
NPG_INLINE vf32 npg_less_octaves(vf32 x, f32 magic, vf32 *n, vf32 *n_in_low_bits) {
    return npg_less_steps(x, 1, magic, n, n_in_low_bits);
}

/* exp(r) - 1, for |r| up to ln(2) / 2 */
NPG_INLINE vf32 npg_expm1_small(vf32 r) {
    return muladd_vf32(r * r, NPG_POLYNOMIAL(r, npg_expm1_terms), r);
}

NPG_INLINE vf32 expm1_vf32(vf32 x) {
    vf32 n, bits, r = npg_less_octaves(npg_clamp_vf32(x, -18, 89), NPG_WHOLE_F32, &n, &bits);
    vf32 offset = 1 - npg_scale_vf32(splat_vf32(1), -npg_lesser_vf32(splat_vf32(32), n));
    return npg_signed_as(npg_scale_vf32(npg_expm1_small(r) + offset, n), x);
}

/* m from sqrt(1/2) to sqrt(2), where x = m * 2**n. If log(x) is not finite, n is that logarithm. */
NPG_INLINE vf32 npg_mantissa(vf32 x, vf32 *n) {
    vf32 zero = splat_vf32(0);
    vbool subnormal = lt_vf32(x, splat_vf32(0x1p-126f));
    vi32 bits = (vi32)select_vf32(subnormal, x * 0x1p23f, x);
    vi32 octaves = (bits - (vi32)splat_vf32(0x1.6a09e6p-1f)) >> 23;
    vf32 finite = vf32_from_vi32(select_vi32(subnormal, octaves - 23, octaves));
    vf32 limit = select_vf32(eq_vf32(x, zero), splat_vf32(-INFINITY), splat_vf32(NAN));
    *n = select_vf32(gt_vf32(x, zero), select_vf32(eq_vf32(x, splat_vf32(INFINITY)), x, finite),
                     limit);
    return (vf32)(bits - shl_by_vi32(octaves, 23));
}

/* Each of these gives exp, exp2, tanh, erf, exp_nonpositive and npg_log_parts. exp_nonpositive is
   exp for an x that is not above 0. npg_log_parts is log(m), where x = m * 2**n and m is near 1.
   Where the logarithm of x is not finite, n is that logarithm. */
#if NPG_TABLE_SIZE == 32
#include "math_tables.h"
#else
#include "math_polynomials.h"
#endif

#if NPG_TABLE_SIZE != 8
/* The exponential is of a negative number, so that it never overflows. */
NPG_INLINE vf32 sigmoid_vf32(vf32 x) {
    vf32 e = exp_nonpositive_vf32((vf32)((vu32)x | 0x80000000u));
    return select_vf32(lt_vf32(x, splat_vf32(0)), e, splat_vf32(1)) / (e + 1);
}
#endif

NPG_INLINE vf32 log_vf32(vf32 x) {
    vf32 n, rest = npg_log_parts(x, &n);
    return npg_add_times(n, NPG_LN2, rest);
}

NPG_INLINE vf32 log2_vf32(vf32 x) {
    vf32 n, rest = npg_log_parts(x, &n);
    return npg_add_times(rest, NPG_LOG2E, n);
}

/* The quotient makes up for what rounding took from 1 + x. It is NaN where log(u) is infinite. */
NPG_INLINE vf32 log1p_vf32(vf32 x) {
    vf32 u = x + 1, lost = (x - (u - 1)) / u;
    return npg_signed_as(log_vf32(u) + select_vf32(isnan_vf32(lost), splat_vf32(0), lost), x);
}

/* Sine and cosine */

/* x - n pi */
NPG_INLINE vf32 npg_less_half_turns(vf32 x, vf32 n) {
#if NPG_HAS_FMA
    x = npg_add_times(n, -0x1.921fb6p1f, x);
    x = npg_add_times(n, 0x1.777a5cp-24f, x);
    return npg_add_times(n, 0x1.ee59dap-49f, x);
#else
    vf64 turns = vf64_from_vf32(n);
    vf64 rest = muladd_vf64(turns, splat_vf64(-0x1.921fb544p1), vf64_from_vf32(x));
    return vf32_from_vf64(muladd_vf64(turns, splat_vf64(-0x1.0b4611a626331p-33), rest));
#endif
}

NPG_RARE vf32 npg_mend_large_angles(vf32 result, vf32 x, f64 (*function)(f64)) {
    for (int lane = 0; lane < NPG_LANES; lane++)
        if (abs_f32(x[lane]) > NPG_LARGEST_REDUCED) result[lane] = (f32)function(x[lane]);
    return result;
}

/* sin(x - n pi), negated where `parity` is odd */
NPG_INLINE vf32 npg_wave(vf32 x, vf32 n, vf32 parity, f64 (*function)(f64)) {
    vf32 r = npg_less_half_turns(x, n), square = r * r;
    vf32 sine = muladd_vf32(r * square, NPG_POLYNOMIAL(square, npg_sin_terms), r);
    vf32 result = (vf32)((vu32)sine ^ (vu32)parity << 31);
    if (NPG_LIKELY(!any_vbool(gt_vf32(abs_vf32(x), splat_vf32(NPG_LARGEST_REDUCED)))))
        return result;
    return npg_mend_large_angles(result, x, function);
}

NPG_INLINE vf32 sin_vf32(vf32 x) {
    vf32 size = abs_vf32(x), parity = npg_add_times(size, 1 / NPG_PI, splat_vf32(NPG_WHOLE_F32));
    return (vf32)((vu32)npg_wave(size, parity - NPG_WHOLE_F32, parity, sin) ^
                  ((vu32)x & 0x80000000u));
}

NPG_INLINE vf32 cos_vf32(vf32 x) {
    vf32 parity = npg_add_times(x, 1 / NPG_PI, splat_vf32(0.5f)) + NPG_WHOLE_F32;
    vf32 result = npg_wave(x, (parity - NPG_WHOLE_F32) - 0.5f, parity, cos);
    return select_vf32(lt_vf32(abs_vf32(x), splat_vf32(0x1p-12f)), splat_vf32(1), result);
}

/* Powers go through f64, which leaves whole results exact. The series stop at 32 bits. */

NPG_INLINE hf64 npg_short_exp2(hf64 octaves) {
    static const f64 exp_terms[] = {1,        1,        1. / 2,    1. / 6,    1. / 24,
                                    1. / 120, 1. / 720, 1. / 5040, 1. / 40320};
    octaves = npg_clamp_hf64(octaves, -200, 200);
    hf64 whole = (octaves + NPG_WHOLE_F64) - NPG_WHOLE_F64;
    return npg_scale_hf64(NPG_SERIES((octaves - whole) * NPG_LN2, exp_terms), whole);
}

/* (m * 2**n) ** y, for m near 1 */
NPG_INLINE hf64 npg_power_of_parts(hf64 m, hf64 n, hf64 y) {
    static const f64 atanh_terms[] = {1, 1. / 3, 1. / 5, 1. / 7, 1. / 9, 1. / 11};
    hf64 s = (m - 1) / (m + 1);
    return npg_short_exp2(y * muladd_hf64(s * (2 * NPG_LOG2E), NPG_SERIES(s * s, atanh_terms), n));
}

/* From the power of the size of x. The special cases are C's. */
NPG_OUTLINE vf32 npg_signed_power(vf32 power, vf32 x, vf32 y) {
    vf32 size = abs_vf32(x), zero = splat_vf32(0), one = splat_vf32(1);
    vbool whole = eq_vf32(floor_vf32(y), y),
          odd = and_vbool(whole, ne_vf32(floor_vf32(y * 0.5f) * 2, y));
    vbool negative = and_vbool(lt_vf32(x, zero), lt_vf32(size, splat_vf32(INFINITY)));
    vbool unit = or_vbool(eq_vf32(y, zero), eq_vf32(select_vf32(whole, size, x), one));
    power = select_vf32(and_vbool(negative, not_vbool(whole)), splat_vf32(NAN), power);
    power = select_vf32(unit, one, power);
    return select_vf32(odd, npg_signed_as(power, x), power);
}

NPG_INLINE vf32 pow_vf32(vf32 x, vf32 y) {
    vf32 n, m = npg_mantissa(abs_vf32(x), &n);
    vf64 ms = vf64_from_vf32(m), ns = vf64_from_vf32(n), ys = vf64_from_vf32(y);
    vf32 power = vf32_from_vf64((vf64){npg_power_of_parts(ms.low, ns.low, ys.low),
                                       npg_power_of_parts(ms.high, ns.high, ys.high)});
    if (NPG_LIKELY(!any_vbool(or_vbool(lt_vi32((vi32)x, splat_vi32(0)), isnan_vf32(power)))))
        return power;
    return npg_signed_power(power, x, y);
}
NPG_BINARY(pow, f32, pow_vf32(splat_vf32(a), splat_vf32(b))[0])

/* erfc goes through f64 too, where x * x is exact. Rounded to f32, it would cost up to 64 ULP. */
NPG_INLINE hf64 npg_erfc_of_size(hf64 x) {
    hf64 t = 2 / (2 + x), sum = splat_hf64(0);
    NPG_UNROLL for (int k = NPG_COUNT(npg_erfc_terms) - 1; k >= 0; k--)
        sum = muladd_hf64(sum, t, splat_hf64(npg_erfc_terms[k]));
    return t * sum * npg_short_exp2(x * x * -NPG_LOG2E);
}

NPG_INLINE vf32 erfc_vf32(vf32 x) {
    vf64 size = vf64_from_vf32(abs_vf32(x));
    vf32 tail = vf32_from_vf64((vf64){npg_erfc_of_size(size.low), npg_erfc_of_size(size.high)});
    return select_vf32(lt_vf32(x, splat_vf32(0)), 2 - tail, tail);
}

#define NPG_FROM_VECTOR(name) NPG_UNARY(name, f32, name##_vf32(splat_vf32(a))[0])
NPG_FROM_VECTOR(exp)
NPG_FROM_VECTOR(exp_nonpositive)
NPG_FROM_VECTOR(exp2)
NPG_FROM_VECTOR(expm1)
NPG_FROM_VECTOR(sigmoid)
NPG_FROM_VECTOR(tanh)
NPG_FROM_VECTOR(erf)
NPG_FROM_VECTOR(erfc)
NPG_FROM_VECTOR(log)
NPG_FROM_VECTOR(log2)
NPG_FROM_VECTOR(log1p)
NPG_FROM_VECTOR(sin)
NPG_FROM_VECTOR(cos)
