/* Softmax, its loss, and their gradients. */
#include "kernels/vector/softmax.h"
#include "kernels/vector/elementary.h"

/* Sums are folded into a double this often, so that a large vocabulary loses no accuracy. */
enum { SUM_BLOCK = 64 * LANES };

/* Gradients take probabilities under exp(-60) as 0: they change no weight, and their products are denormal.
 */
#define NEGLIGIBLE_LOG (-60.0f)

static float infinite_peak(const float *x, int64_t n, float peak) {
    for (int64_t j = 0; j < n; j++)
        if (isnan(x[j])) return NAN;
    return peak;
}

/* The largest value. If there is a NaN it is any finite value or NaN, and the sum that follows is NaN. */
INLINE float peak_of(const float *x, int64_t n) {
    vec even = v_splat(-INFINITY), odd = even;
    int64_t at = 0;
    for (; at + LANES + LANES <= n; at += LANES + LANES) {
        even = v_max(even, v_load(x + at));
        odd = v_max(odd, v_load(x + at + LANES));
    }
    EACH_VECTOR(n - at, even = v_max(even, v_get_padded(x + at + j, count, -INFINITY)));
    float peak = v_peak(v_max(even, odd));
    return isinf(peak) ? infinite_peak(x, n, peak) : peak;
}

/* Sums exp(x - peak), and keeps the terms in `terms` if that is set. */
INLINE float exponentiate(float *terms, const float *x, int64_t n, float peak) {
    double total = 0;
    for (int64_t at = 0; at < n; at += SUM_BLOCK) {
        vec sum = v_zero();
        EACH_VECTOR(smaller(n - at, SUM_BLOCK), {
            vec term = v_exp_bounded(v_get_padded(x + at + j, count, -INFINITY) - peak);
            if (terms) v_put(terms + at + j, term, count);
            sum += term;
        });
        total += v_sum(sum);
    }
    return (float)total;
}

float KERNEL(sum_exp)(const float *x, int64_t n, float peak) {
    return exponentiate(NULL, x, n, peak);
}

void KERNEL(softmax_row)(float *y, const float *x, int64_t n) {
    float peak = peak_of(x, n);
    if (peak == -INFINITY) {
        KERNEL(fill)(NULL, &y, 0, 1, n);
        return;
    }
    float sum = exponentiate(y, x, n, peak), scale = 1 / sum;
    vec least = v_splat(2 * FLT_MIN * sum);
    EACH_VECTOR(n, {
        vec term = v_get(y + j, count);
        v_put(y + j, v_select(v_less(term, least), v_zero(), term) * scale, count);
    });
}

static void log_softmax_row(float *y, const float *x, int64_t n) {
    float peak = peak_of(x, n);
    if (peak == -INFINITY) {
        KERNEL(fill)(NULL, &y, -INFINITY, 1, n);
        return;
    }
    float log_sum = logf(KERNEL(sum_exp)(x, n, peak));
    EACH_VECTOR(n, v_put(y + j, v_get(x + j, count) - peak - log_sum, count));
}

void KERNEL(softmax)(dg_call *call, bool log, dg_rows y, dg_rows x, int64_t m, int64_t n) {
    for (int64_t i = 0; i < m; i++) (log ? log_softmax_row : KERNEL(softmax_row))(y[i], x[i], n);
}

INLINE vec probability_for_gradient(vec log_probability) {
    return v_select(v_less(log_probability, v_splat(NEGLIGIBLE_LOG)), v_zero(),
                    v_exp_bounded(log_probability));
}

INLINE void row_gradient(bool log, float *dx, const float *dy, const float *y, int64_t n) {
    const vec masked = v_splat(log ? -INFINITY : 0);
    vec sums = v_zero();
    EACH_VECTOR(n, {
        vec out = v_get(y + j, count), d = v_get(dy + j, count);
        sums += v_select(v_equal(out, masked), v_zero(), log ? d : d * out);
    });
    float sum = v_sum(sums);
    EACH_VECTOR(n, {
        vec out = v_get(y + j, count), d = v_get(dy + j, count);
        vec gradient = log ? d - probability_for_gradient(out) * sum : out * (d - sum);
        v_add_to(dx + j, v_select(v_equal(out, masked), v_zero(), gradient), count);
    });
}

void KERNEL(softmax_gradient)(dg_call *call, bool log, dg_rows dx, dg_rows dy, dg_rows y, int64_t m,
                              int64_t n) {
    for (int64_t i = 0; i < m; i++) {
        if (log)
            row_gradient(true, dx[i], dy[i], y[i], n);
        else
            row_gradient(false, dx[i], dy[i], y[i], n);
    }
}

/* Saves the peak and the log of the sum apart: added together, a large peak would swallow the log. */
void KERNEL(softmax_loss)(dg_call *call, dg_rows y, dg_rows saved, dg_rows x, const int32_t *labels,
                          int64_t m, int64_t n) {
    for (int64_t i = 0; i < m; i++) {
        float peak = peak_of(x[i], n), log_sum = logf(exponentiate(NULL, x[i], n, peak));
        if (labels)
            y[i][0] = peak == -INFINITY ? INFINITY : peak - x[i][labels[i]] + log_sum;
        else
            y[i][0] = isinf(peak) ? peak : peak + log_sum;
        if (!saved) continue;
        saved[i][0] = peak;
        saved[i][1] = log_sum;
    }
}

void KERNEL(softmax_loss_gradient)(dg_call *call, dg_rows dx, dg_rows dy, dg_rows saved, dg_rows x,
                                   const int32_t *labels, int64_t m, int64_t n) {
    for (int64_t i = 0; i < m; i++) {
        float peak = saved[i][0], log_sum = saved[i][1], *to = dx[i], *from = x[i];
        if (peak == -INFINITY || (labels && from[labels[i]] - peak - log_sum == -INFINITY)) continue;
        float weight = dy[i][0];
        EACH_VECTOR(n, v_add_to(to + j,
                                weight * probability_for_gradient(v_get(from + j, count) - peak - log_sum),
                                count));
        if (labels) to[labels[i]] -= weight;
    }
}
