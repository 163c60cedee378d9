/* transpose.h for one width: elements of NPG_BITS bits, in rows of NPG_N to a register. */

#define W NPG_FOR_WIDTH
#define Row NPG_ROW
#define Element NPG_JOIN(NPG_JOIN(uint, NPG_BITS), _t)
#define MASKED (NPG_BITS >= NPG_NARROWEST_MASKED)
#define PICK(a, b, pattern, k) NPG_SHUFFLE(a, b, NPG_EACH(pattern, k))

/* Element by element, for any strides */

NPG_OUTLINE void W(npg_load_any)(Element *tile, i64 pitch, const Element *source, i64 lane_stride,
                                 i64 step, i64 count, i64 lanes) {
    for (i64 t = 0; t < count; t++) {
        NPG_STORE_ROW(tile + t * pitch, (Row){0});
        for (i64 l = 0; l < lanes; l++) tile[t * pitch + l] = source[l * lane_stride + t * step];
    }
}

NPG_OUTLINE void W(npg_store_any)(Element *target, i64 lane_stride, i64 step, const Element *tile,
                                  i64 pitch, i64 count, i64 lanes) {
    for (i64 l = 0; l < lanes; l++)
        for (i64 t = 0; t < count; t++) target[l * lane_stride + t * step] = tile[t * pitch + l];
}

/* Transposes each square of `size` rows by `size` lanes. */
NPG_INLINE void W(npg_transpose_squares)(Row *rows, int size) {
#define EXCHANGE(block)                                                     \
    if (block < size) {                                                     \
        NPG_UNROLL for (int r = 0; r < size; r++) {                         \
            if (r & block) continue;                                        \
            Row a = rows[r], b = rows[(r + block) % NPG_N];                 \
            rows[r] = PICK(a, b, NPG_LOW_BLOCKS, block);                    \
            rows[(r + block) % NPG_N] = PICK(a, b, NPG_HIGH_BLOCKS, block); \
        }                                                                   \
    }
    EXCHANGE(8) EXCHANGE(4) EXCHANGE(2) EXCHANGE(1)
#undef EXCHANGE
}

/* Dense records */

#if NPG_LANES == 8 && NPG_BITS >= 32
/* Whole halves change places, and the rest stays within a half. */
NPG_INLINE void W(npg_unzip)(Row *a, Row *b) {
    Row low = PICK(*a, *b, NPG_LOW_BLOCKS, NPG_N / 2);
    Row high = PICK(*a, *b, NPG_HIGH_BLOCKS, NPG_N / 2);
    *a = W(npg_unzip_quads)(low, high, 0), *b = W(npg_unzip_quads)(low, high, 1);
}

NPG_INLINE void W(npg_zip)(Row *a, Row *b) {
    Row low = W(npg_zip_quads)(*a, *b, 0), high = W(npg_zip_quads)(*a, *b, 1);
    *a = PICK(low, high, NPG_LOW_BLOCKS, NPG_N / 2);
    *b = PICK(low, high, NPG_HIGH_BLOCKS, NPG_N / 2);
}
#else
NPG_INLINE void W(npg_unzip)(Row *a, Row *b) {
    Row even = PICK(*a, *b, NPG_EVERY_OTHER, 0), odd = PICK(*a, *b, NPG_EVERY_OTHER, 1);
    *a = even, *b = odd;
}

NPG_INLINE void W(npg_zip)(Row *a, Row *b) {
    Row low = PICK(*a, *b, NPG_INTERLEAVED, 0), high = PICK(*a, *b, NPG_INTERLEAVED, NPG_N / 2);
    *a = low, *b = high;
}
#endif

NPG_INLINE void W(npg_split_records)(Row *rows, i64 fields) {
    if (fields == 3) {
#define COLLECT(k) PICK(PICK(rows[0], rows[1], NPG_TAKE_ROW_1, k), rows[2], NPG_TAKE_ROW_2, k)
        Row a = COLLECT(0), b = COLLECT(1), c = COLLECT(2);
#undef COLLECT
        rows[0] = PICK(a, a, NPG_LANE_OF_RECORD, 0);
        rows[1] = PICK(b, b, NPG_LANE_OF_RECORD, 1);
        rows[2] = PICK(c, c, NPG_LANE_OF_RECORD, 2);
        return;
    }
#if NPG_LANES == 8 && NPG_BITS == 32
    if (fields == 4) return npg_split_fours(rows);
#endif
    W(npg_unzip)(&rows[0], &rows[1]);
    if (fields == 4) {
        W(npg_unzip)(&rows[2], &rows[3]);
        W(npg_unzip)(&rows[0], &rows[2]);
        W(npg_unzip)(&rows[1], &rows[3]);
    }
}

