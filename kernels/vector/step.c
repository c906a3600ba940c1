/* Optimiser steps, and the norm that clipping needs. */
#include "kernels/vector/step.h"
#include "kernels/vector/flush.h"

#include <float.h>

enum { DENSE_LEAD = 512 /* floats */, SPARSE_LEAD = 2 /* rows */ };

/* A step's scalars, in every lane. */
typedef struct {
    vec scale, descent, beta1, beta2, rest1, rest2, epsilon, keep;
} coefficients;

INLINE int slots_of(dg_rule rule) {
    return rule == DG_RULE_SGD ? 0 : rule == DG_RULE_MOMENTUM ? 1 : 2;
}

/* state = decay state + addend */
INLINE vec decay_and_add(float *state, vec decay, vec addend, int count) {
    vec value = v_fma(decay, v_get(state, count), addend);
    v_put(state, value, count);
    return value;
}

INLINE vec stepped(dg_rule rule, const coefficients *c, vec w, vec g, float *const *state, int64_t at,
                   int count) {
    switch (rule) {
    case DG_RULE_SGD: return v_fma(c->descent, g, w);
    case DG_RULE_MOMENTUM: return w + decay_and_add(state[0] + at, c->beta1, c->descent * g, count);
    case DG_RULE_ADAM: {
        vec mean = decay_and_add(state[0] + at, c->beta1, c->rest1 * g, count);
        vec square = decay_and_add(state[1] + at, c->beta2, c->rest2 * g * g, count);
        return v_fma(c->descent, mean / (v_sqrt(square) + c->epsilon), w);
    }
    }
    return w;
}

INLINE void span_by(dg_rule rule, const dg_step *step, int64_t first, float *gradient, int64_t n,
                    int64_t next) {
    /* An epsilon of 0 would make 0 / 0 of a weight that has had no gradient, and of a packed matrix's
     * padding. */
    const coefficients c = {v_splat(step->gradient_scale),
                            v_splat(-step->rate),
                            v_splat(step->beta1),
                            v_splat(step->beta2),
                            v_splat(1 - step->beta1),
                            v_splat(1 - step->beta2),
                            v_splat(step->epsilon + FLT_MIN),
                            v_splat(step->keep)};
    float *weights = step->weights + first, *state[DG_RULE_SLOTS];
    UNROLL for (int slot = 0; slot < slots_of(rule); slot++) state[slot] = step->state[slot] + first;
    uintptr_t lead = (uintptr_t)(next - first) * sizeof(float);
    EACH_VECTOR(n, {
        prefetch((uintptr_t)(weights + j) + lead);
        UNROLL for (int slot = 0; slot < slots_of(rule); slot++)
            prefetch((uintptr_t)(state[slot] + j) + lead);
        vec g = v_get(gradient + j, count) * c.scale;
        v_put(weights + j, stepped(rule, &c, v_get(weights + j, count), g, state, j, count) * c.keep, count);
        v_put(gradient + j, v_zero(), count);
    });
}

void KERNEL(step_span)(const dg_step *step, int64_t first, float *gradient, int64_t n, int64_t next) {
    switch (step->rule) {
    case DG_RULE_SGD: span_by(DG_RULE_SGD, step, first, gradient, n, next); break;
    case DG_RULE_MOMENTUM: span_by(DG_RULE_MOMENTUM, step, first, gradient, n, next); break;
    case DG_RULE_ADAM: span_by(DG_RULE_ADAM, step, first, gradient, n, next); break;
    }
}

static void step_listed_rows(const dg_step *step, float *gradient, const int32_t *rows, int64_t m,
                             int64_t n) {
    for (int64_t i = 0; i < m; i++) {
        int64_t first = rows[i] * n, next = rows[smaller(i + SPARSE_LEAD, m - 1)] * n;
        for (int64_t j = 0; j < smaller(n, DENSE_LEAD); j += LINE_FLOATS)
            prefetch((uintptr_t)(gradient + next + j));
        KERNEL(step_span)(step, first, gradient + first, n, next);
    }
}

void KERNEL(step)(dg_call *call, const dg_step *step, float *gradient, const int32_t *rows, int64_t m,
                  int64_t n) {
    float_mode mode = flush_begin();
    if (rows)
        step_listed_rows(step, gradient, rows, m, n);
    else
        KERNEL(step_span)(step, 0, gradient, m * n, DENSE_LEAD);
    flush_end(mode);
}

/* In double, where no square overflows or underflows. The compiler vectorises the fixed inner loop. */
void KERNEL(sum_squares)(dg_call *call, double *total, dg_rows x, int64_t m, int64_t n) {
    enum { SUMS = 4 * LANES };
    double sums[SUMS] = {0}, rest = 0;
    for (int64_t i = 0; i < m; i++) {
        const float *row = x[i];
        int64_t j = 0;
        for (; j + SUMS <= n; j += SUMS)
            UNROLL for (int s = 0; s < SUMS; s++) sums[s] += (double)row[j + s] * row[j + s];
        for (; j < n; j++) rest += (double)row[j] * row[j];
    }
    for (int s = 0; s < SUMS; s++) rest += sums[s];
    *total += rest;
}
