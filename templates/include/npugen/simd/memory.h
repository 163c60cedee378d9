/* Loads, which widen, and stores, which narrow. A pointer need only be aligned to its element.

   A lane whose mask is off is never touched, may lie outside the allocation, and loads as 0.
   Strides and offsets count elements. */

/* First the moves of packed bits, which depend on the width alone. */

#define NPG_WHOLE_MOVES(suffix, T)                 \
    NPG_INLINE T npg_load##suffix(const void *p) { \
        T v;                                       \
        __builtin_memcpy(&v, p, sizeof v);         \
        return v;                                  \
    }                                              \
    NPG_INLINE void npg_store##suffix(void *p, T v) { __builtin_memcpy(p, &v, sizeof v); }
NPG_WHOLE_MOVES(8, npg_packed8)
NPG_WHOLE_MOVES(16, npg_packed16)
NPG_WHOLE_MOVES(32, npg_packed32)
NPG_WHOLE_MOVES(_half, hu64)

#define NPG_AT(p, bits, offset) ((uint##bits##_t *)(p) + (offset))

/* Runs the statement for each `lane` whose mask is on: with no test between them, if all are. */
#define NPG_FOR_LANES_ON(mask, statement)                                   \
    if (all_vbool(mask)) {                                                  \
        NPG_UNROLL for (i64 lane = 0; lane < NPG_LANES; lane++) statement;  \
    } else {                                                                \
        for (unsigned rest = npg_mask_bits(mask); rest; rest &= rest - 1) { \
            i64 lane = __builtin_ctz(rest);                                 \
            statement;                                                      \
        }                                                                   \
    }

#define NPG_LANES_OF(bits) union { npg_packed##bits vector; uint##bits##_t lanes[NPG_LANES]; }
typedef NPG_LANES_OF(8) npg_lanes8;
typedef NPG_LANES_OF(16) npg_lanes16;
typedef NPG_LANES_OF(32) npg_lanes32;
typedef NPG_LANES_OF(64) npg_lanes64;

/* Any addresses, a lane at a time. */
#define NPG_SCATTERED_MOVES(bits)                                                                  \
    NPG_OUTLINE npg_packed##bits npg_gather_lanes##bits(const void *p, vi64 offsets, vbool mask) { \
        npg_lanes64 at = {vu64_from_vi64(offsets)};                                                \
        npg_lanes##bits v = {.lanes = {0}};                                                        \
        NPG_FOR_LANES_ON(mask, v.lanes[lane] = *NPG_AT(p, bits, (i64)at.lanes[lane]))              \
        return v.vector;                                                                           \
    }                                                                                              \
    NPG_OUTLINE void npg_scatter##bits(void *p, vi64 offsets, npg_packed##bits packed,             \
                                       vbool mask) {                                               \
        npg_lanes64 at = {vu64_from_vi64(offsets)};                                                \
        npg_lanes##bits v = {packed};                                                              \
        NPG_FOR_LANES_ON(mask, *NPG_AT(p, bits, (i64)at.lanes[lane]) = v.lanes[lane])              \
    }                                                                                              \
    NPG_INLINE npg_packed##bits npg_load_lanes##bits(const void *p, int64_t stride, vbool mask) {  \
        npg_lanes##bits v = {.lanes = {0}};                                                        \
        NPG_FOR_LANES_ON(mask, v.lanes[lane] = *NPG_AT(p, bits, lane * stride))                    \
        return v.vector;                                                                           \
    }                                                                                              \
    NPG_INLINE void npg_store_lanes##bits(void *p, int64_t stride, npg_packed##bits packed,        \
                                          vbool mask) {                                            \
        npg_lanes##bits v = {packed};                                                              \
        NPG_FOR_LANES_ON(mask, *NPG_AT(p, bits, lane * stride) = v.lanes[lane])                    \
    }
NPG_SCATTERED_MOVES(8)
NPG_SCATTERED_MOVES(16)
NPG_SCATTERED_MOVES(32)
NPG_SCATTERED_MOVES(64)

