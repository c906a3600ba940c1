/* exp, tanh, sigmoid and log on vectors, each within a relative error of 4e-7. The polynomials are minimax
 * fits, evaluated in pairs of terms, since a recurrence waits on their latency. */
#ifndef DG_KERNELS_VECTOR_ELEMENTARY_H
#define DG_KERNELS_VECTOR_ELEMENTARY_H

#include "kernels/vector/layer.h"

#include <float.h>

#define LOG2_E 1.44269504f
/* ln 2 in two parts; the first is short, so its multiples are exact. */
#define LN2_HIGH 0.693359375f
#define LN2_LOW (-2.12194440e-4f)
/* Adding this rounds to an integer, and leaves it in the low bits. */
#define ROUNDER 12582912.0f

INLINE vec v_line(vec x, float slope, float intercept) {
    return v_fma(x, v_splat(slope), v_splat(intercept));
}

/* The power of two whose exponent field is in the low bits of `rounded`. */
INLINE vec v_power_of_two(vec rounded) {
    return (vec)((uvec)rounded << 23);
}

/* For x up to 89. With x = n ln 2 + r, this is 2 exp(r) times 2^(n - 1): that factor stays finite for the
 * largest results, and is exactly 0 for those under 2e-38, so none is denormal. */
INLINE vec v_exp_bounded(vec x) {
    x = v_max(v_splat(-87.3f), x);
    vec rounded = v_line(x, LOG2_E, ROUNDER + 126), n = rounded - (ROUNDER + 126);
    vec r = v_fma(n, v_splat(-LN2_LOW), v_fma(n, v_splat(-LN2_HIGH), x)), r2 = r * r;
    vec high = v_fma(v_line(r, 0.0165805854f, 0.0837962404f), r2, v_line(r, 0.333352745f, 0.999982953f));
    return v_fma(high, r2, v_line(r, 1.9999994f, 2)) * v_power_of_two(rounded);
}

INLINE vec v_exp(vec x) {
    return v_exp_bounded(v_min(v_splat(89), x));
}

INLINE vec v_sigmoid(vec x) {
    /* Past 87 the quotient would be denormal. */
    vec far = v_select(v_less(x, v_splat(-87)), v_splat(89), -x);
    return 1.0f / (1.0f + v_exp_bounded(far));
}

/* expm1(2x) / (expm1(2x) + 2), both halved. It keeps its relative accuracy near 0, and never leaves [-1, 1].
 */
INLINE vec v_tanh(vec x) {
    x = v_max(v_splat(-10), v_min(v_splat(10), x));
    vec rounded = v_line(x, 2 * LOG2_E, ROUNDER + 127), n = rounded - (ROUNDER + 127);
    vec r = v_fma(n, v_splat(-0.346573590f), x), r2 = r * r;
    vec low = v_fma(v_line(r, 0.666661739f, 0.99999994f), r2, r);
    vec high = v_fma(r2, v_splat(0.0444240831f), v_line(r, 0.133864656f, 0.333337605f));
    vec half_expm1 = v_fma(high, r2 * r2, low), scale = v_power_of_two(rounded);
    return v_fma(scale, half_expm1, v_line(scale, 0.5f, -0.5f)) /
           v_fma(scale, half_expm1, v_line(scale, 0.5f, 0.5f));
}

/* With x = 2^n f and f near 1, log f = 2 atanh((f - 1) / (f + 1)). */
INLINE vec v_log(vec x) {
    const uint32_t root_half = 0x3f3504f3, fraction_bits = 0x007fffff;
    v_mask denormal = v_less(x, v_splat(FLT_MIN));
    uvec bits = (uvec)v_select(denormal, x * 0x1p23f, x) - root_half;
    vec n = __builtin_convertvector((ivec)bits >> 23, vec) - v_select(denormal, v_splat(23), v_zero());
    vec f = (vec)((bits & fraction_bits) + root_half), s = (f - 1.0f) / (f + 1.0f), s2 = s * s;
    vec series = v_fma(v_line(s2, 0.29871431f, 0.399775565f), s2, v_splat(0.666667759f));
    vec y = v_fma(n, v_splat(LN2_HIGH), v_fma(series, s * s2, v_fma(n, v_splat(LN2_LOW), s + s)));
    y = v_select(v_less(x, v_splat(INFINITY)), y, x);
    return v_select(v_at_most(x, v_zero()), v_select(v_less(x, v_zero()), v_splat(NAN), v_splat(-INFINITY)),
                    y);
}

#endif
