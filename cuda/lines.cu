/* Extremes along an axis, and the serial kernels: mostly a thread to a line. */
#include "cuda/scalar.h"
#include "cuda/scatter.h"

#define DG_TEAM_SYNC __syncthreads
#include "kernels/serial.h"

namespace dg {

static __device__ int32_t *as_positions(float *row) {
    return reinterpret_cast<int32_t *>(row);
}

static __device__ bool beats(float value, float best) {
    return best == best && !(value <= best);
}

void extreme(dg_call *call, dg_lines lines, bool smallest, dg_rows y_rows, dg_rows position_rows,
             dg_rows x_rows, int64_t m) {
    constexpr int64_t LONG_LINE = 128;
    Job job(call);
    Rows y = job.rows(y_rows, m), positions = job.rows(position_rows, m), x = job.rows(x_rows, m);
    const float sign = smallest ? -1 : 1;
    const int64_t extent = lines.extent, inner = lines.inner;
    if (inner > 1 || extent < LONG_LINE) {
        each_element(job, m, inner, [=] __device__(int64_t i, int64_t line) {
            const float *values = x[i] + line;
            int64_t best = 0;
            for (int64_t j = 1; j < extent; j++)
                if (beats(sign * values[j * inner], sign * values[best * inner])) best = j;
            y[i][line] = values[best * inner];
            as_positions(positions[i])[line] = int32_t(best);
        });
        return;
    }
    each_row(job, m, extent, [=] __device__(int64_t i) {
        const float *values = x[i];
        float peak = -INFINITY;
        DG_EACH_COLUMN(j, extent) peak = Larger()(peak, sign * values[j]);
        peak = block_reduce(peak, Larger());
        int32_t from_end = 0;
        DG_EACH_COLUMN(j, extent)
        if (!from_end && (sign * values[j] == peak || values[j] != values[j])) from_end = int32_t(extent - j);
        int64_t best = extent - block_reduce(from_end, Larger());
        if (threadIdx.x != 0) return;
        *y[i] = values[best];
        *as_positions(positions[i]) = int32_t(best);
    });
}

/* Each destination looks for itself among the positions, so that rows may overlap. */
void scatter(dg_call *call, dg_lines lines, int64_t k, dg_rows y, dg_rows position_rows, dg_rows x_rows,
             int64_t m) {
    Job job(call);
    Rows positions = job.rows(position_rows, m), x = job.rows(x_rows, m);
    const int64_t inner = lines.inner;
    add_terms(job, destinations(job, y, m, lines.extent * inner), [=] __device__(int64_t i, int64_t j) {
        for (int64_t at = j % inner, position = j / inner; at < k * inner; at += inner)
            if (as_positions(positions[i])[at] == position) return x[i][at];
        return 0.0F;
    });
}

void restore_order(dg_call *call, int64_t k, dg_rows y_rows, dg_rows position_rows, dg_rows x_rows, int64_t m,
                   int64_t n) {
    Job job(call);
    Rows y = job.rows(y_rows, m), positions = job.rows(position_rows, m), x = job.rows(x_rows, m);
    each_element(job, m, 1, [=] __device__(int64_t i, int64_t) {
        dg_restore_row_order(k, y[i], as_positions(positions[i]), x[i], n);
    });
}

void scan(dg_call *call, dg_lines lines, bool gradient, dg_rows y, dg_rows x_rows, int64_t m) {
    Job job(call);
    const int64_t extent = lines.extent, n = extent * lines.inner;
    const int64_t first = gradient ? n - lines.inner : 0, step = gradient ? -lines.inner : lines.inner;
    Rows x = job.rows(x_rows, m),
         sums = gradient ? Rows{job.workspace<float>(m * n), n, nullptr} : job.rows(y, m);
    each_element(job, m, lines.inner, [=] __device__(int64_t i, int64_t line) {
        dg_scan_line(sums[i] + first + line, x[i] + first + line, extent, step, false);
    });
    if (gradient) add_rows(job, y, sums, m, n);
}

void support(dg_call *call, dg_rows y_rows, dg_rows x_rows, dg_rows bound_rows, int64_t m, int64_t n) {
    Job job(call);
    Rows y = job.rows(y_rows, m), x = job.rows(x_rows, m), bounds = job.rows(bound_rows, m);
    each_element(job, m, 1, [=] __device__(int64_t i, int64_t) {
        dg_support_row(y[i], x[i], bounds ? bounds[i] : nullptr, n);
    });
}

void invert(dg_call *call, dg_rows inverse_rows, dg_rows logarithm_rows, dg_rows x_rows, int64_t m,
            int64_t n) {
    Job job(call);
    Rows inverse = job.rows(inverse_rows, m), logarithm = job.rows(logarithm_rows, m),
         x = job.rows(x_rows, m);
    double *workspace = job.workspace<double>(m * 2 * n * n);
    each_row(job, m, 4 * n, [=] __device__(int64_t i) {
        dg_invert_matrix({threadIdx.x, blockDim.x}, inverse[i], logarithm[i], x[i], n,
                         workspace + i * 2 * n * n);
    });
}

} // namespace dg
