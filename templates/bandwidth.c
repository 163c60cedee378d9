/* The plainest loops over memory, which `npugen bench` takes for the machine's limit. */
#include "npugen/simd.h"

/* A count is a multiple of the words in a cache line. */
enum { LINE = 16 };

NPG_INLINE void fetch(const i32 *words, int far) {
    if (far) npg_fetch_far(words, 8192);
    else npg_fetch_ahead(words, 128 * NPG_LANES);
}

int read_words(const i32 *words, i64 count, int far) {
    vi32 seen = splat_vi32(0);
    for (i64 line = 0; line < count; line += LINE) {
        fetch(words + line, far);
        NPG_UNROLL for (int k = 0; k < LINE; k += NPG_LANES) seen |= load_vi32(words + line + k);
    }
    return any_vbool(ne_vi32(seen, splat_vi32(0)));
}

void copy_words(const i32 *words, i64 count, int far, i32 *target) {
    for (i64 line = 0; line < count; line += LINE) {
        fetch(words + line, far);
        NPG_UNROLL for (int k = 0; k < LINE; k += NPG_LANES)
            stream_vi32(target + line + k, load_vi32(words + line + k));
    }
    stream_fence();
}
