/* Transpositions on AVX2, which is slow to shuffle across the halves of a register. Loading each
   half by itself does that part.

   load_quad_tile_32(tile, source, lane_stride, lanes) is an inlined load_tile_32 of four adjacent
   elements. load_byte_records_32(tile, pitch, source, fields, lanes) is load_records_8 into a tile
   of 32-bit elements. store_byte_records_32 and stream_byte_records_32 are store_records_8 and
   stream_records_8 out of such a tile, for up to four fields. */

/* The even or odd elements of two rows, and the reverse, in each half of the register by itself */

NPG_INLINE vu32 npg_unzip_halves32(vu32 a, vu32 b, int odd) {
    return (vu32)(odd ? _mm256_shuffle_ps((vf32)a, (vf32)b, 0xdd)
                      : _mm256_shuffle_ps((vf32)a, (vf32)b, 0x88));
}
NPG_INLINE vu32 npg_zip_halves32(vu32 a, vu32 b, int high) {
    return high ? NPG_SHUFFLE(a, b, 2, 10, 3, 11, 6, 14, 7, 15)
                : NPG_SHUFFLE(a, b, 0, 8, 1, 9, 4, 12, 5, 13);
}
NPG_INLINE hu64 npg_zip_halves64(hu64 a, hu64 b, int high) {
    return high ? odds_hu64(a, b, 1) : evens_hu64(a, b, 1);
}
#define npg_unzip_halves64 npg_zip_halves64

NPG_INLINE vu32 npg_load_halves(const void *low, const void *high) {
    return (vu32)_mm256_loadu2_m128i(high, low);
}

/* Transposes the square that four rows have in each half. */
NPG_INLINE void npg_transpose_halves(vu32 *rows) {
    vu32 pairs[4];
    NPG_UNROLL for (int k = 0; k < 4; k++)
        pairs[k] = npg_zip_halves32(rows[k % 2 * 2], rows[k % 2 * 2 + 1], k / 2);
    NPG_UNROLL for (int k = 0; k < 4; k++)
        rows[k] = (vu32)npg_zip_halves64((hu64)pairs[k / 2 * 2], (hu64)pairs[k / 2 * 2 + 1], k % 2);
}

NPG_INLINE vu32 npg_join_halves(vu32 a, vu32 b, int high) {
    return high ? odds_vu32(a, b, NPG_HALF) : evens_vu32(a, b, NPG_HALF);
}

/* Four rows of four-field records to a row for each field, and back */
NPG_INLINE void npg_split_fours(vu32 *rows) {
    vu32 old[4] = {rows[0], rows[1], rows[2], rows[3]};
    NPG_UNROLL for (int k = 0; k < 4; k++)
        rows[k] = npg_join_halves(old[k / 2], old[k / 2 + 2], k % 2);
    npg_transpose_halves(rows);
}
NPG_INLINE void npg_join_fours(vu32 *rows) {
    npg_transpose_halves(rows);
    vu32 old[4] = {rows[0], rows[1], rows[2], rows[3]};
    NPG_UNROLL for (int k = 0; k < 4; k++)
        rows[k] = npg_join_halves(old[k % 2 * 2], old[k % 2 * 2 + 1], k / 2);
}

NPG_INLINE void npg_load_quad(u32 *tile, i64 pitch, const u32 *source, i64 lane_stride) {
    /* GCC would keep a pointer for each lane, and run out of registers. */
    const u32 *upper = source + 4 * lane_stride;
    __asm__("" : "+r"(source), "+r"(upper));
    /* Four quads make a line, so each fetches ahead for a quarter of the lanes. */
    const u32 *fetched = source + (i64)((uintptr_t)source / 16 % 4) * lane_stride;
    npg_fetch_ahead(fetched, npg_ahead_in_runs(4 * lane_stride));
    npg_fetch_ahead(fetched + 4 * lane_stride, npg_ahead_in_runs(4 * lane_stride));
    vu32 rows[4];
    NPG_UNROLL for (int l = 0; l < 4; l++)
        rows[l] = npg_load_halves(source + l * lane_stride, upper + l * lane_stride);
    npg_transpose_halves(rows);
    NPG_UNROLL for (int t = 0; t < 4; t++) npg_store32(tile + t * pitch, rows[t]);
}

