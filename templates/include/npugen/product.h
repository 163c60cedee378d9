/* One tile of a contraction: c[i, j] = sum(a[i, k] * b[j, k] for k). Part of kernel.h.

   Each index stands for any number of a formula's axes, through a table of offsets. So an operand is
   read where it lies, be it a matrix, the windows of an image or a tensor in a blocked format.

   One operand is broadcast an element at a time. The other fills the lanes, from panels that are
   packed unless it has that layout already. Which is which depends on the sizes and the strides.
   Each run of NPG_RUN terms is summed in order, and then added to those before. */
#ifndef NPUGEN_PRODUCT_H
#define NPUGEN_PRODUCT_H

#include "product/micro_kernels.h"
#include "product/panels.h"

enum {
    NPG_RUN = 256,
    NPG_MOST_PANELS = 64,
    /* Rows of a panel that lie further apart than this crowd into few sets of the cache. */
    NPG_WIDEST_PITCH = 512
};

typedef struct {
    npg_matrix a, b, c; /* rows by depth, columns by depth, and columns by rows */
    i64 rows, columns, depth;
    const i32 *start; /* what the sums of each column start from, or NULL for 0 */
} npg_product;

static inline npg_product npg_transposed(npg_product p) {
    return (npg_product){p.b, p.a, {p.c.data, p.c.inner, p.c.outer}, p.columns, p.rows, p.depth, NULL};
}

/* Whether the micro-kernels can read the columns from `first` where they lie. */
static inline int npg_is_panel(const npg_product *p, i64 first, i64 pitch, i64 itemsize) {
    i64 width = npg_least(NPG_PANEL_BYTES / itemsize, p->columns - first);
    int is_near = (pitch > 0 && pitch * itemsize <= NPG_WIDEST_PITCH) || (pitch && p->rows <= NPG_ROWS);
    return is_near && width * itemsize % sizeof(vf32) == 0 && npg_step(p->b.outer + first, width) == 1;
}

/* About how many cycles it takes this way round. */
NPG_OUTLINE double npg_product_cycles(const npg_product *p, i64 itemsize) {
    i64 lanes = (i64)sizeof(vf32) / itemsize, vectors = (p->columns - 1) / lanes + 1;
    /* A lone vector has too few sums under way to hide their latency. */
    double steps = (double)(p->rows + p->rows % 2) * (vectors + vectors % 2 * 0.33) / 2;
    double packing = npg_moving_cycles(&p->b, p->columns, p->depth);
    double storing = npg_moving_cycles(&p->c, p->columns, p->rows);
    if (npg_is_panel(p, 0, npg_step(p->b.inner, npg_least(p->depth, NPG_RUN)), itemsize)) packing = 0;
    if (npg_step(p->c.outer, p->columns) == 1) storing = 0;
    /* Where each step of the depth is on another cache line, the first use of it waits. */
    double waiting = p->depth > 1 && __builtin_llabs(p->a.inner[1] - p->a.inner[0]) > 16 ? 0.2 : 0;
    return (steps + packing * p->columns + waiting * p->rows) * p->depth + storing * p->rows * p->columns;
}

static inline npg_product npg_oriented(npg_product p, i64 itemsize) {
    npg_product other = npg_transposed(p);
    return npg_product_cycles(&other, itemsize) < npg_product_cycles(&p, itemsize) ? other : p;
}

/* How a product is cut. A block of panels takes an eighth of the second cache, and goes deep first. */
typedef struct {
    i64 width, columns, depth, bytes;
} npg_blocking;

static inline npg_blocking npg_blocking_of(const npg_product *p, i64 itemsize) {
    i64 width = NPG_PANEL_BYTES / itemsize, room = npg_second_cache() / 8 / (NPG_RUN * NPG_PANEL_BYTES);
    i64 all = (p->columns - 1) / width + 1, runs = npg_limit(room - 1, NPG_MOST_PANELS - 1) + 1;
    i64 depth = npg_least(p->depth, runs * NPG_RUN), most = npg_least(runs * NPG_RUN / depth, NPG_MOST_PANELS);
    i64 panels = (all - 1) / ((all - 1) / most + 1) + 1;
    i64 bytes = (depth + p->rows) * panels * NPG_PANEL_BYTES + p->rows * (i64)sizeof(i64);
    return (npg_blocking){width, panels * width, depth, bytes};
}

