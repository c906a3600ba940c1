/* cuBLAS as its manual describes it: column-major, with scalars read from the host during the call. */
#include "tests/cuda/standin/machine.h"

#include <algorithm>
#include <cublas_v2.h>
#include <vector>

struct cublasContext {
    int device;
    cudaStream_t stream;
    cublasMath_t mode;
};

using namespace standin;

namespace {

struct Operand {
    const float *data;
    int64_t rows, columns, lead; /* As stored. */
    bool transposed;

    float at(int64_t r, int64_t c) const {
        return transposed ? data[c + r * lead] : data[r + c * lead];
    }
};

Operand operand(cublasOperation_t operation, const float *data, int64_t rows, int64_t columns, int64_t lead) {
    if (operation == CUBLAS_OP_N) return {data, rows, columns, lead, false};
    return {data, columns, rows, lead, true};
}

const char *fault_in(const Operand &x) {
    if (x.rows < 0 || x.columns < 0) return "a negative size";
    if (x.lead < std::max<int64_t>(1, x.rows)) return "a leading dimension less than its rows";
    if (uintptr_t(x.data) % sizeof(float)) return "a misaligned address";
    for (int64_t c = 0; c < x.columns; c++)
        if (!on_device(x.data + c * x.lead, size_t(x.rows) * sizeof(float)))
            return "a column outside device memory";
    return nullptr;
}

/* A dense copy of op(x), so that the inner loop vectorises. */
std::vector<float> dense(const Operand &x, int64_t rows, int64_t columns, bool tf32) {
    std::vector<float> copy(size_t(rows * columns));
    for (int64_t c = 0; c < columns; c++)
        for (int64_t r = 0; r < rows; r++)
            copy[size_t(r + c * rows)] = tf32 ? as_tf32(x.at(r, c)) : x.at(r, c);
    return copy;
}

/* With a beta of 0, C need not hold numbers. */
void multiply(const Operand &a, const Operand &b, const Operand &c, int64_t k, float alpha, float beta,
              bool tf32) {
    std::vector<float> left = dense(a, c.rows, k, tf32), right = dense(b, k, c.columns, tf32),
                       sums(size_t(c.rows));
    for (int64_t j = 0; j < c.columns; j++) {
        std::fill(sums.begin(), sums.end(), 0.0F);
        for (int64_t inner = 0; inner < k; inner++) {
            const float *column = left.data() + inner * c.rows, factor = right[size_t(inner + j * k)];
            for (int64_t i = 0; i < c.rows; i++) sums[size_t(i)] += column[i] * factor;
        }
        float *out = const_cast<float *>(c.data) + j * c.lead;
        for (int64_t i = 0; i < c.rows; i++)
            out[i] = alpha * sums[size_t(i)] + (beta == 0 ? 0 : beta * out[i]);
    }
}

cublasStatus_t reject(const char *what, const char *fault) {
    crash(cudaErrorInvalidValue, "cuBLAS: %s has %s", what, fault);
    return CUBLAS_STATUS_INVALID_VALUE;
}

} // namespace

const char *cublasGetStatusString(cublasStatus_t status) {
    switch (status) {
    case CUBLAS_STATUS_SUCCESS: return "the operation completed successfully";
    case CUBLAS_STATUS_ALLOC_FAILED: return "the resource allocation failed";
    case CUBLAS_STATUS_INVALID_VALUE: return "an unsupported value or parameter was passed to the function";
    default: return "the function failed to launch on the GPU";
    }
}

cublasStatus_t cublasCreate(cublasHandle_t *handle) {
    Call call;
    if (call.status) return CUBLAS_STATUS_ALLOC_FAILED;
    *handle = new cublasContext{current_device(), nullptr, CUBLAS_DEFAULT_MATH};
    controls.resources++;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
    Call call(Call::RELEASES);
    wait_for_device();
    delete handle;
    controls.resources--;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
    Call call;
    if (call.status || check_stream(stream)) return CUBLAS_STATUS_EXECUTION_FAILED;
    handle->stream = stream;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode) {
    Call call;
    if (call.status) return CUBLAS_STATUS_EXECUTION_FAILED;
    handle->mode = mode;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSgemmStridedBatched_64(cublasHandle_t handle, cublasOperation_t transa,
                                            cublasOperation_t transb, int64_t m, int64_t n, int64_t k,
                                            const float *alpha, const float *a, int64_t lda,
                                            long long stride_a, const float *b, int64_t ldb,
                                            long long stride_b, const float *beta, float *c, int64_t ldc,
                                            long long stride_c, int64_t count) {
    Call call;
    /* Stricter than the manual: an earlier error that nobody cleared fails this call too. */
    if (cudaGetLastError() != cudaSuccess) return CUBLAS_STATUS_EXECUTION_FAILED;
    if (handle->device != current_device()) return reject("the handle", "another device");
    if (count < 0) return reject("the batch", "a negative size");
    if (count > 1 && stride_c < ldc * (n - 1) + m) return reject("the batch", "results that overlap");
    controls.counts.launches++;
    for (int64_t i = 0; i < count; i++) {
        Operand left = operand(transa, a + i * stride_a, m, k, lda),
                right = operand(transb, b + i * stride_b, k, n, ldb);
        Operand result = operand(CUBLAS_OP_N, c + i * stride_c, m, n, ldc);
        if (const char *fault = fault_in(left)) return reject("A", fault);
        if (const char *fault = fault_in(right)) return reject("B", fault);
        if (const char *fault = fault_in(result)) return reject("C", fault);
        bool tf32 = handle->mode == CUBLAS_TF32_TENSOR_OP_MATH;
        if (enqueue(handle->stream, [=, scale = *alpha, keep = *beta] {
                multiply(left, right, result, k, scale, keep, tf32);
            }))
            return CUBLAS_STATUS_EXECUTION_FAILED;
    }
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSgemm_64(cublasHandle_t handle, cublasOperation_t transa, cublasOperation_t transb,
                              int64_t m, int64_t n, int64_t k, const float *alpha, const float *a,
                              int64_t lda, const float *b, int64_t ldb, const float *beta, float *c,
                              int64_t ldc) {
    return cublasSgemmStridedBatched_64(handle, transa, transb, m, n, k, alpha, a, lda, 0, b, ldb, 0, beta, c,
                                        ldc, 0, 1);
}
