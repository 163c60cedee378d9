/* Copies the inputs whose last axis has gaps, so that a variant for dense tensors can run.

   Gathering every vector costs more than one blocked copy, and far more if it is read again. */
#ifndef NPUGEN_DENSE_H
#define NPUGEN_DENSE_H

enum {
    NPG_FEWEST_CYCLES_TO_COPY = 256,
    /* A kernel that takes fewer cycles than this says reads only a small part of the input. */
    NPG_MOST_COPIED_A_CYCLE = 32,
    NPG_SHORTEST_RUN = 5,
    NPG_COPY_RUN = 1024,
    NPG_COPY_TASK = 1 << 16
};

typedef struct {
    int64_t size, from, to;
} npg_copied_axis;

/* `load_tile_32`, in kernels that have it anyway: it takes long to compile. */
typedef void (*npg_transposer)(void *, int64_t, const void *, int64_t, int64_t, int64_t, int64_t);

/* A piece of work is a run of `columns` in a band of `rows`. `axes` count the pieces: first the runs,
   then the bands, and then the places on the tensor's other axes. */
typedef struct {
    const char *from;
    char *to;
    const npg_copied_axis *axes;
    npg_copied_axis rows, columns;
    int64_t itemsize, rank, band, pieces, pieces_a_task;
    npg_transposer transpose;
} npg_copy;

static inline int64_t npg_least(int64_t a, int64_t b) { return a < b ? a : b; }

/* A block's source lines stay in the cache for all of `rows`, and each row gets a whole line. */
#define NPG_COPY_AS(type)                                                                 \
    for (int64_t at = 0; at < length; at += block) {                                      \
        int64_t stop = npg_least(at + block, length);                                     \
        for (int64_t row = 0; row < rows; row++)                                          \
            _Pragma("GCC unroll 4") for (int64_t k = at; k < stop; k++)                   \
                __builtin_memcpy(to + (row * pitch + k) * (int64_t)sizeof(type),          \
                                 from + (row * apart + k * step) * (int64_t)sizeof(type), \
                                 sizeof(type));                                           \
    }

static __attribute__((unused)) void npg_copy_task(void *argument, int64_t task) {
    const npg_copy copy = *(const npg_copy *)argument;
    int64_t step = copy.columns.from, apart = copy.rows.from, pitch = copy.rows.to;
    int64_t block = __builtin_llabs(apart) >= __builtin_llabs(step) ? NPG_COPY_RUN
                    : copy.itemsize < 4                             ? 32
                                                                    : 16;
    int64_t first = task * copy.pieces_a_task, place[copy.rank], read = 0, written = 0;
    for (int64_t at = 0, rest = first; at < copy.rank; rest /= copy.axes[at++].size) {
        place[at] = rest % copy.axes[at].size;
        read += place[at] * copy.axes[at].from, written += place[at] * copy.axes[at].to;
    }
    for (int64_t left = npg_least(copy.pieces_a_task, copy.pieces - first); left > 0; left--) {
        int64_t length = npg_least(copy.columns.size - place[0] * NPG_COPY_RUN, NPG_COPY_RUN);
        int64_t rows = npg_least(copy.rows.size - place[1] * copy.band, copy.band);
        const char *from = copy.from + read * copy.itemsize;
        char *to = copy.to + written * copy.itemsize;
        for (; copy.transpose && copy.itemsize == 4 && apart == 1 && length >= NPG_LANES; length -= NPG_LANES) {
            copy.transpose(to, pitch, from, step, 1, rows, NPG_LANES);
            to += 4 * NPG_LANES, from += 4 * NPG_LANES * step;
        }
        if (copy.itemsize == 1) NPG_COPY_AS(int8_t)
        if (copy.itemsize == 2) NPG_COPY_AS(int16_t)
        if (copy.itemsize == 4) NPG_COPY_AS(int32_t)
        if (copy.itemsize == 8) NPG_COPY_AS(int64_t)
        for (int64_t at = 0; at < copy.rank; place[at++] = 0) {
            npg_copied_axis axis = copy.axes[at];
            read += axis.from, written += axis.to;
            if (++place[at] < axis.size) break;
            read -= axis.size * axis.from, written -= axis.size * axis.to;
        }
    }
}

static inline npg_copied_axis npg_in_pieces(npg_copied_axis axis, int64_t length) {
    return (npg_copied_axis){(axis.size - 1) / length + 1, axis.from * length, axis.to * length};
}

