/* The float32 exponential on AVX2. A register holds a table of 2**(k / 8), so the polynomial can be
   short. */

/* Adding this leaves a count of eighths in the low bits. */
#define NPG_EIGHTHS (NPG_WHOLE_F32 / 8)

/* 2**(n + bias), for n in eighths. The shift adds the table's index too, so the table lacks it. */
NPG_INLINE vf32 npg_power_of_eighths(vf32 n_in_low_bits, i32 bias) {
    vu32 steps = (vu32)load_vf32(npg_exp2_eighths) - ((vu32)iota_vi32() << 20) + ((u32)bias << 23);
    vu32 step = (vu32)_mm256_permutevar8x32_epi32((__m256i)steps, (__m256i)n_in_low_bits);
    return (vf32)(step + ((vu32)n_in_low_bits << 20));
}

/* The power of two is a square, since it takes two factors to reach the subnormals. */
NPG_INLINE vf32 exp_vf32(vf32 x) {
    vf32 n, bits, r = npg_less_steps(npg_clamp_vf32(x, -105, 89), 2, NPG_EIGHTHS, &n, &bits);
    vf32 root = npg_power_of_eighths(bits, 0);
    return muladd_vf32(NPG_POLYNOMIAL(r, npg_exp_quarter_terms), r * root, root) * root;
}

/* With only one end of the range to reach, the second factor is a constant in the polynomial. */
NPG_INLINE vf32 exp_nonpositive_vf32(vf32 x) {
    x = npg_greater_vf32(splat_vf32(-105), x);
    vf32 n, bits, r = npg_less_octaves(x, NPG_EIGHTHS, &n, &bits);
    return NPG_POLYNOMIAL(r, npg_exp_eighth_terms) * npg_power_of_eighths(bits, 64);
}

/* 1 / (1 + exp(-x)), with both sides over 2**96, so that the exponential never overflows. */
NPG_INLINE vf32 sigmoid_vf32(vf32 x) {
    x = npg_clamp_vf32(x, -105, 18);
    /* As npg_less_octaves(-x), for which GCC would spend an instruction on the sign. */
    vf32 bits = npg_add_times(x, -NPG_LOG2E, splat_vf32(NPG_EIGHTHS)), n = bits - NPG_EIGHTHS;
    vf32 r = npg_add_times(n, 0x1.63p-1 - NPG_LN2, -npg_add_times(n, 0x1.63p-1f, x));
    vf32 one = splat_vf32(0x1p-96f), power = npg_power_of_eighths(bits, -32);
    return one / muladd_vf32(NPG_POLYNOMIAL(r, npg_exp_eighth_terms), power, one);
}
