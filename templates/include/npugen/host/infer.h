/* What can be told of the outputs' shapes before a graph runs.

   The host sets each input's rank and shape, with -1 for a size that it does not know. */
#ifndef NPUGEN_HOST_INFER_H
#define NPUGEN_HOST_INFER_H

#include "npugen/host/bind.h"

/* A size, or -1. Then it is that of an input's axis, unless `input` is -1 too. */
typedef struct {
    int64_t size, input, axis;
} npg_inferred;

/* Whether two axes of unknown size are known to be equal. */
typedef bool (*npg_same_size)(void *context, npg_inferred a, npg_inferred b);

/* No attribute is known yet. So with an axis among them, all tensors must have one input's shape. */
static inline bool npg_can_infer(const npg_signature *signature) {
    bool has_axis = false, is_uniform = signature->input_count == 1;
    for (int64_t k = 0; k < npg_parameter_count(signature); k++) {
        has_axis |= signature->parameters[k].axis_attr >= 0;
        is_uniform &= !strcmp(signature->parameters[k].shape, signature->parameters->shape);
    }
    return !has_axis || is_uniform;
}

/* False where the ranks do not fit, which the call itself will report. */
static inline bool npg_begin_inference(npg_call *call) {
    for (int64_t k = 0; k < call->signature->attr_count; k++) call->attrs[k].length = -1;
    call->batch_rank = 0;
    if (npg_check_ranks(call)) return false;
    for (int64_t k = 0; k < call->signature->input_count; k++)
        if (call->operands[k].is_given && npg_batch_rank(call, k) > call->batch_rank)
            call->batch_rank = npg_batch_rank(call, k);
    npg_bind_axes(call, true, false);
    npg_bind_axes(call, false, false);
    return true;
}

static inline int64_t npg_inferred_rank(const npg_call *call, int64_t position) {
    const npg_parameter *parameter = &call->signature->parameters[position];
    return parameter->rank + (parameter->is_batched ? call->batch_rank : 0);
}

/* The size of two axes that broadcast together. */
static inline npg_inferred npg_join_sizes(npg_inferred a, npg_inferred b, npg_same_size same,
                                          void *context) {
    if (a.size == 1 || b.size == 1) return a.size == 1 ? b : a;
    if (a.size >= 0 || b.size >= 0) return a.size >= 0 ? a : b;
    if (a.input >= 0 && !(same && same(context, a, b))) a.input = -1;
    return a;
}

static inline npg_inferred npg_infer_batch(const npg_call *call, int64_t axis, npg_same_size same,
                                           void *context) {
    npg_inferred found = {1, -1, -1};
    for (int64_t k = 0; k < call->signature->input_count; k++) {
        if (!call->operands[k].is_given || npg_batch_rank(call, k) <= 0) continue;
        int64_t own = axis - call->batch_rank + npg_batch_rank(call, k);
        npg_inferred next = {own < 0 ? 1 : call->operands[k].shape[own], k, own};
        found = npg_join_sizes(found, next, same, context);
    }
    return found;
}

static inline bool npg_is_a_length(const npg_signature *signature, int64_t symbol) {
    for (int64_t k = 0; k < signature->attr_count; k++)
        if (npg_mentions(&signature->attrs[k].length, NPG_OP_SYMBOL, symbol)) return true;
    return false;
}

/* A symbol that no known size binds: an axis that must equal it, or else those that broadcast. */
static inline npg_inferred npg_infer_symbol(const npg_call *call, int64_t symbol,
                                            npg_same_size same, void *context) {
    npg_inferred found = {1, -1, -1};
    bool is_open = npg_is_a_length(call->signature, symbol);
    for (int64_t k = 0; k < call->signature->input_count; k++) {
        const npg_parameter *input = &call->signature->parameters[k];
        for (int64_t core = 0; call->operands[k].is_given && core < input->rank; core++) {
            if (input->axes[core].symbol != symbol) continue;
            npg_inferred next = {npg_given_size(call, k, core), k, npg_batch_rank(call, k) + core};
            if (input->axes[core].size.op != NPG_OP_SYMBOL) is_open = true;
            else if (!input->is_broadcast) return next;
            else found = npg_join_sizes(found, next, same, context);
        }
    }
    return is_open ? (npg_inferred){-1, -1, -1} : found;
}

static inline npg_inferred npg_infer_core(const npg_call *call, const npg_axis *axis,
                                          npg_same_size same, void *context) {
    int64_t size;
    if (!npg_compute(call, &axis->size, &size) && size >= 0) return (npg_inferred){size, -1, -1};
    if (axis->size.op != NPG_OP_SYMBOL) return (npg_inferred){-1, -1, -1};
    return npg_infer_symbol(call, axis->size.value, same, context);
}

/* One axis of an output. `same` may be NULL. */
static inline npg_inferred npg_infer(const npg_call *call, int64_t position, int64_t axis,
                                     npg_same_size same, void *context) {
    const npg_parameter *output = &call->signature->parameters[position];
    int64_t core = axis - (output->is_batched ? call->batch_rank : 0);
    return core < 0 ? npg_infer_batch(call, axis, same, context)
                    : npg_infer_core(call, &output->axes[core], same, context);
}

#endif
