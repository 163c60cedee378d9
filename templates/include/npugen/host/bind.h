/* From the inputs' shapes to the symbols' values and the outputs' shapes, with every check. */
#ifndef NPUGEN_HOST_BIND_H
#define NPUGEN_HOST_BIND_H

#include "npugen/host/axes.h"
#include "npugen/host/evaluate.h"

static inline bool npg_mentions(const npg_node *node, int64_t op, int64_t which) {
    bool found = node->op == op && node->value == which;
    for (int64_t k = 0; k < node->operand_count && !found; k++)
        found = npg_mentions(&node->operands[k], op, which);
    return found;
}

static inline int32_t npg_add_list(npg_call *call, const void *values, int64_t length, bool real) {
    for (int64_t k = 0; k < length && k < NPG_MAX_RANK; k++) {
        npg_value value = ((const npg_value *)values)[k];
        if (real) npg_fail(call, "%s%.9g", k ? ", " : "", value.real);
        else npg_fail(call, "%s%" PRId64, k ? ", " : "", value.integer);
    }
    return npg_fail(call, "%s", length > NPG_MAX_RANK ? ", ..." : "");
}

static inline int32_t npg_add_shape(npg_call *call, int64_t position) {
    const npg_operand *operand = &call->operands[position];
    npg_fail(call, "'%s' has shape (", call->signature->parameters[position].name);
    int64_t shape[NPG_MAX_STORED_RANK];
    for (int64_t axis = 0; axis < operand->rank; axis++)
        shape[call->is_as_listed ? npg_callers_axis(operand, axis) : axis] = operand->shape[axis];
    npg_add_list(call, shape, operand->rank, false);
    return npg_fail(call, operand->rank == 1 ? ",)" : ")");
}

/* Ends a message with the values that `node` was computed from, and where each came from. */
static inline int32_t npg_add_values(npg_call *call, const npg_node *node) {
    const npg_signature *signature = call->signature;
    const char *joint = ", where";
    for (int64_t k = 0; k < signature->symbol_count; k++) {
        if (call->symbols[k] < 0 || !npg_mentions(node, NPG_OP_SYMBOL, k)) continue;
        npg_source source = call->sources[k];
        npg_fail(call, "%s %s = %" PRId64, joint, signature->symbols[k], call->symbols[k]);
        if (source.is_length)
            npg_fail(call, " (the length of '%s')", signature->attrs[source.position].name);
        else if (source.axis >= 0)
            npg_fail(call, " (from axis %" PRId64 " of '%s')",
                     npg_callers_axis(&call->operands[source.position], source.axis),
                     signature->parameters[source.position].name);
        joint = " and";
    }
    for (int64_t k = 0; k < signature->attr_count; k++) {
        const npg_attribute *attribute = &signature->attrs[k];
        if (attribute->is_text || !npg_mentions(node, NPG_OP_ATTR, k)) continue;
        npg_fail(call, "%s %s = %s", joint, attribute->name, attribute->is_list ? "[" : "");
        npg_add_list(call, call->attrs[k].values, call->attrs[k].length,
                     npg_is_real(attribute->dtype));
        npg_fail(call, "%s", attribute->is_list ? "]" : "");
        joint = " and";
    }
    return NPG_VALUE_ERROR;
}

static inline int32_t npg_refuse_word(npg_call *call, const npg_attribute *attribute) {
    npg_fail(call, "'%s' must be", attribute->name);
    for (int64_t k = 0; k < attribute->word_count; k++)
        npg_fail(call, "%s '%s'", k ? " or" : "", attribute->words[k]);
    return NPG_VALUE_ERROR;
}

static inline int32_t npg_bind_attrs(npg_call *call) {
    for (int64_t k = 0; k < call->signature->attr_count; k++) {
        const npg_attribute *attribute = &call->signature->attrs[k];
        int64_t length = call->attrs[k].length, symbol = attribute->length.value, wanted;
        if (length < 0) return npg_fail(call, "the attribute '%s' is missing", attribute->name);
        if (attribute->has_choices && *(const int64_t *)call->attrs[k].values < 0)
            return npg_refuse_word(call, attribute);
        if (attribute->length.op == NPG_OP_SYMBOL && call->symbols[symbol] < 0) {
            call->symbols[symbol] = length;
            call->sources[symbol] = (npg_source){k, 0, true};
        }
        npg_compute(call, &attribute->length, &wanted);
        if (length == wanted) continue;
        npg_fail(call, "'%s' has length %" PRId64 ", but must have length %" PRId64,
                 attribute->name, length, wanted);
        return npg_add_values(call, &attribute->length);
    }
    return NPG_OK;
}

