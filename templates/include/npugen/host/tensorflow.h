/* A build's columns as TensorFlow operators, on the C API that its wheel ships. */
#ifndef NPUGEN_HOST_TENSORFLOW_H
#define NPUGEN_HOST_TENSORFLOW_H

/* ops.h declares these in a way that only C++ can use. */
typedef struct TF_DimensionHandle TF_DimensionHandle;
typedef struct TF_OpDefinitionBuilder TF_OpDefinitionBuilder;
typedef struct TF_ShapeHandle TF_ShapeHandle;
typedef struct TF_ShapeInferenceContext TF_ShapeInferenceContext;

#include "npugen/host/glue.h"
#include "npugen/host/pool.h"
#include "tensorflow/c/kernels.h"
#include "tensorflow/c/ops.h"

typedef struct {
    const npg_column *column;
    const TF_DataType *types; /* Of the inputs and then the outputs. */
    void *(*create)(TF_OpKernelConstruction *);
} npg_tf_kernel;

/* Each list of text ends with NULL. */
typedef struct {
    const char *const *inputs, *const *outputs, *const *attrs; /* As an op definition has them. */
    const char *const *type_attrs;  /* For each tensor, the attribute with its type, or "". */
    const char *const *count_attrs; /* For each input, the one that says if it is given, or "". */
    void (*infer)(TF_ShapeInferenceContext *, TF_Status *);
    int64_t kernel_count;
    const npg_tf_kernel *kernels;
} npg_tf_op;

typedef struct {
    npg_graph_node *node;
    const TF_DataType *types;
    bool is_given[];
} npg_tf_node;

/* TensorFlow lends no threads. In Python, the pool that other calls use takes this one's place. */
static const npg_host npg_own_host = {NULL, npg_pool_parallel_for, npg_scratch_allocate,
                                      npg_scratch_release};
static const npg_host *_Atomic npg_tf_host = &npg_own_host;

static bool npg_ok(const TF_Status *status) { return TF_GetCode(status) == TF_OK; }

static void npg_read_bits(npg_graph_node *node, int64_t k, TF_OpKernelConstruction *context,
                          TF_Status *status) {
    const char *name = node->column->signature.attrs[k].bits_name;
    int32_t count = 0, unused;
    TF_OpKernelConstruction_GetAttrSize(context, name, &count, &unused, status);
    if (!npg_ok(status) || count != node->attrs[k].length) return;
    int64_t *bits = calloc(count, sizeof *bits);
    if (bits) TF_OpKernelConstruction_GetAttrInt64List(context, name, bits, count, status);
    else TF_SetStatus(status, TF_RESOURCE_EXHAUSTED, "out of memory");
    if (npg_ok(status)) npg_refine_attr(node, k, bits);
    free(bits);
}

static void npg_read_attr_values(npg_graph_node *node, int64_t k, TF_OpKernelConstruction *context,
                                 TF_Status *status) {
    const npg_attribute *attribute = &node->column->signature.attrs[k];
    const char *name = attribute->name;
    int32_t count = 1, unused;
    if (attribute->is_list)
        TF_OpKernelConstruction_GetAttrSize(context, name, &count, &unused, status);
    if (!npg_ok(status)) return;
    void *values = npg_reserve_attr(node, k, count < 0 ? 0 : count);
    if (!values) TF_SetStatus(status, TF_RESOURCE_EXHAUSTED, "out of memory");
    if (!values || count < 1) return;

    if (attribute->dtype.kind == NPG_KIND_BOOL)
        TF_OpKernelConstruction_GetAttrBool(context, name, values, status);
    else if (attribute->is_list && npg_is_real(attribute->dtype))
        TF_OpKernelConstruction_GetAttrFloatList(context, name, values, count, status);
    else if (npg_is_real(attribute->dtype))
        TF_OpKernelConstruction_GetAttrFloat(context, name, values, status);
    else if (attribute->is_list)
        TF_OpKernelConstruction_GetAttrInt64List(context, name, values, count, status);
    else
        TF_OpKernelConstruction_GetAttrInt64(context, name, values, status);
    if (!npg_ok(status) || !npg_is_real(attribute->dtype)) return;
    npg_widen_attr(node, k);
    npg_read_bits(node, k, context, status);
}