NPG_INLINE void W(npg_join_records)(Row *rows, i64 fields) {
    if (fields == 3) {
        Row a = PICK(rows[0], rows[0], NPG_RECORD_OF_LANE, 0);
        Row b = PICK(rows[1], rows[1], NPG_RECORD_OF_LANE, 1);
        Row c = PICK(rows[2], rows[2], NPG_RECORD_OF_LANE, 2);
#define COLLECT(k) PICK(PICK(a, b, NPG_TAKE_FIELD_1, k), c, NPG_TAKE_FIELD_2, k)
        rows[0] = COLLECT(0), rows[1] = COLLECT(1), rows[2] = COLLECT(2);
#undef COLLECT
        return;
    }
#if NPG_LANES == 8 && NPG_BITS == 32
    if (fields == 4) return npg_join_fours(rows);
#endif
    if (fields == 4) {
        W(npg_zip)(&rows[1], &rows[3]);
        W(npg_zip)(&rows[0], &rows[2]);
        W(npg_zip)(&rows[2], &rows[3]);
    }
    W(npg_zip)(&rows[0], &rows[1]);
}

/* A record of six or eight fields is two of half as many. */

NPG_INLINE void W(npg_records_to_fields)(Row *rows, i64 fields) {
    if (fields <= 4) return W(npg_split_records)(rows, fields);
    i64 half = fields / 2;
    W(npg_split_records)(rows, half);
    W(npg_split_records)(rows + half, half);
    NPG_UNROLL for (int k = 0; k < 4; k++)
        if (k < half) W(npg_unzip)(&rows[k], &rows[half + k]);
}

NPG_INLINE void W(npg_fields_to_records)(Row *rows, i64 fields) {
    if (fields <= 4) return W(npg_join_records)(rows, fields);
    i64 half = fields / 2;
    NPG_UNROLL for (int k = 0; k < 4; k++)
        if (k < half) W(npg_zip)(&rows[k], &rows[half + k]);
    W(npg_join_records)(rows, half);
    W(npg_join_records)(rows + half, half);
}

/* The first `count` elements of a row, for any count. */
NPG_INLINE Row W(npg_load_start)(const Element *p, i64 count) {
    if (NPG_LANES < 16 && NPG_LIKELY(count >= NPG_N)) return NPG_LOAD_ROW(p);
    return W(npg_load_where)(p, NPG_ROW_BELOW(count));
}

NPG_INLINE void W(npg_store_start)(Element *p, Row row, i64 count) {
    if (NPG_LANES < 16 && NPG_LIKELY(count >= NPG_N)) NPG_STORE_ROW(p, row);
    else W(npg_store_where)(p, row, NPG_ROW_BELOW(count));
}

NPG_INLINE void W(load_records_)(void *tile, i64 pitch, const void *source, i64 fields, i64 lanes) {
    NPG_UNROLL for (int first = 0; first < NPG_LANES; first += NPG_N) {
        Row rows[8] = {{0}};
        NPG_UNROLL for (int k = 0; k < 8; k++) {
            if (k >= fields) continue;
            i64 at = first * fields + k * NPG_N;
            const Element *p = (const Element *)source + at;
            rows[k] =
                lanes == NPG_LANES ? NPG_LOAD_ROW(p) : W(npg_load_start)(p, lanes * fields - at);
#if NPG_BITS >= 32
            /* Several shuffles use it, and each would load it again. */
            NPG_KEEP_IN_REGISTER(rows[k]);
#endif
        }
        W(npg_records_to_fields)(rows, fields);
        NPG_UNROLL for (int k = 0; k < 8; k++)
            if (k < fields) NPG_STORE_ROW((Element *)tile + k * pitch + first, rows[k]);
    }
}

