/* Transpositions on AVX2 and AVX-512, which shuffle fastest within each quad: four words of a
   register. Loading each quad by itself does the rest of the work.

   load_quad_tile_32(tile, source, lane_stride, lanes) is an inlined load_tile_32 of four adjacent
   elements. */

#define NPG_QUADS (NPG_LANES / 4)

/* The low or high elements of two rows in turn, in each quad by itself */
#define NPG_ZIPPED(lane, high) \
    ((lane) / 4 * 4 + (lane) % 4 / 2 + 2 * (high) + (lane) % 2 * NPG_LANES)
NPG_INLINE vu32 npg_zip_quads32(vu32 a, vu32 b, int high) {
    return high ? NPG_SHUFFLE(a, b, NPG_EACH_LANE(NPG_ZIPPED, 1))
                : NPG_SHUFFLE(a, b, NPG_EACH_LANE(NPG_ZIPPED, 0));
}
#define NPG_ZIPPED_PAIRS(lane, high) ((lane) / 2 * 2 + (high) + (lane) % 2 * NPG_HALF)
NPG_INLINE hu64 npg_zip_quads64(hu64 a, hu64 b, int high) {
    return high ? NPG_SHUFFLE(a, b, NPG_EACH_OF_HALF(NPG_ZIPPED_PAIRS, 1))
                : NPG_SHUFFLE(a, b, NPG_EACH_OF_HALF(NPG_ZIPPED_PAIRS, 0));
}

/* Transposes the square that four rows have in each quad. */
NPG_INLINE void npg_transpose_quads(vu32 *rows) {
    vu32 pairs[4];
    NPG_UNROLL for (int k = 0; k < 4; k++)
        pairs[k] = npg_zip_quads32(rows[k % 2 * 2], rows[k % 2 * 2 + 1], k / 2);
    NPG_UNROLL for (int k = 0; k < 4; k++)
        rows[k] = (vu32)npg_zip_quads64((hu64)pairs[k / 2 * 2], (hu64)pairs[k / 2 * 2 + 1], k % 2);
}

/* Each quad comes from `offset` past its own start. */
NPG_INLINE vu32 npg_load_quads(const u32 *const *starts, i64 offset) {
#define NPG_QUAD_AT(quad) ((const __m128i *)(starts[quad] + offset))
#if NPG_LANES == 8
    return (vu32)_mm256_loadu2_m128i(NPG_QUAD_AT(1), NPG_QUAD_AT(0));
#else
    return (vu32)npg_join_floats((hf32)_mm256_loadu2_m128i(NPG_QUAD_AT(1), NPG_QUAD_AT(0)),
                                 (hf32)_mm256_loadu2_m128i(NPG_QUAD_AT(3), NPG_QUAD_AT(2)));
#endif
#undef NPG_QUAD_AT
}

NPG_INLINE void npg_load_quad(u32 *tile, i64 pitch, const u32 *source, i64 lane_stride) {
    /* Four quads make a line, so each fetches ahead for a quarter of the lanes. */
    i64 fetched = (i64)((uintptr_t)source / 16 % 4) * lane_stride;
    const u32 *starts[NPG_QUADS];
    NPG_UNROLL for (int quad = 0; quad < NPG_QUADS; quad++) {
        starts[quad] = source + 4 * quad * lane_stride;
        /* GCC would keep a pointer for each lane, and run out of registers. */
        __asm__("" : "+r"(starts[quad]));
        npg_fetch_ahead(starts[quad] + fetched, npg_ahead_in_runs(4 * lane_stride));
    }
    vu32 rows[4];
    NPG_UNROLL for (int l = 0; l < 4; l++) rows[l] = npg_load_quads(starts, l * lane_stride);
    npg_transpose_quads(rows);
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