static void npg_read_text(npg_graph_node *node, int64_t k, TF_OpKernelConstruction *context,
                          TF_Status *status) {
    const char *name = node->column->signature.attrs[k].name;
    int32_t unused, length = 0;
    TF_OpKernelConstruction_GetAttrSize(context, name, &unused, &length, status);
    if (!npg_ok(status)) return;
    char *text = malloc(length + 1);
    if (text) TF_OpKernelConstruction_GetAttrString(context, name, text, length, status);
    if (npg_ok(status) && !(text && npg_set_text(node, k, text, length)))
        TF_SetStatus(status, TF_RESOURCE_EXHAUSTED, "out of memory");
    free(text);
}

static void npg_read_sources(npg_graph_node *node, TF_OpKernelConstruction *context,
                             TF_Status *status) {
    int32_t count = 0, unused;
    if (!TF_OpKernelConstruction_HasAttr(context, NPG_SOURCES_ATTR, status)) return;
    TF_OpKernelConstruction_GetAttrSize(context, NPG_SOURCES_ATTR, &count, &unused, status);
    if (!npg_ok(status) || count != npg_source_count(node)) return;
    if ((node->sources = calloc(count, sizeof *node->sources)))
        TF_OpKernelConstruction_GetAttrInt64List(context, NPG_SOURCES_ATTR, node->sources, count,
                                                 status);
    else
        TF_SetStatus(status, TF_RESOURCE_EXHAUSTED, "out of memory");
}

static void npg_fill_node(npg_tf_node *state, const npg_tf_op *op, TF_OpKernelConstruction *context,
                          TF_Status *status) {
    const npg_signature *signature = &state->node->column->signature;
    for (int64_t k = 0; k < signature->attr_count && npg_ok(status); k++)
        (signature->attrs[k].is_text ? npg_read_text : npg_read_attr_values)(state->node, k,
                                                                             context, status);
    for (int64_t k = 0; k < signature->input_count && npg_ok(status); k++) {
        int64_t count = 1;
        if (*op->count_attrs[k])
            TF_OpKernelConstruction_GetAttrInt64(context, op->count_attrs[k], &count, status);
        if (count > 1)
            TF_SetStatus(status, TF_INVALID_ARGUMENT, "an optional input lists one tensor or none");
        state->is_given[k] = count == 1;
    }
    if (npg_ok(status)) npg_read_sources(state->node, context, status);
}

static void *npg_create_node(const npg_tf_op *op, int64_t index, TF_OpKernelConstruction *context) {
    const npg_tf_kernel *kernel = &op->kernels[index];
    char message[NPG_MESSAGE_BYTES] = "out of memory";
    TF_Status *status = TF_NewStatus();
    npg_tf_node *state = calloc(1, sizeof *state + kernel->column->signature.input_count);
    if (state && (state->node = npg_new_node(kernel->column, message))) {
        state->types = kernel->types;
        npg_fill_node(state, op, context, status);
    } else {
        TF_SetStatus(status, TF_FAILED_PRECONDITION, message);
    }
    if (!npg_ok(status)) TF_OpKernelConstruction_Failure(context, status);
    TF_DeleteStatus(status);
    return state;
}

static void npg_destroy_node(void *state) {
    if (state) npg_delete_node(((npg_tf_node *)state)->node);
    free(state);
}

static void npg_report(const npg_call *call, int32_t result, TF_Status *status) {
    TF_Code code = result == NPG_NO_MEMORY ? TF_RESOURCE_EXHAUSTED : TF_INVALID_ARGUMENT;
    if (result != NPG_OK) TF_SetStatus(status, code, call->message);
}

