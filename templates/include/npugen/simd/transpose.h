/* Copies between a tensor and a tile that has the tensor's vector axis innermost.

   For elements of B bits, with all counts in elements:

   load_tile_B(tile, pitch, source, lane_stride, step, count, lanes) sets
       tile[t * pitch + l] = source[l * lane_stride + t * step]     for t < count and l < lanes,
   and zeroes the other lanes up to NPG_LANES. store_tile_B(target, lane_stride, step, tile, pitch,
   count, lanes) is its reverse, and touches those elements alone.

   load_records_B(tile, pitch, source, fields, lanes) and store_records_B(target, tile, pitch,
   fields, lanes) do the same for dense records with a constant 2, 3, 4, 6 or 8 fields. They
   are inlined, so that a small tile can stay in registers. stream_records_B(target, tile, pitch,
   fields, lanes, far) stores past the caches if `far`. */

/* How far ahead to fetch: bytes along each of many streams, and rows. */
enum { NPG_AHEAD_EACH = 256, NPG_AHEAD_ROWS = 8 };

/* For runs that start `span` bytes apart. Short ones that follow each other are one stream. */
NPG_INLINE i64 npg_ahead_in_runs(i64 span) {
    int is_short = span <= NPG_AHEAD_EACH && span >= -NPG_AHEAD_EACH;
    return is_short ? 2 * NPG_LANES * span : NPG_AHEAD_EACH;
}

#if NPG_LANES >= 8
#include "byte_records.h"
#include "quads.h"
#endif
#if NPG_LANES == 8
#include "transpose_avx2.h"
#endif

#define NPG_PASTE(a, b) a##b
#define NPG_JOIN(a, b) NPG_PASTE(a, b)
#define NPG_FOR_WIDTH(name) NPG_JOIN(name, NPG_BITS)

/* Shuffles of two rows, each of NPG_N lanes */
#define NPG_INTERLEAVED(lane, first) ((first) + (lane) / 2 + (lane) % 2 * NPG_N)
#define NPG_LOW_BLOCKS(lane, size) NPG_EVEN_BLOCKS(lane, size, NPG_N)
#define NPG_HIGH_BLOCKS(lane, size) NPG_ODD_BLOCKS(lane, size, NPG_N)

/* Three is prime to NPG_N, so in three rows of three-field records each field takes every lane
   exactly once. Two blends collect it, and one permutation orders it. */
#define NPG_FIELD_AT(row, lane) (((row) * NPG_N + (lane)) % 3)
#define NPG_TAKE_ROW_1(lane, field) ((lane) + NPG_N * (NPG_FIELD_AT(1, lane) == (field)))
#define NPG_TAKE_ROW_2(lane, field) ((lane) + NPG_N * (NPG_FIELD_AT(2, lane) == (field)))
#define NPG_TAKE_FIELD_1(lane, row) ((lane) + NPG_N * (NPG_FIELD_AT(row, lane) == 1))
#define NPG_TAKE_FIELD_2(lane, row) ((lane) + NPG_N * (NPG_FIELD_AT(row, lane) == 2))
#define NPG_LANE_OF_RECORD(record, field) ((3 * (record) + (field)) % NPG_N)
#define NPG_RECORD_OF_LANE(lane, field) \
    (11 * ((lane) + 16 - (field)) % NPG_N) /* 3 * 11 = 1, mod 32 */

#define NPG_N NPG_LANES
#define NPG_EACH NPG_EACH_LANE
#define NPG_ROW NPG_FOR_WIDTH(npg_packed)
#define NPG_ROW_BELOW lanes_below
#define NPG_LOAD_ROW NPG_FOR_WIDTH(npg_load)
#define NPG_STORE_ROW NPG_FOR_WIDTH(npg_store)

#define NPG_BITS 8
#include "transpose_width.h"
#undef NPG_BITS
#define NPG_BITS 16
#include "transpose_width.h"
#undef NPG_BITS
#define NPG_BITS 32
#include "transpose_width.h"
#undef NPG_BITS

/* A register holds half the lanes of 64-bit elements, so they take two passes. */
#undef NPG_N
#undef NPG_EACH
#undef NPG_ROW
#undef NPG_ROW_BELOW
#undef NPG_LOAD_ROW
#undef NPG_STORE_ROW
#define NPG_N NPG_HALF
#define NPG_EACH NPG_EACH_OF_HALF
#define NPG_ROW hu64
#define NPG_ROW_BELOW npg_half_below
#define NPG_LOAD_ROW npg_load_half
#define NPG_STORE_ROW npg_store_half
#define NPG_BITS 64
#include "transpose_width.h"
#undef NPG_BITS
