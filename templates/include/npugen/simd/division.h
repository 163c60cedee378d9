/* `/` by a known reciprocal, and `//` and `%` as NumPy has them: they floor, and never trap. */

/* div_by(x, d, 1 / d) has the bits of x / d. */
NPG_INLINE f32 div_by_f32(f32 x, f32 d, f32 r) { return x / d; }

#if NPG_LANES == 16
/* The product x * r is corrected by its remainder, as in Markstein's method. That is exact unless
   something overflows or underflows. Scaling by 2**48 keeps the remainder from underflowing, and
   the scale's sign gives a zero quotient its sign. All other trouble leaves a result that is NaN,
   infinite or subnormal. Only the four steps on `x` stay inside a loop. */
NPG_INLINE vf32 div_by_vf32(vf32 x, vf32 d, vf32 r) {
    enum { NAN_INFINITE_OR_SUBNORMAL = 0xb9 };
    /* AMD's cores divide sooner than they take these steps. */
    if (__builtin_cpu_is("amd")) return x / d;
    vf32 scale = copysign_vf32(splat_vf32(0x1p48f), d), size = abs_vf32(d);
    vf32 back = select_vf32(lt_vf32(size, splat_vf32(0x1p77f)), abs_vf32(r) * 0x1p-48f, splat_vf32(NAN));
    vf32 rough = x * r, excess = _mm512_fmsub_ps(rough, size * 0x1p48f, x * scale);
    vf32 quotient = _mm512_fnmadd_ps(excess, back, rough);
    return NPG_LIKELY(!_mm512_fpclass_ps_mask(quotient, NAN_INFINITE_OR_SUBNORMAL)) ? quotient : x / d;
}
#else
NPG_INLINE vf32 div_by_vf32(vf32 x, vf32 d, vf32 r) { return x / d; }
#endif

/* Integers. A zero divisor gives 0. */

/* A C compiler does not see that flooring by a power of two is a shift. */
#define NPG_IS_SHIFT(b) (__builtin_constant_p(b) && b > 0 && (b & (b - 1)) == 0)
#define NPG_SIGNED_FLOORDIV                         \
    (NPG_IS_SHIFT(b) ? a >> __builtin_ctzll((u64)b) \
     : b == 0        ? 0                            \
     : b == -1       ? -a                           \
                     : a / b - (a % b != 0 && (a ^ b) < 0))
NPG_BINARY(floordiv, i32, NPG_SIGNED_FLOORDIV)
NPG_BINARY(floordiv, i64, NPG_SIGNED_FLOORDIV)
NPG_BINARY(floordiv, u32, b == 0 ? 0 : a / b)
NPG_BINARY(floordiv, u64, b == 0 ? 0 : a / b)

/* Below 2**51, a quotient that is not whole is too far from whole to round there. */
NPG_INLINE vi64 npg_floor_of_ratio(vf64 a, vf64 b) {
    return npg_wholes_to_integers(floor_vf64(div_vf64(a, b)));
}

#define NPG_FLOORDIV_32(T)                                                                  \
    NPG_INLINE T floordiv_##T(T a, T b) {                                                   \
        T quotient = T##_from_vi64(npg_floor_of_ratio(vf64_from_##T(a), vf64_from_##T(b))); \
        return select_##T(eq_##T(b, splat_##T(0)), b, quotient);                            \
    }
NPG_FLOORDIV_32(vi32)
NPG_FLOORDIV_32(vu32)

#define NPG_FLOORDIV_64(T)                                                                         \
    NPG_BY_LANE(npg_floordiv_large_v##T, T, floordiv_##T)                                          \
    NPG_INLINE v##T floordiv_v##T(v##T a, v##T b) {                                                \
        vu64 size = vu64_from_v##T(bitor_v##T(abs_v##T(a), abs_v##T(b)));                          \
        if (!NPG_LIKELY(all_vbool(lt_vu64(size, splat_vu64(UINT64_C(1) << 50)))))                  \
            return npg_floordiv_large_v##T(a, b);                                                  \
        vf64 top = {npg_whole_from_integer((hi64)a.low), npg_whole_from_integer((hi64)a.high)};    \
        vf64 bottom = {npg_whole_from_integer((hi64)b.low), npg_whole_from_integer((hi64)b.high)}; \
        v##T quotient = v##T##_from_vi64(npg_floor_of_ratio(top, bottom));                         \
        return select_v##T(eq_v##T(b, splat_v##T(0)), b, quotient);                                \
    }
NPG_FLOORDIV_64(i64)
NPG_FLOORDIV_64(u64)

