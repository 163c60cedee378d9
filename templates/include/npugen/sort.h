/* Finding which values have some ranks. Part of kernel.h.

   npg_rank_T(order, values, count, low, high, reverse) sets order[r], for r from `low` up to `high`,
   to the position of the value of rank r. Equals keep their order, and NaN is the largest. With no
   such rank, order[low] is 0. `order` has room for 4 * count + 128 words, and `count` is below 2**31.

   Each value becomes a signed integer key of its width, which sort_keys.h puts in order. */
#ifndef NPUGEN_SORT_H
#define NPUGEN_SORT_H

#define NPG_KEY i32
#define NPG_KEY_BITS u32
#define NPG_KEYS vi32
#define NPG_KEYED(name) name##_i32
#include "sort_keys.h"

#define NPG_KEY i64
#define NPG_KEY_BITS u64
#define NPG_KEYS hi64
#define NPG_KEYED(name) name##_i64
#include "sort_keys.h"

/* From the bits of floats. Both zeros get one key, and all NaNs the highest. */
#define NPG_FLOAT_KEYS(Keys, Floats, highest, bits)                     \
    NPG_INLINE Keys npg_keys_of_##Floats(Keys x) {                      \
        Keys negative = x >> (bits - 1), size = x & highest;            \
        Keys is_nan = (Keys)((Floats)x != (Floats)x);                   \
        return (((size ^ negative) - negative) | is_nan) ^ (is_nan & ~highest); \
    }
NPG_FLOAT_KEYS(vi32, vf32, INT32_MAX, 32)
NPG_FLOAT_KEYS(hi64, hf64, INT64_MAX, 64)

#define NPG_RANK(T, Key, Keys, key_of_x)                                                           \
    NPG_OUTLINE void npg_rank_##T(i64 *order, const T *values, i64 count, i64 low, i64 high,       \
                                  int reverse) {                                                   \
        order[low] = 0;                                                                            \
        if (high <= low) return;                                                                   \
        i64 lanes = sizeof(Keys) / sizeof(Key), whole = count - count % lanes, room = count + 32;  \
        Key *keys = (Key *)(order + count + 1), flip = reverse ? -1 : 0;                           \
        Keys x = {0};                                                                              \
        for (i64 at = 0; at < whole; at += lanes) {                                                \
            x = npg_load_keys_##Key((const Key *)values + at);                                     \
            npg_store_keys_##Key(keys + at, (key_of_x) ^ flip);                                    \
        }                                                                                          \
        for (i64 at = whole; at < count; at++) x[at - whole] = ((const Key *)values)[at];          \
        npg_store_keys_##Key(keys + whole, (key_of_x) ^ flip);                                     \
        u32 *places = (u32 *)(keys + 2 * room);                                                    \
        npg_items_##Key items = {keys, keys + room, places, places + room, count, low, high};      \
        npg_order_keys_##Key(items, order + low);                                                  \
    }
NPG_RANK(i32, i32, vi32, x)
NPG_RANK(i64, i64, hi64, x)
NPG_RANK(u32, i32, vi32, x ^ INT32_MIN)
NPG_RANK(u64, i64, hi64, x ^ INT64_MIN)
NPG_RANK(f32, i32, vi32, npg_keys_of_vf32(x))
NPG_RANK(f64, i64, hi64, npg_keys_of_hf64(x))

#endif
