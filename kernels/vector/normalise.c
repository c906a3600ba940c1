/* Layer and RMS normalisation. The variance is taken about the mean, in a second pass, so that a large mean
 * costs no accuracy. Backward finds both again, which is cheaper than keeping them. */
#include "kernels/vector/layer.h"

typedef struct {
    float mean, scale;
} moments;

INLINE moments moments_of(const dg_norm *norm, const float *x) {
    int64_t n = norm->n;
    float mean = 0;
    if (norm->centre) {
        vec sum = v_zero();
        EACH_VECTOR(n, sum += v_get_padded(x + j, count, x[0]) - x[0]);
        mean = x[0] + v_sum(sum) / (float)n;
    }
    vec squares = v_zero();
    EACH_VECTOR(n, {
        vec centred = v_get_padded(x + j, count, mean) - mean;
        squares = v_fma(centred, centred, squares);
    });
    return (moments){mean, 1 / sqrtf(v_sum(squares) / (float)n + norm->epsilon)};
}

INLINE float *row_of(dg_rows table, int64_t i) {
    return table ? table[i] : NULL;
}

INLINE vec with_gain(vec value, const float *gain, int64_t j, int count) {
    return gain ? value * v_get(gain + j, count) : value;
}

void KERNEL(normalise)(dg_call *call, const dg_norm *norm) {
    const dg_norm_rows *rows = &norm->values;
    for (int64_t i = 0, n = norm->n; i < norm->m; i++) {
        const float *x = rows->x[i], *gain = row_of(rows->gain, i), *bias = row_of(rows->bias, i);
        float *y = rows->y[i];
        moments row = moments_of(norm, x);
        EACH_VECTOR(n, {
            vec value = with_gain((v_get(x + j, count) - row.mean) * row.scale, gain, j, count);
            v_put(y + j, bias ? value + v_get(bias + j, count) : value, count);
        });
    }
}

void KERNEL(normalise_gradient)(dg_call *call, const dg_norm *norm, const dg_norm_rows *gradients) {
    for (int64_t i = 0, n = norm->n; i < norm->m; i++) {
        const float *x = norm->values.x[i], *gain = row_of(norm->values.gain, i), *dy = gradients->y[i];
        float *dx = row_of(gradients->x, i), *dgain = row_of(gradients->gain, i),
              *dbias = row_of(gradients->bias, i);
        moments row = moments_of(norm, x);
        vec sum = v_zero(), weighted = v_zero();
        EACH_VECTOR(n, {
            vec unit = (v_get_padded(x + j, count, row.mean) - row.mean) * row.scale,
                d = v_get(dy + j, count);
            if (dgain) v_add_to(dgain + j, d * unit, count);
            d = with_gain(d, gain, j, count);
            sum += d;
            weighted = v_fma(d, unit, weighted);
        });
        if (dbias) EACH_VECTOR(n, v_add_to(dbias + j, v_get(dy + j, count), count));
        if (!dx) continue;
        float along_ones = norm->centre ? v_sum(sum) / (float)n : 0, along_x = v_sum(weighted) / (float)n;
        EACH_VECTOR(n, {
            vec unit = (v_get(x + j, count) - row.mean) * row.scale;
            vec d = with_gain(v_get(dy + j, count), gain, j, count);
            v_add_to(dx + j, (d - along_ones - unit * along_x) * row.scale, count);
        });
    }
}