#define NPG_GATHER_WIDENED(bits)                                                                 \
    NPG_INLINE npg_packed##bits npg_gather_near##bits(const void *p, vi32 offsets, vbool mask) { \
        return npg_gather##bits(p, vi64_from_vi32(offsets), mask);                               \
    }
#define npg_gather8 npg_gather_lanes8
#define npg_gather16 npg_gather_lanes16
#if NPG_HAS_GATHER
NPG_INLINE vu32 npg_gather32(const void *p, vi64 offsets, vbool mask) {
    return (vu32)npg_join_floats(npg_gather_half32(p, offsets.low, npg_low_mask(mask)),
                                 npg_gather_half32(p, offsets.high, npg_high_mask(mask)));
}
NPG_INLINE vu64 npg_gather64(const void *p, vi64 offsets, vbool mask) {
    return (vu64){npg_gather_half64(p, offsets.low, npg_low_mask(mask)),
                  npg_gather_half64(p, offsets.high, npg_high_mask(mask))};
}
/* No instruction gathers narrow elements, so this takes the aligned word around each. Such a word
   lies in the element's own page. */
#define NPG_GATHER_IN_WORDS(bits, per_word)                                                      \
    NPG_INLINE npg_packed##bits npg_gather_near##bits(const void *p, vi32 offsets, vbool mask) { \
        i32 skew = (uintptr_t)p % 4;                                                             \
        vi32 within = (offsets & (per_word - 1)) * (bits / 8) + skew;                            \
        vi32 words = (offsets >> per_word / 2) + (within >> 2);                                  \
        vu32 found = npg_gather_near32((const char *)p - skew, words, mask);                     \
        return npg_narrow##bits((vi32)(found >> (vu32)(within & 3) * 8));                        \
    }
NPG_GATHER_IN_WORDS(8, 4)
NPG_GATHER_IN_WORDS(16, 2)
#else
#define npg_gather32 npg_gather_lanes32
#define npg_gather64 npg_gather_lanes64
NPG_GATHER_WIDENED(8)
NPG_GATHER_WIDENED(16)
NPG_GATHER_WIDENED(32)
#endif
NPG_GATHER_WIDENED(64)

/* Strides of -1 and 2 are masked moves and a shuffle, with the mask shuffled to match. */
#define NPG_MIRRORED(lane, unused) (NPG_LANES - 1 - (lane))
#define NPG_SPREAD(lane, first) ((lane) % 2 ? NPG_LANES + (lane) : (first) + (lane) / 2)
/* The second of two whole loads starts one early, so that it ends at the last element. */
#define NPG_EVEN_THEN_ODD(lane, unused) (2 * (lane) + ((lane) >= NPG_HALF))
#define NPG_REVERSE(v) NPG_SHUFFLE(v, v, NPG_EACH_LANE(NPG_MIRRORED, 0))
#define NPG_TO_EVEN_LANES(v, first) \
    NPG_SHUFFLE(v, (__typeof__(v)){0}, NPG_EACH_LANE(NPG_SPREAD, first))
NPG_INLINE vbool npg_reversed_mask(vbool mask) {
    vi32 words = npg_mask_to_words(mask);
    return npg_words_to_mask(NPG_REVERSE(words));
}
NPG_INLINE vbool npg_spread_mask(vbool mask, int high) {
    vi32 words = npg_mask_to_words(mask);
    return npg_words_to_mask(high ? NPG_TO_EVEN_LANES(words, NPG_HALF)
                                  : NPG_TO_EVEN_LANES(words, 0));
}