/* `axes` are listed from the last. The rows are the axis with the least stride among the others. */
static inline void npg_run_copy(const npg_host *host, npg_copy copy, npg_copied_axis *axes, int64_t rank) {
    if (rank == 1) axes[rank++] = (npg_copied_axis){1, axes[0].from, 0};
    for (int64_t at = 2; at < rank; at++) {
        npg_copied_axis other = axes[at];
        if (__builtin_llabs(other.from) < __builtin_llabs(axes[1].from)) axes[at] = axes[1], axes[1] = other;
    }
    copy.axes = axes, copy.rank = rank, copy.columns = axes[0], copy.rows = axes[1];
    copy.band = NPG_COPY_TASK / npg_least(copy.columns.size, NPG_COPY_RUN);
    axes[0] = npg_in_pieces(copy.columns, NPG_COPY_RUN), axes[1] = npg_in_pieces(copy.rows, copy.band);
    copy.pieces = 1, copy.pieces_a_task = copy.band / npg_least(copy.rows.size, copy.band);
    for (int64_t at = 0; at < rank; at++) copy.pieces *= axes[at].size;
    int64_t tasks = (copy.pieces - 1) / copy.pieces_a_task + 1;
    if (tasks == 1) npg_copy_task(&copy, 0);
    else host->parallel_for(host->context, npg_copy_task, &copy, tasks);
}

/* Points `tensor` at a dense copy, if that pays and there is memory. A stride of 0 stays 0. */
static inline void npg_make_dense(npg_frame *frame, npg_tensor *tensor, int64_t itemsize, double cycles,
                                  npg_transposer transpose) {
    double count = 1;
    for (int64_t axis = 0; axis < tensor->rank; axis++)
        count *= tensor->strides[axis] || !tensor->sizes[axis] ? tensor->sizes[axis] : 1;
    if (!count || cycles < NPG_FEWEST_CYCLES_TO_COPY || count > NPG_MOST_COPIED_A_CYCLE * cycles) return;
    int64_t *strides = npg_reserve(frame, 8.0 * tensor->rank), rank = 0;
    void *data = strides ? npg_reserve(frame, count * itemsize) : NULL;
    if (!data) return;
    npg_copied_axis axes[tensor->rank + 1];
    for (int64_t axis = tensor->rank - 1, to = 1; axis >= 0; axis--) {
        int64_t size = tensor->sizes[axis], from = tensor->strides[axis];
        strides[axis] = from || size == 1 ? to : 0;
        if (!from || size == 1) continue;
        if (rank && from == axes[rank - 1].size * axes[rank - 1].from) axes[rank - 1].size *= size;
        else axes[rank++] = (npg_copied_axis){size, from, to};
        to *= size;
    }
    npg_copy copy = {.from = tensor->data, .to = data, .itemsize = itemsize, .transpose = transpose};
    npg_run_copy(frame->call->host, copy, axes, rank);
    *tensor = (npg_tensor){data, tensor->rank, tensor->sizes, strides};
}

/* Along its last axis that is not stretched, or between the records of a short one. */
static inline int npg_has_gaps(const npg_tensor *tensor) {
    int64_t run = 1;
    for (int64_t axis = tensor->rank - 1; axis >= 0 && run < NPG_SHORTEST_RUN; axis--) {
        if (!tensor->strides[axis] || tensor->sizes[axis] < 2) continue;
        if (tensor->strides[axis] != run) return 1;
        run *= tensor->sizes[axis];
    }
    return 0;
}

static __attribute__((noinline, unused)) int32_t npg_run_on_copies(
    npg_frame *frame, npg_body body, const char *itemsizes, int64_t count, double cycles,
    npg_transposer transpose) {
    const npg_call *call = frame->call;
    npg_tensor tensors[count];
    for (int64_t at = 0; at < count; at++) tensors[at] = call->tensors[at];
    for (int64_t at = 0; itemsizes[at]; at++)
        if (itemsizes[at] != '-' && npg_has_gaps(&tensors[at]))
            npg_make_dense(frame, &tensors[at], itemsizes[at] - '0', cycles, transpose);
    return npg_enter(body, tensors, call->symbols, call->attrs, call->host, call->blame, call->store);
}

/* Runs `body`, which takes about `cycles`. `itemsizes` has a digit for each input, or a dash for
   one that is read in any strides. `count` includes the outputs. */
NPG_INLINE int32_t npg_run_dense(npg_frame *frame, npg_body body, const char *itemsizes,
                                 int64_t count, double cycles, int has_products) {
    for (int64_t at = 0; itemsizes[at]; at++)
        if (npg_has_gaps(&frame->call->tensors[at]))
            return npg_run_on_copies(frame, body, itemsizes, count, cycles, has_products ? load_tile_32 : NULL);
    return body(frame);
}

#endif
