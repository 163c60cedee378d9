/* The functions that follow from others. They are written in float64, which float32 goes through. */

#define NPG_LOG10E 0x1.bcb7b1526e50ep-2
/* log10(2) in two parts. The first has so few bits that its product with an exponent is exact. */
#define NPG_LOG10_2_HEAD 0x1.344p-2
#define NPG_LOG10_2_REST 0x1.3509f79fef312p-18

NPG_INLINE hf64 log10_hf64(hf64 x) {
    hf64 n, rest = npg_log_parts_hf64(x, &n);
    return muladd_hf64(n, splat_hf64(NPG_LOG10_2_HEAD), muladd_hf64(rest, splat_hf64(NPG_LOG10E), n * NPG_LOG10_2_REST));
}
NPG_INLINE vf32 log10_vf32(vf32 x) {
    vf32 n, rest = npg_log_parts(x, &n);
    return npg_add_times(n, NPG_LOG10_2_HEAD, npg_add_times(rest, NPG_LOG10E, n * (f32)NPG_LOG10_2_REST));
}
NPG_FROM_HALF(log10)
NPG_FROM_VECTOR(log10)

NPG_INLINE hf64 npg_where_above(hf64 x, f64 limit, hf64 above, hf64 otherwise) {
    return select_hf64(gt_hf64(x, splat_hf64(limit)), above, otherwise);
}

/* The angle of (x, y). The series of atan(r), for |r| up to tan(pi / 8), stops after `terms`. */
NPG_INLINE hf64 npg_angle(hf64 y, hf64 x, int terms) {
    hf64 zero = splat_hf64(0), one = splat_hf64(1), up = abs_hf64(y), across = abs_hf64(x);
    hf64 least = min_hf64(up, across), most = max_hf64(up, across), sum = zero;
    hf64 t = select_hf64(eq_hf64(up, across), npg_where_above(most, 0, one, zero), least / most);
    hf64 r = npg_where_above(t, 0.41421356, (t - 1) / (t + 1), t), square = r * r;
    _Pragma("GCC unroll 24") for (int k = terms - 1; k > 0; k--)
        sum = muladd_hf64(sum, square, splat_hf64((k % 2 ? -1. : 1.) / (2 * k + 1)));
    hf64 angle = muladd_hf64(r * square, sum, r) + npg_where_above(t, 0.41421356, zero + NPG_PI / 4, zero);
    angle = select_hf64(gt_hf64(up, across), NPG_PI / 2 - angle, angle);
    return copysign_hf64(npg_where_above(copysign_hf64(one, x), 0, angle, NPG_PI - angle), y);
}
NPG_INLINE hf64 npg_other_side(hf64 x) { return sqrt_hf64((1 - x) * (1 + x)); }

/* Just below overflow, the exponential is taken in two halves. */
NPG_INLINE hf64 npg_sinh(hf64 x) {
    hf64 size = abs_hf64(x), e = expm1_hf64(npg_where_above(size, 700, size * 0.5, size));
    return copysign_hf64(npg_where_above(size, 700, 0.5 * e * e, 0.5 * (e + e / (e + 1))), x);
}
NPG_INLINE hf64 npg_cosh(hf64 x) {
    hf64 size = abs_hf64(x), e = exp_hf64(npg_where_above(size, 700, size * 0.5, size));
    return npg_where_above(size, 700, 0.5 * e * e, 0.5 * (e + 1 / e));
}

/* log(1 + x + more), where `more` tends to x and may overflow. */
NPG_INLINE hf64 npg_log1p_of_both(hf64 x, hf64 more) {
    hf64 result = log1p_hf64(npg_where_above(x, 0x1p60, x, x + more));
    return npg_where_above(x, 0x1p60, result + NPG_LN2, result);
}
NPG_INLINE hf64 npg_asinh(hf64 x) {
    return copysign_hf64(npg_log1p_of_both(abs_hf64(x), x * x / (1 + sqrt_hf64(1 + x * x))), x);
}
NPG_INLINE hf64 npg_acosh(hf64 x) {
    hf64 t = x - 1, result = npg_log1p_of_both(t, sqrt_hf64(t * (t + 2)));
    return select_hf64(lt_hf64(x, splat_hf64(1)), splat_hf64(NAN), result);
}
NPG_INLINE hf64 npg_atanh(hf64 x) {
    return copysign_hf64(0.5 * log1p_hf64(2 * abs_hf64(x) / (1 - abs_hf64(x))), x);
}

