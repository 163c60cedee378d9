/* The plainest loops over memory, which `npugen bench` takes for the machine's limit. */
#include "npugen/simd.h"

/* A count is a multiple of the words in a cache line. */
enum { LINE = 16 };

int read_words(const i32 *words, i64 count) {
    vi32 seen = splat_vi32(0);
    for (i64 line = 0; line < count; line += LINE) {
        npg_fetch_ahead(words + line, NPG_AHEAD_ALONE);
        NPG_UNROLL for (int k = 0; k < LINE; k += NPG_LANES) seen |= load_vi32(words + line + k);
    }
    return any_vbool(ne_vi32(seen, splat_vi32(0)));
}

void copy_words(const i32 *words, i64 count, i32 *target) {
    for (i64 line = 0; line < count; line += LINE) {
        npg_fetch_ahead(words + line, NPG_AHEAD_ALONE);
        NPG_UNROLL for (int k = 0; k < LINE; k += NPG_LANES)
            stream_vi32(target + line + k, load_vi32(words + line + k));
    }
    stream_fence();
}
