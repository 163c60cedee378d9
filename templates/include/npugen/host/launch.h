/* From bound operands to a kernel's arguments, laid out as abi.h says that it runs fastest. */
#ifndef NPUGEN_HOST_LAUNCH_H
#define NPUGEN_HOST_LAUNCH_H

#include <stdatomic.h>

#include "npugen/host/bind.h"

#define NPG_LONGEST_FILL (1 << 20)
#define NPG_FEW_ELEMENTS 64

/* The stride along an axis of the call's batch: 0 where the tensor is broadcast or not there. */
static inline int64_t npg_batch_stride(const npg_call *call, int64_t position, int64_t axis) {
    const npg_operand *operand = &call->operands[position];
    if (!operand->is_given || !call->signature->parameters[position].is_batched) return 0;
    int64_t own = axis - call->batch_rank + npg_batch_rank(call, position);
    return own < 0 || operand->shape[own] == 1 ? 0 : operand->strides[own];
}

/* 1 if all tensors that move along both axes have `inner` as the slower, -1 if not, 0 if none. */
static inline int npg_is_misplaced(const npg_call *call, int64_t outer, int64_t inner) {
    int verdict = 0;
    for (int64_t k = 0; k < npg_parameter_count(call->signature); k++) {
        int64_t far = llabs(npg_batch_stride(call, k, outer));
        int64_t near = llabs(npg_batch_stride(call, k, inner));
        if (far && near && far >= near) return -1;
        if (far && near) verdict = 1;
    }
    return verdict;
}

/* Orders an elementwise operator's axes as its given tensors lie in memory, like NumPy's ufuncs. */
static inline void npg_order_batch(npg_call *call) {
    int64_t *order = call->batch_order;
    if (!call->signature->is_elementwise) return;
    for (int64_t next = call->batch_rank - 2; next >= 0; next--) {
        int64_t axis = order[next], place = next;
        for (int64_t later = next + 1; later < call->batch_rank; later++) {
            int verdict = npg_is_misplaced(call, axis, order[later]);
            if (verdict < 0) break;
            if (verdict > 0) place = later;
        }
        for (int64_t k = next; k < place; k++) order[k] = order[k + 1];
        order[place] = axis;
    }
}

/* The strides of a new, dense output whose stored axes have these sizes. */
static inline void npg_plan_output(npg_call *call, int64_t position, const int64_t *sizes,
                                   int64_t rank) {
    int64_t stride = 1, batch_rank = npg_batch_rank(call, position);
    for (int64_t k = rank - 1; k >= 0; k--) {
        int64_t axis = k < batch_rank ? call->batch_order[k] : k;
        call->operands[position].strides[axis] = stride;
        if (sizes[axis]) stride *= sizes[axis];
    }
}

static inline bool npg_continues(const npg_call *call, int64_t merged, int64_t axis) {
    for (int64_t k = 0; k < npg_parameter_count(call->signature); k++)
        if (call->operands[k].kernel_strides[merged] !=
            npg_batch_stride(call, k, axis) * call->batch[axis])
            return false;
    return true;
}

/* Writes the fewest batch axes that say the same to every operand, and returns their number. */
static inline int64_t npg_merge_batch(npg_call *call) {
    int64_t count = 0, parameters = npg_parameter_count(call->signature);
    for (int64_t place = 0; place < call->batch_rank; place++) {
        int64_t axis = call->batch_order[place], size = call->batch[axis];
        if (size == 1) continue;
        if (count && npg_continues(call, count - 1, axis))
            size *= call->operands[0].kernel_sizes[--count];
        for (int64_t k = 0; k < parameters; k++) {
            call->operands[k].kernel_sizes[count] = size;
            call->operands[k].kernel_strides[count] = npg_batch_stride(call, k, axis);
        }
        count++;
    }
    for (int64_t k = 0; !count && k < parameters; k++) call->operands[k].kernel_sizes[0] = 1;
    return count ? count : 1;
}

/* An input that is left out becomes one row of its default, so that vector loads serve it too. */
static inline bool npg_fill_input(npg_call *call, int64_t position, int64_t rank) {
    const npg_parameter *parameter = &call->signature->parameters[position];
    npg_operand *input = &call->operands[position];
    int64_t length = parameter->stored_rank ? input->kernel_sizes[rank - 1] : 0;
    int64_t width = parameter->dtype.bytes;
    input->data = (void *)&parameter->fill;
    if (parameter->is_broadcast || length < 2 || length > NPG_LONGEST_FILL) return true;
    char *row = call->host->allocate(call->host->context, length * width);
    if (!row) return false;
    input->data = row;
    input->owned_bytes = length * width;
    input->kernel_strides[rank - 1] = 1;
    memcpy(row, &parameter->fill, width);
    for (int64_t done = 1; done < length; done *= 2)
        memcpy(row + done * width, row, (2 * done < length ? done : length - done) * width);
    return true;
}

