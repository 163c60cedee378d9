/* As much of XLA's foreign function interface as the handler uses, in the layout of its version 0.1.
   Later versions only add to it. Declaring it here spares a build the need for jaxlib. */
#ifndef NPUGEN_HOST_XLA_API_H
#define NPUGEN_HOST_XLA_API_H

#include <stddef.h>
#include <stdint.h>

enum { NPG_XLA_MAJOR = 0, NPG_XLA_MINOR = 1 };
enum { NPG_XLA_METADATA = 1 };
enum { NPG_XLA_INVALID_ARGUMENT = 3, NPG_XLA_RESOURCE_EXHAUSTED = 8 };

typedef struct npg_xla_extension {
    size_t bytes;
    int kind;
    struct npg_xla_extension *next;
} npg_xla_extension;

/* Most structures start with these. */
#define NPG_XLA_HEAD \
    size_t bytes;    \
    npg_xla_extension *extension

typedef struct {
    NPG_XLA_HEAD;
    int major, minor;
} npg_xla_version;

typedef struct {
    npg_xla_extension base;
    struct {
        size_t bytes;
        npg_xla_version version;
        uint32_t traits;
    } *answer;
} npg_xla_metadata;

typedef struct {
    NPG_XLA_HEAD;
    const char *message;
    int code;
} npg_xla_fault;

typedef struct {
    NPG_XLA_HEAD;
    npg_xla_version version;
    const void *internal;
    void *(*new_error)(npg_xla_fault *);
} npg_xla_api;

typedef struct {
    NPG_XLA_HEAD;
    int dtype;
    char *data;
    int64_t rank, *shape;
} npg_xla_buffer;

typedef struct {
    NPG_XLA_HEAD;
    int64_t count;
    int *kinds;
    npg_xla_buffer **items;
} npg_xla_buffers;

typedef struct {
    int dtype;
    size_t count;
    const void *data;
} npg_xla_array;

typedef struct {
    NPG_XLA_HEAD;
    const npg_xla_api *api;
    void *context;
    int stage;
    npg_xla_buffers inputs, outputs;
    struct {
        NPG_XLA_HEAD;
        int64_t count;
        int *kinds;
        void **names;
        npg_xla_array **items;
    } attrs;
} npg_xla_frame;

#endif
