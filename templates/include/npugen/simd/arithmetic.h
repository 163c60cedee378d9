/* Comparisons, and the arithmetic that takes an instruction or a few. */

/* Scalars get the primitives that the instruction set's header gives to vectors. */

/* A choice by data is made on the bits, as a branch would often be mispredicted. */
#define NPG_SCALAR(T, Bits)                                                  \
    NPG_COMPARE_BY_OPERATOR(T, int)                                          \
    NPG_INLINE T select_##T(int condition, T a, T b) {                       \
        union { T value; Bits bits; } first = {a}, other = {b};              \
        other.bits ^= (first.bits ^ other.bits) & -(Bits)(condition != 0);   \
        return other.value;                                                  \
    }                                                                        \
    NPG_BINARY(npg_lesser, T, a < b ? a : b)                                 \
    NPG_BINARY(npg_greater, T, a > b ? a : b)
#define NPG_SCALAR_FLOAT(T, Bits, suffix)                                \
    NPG_SCALAR(T, Bits)                                                  \
    NPG_UNARY(sqrt, T, __builtin_sqrt##suffix(a))                        \
    NPG_UNARY(floor, T, __builtin_floor##suffix(a))                      \
    NPG_UNARY(ceil, T, __builtin_ceil##suffix(a))                        \
    NPG_UNARY(round, T, __builtin_rint##suffix(a))                       \
    NPG_UNARY(abs, T, __builtin_fabs##suffix(a))                         \
    NPG_BINARY(copysign, T, __builtin_copysign##suffix(a, b))        \
    NPG_BINARY(npg_one_nan, T, b == b ? a : NAN)                         \
    NPG_INLINE T muladd_##T(T a, T b, T c) {                                \
        return NPG_HAS_FMA ? __builtin_fma##suffix(a, b, c) : a * b + c; \
    }
NPG_SCALAR_FLOAT(f32, u32, f)
NPG_SCALAR_FLOAT(f64, u64, )
NPG_SCALAR(i32, u32)
NPG_SCALAR(i64, u64)
NPG_SCALAR(u32, u32)
NPG_SCALAR(u64, u64)

/* Scalars, 32-bit vectors and halves all have C's operators. */

#define NPG_NUMBER(T)         \
    NPG_BINARY(add, T, a + b) \
    NPG_BINARY(sub, T, a - b) \
    NPG_BINARY(mul, T, a * b) \
    NPG_UNARY(neg, T, -a)

/* highest(a, b) is max(a, b), and changes the bits of `a` only where `b` is a new extreme. */
#define NPG_RECORD(name, T, pick)                    \
    NPG_INLINE T name##_##T(T a, T b) {              \
        NPG_KEEP_IN_REGISTER(b);                     \
        return npg_one_nan_##T(pick##_##T(b, a), b); \
    }

/* min and max suit an accumulator `a`, as their latency from it is short. */
#define NPG_FLOAT_NUMBER(T, Mask)                                 \
    NPG_NUMBER(T)                                                 \
    NPG_BINARY(div, T, a / b)                                     \
    NPG_UNARY(rsqrt, T, 1 / sqrt_##T(a))                          \
    NPG_BINARY(min, T, npg_one_nan_##T(npg_lesser_##T(b, a), b))  \
    NPG_BINARY(max, T, npg_one_nan_##T(npg_greater_##T(b, a), b)) \
    NPG_RECORD(lowest, T, npg_lesser)                             \
    NPG_RECORD(highest, T, npg_greater)                           \
    NPG_INLINE Mask isnan_##T(T a) { return ne_##T(a, a); }
NPG_FLOAT_NUMBER(f32, int)
NPG_FLOAT_NUMBER(f64, int)
NPG_FLOAT_NUMBER(vf32, vbool)
NPG_FLOAT_NUMBER(hf64, hbool)

/* Whether the bits differ: 0 and -0 do, and a NaN and its copy do not. */
NPG_INLINE int differs_f32(f32 a, f32 b) { return __builtin_memcmp(&a, &b, sizeof a) != 0; }
NPG_INLINE int differs_f64(f64 a, f64 b) { return __builtin_memcmp(&a, &b, sizeof a) != 0; }
NPG_INLINE vbool differs_vf32(vf32 a, vf32 b) { return ne_vu32((vu32)a, (vu32)b); }
NPG_INLINE hbool differs_hf64(hf64 a, hf64 b) { return ne_hu64((hu64)a, (hu64)b); }

#define NPG_FLOAT_VECTOR(T, Element, Bits, sign)                                    \
    NPG_UNARY(abs, T, (Bits)a & ~sign)                                              \
    NPG_BINARY(copysign, T, ((Bits)a & ~sign) | ((Bits)b & sign))               \
    /* A NaN stays. */                                                              \
    NPG_INLINE T npg_clamp_##T(T a, Element low, Element high) {                    \
        return npg_lesser_##T(splat_##T(high), npg_greater_##T(splat_##T(low), a)); \
    }
NPG_FLOAT_VECTOR(vf32, f32, vu32, 0x80000000u)
NPG_FLOAT_VECTOR(hf64, f64, hu64, UINT64_C(0x8000000000000000))

/* A shift by a negative count, or by the width or more, moves every bit out. */
#define NPG_WHOLE_NUMBER(T, U, bits)                                       \
    NPG_NUMBER(T)                                                          \
    NPG_BINARY(min, T, npg_lesser_##T(b, a))                               \
    NPG_BINARY(max, T, npg_greater_##T(b, a))                              \
    NPG_BINARY(bitand, T, a &b)                                            \
    NPG_BINARY(bitor, T, a | b)                                            \
    NPG_BINARY(bitxor, T, a ^ b)                                           \
    NPG_UNARY(invert, T, ~a)                                               \
    NPG_INLINE T shl_by_##T(T a, int count) { return (T)((U)a << count); } \
    NPG_INLINE T shr_by_##T(T a, int count) { return a >> count; }         \
    NPG_BINARY(                                                            \
        shl, T,                                                            \
        select_##U(lt_##U((U)b, splat_##U(bits)), (U)a << ((U)b & (bits - 1)), splat_##U(0)))
#define NPG_INTEGERS(I, U, bits)                                   \
    NPG_WHOLE_NUMBER(I, U, bits)                                   \
    NPG_WHOLE_NUMBER(U, U, bits)                                   \
    NPG_UNARY(abs, I, max_##I(a, -a))                              \
    NPG_UNARY(abs, U, a)                                           \
    NPG_BINARY(shr, I, a >> (I)min_##U((U)b, splat_##U(bits - 1))) \
    NPG_BINARY(shr, U, select_##U(lt_##U(b, splat_##U(bits)), a >> (b & (bits - 1)), splat_##U(0)))
NPG_INTEGERS(i32, u32, 32)
NPG_INTEGERS(i64, u64, 64)
NPG_INTEGERS(vi32, vu32, 32)
NPG_INTEGERS(hi64, hu64, 64)

/* Knowing the factor, GCC would multiply by a longer chain of shifts and additions. */
#define NPG_MUL_BY(T)                                   \
    NPG_INLINE v##T mul_by_v##T(v##T a, T factor) {     \
        v##T factors = splat_v##T(factor);              \
        NPG_KEEP_IN_REGISTER(factors);                  \
        return a * factors;                             \
    }
NPG_MUL_BY(i32)
NPG_MUL_BY(u32)

/* A 64-bit vector does to each half what the half does. */

#define NPG_HALVES_1(name, T) \
    NPG_INLINE v##T name##_v##T(v##T a) { return (v##T){name##_h##T(a.low), name##_h##T(a.high)}; }
#define NPG_HALVES_2(name, T)                                                  \
    NPG_INLINE v##T name##_v##T(v##T a, v##T b) {                              \
        return (v##T){name##_h##T(a.low, b.low), name##_h##T(a.high, b.high)}; \
    }
#define NPG_HALVES_3(name, T)                                                                 \
    NPG_INLINE v##T name##_v##T(v##T a, v##T b, v##T c) {                                     \
        return (v##T){name##_h##T(a.low, b.low, c.low), name##_h##T(a.high, b.high, c.high)}; \
    }
#define NPG_HALVES_COMPARE(name, T)                                                    \
    NPG_INLINE vbool name##_v##T(v##T a, v##T b) {                                     \
        return npg_join_masks(name##_h##T(a.low, b.low), name##_h##T(a.high, b.high)); \
    }
#define NPG_HALVES_SHIFT(name, T)                                             \
    NPG_INLINE v##T name##_v##T(v##T a, int count) {                          \
        return (v##T){name##_h##T(a.low, count), name##_h##T(a.high, count)}; \
    }

#define NPG_HALVES_NUMBER(T)                                                            \
    NPG_HALVES_2(add, T) NPG_HALVES_2(sub, T) NPG_HALVES_2(mul, T) NPG_HALVES_1(neg, T) \
    NPG_HALVES_2(min, T) NPG_HALVES_2(max, T) NPG_HALVES_1(abs, T)                      \
    NPG_HALVES_COMPARE(eq, T) NPG_HALVES_COMPARE(lt, T) NPG_HALVES_COMPARE(gt, T)       \
    NPG_HALVES_COMPARE(ne, T) NPG_HALVES_COMPARE(le, T) NPG_HALVES_COMPARE(ge, T)       \
    NPG_INLINE v##T select_v##T(vbool mask, v##T a, v##T b) {                           \
        return (v##T){select_h##T(npg_low_mask(mask), a.low, b.low),                    \
                      select_h##T(npg_high_mask(mask), a.high, b.high)};                \
    }
#define NPG_HALVES_INTEGER(T)                                              \
    NPG_HALVES_NUMBER(T)                                                   \
    NPG_HALVES_2(bitand, T) NPG_HALVES_2(bitor, T) NPG_HALVES_2(bitxor, T) \
    NPG_HALVES_1(invert, T) NPG_HALVES_2(shl, T) NPG_HALVES_2(shr, T)      \
    NPG_HALVES_SHIFT(shl_by, T) NPG_HALVES_SHIFT(shr_by, T)
NPG_HALVES_INTEGER(i64)
NPG_HALVES_INTEGER(u64)

NPG_HALVES_NUMBER(f64)
NPG_HALVES_COMPARE(differs, f64)
NPG_HALVES_2(div, f64)
NPG_HALVES_2(lowest, f64)
NPG_HALVES_2(highest, f64)
NPG_HALVES_2(copysign, f64)
NPG_HALVES_1(sqrt, f64)
NPG_HALVES_1(rsqrt, f64)
NPG_HALVES_1(floor, f64)
NPG_HALVES_1(ceil, f64)
NPG_HALVES_1(round, f64)
NPG_HALVES_3(muladd, f64)
NPG_INLINE vbool isnan_vf64(vf64 a) { return ne_vf64(a, a); }

/* fma rounds once on every target, where muladd does so only if that is one instruction. */
#define NPG_EXACT_FMA(T, suffix)                                                             \
    NPG_INLINE T fma_##T(T a, T b, T c) { return __builtin_fma##suffix(a, b, c); }           \
    NPG_INLINE v##T fma_v##T(v##T a, v##T b, v##T c) {                                       \
        if (NPG_HAS_FMA) return muladd_v##T(a, b, c);                                        \
        union { v##T vector; T lanes[NPG_LANES]; } x = {a}, y = {b}, z = {c};                \
        for (int lane = 0; lane < NPG_LANES; lane++)                                         \
            z.lanes[lane] = fma_##T(x.lanes[lane], y.lanes[lane], z.lanes[lane]);            \
        return z.vector;                                                                     \
    }
NPG_EXACT_FMA(f32, f)
NPG_EXACT_FMA(f64, )

/* Integer powers, by squaring. A negative exponent leaves 0 of all bases but 1 and -1. */
#define NPG_POWER(T, M)                                                                         \
    static inline __attribute__((unused)) T pow_##T(T base, T exponent) {                       \
        T zero = splat_##T(0), one = splat_##T(1);                                              \
        __auto_type negative = lt_##T(exponent, zero);                                          \
        T result = select_##T(and_##M(negative, ne_##T(abs_##T(base), one)), zero, one);        \
        exponent = select_##T(negative, bitand_##T(exponent, one), exponent);                   \
        while (any_##M(ne_##T(exponent, zero))) {                                               \
            result = select_##T(ne_##T(bitand_##T(exponent, one), zero), mul_##T(result, base), \
                                result);                                                        \
            base = mul_##T(base, base);                                                         \
            exponent = shr_by_##T(exponent, 1);                                                 \
        }                                                                                       \
        return result;                                                                          \
    }
NPG_POWER(i32, bool) NPG_POWER(vi32, vbool)
NPG_POWER(u32, bool) NPG_POWER(vu32, vbool)
NPG_POWER(i64, bool) NPG_POWER(vi64, vbool)
NPG_POWER(u64, bool) NPG_POWER(vu64, vbool)