/* Writes a broadcast input's stored axes at their full sizes. None of them is blocked. */
static inline void npg_stretch(const npg_call *call, int64_t position, int64_t *sizes,
                               int64_t *strides) {
    const npg_parameter *parameter = &call->signature->parameters[position];
    const npg_operand *input = &call->operands[position];
    for (int64_t k = 0; k < parameter->stored_rank; k++) {
        int64_t core = parameter->stored_axes[k].axis;
        bool stretches = npg_stretches(call, position, core);
        sizes[k] = npg_given_size(call, position, core);
        if (stretches) npg_compute(call, &parameter->axes[core].size, &sizes[k]);
        strides[k] = stretches ? 0 : input->strides[npg_batch_rank(call, position) + k];
    }
}

static inline bool npg_prepare_tensor(npg_call *call, int64_t position, int64_t merged_rank) {
    const npg_parameter *parameter = &call->signature->parameters[position];
    npg_operand *operand = &call->operands[position];
    int64_t *sizes = operand->kernel_sizes, *strides = operand->kernel_strides;
    int64_t first = parameter->is_batched ? merged_rank : 0, rank = first + parameter->stored_rank;

    if (parameter->is_broadcast && operand->is_given) {
        npg_stretch(call, position, sizes + first, strides + first);
    } else {
        const int64_t *given = operand->strides + npg_batch_rank(call, position);
        npg_core_sizes(call, position, sizes + first);
        for (int64_t k = 0; k < parameter->stored_rank; k++)
            strides[first + k] = operand->is_given ? given[k] : 0;
    }
    if (!operand->is_given && !npg_fill_input(call, position, rank)) return false;
    call->tensors[position] = (npg_tensor){operand->data, rank, sizes, strides};
    return true;
}

/* Where a tensor's kernel axes have this symbol for their size, or -1. */
static inline int64_t npg_kernel_axis(const npg_call *call, int64_t position, int64_t symbol) {
    const npg_parameter *parameter = &call->signature->parameters[position];
    for (int64_t k = 0; k < parameter->stored_rank; k++) {
        const npg_node *size = &parameter->axes[parameter->stored_axes[k].axis].size;
        if (size->op == NPG_OP_SYMBOL && size->value == symbol)
            return call->tensors[position].rank - parameter->stored_rank + k;
    }
    return -1;
}

/* Moves the outer axis into the inner one, if they lie back to back in every tensor. */
static inline bool npg_merge_axes(npg_call *call, npg_merge merge) {
    int64_t outer = call->symbols[merge.outer], inner = call->symbols[merge.inner], both;
    int64_t parameters = npg_parameter_count(call->signature);
    if (outer < 2 || inner < 1 || __builtin_mul_overflow(outer, inner, &both)) return false;
    for (int64_t k = 0; k < parameters && inner > 1; k++) {
        const int64_t *strides = call->operands[k].kernel_strides;
        int64_t axis = npg_kernel_axis(call, k, merge.outer);
        if (axis >= 0 && strides[axis] != inner * strides[axis + 1]) return false;
    }
    for (int64_t k = 0; k < parameters; k++) {
        npg_operand *operand = &call->operands[k];
        int64_t axis = npg_kernel_axis(call, k, merge.outer);
        if (axis < 0) continue;
        if (inner == 1) operand->kernel_strides[axis + 1] = operand->kernel_strides[axis];
        operand->kernel_sizes[axis] = 1;
        operand->kernel_sizes[axis + 1] = both;
    }
    call->symbols[merge.outer] = 1;
    call->symbols[merge.inner] = both;
    return true;
}

/* Makes the inner loops as long as this call's broadcasting allows. */
static inline void npg_merge_listed(npg_call *call) {
    for (bool moved = true; moved;) {
        moved = false;
        for (int64_t k = 0; k < call->signature->merge_count; k++)
            moved |= npg_merge_axes(call, call->signature->merges[k]);
    }
}

static inline void npg_settle_unit_axes(npg_operand *operand, int64_t rank) {
    uint64_t span = 1;
    for (int64_t k = rank - 1; k >= 0; k--) {
        if (operand->kernel_sizes[k] == 1) operand->kernel_strides[k] = (int64_t)span;
        span = (uint64_t)operand->kernel_sizes[k] * (uint64_t)operand->kernel_strides[k];
    }
}

