/* The largest or smallest along an axis. The smallest is the largest of the values times -1. */
#include "kernels/vector/layer.h"

/* `count` lines side by side. Positions ride in float lanes, which only ever move their bits. */
INLINE void across_lines(dg_lines lines, float sign, float *y, float *positions, const float *x, int count) {
    vec best = sign * v_get(x, count), position = v_zero();
    for (int32_t j = 1; j < lines.extent; j++) {
        vec value = sign * v_get(x + j * lines.inner, count);
        v_mask open = v_equal(best, best), beaten = v_at_most(value, best);
        position = v_select(open, v_select(beaten, position, (vec)((ivec){0} + j)), position);
        best = v_select(open, v_select(beaten, best, value), best);
    }
    v_put(y, sign * best, count);
    v_put(positions, position, count);
}

static int32_t along_line(const float *x, int64_t n, float sign) {
    vec peaks = v_splat(-INFINITY);
    EACH_VECTOR(n, {
        vec value = sign * v_get_padded(x + j, count, x[0]);
        unsigned ordered = v_bits(v_equal(value, value));
        if (ordered != (1U << LANES) - 1) return (int32_t)j + __builtin_ctz(~ordered);
        peaks = v_max(peaks, value);
    });
    vec peak = v_splat(sign * v_peak(peaks));
    EACH_VECTOR(n, {
        unsigned found = v_bits(v_equal(v_get(x + j, count), peak));
        if (found) return (int32_t)j + __builtin_ctz(found);
    });
    return 0;
}

void KERNEL(extreme)(dg_call *call, dg_lines lines, bool smallest, dg_rows y, dg_rows positions, dg_rows x,
                     int64_t m) {
    float sign = smallest ? -1 : 1;
    for (int64_t i = 0; i < m; i++) {
        if (lines.inner > 1) {
            EACH_VECTOR(lines.inner, across_lines(lines, sign, y[i] + j, positions[i] + j, x[i] + j, count));
            continue;
        }
        int32_t position = along_line(x[i], lines.extent, sign);
        *y[i] = x[i][position];
        *(int32_t *)positions[i] = position;
    }
}