NPG_INLINE void W(store_records_)(void *target, const void *tile, i64 pitch, i64 fields,
                                  i64 lanes) {
    NPG_UNROLL for (int first = 0; first < NPG_LANES; first += NPG_N) {
        Row rows[8] = {{0}};
        NPG_UNROLL for (int k = 0; k < 8; k++)
            if (k < fields) rows[k] = NPG_LOAD_ROW((const Element *)tile + k * pitch + first);
        W(npg_fields_to_records)(rows, fields);
        NPG_UNROLL for (int k = 0; k < 8; k++) {
            if (k >= fields) continue;
            i64 at = first * fields + k * NPG_N;
            if (lanes == NPG_LANES) NPG_STORE_ROW((Element *)target + at, rows[k]);
            else W(npg_store_start)((Element *)target + at, rows[k], lanes * fields - at);
        }
    }
}

NPG_INLINE void W(stream_records_)(void *target, const void *tile, i64 pitch, i64 fields, i64 lanes,
                                   int far) {
    if (lanes != NPG_LANES && (NPG_LIKELY(!far) || lanes * fields % NPG_N))
        return W(store_records_)(target, tile, pitch, fields, lanes);
    Element records[8 * NPG_LANES];
    W(store_records_)(records, tile, pitch, fields, NPG_LANES);
    if (NPG_LIKELY(!far) || (uintptr_t)target % sizeof(Row)) {
        NPG_UNROLL for (int k = 0; k < 8 * NPG_LANES; k += NPG_N)
            if (k < fields * NPG_LANES && k < fields * lanes)
                NPG_STORE_ROW((Element *)target + k, NPG_LOAD_ROW(records + k));
    } else {
        NPG_UNROLL for (int k = 0; k < 8 * NPG_LANES; k += NPG_N)
            if (k < fields * NPG_LANES && k < fields * lanes)
                W(npg_stream_aligned)((Element *)target + k, NPG_LOAD_ROW(records + k));
    }
}

/* Blocks of up to `size` consecutive elements from each lane's run. Row r holds the runs of lanes
   r, r + size, and so on, side by side. */

/* Where a block has masks, they serve the whole ones too: the code is half as long. */
#define WHOLE (!MASKED || (NPG_LANES < 16 && size == NPG_N && count == NPG_N && lanes == NPG_N))
#define RUN(first) (NPG_ROW_BELOW(first + count) & ~NPG_ROW_BELOW(first))

NPG_INLINE void W(npg_load_block)(Element *tile, i64 pitch, const Element *source, i64 lane_stride,
                                  i64 count, i64 lanes, int size) {
    i64 ahead = npg_ahead_in_runs(lane_stride * (i64)sizeof(Element));
    Row rows[NPG_N];
    NPG_UNROLL for (int l = 0; l < NPG_N; l++) {
        int first = l / size * size;
        const Element *p = source + l * lane_stride - first;
        Row run = {0};
        npg_fetch_ahead(p, ahead);
        if (l < lanes) run = WHOLE ? NPG_LOAD_ROW(p) : W(npg_load_where)(p, RUN(first));
        rows[l % size] = first ? rows[l % size] | run : run;
    }
    W(npg_transpose_squares)(rows, size);
    NPG_UNROLL for (int t = 0; t < size; t++)
        if (t < count) NPG_STORE_ROW(tile + t * pitch, rows[t]);
}

NPG_INLINE void W(npg_store_block)(Element *target, i64 lane_stride, const Element *tile, i64 pitch,
                                   i64 count, i64 lanes, int size) {
    Row rows[NPG_N];
    NPG_UNROLL for (int t = 0; t < size; t++)
        rows[t] = NPG_LOAD_ROW(tile + (t < count ? t * pitch : 0));
    W(npg_transpose_squares)(rows, size);
    NPG_UNROLL for (int l = 0; l < NPG_N; l++) {
        int first = l / size * size;
        Element *p = target + l * lane_stride - first;
        if (l >= lanes) continue;
        if (WHOLE) NPG_STORE_ROW(p, rows[l % size]);
        else W(npg_store_where)(p, rows[l % size], RUN(first));
    }
}

#undef WHOLE
#undef RUN

/* Tiles, a register's worth of lanes at a time */

NPG_INLINE void W(npg_load_rows)(Element *tile, i64 pitch, const Element *source, i64 step,
                                 i64 count, i64 lanes) {
    for (i64 t = 0; t < count; t++) {
        npg_fetch_ahead(source + t * step, NPG_AHEAD_ROWS * step * (i64)sizeof(Element));
        NPG_STORE_ROW(tile + t * pitch, W(npg_load_start)(source + t * step, lanes));
    }
}

