/* The primitives on AVX-512, as far as x86-64-v4 has it. */
#include <immintrin.h>

#define NPG_LANES 16
#define NPG_HAS_FMA 1
#define NPG_HAS_GATHER 1
#define NPG_TABLE_SIZE 32
#define NPG_HAS_OWN_BF16 1
#define NPG_NARROWEST_MASKED 8 /* Elements of this many bits and more have masked moves. */
#include "types.h"

/* Masks */

typedef __mmask16 vbool;
typedef __mmask8 hbool;

NPG_INLINE vbool splat_vbool(int value) { return value ? 0xffff : 0; }
NPG_INLINE vbool lanes_below(int64_t n) { return (vbool)_bzhi_u32(-1, npg_limit(n, 16)); }
NPG_INLINE hbool npg_half_below(int64_t n) { return (hbool)((1u << npg_limit(n, 8)) - 1); }
NPG_INLINE unsigned npg_mask_bits(vbool mask) { return mask; }
NPG_INLINE hbool npg_low_mask(vbool mask) { return (hbool)mask; }
NPG_INLINE hbool npg_high_mask(vbool mask) { return (hbool)(mask >> 8); }
NPG_INLINE vbool npg_join_masks(hbool low, hbool high) { return _mm512_kunpackb(high, low); }

#define NPG_COMPARE(name, T, Mask, Register, kind, predicate)                 \
    NPG_INLINE Mask name##_##T(T a, T b) {                                    \
        return _mm512_cmp_##kind##_mask((Register)a, (Register)b, predicate); \
    }
