/* Whole registers of 8- and 16-bit lanes. vu8 has four times as many lanes as vi32, and vu16 twice.

   A lane holds the low bits of an integer. The operations that start with `signed_` read its top
   bit as a sign. A comparison sets all the bits of a lane, or none. */

typedef NPG_VECTOR(uint8_t, 4 * NPG_LANES) vu8;
typedef NPG_VECTOR(int8_t, 4 * NPG_LANES) vi8;
typedef NPG_VECTOR(uint16_t, 2 * NPG_LANES) vu16;
typedef NPG_VECTOR(int16_t, 2 * NPG_LANES) vi16;
typedef NPG_VECTOR(uint8_t, 2 * NPG_LANES) npg_half_vu8;

/* GCC makes poor code of a generic minimum, and of a conversion between widths. */
#if NPG_LANES == 16
#define NPG_X86(name) _mm512_##name
typedef __m512i npg_register;
typedef __m256i npg_half_register;
#elif NPG_LANES == 8
#define NPG_X86(name) _mm256_##name
typedef __m256i npg_register;
typedef __m128i npg_half_register;
#endif
#ifdef NPG_X86
#define NPG_EXTREME(name, kind, is_first) NPG_X86(name##_##kind)((npg_register)a, (npg_register)b)
#define NPG_WIDEN_BYTES(kind, Element, v) (vu16) NPG_X86(cvt##kind##_epi16)((npg_half_register)(v))
#else
#define NPG_EXTREME(name, kind, is_first) (((is_first) & a) | (~(is_first) & b))
#define NPG_WIDEN_BYTES(kind, Element, v) \
    __builtin_convertvector((NPG_VECTOR(Element, 2 * NPG_LANES))(v), vu16)
#endif

/* `As` is the type that the lanes of `T` are read as. */
#define NPG_NARROW_ORDER(sign, T, As, kind)                                  \
    NPG_BINARY(sign##eq, T, a == b)                                          \
    NPG_BINARY(sign##ne, T, a != b)                                          \
    NPG_BINARY(sign##lt, T, (As)a < (As)b)                                   \
    NPG_BINARY(sign##le, T, (As)a <= (As)b)                                  \
    NPG_BINARY(sign##gt, T, (As)a > (As)b)                                   \
    NPG_BINARY(sign##ge, T, (As)a >= (As)b)                                  \
    NPG_BINARY(sign##min, T, NPG_EXTREME(min, kind, sign##lt_##T(a, b)))     \
    NPG_BINARY(sign##max, T, NPG_EXTREME(max, kind, sign##gt_##T(a, b)))     \
    NPG_INLINE T sign##shift_##T(T a, i64 n) { return (T)((As)a >> (int)n); }

#define NPG_NARROW(bits)                                                                           \
    NPG_NUMBER(vu##bits)                                                                           \
    NPG_BINARY(bitand, vu##bits, a & b)                                                            \
    NPG_BINARY(bitor, vu##bits, a | b)                                                             \
    NPG_BINARY(bitxor, vu##bits, a ^ b)                                                            \
    NPG_UNARY(invert, vu##bits, ~a)                                                                \
    NPG_NARROW_ORDER(, vu##bits, vu##bits, epu##bits)                                              \
    NPG_NARROW_ORDER(signed_, vu##bits, vi##bits, epi##bits)                                       \
    NPG_UNARY(abs, vu##bits, a)                                                                    \
    NPG_UNARY(signed_abs, vu##bits, signed_max_vu##bits(a, -a))                                    \
    NPG_INLINE vu##bits select_vu##bits(vu##bits mask, vu##bits a, vu##bits b) {                   \
        return (mask & a) | (~mask & b);                                                           \
    }                                                                                              \
    NPG_INLINE vu##bits divide_by_vu##bits(vu##bits a, i64 n) { return a / (uint##bits##_t)n; }    \
    NPG_INLINE vu##bits splat_as##bits##_vi32(i32 x) { return (vu##bits){0} + (uint##bits##_t)x; }
NPG_NARROW(8)
NPG_NARROW(16)

/* add_in_words(v) has, in each 32-bit lane, the sum of the narrow lanes that lie there. */
NPG_INLINE vi32 npg_low_halves(vu16 v) { return (vi32)v & 0xffff; }
NPG_INLINE vi32 npg_high_halves(vu16 v) { return (vi32)((vu32)v >> 16); }
NPG_INLINE vi32 npg_signed_low_halves(vu16 v) { return (vi32)((vu32)v << 16) >> 16; }
NPG_INLINE vi32 npg_signed_high_halves(vu16 v) { return (vi32)v >> 16; }
#define NPG_IN_WORDS(sign, op)                                                                     \
    NPG_INLINE vi32 sign##op##_in_words_vu16(vu16 v) {                                             \
        return op##_vi32(npg_##sign##low_halves(v), npg_##sign##high_halves(v));                   \
    }                                                                                              \
    NPG_INLINE vi32 sign##op##_in_words_vu8(vu8 v) {                                               \
        vu16 low = sign##shift_vu16((vu16)v << 8, 8), high = sign##shift_vu16((vu16)v, 8);         \
        return sign##op##_in_words_vu16(sign##op##_vu16(low, high));                               \
    }
NPG_BINARY(signed_add, vu16, a + b)
NPG_IN_WORDS(, add) NPG_IN_WORDS(signed_, add)
NPG_IN_WORDS(, min) NPG_IN_WORDS(signed_, min)
NPG_IN_WORDS(, max) NPG_IN_WORDS(signed_, max)

#define NPG_SAME_WIDTH(bits, S, Element)                                                       \
    NPG_INLINE vu##bits load_as##bits##_v##S(const Element *p) { return (vu##bits)npg_load32(p); } \
    NPG_INLINE void store_as##bits##_v##S(Element *p, vu##bits v, int far) {                   \
        store_far_vu32((u32 *)p, (vu32)v, far);                                                \
    }
NPG_SAME_WIDTH(8, u8, uint8_t)
NPG_SAME_WIDTH(8, i8, int8_t)
NPG_SAME_WIDTH(8, bool, uint8_t)
NPG_SAME_WIDTH(16, u16, uint16_t)
NPG_SAME_WIDTH(16, i16, int16_t)

#define NPG_BYTES_AS_16(S, Element, kind)                                         \
    NPG_INLINE vu16 load_as16_v##S(const Element *p) {                            \
        return NPG_WIDEN_BYTES(kind, Element, npg_load16(p));                     \
    }                                                                             \
    NPG_INLINE void store_as16_v##S(Element *p, vu16 v, int far) {                \
        npg_packed16 bytes = (npg_packed16)__builtin_convertvector(v, npg_half_vu8); \
        if (__builtin_expect(far, 0)) npg_stream16(p, bytes);                     \
        else npg_store16(p, bytes);                                               \
    }
NPG_BYTES_AS_16(u8, uint8_t, epu8)
NPG_BYTES_AS_16(i8, int8_t, epi8)
NPG_BYTES_AS_16(bool, uint8_t, epu8)
