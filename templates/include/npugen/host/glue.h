/* What the libraries for ONNX Runtime and TensorFlow share: a build's columns, and a graph node
   with its kernel and attributes. */
#ifndef NPUGEN_HOST_GLUE_H
#define NPUGEN_HOST_GLUE_H

#include <dlfcn.h>
#include <limits.h>

#include "npugen/glibc.h"
#include "npugen/host/cpu.h"
#include "npugen/host/infer.h"
#include "npugen/host/launch.h"
#include "npugen/host/memory.h"

#define NPG_SOURCES_ATTR "_npugen_sources"
#define NPG_MESSAGE_BYTES (PATH_MAX + 512)

typedef struct {
    const char *target;
    const char *const *paths; /* In the build's folder: its own, and where a later build puts it. */
    int64_t size, crc32;
} npg_binary;

typedef struct {
    const char *type;
    const char *digest; /* Of the operator's spec. */
    npg_signature signature;
    int64_t binary_count;
    const npg_binary *binaries; /* The best target first. */
} npg_column;

typedef struct {
    const npg_column *column;
    npg_kernel kernel;
    npg_weights weights;
    int64_t *sources; /* NULL, or for each output and each input, whether the one reads the other. */
    npg_attr attrs[]; /* With no values where the node leaves one out. */
} npg_graph_node;

static const npg_host npg_serial_host = {NULL, NULL, npg_scratch_allocate, npg_scratch_release};

/* The folder of this library, found while the working directory is still the loader's. */
static char npg_home[PATH_MAX];

static inline void npg_init_glue(void) {
    Dl_info self;
    npg_init_memory();
    if (dladdr(&npg_serial_host, &self) && realpath(self.dli_fname, npg_home))
        *strrchr(npg_home, '/') = 0;
}

static inline bool npg_is_intact(FILE *file, const npg_binary *binary) {
    uint32_t crc = ~0u;
    int64_t size = 0;
    for (int byte; (byte = getc_unlocked(file)) != EOF; size++) {
        crc ^= (uint32_t)byte;
        for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (0xedb88320u & -(crc & 1));
    }
    return size == binary->size && (uint32_t)~crc == binary->crc32;
}

static inline void *npg_open_binary(const npg_binary *binary, char *message) {
    const char *fault = "missing";
    for (int k = 0; k < 2; k++) {
        char path[2 * PATH_MAX];
        snprintf(path, sizeof path, "%s/../%s", npg_home, binary->paths[k]);
        FILE *file = fopen(path, "rbe");
        if (!file) continue;
        bool is_intact = npg_is_intact(file, binary);
        fclose(file);
        void *library = is_intact ? dlopen(path, RTLD_NOW | RTLD_LOCAL) : NULL;
        if (library) return library;
        fault = is_intact ? "refused by the system" : "damaged";
    }
    snprintf(message, NPG_MESSAGE_BYTES, "%s/../%s is %s; run `npugen build` again", npg_home,
             binary->paths[0], fault);
    return NULL;
}

static inline void *npg_load_binary(const npg_column *column, char *message) {
    const char *cap = getenv("NPUGEN_TARGET");
    for (int64_t k = 0; k < column->binary_count; k++) {
        const char *target = column->binaries[k].target;
        if (npg_cpu_runs(target) && !(cap && *cap && strcmp(target, cap) > 0))
            return npg_open_binary(&column->binaries[k], message);
    }
    snprintf(message, NPG_MESSAGE_BYTES,
             "%s needs %s, which this CPU or NPUGEN_TARGET rules out; build it with a lower "
             "`--target`",
             column->signature.name, column->binaries[column->binary_count - 1].target);
    return NULL;
}

/* Returns NULL after writing a message. */
static inline npg_graph_node *npg_new_node(const npg_column *column, char *message) {
    void *library = npg_load_binary(column, message);
    if (!library) return NULL;
    npg_kernel kernel = (npg_kernel)dlsym(library, "npugen_kernel");
    npg_storing_kernel storing = (npg_storing_kernel)dlsym(library, "npugen_kernel_with_store");
    size_t attrs = column->signature.attr_count * sizeof(npg_attr);
    npg_graph_node *node = calloc(1, sizeof *node + attrs);
    if (node) *node = (npg_graph_node){column, kernel, {storing}};
    else snprintf(message, NPG_MESSAGE_BYTES, "out of memory");
    return node;
}

static inline void npg_delete_node(void *state) {
    npg_graph_node *node = state;
    for (int64_t k = 0; node && k < node->column->signature.attr_count; k++)
        free((void *)node->attrs[k].values);
    if (node) free(node->sources), free(node->weights.filled);
    free(node);
}

/* Room for the values of one of the node's attributes, or NULL. */
static inline npg_value *npg_reserve_attr(npg_graph_node *node, int64_t position, int64_t length) {
    npg_value *values = calloc(length + 1, sizeof *values);
    free((void *)node->attrs[position].values);
    node->attrs[position] = (npg_attr){values, length};
    return values;
}

