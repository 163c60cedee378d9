/* Multiply-adds with nothing to wait for, which the tables take for the machine's peak. */
#include "npugen/simd.h"

enum { SUMS = 12 };

/* Returns how many floating-point operations it did. */
double multiply_add(i64 steps) {
    vf32 sums[SUMS], a = splat_vf32(0.5f), b = splat_vf32(0.25f);
    NPG_UNROLL for (int at = 0; at < SUMS; at++) sums[at] = splat_vf32(at);
    for (i64 step = 0; step < steps; step++) {
        NPG_UNROLL for (int at = 0; at < SUMS; at++) sums[at] = muladd_vf32(sums[at], a, b);
    }
    NPG_UNROLL for (int at = 1; at < SUMS; at++) sums[0] += sums[at];
    return sums[0][0] > 0 ? 2.0 * NPG_LANES * SUMS * steps : 0;
}
