/* cuDNN's convolution and pooling, on packed NCHW floats, with no padding or dilation. Descriptors and
 * scalars are read during the call. Each convolution wants some workspace, and overwrites it. */
#include "tests/cuda/standin/machine.h"

#include <array>
#include <cfloat>
#include <cudnn.h>
#include <vector>

using namespace standin;

namespace {

struct Dims {
    int64_t n, c, h, w; /* All 0 until they are set. */

    size_t count() const {
        return size_t(n * c * h * w);
    }
    size_t at(int64_t image, int64_t channel, int64_t row, int64_t column) const {
        return size_t(((image * c + channel) * h + row) * w + column);
    }
    bool operator==(const Dims &other) const {
        return n == other.n && c == other.c && h == other.h && w == other.w;
    }
};

struct Window {
    int64_t height, width, row_stride, column_stride;
};

} // namespace

struct cudnnContext {
    int device;
    cudaStream_t stream;
};
struct cudnnTensorStruct {
    Dims dims;
};
struct cudnnFilterStruct {
    Dims dims;
};
struct cudnnConvolutionStruct {
    int64_t row_stride, column_stride;
    cudnnMathType_t math;
};
struct cudnnPoolingStruct {
    Window window;
};

namespace {

cudnnStatus_t reject(const char *fault) {
    crash(cudaErrorInvalidValue, "cuDNN: %s", fault);
    return CUDNN_STATUS_BAD_PARAM;
}

template <class T>
cudnnStatus_t create(T **object) {
    Call call;
    if (call.status) return CUDNN_STATUS_EXECUTION_FAILED;
    *object = new T();
    controls.resources++;
    return CUDNN_STATUS_SUCCESS;
}

template <class T>
cudnnStatus_t destroy(T *object) {
    Call call(Call::RELEASES);
    delete object;
    controls.resources--;
    return CUDNN_STATUS_SUCCESS;
}

template <class T>
cudnnStatus_t set(T &field, const T &value, bool valid, const char *fault) {
    Call call;
    if (call.status) return CUDNN_STATUS_EXECUTION_FAILED;
    if (!valid) return reject(fault);
    field = value;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t set_dims(Dims &field, Dims dims) {
    bool valid = dims.n > 0 && dims.c > 0 && dims.h > 0 && dims.w > 0 && dims.count() <= INT32_MAX;
    return set(field, dims, valid, "a tensor needs positive sizes, and fewer than 2^31 values");
}

bool gives(const Dims &x, const Window &window, int64_t outputs, const Dims &y) {
    return x.count() && window.row_stride && window.height <= x.h && window.width <= x.w &&
           y == Dims{x.n, outputs, (x.h - window.height) / window.row_stride + 1,
                     (x.w - window.width) / window.column_stride + 1};
}

struct Buffer {
    const void *data;
    size_t bytes;
};

Buffer floats(const void *data, const Dims &dims) {
    return {data, dims.count() * sizeof(float)};
}

using Sums = std::vector<double>;

/* Queues out = alpha * sums + beta * out; with a beta of 0, `out` need not hold numbers. */
cudnnStatus_t run(cudnnHandle_t handle, const void *alpha, const void *beta, Buffer out,
                  std::initializer_list<Buffer> others, const std::function<void(Sums &)> &work) {
    if (handle->device != current_device()) return reject("the handle is another device's");
    std::vector<Buffer> buffers(others);
    for (const Buffer &buffer : buffers)
        if (uintptr_t(buffer.data) < uintptr_t(out.data) + out.bytes &&
            uintptr_t(out.data) < uintptr_t(buffer.data) + buffer.bytes)
            return reject("the result overlaps an operand");
    buffers.push_back(out);
    for (const Buffer &buffer : buffers)
        if (uintptr_t(buffer.data) % 16 || !on_device(buffer.data, buffer.bytes))
            return reject("a buffer is misaligned, or outside device memory");
    controls.counts.launches++;
    float scale = *static_cast<const float *>(alpha), keep = *static_cast<const float *>(beta);
    cudaError_t status = enqueue(handle->stream, [=] {
        Sums sums(out.bytes / sizeof(float));
        work(sums);
        float *result = static_cast<float *>(const_cast<void *>(out.data));
        for (size_t i = 0; i < sums.size(); i++)
            result[i] = scale * float(sums[i]) + (keep == 0 ? 0 : keep * result[i]);
    });
    return status ? CUDNN_STATUS_EXECUTION_FAILED : CUDNN_STATUS_SUCCESS;
}

/* All three convolutions sum products of two of the operands into the third. */
enum Role { IMAGE, FILTER, RESULT };

struct Convolution {
    Dims dims[3];
    cudnnConvolutionStruct how;

    bool valid() const {
        const Dims &w = dims[FILTER];
        return w.c == dims[IMAGE].c &&
               gives(dims[IMAGE], {w.h, w.w, how.row_stride, how.column_stride}, w.n, dims[RESULT]);
    }
    size_t workspace(Role out) const {
        return 16 + dims[out].count();
    }
    float operand(const void *data, size_t at) const {
        float value = static_cast<const float *>(data)[at];
        return how.math == CUDNN_FMA_MATH ? value : as_tf32(value);
    }
    void multiply(Sums &sums, Role out, const std::array<const void *, 3> &data) const {
        const Dims &x = dims[IMAGE], &w = dims[FILTER], &y = dims[RESULT];
        const int a = (out + 1) % 3, b = (out + 2) % 3;
        for (int64_t i = 0; i < int64_t(y.count()); i++) {
            int64_t column = i % y.w * how.column_stride, row = i / y.w % y.h * how.row_stride,
                    plane = i / y.w / y.h;
            for (int64_t c = 0; c < w.c; c++)
                for (int64_t tap = 0; tap < w.h * w.w; tap++) {
                    const size_t at[] = {x.at(plane / y.c, c, row + tap / w.w, column + tap % w.w),
                                         w.at(plane % y.c, c, 0, tap), size_t(i)};
                    sums[at[out]] +=
                        double(operand(data[size_t(a)], at[a])) * operand(data[size_t(b)], at[b]);
                }
        }
    }
};

cudnnStatus_t query(cudnnHandle_t handle, const Convolution &convolution, Role out, size_t *bytes) {
    bool valid = handle && convolution.valid();
    return set(*bytes, convolution.workspace(out), valid, "a convolution's descriptors do not agree");
}

cudnnStatus_t convolve(cudnnHandle_t handle, const Convolution &convolution, Role out,
                       std::array<const void *, 3> data, const void *alpha, const void *beta, void *workspace,
                       size_t bytes) {
    Call call;
    if (call.status) return CUDNN_STATUS_EXECUTION_FAILED;
    if (!convolution.valid()) return reject("a convolution's descriptors do not agree");
    if (bytes < convolution.workspace(out)) return reject("the workspace is too small");
    auto buffer = [&](int step) {
        return floats(data[size_t(out + step) % 3], convolution.dims[(out + step) % 3]);
    };
    return run(handle, alpha, beta, buffer(0), {buffer(1), buffer(2), {workspace, bytes}}, [=](Sums &sums) {
        memset(workspace, 0xff, bytes);
        convolution.multiply(sums, out, data);
    });
}

/* The first largest value, or NaN, in the window of result i. */
size_t largest(const float *values, const Dims &x, const Window &window, const Dims &y, int64_t i) {
    size_t corner = x.at(0, i / y.w / y.h, i / y.w % y.h * window.row_stride, i % y.w * window.column_stride),
           best = corner;
    for (int64_t tap = 0; tap < window.height * window.width; tap++) {
        size_t at = corner + x.at(0, 0, tap / window.width, tap % window.width);
        if (!std::isnan(values[best]) && !(values[at] <= values[best])) best = at;
    }
    return best;
}

} // namespace

const char *cudnnGetErrorString(cudnnStatus_t status) {
    if (status == CUDNN_STATUS_SUCCESS) return "CUDNN_STATUS_SUCCESS";
    return status == CUDNN_STATUS_BAD_PARAM ? "CUDNN_STATUS_BAD_PARAM" : "CUDNN_STATUS_EXECUTION_FAILED";
}

cudnnStatus_t cudnnCreate(cudnnHandle_t *handle) {
    cudnnStatus_t status = create(handle);
    if (!status) (*handle)->device = current_device();
    return status;
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
    Call call(Call::RELEASES);
    wait_for_device();
    return destroy(handle);
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
    Call call;
    if (call.status || check_stream(stream)) return CUDNN_STATUS_EXECUTION_FAILED;
    handle->stream = stream;
    return CUDNN_STATUS_SUCCESS;
}

#define DEFINE_DESCRIPTOR(kind)                                                                              \
    cudnnStatus_t cudnnCreate##kind##Descriptor(cudnn##kind##Descriptor_t *descriptor) {                     \
        return create(descriptor);                                                                           \
    }                                                                                                        \
    cudnnStatus_t cudnnDestroy##kind##Descriptor(cudnn##kind##Descriptor_t descriptor) {                     \
        return destroy(descriptor);                                                                          \
    }
