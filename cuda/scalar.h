/* The vocabulary of the formulas in kernels/, on one float. Include it before them. */
#ifndef DG_CUDA_SCALAR_H
#define DG_CUDA_SCALAR_H

#include <cmath>
#include <cuda_runtime.h>

#define DG_SHARED static __device__ inline

using vec = float;

// clang-format off
__device__ inline vec v_splat(float x) { return x; }
__device__ inline vec v_fma(vec a, vec b, vec c) { return fmaf(a, b, c); }
__device__ inline vec v_sqrt(vec x) { return sqrtf(x); }
__device__ inline vec v_exp(vec x) { return expf(x); }
__device__ inline vec v_log(vec x) { return logf(x); }
__device__ inline vec v_tanh(vec x) { return tanhf(x); }
__device__ inline vec v_sigmoid(vec x) { return 1 / (1 + expf(-x)); }
__device__ inline vec v_max(vec bound, vec x) { return bound > x ? bound : x; }
__device__ inline vec v_min(vec bound, vec x) { return bound < x ? bound : x; }
__device__ inline bool v_less(vec a, vec b) { return a < b; }
__device__ inline bool v_at_most(vec a, vec b) { return a <= b; }
__device__ inline bool v_equal(vec a, vec b) { return a == b; }
__device__ inline vec v_select(bool condition, vec yes, vec no) { return condition ? yes : no; }
// clang-format on
#define v_each(function, x) function(x)
#define v_each_pair(function, a, b) function(a, b)

#endif
