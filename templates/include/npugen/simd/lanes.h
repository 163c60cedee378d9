/* Masks, and values that move between lanes. */

NPG_INLINE vbool and_vbool(vbool a, vbool b) { return a & b; }
NPG_INLINE vbool or_vbool(vbool a, vbool b) { return a | b; }
NPG_INLINE vbool xor_vbool(vbool a, vbool b) { return a ^ b; }
NPG_INLINE vbool not_vbool(vbool a) { return (vbool)~a; }
NPG_INLINE vbool select_vbool(vbool mask, vbool a, vbool b) { return (mask & a) | (~mask & b); }
NPG_INLINE int any_vbool(vbool a) { return npg_mask_bits(a) != 0; }
NPG_INLINE int all_vbool(vbool a) { return npg_mask_bits(a) == (1u << NPG_LANES) - 1; }
NPG_INLINE int lane_vbool(vbool a, int lane) { return npg_mask_bits(a) >> lane & 1; }
NPG_INLINE vbool lanes_from(int64_t n) { return not_vbool(lanes_below(n)); }

NPG_INLINE int and_bool(int a, int b) { return a & b; }
NPG_INLINE int or_bool(int a, int b) { return a | b; }
NPG_INLINE int xor_bool(int a, int b) { return a ^ b; }
NPG_INLINE int not_bool(int a) { return !a; }
NPG_INLINE int select_bool(int condition, int a, int b) { return condition ? a : b; }
NPG_INLINE int any_bool(int a) { return a; }

/* A loaded vector with several uses. */
NPG_INLINE vf32 in_register_vf32(vf32 a) {
    NPG_KEEP_IN_REGISTER(a);
    return a;
}

/* See the lanes as blocks of n, a power of two. evens(a, b, n) has the even blocks of a and of b
   in turn, and odds(a, b, n) the odd ones. Merging the two is a step in the tree reductions of
   both vectors. */
#define NPG_EVEN_LANE(lane, n) NPG_EVEN_BLOCKS(lane, n, NPG_LANES)
#define NPG_ODD_LANE(lane, n) NPG_ODD_BLOCKS(lane, n, NPG_LANES)
#define NPG_BLOCKS_OF(n, pattern) NPG_SHUFFLE(a, b, NPG_EACH_LANE(pattern, n))
#define NPG_BLOCKS(name, pattern)                                                       \
    NPG_INLINE vi32 name##_vi32(vi32 a, vi32 b, int n) {                                \
        return n == 1 ? NPG_BLOCKS_OF(1, pattern) : n == 2 ? NPG_BLOCKS_OF(2, pattern)  \
             : n == 4 ? NPG_BLOCKS_OF(4, pattern) : NPG_BLOCKS_OF(8, pattern);          \
    }
NPG_BLOCKS(evens, NPG_EVEN_LANE)
NPG_BLOCKS(odds, NPG_ODD_LANE)

#define NPG_BLOCKS_AS_WORDS(name, T, words)                                             \
    NPG_INLINE T name##_##T(T a, T b, int n) {                                          \
        return (T)name##_vi32((vi32)a, (vi32)b, words * n);                             \
    }
NPG_BLOCKS_AS_WORDS(evens, vf32, 1) NPG_BLOCKS_AS_WORDS(odds, vf32, 1)
NPG_BLOCKS_AS_WORDS(evens, vu32, 1) NPG_BLOCKS_AS_WORDS(odds, vu32, 1)

#define NPG_LANES_32(T)                                                            \
    NPG_INLINE T splat_##T(T x) { return x; }                                      \
    NPG_INLINE v##T splat_v##T(T x) { return (v##T){NPG_EACH_LANE(NPG_SAME, x)}; } \
    NPG_INLINE T lane_v##T(v##T v, int lane) { return v[lane]; }
NPG_LANES_32(f32)
NPG_LANES_32(i32)
NPG_LANES_32(u32)

#define NPG_BLOCKS_64(name, T, half)                                                 \
    NPG_BLOCKS_AS_WORDS(name, h##T, 2)                                               \
    NPG_INLINE v##T name##_v##T(v##T a, v##T b, int n) {                             \
        if (n == NPG_HALF) return (v##T){a.half, b.half};                            \
        return (v##T){name##_h##T(a.low, b.low, n), name##_h##T(a.high, b.high, n)}; \
    }
#define NPG_LANES_64(T)                                                               \
    NPG_INLINE T splat_##T(T x) { return x; }                                         \
    NPG_INLINE h##T splat_h##T(T x) { return (h##T){NPG_EACH_OF_HALF(NPG_SAME, x)}; } \
    NPG_INLINE v##T splat_v##T(T x) { return (v##T){splat_h##T(x), splat_h##T(x)}; }  \
    NPG_INLINE T lane_v##T(v##T v, int lane) {                                        \
        return (lane < NPG_HALF ? v.low : v.high)[lane % NPG_HALF];                   \
    }                                                                                 \
    NPG_BLOCKS_64(evens, T, low)                                                      \
    NPG_BLOCKS_64(odds, T, high)
NPG_LANES_64(f64)
NPG_LANES_64(i64)
NPG_LANES_64(u64)

/* The first lane where the mask is on, or else the last. */
NPG_INLINE i64 lane_where_vi64(vi64 v, vbool mask) {
    return lane_vi64(v, __builtin_ctz(npg_mask_bits(mask) | 1u << (NPG_LANES - 1)));
}

NPG_INLINE vi32 npg_mask_to_words(vbool mask) {
    return select_vi32(mask, splat_vi32(-1), splat_vi32(0));
}
NPG_INLINE vbool npg_words_to_mask(vi32 words) { return ne_vi32(words, splat_vi32(0)); }
NPG_INLINE vbool evens_vbool(vbool a, vbool b, int n) {
    return npg_words_to_mask(evens_vi32(npg_mask_to_words(a), npg_mask_to_words(b), n));
}
NPG_INLINE vbool odds_vbool(vbool a, vbool b, int n) {
    return npg_words_to_mask(odds_vi32(npg_mask_to_words(a), npg_mask_to_words(b), n));
}

NPG_INLINE vi32 iota_vi32(void) { return (vi32){NPG_EACH_LANE(NPG_PLUS, 0)}; }
NPG_INLINE vi64 iota_vi64(void) {
    return (vi64){{NPG_EACH_OF_HALF(NPG_PLUS, 0)}, {NPG_EACH_OF_HALF(NPG_PLUS, NPG_HALF)}};
}

/* The vector form of a scalar function of two arguments, for what is too rare to vectorise. */
#define NPG_BY_LANE(name, T, function)                                        \
    NPG_OUTLINE v##T name(v##T a, v##T b) {                                   \
        union { v##T vector; T lanes[NPG_LANES]; } left = {a}, right = {b};   \
        for (int lane = 0; lane < NPG_LANES; lane++)                          \
            left.lanes[lane] = function(left.lanes[lane], right.lanes[lane]); \
        return left.vector;                                                   \
    }
