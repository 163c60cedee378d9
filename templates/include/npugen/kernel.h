/* What every kernel needs besides arithmetic: its arguments, scratch memory and tasks.

   Generated functions return a fault: 0, an NPG_FAULT, or the number of a failed check. */
#ifndef NPUGEN_KERNEL_H
#define NPUGEN_KERNEL_H

#include <math.h>
#include <stddef.h>
#include <stdio.h>

#include "abi.h"
#include "glibc.h"
#include "simd.h"
#include "stretch.h"

/* After NPG_FAULT_NAN, the kernel starts the call again in the variant that folds in order. */
enum { NPG_FAULT_NO_MEMORY = -1, NPG_FAULT_NAN = -2 };

#define npg_rarely(condition) __builtin_expect(!!(condition), 0)

/* The first failed check that has a value to show. */
typedef struct {
    int32_t fault;
    int64_t value;
} npg_blame;

typedef struct {
    const npg_tensor *tensors;
    const int64_t *symbols;
    const npg_attr *attrs;
    const npg_host *host;
    npg_blame *blame;
    npg_store *store; /* or NULL */
} npg_call;

NPG_RARE int32_t npg_blame_value(const npg_call *call, int32_t fault, int64_t value) {
    if (__sync_bool_compare_and_swap(&call->blame->fault, 0, fault)) call->blame->value = value;
    return fault;
}

NPG_RARE const char *npg_show_value(const char *before, int64_t value, const char *after) {
    static _Thread_local char text[512];
    snprintf(text, sizeof text, "%s%lld%s", before, (long long)value, after);
    return text;
}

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

/* A store with no branch: where `condition` is false, the value goes to a spare variable. */
#define NPG_PUT_IF(T)                                                          \
    NPG_INLINE void put_if_v##T(T *buffer, i64 at, T value, int condition) {   \
        T spare;                                                               \
        uintptr_t to = (uintptr_t)buffer + (uintptr_t)at * sizeof value;       \
        uintptr_t other = (uintptr_t)&spare, chosen = -(uintptr_t)!!condition; \
        __asm__("" : "+r"(chosen));                                            \
        *(T *)(other ^ ((to ^ other) & chosen)) = value;                       \
    }
NPG_PUT_IF(f32)
NPG_PUT_IF(f64)
NPG_PUT_IF(i32)
NPG_PUT_IF(u32)
NPG_PUT_IF(i64)
NPG_PUT_IF(u64)

/* Scratch memory lasts as long as the function that reserved it. */
typedef struct npg_block {
    struct npg_block *previous;
    int64_t size;
} npg_block;

typedef struct {
    const npg_call *call;
    npg_block *blocks;
    void *work; /* for product.h */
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

/* `memory`, if that is large enough. Else at least twice as much, so that few blocks pile up. */
static inline void *npg_grow(npg_frame *frame, void *memory, double bytes) {
    double size = memory ? ((npg_block *)((char *)memory - NPG_BLOCK_HEADER))->size - NPG_BLOCK_HEADER : 0;
    return memory && bytes <= size ? memory : npg_reserve(frame, bytes > 2 * size ? bytes : 2 * size);
}

static inline int npg_is_constant(const npg_call *call, int64_t input) {
    return call->store && input < 64 && call->store->constant >> input & 1;
}

static inline int npg_store_is_new(const npg_call *call) { return call->store && call->store->is_new; }

/* The next part of the store. A variant asks for its parts in one order, before it does any work. */
static inline void *npg_kept(const npg_call *call, double bytes) {
    if (bytes > 0x1p52) return NULL;
    npg_store *store = call->store;
    int64_t start = store->used;
    store->used += (bytes > 0 ? (int64_t)bytes : 0) / 64 * 64 + 64;
    return store->used <= store->size ? store->memory + start : NULL;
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
                                const npg_attr *attrs, const npg_host *host, npg_blame *blame,
                                npg_store *store) {
    npg_call call = {tensors, symbols, attrs, host, blame, store};
    npg_frame frame = {&call, NULL};
    if (store) store->used = 0; /* A call that starts again may have left it half filled. */
    return npg_leave(&frame, body(&frame));
}

/* As `npg_enter`, with scratch for the tensors that have no memory and a digit in `itemsizes`. */
static __attribute__((noinline, unused)) int32_t npg_enter_lending(
    const char *itemsizes, npg_body body, const npg_tensor *given, const int64_t *symbols,
    const npg_attr *attrs, const npg_host *host, npg_blame *blame, npg_store *store) {
    npg_tensor tensors[__builtin_strlen(itemsizes)];
    npg_frame lender = {&(npg_call){.host = host}, NULL};
    for (int64_t at = 0; itemsizes[at]; at++) {
        npg_tensor *tensor = &tensors[at];
        *tensor = given[at];
        if (tensor->data || itemsizes[at] == '-') continue;
        double bytes = itemsizes[at] - '0';
        for (int64_t axis = 0; axis < tensor->rank; axis++) bytes *= tensor->sizes[axis];
        int64_t *strides = npg_reserve(&lender, 8.0 * tensor->rank);
        if (!strides || !(tensor->data = npg_reserve(&lender, bytes)))
            return npg_leave(&lender, NPG_FAULT_NO_MEMORY);
        for (uint64_t axis = tensor->rank, stride = 1; axis--; stride *= tensor->sizes[axis])
            strides[axis] = (int64_t)stride;
        tensor->strides = strides;
    }
    return npg_leave(&lender, npg_enter(body, tensors, symbols, attrs, host, blame, store));
}

static inline int32_t npg_status(int32_t fault, const char **message) {
    if (fault != NPG_FAULT_NO_MEMORY) return fault ? NPG_INDEX_ERROR : NPG_OK;
    *message = "there is not enough memory for the operator's intermediate values";
    return NPG_NO_MEMORY;
}

#include "dense.h"
#include "partition.h"
#include "product.h"
#include "sort.h"

#endif