#define NPG_ORDER(T, Mask, Register, kind, blend, EQ, NE, LT, LE, GT, GE)    \
    NPG_COMPARE(eq, T, Mask, Register, kind, EQ)                             \
    NPG_COMPARE(ne, T, Mask, Register, kind, NE)                             \
    NPG_COMPARE(lt, T, Mask, Register, kind, LT)                             \
    NPG_COMPARE(le, T, Mask, Register, kind, LE)                             \
    NPG_COMPARE(gt, T, Mask, Register, kind, GT)                             \
    NPG_COMPARE(ge, T, Mask, Register, kind, GE)                             \
    NPG_BINARY(npg_lesser, T, _mm512_min_##kind((Register)a, (Register)b))   \
    NPG_BINARY(npg_greater, T, _mm512_max_##kind((Register)a, (Register)b))  \
    NPG_INLINE T select_##T(Mask mask, T a, T b) {                           \
        return (T)_mm512_mask_blend_##blend(mask, (Register)b, (Register)a); \
    }
#define NPG_INTEGER(T, Mask, kind, blend)                                  \
    NPG_ORDER(T, Mask, __m512i, kind, blend, _MM_CMPINT_EQ, _MM_CMPINT_NE, \
              _MM_CMPINT_LT, _MM_CMPINT_LE, _MM_CMPINT_NLE, _MM_CMPINT_NLT)
NPG_INTEGER(vi32, vbool, epi32, epi32)
NPG_INTEGER(vu32, vbool, epu32, epi32)
NPG_INTEGER(hi64, hbool, epi64, epi64)
NPG_INTEGER(hu64, hbool, epu64, epi64)

/* Floats. npg_scale(a, b) is a * 2**b, for a whole b. npg_one_nan(a, b) is `a`, but one fixed
   NaN where `b` is any NaN. */

/* A table for fixupimm, which leaves numbers alone. 2 makes a NaN quiet, and 3 the default one. */
#define NPG_FOR_NAN(response) _mm512_set1_epi32(0x11 * (response))

#define NPG_FLOAT(T, Mask, Register, kind)                                      \
    NPG_ORDER(T, Mask, Register, kind, kind, _CMP_EQ_OQ, _CMP_NEQ_UQ,           \
              _CMP_LT_OQ, _CMP_LE_OQ, _CMP_GT_OQ, _CMP_GE_OQ)                   \
    NPG_BINARY(npg_one_nan, T, _mm512_fixupimm_##kind(a, b, NPG_FOR_NAN(3), 0)) \
    NPG_UNARY(sqrt, T, _mm512_sqrt_##kind(a))                                   \
    NPG_UNARY(floor, T, _mm512_roundscale_##kind(a, _MM_FROUND_TO_NEG_INF))     \
    NPG_UNARY(ceil, T, _mm512_roundscale_##kind(a, _MM_FROUND_TO_POS_INF))      \
    NPG_UNARY(round, T, _mm512_roundscale_##kind(a, _MM_FROUND_TO_NEAREST_INT)) \
    NPG_BINARY(npg_scale, T, _mm512_scalef_##kind(a, b))                        \
    NPG_INLINE T muladd_##T(T a, T b, T c) { return _mm512_fmadd_##kind(a, b, c); }
NPG_FLOAT(vf32, vbool, __m512, ps)
NPG_FLOAT(hf64, hbool, __m512d, pd)

/* For a float that an int32 holds. A NaN gives 0 in the low 16 bits. */
NPG_INLINE vi32 npg_truncated(vf32 v) { return (vi32)_mm512_cvttps_epi32(v); }
NPG_INLINE vi32 npg_nearest(vf32 v) {
    return (vi32)_mm512_cvt_roundps_epi32(v, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
}

/* Changes of width */

NPG_INLINE __m256i npg_low_words(vi32 v) { return _mm512_castsi512_si256((__m512i)v); }
NPG_INLINE __m256i npg_high_words(vi32 v) { return _mm512_extracti64x4_epi64((__m512i)v, 1); }
NPG_INLINE vi32 npg_even_words(hi64 low, hi64 high) {
    return NPG_SHUFFLE((vi32)low, (vi32)high, NPG_EACH_LANE(NPG_EVERY_OTHER, 0));
}
NPG_INLINE vf32 npg_join_floats(hf32 low, hf32 high) {
    return _mm512_insertf32x8(_mm512_castps256_ps512(low), high, 1);
}

#define NPG_WIDEN(To, Half, From, Register, convert)                   \
    NPG_INLINE To To##_from_##From(From v) {                           \
        return (To){(Half)convert((Register)npg_low_words((vi32)v)),   \
                    (Half)convert((Register)npg_high_words((vi32)v))}; \
    }
NPG_WIDEN(vf64, hf64, vf32, __m256, _mm512_cvtps_pd)
NPG_WIDEN(vf64, hf64, vi32, __m256i, _mm512_cvtepi32_pd)
NPG_WIDEN(vi64, hi64, vi32, __m256i, _mm512_cvtepi32_epi64)
NPG_WIDEN(vi64, hi64, vu32, __m256i, _mm512_cvtepu32_epi64)

NPG_INLINE vi32 npg_widen_i8(npg_packed8 v) { return (vi32)_mm512_cvtepi8_epi32((__m128i)v); }
NPG_INLINE vi32 npg_widen_u8(npg_packed8 v) { return (vi32)_mm512_cvtepu8_epi32((__m128i)v); }
NPG_INLINE vi32 npg_widen_i16(npg_packed16 v) { return (vi32)_mm512_cvtepi16_epi32((__m256i)v); }
NPG_INLINE vi32 npg_widen_u16(npg_packed16 v) { return (vi32)_mm512_cvtepu16_epi32((__m256i)v); }
NPG_INLINE vf32 npg_widen_f16(npg_packed16 v) { return _mm512_cvtph_ps((__m256i)v); }
NPG_INLINE npg_packed8 npg_narrow8(vi32 v) { return (npg_packed8)_mm512_cvtepi32_epi8((__m512i)v); }
NPG_INLINE npg_packed16 npg_narrow16(vi32 v) {
    return (npg_packed16)_mm512_cvtepi32_epi16((__m512i)v);
}
NPG_INLINE npg_packed16 npg_narrow_f16(vf32 v) {
    return (npg_packed16)_mm512_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT);
}

/* bfloat16, as casts.h has it for the portable target. One permutation moves the 16-bit parts. */

#define NPG_TO_HIGH_PART(lane, unused) ((lane) << 16)
#define NPG_FROM_HIGH_PARTS(lane, unused) ((4 * (lane) + 1) % 32 | (4 * (lane) + 3) % 32 << 16)
NPG_INLINE vf32 npg_widen_bf16(npg_packed16 v) {
    __m512i places = (__m512i)(vi32){NPG_EACH_LANE(NPG_TO_HIGH_PART, 0)};
    __m512i parts = _mm512_castsi256_si512((__m256i)v);
    return (vf32)_mm512_maskz_permutexvar_epi16(0xaaaaaaaa, places, parts);
}
NPG_INLINE npg_packed16 npg_high_parts(vu32 v) {
    __m512i places = (__m512i)(vi32){NPG_EACH_LANE(NPG_FROM_HIGH_PARTS, 0)};
    return (npg_packed16)npg_low_words((vi32)_mm512_permutexvar_epi16(places, (__m512i)v));
}
NPG_INLINE vu32 npg_bf16_on_top(vf32 v) {
    vbool is_odd = _mm512_test_epi32_mask((__m512i)v, _mm512_set1_epi32(0x10000));
    vu32 rounded = select_vu32(is_odd, (vu32)v + 0x8000, (vu32)v + 0x7fff);
    return (vu32)_mm512_fixupimm_ps((vf32)rounded, v, NPG_FOR_NAN(2), 0);
}

/* Memory */

#define NPG_MOVES(bits, T, Mask, Register, prefix, whole)            \
    NPG_INLINE T npg_load_where##bits(const void *p, Mask mask) {    \
        return (T)prefix##_maskz_loadu_epi##bits(mask, p);           \
    }                                                                \
    NPG_INLINE void npg_store_where##bits(void *p, T v, Mask mask) { \
        prefix##_mask_storeu_epi##bits(p, mask, (Register)v);        \
    }                                                                \
    NPG_INLINE void npg_stream_aligned##bits(void *p, T v) {         \
        prefix##_stream_##whole((Register *)p, (Register)v);         \
    }
NPG_MOVES(8, npg_packed8, vbool, __m128i, _mm, si128)
NPG_MOVES(16, npg_packed16, vbool, __m256i, _mm256, si256)
NPG_MOVES(32, vu32, vbool, __m512i, _mm512, si512)
NPG_MOVES(64, hu64, hbool, __m512i, _mm512, si512)

NPG_INLINE void stream_fence(void) { _mm_sfence(); }

/* Resampling reads places that lie close together, and two loads fetch those much faster. They
   touch nothing outside the first lane's element and the last one's. */
NPG_INLINE vu32 npg_gather_near32(const void *p, vi32 offsets, vbool mask) {
    __m512i places = (__m512i)(offsets - offsets[0]);
    int64_t reach = (int64_t)offsets[15] - offsets[0];
    if ((uint64_t)reach < 32 &&
        _mm512_mask_cmple_epu32_mask(mask, places, _mm512_set1_epi32((int)reach)) == 0xffff) {
        const u32 *first = (const u32 *)p + offsets[0];
        u32 wanted = _bzhi_u32(-1, (u32)reach + 1);
        return (vu32)_mm512_permutex2var_epi32(_mm512_maskz_loadu_epi32(wanted, first), places,
                                               _mm512_maskz_loadu_epi32(wanted >> 16, first + 16));
    }
    return (vu32)_mm512_mask_i32gather_epi32(_mm512_setzero_si512(), mask, (__m512i)offsets, p, 4);
}
NPG_INLINE hf32 npg_gather_half32(const void *p, hi64 offsets, hbool mask) {
    return _mm512_mask_i64gather_ps(_mm256_setzero_ps(), mask, (__m512i)offsets, p, 4);
}
NPG_INLINE hu64 npg_gather_half64(const void *p, hi64 offsets, hbool mask) {
    return (hu64)_mm512_mask_i64gather_epi64(_mm512_setzero_si512(), mask, (__m512i)offsets, p, 8);
}
