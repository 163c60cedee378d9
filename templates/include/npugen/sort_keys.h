/* Stable selection and sorting of integer keys, in linear time. sort.h includes this for each width.

   Keys that cannot have one of the ranks are dropped first. A few that are left are ranked by
   counting, in vectors, and more by a radix sort. */

#define NPG_WIDTH ((i64)(sizeof(NPG_KEYS) / sizeof(NPG_KEY)))
#define NPG_FEW_KEYS (24 * NPG_WIDTH)
#define NPG_ITEMS NPG_KEYED(npg_items)

/* `places` are where the keys first stood. Each array has a spare, and room for 32 more. */
typedef struct {
    NPG_KEY *keys, *spare_keys;
    u32 *places, *spare_places;
    i64 count, low, high;
} NPG_ITEMS;

NPG_INLINE NPG_KEYS NPG_KEYED(npg_load_keys)(const NPG_KEY *from) {
    NPG_KEYS keys;
    __builtin_memcpy(&keys, from, sizeof keys);
    return keys;
}
NPG_INLINE void NPG_KEYED(npg_store_keys)(NPG_KEY *to, NPG_KEYS keys) {
    __builtin_memcpy(to, &keys, sizeof keys);
}
#define NPG_LOAD NPG_KEYED(npg_load_keys)
#define NPG_STORE NPG_KEYED(npg_store_keys)

NPG_INLINE NPG_KEYS NPG_KEYED(npg_least_keys)(NPG_KEYS a, NPG_KEYS b) {
    return sizeof a[0] == 4 ? (NPG_KEYS)min_vi32((vi32)a, (vi32)b) : (NPG_KEYS)min_hi64((hi64)a, (hi64)b);
}

NPG_OUTLINE void NPG_KEYED(npg_order_keys)(NPG_ITEMS items, i64 *order);

/* For the first few ranks. Deal the keys into twice as many groups: as `high` of the groups have a
   key up to the high-th of their minima, no larger key matters. About 1.4 * high are left. */
NPG_INLINE void NPG_KEYED(npg_keep_least)(NPG_ITEMS *items, i64 groups) {
    NPG_KEY *keys = items->keys, *minima = items->spare_keys, *copy = minima + groups;
    i64 count = items->count, at = groups, kept = 0, which;
    __builtin_memcpy(minima, keys, groups * sizeof *keys);
    for (; at + groups <= count; at += groups)
        for (i64 k = 0; k < groups; k += NPG_WIDTH)
            NPG_STORE(minima + k, NPG_KEYED(npg_least_keys)(NPG_LOAD(minima + k), NPG_LOAD(keys + at + k)));
    __builtin_memcpy(copy, minima, groups * sizeof *keys);
    NPG_ITEMS few = {copy, copy + groups + 32, items->places, items->spare_places, groups, items->high - 1, items->high};
    NPG_KEYED(npg_order_keys)(few, &which);
    NPG_KEY limit = minima[which];
    for (at = 0; at < count; at += NPG_WIDTH) {
        u32 bits = npg_mask_bits(npg_words_to_mask((vi32)(NPG_LOAD(keys + at) <= limit)));
        /* A key of 64 bits has two bits of the mask. */
        for (bits &= sizeof limit == 4 ? ~0u : 0x55555555u; bits; bits &= bits - 1) {
            i64 place = at + __builtin_ctz(bits) / (sizeof limit / 4);
            keys[kept] = keys[place], items->places[kept] = (u32)place;
            kept += place < count;
        }
    }
    items->count = kept;
}

/* Keeps the keys whose highest differing byte is that of one of the ranks. False if all have it. */
NPG_INLINE int NPG_KEYED(npg_narrow_down)(NPG_ITEMS *items) {
    NPG_KEY *keys = items->keys, least = keys[0], most = keys[0];
    i64 count = items->count, below = 0, kept = 0, through = 0;
    NPG_KEYS lows = NPG_LOAD(keys + count - NPG_WIDTH), highs = ~lows;
    for (i64 at = 0; at + NPG_WIDTH <= count; at += NPG_WIDTH) {
        lows = NPG_KEYED(npg_least_keys)(lows, NPG_LOAD(keys + at));
        highs = NPG_KEYED(npg_least_keys)(highs, ~NPG_LOAD(keys + at));
    }
    for (int lane = 0; lane < NPG_WIDTH; lane++)
        least = NPG_KEYED(min)(least, lows[lane]), most = NPG_KEYED(max)(most, ~highs[lane]);
    int shift = 56 - __builtin_clzll(((NPG_KEY_BITS)most - (NPG_KEY_BITS)least) | 255);
    u32 counts[256] = {0}, first = 0, last = 0;
#define NPG_DIGIT(key) (u32)(((NPG_KEY_BITS)(key) - (NPG_KEY_BITS)least) >> shift)
    for (i64 at = 0; at < count; at++) counts[NPG_DIGIT(keys[at])]++;
    while (below + counts[first] <= items->low) below += counts[first++];
    for (last = first, through = below + counts[first]; through < items->high;) through += counts[++last];
    if (through - below == count) return 0;
    for (i64 at = 0; at < count; at++) {
        NPG_KEY key = keys[at];
        keys[kept] = key, items->places[kept] = items->places[at];
        kept += NPG_DIGIT(key) - first <= last - first;
    }
#undef NPG_DIGIT
    items->count = kept, items->low -= below, items->high -= below;
    return 1;
}

