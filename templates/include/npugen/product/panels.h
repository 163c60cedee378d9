/* Moving the columns of a matrix into a panel of product.h, and back. */
#include <unistd.h>

/* Element (i, k) lies `outer[i] + inner[k]` elements from `data`. A panel's lanes run along `i`. */
typedef struct {
    char *data;
    const i64 *outer, *inner;
} npg_matrix;

/* What product.h does differently for each kind of element. `b_size` is that of a panel's. */
typedef struct {
    i64 size, b_size;
    void (*multiply)(const npg_strip *, const npg_panel *);
    void (*pack)(char *panel, const npg_matrix *, i64 lanes, i64 count);
    void (*unpack)(char *panel, const npg_matrix *, i64 lanes, i64 count);
} npg_element;

/* In bytes, of the core that asks first. */
NPG_OUTLINE i64 npg_second_cache(void) {
    static i64 known;
    i64 bytes = __atomic_load_n(&known, __ATOMIC_RELAXED);
#ifdef _SC_LEVEL2_CACHE_SIZE
    if (!bytes) bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
#endif
    if (bytes <= 0) bytes = 512 << 10;
    __atomic_store_n(&known, bytes, __ATOMIC_RELAXED);
    return bytes;
}

/* How many offsets, from the first, are `step` apart. */
static inline i64 npg_run_of(const i64 *offsets, i64 count, i64 step) {
    i64 run = 1;
    while (run < count && offsets[run] - offsets[run - 1] == step) run++;
    return run;
}

/* The distance between neighbours if it is the same for all, and else 0. */
NPG_OUTLINE i64 npg_step(const i64 *offsets, i64 count) {
    typedef i64 Offsets __attribute__((vector_size(sizeof(vf32)), aligned(8)));
    i64 step = count > 1 ? offsets[1] - offsets[0] : 1, at = 0, is_uneven = 0;
    Offsets uneven = {0};
    for (; at + NPG_HALF < count; at += NPG_HALF)
        uneven |= *(const Offsets *)(offsets + at + 1) - *(const Offsets *)(offsets + at) - step;
    for (int lane = 0; lane < NPG_HALF; lane++) is_uneven |= uneven[lane];
    return is_uneven || at + npg_run_of(offsets + at, count - at, step) < count ? 0 : step;
}

/* For each element, by the first few: whole vectors, transposed ones, or one at a time. */
NPG_OUTLINE double npg_moving_cycles(const npg_matrix *matrix, i64 lanes, i64 count) {
    i64 most = 4 * NPG_LANES, run = npg_run_of(matrix->outer, npg_least(lanes, most), 1);
    if (run == lanes || run == most) return 0.15;
    if (npg_step(matrix->outer, npg_least(lanes, NPG_LANES)) && npg_run_of(matrix->inner, npg_least(count, 4), 1) == 4)
        return 0.45;
    return run >= NPG_LANES ? 0.6 : 1.2;
}

/* A vector's lanes at a time. Packing zeroes those past the last. */
#define NPG_PANEL_MOVES(bits)                                                                          \
    NPG_INLINE void npg_move##bits(u##bits *panel, const npg_matrix *matrix, i64 all, i64 count,       \
                                   int packs) {                                                        \
        const i64 pitch = NPG_PANEL_BYTES / sizeof *panel, *inner = matrix->inner;                     \
        for (i64 first = 0; first < all; first += NPG_LANES, panel += NPG_LANES) {                     \
            const i64 *outer = matrix->outer + first, lanes = npg_least(all - first, NPG_LANES);       \
            const i64 apart = npg_step(outer, lanes);                                                  \
            u##bits *data = (u##bits *)matrix->data;                                                   \
            for (i64 k = 0, run; k < count; k += run) {                                                \
                u##bits *near = panel + k * pitch, *far = data + outer[0] + inner[k];                  \
                run = apart > 1 ? npg_run_of(inner + k, count - k, 1) : 1;                             \
                if (apart == 1 && lanes == NPG_LANES) {                                                \
                    __builtin_memcpy(packs ? near : far, packs ? far : near, NPG_LANES * sizeof *near); \
                } else if (run > 3 && packs) {                                                         \
                    load_tile_##bits(near, pitch, far, apart, 1, run, lanes);                          \
                } else if (run > 3) {                                                                  \
                    store_tile_##bits(far, apart, 1, near, pitch, run, lanes);                         \
                } else {                                                                               \
                    run = 1;                                                                           \
                    if (packs) __builtin_memset(near, 0, NPG_LANES * sizeof *near);                    \
                    for (i64 lane = 0; lane < lanes; lane++)                                           \
                        if (packs) near[lane] = data[outer[lane] + inner[k]];                          \
                        else data[outer[lane] + inner[k]] = near[lane];                                \
                }                                                                                      \
            }                                                                                          \
        }                                                                                              \
    }                                                                                                  \
    NPG_OUTLINE void npg_pack##bits(char *panel, const npg_matrix *matrix, i64 lanes, i64 count) {     \
        npg_move##bits((u##bits *)panel, matrix, lanes, count, 1);                                     \
    }                                                                                                  \
    NPG_OUTLINE void npg_unpack##bits(char *panel, const npg_matrix *matrix, i64 lanes, i64 count) {   \
        npg_move##bits((u##bits *)panel, matrix, lanes, count, 0);                                     \
    }
NPG_PANEL_MOVES(32)
NPG_PANEL_MOVES(64)

/* 16-bit floats stay so. They mostly lie in panels already, so this is for the odd edge. */
NPG_OUTLINE void npg_pack_halves(char *panel, const npg_matrix *matrix, i64 lanes, i64 count) {
    for (i64 k = 0; k < count; k++, panel += NPG_PANEL_BYTES) {
        __builtin_memset(panel, 0, NPG_PANEL_BYTES / 2);
        for (i64 lane = 0; lane < lanes; lane++)
            ((uint16_t *)panel)[lane] = ((const uint16_t *)matrix->data)[matrix->outer[lane] + matrix->inner[k]];
    }
}
