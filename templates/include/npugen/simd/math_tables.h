/* The hot float32 functions on AVX-512. One permutation looks up a table of 16 or 32 entries by
   the low bits of each lane, so the polynomials can be short. */

NPG_INLINE vf32 npg_look_up16(const f32 *table, vf32 index) {
    return _mm512_permutexvar_ps((__m512i)index, load_vf32(table));
}

NPG_INLINE vf32 npg_look_up32(const f32 *table, vf32 index) {
    return _mm512_permutex2var_ps(load_vf32(table), (__m512i)index, load_vf32(table + 16));
}

/* A quartic in t, with the coefficients of each lane's piece */
NPG_INLINE vf32 npg_piecewise(const f32 terms[5][32], vf32 piece, vf32 t) {
    vf32 sum = npg_look_up32(terms[4], piece);
    NPG_UNROLL for (int k = 3; k >= 0; k--) sum = muladd_vf32(sum, t, npg_look_up32(terms[k], piece));
    return sum;
}

/* Adding this leaves a count of 32nds in the low bits. */
#define NPG_32NDS (NPG_WHOLE_F32 / 32)

/* 2**n * exp(r), for n in 32nds. The scaling floors n, and takes an infinite or NaN one to the
   right result. Then r is garbage, and is held to a size that does no harm. */
NPG_INLINE vf32 npg_exp_from_parts(vf32 n, vf32 n_in_low_bits, vf32 r) {
    enum { SMALLER_IN_SIZE = 2 };
    r = _mm512_range_ps(r, splat_vf32(0.5f), SMALLER_IN_SIZE);
    vf32 step = npg_look_up32(npg_exp2_steps, n_in_low_bits);
    return npg_scale_vf32(muladd_vf32(step * r, NPG_POLYNOMIAL(r, npg_exp_step_terms), step), n);
}

NPG_INLINE vf32 exp_vf32(vf32 x) {
    vf32 n, bits, r = npg_less_octaves(x, NPG_32NDS, &n, &bits);
    return npg_exp_from_parts(n, bits, r);
}

NPG_UNARY(exp_nonpositive, vf32, exp_vf32(a))

NPG_INLINE vf32 exp2_vf32(vf32 x) {
    vf32 bits = x + NPG_32NDS, n = bits - NPG_32NDS;
    return npg_exp_from_parts(n, bits, (x - n) * (f32)NPG_LN2);
}

/* The pieces widen as the curve flattens: they are the eighths of each octave of size + 17/16. */
NPG_INLINE vf32 tanh_vf32(vf32 x) {
    vf32 size = npg_lesser_vf32(splat_vf32(NPG_TANH_END), abs_vf32(x));
    vf32 piece = (vf32)((vu32)(size + 1.0625f) >> 20);
    vf32 t = size - npg_look_up32(npg_tanh_centres, piece);
    return npg_signed_as(npg_piecewise(npg_tanh_pieces, piece, t), x);
}

/* The pieces are centred on the multiples of 1/8. */
NPG_INLINE vf32 erf_vf32(vf32 x) {
    vf32 size = npg_lesser_vf32(splat_vf32(NPG_ERF_END), abs_vf32(x));
    vf32 piece = size + NPG_WHOLE_F32 / 8;
    vf32 t = _mm512_reduce_ps(size, 3 << 4 | _MM_FROUND_TO_NEAREST_INT);
    return npg_signed_as(npg_piecewise(npg_erf_pieces, piece, t), x);
}

/* m lies from 0.75 to 1.5. The reciprocal of its nearest 16th takes it closer still to 1. */
NPG_INLINE vf32 npg_log_parts(vf32 x, vf32 *n) {
    vf32 m = _mm512_getmant_ps(x, _MM_MANT_NORM_p75_1p5, _MM_MANT_SIGN_zero | _MM_MANT_SIGN_nan);
    *n = _mm512_getexp_ps(x) - _mm512_getexp_ps(m);
    vf32 piece = m + NPG_WHOLE_F32 / 16;
    vf32 r = muladd_vf32(m, npg_look_up16(npg_log_reciprocals, piece), splat_vf32(-1));
    return muladd_vf32(r, NPG_POLYNOMIAL(r, npg_log_step_terms), npg_look_up16(npg_log_steps, piece));
}
