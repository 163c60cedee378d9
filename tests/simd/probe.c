/* Serves calls of the vector layer over stdin and stdout, so that one test runs any target, under a
   sanitizer or an emulator. probe.py writes "calls.h" and holds the other end of the protocol. */
#define _DEFAULT_SOURCE
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "npugen/simd.h"

/* A call gets arrays `a` and integers `k`. */
#define CALL(name) static void call_##name(void **a, const i64 *k)
#define EACH(step) for (i64 i = 0; i < k[0]; i += step)
#define AT(T, array) ((T *)a[array] + i)
#include "calls.h"

enum { MOST = 8 };
struct request { i64 call, at_end, sizes[MOST], integers[MOST]; };

int main(void) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    struct request request;
    while (fread(&request, sizeof request, 1, stdin)) {
        void *arrays[MOST];
        char *blocks[MOST];
        size_t spans[MOST];
        int count = 0;
        /* Each array starts or ends at a page that traps: sanitizers miss masked moves. */
        for (; count < MOST && request.sizes[count]; count++) {
            size_t size = (size_t)request.sizes[count], span = (size + page - 1) / page * page;
            spans[count] = span + 2 * page;
            blocks[count] = mmap(NULL, spans[count], PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
            if (mprotect(blocks[count] + page, span, PROT_READ | PROT_WRITE)) return 1;
            arrays[count] = blocks[count] + page + (request.at_end ? span - size : 0);
            if (!fread(arrays[count], size, 1, stdin)) return 1;
        }
        calls[request.call](arrays, request.integers);
        for (int n = 0; n < count; n++) {
            fwrite(arrays[n], (size_t)request.sizes[n], 1, stdout);
            munmap(blocks[n], spans[n]);
        }
        fflush(stdout);
    }
    return 0;
}
