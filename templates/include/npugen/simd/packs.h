/* Stores of as many neighbouring vectors as narrow into one register: two of 16-bit elements, or
   four of bytes. They write what a store of each would, and past the caches if `far`. */

#define NPG_TWO(T) T a, T b
#define NPG_FOUR(T) T a, T b, T c, T d

#if NPG_LANES == 8
/* AVX2 has no narrowing store, and packs each half of a register by itself. */
NPG_INLINE vu32 npg_quarters_in_order(__m256i v) { return (vu32)_mm256_permute4x64_epi64(v, 0xd8); }
NPG_INLINE vu32 npg_eighths_in_order(__m256i v) {
    return (vu32)_mm256_permutevar8x32_epi32(v, (__m256i)(vi32){0, 4, 1, 5, 2, 6, 3, 7});
}
NPG_INLINE __m256i npg_low_bits_of(NPG_TWO(vi32), i32 bits) {
    return _mm256_packus_epi32((__m256i)(a & bits), (__m256i)(b & bits));
}

NPG_INLINE vu32 npg_pack16(NPG_TWO(vi32)) {
    return npg_quarters_in_order(npg_low_bits_of(a, b, 0xffff));
}
NPG_INLINE vu32 npg_pack8(NPG_FOUR(vi32)) {
    __m256i bytes = _mm256_packus_epi16(npg_low_bits_of(a, b, 0xff), npg_low_bits_of(c, d, 0xff));
    return npg_eighths_in_order(bytes);
}
NPG_INLINE vu32 npg_pack_bools(NPG_FOUR(vbool)) {
    __m256i bytes = _mm256_packs_epi16(_mm256_packs_epi32((__m256i)a, (__m256i)b),
                                       _mm256_packs_epi32((__m256i)c, (__m256i)d));
    return npg_eighths_in_order(bytes) & 0x01010101;
}
NPG_INLINE vu32 npg_pack_f16(NPG_TWO(vf32)) {
    return (vu32)_mm256_set_m128i((__m128i)npg_narrow_f16(b), (__m128i)npg_narrow_f16(a));
}

NPG_INLINE __m256i npg_lower_then_upper_parts(vf32 v) {
    return (__m256i)npg_pick_bytes((vi32)v, 0x05040100, 0x0d0c0908, 0x07060302, 0x0f0e0b0a);
}
/* Rounds sixteen at once: the lower part carries if it is over half, or half and the upper odd. */
NPG_INLINE vu32 npg_pack_bf16(NPG_TWO(vf32)) {
    int has_nan = any_vbool((vbool)_mm256_cmp_ps(a, b, _CMP_UNORD_Q));
    if (__builtin_expect(has_nan, 0)) a = round_bf16_vf32(a), b = round_bf16_vf32(b);
    __m256i first = npg_lower_then_upper_parts(a), next = npg_lower_then_upper_parts(b);
    __m256i lower = _mm256_unpacklo_epi64(first, next), upper = _mm256_unpackhi_epi64(first, next);
    __m256i is_even = _mm256_andnot_si256(upper, _mm256_set1_epi16(1));
    __m256i carry = _mm256_srli_epi16(_mm256_subs_epu16(lower, is_even), 15);
    return npg_quarters_in_order(_mm256_add_epi16(upper, carry));
}

#define NPG_PAIR(S, Element, T, pack)                                     \
    NPG_INLINE void store_packed_v##S(Element *p, NPG_TWO(T), int far) {  \
        store_far_vu32((u32 *)p, pack(a, b), far);                        \
    }
#define NPG_QUAD(S, Element, T, pack)                                     \
    NPG_INLINE void store_packed_v##S(Element *p, NPG_FOUR(T), int far) { \
        store_far_vu32((u32 *)p, pack(a, b, c, d), far);                  \
    }
#else
#define NPG_PAIR(S, Element, T, pack)                                     \
    NPG_INLINE void store_packed_v##S(Element *p, NPG_TWO(T), int far) {  \
        store_far_v##S(p, a, far);                                        \
        store_far_v##S(p + NPG_LANES, b, far);                            \
    }
#define NPG_QUAD(S, Element, T, pack)                                     \
    NPG_INLINE void store_packed_v##S(Element *p, NPG_FOUR(T), int far) { \
        store_far_v##S(p, a, far);                                        \
        store_far_v##S(p + NPG_LANES, b, far);                            \
        store_far_v##S(p + 2 * NPG_LANES, c, far);                        \
        store_far_v##S(p + 3 * NPG_LANES, d, far);                        \
    }
#endif

NPG_PAIR(i16, int16_t, vi32, npg_pack16)
NPG_PAIR(u16, uint16_t, vi32, npg_pack16)
NPG_PAIR(f16, uint16_t, vf32, npg_pack_f16)
NPG_PAIR(bf16, uint16_t, vf32, npg_pack_bf16)
NPG_QUAD(i8, int8_t, vi32, npg_pack8)
NPG_QUAD(u8, uint8_t, vi32, npg_pack8)
NPG_QUAD(bool, uint8_t, vbool, npg_pack_bools)
