/* Exact products of 8- and 16-bit integers, summed in int32. The caller sees to it that they fit.

   A dot-product instruction multiplies several neighbours in each 32-bit lane. So the operands are
   first put into such words, and product.h takes a word for one element. */

enum { NPG_INT8, NPG_UINT8, NPG_INT16 };
enum { NPG_ONES = 0x01010101 };

/* The instructions are written out, so that one binary serves processors with and without them. */
#if defined(__x86_64__) && NPG_LANES >= 8
#include <cpuid.h>
#if NPG_LANES == 16
#define NPG_PAIRS(a, b) (vi32)_mm512_madd_epi16((__m512i)(a), (__m512i)(b))
#define NPG_DOT(sum, u, s) __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(u), "v"(s))
#else
#define NPG_PAIRS(a, b) (vi32)_mm256_madd_epi16((__m256i)(a), (__m256i)(b))
#define NPG_DOT(sum, u, s) __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(u), "x"(s))
#endif
/* One side is signed, and the other is not. */
#define NPG_DOT_SIGNED(sum, a, b) NPG_DOT(sum, a, b)
#define NPG_DOT_UNSIGNED(sum, a, b) NPG_DOT(sum, b, a)
#define NPG_DOT_HAS_ONE_SIGN 0
static inline int npg_finds_dot(void) {
    unsigned a = 0, b = 0, c = 0, d = 0;
    __get_cpuid_count(7, NPG_LANES == 8, &a, &b, &c, &d);
    return NPG_LANES == 8 ? a >> 4 & 1 : c >> 11 & 1;
}
#elif defined(__aarch64__)
#include <sys/auxv.h>
#define NPG_DOT(name, sum, a, b) \
    __asm__(".arch armv8.2-a+dotprod\n" name " %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(a), "w"(b))
#define NPG_DOT_SIGNED(sum, a, b) NPG_DOT("sdot", sum, a, b)
#define NPG_DOT_UNSIGNED(sum, a, b) NPG_DOT("udot", sum, a, b)
#define NPG_DOT_HAS_ONE_SIGN 1
static inline int npg_finds_dot(void) { return getauxval(AT_HWCAP) >> 20 & 1; }
#endif
#ifndef NPG_PAIRS
#define NPG_LOW_HALF(v) ((vi32)((vu32)(v) << 16) >> 16)
#define NPG_PAIRS(a, b) (NPG_LOW_HALF(a) * NPG_LOW_HALF(b) + ((a) >> 16) * ((b) >> 16))
#endif

NPG_INLINE vi32 npg_add_pairs(vi32 a, vi32 b, vi32 sum) {
    sum += NPG_PAIRS(a, b);
    NPG_KEEP_IN_REGISTER(sum); /* Or the compiler makes several products first, and spills them. */
    return sum;
}
NPG_MICRO_KERNELS(pairs, i32, vi32, npg_add_pairs, vi32, )

/* As `npg_add_signed`, for a processor that has no such instruction: `a` is unsigned. */
NPG_INLINE vi32 npg_add_bytes(vi32 a, vi32 b, vi32 sum) {
    typedef int16_t Signed __attribute__((vector_size(sizeof sum)));
    typedef uint16_t Unsigned __attribute__((vector_size(sizeof sum)));
    sum = npg_add_pairs((vi32)((Unsigned)a & 255), (vi32)((Signed)((Unsigned)b << 8) >> 8), sum);
    return npg_add_pairs((vi32)((Unsigned)a >> 8), (vi32)((Signed)b >> 8), sum);
}
NPG_INLINE vi32 npg_add_turned_bytes(vi32 a, vi32 b, vi32 sum) { return npg_add_bytes(b, a, sum); }
NPG_DOTS(bytes, i32, 1, npg_add_bytes)
NPG_DOTS(turned_bytes, i32, 1, npg_add_turned_bytes)

#ifdef NPG_DOT
NPG_INLINE vi32 npg_add_signed(vi32 a, vi32 b, vi32 sum) { NPG_DOT_SIGNED(sum, a, b); return sum; }
NPG_INLINE vi32 npg_add_unsigned(vi32 a, vi32 b, vi32 sum) { NPG_DOT_UNSIGNED(sum, a, b); return sum; }
NPG_MICRO_KERNELS(signed, i32, vi32, npg_add_signed, vi32, )
NPG_MICRO_KERNELS(unsigned, i32, vi32, npg_add_unsigned, vi32, )
NPG_DOTS(signed, i32, 1, npg_add_signed)
NPG_DOTS(unsigned, i32, 1, npg_add_unsigned)

/* Asking takes long in a virtual machine, so it is done once. */
NPG_OUTLINE int npg_has_dot(void) {
    static int known;
    if (!__atomic_load_n(&known, __ATOMIC_RELAXED)) __atomic_store_n(&known, 1 + npg_finds_dot(), __ATOMIC_RELAXED);
    return __atomic_load_n(&known, __ATOMIC_RELAXED) - 1;
}
#endif

/* `lanes` elements, which are neighbours unless `offsets` places them. Other lanes are 0. */
NPG_INLINE vi32 npg_load_small(const char *data, int type, i64 at, const i64 *offsets, i64 lanes) {
    const int8_t *i8 = (const int8_t *)data + at;
    const uint8_t *u8 = (const uint8_t *)data + at;
    const int16_t *i16 = (const int16_t *)data + at;
    if (NPG_LIKELY(!offsets && lanes == NPG_LANES))
        return type == NPG_INT8 ? load_vi8(i8) : type == NPG_UINT8 ? load_vu8(u8) : load_vi16(i16);
    i32 values[NPG_LANES] = {0};
    for (i64 lane = 0; lane < lanes; lane++) {
        i64 offset = offsets ? offsets[lane] : lane;
        values[lane] = type == NPG_INT8 ? i8[offset] : type == NPG_UINT8 ? u8[offset] : i16[offset];
    }
    return load_vi32(values);
}

NPG_INLINE i32 npg_sum_of_lanes(vi32 v) {
    NPG_UNROLL for (int n = NPG_LANES / 2; n; n /= 2) v += odds_vi32(v, v, n);
    return v[0];
}

/* One operand in words of `each` elements, each XORed with `flip`. */
typedef struct {
    i64 count, depth, each;
    i32 flip, *words, *sums;
    i64 *tables;
} npg_words;

static inline i64 npg_whole_vectors(i64 count) { return (count + NPG_LANES - 1) / NPG_LANES * NPG_LANES; }

/* The words lie along the axis that the elements lie along. `sums` gets those of the elements. */
NPG_INLINE npg_matrix npg_in_words(npg_matrix from, int type, npg_words to) {
    i64 steps = (to.depth - 1) / to.each + 1, bits = 32 / to.each;
    int is_along = npg_step(from.inner, to.depth) == 1 && to.depth >= NPG_LANES;
    i64 apart = is_along ? npg_whole_vectors(to.depth) / to.each : 1;
    i64 step = is_along ? 1 : npg_whole_vectors(to.count);
    for (i64 at = 0; is_along && at < to.count; at++) {
        vi32 sum = {0};
        i64 k = 0;
#ifdef NPG_DOT
        for (; to.each == 4 && k + (i64)sizeof sum <= to.depth; k += sizeof sum) {
            vi32 bytes = load_vi32((const i32 *)(from.data + (from.outer[at] + from.inner[0] + k)));
            vi32 ones = splat_vi32(NPG_ONES);
            sum = type == NPG_INT8 ? npg_add_signed(ones, bytes, sum) : npg_add_unsigned(ones, bytes, sum);
            store_vi32(to.words + at * apart + k / 4, bytes ^ (i32)((u32)to.flip * NPG_ONES));
        }
#endif
        for (; k < to.depth; k += NPG_LANES) {
            i64 lanes = npg_least(to.depth - k, NPG_LANES);
            vi32 values = npg_load_small(from.data, type, from.outer[at] + from.inner[0] + k, NULL, lanes);
            if (to.each == 2) store_vi16((int16_t *)(to.words + at * apart) + k, values);
            else store_vi8((int8_t *)(to.words + at * apart) + k, values ^ to.flip), sum += values;
        }
        to.sums[at] = npg_sum_of_lanes(sum);
    }
    for (i64 at = 0; !is_along && at < to.count; at += NPG_LANES) {
        i64 lanes = npg_least(to.count - at, NPG_LANES);
        const i64 *offsets = npg_step(from.outer + at, lanes) == 1 ? NULL : from.outer + at;
        vi32 sum = {0};
        for (i64 word = 0; word < steps; word++) {
            vu32 packed = {0};
            for (i64 part = 0, k = word * to.each; part < to.each && k < to.depth; part++, k++) {
                i64 first = from.inner[k] + (offsets ? 0 : from.outer[at]);
                vi32 values = npg_load_small(from.data, type, first, offsets, lanes);
                packed |= (vu32)((values ^ to.flip) & ((1 << bits) - 1)) << (u32)(part * bits), sum += values;
            }
            store_vi32(to.words + word * step + at, (vi32)packed);
        }
        store_vi32(to.sums + at, sum);
    }
    for (i64 at = 0; at < to.count; at++) to.tables[at] = at * apart;
    for (i64 word = 0; word < steps; word++) to.tables[to.count + word] = word * step;
    return (npg_matrix){(char *)to.words, to.tables, to.tables + to.count};
}

NPG_OUTLINE npg_matrix npg_in_pairs(npg_matrix from, int type, npg_words to) {
    to.each = 2, to.flip = 0;
    return npg_in_words(from, type, to);
}

NPG_OUTLINE npg_matrix npg_in_fours(npg_matrix from, int type, npg_words to) {
    to.each = 4;
    return npg_in_words(from, type, to);
}

/* Takes memory for an operand's words from `*next`, which it moves on. */
static inline npg_words npg_place_words(uintptr_t *next, i64 count, i64 depth, i64 each) {
    i64 lanes = npg_whole_vectors(count), steps = npg_whole_vectors(depth) / each;
    uintptr_t words = *next, sums = words + 4 * lanes * steps, tables = sums + 4 * lanes;
    *next = (tables + 8 * (count + steps) + 63) / 64 * 64;
    return (npg_words){count, depth, each, 0, (i32 *)words, (i32 *)sums, (i64 *)tables};
}

/* What is added to each byte of the one operand, to give it the sign that an instruction wants. */
static inline i32 npg_bias_for(int type, int other_type, int has_one_sign) {
    return (type == other_type) == has_one_sign ? 0 : type == NPG_INT8 ? 128 : -128;
}

static inline void npg_dots_of_bytes(npg_product p, int a_type, int b_type) {
    void (*dots)(npg_product, i32) = a_type == NPG_INT8 ? npg_dots_bytes : npg_dots_turned_bytes;
    i32 bias = npg_bias_for(b_type, a_type, 0), starts[NPG_MOST_DOT_ROWS];
#ifdef NPG_DOT
    if (npg_has_dot()) {
        dots = a_type == NPG_INT8 ? npg_dots_signed : npg_dots_unsigned;
        bias = npg_bias_for(b_type, a_type, NPG_DOT_HAS_ONE_SIGN);
    }
#endif
    for (i64 row = 0; bias && row < p.rows; row++) {
        vi32 sum = {0};
        for (i64 k = 0, first = p.a.outer[row] + *p.a.inner; k < p.depth; k += NPG_LANES)
            sum += npg_load_small(p.a.data, a_type, first + k, NULL, npg_least(p.depth - k, NPG_LANES));
        starts[row] = -bias * npg_sum_of_lanes(sum), p.start = starts;
    }
    dots(p, (bias & 128) * (u32)NPG_ONES);
}

NPG_OUTLINE int npg_product_i32(npg_frame *frame, const void *a, const void *b, i32 *c, NPG_TABLES,
                                int a_type, int b_type) {
    npg_product given = NPG_GIVEN_PRODUCT;
    if (npg_is_trivial(&given, sizeof *c)) return 1;
    int are_bytes = a_type != NPG_INT16 && b_type != NPG_INT16, as_dots = are_bytes && npg_suits_dots(&given, 4);
    npg_product p = as_dots ? npg_fewer_rows(given) : npg_oriented(given, sizeof *c);
    int types[] = {a_type, b_type}, is_turned = p.a.outer != given.a.outer, each = 2, bias = 0;
    a_type = types[is_turned], b_type = types[!is_turned];
    if (as_dots) return npg_dots_of_bytes(p, a_type, b_type), 1;
    npg_element element = {sizeof *c, sizeof *c, npg_multiply_pairs, npg_pack32, npg_unpack32};
#ifdef NPG_DOT
    if (are_bytes && npg_has_dot()) {
        each = 4, element.multiply = b_type == NPG_INT8 ? npg_multiply_signed : npg_multiply_unsigned;
        bias = npg_bias_for(a_type, b_type, NPG_DOT_HAS_ONE_SIGN);
    }
#endif
    p.depth = (depth - 1) / each + 1;
    npg_blocking cut = npg_blocking_of(&p, sizeof *c);
    uintptr_t bytes = 0;
    npg_place_words(&bytes, p.rows, depth, each), npg_place_words(&bytes, p.columns, depth, each);
    if (!(frame->work = npg_grow(frame, frame->work, bytes + cut.bytes))) return 0;
    uintptr_t next = (uintptr_t)frame->work;
    npg_words left = npg_place_words(&next, p.rows, depth, each);
    npg_words right = npg_place_words(&next, p.columns, depth, each);
    left.flip = bias & 128;
    p.a = (each == 2 ? npg_in_pairs : npg_in_fours)(p.a, a_type, left);
    p.b = (each == 2 ? npg_in_pairs : npg_in_fours)(p.b, b_type, right);
    for (i64 at = 0; bias && at < p.columns; at++) right.sums[at] *= -bias;
    p.start = bias ? right.sums : NULL;
    npg_multiply_blocks(&p, &element, cut, (char *)next);
    return 1;
}