NPG_INLINE void W(npg_load_runs)(Element *tile, i64 pitch, const Element *source, i64 lane_stride,
                                 i64 count, i64 lanes) {
    i64 t = 0;
#if NPG_LANES >= 8 && NPG_BITS == 32
    for (; lanes == NPG_LANES && t + 4 <= count; t += 4)
        npg_load_quad(tile + t * pitch, pitch, source + t, lane_stride);
#endif
    for (; t < count; t += NPG_N) {
        i64 left = npg_limit(count - t, NPG_N);
        Element *rows = tile + t * pitch;
        if (MASKED && left <= NPG_N / 2)
            W(npg_load_block)(rows, pitch, source + t, lane_stride, left, lanes, NPG_N / 2);
        else if (MASKED || left == NPG_N)
            W(npg_load_block)(rows, pitch, source + t, lane_stride, left, lanes, NPG_N);
        else
            W(npg_load_any)(rows, pitch, source + t, lane_stride, 1, left, lanes);
    }
}

NPG_INLINE void W(npg_store_runs)(Element *target, i64 lane_stride, const Element *tile, i64 pitch,
                                  i64 count, i64 lanes) {
    for (i64 t = 0; t < count; t += NPG_N) {
        i64 left = npg_limit(count - t, NPG_N);
        const Element *rows = tile + t * pitch;
        if (MASKED && left <= NPG_N / 2)
            W(npg_store_block)(target + t, lane_stride, rows, pitch, left, lanes, NPG_N / 2);
        else if (MASKED || left == NPG_N)
            W(npg_store_block)(target + t, lane_stride, rows, pitch, left, lanes, NPG_N);
        else
            W(npg_store_any)(target + t, lane_stride, 1, rows, pitch, left, lanes);
    }
}

NPG_OUTLINE void W(load_tile_)(void *tile, i64 pitch, const void *source, i64 lane_stride, i64 step,
                               i64 count, i64 lanes) {
    if (step == 1 && lane_stride == count && lanes == NPG_LANES) {
        if (count == 2) return W(load_records_)(tile, pitch, source, 2, NPG_LANES);
        if (count == 3) return W(load_records_)(tile, pitch, source, 3, NPG_LANES);
        if (count == 4) return W(load_records_)(tile, pitch, source, 4, NPG_LANES);
    }
    _Pragma("GCC unroll 1") for (int first = 0; first < NPG_LANES; first += NPG_N) {
        Element *to = (Element *)tile + first;
        const Element *from = (const Element *)source + first * lane_stride;
        i64 left = npg_limit(lanes - first, NPG_N);
        if (lane_stride == 1)
            W(npg_load_rows)(to, pitch, from, step, count, left);
        else if (step == 1)
            W(npg_load_runs)(to, pitch, from, lane_stride, count, left);
        else
            W(npg_load_any)(to, pitch, from, lane_stride, step, count, left);
    }
}

NPG_OUTLINE void W(store_tile_)(void *target, i64 lane_stride, i64 step, const void *tile,
                                i64 pitch, i64 count, i64 lanes) {
    if (step == 1 && lane_stride == count && lanes == NPG_LANES) {
        if (count == 2) return W(store_records_)(target, tile, pitch, 2, NPG_LANES);
        if (count == 3) return W(store_records_)(target, tile, pitch, 3, NPG_LANES);
        if (count == 4) return W(store_records_)(target, tile, pitch, 4, NPG_LANES);
    }
    _Pragma("GCC unroll 1") for (int first = 0; first < NPG_LANES; first += NPG_N) {
        Element *to = (Element *)target + first * lane_stride;
        const Element *from = (const Element *)tile + first;
        i64 left = npg_limit(lanes - first, NPG_N);
        if (lane_stride == 1)
            for (i64 t = 0; t < count; t++)
                W(npg_store_start)(to + t * step, NPG_LOAD_ROW(from + t * pitch), left);
        else if (step == 1)
            W(npg_store_runs)(to, lane_stride, from, pitch, count, left);
        else
            W(npg_store_any)(to, lane_stride, step, from, pitch, count, left);
    }
}

#undef W
#undef Row
#undef Element
#undef MASKED
#undef PICK
