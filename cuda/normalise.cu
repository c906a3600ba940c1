/* Layer and RMS normalisation, a block to a row. */
#include "cuda/scatter.h"

namespace dg {

struct Moments {
    float mean, scale;

    __device__ float unit(float x) const {
        return (x - mean) * scale;
    }
};

/* A row's moments, and its gradient's means along the ones and along the normalised row. */
struct Slopes {
    Moments row;
    float along_ones, along_x;
};

static __device__ Moments moments_of(const float *x, int64_t n, bool centre, float epsilon) {
    float mean = 0, squares = 0;
    if (centre) {
        DG_EACH_COLUMN(j, n) mean += x[j] - x[0];
        mean = x[0] + block_reduce(mean, Sum()) / float(n);
    }
    DG_EACH_COLUMN(j, n) squares += (x[j] - mean) * (x[j] - mean);
    return {mean, 1 / sqrtf(block_reduce(squares, Sum()) / float(n) + epsilon)};
}

static __device__ float with_gain(float value, const Rows &gain, int64_t i, int64_t j) {
    return gain ? value * gain[i][j] : value;
}

void normalise(dg_call *call, const dg_norm *norm) {
    Job job(call);
    const int64_t m = norm->m, n = norm->n;
    const bool centre = norm->centre;
    const float epsilon = norm->epsilon;
    Rows x = job.rows(norm->values.x, m), gain = job.rows(norm->values.gain, m);
    Rows bias = job.rows(norm->values.bias, m), y = job.rows(norm->values.y, m);
    each_row(job, m, n, [=] __device__(int64_t i) {
        Moments row = moments_of(x[i], n, centre, epsilon);
        DG_EACH_COLUMN(j, n) y[i][j] = with_gain(row.unit(x[i][j]), gain, i, j) + (bias ? bias[i][j] : 0);
    });
}

void normalise_gradient(dg_call *call, const dg_norm *norm, const dg_norm_rows *gradients) {
    Job job(call);
    const int64_t m = norm->m, n = norm->n;
    const bool centre = norm->centre;
    const float epsilon = norm->epsilon;
    Rows x = job.rows(norm->values.x, m), gain = job.rows(norm->values.gain, m),
         dy = job.rows(gradients->y, m);
    Slopes *slopes = job.workspace<Slopes>(m);
    each_row(job, m, n, [=] __device__(int64_t i) {
        Moments row = moments_of(x[i], n, centre, epsilon);
        float sum = 0, weighted = 0;
        DG_EACH_COLUMN(j, n) {
            float d = with_gain(dy[i][j], gain, i, j);
            sum += d;
            weighted += d * row.unit(x[i][j]);
        }
        sum = centre ? block_reduce(sum, Sum()) : 0;
        weighted = block_reduce(weighted, Sum());
        if (threadIdx.x == 0) slopes[i] = {row, sum / float(n), weighted / float(n)};
    });
    if (gradients->x)
        add_terms(job, destinations(job, gradients->x, m, n), [=] __device__(int64_t i, int64_t j) {
            Slopes s = slopes[i];
            return (with_gain(dy[i][j], gain, i, j) - s.along_ones - s.row.unit(x[i][j]) * s.along_x) *
                   s.row.scale;
        });
    if (gradients->gain)
        add_terms(job, destinations(job, gradients->gain, m, n),
                  [=] __device__(int64_t i, int64_t j) { return dy[i][j] * slopes[i].row.unit(x[i][j]); });
    if (gradients->bias) add_rows(job, gradients->bias, dy, m, n);
}

} // namespace dg
