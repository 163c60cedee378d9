/* The one signature of every kernel. A binary exports `npugen_kernel`, and may add one with a store. */
#ifndef NPUGEN_ABI_H
#define NPUGEN_ABI_H

#include <stdint.h>

#define NPG_ABI_VERSION 1

/* A tensor's axes as stored, with strides in elements. `data` is aligned to its element.

   Where the shape has `...`, it starts with one or more batch axes. They are as many, and of the
   same sizes, in every such tensor of the call; a broadcast axis has stride 0.

   Any strides are right. Kernels are fastest when the caller merges the batch axes that it can,
   and gives an axis of size 1 the next axis's size times its stride, or 1 if it is the last. */
typedef struct {
    void *data;
    int64_t rank;
    const int64_t *sizes;
    const int64_t *strides;
} npg_tensor;

/* int64_t values for int, bool and list_int; double for float and list_float. */
typedef struct {
    const void *values;
    int64_t length;
} npg_attr;

typedef void (*npg_task)(void *argument, int64_t index);

/* What a kernel borrows from its caller. Tasks call `allocate` and `release` from any thread. */
typedef struct {
    void *context;
    /* Runs `task` once for each index below `count`, and returns when all have ended. */
    void (*parallel_for)(void *context, npg_task task, void *argument, int64_t count);
    /* Memory aligned to 64 bytes, or NULL. `size` is at least 1. */
    void *(*allocate)(void *context, int64_t size);
    void (*release)(void *context, void *memory, int64_t size);
} npg_host;

enum { NPG_OK = 0, NPG_INDEX_ERROR = 1, NPG_NO_MEMORY = 2 };

/* How a call has a tensor. An input that is left out reads as its default, and such an output has
   no memory. One that is in place is the very input that it updates. */
enum { NPG_LEFT_OUT, NPG_GIVEN, NPG_IN_PLACE };

/* `tensors` are all the inputs and then all the outputs; no output overlaps itself, nor another tensor
   unless it is in place. `symbols` are the bound sizes, in the manifest's order, and then how the call
   has each tensor, which only the kernels of a manifest of version 3 read. The caller has checked the
   shapes and the requirements. On a status other than NPG_OK, `*message` is text that lasts until the
   thread's next call. */
typedef int32_t (*npg_kernel)(const npg_tensor *tensors, const int64_t *symbols,
                              const npg_attr *attrs, const npg_host *host, const char **message);

/* Where a kernel keeps what it works out from constant inputs. The attributes are constant too.

   The kernel sets `used` to the bytes that it took. If those are more than `size`, it has done nothing
   and gives NPG_NO_MEMORY, and the caller may call again with more. */
typedef struct {
    uint64_t constant; /* A bit for each input that is the same in all calls with this memory. */
    char *memory;      /* Aligned to 64 bytes. */
    int64_t size, used;
    int64_t is_new; /* The kernel fills the memory if so, and else only reads it. */
} npg_store;

/* `npugen_kernel_with_store`, which only a binary that has something to keep exports. */
typedef int32_t (*npg_storing_kernel)(const npg_tensor *tensors, const int64_t *symbols,
                                      const npg_attr *attrs, const npg_host *host,
                                      const char **message, npg_store *store);

#endif
