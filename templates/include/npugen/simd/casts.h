/* Conversions, named TO_from_FROM. Float to integer truncates and saturates, and NaN gives 0. */

#define NPG_CAST(To, From, result) NPG_INLINE To To##_from_##From(From v) { return result; }

/* Scalars */

#define NPG_SCALAR_CASTS(To) \
    NPG_CAST(To, i32, (To)v) \
    NPG_CAST(To, u32, (To)v) \
    NPG_CAST(To, i64, (To)v) \
    NPG_CAST(To, u64, (To)v)
#define NPG_SCALAR_TO_FLOAT(To) \
    NPG_SCALAR_CASTS(To)        \
    NPG_CAST(To, f32, (To)v)    \
    NPG_CAST(To, f64, (To)v)
/* `end` is the float just past `highest`. */
#define NPG_SATURATED(To, lowest, highest, end) \
    (v >= end ? highest : v > lowest ? (To)v : v == v ? lowest : 0)
#define NPG_SCALAR_TO_INTEGER(To, lowest, highest, end)        \
    NPG_SCALAR_CASTS(To)                                       \
    NPG_CAST(To, f32, NPG_SATURATED(To, lowest, highest, end)) \
    NPG_CAST(To, f64, NPG_SATURATED(To, lowest, highest, end))
NPG_SCALAR_TO_FLOAT(f32)
NPG_SCALAR_TO_FLOAT(f64)
NPG_SCALAR_TO_INTEGER(i32, INT32_MIN, INT32_MAX, 0x1p31f)
NPG_SCALAR_TO_INTEGER(u32, 0, UINT32_MAX, 0x1p32f)
NPG_SCALAR_TO_INTEGER(i64, INT64_MIN, INT64_MAX, 0x1p63f)
NPG_SCALAR_TO_INTEGER(u64, 0, UINT64_MAX, 0x1p64f)

/* Vectors, between integers */

#define NPG_REINTERPRET(T) ((v##T){(h##T)v.low, (h##T)v.high})
#define NPG_LOW_WORDS npg_even_words((hi64)v.low, (hi64)v.high)
NPG_CAST(vi32, vi32, v)
NPG_CAST(vi32, vu32, (vi32)v)
NPG_CAST(vi32, vi64, NPG_LOW_WORDS)
NPG_CAST(vi32, vu64, NPG_LOW_WORDS)
NPG_CAST(vu32, vi32, (vu32)v)
NPG_CAST(vu32, vu32, v)
NPG_CAST(vu32, vi64, (vu32)NPG_LOW_WORDS)
NPG_CAST(vu32, vu64, (vu32)NPG_LOW_WORDS)
NPG_CAST(vi64, vi64, v)
NPG_CAST(vi64, vu64, NPG_REINTERPRET(i64))
NPG_CAST(vu64, vi64, NPG_REINTERPRET(u64))
NPG_CAST(vu64, vu64, v)
NPG_CAST(vu64, vi32, vu64_from_vi64(vi64_from_vi32(v)))
NPG_CAST(vu64, vu32, vu64_from_vi64(vi64_from_vu32(v)))

/* Vectors, to floats */

#define NPG_CONVERT_HALVES(T) __builtin_convertvector(v.low, T), __builtin_convertvector(v.high, T)
NPG_CAST(vf32, vf32, v)
NPG_CAST(vf32, vi32, __builtin_convertvector(v, vf32))
NPG_CAST(vf32, vu32, __builtin_convertvector(v, vf32))
NPG_CAST(vf32, vf64, npg_join_floats(NPG_CONVERT_HALVES(hf32)))
NPG_CAST(vf32, vi64, npg_join_floats(NPG_CONVERT_HALVES(hf32)))
NPG_CAST(vf32, vu64, npg_join_floats(NPG_CONVERT_HALVES(hf32)))
NPG_CAST(vf64, vf64, v)
NPG_CAST(vf64, vi64, ((vf64){NPG_CONVERT_HALVES(hf64)}))
NPG_CAST(vf64, vu64, ((vf64){NPG_CONVERT_HALVES(hf64)}))
NPG_CAST(vf64, vu32, add_vf64(vf64_from_vi32((vi32)(v ^ 0x80000000u)), splat_vf64(0x1p31)))

/* Vectors, from floats to integers */

/* A whole number below 2**51 in size, plus this, has that number in its low bits. */
#define NPG_WHOLE_F64 0x1.8p52
NPG_INLINE hi64 npg_whole_to_integer(hf64 v) {
    return (hi64)(v + NPG_WHOLE_F64) - (hi64)splat_hf64(NPG_WHOLE_F64);
}
NPG_INLINE hf64 npg_whole_from_integer(hi64 v) {
    return (hf64)(v + (hi64)splat_hf64(NPG_WHOLE_F64)) - NPG_WHOLE_F64;
}
NPG_INLINE vi64 npg_wholes_to_integers(vf64 v) {
    return (vi64){npg_whole_to_integer(v.low), npg_whole_to_integer(v.high)};
}

