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

/* False where the ranks do not fit, which the call itself will report. */
static inline bool npg_begin_inference(npg_call *call) {
    for (int64_t k = 0; k < call->signature->attr_count; k++) call->attrs[k].length = -1;
    call->batch_rank = 0;
    if (npg_check_ranks(call)) return false;
    for (int64_t k = 0; k < call->signature->input_count; k++)
        if (call->operands[k].is_given && npg_batch_rank(call, k) > call->batch_rank)
            call->batch_rank = npg_batch_rank(call, k);
    npg_bind_symbols(call, true);
    npg_bind_symbols(call, false);
    return true;
}

static inline int64_t npg_inferred_rank(const npg_call *call, int64_t position) {
    const npg_parameter *parameter = &call->signature->parameters[position];
    return parameter->rank + (parameter->is_batched ? call->batch_rank : 0);
}

static inline npg_inferred npg_infer_batch(const npg_call *call, int64_t axis, npg_same_size same,
                                           void *context) {
    npg_inferred found = {1, -1, -1};
    for (int64_t k = 0; k < call->signature->input_count; k++) {
        if (!call->operands[k].is_given) continue;
        int64_t own = axis - call->batch_rank + npg_batch_rank(call, k);
        npg_inferred next = {own < 0 ? 1 : call->operands[k].shape[own], k, own};
        if (next.size == 1) continue;
        if (next.size >= 0) return next;
        if (found.size == 1) found = next;
        else if (found.input >= 0 && !(same && same(context, found, next))) found.input = -1;
    }
    return found;
}

static inline npg_inferred npg_infer_core(const npg_call *call, const npg_axis *axis) {
    int64_t size;
    if (!npg_compute(call, &axis->size, &size) && size >= 0) return (npg_inferred){size, -1, -1};
    for (int64_t k = 0; axis->size.op == NPG_OP_SYMBOL && k < call->signature->input_count; k++) {
        const npg_parameter *input = &call->signature->parameters[k];
        for (int64_t core = 0; call->operands[k].is_given && core < input->rank; core++) {
            const npg_node *other = &input->axes[core].size;
            if (other->op == NPG_OP_SYMBOL && other->value == axis->size.value)
                return (npg_inferred){-1, k, npg_batch_rank(call, k) + core};
        }
    }
    return (npg_inferred){-1, -1, -1};
}

/* One axis of an output. `same` may be NULL. */
static inline npg_inferred npg_infer(const npg_call *call, int64_t position, int64_t axis,
                                     npg_same_size same, void *context) {
    const npg_parameter *output = &call->signature->parameters[position];
    int64_t core = axis - (output->is_batched ? call->batch_rank : 0);
    return core < 0 ? npg_infer_batch(call, axis, same, context)
                    : npg_infer_core(call, &output->axes[core]);
}

#endif