#define NPG_STRIDE_LANE(lane, bits) *NPG_AT(p, bits, (lane) * stride)
#define NPG_REGISTER_MOVES(bits, T)                                                                \
    NPG_OUTLINE T npg_load_some##bits(const void *p, vbool mask) {                                 \
        return npg_load_where##bits(p, mask);                                                      \
    }                                                                                              \
    NPG_OUTLINE void npg_store_some##bits(void *p, T v, vbool mask) {                              \
        npg_store_where##bits(p, v, mask);                                                         \
    }                                                                                              \
    NPG_INLINE T npg_load_masked##bits(const void *p, vbool mask) {                                \
        if (bits >= NPG_NARROWEST_MASKED) return npg_load_where##bits(p, mask);                    \
        return all_vbool(mask) ? npg_load##bits(p) : npg_load_some##bits(p, mask);                 \
    }                                                                                              \
    NPG_INLINE void npg_store_masked##bits(void *p, T v, vbool mask) {                             \
        if (NPG_LANES < 16 && NPG_LIKELY(all_vbool(mask))) npg_store##bits(p, v);                  \
        else if (bits >= NPG_NARROWEST_MASKED) npg_store_where##bits(p, v, mask);                  \
        else npg_store_some##bits(p, v, mask);                                                     \
    }                                                                                              \
    NPG_INLINE void npg_stream##bits(void *p, T v) {                                               \
        if ((uintptr_t)p % sizeof v == 0) npg_stream_aligned##bits(p, v);                          \
        else npg_store##bits(p, v);                                                                \
    }                                                                                              \
    NPG_INLINE T npg_load_backwards##bits(const void *p, vbool mask) {                             \
        T v = npg_load_masked##bits(NPG_AT(p, bits, 1 - NPG_LANES), npg_reversed_mask(mask));      \
        return NPG_REVERSE(v);                                                                     \
    }                                                                                              \
    NPG_INLINE T npg_load_alternate##bits(const void *p, vbool mask) {                             \
        if (NPG_LANES == 8 && bits == 32 && all_vbool(mask)) {                                     \
            T low = npg_load##bits(p), high = npg_load##bits(NPG_AT(p, bits, NPG_LANES - 1));      \
            return NPG_SHUFFLE(low, high, NPG_EACH_LANE(NPG_EVEN_THEN_ODD, 0));                    \
        }                                                                                          \
        T low = npg_load_where##bits(p, npg_spread_mask(mask, 0));                                 \
        T high = npg_load_where##bits(NPG_AT(p, bits, NPG_LANES), npg_spread_mask(mask, 1));       \
        return NPG_SHUFFLE(low, high, NPG_EACH_LANE(NPG_EVERY_OTHER, 0));                          \
    }                                                                                              \
    NPG_OUTLINE T npg_load_apart##bits(const void *p, int64_t stride, vbool mask) {                \
        if (stride == -1) return npg_load_backwards##bits(p, mask);                                \
        if (stride == 2 && bits >= NPG_NARROWEST_MASKED) return npg_load_alternate##bits(p, mask); \
        if (all_vbool(mask)) return (T){NPG_EACH_LANE(NPG_STRIDE_LANE, bits)};                     \
        return npg_load_lanes##bits(p, stride, mask);                                              \
    }                                                                                              \
    NPG_INLINE T npg_load_stride##bits(const void *p, int64_t stride, vbool mask) {                \
        if (__builtin_constant_p(stride) && bits >= NPG_NARROWEST_MASKED) {                        \
            if (stride == -1) return npg_load_backwards##bits(p, mask);                            \
            if (stride == 2) return npg_load_alternate##bits(p, mask);                             \
        }                                                                                          \
        return npg_load_apart##bits(p, stride, mask);                                              \
    }                                                                                              \
    NPG_OUTLINE void npg_store_stride##bits(void *p, int64_t stride, T v, vbool mask) {            \
        if (stride == -1) {                                                                        \
            npg_store_masked##bits(NPG_AT(p, bits, 1 - NPG_LANES), NPG_REVERSE(v),                 \
                                   npg_reversed_mask(mask));                                       \
        } else if (stride == 2 && NPG_LANES == 16) {                                               \
            npg_store_where##bits(p, NPG_TO_EVEN_LANES(v, 0), npg_spread_mask(mask, 0));           \
            npg_store_where##bits(NPG_AT(p, bits, NPG_LANES), NPG_TO_EVEN_LANES(v, NPG_HALF),      \
                                  npg_spread_mask(mask, 1));                                       \
        } else {                                                                                   \
            npg_store_lanes##bits(p, stride, v, mask);                                             \
        }                                                                                          \
    }
NPG_REGISTER_MOVES(8, npg_packed8)
NPG_REGISTER_MOVES(16, npg_packed16)
NPG_REGISTER_MOVES(32, npg_packed32)

