/* float64 functions, within 4 ULP. They are written on halves, from the Taylor series. */

#define NPG_LOG2E 0x1.71547652b82fep0
#define NPG_LN2 0x1.62e42fefa39efp-1
/* ln 2 in two parts. The first has so few bits that its product with an exponent is exact. */
#define NPG_LN2_HEAD 0x1.62e42feep-1
#define NPG_LN2_REST 0x1.a39ef35793c76p-33

/* Coefficients run from the constant term up. */
#define NPG_SERIES(x, coefficients) npg_series(x, coefficients, NPG_COUNT(coefficients))
NPG_INLINE hf64 npg_series(hf64 x, const f64 *coefficients, int count) {
    hf64 sum = splat_hf64(coefficients[count - 1]);
    NPG_UNROLL for (int k = count - 2; k >= 0; k--)
        sum = muladd_hf64(sum, x, splat_hf64(coefficients[k]));
    return sum;
}

/* exp(r) - 1, for |r| up to ln(2) / 2 */
NPG_INLINE hf64 npg_expm1_small_hf64(hf64 r) {
    static const f64 terms[] = {1. / 2,       1. / 6,        1. / 24,        1. / 120,
                                1. / 720,     1. / 5040,     1. / 40320,     1. / 362880,
                                1. / 3628800, 1. / 39916800, 1. / 479001600, 1. / 6227020800};
    return muladd_hf64(r * r, NPG_SERIES(r, terms), r);
}

/* x - n ln 2, for the nearest whole n */
NPG_INLINE hf64 npg_less_octaves_hf64(hf64 x, hf64 *n) {
    *n = muladd_hf64(x, splat_hf64(NPG_LOG2E), splat_hf64(NPG_WHOLE_F64)) - NPG_WHOLE_F64;
    return muladd_hf64(*n, splat_hf64(-NPG_LN2_REST), muladd_hf64(*n, splat_hf64(-NPG_LN2_HEAD), x));
}

NPG_INLINE hf64 exp_hf64(hf64 x) {
    hf64 n, r = npg_less_octaves_hf64(npg_clamp_hf64(x, -746, 710), &n);
    return npg_scale_hf64(npg_expm1_small_hf64(r) + 1, n);
}

NPG_INLINE hf64 exp2_hf64(hf64 x) {
    x = npg_clamp_hf64(x, -1076, 1025);
    hf64 n = (x + NPG_WHOLE_F64) - NPG_WHOLE_F64;
    return npg_scale_hf64(npg_expm1_small_hf64((x - n) * NPG_LN2) + 1, n);
}

NPG_INLINE hf64 expm1_hf64(hf64 x) {
    hf64 n, r = npg_less_octaves_hf64(npg_clamp_hf64(x, -40, 710), &n);
    hf64 offset = 1 - npg_scale_hf64(splat_hf64(1), -npg_lesser_hf64(splat_hf64(64), n));
    return copysign_hf64(npg_scale_hf64(npg_expm1_small_hf64(r) + offset, n), x);
}

NPG_INLINE hf64 sigmoid_hf64(hf64 x) {
    hf64 e = exp_hf64(-abs_hf64(x));
    return select_hf64(lt_hf64(x, splat_hf64(0)), e, splat_hf64(1)) / (e + 1);
}

NPG_INLINE hf64 tanh_hf64(hf64 x) {
    hf64 e = expm1_hf64(2 * npg_lesser_hf64(splat_hf64(20), abs_hf64(x)));
    return copysign_hf64(e / (e + 2), x);
}

/* log(m), where x = m * 2**n and m is within a factor of sqrt(2) of 1. Where the logarithm of x
   is not finite, n is that logarithm. */
NPG_INLINE hf64 npg_log_parts_hf64(hf64 x, hf64 *n) {
    static const f64 terms[] = {2. / 3,  2. / 5,  2. / 7,  2. / 9, 2. / 11,
                                2. / 13, 2. / 15, 2. / 17, 2. / 19};
    hf64 zero = splat_hf64(0);
    hbool subnormal = lt_hf64(x, splat_hf64(0x1p-1022));
    hu64 bits = (hu64)select_hf64(subnormal, x * 0x1p52, x);
    hu64 biased = (bits + ((hu64)splat_hf64(1) - (hu64)splat_hf64(0x1.6a09e667f3bcdp-1))) >> 52;
    hf64 finite =
        npg_whole_from_integer((hi64)biased) - select_hf64(subnormal, zero + 1075, zero + 1023);
    hf64 limit = select_hf64(eq_hf64(x, zero), splat_hf64(-INFINITY), splat_hf64(NAN));
    *n = select_hf64(gt_hf64(x, zero), select_hf64(eq_hf64(x, splat_hf64(INFINITY)), x, finite),
                     limit);

    /* log(1 + f) = 2 atanh(s), and 2 s = f - s f. */
    hf64 f = (hf64)(bits - ((biased - 1023) << 52)) - 1, s = f / (f + 2), square = s * s;
    return muladd_hf64(s, muladd_hf64(square, NPG_SERIES(square, terms), -f), f);
}

