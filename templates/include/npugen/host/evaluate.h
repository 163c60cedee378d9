/* Sizes and requirements, evaluated before a kernel runs.

   Where a kernel's integers would wrap or saturate, this reports a fault instead. So a size that
   passes is the size that the kernel computes. */
#ifndef NPUGEN_HOST_EVALUATE_H
#define NPUGEN_HOST_EVALUATE_H

#include <math.h>

#include "npugen/host/call.h"

#define NPG_MAX_FOLDS 16

typedef struct {
    const npg_call *call;
    const char *fault; /* Why the value is void, or NULL. */
    int64_t depth;
    int64_t indices[NPG_MAX_FOLDS];
} npg_scope;

static inline npg_value npg_evaluate(npg_scope *scope, const npg_node *node);

static inline npg_value npg_integer(int64_t value) { return (npg_value){.integer = value}; }
static inline npg_value npg_real(double value) { return (npg_value){.real = value}; }
static inline bool npg_is_real(npg_dtype dtype) { return dtype.kind == NPG_KIND_FLOAT; }

static inline npg_value npg_void(npg_scope *scope, const char *fault) {
    if (!scope->fault) scope->fault = fault;
    return npg_integer(0);
}

static inline npg_value npg_overflow(npg_scope *scope) { return npg_void(scope, "overflows"); }

static inline double npg_rounded(npg_dtype dtype, double value) {
    return dtype.bytes == 4 ? (float)value : value;
}

/* Rounds a float to its type, and checks that an integer fits its own. */
static inline npg_value npg_narrow(npg_scope *scope, npg_dtype dtype, npg_value value) {
    if (npg_is_real(dtype)) return npg_real(npg_rounded(dtype, value.real));
    bool is_signed = dtype.kind == NPG_KIND_INT;
    int64_t beyond = value.integer >> (dtype.bytes == 8 ? 63 : 8 * dtype.bytes - is_signed);
    return beyond == 0 || (is_signed && beyond == -1) ? value : npg_overflow(scope);
}

static inline npg_value npg_cast(npg_scope *scope, npg_dtype from, npg_dtype to, npg_value value) {
    if (to.kind == NPG_KIND_BOOL)
        return npg_integer(npg_is_real(from) ? value.real != 0 : value.integer != 0);
    if (npg_is_real(from) == npg_is_real(to)) return value;
    if (npg_is_real(to))
        return npg_real(to.bytes == 4 ? (double)(float)value.integer : (double)value.integer);
    return fabs(value.real) < 0x1p63 ? npg_integer((int64_t)value.real) : npg_overflow(scope);
}

static inline npg_value npg_load(npg_scope *scope, npg_dtype dtype, const void *element) {
    if (npg_is_real(dtype))
        return npg_real(dtype.bytes == 4 ? *(const float *)element : *(const double *)element);
    uint64_t bits = 0;
    memcpy(&bits, element, dtype.bytes);
    int spare = 64 - 8 * (int)dtype.bytes;
    if (dtype.kind == NPG_KIND_INT) return npg_integer((int64_t)(bits << spare) >> spare);
    if (dtype.kind == NPG_KIND_BOOL) return npg_integer(bits != 0);
    return bits <= INT64_MAX ? npg_integer((int64_t)bits) : npg_overflow(scope);
}

static inline npg_value npg_read_input(npg_scope *scope, const npg_node *node) {
    const npg_parameter *parameter = &scope->call->signature->parameters[node->value];
    const npg_operand *input = &scope->call->operands[node->value];
    if (!input->is_given) return npg_load(scope, parameter->dtype, &parameter->fill);
    int64_t offset = 0;
    for (int64_t k = 0; k < node->operand_count; k++) {
        int64_t index = npg_evaluate(scope, &node->operands[k]).integer;
        if (index < 0 || index >= input->shape[k]) return npg_void(scope, "reads out of bounds");
        offset += index * input->strides[k];
    }
    if (!input->data) return npg_void(scope, "is not known yet");
    return npg_load(scope, parameter->dtype, (char *)input->data + offset * parameter->dtype.bytes);
}