NPG_INLINE vu64 npg_load64(const void *p) {
    return (vu64){npg_load_half(p), npg_load_half(NPG_AT(p, 64, NPG_HALF))};
}
NPG_INLINE void npg_store64(void *p, vu64 v) {
    npg_store_half(p, v.low);
    npg_store_half(NPG_AT(p, 64, NPG_HALF), v.high);
}
NPG_INLINE vu64 npg_load_masked64(const void *p, vbool mask) {
    if (NPG_NARROWEST_MASKED > 64 && all_vbool(mask)) return npg_load64(p);
    return (vu64){npg_load_where64(p, npg_low_mask(mask)),
                  npg_load_where64(NPG_AT(p, 64, NPG_HALF), npg_high_mask(mask))};
}
NPG_INLINE void npg_store_masked64(void *p, vu64 v, vbool mask) {
    if (NPG_LANES < 16 && all_vbool(mask)) {
        npg_store64(p, v);
    } else {
        npg_store_where64(p, v.low, npg_low_mask(mask));
        npg_store_where64(NPG_AT(p, 64, NPG_HALF), v.high, npg_high_mask(mask));
    }
}
NPG_INLINE void npg_stream64(void *p, vu64 v) {
    if ((uintptr_t)p % sizeof v.low == 0) {
        npg_stream_aligned64(p, v.low);
        npg_stream_aligned64(NPG_AT(p, 64, NPG_HALF), v.high);
    } else {
        npg_store64(p, v);
    }
}
#define NPG_STRIDE_HALF(lane, first) NPG_STRIDE_LANE((first) + (lane), 64)
NPG_OUTLINE vu64 npg_load_stride64(const void *p, int64_t stride, vbool mask) {
    if (!all_vbool(mask)) return npg_load_lanes64(p, stride, mask);
    return (vu64){{NPG_EACH_OF_HALF(NPG_STRIDE_HALF, 0)},
                  {NPG_EACH_OF_HALF(NPG_STRIDE_HALF, NPG_HALF)}};
}
NPG_OUTLINE void npg_store_stride64(void *p, int64_t stride, vu64 v, vbool mask) {
    npg_store_lanes64(p, stride, v, mask);
}

/* Then each storage type: how it widens from packed bits, and narrows to them. */

#define NPG_STORAGE(S, Element, bits, T, widen, narrow)                                         \
    NPG_INLINE v##T load_v##S(const Element *p) { return widen(npg_load##bits(p)); }            \
    NPG_INLINE void store_v##S(Element *p, v##T v) { npg_store##bits(p, narrow(v)); }           \
    NPG_INLINE void stream_v##S(Element *p, v##T v) { npg_stream##bits(p, narrow(v)); }         \
    NPG_INLINE void store_far_v##S(Element *p, v##T v, int far) {                               \
        if (__builtin_expect(far, 0)) stream_v##S(p, v);                                        \
        else store_v##S(p, v);                                                                  \
    }                                                                                           \
    NPG_INLINE v##T load_masked_v##S(const Element *p, vbool mask) {                            \
        return widen(npg_load_masked##bits(p, mask));                                           \
    }                                                                                           \
    NPG_INLINE v##T load_if_v##S(const Element *p, int wanted) {                                \
        if (NPG_LANES == 16) return load_masked_v##S(p, splat_vbool(wanted));                   \
        return NPG_LIKELY(wanted) ? load_v##S(p) : splat_v##T(0);                               \
    }                                                                                           \
    NPG_INLINE void store_masked_v##S(Element *p, v##T v, vbool mask) {                         \
        npg_store_masked##bits(p, narrow(v), mask);                                             \
    }                                                                                           \
    /* A plain store among streaming ones would wait for its line to be read. */                \
    NPG_INLINE void store_masked_far_v##S(Element *p, v##T v, vbool mask, int far) {            \
        if (__builtin_expect(far, 0) && all_vbool(mask)) stream_v##S(p, v);                     \
        else store_masked_v##S(p, v, mask);                                                     \
    }                                                                                           \
    NPG_INLINE v##T load_strided_v##S(const Element *p, int64_t stride, vbool mask) {           \
        if (NPG_LIKELY(stride == 1)) return load_masked_v##S(p, mask);                          \
        if (stride != 0) return widen(npg_load_stride##bits(p, stride, mask));                  \
        return select_v##T(mask, splat_v##T(any_vbool(mask) ? load_##S(p) : 0), splat_v##T(0)); \
    }                                                                                           \
    NPG_INLINE void store_strided_v##S(Element *p, int64_t stride, v##T v, vbool mask) {        \
        if (NPG_LIKELY(stride == 1)) store_masked_v##S(p, v, mask);                             \
        else npg_store_stride##bits(p, stride, narrow(v), mask);                                \
    }                                                                                           \
    NPG_INLINE v##T gather_v##S(const Element *p, vi64 offsets, vbool mask) {                   \
        return widen(npg_gather##bits(p, offsets, mask));                                       \
    }                                                                                           \
    NPG_INLINE v##T gather32_v##S(const Element *p, vi32 offsets, vbool mask) {                 \
        return widen(npg_gather_near##bits(p, offsets, mask));                                  \
    }                                                                                           \
    NPG_INLINE void scatter_v##S(Element *p, vi64 offsets, v##T v, vbool mask) {                \
        npg_scatter##bits(p, offsets, narrow(v), mask);                                         \
    }

