/* Records on AVX2, which is slow to shuffle across the two quads of a register. */

/* The even or odd elements of two rows, in each quad by itself */
NPG_INLINE vu32 npg_unzip_quads32(vu32 a, vu32 b, int odd) {
    return (vu32)(odd ? _mm256_shuffle_ps((vf32)a, (vf32)b, 0xdd)
                      : _mm256_shuffle_ps((vf32)a, (vf32)b, 0x88));
}
#define npg_unzip_quads64 npg_zip_quads64

NPG_INLINE vu32 npg_join_halves(vu32 a, vu32 b, int high) {
    return high ? odds_vu32(a, b, NPG_HALF) : evens_vu32(a, b, NPG_HALF);
}

/* Four rows of four-field records to a row for each field, and back */
NPG_INLINE void npg_split_fours(vu32 *rows) {
    vu32 old[4] = {rows[0], rows[1], rows[2], rows[3]};
    NPG_UNROLL for (int k = 0; k < 4; k++)
        rows[k] = npg_join_halves(old[k / 2], old[k / 2 + 2], k % 2);
    npg_transpose_quads(rows);
}
NPG_INLINE void npg_join_fours(vu32 *rows) {
    npg_transpose_quads(rows);
    vu32 old[4] = {rows[0], rows[1], rows[2], rows[3]};
    NPG_UNROLL for (int k = 0; k < 4; k++)
        rows[k] = npg_join_halves(old[k % 2 * 2], old[k % 2 * 2 + 1], k / 2);
}