#define NPG_INTEGER_MOD(T)                                                                         \
    NPG_INLINE T mod_##T(T a, T b) {                                                               \
        return select_##T(eq_##T(b, splat_##T(0)), b, sub_##T(a, mul_##T(floordiv_##T(a, b), b))); \
    }
NPG_INTEGER_MOD(i32) NPG_INTEGER_MOD(vi32)
NPG_INTEGER_MOD(u32) NPG_INTEGER_MOD(vu32)
NPG_INTEGER_MOD(i64) NPG_INTEGER_MOD(vi64)
NPG_INTEGER_MOD(u64) NPG_INTEGER_MOD(vu64)

/* For a dividend up to 2**21 in size, and a divisor up to 2**16. Half a step keeps the ratio clear
   of the whole numbers, by more than its roundings move it. */
NPG_INLINE vi32 floordiv_small_vi32(vi32 a, vi32 b) {
    vbool is_zero = eq_vi32(b, splat_vi32(0));
    vf32 step = 1 / vf32_from_vi32(select_vi32(is_zero, splat_vi32(1), b));
    vf32 less_a_half = muladd_vf32(vf32_from_vi32(a), step, 0.5f * abs_vf32(step) - 0.5f);
    return select_vi32(is_zero, b, npg_nearest(less_a_half));
}
NPG_INLINE vi32 mod_small_vi32(vi32 a, vi32 b) {
    return select_vi32(eq_vi32(b, splat_vi32(0)), b, a - floordiv_small_vi32(a, b) * b);
}
NPG_BINARY(floordiv_small, i32, floordiv_i32(a, b))
NPG_BINARY(mod_small, i32, mod_i32(a, b))

/* Floats. Both start from C's remainder, which is exact and has the sign of `a`. */

NPG_BINARY(npg_fmod, f32, fmodf(a, b))
NPG_BINARY(npg_fmod, f64, fmod(a, b))
NPG_BY_LANE(npg_fmod_vf64, f64, fmod)
NPG_BY_LANE(npg_fmod_large_vf32, f32, fmodf)

/* While the quotient is below 2**28, f64 holds every step exactly. */
NPG_INLINE vf32 npg_fmod_vf32(vf32 a, vf32 b) {
    vbool modest = lt_vf32(abs_vf32(a) * 0x1p-27f, abs_vf32(b));
    if (!NPG_LIKELY(all_vbool(and_vbool(modest, lt_vf32(abs_vf32(b), splat_vf32(INFINITY))))))
        return npg_fmod_large_vf32(a, b);
    vf64 top = vf64_from_vf32(abs_vf32(a)), bottom = vf64_from_vf32(abs_vf32(b));
    vf64 rest = sub_vf64(top, mul_vf64(floor_vf64(div_vf64(top, bottom)), bottom));
    return copysign_vf32(vf32_from_vf64(rest), a);
}

#define NPG_FLOAT_DIVISION(T, M, Mask)                                                            \
    NPG_INLINE Mask npg_wrong_side_##T(T rest, T b) {                                             \
        T zero = splat_##T(0);                                                                    \
        return and_##M(ne_##T(rest, zero), xor_##M(lt_##T(rest, zero), lt_##T(b, zero)));         \
    }                                                                                             \
    NPG_OUTLINE T mod_##T(T a, T b) {                                                             \
        T rest = npg_fmod_##T(a, b);                                                              \
        return select_##T(npg_wrong_side_##T(rest, b), add_##T(rest, b),                          \
                          copysign_##T(rest, b));                                             \
    }                                                                                             \
    NPG_OUTLINE T floordiv_##T(T a, T b) {                                                        \
        T zero = splat_##T(0), one = splat_##T(1), ratio = div_##T(a, b);                         \
        T rest = npg_fmod_##T(a, b), near = div_##T(sub_##T(a, rest), b);                         \
        near = select_##T(npg_wrong_side_##T(rest, b), sub_##T(near, one), near);                 \
        T whole = floor_##T(near);                                                                \
        whole =                                                                                   \
            select_##T(gt_##T(sub_##T(near, whole), splat_##T(0.5)), add_##T(whole, one), whole); \
        whole = select_##T(eq_##T(near, zero), copysign_##T(zero, ratio), whole);             \
        return select_##T(eq_##T(b, zero), ratio, whole);                                         \
    }
NPG_FLOAT_DIVISION(f32, bool, int)
NPG_FLOAT_DIVISION(f64, bool, int)
NPG_FLOAT_DIVISION(vf32, vbool, vbool)
NPG_FLOAT_DIVISION(vf64, vbool, vbool)