/* The steps from `begin` to `end` of the depth, for all rows and these panels. */
NPG_INLINE void npg_multiply_block(const npg_product *p, const npg_element *element,
                                   npg_panel *panels, i64 count, i64 begin, i64 end) {
    for (i64 row = 0, rows; row < p->rows; row += rows) {
        /* Eight rows are faster as four and four than as six and two. */
        rows = p->rows - row == 7 || p->rows - row == 8 ? 4 : npg_least(p->rows - row, NPG_ROWS);
        npg_strip strip = {.first = row, .rows = rows};
        for (i64 r = 0; r < NPG_ROWS; r++)
            strip.a[r] = p->a.data + p->a.outer[row + npg_least(r, rows - 1)] * element->size;
        for (i64 k = begin; k < end; k += NPG_RUN) {
            strip.steps = p->a.inner + k, strip.depth = npg_least(end - k, NPG_RUN);
            strip.skipped = k - begin, strip.adds = k > 0;
            for (npg_panel *panel = panels; panel < panels + count; panel++) {
                element->multiply(&strip, panel);
                panel->ahead += strip.depth * panel->advance * (NPG_VECTORS / 2);
            }
        }
    }
}

/* `work` has the bytes that `cut` asks for. */
NPG_INLINE void npg_multiply_blocks(const npg_product *p, const npg_element *element, npg_blocking cut,
                                    char *work) {
    i64 size = element->size, width = cut.width;
    i64 fetches = ((p->rows - 1) / NPG_ROWS + 1) * (NPG_VECTORS / 2);
    char *packed = work, *staged = packed + cut.depth * cut.columns * size;
    i64 *staged_rows = (i64 *)(staged + p->rows * cut.columns * size);
    for (i64 row = 0; row < p->rows; row++) staged_rows[row] = row * width;
    for (i64 first = 0; first < p->columns; first += cut.columns) {
        npg_panel panels[NPG_MOST_PANELS];
        i64 columns = npg_least(p->columns - first, cut.columns), count = (columns - 1) / width + 1;
        /* Sums whose columns are not whole vectors in `c` are made in a buffer, and then moved. */
        for (i64 at = 0; at < count; at++) {
            i64 column = first + at * width, lanes = npg_least(p->columns - column, width);
            int is_direct = lanes * size % sizeof(vf32) == 0 && npg_step(p->c.outer + column, lanes) == 1;
            panels[at] = (npg_panel){
                .c = is_direct ? p->c.data + p->c.outer[column] * size : staged + at * p->rows * NPG_PANEL_BYTES,
                .c_rows = is_direct ? p->c.inner : staged_rows,
                .start = p->start ? p->start + column : NULL,
                .lanes = lanes,
            };
        }
        for (i64 begin = 0; begin < p->depth; begin += cut.depth) {
            i64 depth = npg_least(p->depth - begin, cut.depth), pitch = npg_step(p->b.inner + begin, depth);
            for (i64 at = 0; at < count; at++) {
                npg_panel *panel = &panels[at];
                npg_matrix b = {p->b.data, p->b.outer + first + at * width, p->b.inner + begin};
                if (npg_is_panel(p, first + at * width, pitch, size)) {
                    panel->b = b.data + (*b.outer + *b.inner) * element->b_size;
                    panel->pitch = pitch * element->b_size;
                    /* Weights in panels follow each other, so the strips share out fetching the next. */
                    i64 skipped = begin + depth < p->depth ? depth : count * p->depth - begin;
                    panel->ahead = (uintptr_t)panel->b + skipped * panel->pitch;
                    panel->advance = npg_least(panel->pitch / fetches + 1, 64);
                } else {
                    panel->b = packed + at * cut.depth * NPG_PANEL_BYTES, panel->pitch = NPG_PANEL_BYTES;
                    panel->ahead = (uintptr_t)panel->b, panel->advance = 0;
                    element->pack(packed + at * cut.depth * NPG_PANEL_BYTES, &b, panel->lanes, depth);
                }
            }
            npg_multiply_block(p, element, panels, count, begin, begin + depth);
        }
        for (i64 at = 0; at < count; at++) {
            npg_matrix c = {p->c.data, p->c.outer + first + at * width, p->c.inner};
            if (panels[at].c_rows == staged_rows) element->unpack(panels[at].c, &c, panels[at].lanes, p->rows);
        }
    }
}