static inline int32_t npg_check_ranks(npg_call *call) {
    for (int64_t k = 0; k < call->signature->input_count; k++) {
        const npg_parameter *parameter = &call->signature->parameters[k];
        if (!call->operands[k].is_given) {
            if (parameter->is_optional) continue;
            return npg_fail(call, "the input '%s' is missing", parameter->name);
        }
        int64_t spare = npg_batch_rank(call, k);
        if (spare == 0 || (spare > 0 ? parameter->is_batched : parameter->is_broadcast)) continue;
        npg_add_shape(call, k);
        const char *bound = parameter->is_batched     ? "at least "
                            : parameter->is_broadcast ? "at most "
                                                      : "";
        return npg_fail(call, ", but must have %s%" PRId64 " %s: %s", bound, parameter->rank,
                        parameter->rank == 1 ? "axis" : "axes", parameter->shape);
    }
    return NPG_OK;
}

static inline int32_t npg_broadcast(npg_call *call) {
    int64_t inputs = call->signature->input_count, owners[NPG_MAX_RANK];
    call->batch_rank = 0;
    for (int64_t k = 0; k < inputs; k++)
        if (call->operands[k].is_given && npg_batch_rank(call, k) > call->batch_rank)
            call->batch_rank = npg_batch_rank(call, k);
    for (int64_t axis = 0; axis < call->batch_rank; axis++) {
        call->batch[axis] = 1;
        call->batch_order[axis] = axis;
    }
    for (int64_t k = 0; k < inputs; k++) {
        int64_t rank = call->operands[k].is_given ? npg_batch_rank(call, k) : 0;
        for (int64_t own = 0, axis = call->batch_rank - rank; own < rank; own++, axis++) {
            int64_t size = call->operands[k].shape[own];
            if (size == 1 || size == call->batch[axis]) continue;
            if (call->batch[axis] != 1) {
                npg_add_shape(call, owners[axis]);
                npg_fail(call, " and ");
                npg_add_shape(call, k);
                return npg_fail(call, ", which do not broadcast");
            }
            call->batch[axis] = size;
            owners[axis] = k;
        }
    }
    return NPG_OK;
}

/* The value of the axis's symbol that gives it this size, or a negative number. */
static inline int64_t npg_solve(const npg_axis *axis, int64_t size) {
    if (__builtin_sub_overflow(size, axis->offset, &size)) return -1;
    if (axis->scale == 1) return size;
    return size % axis->scale ? -1 : size / axis->scale;
}

/* Binds by the axes that are `plain` symbols or else the others, that stretch or else do not. */
static inline void npg_bind_axes(npg_call *call, bool plain, bool stretching) {
    for (int64_t k = 0; k < call->signature->input_count; k++) {
        const npg_parameter *parameter = &call->signature->parameters[k];
        for (int64_t core = 0; call->operands[k].is_given && core < parameter->rank; core++) {
            const npg_axis *axis = &parameter->axes[core];
            if (axis->symbol < 0 || call->symbols[axis->symbol] >= 0) continue;
            int64_t size = npg_given_size(call, k, core);
            if (size < 0 || plain != (axis->size.op == NPG_OP_SYMBOL) ||
                stretching != npg_stretches(call, k, core))
                continue;
            call->symbols[axis->symbol] = npg_solve(axis, size);
            call->sources[axis->symbol] = (npg_source){k, npg_batch_rank(call, k) + core, false};
        }
    }
}

static inline bool npg_is_bound(const npg_call *call) {
    for (int64_t k = 0; k < call->signature->symbol_count; k++)
        if (call->symbols[k] < 0) return false;
    return true;
}

/* Plain symbols bind first, so that a message blames the axis with the expression. An axis that
   stretches binds only what no other does. */
static inline void npg_bind_symbols(npg_call *call) {
    for (int round = 0; round < 4 && !npg_is_bound(call); round++)
        npg_bind_axes(call, round % 2 == 0, round >= 2);
}

