/* The vocabulary that kernels are written in, the same on every instruction set.

   Values are f32 f64 i32 i64 u32 u64 and bool (an int, 0 or 1). With a `v` in front, each is a
   vector of NPG_LANES such values. An operation is named for its type, as in exp_f32 and exp_vf32,
   and the two forms give the same bits, but for the payload of a NaN: a kernel may compute an
   element either way. Names that start with npg_ are private to these headers.

   Compile with -ffp-contract=off -fwrapv -fno-strict-aliasing. */
#ifndef NPUGEN_SIMD_H
#define NPUGEN_SIMD_H

#if defined(__AVX512F__) && defined(__AVX512BW__) && defined(__AVX512DQ__) && defined(__AVX512VL__)
#include "simd/avx512.h"
#elif defined(__AVX2__) && defined(__FMA__) && defined(__F16C__)
#include "simd/avx2.h"
#else
#include "simd/portable.h"
#endif

/* Each of these builds on those above it. */
#include "simd/lanes.h"
#include "simd/arithmetic.h"
#include "simd/casts.h"
#include "simd/division.h"
#include "simd/memory.h"
#include "simd/packs.h"
#include "simd/narrow.h"
#include "simd/transpose.h"
#include "simd/math_f64.h"
#include "simd/math_f32.h"
#include "simd/math_derived.h"
#include "simd/bits.h"

#endif
