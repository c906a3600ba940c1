/* Softmax, its loss, and top-k. */
#include "kernels/reference/reference.h"

/* logsumexp = peak + log_sum. */
typedef struct {
    double peak, log_sum;
} normaliser;

static normaliser normaliser_of(const float *x, int64_t n) {
    double peak = -INFINITY, sum = 0;
    for (int64_t j = 0; j < n; j++) peak = larger(peak, x[j]);
    for (int64_t j = 0; j < n; j++) sum += exp(x[j] - peak);
    return (normaliser){peak, log(sum)};
}

static double log_probability(normaliser z, double x) {
    return z.peak == -INFINITY ? -INFINITY : x - z.peak - z.log_sum;
}

void dg_reference_softmax(dg_call *call, bool log, dg_rows y, dg_rows x, int64_t m, int64_t n) {
    for (int64_t i = 0; i < m; i++) {
        normaliser z = normaliser_of(x[i], n);
        for (int64_t j = 0; j < n; j++) {
            double value = log_probability(z, x[i][j]);
            y[i][j] = (float)(log ? value : exp(value));
        }
    }
}

void dg_reference_softmax_gradient(dg_call *call, bool log, dg_rows dx, dg_rows dy, dg_rows y, int64_t m,
                                   int64_t n) {
    float masked = log ? -INFINITY : 0;
    for (int64_t i = 0; i < m; i++) {
        double sum = 0;
        for (int64_t j = 0; j < n; j++)
            if (y[i][j] != masked) sum += log ? dy[i][j] : (double)dy[i][j] * y[i][j];
        for (int64_t j = 0; j < n; j++) {
            double out = y[i][j];
            if (out != masked) dx[i][j] += (float)(log ? dy[i][j] - exp(out) * sum : out * (dy[i][j] - sum));
        }
    }
}

void dg_reference_softmax_loss(dg_call *call, dg_rows y, dg_rows saved, dg_rows x, const int32_t *labels,
                               int64_t m, int64_t n) {
    for (int64_t i = 0; i < m; i++) {
        normaliser z = normaliser_of(x[i], n);
        if (labels)
            y[i][0] = (float)(0 - log_probability(z, x[i][labels[i]]));
        else
            y[i][0] = (float)(isinf(z.peak) ? z.peak : z.peak + z.log_sum);
        if (!saved) continue;
        saved[i][0] = (float)z.peak;
        saved[i][1] = (float)z.log_sum;
    }
}

void dg_reference_softmax_loss_gradient(dg_call *call, dg_rows dx, dg_rows dy, dg_rows saved, dg_rows x,
                                        const int32_t *labels, int64_t m, int64_t n) {
    for (int64_t i = 0; i < m; i++) {
        normaliser z = {saved[i][0], saved[i][1]};
        if (z.peak == -INFINITY || (labels && log_probability(z, x[i][labels[i]]) == -INFINITY)) continue;
        for (int64_t j = 0; j < n; j++)
            dx[i][j] += (float)(dy[i][0] * (exp(log_probability(z, x[i][j])) - (labels && j == labels[i])));
    }
}

static bool ranks_before(const float *x, int64_t a, int64_t b) {
    return x[a] > x[b] || (x[a] == x[b] && a < b);
}

/* The entry that ranks next after `last`, or first if that is -1. */
static int64_t next_in_rank(const float *x, int64_t n, int64_t last) {
    int64_t best = -1;
    for (int64_t j = 0; j < n; j++)
        if ((last < 0 || ranks_before(x, last, j)) && (best < 0 || ranks_before(x, j, best))) best = j;
    return best;
}

void dg_reference_top_k(dg_call *call, bool normalise, float *values, int32_t *indices, int64_t k, dg_rows x,
                        int64_t m, int64_t n) {
    for (int64_t i = 0; i < m; i++) {
        normaliser z = normaliser_of(x[i], n);
        bool undefined = isnan(z.peak) || (normalise && z.peak == INFINITY);
        for (int64_t rank = 0, j = -1; rank < k; rank++) {
            j = undefined ? rank : next_in_rank(x[i], n, j);
            indices[i * k + rank] = (int32_t)j;
            values[i * k + rank] = undefined ? NAN : normalise ? (float)log_probability(z, x[i][j]) : x[i][j];
        }
    }
}
