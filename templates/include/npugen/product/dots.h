/* A few rows times columns that both lie along the depth, where packing would take the most time.
   The lanes run along the depth, and one vector's worth of sums is finished at a time. */

enum {
    NPG_DOT_COLUMNS = 4,
    NPG_DOT_ROWS = NPG_LANES / NPG_DOT_COLUMNS,
    NPG_MOST_DOT_ROWS = 16,
    NPG_LEAST_AHEAD = 4096 /* bytes */
};

/* `each` elements make one lane. */
NPG_OUTLINE int npg_suits_dots(const npg_product *p, i64 each) {
    return npg_least(p->rows, p->columns) <= NPG_MOST_DOT_ROWS && p->depth >= 2 * NPG_LANES &&
           p->depth % each == 0 && npg_step(p->a.inner, p->depth) == 1 && npg_step(p->b.inner, p->depth) == 1;
}

static inline npg_product npg_fewer_rows(npg_product p) { return p.columns < p.rows ? npg_transposed(p) : p; }

/* `count` rows of `matrix` from `first`, of which those past `all` repeat the last. */
NPG_INLINE void npg_find_rows(const char **rows, i64 count, const npg_matrix *matrix, i64 first, i64 all,
                              i64 itemsize) {
    for (i64 at = 0; at < count; at++)
        rows[at] = matrix->data + (matrix->outer[npg_least(first + at, all - 1)] + *matrix->inner) * itemsize;
}

/* `step` is as for NPG_TILE, and gets a column and then a row. The columns' bits are XORed with `flip`.
   `p.start` is by row here. */
#define NPG_DOTS(name, T, itemsize, step)                                                               \
    NPG_INLINE void npg_add_dots_##name(v##T *sums, const char **a, const char **b, i64 k, i64 lanes,   \
                                        i32 flip) {                                                     \
        v##T all[NPG_DOT_COLUMNS + NPG_DOT_ROWS], *rows = all + NPG_DOT_COLUMNS;                        \
        NPG_UNROLL for (int at = 0; at < NPG_DOT_COLUMNS + NPG_DOT_ROWS; at++) {                        \
            const T *from = (const T *)(at < NPG_DOT_COLUMNS ? b[at] : a[at - NPG_DOT_COLUMNS]) + k;    \
            all[at] = lanes < NPG_LANES ? load_masked_v##T(from, lanes_below(lanes)) : load_v##T(from); \
            if (itemsize == 1 && at < NPG_DOT_COLUMNS) all[at] = (v##T)((vi32)all[at] ^ flip);          \
        }                                                                                               \
        NPG_UNROLL for (int at = 0; at < NPG_LANES; at++)                                               \
            sums[at] = step(all[at % NPG_DOT_COLUMNS], rows[at / NPG_DOT_COLUMNS], sums[at]);           \
    }                                                                                                   \
    NPG_INLINE v##T npg_dot_tile_##name(const char **a, const char **b, i64 depth, i32 flip) {          \
        v##T sums[NPG_LANES];                                                                           \
        NPG_UNROLL for (int at = 0; at < NPG_LANES; at++) sums[at] = (v##T){0};                         \
        i64 k = 0, bytes = depth * NPG_DOT_COLUMNS * sizeof(T);                                         \
        uintptr_t ahead = (uintptr_t)*b + (bytes < NPG_LEAST_AHEAD ? NPG_LEAST_AHEAD : bytes);          \
        for (; k + NPG_LANES <= depth; k += NPG_LANES) {                                                \
            NPG_UNROLL for (int line = 0; line < NPG_DOT_ROWS; line++, ahead += 64)                     \
                __builtin_prefetch((const void *)ahead);                                                \
            npg_add_dots_##name(sums, a, b, k, NPG_LANES, flip);                                        \
        }                                                                                               \
        if (k < depth) npg_add_dots_##name(sums, a, b, k, depth - k, flip);                             \
        NPG_UNROLL for (int n = NPG_LANES / 2; n; n /= 2)                                               \
            NPG_UNROLL for (int at = 0; at < n; at++)                                                   \
                sums[at] = evens_v##T(sums[at], sums[at + n], n) + odds_v##T(sums[at], sums[at + n], n); \
        return sums[0];                                                                                 \
    }                                                                                                   \
    NPG_OUTLINE void npg_dots_##name(npg_product p, i32 flip) {                                         \
        const char *a[NPG_DOT_ROWS], *b[NPG_DOT_COLUMNS];                                               \
        for (i64 column = 0; column < p.columns; column += NPG_DOT_COLUMNS) {                           \
            npg_find_rows(b, NPG_DOT_COLUMNS, &p.b, column, p.columns, itemsize);                       \
            for (i64 row = 0; row < p.rows; row += NPG_DOT_ROWS) {                                      \
                npg_find_rows(a, NPG_DOT_ROWS, &p.a, row, p.rows, itemsize);                            \
                v##T sums = npg_dot_tile_##name(a, b, p.depth * itemsize / sizeof(T), flip);            \
                for (i64 i = 0; i < npg_least(p.rows - row, NPG_DOT_ROWS); i++)                         \
                    for (i64 j = 0; j < npg_least(p.columns - column, NPG_DOT_COLUMNS); j++)            \
                        ((T *)p.c.data)[p.c.inner[row + i] + p.c.outer[column + j]] =                   \
                            sums[i * NPG_DOT_COLUMNS + j] + (p.start ? p.start[row + i] : 0);           \
            }                                                                                           \
        }                                                                                               \
    }
NPG_DOTS(f32, f32, 4, muladd_vf32)
