/* What a caller must know of one column to call its kernel.

   npugen/runtime/signature.py fills these records, so every field is eight bytes wide. */
#ifndef NPUGEN_HOST_SIGNATURE_H
#define NPUGEN_HOST_SIGNATURE_H

#include <stdint.h>

/* The kinds of number, with DLPack's codes. */
enum { NPG_KIND_INT, NPG_KIND_UINT, NPG_KIND_FLOAT, NPG_KIND_BFLOAT = 4, NPG_KIND_BOOL = 6 };

typedef struct {
    int64_t kind, bytes;
} npg_dtype;

enum {
    NPG_OP_CONST, NPG_OP_SYMBOL, NPG_OP_ATTR, NPG_OP_INDEX, NPG_OP_READ, NPG_OP_CAST,
    NPG_OP_SELECT, NPG_OP_AND, NPG_OP_OR, NPG_OP_NOT, NPG_OP_XOR,
    NPG_OP_EQ, NPG_OP_NE, NPG_OP_LT, NPG_OP_LE, NPG_OP_GT, NPG_OP_GE, NPG_OP_ISNAN,
    NPG_OP_ADD, NPG_OP_SUB, NPG_OP_MUL, NPG_OP_NEG, NPG_OP_FLOORDIV, NPG_OP_MOD, NPG_OP_POW,
    NPG_OP_ABS, NPG_OP_MIN, NPG_OP_MAX, NPG_OP_DIV, NPG_OP_FLOOR, NPG_OP_CEIL, NPG_OP_ROUND,
    NPG_OP_SQRT, NPG_OP_BITAND, NPG_OP_BITOR, NPG_OP_BITXOR, NPG_OP_INVERT, NPG_OP_SHL, NPG_OP_SHR,
    NPG_OP_FOLD,
};

/* An expression. `value` holds a constant's bits, or says which symbol, attribute, enclosing fold
   or input is meant. In a fold it is the operation, and the operands are the identity, the start,
   the stop, the condition and the term. */
typedef struct npg_node {
    int64_t op;
    npg_dtype dtype;
    int64_t value;
    int64_t operand_count;
    const struct npg_node *operands;
} npg_node;

/* A logical axis. Unless `symbol` is -1, its size is `scale * symbol + offset` and can bind it. */
typedef struct {
    const char *text;
    npg_node size;
    int64_t symbol, scale, offset;
} npg_axis;

enum { NPG_PART_WHOLE, NPG_PART_OUTER, NPG_PART_INNER };

typedef struct {
    int64_t axis, part, block;
} npg_stored_axis;

/* An input or an output. The batch axes are in neither `axes` nor `stored_axes`. */
typedef struct {
    const char *name;
    const char *shape;
    npg_dtype dtype;
    int64_t is_batched;
    int64_t rank;
    const npg_axis *axes;
    int64_t stored_rank;
    const npg_stored_axis *stored_axes;
    int64_t is_broadcast; /* Any of `axes` may be given as 1, and leading ones may be missing. */
    int64_t is_optional;
    int64_t fill; /* The bits of one element of an input that is left out. */
    int64_t axis_attr; /* The attribute that says where the caller has the last axis, or -1. */
    int64_t updates;   /* The input in whose very memory a kernel may make this output, or -1. */
} npg_parameter;

typedef struct {
    const char *name;
    const char *bits_name; /* Under which a graph node may give a float's 64 bits as integers. */
    npg_dtype dtype;
    int64_t is_list;
    npg_node length;
    int64_t default_length; /* -1 where there is no default. */
    const int64_t *defaults;
    int64_t is_text; /* A kernel gets its position among `words`, or -1. */
    int64_t has_choices; /* Then it must be one of them. */
    int64_t word_count;
    const char *const *words;
} npg_attribute;

/* Holds if the condition is true. One that is a number holds if it does not overflow. */
typedef struct {
    npg_node condition;
    const char *message;
} npg_requirement;

/* Two symbols whose axes are neighbours wherever they stand. Only their product matters. */
typedef struct {
    int64_t outer, inner;
} npg_merge;

typedef struct {
    const char *name;
    int64_t is_elementwise;
    int64_t loops_over_sizes; /* No loop is longer than an axis of an input or an output. */
    int64_t input_count, output_count;
    const npg_parameter *parameters;
    int64_t attr_count;
    const npg_attribute *attrs;
    int64_t symbol_count;
    const char *const *symbols;
    int64_t requirement_count;
    const npg_requirement *requirements;
    int64_t merge_count;
    const npg_merge *merges;
    npg_node steps; /* At most how often innermost loops turn for a batch element, or -1. */
} npg_signature;

#endif