DEFINE_DESCRIPTOR(Tensor)
DEFINE_DESCRIPTOR(Filter)
DEFINE_DESCRIPTOR(Convolution)
DEFINE_DESCRIPTOR(Pooling)

cudnnStatus_t cudnnSetTensor4dDescriptor(cudnnTensorDescriptor_t tensor, cudnnTensorFormat_t, cudnnDataType_t,
                                         int n, int c, int h, int w) {
    return set_dims(tensor->dims, {n, c, h, w});
}

cudnnStatus_t cudnnSetFilter4dDescriptor(cudnnFilterDescriptor_t filter, cudnnDataType_t, cudnnTensorFormat_t,
                                         int k, int c, int h, int w) {
    return set_dims(filter->dims, {k, c, h, w});
}

cudnnStatus_t cudnnSetConvolution2dDescriptor(cudnnConvolutionDescriptor_t convolution, int pad_h, int pad_w,
                                              int stride_h, int stride_w, int dilation_h, int dilation_w,
                                              cudnnConvolutionMode_t, cudnnDataType_t) {
    bool valid = !pad_h && !pad_w && dilation_h == 1 && dilation_w == 1 && stride_h > 0 && stride_w > 0;
    return set(*convolution, {stride_h, stride_w, convolution->math}, valid,
               "a convolution needs positive strides, and here no padding or dilation");
}

