/* Masks, and values that move between lanes. */

NPG_INLINE vbool and_vbool(vbool a, vbool b) { return a & b; }
NPG_INLINE vbool or_vbool(vbool a, vbool b) { return a | b; }
NPG_INLINE vbool xor_vbool(vbool a, vbool b) { return a ^ b; }
NPG_INLINE vbool not_vbool(vbool a) { return (vbool)~a; }
NPG_INLINE vbool select_vbool(vbool mask, vbool a, vbool b) { return (mask & a) | (~mask & b); }
NPG_INLINE int any_vbool(vbool a) { return npg_mask_bits(a) != 0; }
NPG_INLINE int all_vbool(vbool a) { return npg_mask_bits(a) == (1u << NPG_LANES) - 1; }
NPG_INLINE int first_vbool(vbool a) { return npg_mask_bits(a) & 1; }
NPG_INLINE vbool lanes_from(int64_t n) { return not_vbool(lanes_below(n)); }

NPG_INLINE int and_bool(int a, int b) { return a & b; }
NPG_INLINE int or_bool(int a, int b) { return a | b; }
NPG_INLINE int xor_bool(int a, int b) { return a ^ b; }
NPG_INLINE int not_bool(int a) { return !a; }
NPG_INLINE int select_bool(int condition, int a, int b) { return condition ? a : b; }
NPG_INLINE int any_bool(int a) { return a; }

/* down(v, n) moves lane l + n to lane l, for l < n and n a power of two: a step of a tree
   reduction. The lanes from n on are unspecified. */
#define NPG_PARTNER(lane, n) (((lane) ^ (n)) % NPG_LANES)
#define NPG_SWAPPED(v, n) NPG_SHUFFLE(v, v, NPG_EACH_LANE(NPG_PARTNER, n))
NPG_INLINE vi32 npg_down_words(vi32 v, int n) {
    return n == 1 ? NPG_SWAPPED(v, 1) : n == 2 ? NPG_SWAPPED(v, 2)
         : n == 4 ? NPG_SWAPPED(v, 4) : NPG_SWAPPED(v, 8);
}

#define NPG_LANES_32(T)                                                            \
    NPG_INLINE T splat_##T(T x) { return x; }                                      \
    NPG_INLINE v##T splat_v##T(T x) { return (v##T){NPG_EACH_LANE(NPG_SAME, x)}; } \
    NPG_INLINE T first_v##T(v##T v) { return v[0]; }                               \
    NPG_INLINE v##T down_v##T(v##T v, int n) { return (v##T)npg_down_words((vi32)v, n); }
NPG_LANES_32(f32)
NPG_LANES_32(i32)
NPG_LANES_32(u32)

#define NPG_LANES_64(T)                                                                           \
    NPG_INLINE T splat_##T(T x) { return x; }                                                     \
    NPG_INLINE h##T splat_h##T(T x) { return (h##T){NPG_EACH_OF_HALF(NPG_SAME, x)}; }             \
    NPG_INLINE v##T splat_v##T(T x) { return (v##T){splat_h##T(x), splat_h##T(x)}; }              \
    NPG_INLINE T first_v##T(v##T v) { return v.low[0]; }                                          \
    NPG_INLINE v##T down_v##T(v##T v, int n) {                                                    \
        return (v##T){n == NPG_HALF ? v.high : (h##T)npg_down_words((vi32)v.low, 2 * n), v.high}; \
    }
NPG_LANES_64(f64)
NPG_LANES_64(i64)
NPG_LANES_64(u64)

NPG_INLINE vi32 npg_mask_to_words(vbool mask) {
    return select_vi32(mask, splat_vi32(-1), splat_vi32(0));
}
NPG_INLINE vbool npg_words_to_mask(vi32 words) { return ne_vi32(words, splat_vi32(0)); }
NPG_INLINE vbool down_vbool(vbool mask, int n) {
    return npg_words_to_mask(npg_down_words(npg_mask_to_words(mask), n));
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
