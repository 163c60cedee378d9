/* The parts of ONNX Runtime's C API that npugen uses, as its wheel has no headers.

   The API is a table of functions that only ever grows at its end. A test holds each entry's
   place here against the real header. */
#ifndef NPUGEN_HOST_ONNXRUNTIME_API_H
#define NPUGEN_HOST_ONNXRUNTIME_API_H

#include <stddef.h>
#include <stdint.h>

#define NPG_ORT_VERSION 17

typedef struct OrtAllocator OrtAllocator;
typedef struct OrtCustomOp OrtCustomOp;
typedef struct OrtCustomOpDomain OrtCustomOpDomain;
typedef struct OrtKernelContext OrtKernelContext;
typedef struct OrtKernelInfo OrtKernelInfo;
typedef struct OrtSessionOptions OrtSessionOptions;
typedef struct OrtShapeInferContext OrtShapeInferContext;
typedef struct OrtStatus OrtStatus;
typedef struct OrtValue OrtValue;
typedef struct OrtTensorTypeAndShapeInfo OrtShape;

enum { ORT_FAIL = 1, ORT_INVALID_ARGUMENT = 2 };
enum { INPUT_OUTPUT_REQUIRED = 0, INPUT_OUTPUT_OPTIONAL = 1 };
enum { OrtMemTypeDefault = 0 };

enum {
    ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT = 1,
    ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8 = 2,
    ONNX_TENSOR_ELEMENT_DATA_TYPE_INT8 = 3,
    ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT16 = 4,
    ONNX_TENSOR_ELEMENT_DATA_TYPE_INT16 = 5,
    ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32 = 6,
    ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64 = 7,
    ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL = 9,
    ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16 = 10,
    ONNX_TENSOR_ELEMENT_DATA_TYPE_DOUBLE = 11,
    ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT32 = 12,
    ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT64 = 13,
    ONNX_TENSOR_ELEMENT_DATA_TYPE_BFLOAT16 = 16,
};

