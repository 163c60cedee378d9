/* Loads from a broadcast input, along an axis whose stride is 1 or 0. Part of kernel.h.

   The branch goes the same way throughout a call, so one loop serves every mix of such inputs. */
#ifndef NPUGEN_STRETCH_H
#define NPUGEN_STRETCH_H

#define NPG_STRETCHED_LOADS(S, Element, T)                                                      \
    NPG_INLINE v##T load_stretched_v##S(const Element *p, int64_t stride) {                     \
        return stride ? load_v##S(p) : splat_v##T(load_##S(p));                                 \
    }                                                                                           \
    NPG_INLINE v##T load_stretched_masked_v##S(const Element *p, int64_t stride, vbool mask) {  \
        if (stride) return load_masked_v##S(p, mask);                                           \
        return select_v##T(mask, splat_v##T(any_vbool(mask) ? load_##S(p) : 0), splat_v##T(0)); \
    }
NPG_STRETCHED_LOADS(bool, uint8_t, bool)
NPG_STRETCHED_LOADS(i8, int8_t, i32)
NPG_STRETCHED_LOADS(u8, uint8_t, i32)
NPG_STRETCHED_LOADS(i16, int16_t, i32)
NPG_STRETCHED_LOADS(u16, uint16_t, i32)
NPG_STRETCHED_LOADS(i32, i32, i32)
NPG_STRETCHED_LOADS(u32, u32, u32)
NPG_STRETCHED_LOADS(i64, i64, i64)
NPG_STRETCHED_LOADS(u64, u64, u64)
NPG_STRETCHED_LOADS(f16, uint16_t, f32)
NPG_STRETCHED_LOADS(bf16, uint16_t, f32)
NPG_STRETCHED_LOADS(f32, f32, f32)
NPG_STRETCHED_LOADS(f64, f64, f64)

/* As `load_tile`, for records that are dense, or the same in each lane or in each field. */
#define NPG_STRETCHED_RECORDS(bits)                                                                \
    NPG_INLINE void load_stretched_records_##bits(void *tile, i64 pitch, const void *source,       \
                                                  i64 apart, i64 step, i64 fields, i64 lanes) {    \
        if (apart == fields && step == 1) {                                                        \
            load_records_##bits(tile, pitch, source, fields, lanes);                               \
        } else if (apart == 0 || apart == 1) {                                                     \
            NPG_UNROLL for (i64 field = 0; field < fields; field++) {                              \
                const void *first = NPG_AT(source, bits, field * step);                            \
                store_vu##bits((void *)NPG_AT(tile, bits, field * pitch),                          \
                               load_stretched_masked_vu##bits(first, apart, lanes_below(lanes)));  \
            }                                                                                      \
        } else {                                                                                   \
            load_tile_##bits(tile, pitch, source, apart, step, fields, lanes);                     \
        }                                                                                          \
    }
NPG_STRETCHED_RECORDS(8)
NPG_STRETCHED_RECORDS(16)
NPG_STRETCHED_RECORDS(32)
NPG_STRETCHED_RECORDS(64)

#endif
