/* Dense records of bytes on AVX2 and AVX-512, where one shuffle both moves a field and changes its
   width. Each quad of a register handles four records.

   load_byte_records_32(tile, pitch, source, fields, lanes) is load_records_8 into a tile of 32-bit
   elements. store_byte_records_32 and stream_byte_records_32 are store_records_8 and
   stream_records_8 out of such a tile, for up to four fields. */

NPG_INLINE vu32 npg_shuffle_bytes(vu32 v, vi32 control) {
#if NPG_LANES == 8
    return (vu32)_mm256_shuffle_epi8((__m256i)v, (__m256i)control);
#else
    return (vu32)_mm512_shuffle_epi8((__m512i)v, (__m512i)control);
#endif
}

NPG_INLINE vu32 npg_permute_words(vu32 v, vi32 words) {
#if NPG_LANES == 8
    return (vu32)_mm256_permutevar8x32_epi32((__m256i)v, (__m256i)words);
#else
    return (vu32)_mm512_permutexvar_epi32((__m512i)words, (__m512i)v);
#endif
}

/* Each lane takes the byte of its quad that `places` names, or 0 for one outside the quad. */
NPG_INLINE vu32 npg_spread_bytes(vu32 bytes, vi32 places) {
    return npg_shuffle_bytes(bytes, places | (vi32)((vu32)places > 15) | (i32)0x80808000);
}

#if NPG_LANES == 8
NPG_INLINE vu32 npg_load_halves(const void *low, const void *high) {
    return (vu32)_mm256_loadu2_m128i(high, low);
}

NPG_INLINE void load_byte_records_32(void *tile, i64 pitch, const void *source, int fields,
                                     i64 lanes) {
    uint8_t whole[8 * NPG_LANES] = {0};
    const uint8_t *p = source;
    if (lanes < NPG_LANES) p = __builtin_memcpy(whole, source, (size_t)(lanes * fields));
    /* Four records are one load or two, and no load may reach past the last record. */
    int end = fields * NPG_LANES - 16, middle = fields > 4 ? 4 * fields : end;
    vi32 starts = iota_vi32() * fields - ((iota_vi32() >= 4) & middle);
    NPG_UNROLL for (int k = 0; k < 8; k++) {
        if (k >= fields) continue;
        vu32 field = npg_spread_bytes(npg_load_halves(p, p + middle), starts + k);
        if (fields > 4) {
            vu32 later = npg_load_halves(p + middle - 16, p + end);
            field |= npg_spread_bytes(later, starts + k - (middle - 16));
        }
        npg_store32((u32 *)tile + k * pitch, field);
    }
}

NPG_INLINE void npg_store_bytes(void *target, vu32 bytes, i64 count) {
    if (count == 32) return npg_store32(target, bytes);
    if (count != 16 && count != 24) return (void)__builtin_memcpy(target, &bytes, (size_t)count);
    _mm_storeu_si128(target, npg_low_words((vi32)bytes));
    if (count == 24) _mm_storel_epi64((__m128i *)target + 1, npg_high_words((vi32)bytes));
}
#else
NPG_INLINE __mmask64 npg_bytes_below(i64 count) {
    return count >= 64 ? ~(u64)0 : ((u64)1 << npg_limit(count, 63)) - 1;
}

NPG_INLINE vu32 npg_load_bytes(const void *source, i64 count) {
    return (vu32)_mm512_maskz_loadu_epi8(npg_bytes_below(count), source);
}

NPG_INLINE void load_byte_records_32(void *tile, i64 pitch, const void *source, int fields,
                                     i64 lanes) {
    const uint8_t *p = source;
    vu32 low = npg_load_bytes(p, lanes * fields), high = {0};
    /* Four records are `fields` words, of which a quad holds the first four or the rest. */
    vi32 words = (iota_vi32() >> 2) * fields + (iota_vi32() & 3);
    if (fields > 4) {
        __m512i a = (__m512i)low, b = (__m512i)npg_load_bytes(p + 64, lanes * fields - 64);
        low = (vu32)_mm512_permutex2var_epi32(a, (__m512i)words, b);
        high = (vu32)_mm512_permutex2var_epi32(a, (__m512i)(words + 4), b);
    } else if (fields < 4) {
        low = npg_permute_words(low, words);
    }
    vi32 starts = (iota_vi32() & 3) * fields;
    NPG_UNROLL for (int k = 0; k < 8; k++) {
        if (k >= fields) continue;
        vu32 field = npg_spread_bytes(low, starts + k);
        if (fields > 4) field |= npg_spread_bytes(high, starts + k - 16);
        npg_store32((u32 *)tile + k * pitch, field);
    }
}

NPG_INLINE void npg_store_bytes(void *target, vu32 bytes, i64 count) {
    _mm512_mask_storeu_epi8(target, npg_bytes_below(count), (__m512i)bytes);
}
#endif

typedef union { vu32 vector; npg_packed8 rows[4]; } npg_byte_records;

/* Each quad collects its four records, and then the gaps between the quads are closed. */
NPG_INLINE npg_byte_records npg_join_byte_records(const u32 *tile, i64 pitch, int fields) {
#define NPG_FROM(at, k) (u32)((at) % fields == k && (at) < 4 * fields ? (at) / fields * 4 : 0x80)
#define NPG_TWO_BYTES(at, k) (NPG_FROM(at, k) | NPG_FROM(at + 1, k) << 8)
#define NPG_COLLECTING(lane, k) \
    (i32)(NPG_TWO_BYTES((lane) % 4 * 4, k) | NPG_TWO_BYTES((lane) % 4 * 4 + 2, k) << 16)
#define NPG_CLOSING(lane, unused) ((lane) / fields * 4 + (lane) % fields)
    vu32 quads = {0};
    NPG_UNROLL for (int k = 0; k < 4; k++) {
        vi32 control = {NPG_EACH_LANE(NPG_COLLECTING, k)};
        if (k < fields) quads |= npg_shuffle_bytes(npg_load32(tile + k * pitch), control);
    }
    vi32 words = {NPG_EACH_LANE(NPG_CLOSING, 0)};
    return (npg_byte_records){fields < 4 ? npg_permute_words(quads, words) : quads};
#undef NPG_CLOSING
#undef NPG_COLLECTING
#undef NPG_TWO_BYTES
#undef NPG_FROM
}

NPG_INLINE void store_byte_records_32(void *target, const void *tile, i64 pitch, int fields,
                                      i64 lanes) {
    npg_store_bytes(target, npg_join_byte_records(tile, pitch, fields).vector, lanes * fields);
}

NPG_INLINE void stream_byte_records_32(void *target, const void *tile, i64 pitch, int fields,
                                       i64 lanes, int far) {
    if (NPG_LIKELY(!far) || lanes < NPG_LANES)
        return store_byte_records_32(target, tile, pitch, fields, lanes);
    npg_byte_records records = npg_join_byte_records(tile, pitch, fields);
    NPG_UNROLL for (int k = 0; k < 4; k++)
        if (k < fields) npg_stream8((uint8_t *)target + k * NPG_LANES, records.rows[k]);
}