static inline npg_value npg_read_attr(npg_scope *scope, const npg_node *node) {
    const npg_attr *attr = &scope->call->attrs[node->value];
    int64_t index = node->operand_count ? npg_evaluate(scope, node->operands).integer : 0;
    if (index < 0 || index >= attr->length) return npg_void(scope, "reads out of bounds");
    return ((const npg_value *)attr->values)[index];
}

static inline npg_value npg_integer_power(npg_scope *scope, int64_t base, int64_t exponent) {
    int64_t power = 1;
    if (exponent < 0) return npg_void(scope, "has a negative exponent");
    for (; exponent; exponent >>= 1) {
        if ((exponent & 1) && __builtin_mul_overflow(power, base, &power))
            return npg_overflow(scope);
        if (exponent > 1 && __builtin_mul_overflow(base, base, &base)) return npg_overflow(scope);
    }
    return npg_integer(power);
}

static inline npg_value npg_apply_integer(npg_scope *scope, int64_t op, int64_t a, int64_t b) {
    int64_t result = 0;
    bool wrapped = false;
    switch (op) {
    case NPG_OP_ADD: wrapped = __builtin_add_overflow(a, b, &result); break;
    case NPG_OP_SUB: wrapped = __builtin_sub_overflow(a, b, &result); break;
    case NPG_OP_MUL: wrapped = __builtin_mul_overflow(a, b, &result); break;
    case NPG_OP_NEG: wrapped = __builtin_sub_overflow(0, a, &result); break;
    case NPG_OP_ABS: wrapped = __builtin_mul_overflow(a, a < 0 ? -1 : 1, &result); break;
    case NPG_OP_FLOORDIV:
        if (b == -1) return npg_apply_integer(scope, NPG_OP_NEG, a, 0);
        if (b) result = a / b - (a % b && (a < 0) != (b < 0));
        break;
    case NPG_OP_MOD:
        if (b && b != -1) result = a % b + (a % b && (a < 0) != (b < 0) ? b : 0);
        break;
    case NPG_OP_POW: return npg_integer_power(scope, a, b);
    case NPG_OP_MIN: result = a < b ? a : b; break;
    case NPG_OP_MAX: result = a > b ? a : b; break;
    case NPG_OP_AND:
    case NPG_OP_BITAND: result = a & b; break;
    case NPG_OP_OR:
    case NPG_OP_BITOR: result = a | b; break;
    case NPG_OP_XOR:
    case NPG_OP_BITXOR: result = a ^ b; break;
    case NPG_OP_NOT: result = !a; break;
    case NPG_OP_INVERT: result = ~a; break;
    case NPG_OP_SHL:
        wrapped = b < 0 || b > 62 || __builtin_mul_overflow(a, (int64_t)1 << b, &result);
        break;
    case NPG_OP_SHR:
        wrapped = b < 0;
        result = wrapped ? 0 : a >> (b > 63 ? 63 : b);
        break;
    case NPG_OP_EQ: result = a == b; break;
    case NPG_OP_NE: result = a != b; break;
    case NPG_OP_LT: result = a < b; break;
    case NPG_OP_LE: result = a <= b; break;
    case NPG_OP_GT: result = a > b; break;
    case NPG_OP_GE: result = a >= b; break;
    }
    return wrapped ? npg_overflow(scope) : npg_integer(result);
}

