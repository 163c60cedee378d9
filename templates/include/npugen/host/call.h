/* One call of a kernel, the same for every host:

       npg_begin_call, describe the inputs and attributes, npg_bind,
       allocate and describe the outputs, npg_launch, npg_end_call. */
#ifndef NPUGEN_HOST_CALL_H
#define NPUGEN_HOST_CALL_H

#include <inttypes.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "npugen/abi.h"
#include "npugen/host/signature.h"

#define NPG_MAX_RANK 64
#define NPG_MAX_STORED_RANK (2 * NPG_MAX_RANK + 4)

/* Beside a kernel's own statuses: the arguments do not fit the operator. */
enum { NPG_VALUE_ERROR = 3 };

typedef union {
    int64_t integer;
    double real;
} npg_value;

typedef struct {
    bool is_given;
    void *data; /* NULL for an output that is left out. */
    int64_t rank;
    int64_t shape[NPG_MAX_STORED_RANK];   /* Logical. */
    int64_t strides[NPG_MAX_STORED_RANK]; /* Of the stored axes, in elements. */

    int64_t kernel_sizes[NPG_MAX_STORED_RANK], kernel_strides[NPG_MAX_STORED_RANK];
    int64_t place; /* Where the caller has the last listed axis, counted from the end. */
    int64_t owned_bytes; /* Not 0 where the call allocated `data` itself. */
} npg_operand;

/* What bound a symbol: an axis of an input, negative if it is missing, or an attribute's length. */
typedef struct {
    int64_t position, axis;
    bool is_length;
} npg_source;

/* What outlives the calls of one kernel with the same constant inputs. Any thread may fill it. */
typedef struct {
    npg_storing_kernel kernel; /* NULL if the binary keeps nothing. */
    uint64_t constant;
    npg_store *_Atomic filled; /* The memory follows it, and both are freed with `free`. */
} npg_weights;

typedef struct {
    const npg_signature *signature;
    const npg_host *host;
    int64_t bytes;

    npg_weights *weights; /* or NULL */
    npg_store store, *unfilled;

    npg_operand *operands;
    npg_attr *attrs;
    int64_t *symbols; /* -1 until bound. After them comes how the call has each tensor. */
    npg_source *sources;
    npg_tensor *tensors;

    int64_t batch_rank;
    int64_t batch[NPG_MAX_RANK];
    int64_t batch_order[NPG_MAX_RANK]; /* The batch axes from the slowest to the fastest. */

    bool moves_axes; /* Whether some tensor's `place` is not the last. */
    bool is_as_listed; /* Whether such tensors have their axes in the order of the spec for now. */
    int64_t message_length;
    char message[1024];
} npg_call;

static inline int64_t npg_parameter_count(const npg_signature *signature) {
    return signature->input_count + signature->output_count;
}

/* A call with no input given and each attribute at its default, or NULL. */
static inline npg_call *npg_begin_call(const npg_signature *signature, const npg_host *host) {
    int64_t parameters = npg_parameter_count(signature);
    int64_t bytes = sizeof(npg_call) +
                    parameters * (sizeof(npg_operand) + sizeof(npg_tensor) + sizeof(int64_t)) +
                    signature->attr_count * sizeof(npg_attr) +
                    signature->symbol_count * (sizeof(int64_t) + sizeof(npg_source));
    npg_call *call = host->allocate(host->context, bytes);
    if (!call) return NULL;
    call->signature = signature;
    call->host = host;
    call->bytes = bytes;
    call->attrs = (npg_attr *)(call + 1);
    call->symbols = (int64_t *)(call->attrs + signature->attr_count);
    call->sources = (npg_source *)(call->symbols + signature->symbol_count + parameters);
    call->tensors = (npg_tensor *)(call->sources + signature->symbol_count);
    call->operands = (npg_operand *)(call->tensors + parameters);
    call->weights = NULL, call->unfilled = NULL;
    call->message_length = 0;
    call->moves_axes = call->is_as_listed = false;

    for (int64_t k = 0; k < parameters; k++) {
        call->operands[k].is_given = false;
        call->operands[k].place = -1;
        call->operands[k].owned_bytes = 0;
    }
    for (int64_t k = 0; k < signature->attr_count; k++) {
        const npg_attribute *attribute = &signature->attrs[k];
        call->attrs[k] = (npg_attr){attribute->defaults, attribute->default_length};
    }
    for (int64_t k = 0; k < signature->symbol_count; k++) call->symbols[k] = -1;
    return call;
}

