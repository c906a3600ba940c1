/* Layer and RMS normalisation. */
#include "kernels/reference/reference.h"

typedef struct {
    double mean, deviation;
} moments;

static moments moments_of(const dg_norm *norm, const float *x) {
    double sum = 0, squares = 0, n = (double)norm->n;
    for (int64_t j = 0; norm->centre && j < norm->n; j++) sum += x[j];
    for (int64_t j = 0; j < norm->n; j++) squares += (x[j] - sum / n) * (x[j] - sum / n);
    return (moments){sum / n, sqrt(squares / n + norm->epsilon)};
}

static double gain_at(const dg_norm *norm, int64_t i, int64_t j) {
    return norm->values.gain ? norm->values.gain[i][j] : 1;
}

void dg_reference_normalise(dg_call *call, const dg_norm *norm) {
    const dg_norm_rows *rows = &norm->values;
    for (int64_t i = 0; i < norm->m; i++) {
        moments row = moments_of(norm, rows->x[i]);
        for (int64_t j = 0; j < norm->n; j++)
            rows->y[i][j] = (float)(gain_at(norm, i, j) * (rows->x[i][j] - row.mean) / row.deviation +
                                    (rows->bias ? rows->bias[i][j] : 0));
    }
}

void dg_reference_normalise_gradient(dg_call *call, const dg_norm *norm, const dg_norm_rows *gradients) {
    for (int64_t i = 0; i < norm->m; i++) {
        const float *x = norm->values.x[i], *dy = gradients->y[i];
        moments row = moments_of(norm, x);
        double along_ones = 0, along_x = 0;
        for (int64_t j = 0; j < norm->n; j++) {
            double share = gain_at(norm, i, j) * dy[j] / (double)norm->n;
            along_ones += norm->centre ? share : 0;
            along_x += share * (x[j] - row.mean) / row.deviation;
        }
        for (int64_t j = 0; j < norm->n; j++) {
            double unit = (x[j] - row.mean) / row.deviation;
            add_to(gradients->x, i, j,
                   (gain_at(norm, i, j) * dy[j] - along_ones - unit * along_x) / row.deviation);
            add_to(gradients->gain, i, j, dy[j] * unit);
            add_to(gradients->bias, i, j, dy[j]);
        }
    }
}
