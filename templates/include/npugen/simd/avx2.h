/* The primitives on AVX2 with FMA and F16C: x86-64-v3. */

/* GCC takes a fifth of a kernel's compile time to read the AVX-512 part of immintrin.h. */
#if defined(__clang__) || defined(_IMMINTRIN_H_INCLUDED)
#include <immintrin.h>
#else
#define _IMMINTRIN_H_INCLUDED
#include <smmintrin.h>
#include <avxintrin.h>
#include <avx2intrin.h>
#include <f16cintrin.h>
#include <fmaintrin.h>
#undef _IMMINTRIN_H_INCLUDED
#endif

#define NPG_LANES 8
#define NPG_HAS_FMA 1
#define NPG_HAS_GATHER 1
#define NPG_TABLE_SIZE 8
#define NPG_HAS_OWN_BF16 1
#define NPG_NARROWEST_MASKED 32
#include "types.h"

NPG_INLINE __m128i npg_low_words(vi32 v) { return _mm256_castsi256_si128((__m256i)v); }
NPG_INLINE __m128i npg_high_words(vi32 v) { return _mm256_extracti128_si256((__m256i)v, 1); }
NPG_INLINE vi32 npg_even_words(hi64 low, hi64 high) {
    return (vi32)_mm256_permute4x64_pd((hf64)_mm256_shuffle_ps((vf32)low, (vf32)high, 0x88), 0xd8);
}

#include "emulated.h"

/* Masks */

NPG_INLINE hbool npg_low_mask(vbool m) { return (hbool)_mm256_cvtepi32_epi64(npg_low_words(m)); }
NPG_INLINE hbool npg_high_mask(vbool m) { return (hbool)_mm256_cvtepi32_epi64(npg_high_words(m)); }
NPG_INLINE unsigned npg_mask_bits(vbool mask) { return (unsigned)_mm256_movemask_ps((__m256)mask); }

#define NPG_SELECT(T, Mask, Register, kind)                                       \
    NPG_INLINE T select_##T(Mask mask, T a, T b) {                                \
        return (T)_mm256_blendv_##kind((Register)b, (Register)a, (Register)mask); \
    }