NPG_INLINE hf64 log_hf64(hf64 x) {
    hf64 n, rest = npg_log_parts_hf64(x, &n);
    return muladd_hf64(n, splat_hf64(NPG_LN2_HEAD), muladd_hf64(n, splat_hf64(NPG_LN2_REST), rest));
}

NPG_INLINE hf64 log2_hf64(hf64 x) {
    hf64 n, rest = npg_log_parts_hf64(x, &n);
    return muladd_hf64(rest, splat_hf64(NPG_LOG2E), n);
}

/* The quotient makes up for what rounding took from 1 + x. It is NaN where log(u) is infinite. */
NPG_INLINE hf64 log1p_hf64(hf64 x) {
    hf64 u = x + 1, lost = (x - (u - 1)) / u;
    return copysign_hf64(log_hf64(u) + select_hf64(isnan_hf64(lost), splat_hf64(0), lost), x);
}

/* Sine and cosine. Larger angles than this go to libm. */
#define NPG_LARGEST_REDUCED 0x1p19f
#define NPG_PI 0x1.921fb54442d18p1

/* pi in parts, of which the first three have exact products with a count of quarter turns */
static const f64 npg_pi_parts[] = {0x1.921fb544p1, 0x1.0b4611a6p-33, 0x1.3198a2ep-68,
                                   0x1.b839a252049c1p-103};

NPG_RARE hf64 npg_mend_large_hf64(hf64 result, hf64 x, f64 (*function)(f64)) {
    for (int lane = 0; lane < NPG_HALF; lane++)
        if (abs_f64(x[lane]) > NPG_LARGEST_REDUCED) result[lane] = function(x[lane]);
    return result;
}

/* sin(x - n pi), negated where `parity` is odd */
NPG_INLINE hf64 npg_wave_hf64(hf64 x, hf64 n, hf64 parity, f64 (*function)(f64)) {
    static const f64 terms[] = {-1. / 6, 1. / 120, -1. / 5040, 1. / 362880, -1. / 39916800,
                                1. / 6227020800, -1. / 1307674368000, 1. / 355687428096000,
                                -1. / 121645100408832000, 1. / 51090942171709440000.};
    hf64 r = x;
    NPG_UNROLL for (int k = 0; k < 4; k++) r = muladd_hf64(n, splat_hf64(-npg_pi_parts[k]), r);
    hf64 sine = muladd_hf64(r * r * r, NPG_SERIES(r * r, terms), r);
    hf64 result = (hf64)((hu64)npg_clamp_hf64(sine, -1, 1) ^ (hu64)parity << 63);
    hbool large = gt_hf64(abs_hf64(x), splat_hf64(NPG_LARGEST_REDUCED));
    if (NPG_LIKELY(!any_vbool(npg_join_masks(large, large)))) return result;
    return npg_mend_large_hf64(result, x, function);
}

NPG_INLINE hf64 sin_hf64(hf64 x) {
    hf64 parity = muladd_hf64(x, splat_hf64(1 / NPG_PI), splat_hf64(NPG_WHOLE_F64));
    hf64 result = npg_wave_hf64(x, parity - NPG_WHOLE_F64, parity, sin);
    return select_hf64(eq_hf64(x, splat_hf64(0)), x, result);
}

NPG_INLINE hf64 cos_hf64(hf64 x) {
    hf64 parity = muladd_hf64(x, splat_hf64(1 / NPG_PI), splat_hf64(0.5)) + NPG_WHOLE_F64;
    hf64 result = npg_wave_hf64(x, (parity - NPG_WHOLE_F64) - 0.5, parity, cos);
    return select_hf64(lt_hf64(abs_hf64(x), splat_hf64(0x1p-27)), splat_hf64(1), result);
}

#define NPG_FROM_HALF(name) \
    NPG_HALVES_1(name, f64) \
    NPG_OUTLINE f64 name##_f64(f64 x) { return name##_hf64(splat_hf64(x))[0]; }
NPG_FROM_HALF(exp)
NPG_FROM_HALF(exp2)
NPG_FROM_HALF(expm1)
NPG_FROM_HALF(sigmoid)
NPG_FROM_HALF(tanh)
NPG_FROM_HALF(log)
NPG_FROM_HALF(log2)
NPG_FROM_HALF(log1p)
NPG_FROM_HALF(sin)
NPG_FROM_HALF(cos)

/* The rest call libm for each lane. */
#define NPG_FROM_LIBM(name)                                                  \
    NPG_UNARY(name, f64, name(a))                                            \
    NPG_OUTLINE hf64 name##_hf64(hf64 x) {                                   \
        for (int lane = 0; lane < NPG_HALF; lane++) x[lane] = name(x[lane]); \
        return x;                                                            \
    }                                                                        \
    NPG_HALVES_1(name, f64)
NPG_FROM_LIBM(erf)
NPG_FROM_LIBM(erfc)

NPG_BINARY(pow, f64, pow(a, b))
NPG_BY_LANE(pow_vf64, f64, pow)
