/* The register tiles of product.h: a strip of rows times a panel of columns, for each kind of element. */

/* The sums take all registers but those for one row of the panel and one broadcast element. */
#if NPG_LANES == 16 || defined(__aarch64__)
#define NPG_VECTORS 4
#else
#define NPG_VECTORS 2
#endif
enum { NPG_ROWS = 6, NPG_PANEL_BYTES = NPG_VECTORS * sizeof(vf32) };

/* Rows past the last repeat it. `skipped` steps of the panels came before these. */
typedef struct {
    const char *a[NPG_ROWS];
    const i64 *steps;
    i64 first, rows, depth, skipped;
    int adds;
} npg_strip;

/* `pitch` is the bytes from one step of `b` to the next, and `c_rows` are offsets in elements.
   For a later panel, a step fetches a line from `ahead` for each two vectors, `advance` bytes apart. */
typedef struct {
    const char *b;
    uintptr_t ahead;
    char *c;
    const i64 *c_rows;
    const i32 *start;
    i64 pitch, lanes, advance;
} npg_panel;

/* `step(a, b, sum)` adds the products of two registers of type V, whose lanes are of type T. A panel
   holds each as a B, and `widen` makes a V of that. Each tile is a function of its own, or the
   compiler would spill the pointers to its rows. */
#define NPG_TILE(name, T, V, step, B, widen, height, vectors)                                         \
    NPG_OUTLINE void npg_tile_##name##_##height##x##vectors(const npg_strip *strip,                   \
                                                            const npg_panel *panel, i64 first) {      \
        typedef V Loose __attribute__((aligned(1)));                                                  \
        typedef B Stored __attribute__((aligned(1)));                                                 \
        const T *a[height];                                                                           \
        V sums[height][vectors], columns[vectors];                                                    \
        NPG_UNROLL for (int r = 0; r < height; r++) {                                                 \
            a[r] = (const T *)strip->a[r];                                                            \
            NPG_UNROLL for (int v = 0; v < vectors; v++) sums[r][v] = (V){0};                         \
        }                                                                                             \
        const i64 pitch = panel->pitch, *at = strip->steps, *end = at + strip->depth;                 \
        const char *b = panel->b + strip->skipped * pitch + first * sizeof(B);                        \
        uintptr_t ahead = panel->ahead, advance = panel->advance;                                     \
        _Pragma("GCC unroll 4") do {                                                                  \
            NPG_UNROLL for (int line = 0; line < vectors / 2; line++)                                 \
                __builtin_prefetch((const void *)ahead), ahead += advance;                            \
            NPG_UNROLL for (int v = 0; v < vectors; v++) columns[v] = widen(((const Stored *)b)[v]);  \
            NPG_UNROLL for (int r = 0; r < height; r++) {                                             \
                V row = a[r][*at] - (V){0};                                                           \
                NPG_UNROLL for (int v = 0; v < vectors; v++)                                          \
                    sums[r][v] = step(row, columns[v], sums[r][v]);                                   \
            }                                                                                         \
        } while (b += pitch, ++at < end);                                                             \
        const i64 *c_rows = panel->c_rows + strip->first, rows = strip->rows;                         \
        const int starts = !strip->adds && panel->start, adds = strip->adds || starts;                \
        Loose *corner = (Loose *)panel->c + first, *start = (Loose *)panel->start + first;            \
        NPG_UNROLL for (int r = 0; r < height; r++) {                                                 \
            if (r == height - 1 && r == rows) break;                                                  \
            Loose *c = (Loose *)((T *)corner + c_rows[r]), *before = starts ? start : c;              \
            NPG_UNROLL for (int v = 0; v < vectors; v++)                                              \
                c[v] = adds ? before[v] + sums[r][v] : sums[r][v];                                    \
        }                                                                                             \
    }

#define NPG_TILES(name, T, V, step, B, widen, vectors)                                                \
    NPG_TILE(name, T, V, step, B, widen, 2, vectors)                                                  \
    NPG_TILE(name, T, V, step, B, widen, 4, vectors)                                                  \
    NPG_TILE(name, T, V, step, B, widen, 6, vectors)                                                  \
    NPG_INLINE void npg_tiles_##name##_##vectors(const npg_strip *strip, const npg_panel *panel,      \
                                                 i64 first) {                                         \
        if (strip->rows > 4) npg_tile_##name##_6x##vectors(strip, panel, first);                      \
        else if (strip->rows > 2) npg_tile_##name##_4x##vectors(strip, panel, first);                 \
        else npg_tile_##name##_2x##vectors(strip, panel, first);                                      \
    }

#define NPG_MICRO_KERNELS(name, T, V, step, B, widen)                                                 \
    NPG_TILES(name, T, V, step, B, widen, 1)                                                          \
    NPG_TILES(name, T, V, step, B, widen, 2)                                                          \
    NPG_TILES(name, T, V, step, B, widen, 4)                                                          \
    static inline void npg_multiply_##name(const npg_strip *strip, const npg_panel *panel) {          \
        i64 vectors = (panel->lanes * sizeof(T) - 1) / sizeof(V) + 1;                                 \
        if (NPG_VECTORS == 4 && vectors == 4) return npg_tiles_##name##_4(strip, panel, 0);           \
        if (vectors & 2) npg_tiles_##name##_2(strip, panel, 0);                                       \
        if (vectors & 1) npg_tiles_##name##_1(strip, panel, vectors - 1);                             \
    }

NPG_MICRO_KERNELS(f32, f32, vf32, muladd_vf32, vf32, )
NPG_MICRO_KERNELS(f64, f64, hf64, muladd_hf64, hf64, )
NPG_MICRO_KERNELS(f16, f32, vf32, muladd_vf32, npg_packed16, npg_widen_f16)
NPG_MICRO_KERNELS(bf16, f32, vf32, muladd_vf32, npg_packed16, npg_widen_bf16)
