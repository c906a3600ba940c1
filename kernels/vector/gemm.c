/* General products: OpenBLAS for small matrices, and our own kernels for vectors and large ones. */
#include "kernels/gemm.h"
#include "kernels/vector/layer.h"

#ifdef DG_WITHOUT_BLAS

static void matrix_products(dg_call *call, const dg_gemm *shape, dg_rows c, dg_rows a, dg_rows b, int64_t m) {
    dg_reference_backend.gemm(call, shape, c, a, b, m);
}

#else

#include <cblas.h>

static void matrix_products(dg_call *call, const dg_gemm *shape, dg_rows c, dg_rows a, dg_rows b, int64_t m) {
    int rows = (int)shape->rows, columns = (int)shape->columns, inner = (int)shape->inner;
    for (int64_t i = 0; i < m; i++)
        cblas_sgemm(CblasRowMajor, shape->transpose_a ? CblasTrans : CblasNoTrans,
                    shape->transpose_b ? CblasTrans : CblasNoTrans, rows, columns, inner, 1, a[i],
                    shape->transpose_a ? rows : inner, b[i], shape->transpose_b ? inner : columns,
                    shape->accumulate ? 1 : 0, c[i], columns);
}

#endif

/* c (+)= M v, where M is [outer, inner], or with `inner_first` is stored as its transpose. */
static void vector_products(dg_call *call, const dg_gemm *shape, int64_t outer, bool inner_first, dg_rows c,
                            dg_rows matrices, dg_rows vectors, int64_t m) {
    for (int64_t i = 0; i < m; i++) {
        if (inner_first) {
            if (!shape->accumulate) KERNEL(fill)(call, c + i, 0, 1, outer);
            KERNEL(product_input_gradient)
            (call, &(dg_matrix){matrices[i], shape->inner, outer, false}, c + i, vectors + i, 1);
        } else {
            KERNEL(product)
            (call, &(dg_matrix){matrices[i], outer, shape->inner, false}, c + i, vectors + i,
             shape->accumulate ? c + i : NULL, 1);
        }
    }
}

void KERNEL(gemm)(dg_call *call, const dg_gemm *shape, dg_rows c, dg_rows a, dg_rows b, int64_t m) {
    if (shape->columns == 1)
        vector_products(call, shape, shape->rows, shape->transpose_a && shape->rows > 1, c, a, b, m);
    else if (shape->rows == 1)
        vector_products(call, shape, shape->columns, !shape->transpose_b, c, b, a, m);
    else if (dg_gemm_is_large(shape))
        dg_gemm_by_products(&KERNEL(backend), call, shape, c, a, b, m);
    else
        matrix_products(call, shape, c, a, b, m);
}
