/* Counting bits, mixing them into random ones, and reading a float's as an integer. */

/* Sums of 2, 4 and 8 bits side by side, and then of the bytes. */
#define NPG_COUNT_BITS(T, Element)                                                    \
    NPG_INLINE T count_bits_##T(T a) {                                                \
        const Element all = ~(Element)0;                                              \
        a -= a >> 1 & all / 3;                                                        \
        a = (a & all / 5) + (a >> 2 & all / 5);                                       \
        a = (a + (a >> 4)) & all / 17;                                                \
        NPG_UNROLL for (int by = 8; by < 8 * (int)sizeof all; by *= 2) a += a >> by;  \
        return a & 127;                                                               \
    }
NPG_COUNT_BITS(vu32, u32)
NPG_COUNT_BITS(hu64, u64)
NPG_HALVES_1(count_bits, u64)
NPG_UNARY(count_bits, u32, __builtin_popcount(a))
NPG_UNARY(count_bits, u64, __builtin_popcountll(a))

/* The first word of Threefry-2x32 with 20 rounds (Salmon and others, 2011). */
#define NPG_THREEFRY(T)                                                        \
    NPG_INLINE T threefry_##T(T key0, T key1, T x, T y) {                      \
        const int turns[2][4] = {{17, 29, 16, 24}, {13, 15, 26, 6}};           \
        const T keys[] = {key0, key1, key0 ^ key1 ^ 0x1bd11bda};               \
        x += keys[0], y += keys[1];                                            \
        NPG_UNROLL for (u32 group = 1; group <= 5; group++) {                  \
            NPG_UNROLL for (int round = 0; round < 4; round++) {               \
                int turn = turns[group % 2][round];                            \
                x += y;                                                        \
                y = (y << turn | y >> (32 - turn)) ^ x;                        \
            }                                                                  \
            x += keys[group % 3], y += keys[(group + 1) % 3] + group;          \
        }                                                                      \
        return x;                                                              \
    }
NPG_THREEFRY(u32)
NPG_THREEFRY(vu32)

/* Integers in the order of the floats, and the highest for NaN. `truth` makes a comparison -1. */
#define NPG_SORT_KEY(bits, Floats, Keys, truth)                                           \
    NPG_INLINE Keys sort_key##bits##_##Floats(Floats x) {                                 \
        Keys key = (union { Floats x; Keys key; }){x}.key, is_nan = truth(Keys)(x != x);  \
        return ((key ^ (key >> (bits - 1) & INT##bits##_MAX)) | is_nan) ^ (is_nan & INT##bits##_MIN); \
    }                                                                                     \
    NPG_INLINE Floats from_key##bits##_##Keys(Keys key) {                                 \
        return (union { Keys key; Floats x; }){key ^ (key >> (bits - 1) & INT##bits##_MAX)}.x; \
    }
NPG_SORT_KEY(32, f32, i32, -)
NPG_SORT_KEY(64, f64, i64, -)
NPG_SORT_KEY(32, vf32, vi32, +)
NPG_SORT_KEY(64, hf64, hi64, +)
NPG_INLINE vi64 sort_key64_vf64(vf64 x) { return (vi64){sort_key64_hf64(x.low), sort_key64_hf64(x.high)}; }
NPG_INLINE vf64 from_key64_vi64(vi64 key) { return (vf64){from_key64_hi64(key.low), from_key64_hi64(key.high)}; }

/* The compiler moves the work on `other` into the branch. */
#define NPG_UNLESS_ZERO(T)                                                \
    NPG_BINARY(unless_zero, T, NPG_LIKELY(a != 0) ? a : b)                \
    NPG_INLINE v##T unless_zero_v##T(v##T value, v##T other) {            \
        vbool is_zero = eq_v##T(value, splat_v##T(0));                    \
        if (NPG_LIKELY(!any_vbool(is_zero))) return value;                \
        return select_v##T(is_zero, other, value);                        \
    }
NPG_UNLESS_ZERO(f32)
NPG_UNLESS_ZERO(f64)