cudnnStatus_t cudnnSetConvolutionMathType(cudnnConvolutionDescriptor_t convolution, cudnnMathType_t math) {
    return set(convolution->math, math, math == CUDNN_DEFAULT_MATH || math == CUDNN_FMA_MATH,
               "no such math type");
}

cudnnStatus_t cudnnSetPooling2dDescriptor(cudnnPoolingDescriptor_t pooling, cudnnPoolingMode_t,
                                          cudnnNanPropagation_t, int height, int width, int pad_h, int pad_w,
                                          int stride_h, int stride_w) {
    bool valid = !pad_h && !pad_w && height > 0 && width > 0 && stride_h > 0 && stride_w > 0;
    return set(pooling->window, {height, width, stride_h, stride_w}, valid,
               "a pooling needs positive sizes and strides, and here no padding");
}

cudnnStatus_t cudnnGetConvolutionForwardWorkspaceSize(cudnnHandle_t handle, cudnnTensorDescriptor_t x,
                                                      cudnnFilterDescriptor_t w,
                                                      cudnnConvolutionDescriptor_t convolution,
                                                      cudnnTensorDescriptor_t y, cudnnConvolutionFwdAlgo_t,
                                                      size_t *bytes) {
    return query(handle, {{x->dims, w->dims, y->dims}, *convolution}, RESULT, bytes);
}

cudnnStatus_t cudnnGetConvolutionBackwardDataWorkspaceSize(cudnnHandle_t handle, cudnnFilterDescriptor_t w,
                                                           cudnnTensorDescriptor_t dy,
                                                           cudnnConvolutionDescriptor_t convolution,
                                                           cudnnTensorDescriptor_t dx,
                                                           cudnnConvolutionBwdDataAlgo_t, size_t *bytes) {
    return query(handle, {{dx->dims, w->dims, dy->dims}, *convolution}, IMAGE, bytes);
}

cudnnStatus_t cudnnGetConvolutionBackwardFilterWorkspaceSize(cudnnHandle_t handle, cudnnTensorDescriptor_t x,
                                                             cudnnTensorDescriptor_t dy,
                                                             cudnnConvolutionDescriptor_t convolution,
                                                             cudnnFilterDescriptor_t dw,
                                                             cudnnConvolutionBwdFilterAlgo_t, size_t *bytes) {
    return query(handle, {{x->dims, dw->dims, dy->dims}, *convolution}, FILTER, bytes);
}