/* A key's rank is the number of earlier keys that are no larger, and of later ones that are less. */
NPG_INLINE const u32 *NPG_KEYED(npg_sort_by_counting)(NPG_ITEMS items) {
    NPG_KEYS lanes;
    for (int lane = 0; lane < NPG_WIDTH; lane++) lanes[lane] = lane;
    for (i64 start = 0; start < items.count; start += NPG_WIDTH) {
        i64 stop = npg_least(start + NPG_WIDTH, items.count), at = 0;
        NPG_KEYS own = NPG_LOAD(items.keys + start), ranks = {0};
        _Pragma("GCC unroll 4") for (; at < start; at++) ranks += items.keys[at] > own;
        for (; at < stop; at++)
            ranks -= (items.keys[at] < own) | ((items.keys[at] == own) & ((NPG_KEY)(at - start) < lanes));
        _Pragma("GCC unroll 4") for (; at < items.count; at++) ranks -= items.keys[at] < own;
        NPG_STORE(items.spare_keys + start, ranks + (NPG_KEY)start);
    }
    for (i64 at = 0; at < items.count; at++) items.spare_places[items.spare_keys[at]] = items.places[at];
    return items.spare_places;
}

/* From the lowest byte up, but for those that all keys share. */
NPG_INLINE const u32 *NPG_KEYED(npg_sort_by_radix)(NPG_ITEMS items) {
    u32 counts[sizeof(NPG_KEY)][256] = {{0}};
    const NPG_KEY_BITS sign = (NPG_KEY_BITS)1 << (8 * sizeof(NPG_KEY) - 1);
#define NPG_DIGIT(key) (((NPG_KEY_BITS)(key) ^ sign) >> 8 * byte & 255)
    for (i64 at = 0; at < items.count; at++) {
        NPG_KEY key = items.keys[at];
        NPG_UNROLL for (int byte = 0; byte < (int)sizeof key; byte++) counts[byte][NPG_DIGIT(key)]++;
    }
    for (int byte = 0; byte < (int)sizeof(NPG_KEY); byte++) {
        u32 *next = counts[byte];
        if (next[NPG_DIGIT(items.keys[0])] == items.count) continue;
        for (u32 digit = 0, start = 0; digit < 256; digit++) start += next[digit], next[digit] = start - next[digit];
        for (i64 at = 0; at < items.count; at++) {
            NPG_KEY key = items.keys[at];
            u32 to = next[NPG_DIGIT(key)]++;
            items.spare_keys[to] = key, items.spare_places[to] = items.places[at];
        }
        items = (NPG_ITEMS){items.spare_keys, items.keys, items.spare_places, items.places, items.count};
    }
#undef NPG_DIGIT
    return items.places;
}

/* Writes the places of the ranks from `low` on. */
NPG_OUTLINE void NPG_KEYED(npg_order_keys)(NPG_ITEMS items, i64 *order) {
    i64 groups = (2 * items.high + 15) / 16 * 16;
    if (4 * groups <= items.count) NPG_KEYED(npg_keep_least)(&items, groups);
    else for (i64 at = 0; at < items.count; at++) items.places[at] = (u32)at;
    while (items.count > NPG_FEW_KEYS / 2 && 4 * (items.high - items.low) < items.count)
        if (!NPG_KEYED(npg_narrow_down)(&items)) break;
    const u32 *places = items.count <= NPG_FEW_KEYS ? NPG_KEYED(npg_sort_by_counting)(items)
                                                    : NPG_KEYED(npg_sort_by_radix)(items);
    for (i64 rank = items.low; rank < items.high; rank++) order[rank - items.low] = places[rank];
}

#undef NPG_KEY
#undef NPG_KEY_BITS
#undef NPG_KEYS
#undef NPG_KEYED
#undef NPG_WIDTH
#undef NPG_FEW_KEYS
#undef NPG_ITEMS
#undef NPG_LOAD
#undef NPG_STORE
