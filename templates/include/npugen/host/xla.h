/* The one handler through which JAX runs every kernel, on XLA's own buffers.

   A call has one attribute, a list of 64-bit words:
     the key of its column;
     for each tensor, -1 if it is left out, and else twice its rank, plus 1 if its buffer has a
       further last axis for the halves of a 64-bit integer;
     for each attribute, its length and its values, or -1 for its default.
   Under vmap all buffers have more axes in front, which are 1 in an input that is not mapped. */
#ifndef NPUGEN_HOST_XLA_H
#define NPUGEN_HOST_XLA_H

#include <fenv.h>

#include "npugen/host/launch.h"
#include "npugen/host/xla_api.h"

typedef struct npg_xla_column {
    int64_t key;
    const npg_signature *signature;
    npg_kernel kernel;
    const npg_host *host;
    const struct npg_xla_column *next;
} npg_xla_column;

/* A program names its column by a hash, as an address would mean nothing in another process. */
static const npg_xla_column *_Atomic npg_xla_columns;

/* One thread at a time adds a column, and none is ever removed. */
static inline bool npg_xla_add(int64_t key, const npg_signature *signature, npg_kernel kernel,
                               const npg_host *host) {
    npg_xla_column *column = malloc(sizeof *column);
    if (!column) return false;
    *column = (npg_xla_column){key, signature, kernel, host, npg_xla_columns};
    npg_xla_columns = column;
    return true;
}

static inline void *npg_xla_error(const npg_xla_frame *frame, int32_t status, const char *message) {
    int code = status == NPG_NO_MEMORY ? NPG_XLA_RESOURCE_EXHAUSTED : NPG_XLA_INVALID_ARGUMENT;
    return frame->api->new_error(&(npg_xla_fault){sizeof(npg_xla_fault), NULL, message, code});
}

static inline int64_t npg_xla_mapped_axes(const npg_xla_buffer *buffer, int64_t word) {
    return buffer->rank - word / 2 - word % 2;
}

/* Gives the call the part of a buffer that belongs to one element of the mapped axes `whole`. */
static inline void npg_xla_give(npg_call *call, int64_t position, const npg_xla_buffer *buffer,
                                int64_t word, const int64_t *whole, int64_t element) {
    npg_operand *operand = &call->operands[position];
    int64_t mapped = npg_xla_mapped_axes(buffer, word), offset = 0;
    int64_t step = call->signature->parameters[position].dtype.bytes;
    operand->rank = word / 2;
    for (int64_t axis = 0; axis < operand->rank; axis++)
        step *= operand->shape[axis] = buffer->shape[mapped + axis];
    for (int64_t axis = mapped - 1; axis >= 0; element /= whole[axis--]) {
        if (buffer->shape[axis] > 1) offset += element % whole[axis] * step;
        step *= buffer->shape[axis];
    }
    npg_give_dense(operand, buffer->data + offset);
}

/* JAX keeps only the low half of each element of such an output. */
static inline int32_t npg_xla_check_halves(npg_call *call, int64_t position,
                                           const npg_xla_buffer *buffer) {
    const npg_parameter *parameter = &call->signature->parameters[position];
    bool is_signed = parameter->dtype.kind == NPG_KIND_INT;
    int64_t count = 1;
    for (int64_t axis = 0; axis + 1 < buffer->rank; axis++) count *= buffer->shape[axis];
    const int64_t *values = (const int64_t *)buffer->data;
    for (int64_t k = 0; k < count; k++)
        if (values[k] != (is_signed ? (int32_t)values[k] : (int64_t)(uint32_t)values[k]))
            return npg_fail(call, "an element of '%s' needs 64 bits; turn on jax_enable_x64",
                            parameter->name);
    return NPG_OK;
}

static inline int32_t npg_xla_check_outputs(npg_call *call, const npg_xla_frame *frame,
                                            const int64_t *words) {
    npg_xla_buffer **output = frame->outputs.items;
    for (int64_t k = call->signature->input_count; k < npg_parameter_count(call->signature); k++) {
        if (words[k] < 0) continue;
        if (words[k] % 2 && npg_xla_check_halves(call, k, *output)) return NPG_VALUE_ERROR;
        output++;
    }
    return NPG_OK;
}

static inline int32_t npg_xla_run(npg_call *call, npg_kernel kernel, const npg_xla_frame *frame,
                                  const int64_t *words, int64_t element) {
    const npg_signature *signature = call->signature;
    const int64_t *whole = frame->outputs.items[0]->shape;
    npg_xla_buffer **inputs = frame->inputs.items, **outputs = frame->outputs.items;
    for (int64_t k = 0; k < signature->input_count; k++)
        if (words[k] >= 0) npg_xla_give(call, k, *inputs++, words[k], whole, element);
    const int64_t *attr = words + npg_parameter_count(signature);
    for (int64_t k = 0; k < signature->attr_count; k++, attr += *attr < 0 ? 1 : 1 + *attr)
        if (*attr >= 0) call->attrs[k] = (npg_attr){attr + 1, *attr};
    if (npg_bind(call)) return NPG_VALUE_ERROR;
    for (int64_t k = signature->input_count; k < npg_parameter_count(signature); k++) {
        if (words[k] >= 0) npg_xla_give(call, k, *outputs++, words[k], whole, element);
        else npg_give_dense(&call->operands[k], NULL);
    }
    return npg_launch(call, kernel);
}

static inline void *npg_xla_run_all(const npg_xla_frame *frame, const npg_xla_column *column,
                                    const int64_t *words) {
    const npg_xla_buffer *first = frame->outputs.items[0];
    int64_t position = column->signature->input_count, count = 1;
    while (words[position] < 0) position++;
    for (int64_t axis = 0; axis < npg_xla_mapped_axes(first, words[position]); axis++)
        count *= first->shape[axis];
    void *error = NULL;
    for (int64_t element = 0; element < count && !error; element++) {
        npg_call *call = npg_begin_call(column->signature, column->host);
        if (!call) return npg_xla_error(frame, NPG_NO_MEMORY, "out of memory");
        int32_t status = npg_xla_run(call, column->kernel, frame, words, element);
        if (status == NPG_OK && element == count - 1)
            status = npg_xla_check_outputs(call, frame, words);
        if (status != NPG_OK) error = npg_xla_error(frame, status, call->message);
        npg_end_call(call);
    }
    return error;
}

static void *npg_xla_handler(npg_xla_frame *frame) {
    if (frame->extension && frame->extension->kind == NPG_XLA_METADATA) {
        npg_xla_metadata *asked = (npg_xla_metadata *)frame->extension;
        asked->answer->version =
            (npg_xla_version){sizeof(npg_xla_version), NULL, NPG_XLA_MAJOR, NPG_XLA_MINOR};
        asked->answer->traits = 0;
        return NULL;
    }
    const int64_t *words = frame->attrs.items[0]->data;
    const npg_xla_column *column = npg_xla_columns;
    while (column && column->key != words[0]) column = column->next;
    if (!column)
        return npg_xla_error(frame, NPG_VALUE_ERROR,
                             "this process has not traced the operator that the program calls");
    /* XLA's threads flush subnormal numbers to zero. */
    fenv_t theirs;
    fegetenv(&theirs);
    fesetenv(FE_DFL_ENV);
    void *error = npg_xla_run_all(frame, column, words + 1);
    fesetenv(&theirs);
    return error;
}

#endif