cudnnStatus_t cudnnConvolutionForward(cudnnHandle_t handle, const void *alpha,
                                      cudnnTensorDescriptor_t x_shape, const void *x,
                                      cudnnFilterDescriptor_t w_shape, const void *w,
                                      cudnnConvolutionDescriptor_t convolution, cudnnConvolutionFwdAlgo_t,
                                      void *workspace, size_t bytes, const void *beta,
                                      cudnnTensorDescriptor_t y_shape, void *y) {
    return convolve(handle, {{x_shape->dims, w_shape->dims, y_shape->dims}, *convolution}, RESULT, {x, w, y},
                    alpha, beta, workspace, bytes);
}

cudnnStatus_t cudnnConvolutionBackwardData(cudnnHandle_t handle, const void *alpha,
                                           cudnnFilterDescriptor_t w_shape, const void *w,
                                           cudnnTensorDescriptor_t dy_shape, const void *dy,
                                           cudnnConvolutionDescriptor_t convolution,
                                           cudnnConvolutionBwdDataAlgo_t, void *workspace, size_t bytes,
                                           const void *beta, cudnnTensorDescriptor_t dx_shape, void *dx) {
    return convolve(handle, {{dx_shape->dims, w_shape->dims, dy_shape->dims}, *convolution}, IMAGE,
                    {dx, w, dy}, alpha, beta, workspace, bytes);
}

cudnnStatus_t cudnnConvolutionBackwardFilter(cudnnHandle_t handle, const void *alpha,
                                             cudnnTensorDescriptor_t x_shape, const void *x,
                                             cudnnTensorDescriptor_t dy_shape, const void *dy,
                                             cudnnConvolutionDescriptor_t convolution,
                                             cudnnConvolutionBwdFilterAlgo_t, void *workspace, size_t bytes,
                                             const void *beta, cudnnFilterDescriptor_t dw_shape, void *dw) {
    return convolve(handle, {{x_shape->dims, dw_shape->dims, dy_shape->dims}, *convolution}, FILTER,
                    {x, dw, dy}, alpha, beta, workspace, bytes);
}

cudnnStatus_t cudnnPoolingForward(cudnnHandle_t handle, cudnnPoolingDescriptor_t pooling, const void *alpha,
                                  cudnnTensorDescriptor_t x_shape, const void *x, const void *beta,
                                  cudnnTensorDescriptor_t y_shape, void *y) {
    Call call;
    if (call.status) return CUDNN_STATUS_EXECUTION_FAILED;
    const Dims in = x_shape->dims, out = y_shape->dims;
    const Window window = pooling->window;
    if (!gives(in, window, in.c, out)) return reject("a pooling's descriptors do not agree");
    const float *values = static_cast<const float *>(x);
    return run(handle, alpha, beta, floats(y, out), {floats(x, in)}, [=](Sums &sums) {
        for (size_t i = 0; i < sums.size(); i++) {
            float value = values[largest(values, in, window, out, int64_t(i))];
            sums[i] =
                value < -FLT_MAX ? -FLT_MAX : value; /* As users of cuDNN report; its manual is silent. */
        }
    });
}

cudnnStatus_t cudnnPoolingBackward(cudnnHandle_t handle, cudnnPoolingDescriptor_t pooling, const void *alpha,
                                   cudnnTensorDescriptor_t y_shape, const void *y,
                                   cudnnTensorDescriptor_t dy_shape, const void *dy,
                                   cudnnTensorDescriptor_t x_shape, const void *x, const void *beta,
                                   cudnnTensorDescriptor_t dx_shape, void *dx) {
    Call call;
    if (call.status) return CUDNN_STATUS_EXECUTION_FAILED;
    const Dims in = x_shape->dims, out = y_shape->dims;
    const Window window = pooling->window;
    if (!gives(in, window, in.c, out) || !(dx_shape->dims == in && dy_shape->dims == out))
        return reject("a pooling's descriptors do not agree");
    const float *values = static_cast<const float *>(x), *pooled = static_cast<const float *>(y);
    return run(handle, alpha, beta, floats(dx, in), {floats(x, in), floats(y, out), floats(dy, out)},
               [=](Sums &sums) {
                   for (size_t i = 0; i < out.count(); i++) {
                       size_t at = largest(values, in, window, out, int64_t(i));
                       if (values[at] == pooled[i]) sums[at] += static_cast<const float *>(dy)[i];
                   }
               });
}
