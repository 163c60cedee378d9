/* The types, and the macros that all the headers share. NPG_LANES is set by now. */
#include <math.h>
#include <stdint.h>

#define NPG_INLINE static inline __attribute__((always_inline, unused))
#define NPG_OUTLINE static __attribute__((noinline, unused))
#define NPG_RARE static __attribute__((noinline, cold, unused))
#define NPG_LIKELY(condition) __builtin_expect(!!(condition), 1)
#define NPG_UNROLL _Pragma("GCC unroll 16")
#define NPG_COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))

typedef float f32;
typedef double f64;
typedef int32_t i32;
typedef int64_t i64;
typedef uint32_t u32;
typedef uint64_t u64;

#define NPG_VECTOR(element, lanes) element __attribute__((vector_size(sizeof(element) * (lanes))))
typedef NPG_VECTOR(f32, NPG_LANES) vf32;
typedef NPG_VECTOR(i32, NPG_LANES) vi32;
typedef NPG_VECTOR(u32, NPG_LANES) vu32;

/* A 64-bit vector is two halves of one register each. Compilers spill anything larger. */
#define NPG_HALF (NPG_LANES / 2)
typedef NPG_VECTOR(f64, NPG_HALF) hf64;
typedef NPG_VECTOR(i64, NPG_HALF) hi64;
typedef NPG_VECTOR(u64, NPG_HALF) hu64;
typedef NPG_VECTOR(f32, NPG_HALF) hf32;
typedef struct { hf64 low, high; } vf64;
typedef struct { hi64 low, high; } vi64;
typedef struct { hu64 low, high; } vu64;

/* NPG_LANES elements as they lie in memory, by their width in bits. */
typedef NPG_VECTOR(uint8_t, NPG_LANES) npg_packed8;
typedef NPG_VECTOR(uint16_t, NPG_LANES) npg_packed16;
typedef vu32 npg_packed32;
typedef vu64 npg_packed64;

/* The list f(0, k), f(1, k), ..., with an entry for each lane of a vector or of a half. */
#define NPG_LIST2(f, k) f(0, k), f(1, k)
#define NPG_LIST4(f, k) NPG_LIST2(f, k), f(2, k), f(3, k)
#define NPG_LIST8(f, k) NPG_LIST4(f, k), f(4, k), f(5, k), f(6, k), f(7, k)
#define NPG_LIST16(f, k) \
    NPG_LIST8(f, k), f(8, k), f(9, k), f(10, k), f(11, k), f(12, k), f(13, k), f(14, k), f(15, k)
#if NPG_LANES == 16
#define NPG_EACH_LANE NPG_LIST16
#define NPG_EACH_OF_HALF NPG_LIST8
#elif NPG_LANES == 8
#define NPG_EACH_LANE NPG_LIST8
#define NPG_EACH_OF_HALF NPG_LIST4
#else
#define NPG_EACH_LANE NPG_LIST4
#define NPG_EACH_OF_HALF NPG_LIST2
#endif
#define NPG_SAME(lane, value) (value)
#define NPG_PLUS(lane, first) ((lane) + (first))
#define NPG_EVERY_OTHER(lane, first) ((first) + 2 * (lane))
/* Of two vectors in blocks of `size`, a block of each in turn. */
#define NPG_EVEN_BLOCKS(lane, size, lanes) ((lane) & (size) ? (lanes) + (lane) - (size) : (lane))
#define NPG_ODD_BLOCKS(lane, size, lanes) \
    (((lane) + ((lane) & (size) ? (lanes) : (size))) % (2 * (lanes)))

/* The listed lanes of two integer vectors. Those of `b` are numbered after those of `a`. */
#ifdef __clang__
#define NPG_SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define NPG_SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (__typeof__(a)){__VA_ARGS__})
#endif

#define NPG_UNARY(name, T, result) NPG_INLINE T name##_##T(T a) { return (T)(result); }
#define NPG_BINARY(name, T, result) NPG_INLINE T name##_##T(T a, T b) { return (T)(result); }

/* Comparisons by C's operators, which give an int for scalars and a mask for vectors. */
#define NPG_COMPARE_BY_OPERATOR(T, Mask)                        \
    NPG_INLINE Mask eq_##T(T a, T b) { return (Mask)(a == b); } \
    NPG_INLINE Mask ne_##T(T a, T b) { return (Mask)(a != b); } \
    NPG_INLINE Mask lt_##T(T a, T b) { return (Mask)(a < b); }  \
    NPG_INLINE Mask le_##T(T a, T b) { return (Mask)(a <= b); } \
    NPG_INLINE Mask gt_##T(T a, T b) { return (Mask)(a > b); }  \
    NPG_INLINE Mask ge_##T(T a, T b) { return (Mask)(a >= b); }

/* npg_lesser and npg_greater give `b` for a tie or a NaN, as x86's instructions do. */
#define NPG_ORDER_BY_SELECT(T)                                \
    NPG_BINARY(npg_lesser, T, select_##T(lt_##T(a, b), a, b)) \
    NPG_BINARY(npg_greater, T, select_##T(gt_##T(a, b), a, b))

/* GCC would rather load a vector for each use than keep it, and most loads straddle two lines. */
#ifdef __x86_64__
#define NPG_KEEP_IN_REGISTER(v) __asm__("" : "+v"(v))
#else
#define NPG_KEEP_IN_REGISTER(v)
#endif

/* A hint, which may name any address. */
NPG_INLINE void npg_fetch_ahead(const void *p, int64_t bytes) {
    __builtin_prefetch((const void *)((uintptr_t)p + (uintptr_t)bytes));
}

/* Most processors with AVX-512 can wait for many more lines at once in their second cache than in
   their first. Zen 5, which this feature tells apart, is faster with the first. */
#if NPG_LANES == 16 && (__GNUC__ >= 11 || __clang_major__ >= 12)
#define NPG_WAITS_IN_SECOND_CACHE (!__builtin_cpu_supports("avx512vp2intersect"))
#else
#define NPG_WAITS_IN_SECOND_CACHE (NPG_LANES == 16)
#endif

/* A hint for main memory. */
NPG_INLINE void npg_fetch_far(const void *p, int64_t bytes) {
    /* Or the compiler would prepare each address outside the branch, for calls that never fetch. */
    __asm__ volatile("" : "+r"(p));
    if (!NPG_WAITS_IN_SECOND_CACHE) return npg_fetch_ahead(p, bytes);
    __builtin_prefetch((const void *)((uintptr_t)p + (uintptr_t)bytes), 0, 2);
}

NPG_INLINE int64_t npg_limit(int64_t count, int64_t most) {
    return count < 0 ? 0 : count > most ? most : count;
}