/* The context holds on to each tensor, so its data outlives the handle that is deleted here. */
static void npg_run(const npg_tf_node *state, npg_call *call, TF_OpKernelContext *context,
                    TF_Status *status) {
    int64_t inputs = call->signature->input_count;
    for (int k = 0, next = 0; k < inputs && npg_ok(status); k++) {
        TF_Tensor *tensor = NULL;
        if (state->is_given[k]) TF_GetInput(context, next++, &tensor, status);
        if (!tensor) continue;
        int32_t result = npg_set_rank(call, k, TF_NumDims(tensor));
        for (int axis = 0; !result && axis < TF_NumDims(tensor); axis++)
            call->operands[k].shape[axis] = TF_Dim(tensor, axis);
        npg_report(call, result ? result : npg_give_input(call, k, TF_TensorData(tensor)), status);
        TF_DeleteTensor(tensor);
    }
    if (npg_ok(status)) npg_report(call, npg_bind_node(state->node, call), status);
    for (int k = inputs; k < npg_parameter_count(call->signature) && npg_ok(status); k++) {
        npg_operand *output = &call->operands[k];
        TF_Tensor *tensor = TF_AllocateOutput(context, k - inputs, state->types[k], output->shape,
                                              output->rank, npg_dense_bytes(call, k), status);
        if (!tensor) continue;
        npg_give_dense(output, TF_TensorData(tensor));
        TF_DeleteTensor(tensor);
    }
    if (npg_ok(status)) npg_report(call, npg_launch(call, state->node->kernel), status);
}

static void npg_compute_node(void *state, TF_OpKernelContext *context) {
    TF_Status *status = TF_NewStatus();
    npg_call *call = npg_begin_node(((npg_tf_node *)state)->node, npg_tf_host);
    if (call) {
        npg_run(state, call, context, status);
        npg_end_call(call);
    } else {
        TF_SetStatus(status, TF_RESOURCE_EXHAUSTED, "out of memory");
    }
    if (!npg_ok(status)) TF_OpKernelContext_Failure(context, status);
    TF_DeleteStatus(status);
}

/* Returns whether the input's rank is known. If not, it gets just its listed axes. */
static bool npg_read_static_shape(npg_call *call, int64_t position, int index,
                                  TF_ShapeInferenceContext *context, TF_Status *status) {
    npg_operand *input = &call->operands[position];
    TF_ShapeHandle *shape = TF_NewShapeHandle();
    TF_DimensionHandle *size = TF_NewDimensionHandle();
    TF_ShapeInferenceContextGetInput(context, index, shape, status);
    bool is_known = npg_ok(status) && TF_ShapeInferenceContextRankKnown(context, shape) &&
                    !npg_set_rank(call, position, TF_ShapeInferenceContextRank(context, shape));
    if (!is_known) input->rank = call->signature->parameters[position].rank;
    for (int64_t axis = 0; axis < input->rank; axis++) {
        if (is_known) TF_ShapeInferenceContextDim(context, shape, axis, size);
        input->shape[axis] = is_known ? TF_DimensionHandleValue(size) : -1;
    }
    npg_give_dense(input, NULL);
    TF_DeleteDimensionHandle(size);
    TF_DeleteShapeHandle(shape);
    return is_known;
}

static void npg_set_static_shape(const npg_call *call, int64_t position,
                                 TF_ShapeInferenceContext *context, TF_Status *status) {
    TF_ShapeHandle *shape = TF_ShapeInferenceContextScalar(context);
    for (int64_t axis = 0; axis < npg_inferred_rank(call, position); axis++) {
        int64_t size = npg_infer(call, position, axis, NULL, NULL).size;
        TF_ShapeHandle *next = TF_ShapeInferenceContextVectorFromSize(context, (size_t)size);
        TF_ShapeInferenceContextConcatenateShapes(context, shape, next, shape, status);
        TF_DeleteShapeHandle(next);
    }
    int output = position - call->signature->input_count;
    TF_ShapeInferenceContextSetOutput(context, output, shape, status);
    TF_DeleteShapeHandle(shape);
}

