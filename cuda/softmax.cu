/* Softmax and its loss. */
#include "cuda/scatter.h"
#include "cuda/softmax.h"

namespace dg {

void softmax(dg_call *call, bool log, dg_rows y_rows, dg_rows x_rows, int64_t m, int64_t n) {
    Job job(call);
    Rows ys = job.rows(y_rows, m), xs = job.rows(x_rows, m);
    each_row(job, m, n, [=] __device__(int64_t i) {
        float *y = ys[i];
        const float *x = xs[i];
        Normaliser z = normaliser_of(x, n);
        DG_EACH_COLUMN(j, n) y[j] = log ? z.log_probability(x[j]) : expf(z.log_probability(x[j]));
    });
}

static __device__ bool is_masked(bool log, float y) {
    return y == (log ? -INFINITY : 0);
}

static __device__ float softmax_term(bool log, float dy, float y, float sum) {
    return is_masked(log, y) ? 0 : log ? dy - expf(y) * sum : y * (dy - sum);
}

/* One launch, unless the destinations overlap; then the rows' sums wait in workspace for a second. */
void softmax_gradient(dg_call *call, bool log, dg_rows dx, dg_rows dy_rows, dg_rows y_rows, int64_t m,
                      int64_t n) {
    Job job(call);
    Rows dys = job.rows(dy_rows, m), ys = job.rows(y_rows, m);
    Destinations to = destinations(job, dx, m, n);
    Rows dxs = to.rows;
    float *sums = to.direct ? nullptr : job.workspace<float>(m);
    each_row(job, m, n, [=] __device__(int64_t i) {
        const float *dy = dys[i], *y = ys[i];
        float sum = 0;
        DG_EACH_COLUMN(j, n) sum += is_masked(log, y[j]) ? 0 : log ? dy[j] : dy[j] * y[j];
        sum = block_reduce(sum, Sum());
        if (!sums)
            DG_EACH_COLUMN(j, n) dxs[i][j] += softmax_term(log, dy[j], y[j], sum);
        else if (threadIdx.x == 0)
            sums[i] = sum;
    });
    if (sums)
        add_terms(job, to, [=] __device__(int64_t i, int64_t j) {
            return softmax_term(log, dys[i][j], ys[i][j], sums[i]);
        });
}

void softmax_loss(dg_call *call, dg_rows y_rows, dg_rows saved_rows, dg_rows x_rows,
                  const int32_t *row_labels, int64_t m, int64_t n) {
    Job job(call);
    Rows y = job.rows(y_rows, m), saved = job.rows(saved_rows, m), x = job.rows(x_rows, m);
    const int32_t *labels = job.array(row_labels, m);
    each_row(job, m, n, [=] __device__(int64_t i) {
        Normaliser z = normaliser_of(x[i], n);
        if (threadIdx.x != 0) return;
        if (labels)
            y[i][0] = 0 - z.log_probability(x[i][labels[i]]);
        else
            y[i][0] = fabsf(z.peak) == INFINITY ? z.peak : z.peak + z.log_sum;
        if (!saved) return;
        saved[i][0] = z.peak;
        saved[i][1] = z.log_sum;
    });
}

void softmax_loss_gradient(dg_call *call, dg_rows dx, dg_rows dy_rows, dg_rows saved_rows, dg_rows x_rows,
                           const int32_t *row_labels, int64_t m, int64_t n) {
    Job job(call);
    Rows dy = job.rows(dy_rows, m), saved = job.rows(saved_rows, m), x = job.rows(x_rows, m);
    const int32_t *labels = job.array(row_labels, m);
    add_terms(job, destinations(job, dx, m, n), [=] __device__(int64_t i, int64_t j) {
        Normaliser z = {saved[i][0], saved[i][1]};
        if (z.peak == -INFINITY || (labels && z.log_probability(x[i][labels[i]]) == -INFINITY)) return 0.0F;
        return dy[i][0] * (expf(z.log_probability(x[i][j])) - (labels && j == labels[i] ? 1.0F : 0.0F));
    });
}

} // namespace dg
