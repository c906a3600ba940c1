/* Sums of products of 16-bit pairs, a pair to a lane, for each instruction set:
 *   PAIRS_TARGET           marks the functions that use these
 *   pairs_widen(from)      LANES pairs of int8
 *   pairs_dot(sums, a, b)  adds each lane's two products to it */
#ifndef DG_KERNELS_VECTOR_PAIRS_H
#define DG_KERNELS_VECTOR_PAIRS_H

#include "kernels/vector/layer.h"

#if defined(DG_LAYER_avx512) && !defined(DG_AVX512_EMULATED)
#define PAIRS_TARGET __attribute__((target("avx512bw,avx512vnni")))
#define PAIRS_SUPPORTED() (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vnni"))
#else
#define PAIRS_TARGET
#endif

#if defined(DG_LAYER_avx512)

PAIRS_TARGET INLINE ivec pairs_widen(const int8_t *from) {
    return (ivec)_mm512_cvtepi8_epi16(_mm256_loadu_si256((const void *)from));
}

PAIRS_TARGET INLINE ivec pairs_dot(ivec sums, ivec a, ivec b) {
    return (ivec)_mm512_dpwssd_epi32((__m512i)sums, (__m512i)a, (__m512i)b);
}

#elif defined(DG_LAYER_avx2)

INLINE ivec pairs_widen(const int8_t *from) {
    return (ivec)_mm256_cvtepi8_epi16(_mm_loadu_si128((const void *)from));
}

/* Left to itself the compiler puts the additions off, and spills a full tile's sums. */
INLINE ivec pairs_dot(ivec sums, ivec a, ivec b) {
    ivec products;
    __asm__ volatile("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"
                     : "+x"(sums), "=&x"(products)
                     : "x"(a), "x"(b));
    return sums;
}

#elif defined(DG_LAYER_neon)

INLINE ivec pairs_widen(const int8_t *from) {
    return (ivec)vmovl_s8(vld1_s8(from));
}

INLINE ivec pairs_dot(ivec sums, ivec a, ivec b) {
    int16x8_t x = (int16x8_t)a, y = (int16x8_t)b;
    return sums + (ivec)vpaddq_s32(vmull_s16(vget_low_s16(x), vget_low_s16(y)), vmull_high_s16(x, y));
}

#else

typedef int8_t narrow_pairs __attribute__((vector_size(2 * LANES), aligned(1), may_alias));
typedef int16_t wide_pairs __attribute__((vector_size(sizeof(vec))));

INLINE ivec pairs_widen(const int8_t *from) {
    return (ivec) __builtin_convertvector(*(const narrow_pairs *)from, wide_pairs);
}

INLINE ivec pairs_dot(ivec sums, ivec a, ivec b) {
    ivec a_low = (ivec)((uvec)a << 16) >> 16, b_low = (ivec)((uvec)b << 16) >> 16;
    return sums + a_low * b_low + (a >> 16) * (b >> 16);
}

#endif

#endif
