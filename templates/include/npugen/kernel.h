/* What every kernel needs besides arithmetic: its arguments, scratch memory and tasks.

   Generated functions return a fault: 0, an NPG_FAULT, or the number of a failed check. */
#ifndef NPUGEN_KERNEL_H
#define NPUGEN_KERNEL_H

#include <math.h>
#include <stddef.h>

#include "abi.h"
#include "glibc.h"
#include "simd.h"
#include "stretch.h"

/* After NPG_FAULT_NAN, the kernel starts the call again in the variant that folds in order. */
enum { NPG_FAULT_NO_MEMORY = -1, NPG_FAULT_NAN = -2 };

#define npg_rarely(condition) __builtin_expect(!!(condition), 0)

typedef struct {
    const npg_tensor *tensors;
    const int64_t *symbols;
    const npg_attr *attrs;
    const npg_host *host;
} npg_call;

/* `axis` counts from the end, since the number of batch axes in front varies. */
static inline int64_t npg_stride(const npg_tensor *tensor, int64_t axis) {
    return tensor->strides[tensor->rank + axis];
}

static inline int64_t npg_size(const npg_tensor *tensor, int64_t axis) {
    return tensor->sizes[tensor->rank + axis];
}

/* Kernels loop over the last batch axis, `batch`, and over all before it as over one. */
static inline int64_t npg_outer_size(const npg_tensor *tensor, int64_t batch) {
    int64_t size = 1;
    for (int64_t axis = 0; axis < tensor->rank + batch; axis++) size *= tensor->sizes[axis];
    return size;
}

static __attribute__((noinline, unused)) int64_t npg_deep_offset(const npg_tensor *tensor,
                                                                 int64_t axes, int64_t index) {
    int64_t offset = 0;
    for (int64_t axis = axes - 1; axis > 0; axis--) {
        offset += index % tensor->sizes[axis] * tensor->strides[axis];
        index /= tensor->sizes[axis];
    }
    return offset + index * tensor->strides[0];
}

static inline int64_t npg_batch_offset(const npg_tensor *tensor, int64_t batch, int64_t index) {
    int64_t axes = tensor->rank + batch;
    return axes <= 1 ? index * tensor->strides[0] : npg_deep_offset(tensor, axes, index);
}

/* Scratch memory lasts as long as the function that reserved it. */
typedef struct npg_block {
    struct npg_block *previous;
    int64_t size;
} npg_block;

typedef struct {
    const npg_call *call;
    npg_block *blocks;
} npg_frame;

enum { NPG_BLOCK_HEADER = 64 };

static __attribute__((noinline, unused, malloc)) void *npg_reserve(npg_frame *frame, double bytes) {
    if (bytes > 0x1p52) return NULL;
    const npg_host *host = frame->call->host;
    int64_t size = NPG_BLOCK_HEADER + (bytes > 0 ? (int64_t)bytes : 0);
    npg_block *block = host->allocate(host->context, size);
    if (!block) return NULL;
    *block = (npg_block){frame->blocks, size};
    frame->blocks = block;
    return (char *)block + NPG_BLOCK_HEADER;
}

static inline int32_t npg_leave(npg_frame *frame, int32_t fault) {
    const npg_host *host = frame->call->host;
    for (npg_block *block = frame->blocks, *previous; block; block = previous) {
        previous = block->previous;
        host->release(host->context, block, block->size);
    }
    return fault;
}

typedef int32_t (*npg_body)(npg_frame *);

static inline int32_t npg_enter(npg_body body, const npg_tensor *tensors, const int64_t *symbols,
                                const npg_attr *attrs, const npg_host *host) {
    npg_call call = {tensors, symbols, attrs, host};
    npg_frame frame = {&call, NULL};
    return npg_leave(&frame, body(&frame));
}

static inline int32_t npg_status(int32_t fault, const char **message) {
    if (fault != NPG_FAULT_NO_MEMORY) return fault ? NPG_INDEX_ERROR : NPG_OK;
    *message = "there is not enough memory for the operator's intermediate values";
    return NPG_NO_MEMORY;
}

#include "dense.h"
#include "partition.h"

#endif
