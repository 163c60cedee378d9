/* Runs the kernel in the binary argv[1] once, with no Python, so that an emulator can run it too.

   Reads int64s: the symbols, after their count; the count of tensors; and for each its size in
   bytes, rank, sizes, strides and then its bytes. Writes each tensor's bytes after the call. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "npugen/abi.h"

static void *read_bytes(int64_t size) {
    void *bytes = malloc(size + 1);
    if (size && !fread(bytes, size, 1, stdin)) exit(1);
    return bytes;
}

static int64_t *read_integers(int64_t count) { return read_bytes(8 * count); }

static void in_turn(void *context, npg_task task, void *argument, int64_t count) {
    for (int64_t index = 0; index < count; index++) task(argument, index);
}

static void *allocate(void *context, int64_t size) {
    return aligned_alloc(64, (size + 63) / 64 * 64);
}

static void release(void *context, void *memory, int64_t size) { free(memory); }

int main(int argc, char **argv) {
    void *binary = dlopen(argv[1], RTLD_NOW);
    if (!binary) return fprintf(stderr, "%s\n", dlerror()), 1;
    npg_kernel kernel = (npg_kernel)dlsym(binary, "npugen_kernel");

    int64_t *symbols = read_integers(*read_integers(1)), count = *read_integers(1), bytes[count];
    npg_tensor tensors[count];
    for (int n = 0; n < count; n++) {
        bytes[n] = *read_integers(1);
        tensors[n].rank = *read_integers(1);
        tensors[n].sizes = read_integers(tensors[n].rank);
        tensors[n].strides = read_integers(tensors[n].rank);
        tensors[n].data = read_bytes(bytes[n]);
    }

    const char *message = "";
    npg_host host = {NULL, in_turn, allocate, release};
    if (kernel(tensors, symbols, NULL, &host, &message)) return fprintf(stderr, "%s\n", message), 1;
    for (int n = 0; n < count; n++) fwrite(tensors[n].data, bytes[n], 1, stdout);
    return 0;
}
