/* Attributes of type `axis`. While sizes are bound and while a kernel's arguments are written, the
   axis that one names is moved to the end, where the spec lists it. */
#ifndef NPUGEN_HOST_AXES_H
#define NPUGEN_HOST_AXES_H

#include "npugen/host/call.h"

static inline void npg_move_item(int64_t *items, int64_t from, int64_t to) {
    int64_t moved = items[from], step = from < to ? 1 : -1;
    for (; from != to; from += step) items[from] = items[from + step];
    items[to] = moved;
}

/* From the caller's order to the spec's, or back. */
static inline void npg_swap_order(npg_call *call) {
    if (!call->moves_axes) return;
    call->is_as_listed ^= true;
    for (int64_t k = 0; k < npg_parameter_count(call->signature); k++) {
        npg_operand *operand = &call->operands[k];
        if (operand->place == -1) continue;
        int64_t ends[] = {operand->rank - 1, operand->rank + operand->place};
        npg_move_item(operand->shape, ends[call->is_as_listed], ends[!call->is_as_listed]);
        npg_move_item(operand->strides, ends[call->is_as_listed], ends[!call->is_as_listed]);
    }
}

/* The caller's number for an axis that is counted in the spec's order. */
static inline int64_t npg_callers_axis(const npg_operand *operand, int64_t axis) {
    int64_t place = operand->rank + operand->place;
    return axis < place ? axis : axis == operand->rank - 1 ? place : axis + 1;
}

/* The attribute counts the axes of the input that has most. A tensor with too few stays as it is. */
static inline int32_t npg_place_axis(npg_call *call, int64_t position) {
    const npg_signature *signature = call->signature;
    int64_t attr = signature->parameters[position].axis_attr, rank = 0;
    if (attr < 0) return NPG_OK;
    for (int64_t k = 0; k < signature->input_count; k++)
        if (call->operands[k].is_given && signature->parameters[k].axis_attr == attr &&
            call->operands[k].rank > rank)
            rank = call->operands[k].rank;
    int64_t axis = *(const int64_t *)call->attrs[attr].values;
    if (axis < -rank || axis >= rank)
        return npg_fail(call, "'%s' is %" PRId64 ", for a tensor of %" PRId64 " %s",
                        signature->attrs[attr].name, axis, rank, rank == 1 ? "axis" : "axes");
    int64_t place = axis < 0 ? axis : axis - rank;
    if (place >= -call->operands[position].rank) call->operands[position].place = place;
    call->moves_axes |= place != -1;
    return NPG_OK;
}

#endif
