/* Large general products, on a CPU back end's own kernels. OpenBLAS would start its threads for them, beside
 * ours, and the setting that stops it belongs to the whole process. */
#ifndef DG_KERNELS_GEMM_H
#define DG_KERNELS_GEMM_H

#include "kernels/backend.h"

static inline bool dg_gemm_is_large(const dg_gemm *shape) {
    enum { MOST_ON_ONE_BLAS_THREAD = 1 << 18 }; /* Multiply-adds. */
    return shape->rows > 1 && shape->columns > 1 &&
           (double)shape->rows * (double)shape->columns * (double)shape->inner > MOST_ON_ONE_BLAS_THREAD;
}

void dg_gemm_by_products(const dg_backend *backend, dg_call *call, const dg_gemm *shape, dg_rows c, dg_rows a,
                         dg_rows b, int64_t m);

#endif