#define NPG_PLAIN_STORAGE(S, Element, bits, T, widen, narrow)       \
    NPG_INLINE T load_##S(const Element *p) { return *p; }          \
    NPG_INLINE void store_##S(Element *p, T v) { *p = (Element)v; } \
    NPG_STORAGE(S, Element, bits, T, widen, narrow)
NPG_INLINE vf64 npg_bits_to_f64(vu64 v) { return NPG_REINTERPRET(f64); }
NPG_INLINE vu64 npg_f64_to_bits(vf64 v) { return NPG_REINTERPRET(u64); }
NPG_PLAIN_STORAGE(i8, int8_t, 8, i32, npg_widen_i8, npg_narrow8)
NPG_PLAIN_STORAGE(u8, uint8_t, 8, i32, npg_widen_u8, npg_narrow8)
NPG_PLAIN_STORAGE(i16, int16_t, 16, i32, npg_widen_i16, npg_narrow16)
NPG_PLAIN_STORAGE(u16, uint16_t, 16, i32, npg_widen_u16, npg_narrow16)
NPG_PLAIN_STORAGE(i32, i32, 32, i32, (vi32), (vu32))
NPG_PLAIN_STORAGE(u32, u32, 32, u32, (vu32), (vu32))
NPG_PLAIN_STORAGE(f32, f32, 32, f32, (vf32), (vu32))
NPG_PLAIN_STORAGE(i64, i64, 64, i64, vi64_from_vu64, vu64_from_vi64)
NPG_PLAIN_STORAGE(u64, u64, 64, u64, (vu64), (vu64))
NPG_PLAIN_STORAGE(f64, f64, 64, f64, npg_bits_to_f64, npg_f64_to_bits)

#define NPG_NARROW_FLOAT_STORAGE(S)                                                             \
    NPG_INLINE f32 load_##S(const uint16_t *p) { return npg_widen_##S((npg_packed16){*p})[0]; } \
    NPG_INLINE void store_##S(uint16_t *p, f32 v) { *p = npg_narrow_##S(splat_vf32(v))[0]; }    \
    NPG_STORAGE(S, uint16_t, 16, f32, npg_widen_##S, npg_narrow_##S)
NPG_NARROW_FLOAT_STORAGE(f16)
NPG_NARROW_FLOAT_STORAGE(bf16)

NPG_INLINE vbool npg_widen_bool(npg_packed8 v) { return npg_words_to_mask(npg_widen_u8(v)); }
NPG_INLINE npg_packed8 npg_narrow_bool(vbool v) {
    return npg_narrow8(select_vi32(v, splat_vi32(1), splat_vi32(0)));
}
NPG_INLINE int load_bool(const uint8_t *p) { return *p != 0; }
NPG_INLINE void store_bool(uint8_t *p, int v) { *p = v != 0; }
NPG_STORAGE(bool, uint8_t, 8, bool, npg_widen_bool, npg_narrow_bool)