#define NPG_SATURATE(To, From, lowest, highest, end)                                           \
    NPG_INLINE To To##_from_##From(From v) {                                                   \
        From raised = npg_greater_##From(v, splat_##From(lowest));                             \
        From inside = select_##From(lt_##From(v, splat_##From(end)), raised, splat_##From(0)); \
        To truncated = __builtin_convertvector(inside, To);                                    \
        return select_##To(ge_##From(v, splat_##From(end)), splat_##To(highest), truncated);   \
    }
NPG_SATURATE(vi32, vf32, -0x1p31f, INT32_MAX, 0x1p31f)
NPG_SATURATE(vu32, vf32, 0, UINT32_MAX, 0x1p32f)
NPG_SATURATE(hi64, hf64, -0x1p63, INT64_MAX, 0x1p63)
NPG_SATURATE(hu64, hf64, 0, UINT64_MAX, 0x1p64)
NPG_CAST(vi64, vf64, ((vi64){hi64_from_hf64(v.low), hi64_from_hf64(v.high)}))
NPG_CAST(vu64, vf64, ((vu64){hu64_from_hf64(v.low), hu64_from_hf64(v.high)}))
NPG_CAST(vi64, vf32, vi64_from_vf64(vf64_from_vf32(v)))
NPG_CAST(vu64, vf32, vu64_from_vf64(vf64_from_vf32(v)))

NPG_INLINE hi64 npg_truncate_half(hf64 v, f64 lowest, f64 highest) {
    hf64 inside = select_hf64(isnan_hf64(v), splat_hf64(0), npg_clamp_hf64(v, lowest, highest));
    return npg_whole_to_integer(copysign_hf64(floor_hf64(abs_hf64(inside)), inside));
}
#define NPG_TRUNCATED(lowest, highest)                   \
    ((vi64){npg_truncate_half(v.low, lowest, highest),   \
            npg_truncate_half(v.high, lowest, highest)})
NPG_CAST(vi32, vf64, vi32_from_vi64(NPG_TRUNCATED(INT32_MIN, INT32_MAX)))
NPG_CAST(vu32, vf64, vu32_from_vi64(NPG_TRUNCATED(0, UINT32_MAX)))

/* A float between the limits of an 8- or 16-bit integer, which spares the tests of a full cast.
   Only the low 16 bits of the result count. */
#define NPG_NARROW_CAST(name, convert)                                              \
    NPG_INLINE vi32 name##_vf32(vf32 v, vf32 low, vf32 high) {                      \
        return convert(npg_lesser_vf32(high, npg_greater_vf32(low, v)));            \
    }                                                                               \
    NPG_INLINE i32 name##_f32(f32 v, f32 low, f32 high) {                           \
        return name##_vf32(splat_vf32(v), splat_vf32(low), splat_vf32(high))[0];    \
    }
NPG_NARROW_CAST(truncate_within, npg_truncated)
NPG_NARROW_CAST(round_within, npg_nearest)

/* Rounding to the narrow floats, to nearest even */

#if !NPG_HAS_OWN_BF16
/* The high 16 bits are the bfloat16. A NaN is made quiet, so that they remain a NaN alone. */
NPG_INLINE vu32 npg_bf16_on_top(vf32 v) {
    vu32 bits = (vu32)v;
    return select_vu32(isnan_vf32(v), bits | 0x400000, bits + 0x7fff + (bits >> 16 & 1));
}
NPG_INLINE vf32 npg_widen_bf16(npg_packed16 v) { return (vf32)((vu32)npg_widen_u16(v) << 16); }
NPG_INLINE npg_packed16 npg_high_parts(vu32 v) { return npg_narrow16((vi32)(v >> 16)); }
#endif
NPG_INLINE npg_packed16 npg_narrow_bf16(vf32 v) { return npg_high_parts(npg_bf16_on_top(v)); }

NPG_UNARY(round_f16, vf32, npg_widen_f16(npg_narrow_f16(a)))
NPG_UNARY(round_bf16, vf32, npg_bf16_on_top(a) & 0xffff0000u)
NPG_UNARY(round_f16, f32, round_f16_vf32(splat_vf32(a))[0])
NPG_UNARY(round_bf16, f32, round_bf16_vf32(splat_vf32(a))[0])

/* To f32, with the last bit set if any was lost. Narrowing that further rounds only once. */
NPG_INLINE vf32 odd_vf64(vf64 v) {
    vf32 nearest = vf32_from_vf64(v);
    vf64 exact = abs_vf64(v), rounded = abs_vf64(vf64_from_vf32(nearest));
    vbool above = gt_vf64(rounded, exact), below = lt_vf64(rounded, exact);
    vu32 bits = (vu32)nearest;
    return (vf32)select_vu32(above, (bits - 1) | 1, select_vu32(below, bits | 1, bits));
}
NPG_INLINE f32 odd_f64(f64 v) { return odd_vf64(splat_vf64(v))[0]; }
