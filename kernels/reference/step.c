/* Optimiser steps. */
#include "kernels/reference/reference.h"

/* state[slot] = decay state[slot] + addend. */
static double decay_and_add(const dg_step *step, int slot, int64_t index, double decay, double addend) {
    float *state = &step->state[slot][index];
    *state = (float)(decay * *state + addend);
    return *state;
}

static double mean_square(const dg_step *step, int slot, int64_t index, double x) {
    return decay_and_add(step, slot, index, step->beta2, (1.0 - step->beta2) * x * x);
}

/* With an epsilon of 0, a weight that has had no gradient would get 0 / 0. */
static double quotient(double a, double b) {
    return a == 0 ? 0 : a / b;
}

static double change(const dg_step *step, int64_t index, double g) {
    switch (step->rule) {
    case DG_RULE_SGD: return -step->rate * g;
    case DG_RULE_MOMENTUM: return decay_and_add(step, 0, index, step->beta1, -step->rate * g);
    case DG_RULE_ADAGRAD:
        return -step->rate * quotient(g, sqrt(decay_and_add(step, 0, index, 1, g * g) + step->epsilon));
    case DG_RULE_RMSPROP:
        return -step->rate * quotient(g, sqrt(mean_square(step, 0, index, g) + step->epsilon));
    case DG_RULE_ADADELTA: {
        double d = quotient(g * sqrt((double)step->state[1][index] + step->epsilon),
                            sqrt(mean_square(step, 0, index, g) + step->epsilon));
        mean_square(step, 1, index, d);
        return -step->rate * d;
    }
    case DG_RULE_ADAM:
    case DG_RULE_AMSGRAD: {
        double mean = decay_and_add(step, 0, index, step->beta1, (1.0 - step->beta1) * g);
        double square = mean_square(step, 1, index, g);
        if (step->rule == DG_RULE_AMSGRAD)
            square = step->state[2][index] =
                step->state[2][index] > square ? step->state[2][index] : (float)square;
        return -step->rate * quotient(mean, sqrt(square) + step->epsilon);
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
