/* What AVX-512 has instructions for, and AVX2 and the portable target do alike without. */

/* A lane of a mask is all ones or all zeros. */
typedef vi32 vbool;
typedef hi64 hbool;

NPG_COMPARE_BY_OPERATOR(vf32, vbool)
NPG_COMPARE_BY_OPERATOR(vi32, vbool)
NPG_COMPARE_BY_OPERATOR(vu32, vbool)
NPG_COMPARE_BY_OPERATOR(hf64, hbool)
NPG_COMPARE_BY_OPERATOR(hi64, hbool)
NPG_COMPARE_BY_OPERATOR(hu64, hbool)

NPG_INLINE vbool splat_vbool(int value) { return (vbool){NPG_EACH_LANE(NPG_SAME, value ? -1 : 0)}; }
NPG_INLINE vbool lanes_below(int64_t n) {
    static const i32 on_then_off[2 * NPG_LANES] __attribute__((aligned(64))) = {
        NPG_EACH_LANE(NPG_SAME, -1)};
    vbool mask;
    __builtin_memcpy(&mask, on_then_off + NPG_LANES - npg_limit(n, NPG_LANES), sizeof mask);
    return mask;
}
NPG_INLINE hbool npg_half_below(int64_t n) {
    return lt_hi64((hi64){NPG_EACH_OF_HALF(NPG_PLUS, 0)}, (hi64){0} + n);
}

NPG_INLINE vbool npg_join_masks(hbool low, hbool high) { return npg_even_words(low, high); }

/* A mask's true lane has the bits of a NaN. */
NPG_BINARY(npg_one_nan, vf32, (vbool)a | ne_vf32(b, b))
NPG_BINARY(npg_one_nan, hf64, (hbool)a | ne_hf64(b, b))

/* a * 2**b, for a whole b of up to twice the largest exponent. Adding the constant leaves b and two
   biases in the low bits. It takes two factors to reach the subnormals and the infinities. */
NPG_INLINE vf32 npg_scale_vf32(vf32 a, vf32 b) {
    vu32 both = (vu32)(b + (0x1.8p23f + 2 * 127)), first = both >> 1;
    return a * (vf32)(first << 23) * (vf32)((both - first) << 23);
}
NPG_INLINE hf64 npg_scale_hf64(hf64 a, hf64 b) {
    hu64 both = (hu64)(b + (0x1.8p52 + 2 * 1023)), first = both >> 1;
    return a * (hf64)(first << 52) * (hf64)((both - first) << 52);
}

/* Masked moves, a lane at a time. */
#define NPG_MOVES_BY_LANE(bits, T, Mask, lanes)                          \
    NPG_INLINE T npg_load_where##bits(const void *p, Mask mask) {        \
        T v = {0};                                                       \
        NPG_UNROLL for (int lane = 0; lane < (lanes); lane++)            \
            if (mask[lane]) v[lane] = ((const uint##bits##_t *)p)[lane]; \
        return v;                                                        \
    }                                                                    \
    NPG_INLINE void npg_store_where##bits(void *p, T v, Mask mask) {     \
        NPG_UNROLL for (int lane = 0; lane < (lanes); lane++)            \
            if (mask[lane]) ((uint##bits##_t *)p)[lane] = v[lane];       \
    }
NPG_MOVES_BY_LANE(8, npg_packed8, vbool, NPG_LANES)
NPG_MOVES_BY_LANE(16, npg_packed16, vbool, NPG_LANES)