/* `result` is written in `x`, and may use `terms`. */
#define NPG_DERIVED(name, result)                                                             \
    NPG_INLINE hf64 npg_##name##_to(hf64 x, int terms) { return result; }                     \
    NPG_UNARY(name, hf64, npg_##name##_to(a, 21))                                             \
    NPG_FROM_HALF(name)                                                                       \
    NPG_INLINE vf32 name##_vf32(vf32 a) {                                                     \
        vf64 x = vf64_from_vf32(a);                                                           \
        return vf32_from_vf64((vf64){npg_##name##_to(x.low, 9), npg_##name##_to(x.high, 9)}); \
    }                                                                                         \
    NPG_OUTLINE f32 name##_f32(f32 a) { return npg_##name##_to(splat_hf64(a), 9)[0]; }
NPG_DERIVED(tan, sin_hf64(x) / cos_hf64(x))
NPG_DERIVED(atan, npg_angle(x, splat_hf64(1), terms))
NPG_DERIVED(asin, npg_angle(x, npg_other_side(x), terms))
NPG_DERIVED(acos, npg_angle(npg_other_side(x), x, terms))
NPG_DERIVED(sinh, npg_sinh(x))
NPG_DERIVED(cosh, npg_cosh(x))
NPG_DERIVED(asinh, npg_asinh(x))
NPG_DERIVED(acosh, npg_acosh(x))
NPG_DERIVED(atanh, npg_atanh(x))

NPG_BINARY(atan2, hf64, npg_angle(a, b, 21))
NPG_HALVES_2(atan2, f64)
NPG_BINARY(atan2, f64, npg_angle(splat_hf64(a), splat_hf64(b), 21)[0])
NPG_BINARY(atan2, f32, npg_angle(splat_hf64(a), splat_hf64(b), 9)[0])
NPG_INLINE vf32 atan2_vf32(vf32 a, vf32 b) {
    vf64 y = vf64_from_vf32(a), x = vf64_from_vf32(b);
    return vf32_from_vf64((vf64){npg_angle(y.low, x.low, 9), npg_angle(y.high, x.high, 9)});
}

/* Unlike lgamma, this sets no global. Strict C does not declare it. */
double lgamma_r(double, int *);
NPG_UNARY(lgamma, f64, lgamma_r(a, &(int){0}))
NPG_OUTLINE hf64 lgamma_hf64(hf64 x) {
    for (int lane = 0; lane < NPG_HALF; lane++) x[lane] = lgamma_f64(x[lane]);
    return x;
}
NPG_HALVES_1(lgamma, f64)

/* Stirling's series at x + 8, less the eight factors between. Near 1 and 2 that cancels down to
   the bits of a float32. */
NPG_INLINE hf64 npg_stirling(hf64 x) {
    static const f64 terms[] = {1. / 12,   -1. / 360,      1. / 1260, -1. / 1680,
                                1. / 1188, -691. / 360360, 1. / 156};
    hf64 z = x + 8, factors = x;
    NPG_UNROLL for (int k = 1; k < 8; k++) factors *= x + (f64)k;
    hf64 tail = NPG_SERIES(1 / (z * z), terms) / z + 0.91893853320467274178;
    return (z - 0.5) * log_hf64(z) - z - log_hf64(factors) + tail;
}
NPG_RARE vf32 npg_mend_lgamma(vf32 result, vf32 x, vbool is_usual) {
    for (int lane = 0; lane < NPG_LANES; lane++)
        if (!lane_vbool(is_usual, lane)) result[lane] = (f32)lgamma_f64(x[lane]);
    return result;
}
NPG_INLINE vf32 lgamma_vf32(vf32 x) {
    vf64 wide = vf64_from_vf32(x);
    vf32 zero = splat_vf32(0), result = vf32_from_vf64((vf64){npg_stirling(wide.low), npg_stirling(wide.high)});
    result = select_vf32(eq_vf32((x - 1) * (x - 2), zero), zero, result);
    vbool is_usual = and_vbool(gt_vf32(x, zero), lt_vf32(x, splat_vf32(0x1p100f)));
    return NPG_LIKELY(all_vbool(is_usual)) ? result : npg_mend_lgamma(result, x, is_usual);
}
NPG_FROM_VECTOR(lgamma)
