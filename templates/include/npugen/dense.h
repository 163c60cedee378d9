/* Copies the inputs whose last axis has gaps, so that a variant for dense tensors can run.

   Gathering every vector costs more than one blocked copy, and far more if it is read again. */
#ifndef NPUGEN_DENSE_H
#define NPUGEN_DENSE_H

enum {
    NPG_FEWEST_TO_COPY = 1024,
    /* A kernel that takes fewer cycles than this says reads only a small part of the input. */
    NPG_MOST_COPIED_A_CYCLE = 32,
    NPG_COPY_RUN = 1024,
    NPG_COPY_TASK = 1 << 16
};

/* One piece of work is a run of `last` at all positions of `near`, whose stride is the least. */
typedef struct {
    const npg_tensor *from, *to;
    int64_t itemsize, last, near, runs, pieces, pieces_a_task;
} npg_copy;

static inline int64_t npg_distinct(const npg_tensor *tensor, int64_t axis) {
    return axis >= 0 && tensor->strides[axis] ? tensor->sizes[axis] : 1;
}

/* A block's source lines stay in the cache for all of `rows`, and each row gets a whole line. */
#define NPG_COPY_AS(type)                                                                 \
    for (int64_t at = 0; at < length; at += block) {                                      \
        int64_t stop = at + block < length ? at + block : length;                         \
        for (int64_t row = 0; row < rows; row++)                                          \
            _Pragma("GCC unroll 4") for (int64_t k = at; k < stop; k++)                   \
                __builtin_memcpy(to + (row * pitch + k) * (int64_t)sizeof(type),          \
                                 from + (row * apart + k * step) * (int64_t)sizeof(type), \
                                 sizeof(type));                                           \
    }

static __attribute__((unused)) void npg_copy_task(void *argument, int64_t task) {
    const npg_copy *copy = argument;
    const npg_tensor *source = copy->from, *target = copy->to;
    int64_t rows = npg_distinct(source, copy->near), step = source->strides[copy->last];
    int64_t apart = rows > 1 ? source->strides[copy->near] : 0;
    int64_t pitch = rows > 1 ? target->strides[copy->near] : 0;
    int64_t block = rows == 1 ? NPG_COPY_RUN : copy->itemsize < 4 ? 32 : 16;
    int64_t first = task * copy->pieces_a_task, end = first + copy->pieces_a_task;
    for (int64_t piece = first; piece < end && piece < copy->pieces; piece++) {
        int64_t start = piece % copy->runs * NPG_COPY_RUN, rest = piece / copy->runs;
        int64_t left = source->sizes[copy->last] - start, read = start * step, written = start;
        int64_t length = left < NPG_COPY_RUN ? left : NPG_COPY_RUN;
        for (int64_t axis = copy->last - 1; axis >= 0; axis--) {
            int64_t size = axis == copy->near ? 1 : npg_distinct(source, axis);
            read += rest % size * source->strides[axis];
            written += rest % size * target->strides[axis];
            rest /= size;
        }
        const char *from = (const char *)source->data + read * copy->itemsize;
        char *to = (char *)target->data + written * copy->itemsize;
        if (copy->itemsize == 1) NPG_COPY_AS(int8_t)
        if (copy->itemsize == 2) NPG_COPY_AS(int16_t)
        if (copy->itemsize == 4) NPG_COPY_AS(int32_t)
        if (copy->itemsize == 8) NPG_COPY_AS(int64_t)
    }
}

/* Points `tensor` at a dense copy, if that pays and there is memory. A stride of 0 stays 0. */
static inline int npg_make_dense(npg_frame *frame, npg_tensor *tensor, int64_t itemsize,
                                 double cycles) {
    const npg_tensor source = *tensor;
    npg_copy copy = {&source, tensor, itemsize, -1, -1, 0, 0, 0};
    double count = 1;
    for (int64_t axis = source.rank - 1; axis >= 0; axis--) {
        count *= source.sizes[axis] ? npg_distinct(&source, axis) : 0;
        if (npg_distinct(&source, axis) < 2) continue;
        int64_t least = copy.near < 0 ? copy.last : copy.near;
        if (least < 0) copy.last = axis;
        else if (__builtin_llabs(source.strides[axis]) < __builtin_llabs(source.strides[least]))
            copy.near = axis;
    }
    if (count < NPG_FEWEST_TO_COPY || count > NPG_MOST_COPIED_A_CYCLE * cycles) return 0;
    if (source.strides[copy.last] == 1) return 0;
    int64_t *strides = npg_reserve(frame, 8.0 * source.rank);
    void *data = strides ? npg_reserve(frame, count * itemsize) : NULL;
    if (!data) return 0;
    for (int64_t axis = source.rank - 1, stride = 1; axis >= 0; axis--) {
        strides[axis] = source.strides[axis] || source.sizes[axis] == 1 ? stride : 0;
        stride *= npg_distinct(&source, axis);
    }
    *tensor = (npg_tensor){data, source.rank, source.sizes, strides};
    int64_t length = source.sizes[copy.last], each = length * npg_distinct(&source, copy.near);
    copy.runs = (length + NPG_COPY_RUN - 1) / NPG_COPY_RUN;
    copy.pieces = (int64_t)count / each * copy.runs;
    copy.pieces_a_task = 1 + NPG_COPY_TASK * copy.runs / each;
    int64_t tasks = (copy.pieces + copy.pieces_a_task - 1) / copy.pieces_a_task;
    const npg_host *host = frame->call->host;
    if (tasks == 1) npg_copy_task(&copy, 0);
    else host->parallel_for(host->context, npg_copy_task, &copy, tasks);
    return 1;
}

/* Runs `choose` again if it copies an input, and `general` if not. `itemsizes` has a digit for each
   input, and `count` includes the outputs. */
static __attribute__((noinline, unused)) int32_t npg_copy_or_run(
    npg_frame *frame, npg_body choose, npg_body general, const char *itemsizes, int64_t count,
    double cycles) {
    const npg_call *call = frame->call;
    npg_tensor tensors[count];
    int copies = 0;
    for (int64_t at = 0; at < count; at++) tensors[at] = call->tensors[at];
    for (int64_t at = 0; itemsizes[at]; at++)
        copies += npg_make_dense(frame, &tensors[at], itemsizes[at] - '0', cycles);
    if (!copies) return general(frame);
    return npg_enter(choose, tensors, call->symbols, call->attrs, call->host);
}

#endif
