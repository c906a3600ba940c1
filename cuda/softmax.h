#ifndef DG_CUDA_SOFTMAX_H
#define DG_CUDA_SOFTMAX_H

#include "cuda/launch.h"

namespace dg {

/* logsumexp = peak + log_sum; kept apart, so that a large peak does not round the other away. */
struct Normaliser {
    float peak, log_sum;

    __device__ float log_probability(float x) const {
        return peak == -INFINITY ? -INFINITY : x - peak - log_sum;
    }
};

/* Every thread of an each_row block calls these. */
__device__ inline float peak_of(const float *x, int64_t n) {
    float peak = -INFINITY;
    DG_EACH_COLUMN(j, n) peak = Larger()(peak, x[j]);
    return block_reduce(peak, Larger());
}

__device__ inline Normaliser normaliser_of(const float *x, int64_t n) {
    float peak = peak_of(x, n), sum = 0;
    DG_EACH_COLUMN(j, n) sum += expf(x[j] - peak);
    return {peak, logf(block_reduce(sum, Sum()))};
}

} // namespace dg

#endif