static inline bool npg_is_empty(const npg_operand *operand) {
    for (int64_t k = 0; k < operand->rank; k++)
        if (operand->shape[k] == 0) return true;
    return false;
}

/* Whether the kernel is sure to end sooner than a lock could be handed over and taken back. */
static inline bool npg_is_brief(const npg_call *call) {
    for (int64_t k = 0; k < npg_parameter_count(call->signature); k++) {
        uint64_t elements = 1;
        for (int64_t axis = 0; axis < call->operands[k].rank; axis++) {
            uint64_t size = call->operands[k].shape[axis];
            if (size > NPG_FEW_ELEMENTS || (elements *= size) > NPG_FEW_ELEMENTS) return false;
        }
    }
    return call->signature->loops_over_sizes;
}

static inline bool npg_has_work(const npg_call *call) {
    for (int64_t k = call->signature->input_count; k < npg_parameter_count(call->signature); k++)
        if (call->operands[k].data && !npg_is_empty(&call->operands[k])) return true;
    return false;
}

static inline int64_t npg_presence(const npg_call *call, int64_t position) {
    const npg_operand *operand = &call->operands[position];
    int64_t source = call->signature->parameters[position].updates;
    if (position < call->signature->input_count) return operand->is_given;
    if (!operand->data) return NPG_LEFT_OUT;
    bool is_there = source >= 0 && call->operands[source].is_given &&
                    call->operands[source].data == operand->data;
    return is_there ? NPG_IN_PLACE : NPG_GIVEN;
}

static inline int32_t npg_conclude(npg_call *call, int32_t status, const char *message) {
    if (status) npg_fail(call, "%s", message);
    return status;
}

/* Writes the kernel's arguments. All outputs are described by now, and overlap nothing but the very
   input that they update. */
static inline int32_t npg_lay_out(npg_call *call) {
    npg_swap_order(call);
    int64_t parameters = npg_parameter_count(call->signature), merged_rank = npg_merge_batch(call);
    for (int64_t k = 0; k < parameters; k++) {
        call->symbols[call->signature->symbol_count + k] = npg_presence(call, k);
        if (!npg_prepare_tensor(call, k, merged_rank))
            return npg_conclude(call, NPG_NO_MEMORY, "out of memory");
    }
    npg_swap_order(call);
    npg_merge_listed(call);
    for (int64_t k = 0; k < parameters; k++)
        npg_settle_unit_axes(&call->operands[k], call->tensors[k].rank);
    return NPG_OK;
}

static inline int32_t npg_call_kernel(npg_call *call, npg_kernel kernel, const npg_host *host,
                                      const char **message) {
    npg_weights *weights = call->weights;
    if (!weights) return kernel(call->tensors, call->symbols, call->attrs, host, message);
    const npg_store *known = call->unfilled ? call->unfilled : weights->filled;
    call->store = known ? *known : (npg_store){weights->constant};
    return weights->kernel(call->tensors, call->symbols, call->attrs, host, message, &call->store);
}

/* Gives the kernel the store that it asked for, or shares the one that it filled with later calls. */
static inline bool npg_must_run_again(npg_call *call, int32_t status) {
    if (!call->weights) return false;
    npg_store *own = call->unfilled, *none = NULL;
    int64_t used = call->store.used;
    if (used > call->store.size) {
        free(own);
        call->message_length = 0, call->unfilled = own = aligned_alloc(64, 64 + used);
        if (own) *own = (npg_store){call->weights->constant, (char *)own + 64, used, 0, true};
        else call->weights = NULL;
        return true;
    }
    if (own && used && status == NPG_OK) {
        own->is_new = false;
        if (atomic_compare_exchange_strong(&call->weights->filled, &none, own)) call->unfilled = NULL;
    }
    return false;
}

static inline int32_t npg_run_kernel(npg_call *call, npg_kernel kernel) {
    const char *message = NULL;
    int32_t status = npg_call_kernel(call, kernel, call->host, &message);
    return npg_conclude(call, status, message);
}

static inline int32_t npg_launch(npg_call *call, npg_kernel kernel) {
    if (!npg_has_work(call)) return NPG_OK;
    int32_t status = npg_lay_out(call);
    if (status) return status;
    do status = npg_run_kernel(call, kernel);
    while (npg_must_run_again(call, status));
    return status;
}

#endif
