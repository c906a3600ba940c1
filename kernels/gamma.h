/* The logarithm of the gamma function and its derivative, for every back end. CUDA defines DG_SHARED before
 * including this. */
#ifndef DG_KERNELS_GAMMA_H
#define DG_KERNELS_GAMMA_H

#include <math.h>

#ifndef DG_SHARED
#define DG_SHARED static inline
#endif

DG_SHARED float dg_log_gamma(float x) {
#ifdef __CUDACC__
    return lgammaf(x);
#else
    int sign = 0; /* lgammaf would write it to a global. */
    return lgammaf_r(x, &sign);
#endif
}

/* Reflects to the positive side, steps up to 6, and takes the asymptotic series from there. */
DG_SHARED float dg_digamma(float value) {
    const double pi = 3.141592653589793;
    double x = value, sum = 0;
    if (x <= 0) {
        sum = -pi / tan(pi * (x - floor(x)));
        x = 1 - x;
    }
    while (x < 6) sum -= 1 / x++;
    double r = 1 / (x * x);
    return (float)(sum + log(x) - 0.5 / x - r * (1.0 / 12 - r * (1.0 / 120 - r / 252)));
}

#endif