static inline void npg_end_call(npg_call *call) {
    const npg_host *host = call->host;
    for (int64_t k = 0; k < call->signature->input_count; k++) {
        npg_operand *input = &call->operands[k];
        if (input->owned_bytes) host->release(host->context, input->data, input->owned_bytes);
    }
    if (call->unfilled) free(call->unfilled);
    host->release(host->context, call, call->bytes);
}

/* Adds to the call's message, which starts with the operator's name. */
__attribute__((format(printf, 2, 3), cold)) static inline int32_t
npg_fail(npg_call *call, const char *format, ...) {
    int64_t last = sizeof call->message - 1;
    if (!call->message_length)
        call->message_length = snprintf(call->message, last, "%.200s: ", call->signature->name);
    va_list arguments;
    va_start(arguments, format);
    call->message_length += vsnprintf(call->message + call->message_length,
                                      last + 1 - call->message_length, format, arguments);
    va_end(arguments);
    if (call->message_length > last) call->message_length = last;
    return NPG_VALUE_ERROR;
}

static inline int64_t npg_find_word(const npg_attribute *attribute, const char *text, size_t length) {
    for (int64_t k = 0; k < attribute->word_count; k++)
        if (strlen(attribute->words[k]) == length && !memcmp(attribute->words[k], text, length))
            return k;
    return -1;
}

/* Negative for a broadcast input that lacks leading axes. */
static inline int64_t npg_batch_rank(const npg_call *call, int64_t position) {
    return call->operands[position].rank - call->signature->parameters[position].rank;
}

/* The size that a tensor is given with on one of its listed axes. A missing axis counts as 1. */
static inline int64_t npg_given_size(const npg_call *call, int64_t position, int64_t core) {
    int64_t own = npg_batch_rank(call, position) + core;
    return own < 0 ? 1 : call->operands[position].shape[own];
}

/* Whether an input's listed axis takes whatever size the others give it. */
static inline bool npg_stretches(const npg_call *call, int64_t position, int64_t core) {
    return call->signature->parameters[position].is_broadcast &&
           npg_given_size(call, position, core) == 1;
}

/* Writes the stored sizes of the axes after the batch. */
static inline void npg_core_sizes(const npg_call *call, int64_t position, int64_t *sizes) {
    const npg_parameter *parameter = &call->signature->parameters[position];
    const int64_t *shape = call->operands[position].shape + npg_batch_rank(call, position);
    for (int64_t k = 0; k < parameter->stored_rank; k++) {
        const npg_stored_axis *stored = &parameter->stored_axes[k];
        int64_t size = shape[stored->axis];
        if (stored->part == NPG_PART_OUTER)
            size = size / stored->block + (size % stored->block > 0);
        sizes[k] = stored->part == NPG_PART_INNER ? stored->block : size;
    }
}

/* Writes the sizes of all stored axes, and returns their number. */
static inline int64_t npg_stored_sizes(const npg_call *call, int64_t position, int64_t *sizes) {
    int64_t batch_rank = npg_batch_rank(call, position);
    for (int64_t k = 0; k < batch_rank; k++) sizes[k] = call->operands[position].shape[k];
    npg_core_sizes(call, position, sizes + batch_rank);
    return batch_rank + call->signature->parameters[position].stored_rank;
}

/* Describes a tensor that is stored as listed, in row-major order. Its shape is already set. */
static inline void npg_give_dense(npg_operand *operand, const void *data) {
    uint64_t stride = 1;
    for (int64_t k = operand->rank - 1; k >= 0; k--) {
        operand->strides[k] = (int64_t)stride;
        stride *= (uint64_t)operand->shape[k];
    }
    operand->data = (void *)data;
    operand->is_given = true;
}

#endif