/* What every product takes after its three tensors: the offsets of the rows in `a` and in `c`, of the
   columns in `b` and in `c`, and of the depth in `a` and in `b`, and then how many each has. */
#define NPG_TABLES                                                                                      \
    const i64 *a_rows, const i64 *c_rows, const i64 *b_columns, const i64 *c_columns, const i64 *a_depth, \
        const i64 *b_depth, i64 rows, i64 columns, i64 depth
#define NPG_GIVEN_PRODUCT                                                                               \
    {{(char *)a, a_rows, a_depth}, {(char *)b, b_columns, b_depth}, {(char *)c, c_columns, c_rows},     \
     rows, columns, depth, NULL}

/* Finishes a product that has no terms, and tells whether it did. */
NPG_OUTLINE int npg_is_trivial(const npg_product *p, i64 itemsize) {
    for (i64 row = 0; !p->depth && row < p->rows; row++)
        for (i64 column = 0; column < p->columns; column++)
            __builtin_memset(p->c.data + (p->c.inner[row] + p->c.outer[column]) * itemsize, 0, itemsize);
    return !p->depth || !p->rows || !p->columns;
}

#include "product/dots.h"

/* Each returns whether there was memory for its work. */
#define NPG_FLOAT_PRODUCT(T, bits)                                                                      \
    NPG_OUTLINE int npg_product_##T(npg_frame *frame, const T *a, const T *b, T *c, NPG_TABLES) {       \
        const npg_element element = {sizeof(T), sizeof(T), npg_multiply_##T, npg_pack##bits,            \
                                     npg_unpack##bits};                                                 \
        npg_product p = NPG_GIVEN_PRODUCT;                                                              \
        if (npg_is_trivial(&p, sizeof(T))) return 1;                                                    \
        if (bits == 32 && npg_suits_dots(&p, 1)) return npg_dots_f32(npg_fewer_rows(p), 0), 1;          \
        p = npg_oriented(p, sizeof(T));                                                                 \
        npg_blocking cut = npg_blocking_of(&p, sizeof(T));                                              \
        if (!(frame->work = npg_grow(frame, frame->work, cut.bytes))) return 0;                         \
        npg_multiply_blocks(&p, &element, cut, frame->work);                                            \
        return 1;                                                                                       \
    }
NPG_FLOAT_PRODUCT(f32, 32)
NPG_FLOAT_PRODUCT(f64, 64)

/* One operand is weights of 16 bits, which fill the lanes and are widened as they are loaded. */
#define NPG_NARROW_PRODUCT(T)                                                                           \
    NPG_OUTLINE int npg_product_##T(npg_frame *frame, const void *a, const void *b, f32 *c, NPG_TABLES, \
                                    int are_first) {                                                    \
        const npg_element element = {sizeof(f32), sizeof(uint16_t), npg_multiply_##T, npg_pack_halves, npg_unpack32}; \
        npg_product p = NPG_GIVEN_PRODUCT;                                                              \
        if (npg_is_trivial(&p, sizeof(f32))) return 1;                                                  \
        if (are_first) p = npg_transposed(p);                                                           \
        npg_blocking cut = npg_blocking_of(&p, sizeof(f32));                                            \
        if (!(frame->work = npg_grow(frame, frame->work, cut.bytes))) return 0;                         \
        npg_multiply_blocks(&p, &element, cut, frame->work);                                            \
        return 1;                                                                                       \
    }
NPG_NARROW_PRODUCT(f16)
NPG_NARROW_PRODUCT(bf16)

#include "product/integers.h"

#endif