typedef struct {
    OrtStatus *(*CreateStatus)(int code, const char *message);
    void *unused_from_1[25];
    OrtStatus *(*CreateCustomOpDomain)(const char *name, OrtCustomOpDomain **);
    OrtStatus *(*CustomOpDomain_Add)(OrtCustomOpDomain *, const OrtCustomOp *);
    OrtStatus *(*AddCustomOpDomain)(OrtSessionOptions *, OrtCustomOpDomain *);
    void *unused_from_29[22];
    OrtStatus *(*GetTensorMutableData)(const OrtValue *, void **);
    void *unused_from_52[5];
    OrtStatus *(*CreateTensorTypeAndShapeInfo)(OrtShape **);
    OrtStatus *(*SetTensorElementType)(OrtShape *, int type);
    OrtStatus *(*SetDimensions)(OrtShape *, const int64_t *, size_t count);
    OrtStatus *(*GetTensorElementType)(const OrtShape *, int *type);
    OrtStatus *(*GetDimensionsCount)(const OrtShape *, size_t *count);
    OrtStatus *(*GetDimensions)(const OrtShape *, int64_t *, size_t count);
    OrtStatus *(*GetSymbolicDimensions)(const OrtShape *, const char **, size_t count);
    OrtStatus *(*GetTensorShapeElementCount)(const OrtShape *, size_t *count);
    OrtStatus *(*GetTensorTypeAndShape)(const OrtValue *, OrtShape **);
    void *unused_from_66[12];
    OrtStatus *(*GetAllocatorWithDefaultOptions)(OrtAllocator **);
    void *unused_from_79[6];
    OrtStatus *(*KernelInfoGetAttribute_float)(const OrtKernelInfo *, const char *, float *);
    OrtStatus *(*KernelInfoGetAttribute_int64)(const OrtKernelInfo *, const char *, int64_t *);
    OrtStatus *(*KernelInfoGetAttribute_string)(const OrtKernelInfo *, const char *, char *,
                                                size_t *size);
    OrtStatus *(*KernelContext_GetInputCount)(const OrtKernelContext *, size_t *count);
    void *unused_from_89[1];
    OrtStatus *(*KernelContext_GetInput)(const OrtKernelContext *, size_t, const OrtValue **);
    OrtStatus *(*KernelContext_GetOutput)(OrtKernelContext *, size_t, const int64_t *shape,
                                          size_t rank, OrtValue **);
    void *unused_from_92[1];
    void (*ReleaseStatus)(OrtStatus *);
    void *unused_from_94[2];
    void (*ReleaseValue)(OrtValue *);
    void *unused_from_97[2];
    void (*ReleaseTensorTypeAndShapeInfo)(OrtShape *);
    void *unused_from_100[30];
    OrtStatus *(*AddSessionConfigEntry)(OrtSessionOptions *, const char *, const char *);
    void *unused_from_131[31];
    OrtStatus *(*KernelInfoGetAttributeArray_float)(const OrtKernelInfo *, const char *, float *,
                                                    size_t *count);
    OrtStatus *(*KernelInfoGetAttributeArray_int64)(const OrtKernelInfo *, const char *,
                                                    int64_t *, size_t *count);
    void *unused_from_164[66];
    OrtStatus *(*KernelInfo_GetInputCount)(const OrtKernelInfo *, size_t *count);
    void *unused_from_231[5];
    OrtStatus *(*KernelInfoGetAttribute_tensor)(const OrtKernelInfo *, const char *,
                                                OrtAllocator *, OrtValue **);
    void *unused_from_237[1];
    OrtStatus *(*GetSessionConfigEntry)(const OrtSessionOptions *, const char *, char *,
                                        size_t *size);
    void *unused_from_239[10];
    OrtStatus *(*KernelInfoGetConstantInput_tensor)(const OrtKernelInfo *, size_t, int *is_constant,
                                                    const OrtValue **);
    void *unused_from_250[18];
    OrtStatus *(*ShapeInferContext_GetInputTypeShape)(const OrtShapeInferContext *, size_t,
                                                      OrtShape **);
    void *unused_from_269[1];
    OrtStatus *(*ShapeInferContext_SetOutputTypeShape)(const OrtShapeInferContext *, size_t,
                                                       const OrtShape *);
    OrtStatus *(*SetSymbolicDimensions)(OrtShape *, const char **, size_t count);
    void *unused_from_272[2];
    OrtStatus *(*KernelContext_ParallelFor)(const OrtKernelContext *, void (*)(void *, size_t),
                                            size_t count, size_t batches, void *argument);
} OrtApi;

typedef struct {
    const OrtApi *(*GetApi)(uint32_t version);
    const char *(*GetVersionString)(void);
} OrtApiBase;

struct OrtCustomOp {
    uint32_t version;
    void *CreateKernel;
    const char *(*GetName)(const OrtCustomOp *);
    const char *(*GetExecutionProviderType)(const OrtCustomOp *);
    int (*GetInputType)(const OrtCustomOp *, size_t);
    size_t (*GetInputTypeCount)(const OrtCustomOp *);
    int (*GetOutputType)(const OrtCustomOp *, size_t);
    size_t (*GetOutputTypeCount)(const OrtCustomOp *);
    void *KernelCompute;
    void (*KernelDestroy)(void *kernel);
    int (*GetInputCharacteristic)(const OrtCustomOp *, size_t);
    int (*GetOutputCharacteristic)(const OrtCustomOp *, size_t);
    int (*GetInputMemoryType)(const OrtCustomOp *, size_t);
    void *unused_variadic[4];
    OrtStatus *(*CreateKernelV2)(const OrtCustomOp *, const OrtApi *, const OrtKernelInfo *,
                                 void **kernel);
    OrtStatus *(*KernelComputeV2)(void *kernel, OrtKernelContext *);
    OrtStatus *(*InferOutputShapeFn)(const OrtCustomOp *, OrtShapeInferContext *);
    void *GetStartVersion;
    void *GetEndVersion;
};

#endif
