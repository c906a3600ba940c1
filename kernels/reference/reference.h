/* The plain twin of every kernel: simple loops, libm and sums in double. It shares no formula with the
 * others, so that it can judge them. */
#ifndef DG_KERNELS_REFERENCE_H
#define DG_KERNELS_REFERENCE_H

#define DG_VARIANT reference
#include "kernels/variant.h"

#include <math.h>

static inline double sigmoid(double x) {
    return 1 / (1 + exp(-x));
}

/* The larger of two values, or NaN if either is. */
static inline double larger(double a, double b) {
    return a > b || isnan(a) ? a : b;
}

static inline double dot(const float *a, const float *b, int64_t n) {
    double sum = 0;
    for (int64_t j = 0; j < n; j++) sum += (double)a[j] * b[j];
    return sum;
}

/* Adds to a gradient that may be unwanted. */
static inline void add_to(dg_rows table, int64_t row, int64_t j, double value) {
    if (table) table[row][j] += (float)value;
}

/* Steps the one weight at `index`. */
void dg_reference_step_at(const dg_step *step, int64_t index, double gradient);

#endif
