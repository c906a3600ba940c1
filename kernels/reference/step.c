/* Optimiser steps. */
#include "kernels/reference/reference.h"

/* state[slot] = decay state[slot] + addend. */
static double decay_and_add(const dg_step *step, int slot, int64_t index, double decay, double addend) {
    float *state = &step->state[slot][index];
    *state = (float)(decay * *state + addend);
    return *state;
}

static double change(const dg_step *step, int64_t index, double g) {
    switch (step->rule) {
    case DG_RULE_SGD: return -step->rate * g;
    case DG_RULE_MOMENTUM: return decay_and_add(step, 0, index, step->beta1, -step->rate * g);
    case DG_RULE_ADAM: {
        double mean = decay_and_add(step, 0, index, step->beta1, (1.0 - step->beta1) * g);
        double square = decay_and_add(step, 1, index, step->beta2, (1.0 - step->beta2) * g * g);
        return mean == 0 ? 0 : -step->rate * mean / (sqrt(square) + step->epsilon);
    }
    }
    return NAN;
}

void dg_reference_step_at(const dg_step *step, int64_t index, double gradient) {
    float *weight = &step->weights[index];
    *weight = (float)((*weight + change(step, index, gradient * step->gradient_scale)) * step->keep);
}

void dg_reference_step(dg_call *call, const dg_step *step, float *gradient, const int32_t *rows, int64_t m,
                       int64_t n) {
    for (int64_t i = 0; i < m; i++)
        for (int64_t j = 0; j < n; j++) {
            int64_t index = (rows ? rows[i] : i) * n + j;
            dg_reference_step_at(step, index, gradient[index]);
            gradient[index] = 0;
        }
}

void dg_reference_sum_squares(dg_call *call, double *total, dg_rows x, int64_t m, int64_t n) {
    for (int64_t i = 0; i < m; i++) *total += dot(x[i], x[i], n);
}