static inline bool npg_set_text(npg_graph_node *node, int64_t position, const char *text,
                                size_t length) {
    npg_value *value = npg_reserve_attr(node, position, 1);
    if (value) value->integer = npg_find_word(&node->column->signature.attrs[position], text, length);
    return value;
}

/* Widens the floats that stand packed at the start of an attribute's values. Graphs hold floats
   in 32 bits, so one that is the default when rounded gets the default's full precision. */
static inline void npg_widen_attr(npg_graph_node *node, int64_t position) {
    const npg_attribute *attribute = &node->column->signature.attrs[position];
    npg_value *values = (npg_value *)node->attrs[position].values;
    for (int64_t k = node->attrs[position].length - 1; k >= 0; k--) {
        float narrow;
        memcpy(&narrow, (char *)values + k * sizeof narrow, sizeof narrow);
        values[k].real = narrow;
        if (k < attribute->default_length) {
            npg_value usual = {.integer = attribute->defaults[k]};
            if (narrow != 0 && (float)usual.real == narrow) values[k] = usual;
        }
    }
}

/* Gives floats their 64 bits. Bits that do not round to the float are stale, so the float wins. */
static inline void npg_refine_attr(npg_graph_node *node, int64_t position, const int64_t *bits) {
    npg_value *values = (npg_value *)node->attrs[position].values;
    for (int64_t k = 0; k < node->attrs[position].length; k++) {
        npg_value exact = {.integer = bits[k]};
        if ((float)exact.real == (float)values[k].real) values[k] = exact;
    }
}

static inline npg_call *npg_begin_node(const npg_graph_node *node, const npg_host *host) {
    npg_call *call = npg_begin_call(&node->column->signature, host);
    for (int64_t k = 0; call && k < call->signature->attr_count; k++)
        if (node->attrs[k].values) call->attrs[k] = node->attrs[k];
    return call;
}

static inline int64_t npg_source_count(const npg_graph_node *node) {
    return node->column->signature.output_count * node->column->signature.input_count;
}

/* Whether one of the inputs that are marked in `sources` has this batch axis at its full size. */
static inline bool npg_spans_batch(const npg_call *call, const int64_t *sources, int64_t axis) {
    for (int64_t k = 0; k < call->signature->input_count; k++) {
        if (!sources[k] || !call->operands[k].is_given) continue;
        int64_t own = axis - call->batch_rank + npg_batch_rank(call, k);
        if (own >= 0 && call->operands[k].shape[own] == call->batch[axis]) return true;
    }
    return false;
}

/* `...` gives every output the batch of all inputs. The nodes that were fused gave each only that
   of its own sources, so a call in which the two differ is refused. */
static inline int32_t npg_bind_node(const npg_graph_node *node, npg_call *call) {
    if (npg_bind(call)) return NPG_VALUE_ERROR;
    int64_t inputs = call->signature->input_count;
    npg_swap_order(call);
    for (int64_t k = 0; node->sources && k < call->signature->output_count; k++) {
        if (!call->signature->parameters[inputs + k].is_batched) continue;
        for (int64_t axis = 0; axis < call->batch_rank; axis++) {
            if (npg_spans_batch(call, node->sources + k * inputs, axis)) continue;
            npg_add_shape(call, inputs + k);
            return npg_fail(call, ", which is larger than the nodes that were fused would give");
        }
    }
    npg_swap_order(call);
    return NPG_OK;
}

/* Sets an input's rank, before the host writes its shape. */
static inline int32_t npg_set_rank(npg_call *call, int64_t position, int64_t rank) {
    if (rank > NPG_MAX_RANK)
        return npg_fail(call, "'%s' has over %d axes", call->signature->parameters[position].name,
                        NPG_MAX_RANK);
    call->operands[position].rank = rank;
    return NPG_OK;
}

static inline int64_t npg_dense_bytes(const npg_call *call, int64_t position) {
    uint64_t bytes = call->signature->parameters[position].dtype.bytes;
    for (int64_t k = 0; k < call->operands[position].rank; k++)
        bytes *= call->operands[position].shape[k];
    return (int64_t)bytes;
}

/* A host may hand on its user's buffer, which need not be aligned to its elements. */
static inline int32_t npg_give_input(npg_call *call, int64_t position, const void *data) {
    npg_operand *input = &call->operands[position];
    npg_give_dense(input, data);
    bool is_aligned = !((uintptr_t)data & (call->signature->parameters[position].dtype.bytes - 1));
    if (is_aligned || npg_is_empty(input)) return NPG_OK;
    int64_t bytes = npg_dense_bytes(call, position);
    if (!(input->data = call->host->allocate(call->host->context, bytes))) {
        npg_fail(call, "out of memory");
        return NPG_NO_MEMORY;
    }
    memcpy(input->data, data, bytes);
    input->owned_bytes = bytes;
    return NPG_OK;
}

#endif