static inline double npg_floored_remainder(double a, double b) {
    double rest = fmod(a, b);
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

/* Rounds at each step that a kernel does, as one whose size differed would overrun its output. */
static inline double npg_floored_quotient(npg_dtype dtype, double a, double b) {
    if (b == 0) return a / b;
    double rest = fmod(a, b), near = npg_rounded(dtype, npg_rounded(dtype, a - rest) / b);
    if (rest != 0 && (rest < 0) != (b < 0)) near = npg_rounded(dtype, near - 1);
    return floor(near) + (near - floor(near) > 0.5);
}

static inline npg_value npg_apply_real(int64_t op, npg_dtype dtype, double a, double b) {
    switch (op) {
    case NPG_OP_ADD: return npg_real(a + b);
    case NPG_OP_SUB: return npg_real(a - b);
    case NPG_OP_MUL: return npg_real(a * b);
    case NPG_OP_DIV: return npg_real(a / b);
    case NPG_OP_NEG: return npg_real(-a);
    case NPG_OP_ABS: return npg_real(fabs(a));
    case NPG_OP_FLOORDIV: return npg_real(npg_floored_quotient(dtype, a, b));
    case NPG_OP_MOD: return npg_real(npg_floored_remainder(a, b));
    case NPG_OP_POW: return npg_real(pow(a, b));
    case NPG_OP_MIN: return npg_real(a < b || isnan(a) ? a : b);
    case NPG_OP_MAX: return npg_real(a > b || isnan(a) ? a : b);
    case NPG_OP_FLOOR: return npg_real(floor(a));
    case NPG_OP_CEIL: return npg_real(ceil(a));
    case NPG_OP_ROUND: return npg_real(rint(a));
    case NPG_OP_SQRT: return npg_real(sqrt(a));
    case NPG_OP_EQ: return npg_integer(a == b);
    case NPG_OP_NE: return npg_integer(a != b);
    case NPG_OP_LT: return npg_integer(a < b);
    case NPG_OP_LE: return npg_integer(a <= b);
    case NPG_OP_GT: return npg_integer(a > b);
    case NPG_OP_GE: return npg_integer(a >= b);
    default: return npg_integer(isnan(a) != 0);
    }
}

static inline npg_value npg_apply(npg_scope *scope, int64_t op, npg_dtype operands, npg_value a,
                                  npg_value b) {
    return npg_is_real(operands) ? npg_apply_real(op, operands, a.real, b.real)
                                 : npg_apply_integer(scope, op, a.integer, b.integer);
}

static inline npg_value npg_fold(npg_scope *scope, const npg_node *node) {
    const npg_node *parts = node->operands;
    npg_value state = npg_evaluate(scope, &parts[0]);
    int64_t start = npg_evaluate(scope, &parts[1]).integer;
    int64_t stop = npg_evaluate(scope, &parts[2]).integer;
    int64_t *index = &scope->indices[scope->depth++];
    for (*index = start; *index < stop && !scope->fault; ++*index) {
        if (!npg_evaluate(scope, &parts[3]).integer) continue;
        npg_value term = npg_evaluate(scope, &parts[4]);
        state = npg_apply(scope, node->value, node->dtype, state, term);
    }
    scope->depth--;
    return state;
}

static inline npg_value npg_evaluate_wide(npg_scope *scope, const npg_node *node) {
    switch (node->op) {
    case NPG_OP_CONST: return npg_integer(node->value);
    case NPG_OP_INDEX: return npg_integer(scope->indices[node->value]);
    case NPG_OP_ATTR: return npg_read_attr(scope, node);
    case NPG_OP_READ: return npg_read_input(scope, node);
    case NPG_OP_FOLD: return npg_fold(scope, node);
    case NPG_OP_SYMBOL:
        if (scope->call->symbols[node->value] >= 0)
            return npg_integer(scope->call->symbols[node->value]);
        return npg_void(scope, "needs a size that none of the given inputs has");
    }
    const npg_node *first = node->operands;
    npg_value a = npg_evaluate(scope, first);
    switch (node->op) {
    case NPG_OP_CAST: return npg_cast(scope, first->dtype, node->dtype, a);
    case NPG_OP_SELECT: return npg_evaluate(scope, first + (a.integer ? 1 : 2));
    }
    if (node->operand_count == 1) return npg_apply(scope, node->op, first->dtype, a, a);
    for (int64_t k = 1; k < node->operand_count; k++) {
        if (node->op == (a.integer ? NPG_OP_OR : NPG_OP_AND)) break;
        a = npg_apply(scope, node->op, first->dtype, a, npg_evaluate(scope, first + k));
    }
    return a;
}

static inline npg_value npg_evaluate(npg_scope *scope, const npg_node *node) {
    return npg_narrow(scope, node->dtype, npg_evaluate_wide(scope, node));
}

/* Sets `*result` and returns NULL, or returns why there is none. */
static inline const char *npg_compute(const npg_call *call, const npg_node *node, int64_t *result) {
    npg_scope scope;
    scope.call = call;
    scope.fault = NULL;
    scope.depth = 0;
    *result = npg_evaluate(&scope, node).integer;
    return scope.fault;
}

#endif