NPG_OUTLINE void load_tile_32(void *tile, i64 pitch, const void *source, i64 lane_stride, i64 step,
                              i64 count, i64 lanes);

NPG_INLINE void load_quad_tile_32(void *tile, const void *source, i64 lane_stride, i64 lanes) {
    if (lanes == NPG_LANES) return npg_load_quad(tile, NPG_LANES, source, lane_stride);
    /* The tile itself could not stay in registers if its address left this function. */
    u32 copy[4 * NPG_LANES];
    load_tile_32(copy, NPG_LANES, source, lane_stride, 1, 4, lanes);
    NPG_UNROLL for (int k = 0; k < 4 * NPG_LANES; k += NPG_LANES)
        npg_store32((u32 *)tile + k, npg_load32(copy + k));
}

/* Each lane takes the byte of its half that `places` names, or 0 for one outside the half. */
NPG_INLINE vu32 npg_spread_bytes(vu32 bytes, vi32 places) {
    vi32 control = places | (vi32)((vu32)places > 15) | (i32)0x80808000;
    return (vu32)_mm256_shuffle_epi8((__m256i)bytes, (__m256i)control);
}

NPG_INLINE void load_byte_records_32(void *tile, i64 pitch, const void *source, int fields,
                                     i64 lanes) {
    uint8_t whole[8 * NPG_LANES] = {0};
    const uint8_t *p = source;
    npg_fetch_ahead(p, NPG_AHEAD_ALONE);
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

typedef union { vu32 vector; npg_packed8 rows[4]; } npg_byte_records;

/* Each half collects its four records, and then the gap between the halves is closed. */
NPG_INLINE npg_byte_records npg_join_byte_records(const u32 *tile, i64 pitch, int fields) {
    vu32 halves = {0};
    NPG_UNROLL for (int k = 0; k < 4; k++) {
        if (k >= fields) continue;
#define NPG_FROM(at) (u32)((at) % fields == k && (at) < 4 * fields ? (at) / fields * 4 : 0x80)
#define NPG_WORD(at) \
    (NPG_FROM(at) | NPG_FROM(at + 1) << 8 | NPG_FROM(at + 2) << 16 | NPG_FROM(at + 3) << 24)
        vi32 field = (vi32)npg_load32(tile + k * pitch);
        halves |= (vu32)npg_pick_bytes(field, NPG_WORD(0), NPG_WORD(4), NPG_WORD(8), NPG_WORD(12));
#undef NPG_WORD
#undef NPG_FROM
    }
    vi32 words = iota_vi32() + ((iota_vi32() >= fields) & (4 - fields));
    if (fields < 4) halves = (vu32)_mm256_permutevar8x32_epi32((__m256i)halves, (__m256i)words);
    return (npg_byte_records){halves};
}

NPG_INLINE void store_byte_records_32(void *target, const void *tile, i64 pitch, int fields,
                                      i64 lanes) {
    npg_byte_records records = npg_join_byte_records(tile, pitch, fields);
    vi32 words = (vi32)records.vector;
    if (lanes < NPG_LANES) __builtin_memcpy(target, &records, (size_t)(lanes * fields));
    else if (fields == 4) npg_store32(target, records.vector);
    else _mm_storeu_si128(target, npg_low_words(words));
    if (lanes == NPG_LANES && fields == 3)
        _mm_storel_epi64((__m128i *)target + 1, npg_high_words(words));
}

NPG_INLINE void stream_byte_records_32(void *target, const void *tile, i64 pitch, int fields,
                                       int far) {
    if (NPG_LIKELY(!far)) return store_byte_records_32(target, tile, pitch, fields, NPG_LANES);
    npg_byte_records records = npg_join_byte_records(tile, pitch, fields);
    NPG_UNROLL for (int k = 0; k < 4; k++)
        if (k < fields) npg_stream8((uint8_t *)target + k * NPG_LANES, records.rows[k]);
}
