/* float64 functions, within 4 ULP. They are written on halves, from the Taylor series. */

#define NPG_LOG2E 0x1.71547652b82fep0
#define NPG_LN2 0x1.62e42fefa39efp-1
/* ln 2 in two parts. The first has so few bits that its product with an exponent is exact. */
#define NPG_LN2_HEAD 0x1.62e42feep-1
#define NPG_LN2_REST 0x1.a39ef35793c76p-33

/* Coefficients run from the constant term up. */
NPG_INLINE hf64 npg_series(hf64 x, const f64 *coefficients, int count) {
    hf64 sum = splat_hf64(coefficients[count - 1]);
    NPG_UNROLL for (int k = count - 2; k >= 0; k--) sum = fma_hf64(sum, x, splat_hf64(coefficients[k]));
    return sum;
}

/* exp(r) - 1, for |r| up to ln(2) / 2 */
NPG_INLINE hf64 npg_expm1_small_hf64(hf64 r) {
    static const f64 terms[] = {1. / 2, 1. / 6, 1. / 24, 1. / 120, 1. / 720, 1. / 5040, 1. / 40320,
                                1. / 362880, 1. / 3628800, 1. / 39916800, 1. / 479001600, 1. / 6227020800};
    return fma_hf64(r * r, npg_series(r, terms, NPG_COUNT(terms)), r);
}

/* x - n ln 2, for the nearest whole n */
NPG_INLINE hf64 npg_less_octaves_hf64(hf64 x, hf64 *n) {
    *n = fma_hf64(x, splat_hf64(NPG_LOG2E), splat_hf64(NPG_WHOLE_F64)) - NPG_WHOLE_F64;
    return fma_hf64(*n, splat_hf64(-NPG_LN2_REST), fma_hf64(*n, splat_hf64(-NPG_LN2_HEAD), x));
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
    return npg_copysign_hf64(npg_scale_hf64(npg_expm1_small_hf64(r) + offset, n), x);
}

NPG_INLINE hf64 sigmoid_hf64(hf64 x) {
    hf64 e = exp_hf64(-abs_hf64(x));
    return select_hf64(lt_hf64(x, splat_hf64(0)), e, splat_hf64(1)) / (e + 1);
}

NPG_INLINE hf64 tanh_hf64(hf64 x) {
    hf64 e = expm1_hf64(2 * npg_lesser_hf64(splat_hf64(20), abs_hf64(x)));
    return npg_copysign_hf64(e / (e + 2), x);
}

/* log(m), where x = m * 2**n and m is within a factor of sqrt(2) of 1. Where the logarithm of x
   is not finite, n is that logarithm. */
NPG_INLINE hf64 npg_log_parts_hf64(hf64 x, hf64 *n) {
    static const f64 terms[] = {2. / 3, 2. / 5, 2. / 7, 2. / 9, 2. / 11, 2. / 13, 2. / 15, 2. / 17, 2. / 19};
    hf64 zero = splat_hf64(0);
    hbool subnormal = lt_hf64(x, splat_hf64(0x1p-1022));
    hu64 bits = (hu64)select_hf64(subnormal, x * 0x1p52, x);
    hu64 biased = (bits + ((hu64)splat_hf64(1) - (hu64)splat_hf64(0x1.6a09e667f3bcdp-1))) >> 52;
    hf64 finite = npg_whole_from_integer((hi64)biased) - select_hf64(subnormal, zero + 1075, zero + 1023);
    hf64 limit = select_hf64(eq_hf64(x, zero), splat_hf64(-INFINITY), splat_hf64(NAN));
    *n = select_hf64(gt_hf64(x, zero), select_hf64(eq_hf64(x, splat_hf64(INFINITY)), x, finite), limit);

    /* log(1 + f) = 2 atanh(s), and 2 s = f - s f. */
    hf64 f = (hf64)(bits - ((biased - 1023) << 52)) - 1, s = f / (f + 2), square = s * s;
    return fma_hf64(s, fma_hf64(square, npg_series(square, terms, NPG_COUNT(terms)), -f), f);
}

NPG_INLINE hf64 log_hf64(hf64 x) {
    hf64 n, rest = npg_log_parts_hf64(x, &n);
    return fma_hf64(n, splat_hf64(NPG_LN2_HEAD), fma_hf64(n, splat_hf64(NPG_LN2_REST), rest));
}

NPG_INLINE hf64 log2_hf64(hf64 x) {
    hf64 n, rest = npg_log_parts_hf64(x, &n);
    return fma_hf64(rest, splat_hf64(NPG_LOG2E), n);
}

/* The quotient makes up for what rounding took from 1 + x. It is NaN where log(u) is infinite. */
NPG_INLINE hf64 log1p_hf64(hf64 x) {
    hf64 u = x + 1, lost = (x - (u - 1)) / u;
    return npg_copysign_hf64(log_hf64(u) + select_hf64(isnan_hf64(lost), splat_hf64(0), lost), x);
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

#define NPG_FROM_LIBM(name)                                                     \
    NPG_UNARY(name, f64, name(a))                                               \
    NPG_OUTLINE hf64 name##_hf64(hf64 x) {                                      \
        for (int lane = 0; lane < NPG_HALF; lane++) x[lane] = name(x[lane]);    \
        return x;                                                               \
    }                                                                           \
    NPG_HALVES_1(name, f64)
NPG_FROM_LIBM(erf)
NPG_FROM_LIBM(sin)
NPG_FROM_LIBM(cos)

NPG_BINARY(pow, f64, pow(a, b))
NPG_BY_LANE(pow_vf64, f64, pow)
