/* A build's columns as custom operators of ONNX Runtime: their registration and their shapes. */
#ifndef NPUGEN_HOST_ONNXRUNTIME_H
#define NPUGEN_HOST_ONNXRUNTIME_H

#include "npugen/host/onnxruntime_node.h"

/* Session options remember which operators they have, and the one domain that holds them. Each
   setting names the options too, since a copy of them may have the settings but not the domain. */
#define NPG_OPERATOR_KEY "npugen.op.%s"
#define NPG_DOMAIN_KEY "npugen.domain"
#define NPG_SETTING_BYTES 256

static const npg_signature *npg_signature_of(const OrtCustomOp *op) {
    return &((const npg_custom_op *)op)->column->signature;
}

static const char *npg_name(const OrtCustomOp *op) {
    return ((const npg_custom_op *)op)->column->type;
}

static const char *npg_provider(const OrtCustomOp *op) { return NULL; }
static size_t npg_input_count(const OrtCustomOp *op) { return npg_signature_of(op)->input_count; }
static size_t npg_output_count(const OrtCustomOp *op) { return npg_signature_of(op)->output_count; }
static int npg_input_memory(const OrtCustomOp *op, size_t k) { return OrtMemTypeDefault; }

static int npg_input_need(const OrtCustomOp *op, size_t k) {
    bool is_optional = npg_signature_of(op)->parameters[k].is_optional;
    return is_optional ? INPUT_OUTPUT_OPTIONAL : INPUT_OUTPUT_REQUIRED;
}

static int npg_output_need(const OrtCustomOp *op, size_t k) {
    return npg_input_need(op, npg_input_count(op) + k);
}

static int npg_input_type(const OrtCustomOp *op, size_t k) {
    return ((const npg_custom_op *)op)->types[k];
}

static int npg_output_type(const OrtCustomOp *op, size_t k) {
    return npg_input_type(op, npg_input_count(op) + k);
}

/* The name that the graph gives an input's axis, or "". */
static const char *npg_size_name(OrtShapeInferContext *context, npg_inferred axis) {
    const char *names[NPG_MAX_RANK];
    OrtShape *shape;
    size_t rank;
    bool found = axis.input >= 0 &&
                 npg_ok(ort->ShapeInferContext_GetInputTypeShape(context, axis.input, &shape)) &&
                 npg_ok(ort->GetDimensionsCount(shape, &rank)) &&
                 npg_ok(ort->GetSymbolicDimensions(shape, names, rank));
    return found && names[axis.axis] ? names[axis.axis] : "";
}

static bool npg_same_name(void *context, npg_inferred a, npg_inferred b) {
    const char *name = npg_size_name(context, a);
    return *name && strcmp(name, npg_size_name(context, b)) == 0;
}

/* A size that is left open would be taken for a literal -1, so it is all axes or none. */
static void npg_set_output_shape(npg_call *call, OrtShapeInferContext *context, int64_t position,
                                 int type) {
    int64_t rank = npg_inferred_rank(call, position), sizes[NPG_MAX_STORED_RANK];
    const char *names[NPG_MAX_STORED_RANK];
    for (int64_t axis = 0; axis < rank; axis++) {
        npg_inferred found = npg_infer(call, position, axis, npg_same_name, context);
        sizes[axis] = found.size;
        names[axis] = found.size < 0 ? npg_size_name(context, found) : "";
        if (found.size < 0 && !*names[axis]) return;
    }
    OrtShape *shape;
    if (!npg_ok(ort->CreateTensorTypeAndShapeInfo(&shape))) return;
    size_t output = position - call->signature->input_count;
    if (npg_ok(ort->SetTensorElementType(shape, type)) &&
        npg_ok(ort->SetDimensions(shape, sizes, rank)) &&
        npg_ok(ort->SetSymbolicDimensions(shape, names, rank)))
        npg_ok(ort->ShapeInferContext_SetOutputTypeShape(context, output, shape));
    ort->ReleaseTensorTypeAndShapeInfo(shape);
}

/* Whether the inputs have this column's types, and ranks that are certain. */
static bool npg_read_input_shapes(const npg_custom_op *op, npg_call *call,
                                  OrtShapeInferContext *context) {
    for (int64_t k = 0; k < call->signature->input_count; k++) {
        OrtShape *shape;
        int type;
        if (!npg_ok(ort->ShapeInferContext_GetInputTypeShape(context, k, &shape)) || !shape ||
            !npg_ok(ort->GetTensorElementType(shape, &type)) || type != op->types[k] ||
            !npg_ok(npg_read_shape(call, k, shape)))
            return false;
        /* An unknown rank is reported as 0. */
        const npg_parameter *input = &call->signature->parameters[k];
        bool may_have_axes = input->is_batched || (input->is_broadcast && input->rank);
        if (call->operands[k].rank == 0 && may_have_axes) return false;
        npg_give_dense(&call->operands[k], NULL);
    }
    return true;
}

