/* One node in an ONNX Runtime session: its attributes, and its runs. */
#ifndef NPUGEN_HOST_ONNXRUNTIME_NODE_H
#define NPUGEN_HOST_ONNXRUNTIME_NODE_H

#include "npugen/host/glue.h"
#include "npugen/host/onnxruntime_api.h"

#define NPG_TRY(expression)                \
    do {                                   \
        OrtStatus *failure = (expression); \
        if (failure) return failure;       \
    } while (0)

typedef struct npg_custom_op {
    OrtCustomOp base;
    const npg_column *column;
    const int *types; /* Of the inputs and then the outputs. */
    const struct npg_custom_op *first_of_type, *next_of_type;
} npg_custom_op;

static const OrtApi *_Atomic ort;

static bool npg_ok(OrtStatus *status) {
    if (status) ort->ReleaseStatus(status);
    return !status;
}

__attribute__((format(printf, 1, 2))) static OrtStatus *npg_status(const char *format, ...) {
    char message[NPG_MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    return ort->CreateStatus(ORT_INVALID_ARGUMENT, message);
}

static OrtStatus *npg_status_of(const npg_call *call, int32_t status) {
    if (status == NPG_OK) return NULL;
    return ort->CreateStatus(status == NPG_NO_MEMORY ? ORT_FAIL : ORT_INVALID_ARGUMENT,
                             call->message);
}

/* How many values an attribute has in one form. A list of another type reads as empty. */
static size_t npg_count_ints(const OrtKernelInfo *info, const char *name, bool as_list) {
    int64_t value;
    size_t count;
    if (!as_list) return npg_ok(ort->KernelInfoGetAttribute_int64(info, name, &value));
    return npg_ok(ort->KernelInfoGetAttributeArray_int64(info, name, NULL, &count)) ? count : 0;
}

static size_t npg_count_floats(const OrtKernelInfo *info, const char *name, bool as_list) {
    float value;
    size_t count;
    if (!as_list) return npg_ok(ort->KernelInfoGetAttribute_float(info, name, &value));
    return npg_ok(ort->KernelInfoGetAttributeArray_float(info, name, NULL, &count)) ? count : 0;
}

static bool npg_read_ints(npg_graph_node *node, int64_t k, const OrtKernelInfo *info) {
    const npg_attribute *attribute = &node->column->signature.attrs[k];
    const char *name = attribute->name;
    size_t count = npg_count_ints(info, name, attribute->is_list);
    npg_value *values = count ? npg_reserve_attr(node, k, count) : NULL;
    if (!values) return false;
    bool is_read = npg_ok(
        attribute->is_list
            ? ort->KernelInfoGetAttributeArray_int64(info, name, &values->integer, &count)
            : ort->KernelInfoGetAttribute_int64(info, name, &values->integer));
    for (size_t item = 0; item < count; item++) {
        if (npg_is_real(attribute->dtype)) values[item].real = (double)values[item].integer;
        if (attribute->dtype.kind == NPG_KIND_BOOL) values[item].integer = !!values[item].integer;
    }
    return is_read;
}

static bool npg_read_bits(npg_graph_node *node, int64_t k, const OrtKernelInfo *info) {
    const char *name = node->column->signature.attrs[k].bits_name;
    size_t count = npg_count_ints(info, name, true);
    if ((int64_t)count != node->attrs[k].length) return true;
    int64_t *bits = calloc(count, sizeof *bits);
    bool is_read = bits && npg_ok(ort->KernelInfoGetAttributeArray_int64(info, name, bits, &count));
    if (is_read) npg_refine_attr(node, k, bits);
    free(bits);
    return is_read;
}

static bool npg_read_floats(npg_graph_node *node, int64_t k, const OrtKernelInfo *info) {
    const npg_attribute *attribute = &node->column->signature.attrs[k];
    const char *name = attribute->name;
    size_t count = npg_count_floats(info, name, attribute->is_list);
    float *values = count ? (float *)npg_reserve_attr(node, k, count) : NULL;
    if (!values) return false;
    bool is_read = npg_ok(attribute->is_list
                              ? ort->KernelInfoGetAttributeArray_float(info, name, values, &count)
                              : ort->KernelInfoGetAttribute_float(info, name, values));
    npg_widen_attr(node, k);
    return is_read && npg_read_bits(node, k, info);
}

static bool npg_read_text(npg_graph_node *node, int64_t k, const OrtKernelInfo *info) {
    const char *name = node->column->signature.attrs[k].name;
    size_t size;
    if (!npg_ok(ort->KernelInfoGetAttribute_string(info, name, NULL, &size))) return false;
    char *text = malloc(size);
    bool is_read = text && npg_ok(ort->KernelInfoGetAttribute_string(info, name, text, &size)) &&
                   npg_set_text(node, k, text, size - 1);
    free(text);
    return is_read;
}

static OrtValue *npg_tensor_attr(const OrtKernelInfo *info, const char *name) {
    OrtAllocator *allocator;
    OrtValue *tensor;
    bool found = npg_ok(ort->GetAllocatorWithDefaultOptions(&allocator)) &&
                 npg_ok(ort->KernelInfoGetAttribute_tensor(info, name, allocator, &tensor));
    return found ? tensor : NULL;
}

/* A tensor of doubles carries floats at their full precision. */
static bool npg_read_doubles(npg_graph_node *node, int64_t k, const OrtKernelInfo *info) {
    OrtValue *tensor = npg_tensor_attr(info, node->column->signature.attrs[k].name);
    OrtShape *shape = NULL;
    void *data, *values;
    size_t count;
    int type;
    bool found = tensor && npg_ok(ort->GetTensorTypeAndShape(tensor, &shape)) &&
                 npg_ok(ort->GetTensorElementType(shape, &type)) &&
                 type == ONNX_TENSOR_ELEMENT_DATA_TYPE_DOUBLE &&
                 npg_ok(ort->GetTensorShapeElementCount(shape, &count)) &&
                 npg_ok(ort->GetTensorMutableData(tensor, &data)) &&
                 (values = npg_reserve_attr(node, k, count));
    if (found && count) memcpy(values, data, count * sizeof(double));
    if (shape) ort->ReleaseTensorTypeAndShapeInfo(shape);
    if (tensor) ort->ReleaseValue(tensor);
    return found;
}

/* A failed read does not tell an absent attribute from one of another type, so try them all. */
static bool npg_has_values(const OrtKernelInfo *info, const char *name) {
    size_t size;
    OrtValue *tensor = npg_tensor_attr(info, name);
    if (tensor) ort->ReleaseValue(tensor);
    return tensor || npg_ok(ort->KernelInfoGetAttribute_string(info, name, NULL, &size)) ||
           npg_count_ints(info, name, false) || npg_count_ints(info, name, true) ||
           npg_count_floats(info, name, false) || npg_count_floats(info, name, true);
}

/* Whether an attribute with no values is there at all, as an empty list. */
static bool npg_has_list(const OrtKernelInfo *info, const char *name) {
    size_t count;
    return npg_ok(ort->KernelInfoGetAttributeArray_int64(info, name, NULL, &count)) ||
           npg_ok(ort->KernelInfoGetAttributeArray_float(info, name, NULL, &count));
}

static OrtStatus *npg_read_attrs(npg_graph_node *node, const OrtKernelInfo *info) {
    const npg_signature *signature = &node->column->signature;
    for (int64_t k = 0; k < signature->attr_count; k++) {
        const npg_attribute *attribute = &signature->attrs[k];
        bool is_real = npg_is_real(attribute->dtype);
        if (is_real && (npg_read_floats(node, k, info) || npg_read_doubles(node, k, info)))
            continue;
        if ((attribute->is_text ? npg_read_text : npg_read_ints)(node, k, info)) continue;
        if (npg_has_values(info, attribute->name))
            return npg_status("%s: the attribute '%s' must be of type %s%s", signature->name,
                              attribute->name,
                              attribute->is_text ? "STRING" : is_real ? "FLOAT" : "INT",
                              attribute->is_list ? "S" : "");
        if (npg_has_list(info, attribute->name)) npg_reserve_attr(node, k, 0);
        if (!node->attrs[k].values && attribute->default_length < 0)
            return npg_status("%s: the attribute '%s' is missing", signature->name,
                              attribute->name);
    }
    return NULL;
}

static OrtStatus *npg_read_sources(npg_graph_node *node, const OrtKernelInfo *info) {
    size_t count = npg_count_ints(info, NPG_SOURCES_ATTR, true);
    if (!count || (int64_t)count != npg_source_count(node)) return NULL;
    if (!(node->sources = calloc(count, sizeof *node->sources)))
        return ort->CreateStatus(ORT_FAIL, "out of memory");
    return ort->KernelInfoGetAttributeArray_int64(info, NPG_SOURCES_ATTR, node->sources, &count);
}

/* Initializers that no feed can override. */
static void npg_read_constants(npg_graph_node *node, const OrtKernelInfo *info) {
    size_t given;
    if (!node->weights.kernel || !npg_ok(ort->KernelInfo_GetInputCount(info, &given))) return;
    for (size_t k = 0; k < given && k < 64; k++) {
        const OrtValue *value;
        int is_constant = 0;
        if (npg_ok(ort->KernelInfoGetConstantInput_tensor(info, k, &is_constant, &value)) && is_constant)
            node->weights.constant |= (uint64_t)1 << k;
    }
}

static OrtStatus *npg_create_node(const OrtCustomOp *op, const OrtApi *api,
                                  const OrtKernelInfo *info, void **state) {
    char message[NPG_MESSAGE_BYTES];
    npg_graph_node *node = npg_new_node(((const npg_custom_op *)op)->column, message);
    if (!node) return ort->CreateStatus(ORT_FAIL, message);
    npg_read_constants(node, info);
    OrtStatus *status = npg_read_attrs(node, info);
    if (!status) status = npg_read_sources(node, info);
    if (status) npg_delete_node(node);
    *state = status ? NULL : node;
    return status;
}

typedef struct {
    npg_task task;
    void *argument;
} npg_job;

static void npg_run_task(void *job, size_t index) {
    ((npg_job *)job)->task(((npg_job *)job)->argument, (int64_t)index);
}

static void npg_ort_parallel_for(void *context, npg_task task, void *argument, int64_t count) {
    npg_job job = {task, argument};
    if (npg_ok(ort->KernelContext_ParallelFor(context, npg_run_task, count, 0, &job))) return;
    for (int64_t index = 0; index < count; index++) task(argument, index);
}

static OrtStatus *npg_read_shape(npg_call *call, int64_t position, const OrtShape *shape) {
    size_t rank;
    NPG_TRY(ort->GetDimensionsCount(shape, &rank));
    NPG_TRY(npg_status_of(call, npg_set_rank(call, position, rank)));
    return ort->GetDimensions(shape, call->operands[position].shape, rank);
}

static OrtStatus *npg_read_input_value(npg_call *call, int64_t position, const OrtValue *value) {
    OrtShape *shape;
    void *data;
    NPG_TRY(ort->GetTensorTypeAndShape(value, &shape));
    OrtStatus *status = npg_read_shape(call, position, shape);
    ort->ReleaseTensorTypeAndShapeInfo(shape);
    NPG_TRY(status);
    NPG_TRY(ort->GetTensorMutableData(value, &data));
    return npg_status_of(call, npg_give_input(call, position, data));
}

static OrtStatus *npg_run(const npg_graph_node *node, npg_call *call, OrtKernelContext *context) {
    int64_t inputs = call->signature->input_count;
    size_t given;
    NPG_TRY(ort->KernelContext_GetInputCount(context, &given));
    for (int64_t k = 0; k < inputs && k < (int64_t)given; k++) {
        const OrtValue *value;
        NPG_TRY(ort->KernelContext_GetInput(context, k, &value));
        if (value) NPG_TRY(npg_read_input_value(call, k, value));
    }
    NPG_TRY(npg_status_of(call, npg_bind_node(node, call)));
    for (int64_t k = 0; k < call->signature->output_count; k++) {
        npg_operand *output = &call->operands[inputs + k];
        OrtValue *value;
        void *data = NULL;
        NPG_TRY(ort->KernelContext_GetOutput(context, k, output->shape, output->rank, &value));
        if (value) NPG_TRY(ort->GetTensorMutableData(value, &data));
        else if (!call->signature->parameters[inputs + k].is_optional)
            return npg_status("%s: a node must name all outputs that are not optional",
                              call->signature->name);
        npg_give_dense(output, data);
    }
    return npg_status_of(call, npg_launch(call, node->kernel));
}

static OrtStatus *npg_compute_node(void *state, OrtKernelContext *context) {
    npg_graph_node *node = state;
    npg_host host = {context, npg_ort_parallel_for, npg_scratch_allocate, npg_scratch_release};
    npg_call *call = npg_begin_node(node, &host);
    if (!call) return ort->CreateStatus(ORT_FAIL, "out of memory");
    if (node->weights.constant) call->weights = &node->weights;
    OrtStatus *status = npg_run(node, call, context);
    npg_end_call(call);
    return status;
}

#endif