/* Checks either the axes that are `derived` by an expression, or the others. */
static inline int32_t npg_check_sizes(npg_call *call, int64_t position, bool derived) {
    const npg_parameter *parameter = &call->signature->parameters[position];
    for (int64_t core = 0; core < parameter->rank; core++) {
        const npg_axis *axis = &parameter->axes[core];
        bool unsolved = axis->symbol >= 0 && call->symbols[axis->symbol] < 0;
        if (derived != (axis->size.operand_count > 0 && !unsolved)) continue;
        int64_t own = npg_batch_rank(call, position) + core, wanted;
        const char *fault = npg_compute(call, &axis->size, &wanted);
        bool stretches = npg_stretches(call, position, core);
        if (!fault && (stretches ? wanted >= 0 : wanted == npg_given_size(call, position, core)))
            continue;
        npg_add_shape(call, position);
        if (stretches)
            npg_fail(call, ", but cannot broadcast to %s", axis->text);
        else
            npg_fail(call, ", but its axis %" PRId64 " must be %s%s",
                     npg_callers_axis(&call->operands[position], own),
                     parameter->is_broadcast ? "1 or " : "", axis->text);
        if (unsolved)
            npg_fail(call, " for some size %s", call->signature->symbols[axis->symbol]);
        else if (fault)
            npg_fail(call, ", which %s", fault);
        else if (derived)
            npg_fail(call, " = %" PRId64, wanted);
        return npg_add_values(call, &axis->size);
    }
    return NPG_OK;
}

static inline int32_t npg_check_inputs(npg_call *call, bool derived) {
    for (int64_t k = 0; k < call->signature->input_count; k++)
        if (call->operands[k].is_given && npg_check_sizes(call, k, derived)) return NPG_VALUE_ERROR;
    return NPG_OK;
}

static inline int32_t npg_check_requirements(npg_call *call) {
    for (int64_t k = 0; k < call->signature->requirement_count; k++) {
        const npg_requirement *requirement = &call->signature->requirements[k];
        int64_t holds;
        const char *fault = npg_compute(call, &requirement->condition, &holds);
        if (!fault && (holds || requirement->condition.dtype.kind != NPG_KIND_BOOL)) continue;
        npg_fail(call, "%s", requirement->message);
        if (fault) npg_fail(call, " (the check %s)", fault);
        return npg_add_values(call, &requirement->condition);
    }
    return NPG_OK;
}

/* Sets the shape of an output, or of an input that is left out. */
static inline int32_t npg_derive_shape(npg_call *call, int64_t position) {
    const npg_parameter *parameter = &call->signature->parameters[position];
    npg_operand *operand = &call->operands[position];
    bool is_output = position >= call->signature->input_count;
    int64_t batch_rank = parameter->is_batched && is_output ? call->batch_rank : 0;
    if (batch_rank + parameter->stored_rank > NPG_MAX_RANK)
        return npg_fail(call, "'%s' would have over %d axes", parameter->name, NPG_MAX_RANK);
    operand->rank = batch_rank + parameter->rank;
    for (int64_t axis = 0; axis < batch_rank; axis++) operand->shape[axis] = call->batch[axis];

    for (int64_t core = 0; core < parameter->rank; core++) {
        const npg_axis *axis = &parameter->axes[core];
        int64_t *size = &operand->shape[batch_rank + core];
        const char *fault = npg_compute(call, &axis->size, size);
        if (!fault && *size >= 0) continue;
        npg_fail(call, "the size %s of '%s' %s", axis->text, parameter->name,
                 fault ? fault : "is negative");
        return npg_add_values(call, &axis->size);
    }

    int64_t sizes[NPG_MAX_RANK], bytes = parameter->dtype.bytes;
    for (int64_t axis = npg_stored_sizes(call, position, sizes) - 1; axis >= 0; axis--) {
        if (sizes[axis] && __builtin_mul_overflow(bytes, sizes[axis], &bytes)) {
            npg_add_shape(call, position);
            return npg_fail(call, ", which is too large");
        }
    }
    return NPG_OK;
}

/* Requirements come before the sizes that are expressions, which may be senseless without them. */
static inline int32_t npg_bind(npg_call *call) {
    int64_t inputs = call->signature->input_count;
    if (npg_bind_attrs(call) || npg_check_ranks(call)) return NPG_VALUE_ERROR;
    for (int64_t k = 0; k < inputs; k++)
        if (call->operands[k].is_given && npg_place_axis(call, k)) return NPG_VALUE_ERROR;
    npg_swap_order(call);
    if (npg_broadcast(call)) return NPG_VALUE_ERROR;
    npg_bind_symbols(call);
    if (npg_check_inputs(call, false) || npg_check_requirements(call) ||
        npg_check_inputs(call, true))
        return NPG_VALUE_ERROR;
    for (int64_t k = 0; k < npg_parameter_count(call->signature); k++)
        if (!call->operands[k].is_given && npg_derive_shape(call, k)) return NPG_VALUE_ERROR;
    for (int64_t k = inputs; call->moves_axes && k < npg_parameter_count(call->signature); k++)
        npg_place_axis(call, k);
    npg_swap_order(call);
    return NPG_OK;
}

#endif