/* A shape function cannot read which optional inputs are given, unless it is all or none. */
static void npg_infer_shapes(const npg_tf_op *op, TF_ShapeInferenceContext *context,
                             TF_Status *status) {
    const npg_signature *signature = &op->kernels->column->signature;
    int64_t given = TF_ShapeInferenceContextNumInputs(context), required = 0;
    for (int64_t k = 0; k < signature->input_count; k++) required += !*op->count_attrs[k];
    TF_ShapeInferenceContextSetUnknownShape(context, status);
    if (!npg_can_infer(signature) || (given != required && given != signature->input_count)) return;
    npg_call *call = npg_begin_call(signature, &npg_serial_host);
    if (!call) return;

    bool knows_batch = true;
    for (int k = 0, next = 0; k < signature->input_count; k++)
        if ((given > required || !*op->count_attrs[k]) &&
            !npg_read_static_shape(call, k, next++, context, status))
            knows_batch &= !signature->parameters[k].is_batched;
    if (!npg_begin_inference(call)) npg_report(call, NPG_VALUE_ERROR, status);
    for (int64_t k = signature->input_count; k < npg_parameter_count(signature); k++)
        if (npg_ok(status) && (knows_batch || !signature->parameters[k].is_batched))
            npg_set_static_shape(call, k, context, status);
    npg_end_call(call);
}

static void npg_register_kernel(const npg_tf_op *op, const npg_tf_kernel *kernel,
                                TF_Status *status) {
    const char *type = kernel->column->type;
    TF_KernelBuilder *builder =
        TF_NewKernelBuilder(type, "CPU", kernel->create, npg_compute_node, npg_destroy_node);
    for (int64_t k = 0; op->type_attrs[k]; k++) {
        bool is_new = *op->type_attrs[k];
        for (int64_t before = 0; before < k; before++)
            is_new &= strcmp(op->type_attrs[before], op->type_attrs[k]) != 0;
        if (is_new)
            TF_KernelBuilder_TypeConstraint(builder, op->type_attrs[k], kernel->types[k], status);
    }
    TF_RegisterKernelBuilder(type, builder, status);
}

/* The function is looked up at run time, as linking to the library that has it takes seconds. */
static bool npg_is_taken(const char *type, TF_Status *status) {
    void *library = dlopen("libtensorflow_cc.so.2", RTLD_LAZY | RTLD_NOLOAD);
    __typeof__(TF_GetRegisteredKernelsForOp) *kernels_of =
        dlsym(library ? library : RTLD_DEFAULT, "TF_GetRegisteredKernelsForOp");
    TF_Buffer *kernels = kernels_of ? kernels_of(type, status) : NULL;
    bool is_taken = kernels && kernels->length;
    if (kernels) TF_DeleteBuffer(kernels);
    return is_taken;
}

/* A second definition of a type would load silently and break the first, so it is left out. */
static void npg_register_op(const npg_tf_op *op, TF_Status *status) {
    const char *type = op->kernels->column->type;
    if (npg_is_taken(type, status)) return;

    TF_OpDefinitionBuilder *builder = TF_NewOpDefinitionBuilder(type);
    for (const char *const *text = op->attrs; *text; text++)
        TF_OpDefinitionBuilderAddAttr(builder, *text);
    for (const char *const *text = op->inputs; *text; text++)
        TF_OpDefinitionBuilderAddInput(builder, *text);
    for (const char *const *text = op->outputs; *text; text++)
        TF_OpDefinitionBuilderAddOutput(builder, *text);
    TF_OpDefinitionBuilderSetShapeInferenceFunction(builder, op->infer);
    TF_RegisterOpDefinition(builder, status);
    for (int64_t k = 0; k < op->kernel_count; k++) npg_register_kernel(op, &op->kernels[k], status);
}

static void npg_register(const npg_tf_op *const *ops) {
    const char *setting = getenv("NPUGEN_NUM_THREADS");
    int threads = setting ? atoi(setting) : 0;
    npg_init_glue();
    npg_init_pool();
    npg_set_threads(threads > 0 ? threads : npg_usable_cores(""));
    TF_Status *status = TF_NewStatus();
    for (; *ops; ops++) npg_register_op(*ops, status);
    TF_DeleteStatus(status);
}

void npugen_use_host(const npg_host *host) { npg_tf_host = host; }

#endif