/* The columns of a type share one schema, so this is called with any of them for all. */
static OrtStatus *npg_infer_shapes(const OrtCustomOp *any, OrtShapeInferContext *context) {
    const npg_custom_op *op = ((const npg_custom_op *)any)->first_of_type;
    for (bool done = false; op && !done; op = op->next_of_type) {
        const npg_signature *signature = &op->column->signature;
        npg_call *call = npg_begin_call(signature, &npg_serial_host);
        if (!call) break;
        done = npg_read_input_shapes(op, call, context) && npg_begin_inference(call);
        for (int64_t k = signature->input_count; done && k < npg_parameter_count(signature); k++)
            npg_set_output_shape(call, context, k, op->types[k]);
        npg_end_call(call);
    }
    return NULL;
}

/* Some releases crash in shape inference on an input that is left out. */
static bool npg_has_optional_tensor(const npg_signature *signature) {
    for (int64_t k = 0; k < npg_parameter_count(signature); k++)
        if (signature->parameters[k].is_optional) return true;
    return false;
}

/* `ops` are grouped by type. */
static void npg_init_ops(npg_custom_op *ops, size_t count) {
    npg_init_glue();
    for (npg_custom_op *op = ops; op < ops + count; op++) {
        op->base = (OrtCustomOp){
            .version = NPG_ORT_VERSION,
            .GetName = npg_name,
            .GetExecutionProviderType = npg_provider,
            .GetInputType = npg_input_type,
            .GetInputTypeCount = npg_input_count,
            .GetOutputType = npg_output_type,
            .GetOutputTypeCount = npg_output_count,
            .GetInputCharacteristic = npg_input_need,
            .GetOutputCharacteristic = npg_output_need,
            .GetInputMemoryType = npg_input_memory,
            .CreateKernelV2 = npg_create_node,
            .KernelComputeV2 = npg_compute_node,
            .KernelDestroy = npg_delete_node,
        };
        if (!npg_has_optional_tensor(&op->column->signature) && npg_can_infer(&op->column->signature))
            op->base.InferOutputShapeFn = npg_infer_shapes;
        bool follows = op > ops && strcmp(op[-1].column->type, op->column->type) == 0;
        op->first_of_type = follows ? op[-1].first_of_type : op;
        if (follows) op[-1].next_of_type = op;
    }
}

static bool npg_get_setting(const OrtSessionOptions *options, const char *key, char *value) {
    size_t size = NPG_SETTING_BYTES;
    return npg_ok(ort->GetSessionConfigEntry(options, key, value, &size));
}

/* Options take a domain only once, so all builds add to the first one's, which is never freed. */
static OrtStatus *npg_find_domain(OrtSessionOptions *options, OrtCustomOpDomain **domain) {
    char owner[64], setting[NPG_SETTING_BYTES];
    int length = snprintf(owner, sizeof owner, "%p %p ", (void *)ort, (void *)options);
    if (npg_get_setting(options, NPG_DOMAIN_KEY, setting) && strncmp(setting, owner, length) == 0 &&
        sscanf(setting + length, "%p", (void **)domain) == 1)
        return NULL;
    NPG_TRY(ort->CreateCustomOpDomain("npugen", domain));
    NPG_TRY(ort->AddCustomOpDomain(options, *domain));
    snprintf(setting, sizeof setting, "%s%p", owner, (void *)*domain);
    return ort->AddSessionConfigEntry(options, NPG_DOMAIN_KEY, setting);
}

static OrtStatus *npg_register(OrtSessionOptions *options, const OrtApiBase *base,
                               const npg_custom_op *ops, size_t count) {
    char key[NPG_SETTING_BYTES], known[NPG_SETTING_BYTES], own[NPG_SETTING_BYTES];
    ort = base->GetApi(NPG_ORT_VERSION);
    if (!ort)
        return base->GetApi(1)->CreateStatus(ORT_FAIL, "npugen needs ONNX Runtime 1.17 or later");
    for (const npg_custom_op *op = ops; op < ops + count; op++) {
        snprintf(key, sizeof key, NPG_OPERATOR_KEY, op->column->type);
        const char *digest = op->column->digest;
        if (npg_get_setting(options, key, known) && strncmp(known, digest, strlen(digest)) != 0)
            return npg_status("these session options already have another %s", op->column->type);
    }
    for (const npg_custom_op *first = ops; first < ops + count; first++) {
        snprintf(key, sizeof key, NPG_OPERATOR_KEY, first->column->type);
        snprintf(own, sizeof own, "%s %p", first->column->digest, (void *)options);
        if (npg_get_setting(options, key, known) && strcmp(known, own) == 0) continue;
        OrtCustomOpDomain *domain;
        NPG_TRY(npg_find_domain(options, &domain));
        NPG_TRY(ort->AddSessionConfigEntry(options, key, own));
        for (const npg_custom_op *op = first; op; op = op->next_of_type)
            NPG_TRY(ort->CustomOpDomain_Add(domain, &op->base));
    }
    return NULL;
}

#endif
