/* The hot float32 functions, where a register is too small for a table of pieces. */

NPG_INLINE vf32 npg_exp_small(vf32 r) {
    vf32 one = splat_vf32(1);
    return muladd_vf32(muladd_vf32(NPG_POLYNOMIAL(r, npg_expm1_terms), r, one), r, one);
}

#if NPG_TABLE_SIZE == 8
#include "exp_avx2.h"
#else
NPG_INLINE vf32 exp_vf32(vf32 x) {
    vf32 n, bits, r = npg_less_octaves(npg_clamp_vf32(x, -105, 89), NPG_WHOLE_F32, &n, &bits);
    return npg_scale_vf32(npg_exp_small(r), n);
}
NPG_UNARY(exp_nonpositive, vf32, exp_vf32(a))
#endif

NPG_INLINE vf32 exp2_vf32(vf32 x) {
    x = npg_clamp_vf32(x, -152, 129);
    vf32 n = (x + NPG_WHOLE_F32) - NPG_WHOLE_F32;
    return npg_scale_vf32(npg_exp_small((x - n) * (f32)NPG_LN2), n);
}

/* 2**n, for a normal result, from n in the low bits */
NPG_INLINE vf32 npg_power_of_two(vf32 n_in_low_bits) {
    return (vf32)(((vu32)n_in_low_bits << 23) + (vu32)splat_vf32(1));
}

NPG_INLINE vf32 tanh_vf32(vf32 x) {
    vf32 size = npg_lesser_vf32(splat_vf32(10), abs_vf32(x));
    vf32 n, bits, r = npg_less_octaves(size + size, NPG_WHOLE_F32, &n, &bits);
    vf32 scale = npg_power_of_two(bits), e = muladd_vf32(npg_expm1_small(r), scale, scale - 1);
    return npg_signed_as(e / (e + 2), x);
}

NPG_INLINE vf32 erf_vf32(vf32 x) {
    vf32 size = npg_lesser_vf32(splat_vf32(4), abs_vf32(x));
    vf32 exponent = muladd_vf32(size, NPG_POLYNOMIAL(size, npg_log_erfc_terms), -size);
    vf32 bits = npg_add_times(exponent, NPG_LOG2E, splat_vf32(NPG_WHOLE_F32));
    /* Where ln 2 is taken so often that its last bits count, the result is all but 1. */
    vf32 r = npg_add_times(bits - NPG_WHOLE_F32, -NPG_LN2, exponent);
    vf32 scale = npg_power_of_two(bits);
    return npg_signed_as(muladd_vf32(npg_expm1_small(r), -scale, 1 - scale), x);
}

NPG_INLINE vf32 npg_log_parts(vf32 x, vf32 *n) {
    vf32 f = npg_mantissa(x, n) - 1;
    return muladd_vf32(f * f, NPG_POLYNOMIAL(f, npg_log_terms), f);
}
