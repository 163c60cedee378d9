/* The primitives on the compiler's vector extensions alone, which become SSE or NEON. */
#define NPG_LANES 4
#if defined(__FP_FAST_FMAF) || defined(__FMA__) || defined(__ARM_FEATURE_FMA)
#define NPG_HAS_FMA 1
#else
#define NPG_HAS_FMA 0
#endif
#define NPG_HAS_GATHER 0
#define NPG_TABLE_SIZE 0
#define NPG_HAS_OWN_BF16 0
#define NPG_NARROWEST_MASKED 128
#include "types.h"

NPG_INLINE vi32 npg_even_words(hi64 low, hi64 high) {
    return NPG_SHUFFLE((vi32)low, (vi32)high, 0, 2, 4, 6);
}

#include "emulated.h"

/* Masks */

NPG_INLINE hbool npg_low_mask(vbool mask) { return (hbool)NPG_SHUFFLE(mask, mask, 0, 0, 1, 1); }
NPG_INLINE hbool npg_high_mask(vbool mask) { return (hbool)NPG_SHUFFLE(mask, mask, 2, 2, 3, 3); }

NPG_INLINE unsigned npg_mask_bits(vbool mask) {
#ifdef __SSE__
    return (unsigned)__builtin_ia32_movmskps((vf32)mask);
#else
    vi32 bits = mask & (vi32){1, 2, 4, 8};
    return (unsigned)(bits[0] | bits[1] | bits[2] | bits[3]);
#endif
}

#define NPG_SELECT(T, Mask)                               \
    NPG_INLINE T select_##T(Mask mask, T a, T b) {        \
        return (T)((mask & (Mask)a) | (~mask & (Mask)b)); \
    }                                                     \
    NPG_ORDER_BY_SELECT(T)
NPG_SELECT(vf32, vbool)
NPG_SELECT(vi32, vbool)
NPG_SELECT(vu32, vbool)
NPG_SELECT(hf64, hbool)
NPG_SELECT(hi64, hbool)
NPG_SELECT(hu64, hbool)

/* Floats. The compiler joins these lanes into one instruction where it can. */

#define NPG_CALL(lane, function) function(a[lane])
#if NPG_HAS_FMA
#define NPG_FUSED(lane, function) function(a[lane], b[lane], c[lane])
#define NPG_FMA(T, EACH, function) (T){EACH(NPG_FUSED, function)}
#else
#define NPG_FMA(T, EACH, function) a * b + c
#endif
#define NPG_FLOAT(T, EACH, suffix)                                      \
    NPG_UNARY(sqrt, T, ((T){EACH(NPG_CALL, __builtin_sqrt##suffix)}))   \
    NPG_UNARY(floor, T, ((T){EACH(NPG_CALL, __builtin_floor##suffix)})) \
    NPG_UNARY(ceil, T, ((T){EACH(NPG_CALL, __builtin_ceil##suffix)}))   \
    NPG_UNARY(round, T, ((T){EACH(NPG_CALL, __builtin_rint##suffix)}))  \
    NPG_INLINE T muladd_##T(T a, T b, T c) { return NPG_FMA(T, EACH, __builtin_fma##suffix); }
NPG_FLOAT(vf32, NPG_EACH_LANE, f)
NPG_FLOAT(hf64, NPG_EACH_OF_HALF, )

NPG_INLINE vi32 npg_truncated(vf32 v) {
    return __builtin_convertvector(select_vf32(eq_vf32(v, v), v, (vf32){0}), vi32);
}
NPG_INLINE vi32 npg_nearest(vf32 v) { return npg_truncated(round_vf32(v)); }

/* Changes of width */

NPG_INLINE vf32 npg_join_floats(hf32 low, hf32 high) {
    return (vf32){low[0], low[1], high[0], high[1]};
}
NPG_INLINE vf64 vf64_from_vf32(vf32 v) { return (vf64){{v[0], v[1]}, {v[2], v[3]}}; }
NPG_INLINE vf64 vf64_from_vi32(vi32 v) { return (vf64){{v[0], v[1]}, {v[2], v[3]}}; }
NPG_INLINE vi64 vi64_from_vi32(vi32 v) { return (vi64){{v[0], v[1]}, {v[2], v[3]}}; }
NPG_INLINE vi64 vi64_from_vu32(vu32 v) { return (vi64){{v[0], v[1]}, {v[2], v[3]}}; }

NPG_INLINE vi32 npg_widen_u8(npg_packed8 v) { return __builtin_convertvector(v, vi32); }
NPG_INLINE vi32 npg_widen_u16(npg_packed16 v) { return __builtin_convertvector(v, vi32); }
NPG_INLINE vi32 npg_widen_i8(npg_packed8 v) { return (npg_widen_u8(v) ^ 0x80) - 0x80; }
NPG_INLINE vi32 npg_widen_i16(npg_packed16 v) { return (npg_widen_u16(v) ^ 0x8000) - 0x8000; }
NPG_INLINE npg_packed8 npg_narrow8(vi32 v) { return __builtin_convertvector(v, npg_packed8); }
NPG_INLINE npg_packed16 npg_narrow16(vi32 v) { return __builtin_convertvector(v, npg_packed16); }

#ifdef __aarch64__
typedef NPG_VECTOR(__fp16, NPG_LANES) npg_halves;
NPG_INLINE vf32 npg_widen_f16(npg_packed16 v) {
    return __builtin_convertvector((npg_halves)v, vf32);
}
NPG_INLINE npg_packed16 npg_narrow_f16(vf32 v) {
    return (npg_packed16)__builtin_convertvector(v, npg_halves);
}
#else
/* The two exponents' biases differ by 112. A float16 subnormal counts steps of 2**-24. */
NPG_INLINE vf32 npg_widen_f16(npg_packed16 v) {
    vu32 bits = (vu32)npg_widen_u16(v);
    vi32 size = (vi32)bits & 0x7fff;
    vi32 normal = ((size << 13) + (112 << 23)) | ((size >= 0x7c00) & 0x7f800000);
    vi32 subnormal = (vi32)(__builtin_convertvector(size, vf32) * 0x1p-24f);
    return (vf32)((vu32)select_vi32(size < 0x400, subnormal, normal) | (bits & 0x8000) << 16);
}
NPG_INLINE npg_packed16 npg_narrow_f16(vf32 v) {
    vi32 size = (vi32)v & 0x7fffffff;
    vi32 normal = (size - (112 << 23) + 0xfff + (size >> 13 & 1)) >> 13;
    vi32 subnormal = (vi32)((vf32)size + 0.5f) & 0xffff;
    vi32 finite = select_vi32((vf32)size < 0x1p-14f, subnormal, normal);
    vi32 bits = select_vi32((vf32)size < 0x1p16f, finite, 0x7c00 | ((v != v) & 0x200));
    return npg_narrow16(bits | ((vi32)v >> 16 & 0x8000));
}
#endif

/* Memory. No store here bypasses the cache. */

NPG_MOVES_BY_LANE(32, vu32, vbool, NPG_LANES)
NPG_MOVES_BY_LANE(64, hu64, hbool, NPG_HALF)

NPG_INLINE void npg_stream_aligned8(void *p, npg_packed8 v) { *(npg_packed8 *)p = v; }
NPG_INLINE void npg_stream_aligned16(void *p, npg_packed16 v) { *(npg_packed16 *)p = v; }
NPG_INLINE void npg_stream_aligned32(void *p, vu32 v) { *(vu32 *)p = v; }
NPG_INLINE void npg_stream_aligned64(void *p, hu64 v) { *(hu64 *)p = v; }
NPG_INLINE void stream_fence(void) {}
