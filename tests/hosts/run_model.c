/* run_model LIBRARY... MODEL: feeds 0 to 5 as a 2 x 3 input "x", and prints the output "y". */
#include <onnxruntime_c_api.h>
#include <stdio.h>
#include <stdlib.h>

static const OrtApi *ort;

static void check(OrtStatus *status) {
    if (!status) return;
    fprintf(stderr, "%s\n", ort->GetErrorMessage(status));
    exit(1);
}

int main(int count, char **arguments) {
    OrtEnv *environment;
    OrtSessionOptions *options;
    OrtSession *session;
    OrtMemoryInfo *memory;
    OrtValue *input, *output = NULL;
    float x[] = {0, 1, 2, 3, 4, 5}, *y;
    const int64_t shape[] = {2, 3};
    const char *input_name = "x", *output_name = "y";

    ort = OrtGetApiBase()->GetApi(ORT_API_VERSION);
    check(ort->CreateEnv(ORT_LOGGING_LEVEL_ERROR, "test", &environment));
    check(ort->CreateSessionOptions(&options));
    for (int k = 1; k < count - 1; k++)
        check(ort->RegisterCustomOpsLibrary_V2(options, arguments[k]));
    check(ort->CreateSession(environment, arguments[count - 1], options, &session));
    ort->ReleaseSessionOptions(options);
    check(ort->CreateCpuMemoryInfo(OrtArenaAllocator, OrtMemTypeDefault, &memory));
    check(ort->CreateTensorWithDataAsOrtValue(memory, x, sizeof x, shape, 2,
                                              ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, &input));
    check(ort->Run(session, NULL, &input_name, (const OrtValue *const *)&input, 1, &output_name, 1,
                   &output));
    check(ort->GetTensorMutableData(output, (void **)&y));
    for (int k = 0; k < 6; k++) printf("%.9g\n", y[k]);
    ort->ReleaseSession(session);
    return 0;
}
