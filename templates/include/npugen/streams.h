/* Stores to tensors larger than the caches. Part of kernel.h. */
#ifndef NPUGEN_STREAMS_H
#define NPUGEN_STREAMS_H

/* With `far`, the store bypasses the caches, and stream_fence must follow before the task ends.
   Such a loop waits for memory anyway, so the straight path is the other one's. */
#define NPG_FAR_STORE(S, Element, T)                                  \
    NPG_INLINE void store_far_v##S(Element *p, v##T value, int far) { \
        if (npg_rarely(far)) stream_v##S(p, value);                   \
        else store_v##S(p, value);                                    \
    }
NPG_FAR_STORE(f16, uint16_t, f32)
NPG_FAR_STORE(bf16, uint16_t, f32)
NPG_FAR_STORE(f32, f32, f32)
NPG_FAR_STORE(f64, f64, f64)
NPG_FAR_STORE(i8, int8_t, i32)
NPG_FAR_STORE(u8, uint8_t, i32)
NPG_FAR_STORE(i16, int16_t, i32)
NPG_FAR_STORE(u16, uint16_t, i32)
NPG_FAR_STORE(i32, i32, i32)
NPG_FAR_STORE(u32, u32, u32)
NPG_FAR_STORE(i64, i64, i64)
NPG_FAR_STORE(u64, u64, u64)
NPG_FAR_STORE(bool, uint8_t, bool)

#endif