#define NPG_ORDER(T, Register, kind)                                       \
    NPG_BINARY(npg_lesser, T, _mm256_min_##kind((Register)a, (Register)b)) \
    NPG_BINARY(npg_greater, T, _mm256_max_##kind((Register)a, (Register)b))
NPG_SELECT(vi32, vbool, __m256, ps)
NPG_SELECT(vu32, vbool, __m256, ps)
NPG_SELECT(hi64, hbool, __m256d, pd)
NPG_SELECT(hu64, hbool, __m256d, pd)
NPG_ORDER(vi32, __m256i, epi32)
NPG_ORDER(vu32, __m256i, epu32)
NPG_ORDER_BY_SELECT(hi64)
NPG_ORDER_BY_SELECT(hu64)

/* Floats */

#define NPG_FLOAT(T, Mask, Register, kind)                                 \
    NPG_SELECT(T, Mask, Register, kind)                                    \
    NPG_ORDER(T, Register, kind)                                           \
    NPG_UNARY(sqrt, T, _mm256_sqrt_##kind(a))                              \
    NPG_UNARY(floor, T, _mm256_round_##kind(a, _MM_FROUND_TO_NEG_INF))     \
    NPG_UNARY(ceil, T, _mm256_round_##kind(a, _MM_FROUND_TO_POS_INF))      \
    NPG_UNARY(round, T, _mm256_round_##kind(a, _MM_FROUND_TO_NEAREST_INT)) \
    NPG_INLINE T muladd_##T(T a, T b, T c) { return _mm256_fmadd_##kind(a, b, c); }
NPG_FLOAT(vf32, vbool, __m256, ps)
NPG_FLOAT(hf64, hbool, __m256d, pd)

NPG_INLINE vi32 npg_truncated(vf32 v) { return (vi32)_mm256_cvttps_epi32(v); }
NPG_INLINE vi32 npg_nearest(vf32 v) { return (vi32)_mm256_cvtps_epi32(v); }

/* Changes of width */

NPG_INLINE vf32 npg_join_floats(hf32 low, hf32 high) { return _mm256_set_m128(high, low); }

#define NPG_WIDEN(To, Half, From, Register, convert)                   \
    NPG_INLINE To To##_from_##From(From v) {                           \
        return (To){(Half)convert((Register)npg_low_words((vi32)v)),   \
                    (Half)convert((Register)npg_high_words((vi32)v))}; \
    }
NPG_WIDEN(vf64, hf64, vf32, __m128, _mm256_cvtps_pd)
NPG_WIDEN(vf64, hf64, vi32, __m128i, _mm256_cvtepi32_pd)
NPG_WIDEN(vi64, hi64, vi32, __m128i, _mm256_cvtepi32_epi64)
NPG_WIDEN(vi64, hi64, vu32, __m128i, _mm256_cvtepu32_epi64)

NPG_INLINE __m128i npg_in_register(npg_packed8 v) { return _mm_cvtsi64_si128((long long)v); }
NPG_INLINE vi32 npg_widen_i8(npg_packed8 v) {
    return (vi32)_mm256_cvtepi8_epi32(npg_in_register(v));
}
NPG_INLINE vi32 npg_widen_u8(npg_packed8 v) {
    return (vi32)_mm256_cvtepu8_epi32(npg_in_register(v));
}
NPG_INLINE vi32 npg_widen_i16(npg_packed16 v) { return (vi32)_mm256_cvtepi16_epi32((__m128i)v); }
NPG_INLINE vi32 npg_widen_u16(npg_packed16 v) { return (vi32)_mm256_cvtepu16_epi32((__m128i)v); }
NPG_INLINE vf32 npg_widen_f16(npg_packed16 v) { return _mm256_cvtph_ps((__m128i)v); }

/* Each half of a register takes the bytes that these four words name, out of its own sixteen. */
NPG_INLINE vi32 npg_pick_bytes(vi32 v, u32 a, u32 b, u32 c, u32 d) {
    return (vi32)_mm256_shuffle_epi8((__m256i)v, (__m256i)(vu32){a, b, c, d, a, b, c, d});
}
NPG_INLINE npg_packed16 npg_join_low_quarters(vi32 v) {
    return (npg_packed16)_mm_unpacklo_epi64(npg_low_words(v), npg_high_words(v));
}
NPG_INLINE npg_packed16 npg_narrow16(vi32 v) {
    return npg_join_low_quarters(npg_pick_bytes(v, 0x05040100, 0x0d0c0908, 0, 0));
}
NPG_INLINE npg_packed8 npg_narrow8(vi32 v) {
    v = npg_pick_bytes(v, 0x0c080400, 0, 0, 0);
    return (npg_packed8)_mm_cvtsi128_si64(_mm_unpacklo_epi32(npg_low_words(v), npg_high_words(v)));
}
NPG_INLINE npg_packed16 npg_narrow_f16(vf32 v) {
    return (npg_packed16)_mm256_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT);
}

/* bfloat16, as casts.h has it for the portable target. A byte of 0x80 in a shuffle gives zero. */

#define NPG_TO_HIGH_PART(lane, unused) (0x01008080 + 0x02020000 * (lane))
NPG_INLINE vf32 npg_widen_bf16(npg_packed16 v) {
    __m256i places = (__m256i)(vi32){NPG_EACH_LANE(NPG_TO_HIGH_PART, 0)};
    return (vf32)_mm256_shuffle_epi8(_mm256_broadcastsi128_si256((__m128i)v), places);
}
NPG_INLINE npg_packed16 npg_high_parts(vu32 v) {
    return npg_join_low_quarters(npg_pick_bytes((vi32)v, 0x07060302, 0x0f0e0b0a, 0, 0));
}
NPG_INLINE vu32 npg_bf16_on_top(vf32 v) {
    vu32 bits = (vu32)v;
    return (vu32)npg_one_nan_vf32((vf32)(bits + 0x7fff + (bits >> 16 & 1)), v);
}

/* Memory */

/* AMD's masked store takes as long as a dozen plain ones. Most masks are a row's tail, which goes
   in pieces, under branches that go the same way in each row. */
NPG_INLINE void npg_store_words(char *p, vi32 v, vbool mask) {
    unsigned on = npg_mask_bits(mask), count = __builtin_popcount(on);
    if (!NPG_LIKELY((on & (on + 1)) == 0))
        return _mm256_maskstore_epi32((int *)p, (__m256i)mask, (__m256i)v);
    __m128i rest = npg_low_words(v);
    if (count > 4) __builtin_memcpy(p, &rest, 16), p += 16, rest = npg_high_words(v), count -= 4;
    if (count & 4) __builtin_memcpy(p, &rest, 16);
    if (count & 2) __builtin_memcpy(p, &rest, 8), p += 8, rest = _mm_srli_si128(rest, 8);
    if (count & 1) __builtin_memcpy(p, &rest, 4);
}

#define NPG_MOVES(bits, T, Mask)                                     \
    NPG_INLINE T npg_load_where##bits(const void *p, Mask mask) {    \
        return (T)_mm256_maskload_epi##bits(p, (__m256i)mask);       \
    }                                                                \
    NPG_INLINE void npg_store_where##bits(void *p, T v, Mask mask) { \
        npg_store_words(p, (vi32)v, (vbool)mask);                    \
    }                                                                \
    NPG_INLINE void npg_stream_aligned##bits(void *p, T v) { _mm256_stream_si256(p, (__m256i)v); }
NPG_MOVES(32, vu32, vbool)
NPG_MOVES(64, hu64, hbool)

NPG_INLINE void npg_stream_aligned8(void *p, npg_packed8 v) { _mm_stream_si64(p, (long long)v); }
NPG_INLINE void npg_stream_aligned16(void *p, npg_packed16 v) { _mm_stream_si128(p, (__m128i)v); }
NPG_INLINE void stream_fence(void) { _mm_sfence(); }

NPG_INLINE vu32 npg_gather_near32(const void *p, vi32 offsets, vbool mask) {
    return (vu32)_mm256_mask_i32gather_ps(_mm256_setzero_ps(), p, (__m256i)offsets, (__m256)mask,
                                          4);
}
NPG_INLINE hf32 npg_gather_half32(const void *p, hi64 offsets, hbool mask) {
    __m128 narrow = (__m128)npg_low_words(npg_join_masks(mask, mask));
    return _mm256_mask_i64gather_ps(_mm_setzero_ps(), p, (__m256i)offsets, narrow, 4);
}
NPG_INLINE hu64 npg_gather_half64(const void *p, hi64 offsets, hbool mask) {
    return (hu64)_mm256_mask_i64gather_pd(_mm256_setzero_pd(), p, (__m256i)offsets, (__m256d)mask,
                                          8);
}
