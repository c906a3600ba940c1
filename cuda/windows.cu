/* Convolution and pooling over images, on cuDNN. Rows lie anywhere, so they pass through workspace, and turn
 * from channels last to channels first on the way: that is the layout for which cuDNN has a deterministic
 * algorithm of every kind. */
#include "cuda/scatter.h"

#include <cfloat>

namespace dg {
namespace {

constexpr float ONE = 1, ZERO = 0;
constexpr const char *DESCRIBING = "describing a tensor to cuDNN";

/* A cuDNN descriptor that lasts for a scope. */
template <class Handle, cudnnStatus_t (*create)(Handle *), cudnnStatus_t (*destroy)(Handle)>
class Descriptor {
  public:
    explicit Descriptor(Job &owner) : job(owner) {
        if (job.ok()) job.check(create(&handle), DESCRIBING);
    }
    ~Descriptor() {
        if (handle) job.check(destroy(handle), DESCRIBING);
    }
    Descriptor(const Descriptor &) = delete;
    Descriptor &operator=(const Descriptor &) = delete;

    Job &job;
    Handle handle = nullptr;
};

} // namespace

/* [count, channels, height, width] in workspace. */
struct Planes {
    int64_t count, channels, height, width;
    float *data;

    __host__ __device__ int64_t size() const {
        return channels * height * width;
    }
    /* Value j of image i, counted with channels last. */
    __device__ float &at(int64_t i, int64_t j) const {
        return data[i * size() + j % channels * height * width + j / channels];
    }
};

static Planes new_planes(Job &job, int64_t count, int64_t channels, int64_t height, int64_t width) {
    Planes planes = {count, channels, height, width, nullptr};
    if (count * planes.size() > INT32_MAX) report(job.call, DESCRIBING, "it takes fewer than 2^31 values");
    planes.data = job.workspace<float>(count * planes.size());
    return planes;
}

static Planes new_images(Job &job, const dg_windows &w, int64_t m) {
    return new_planes(job, m, w.channels, w.height, w.width);
}

static Planes new_results(Job &job, const dg_windows &w, int64_t m) {
    return new_planes(job, m, w.outputs, w.rows, w.columns);
}

static Planes new_filters(Job &job, const dg_windows &w) {
    return new_planes(job, w.outputs, w.channels, w.window_height, w.window_width);
}

static Planes load(Job &job, Planes to, Rows from) {
    each_element(job, to.count, to.size(),
                 [=] __device__(int64_t i, int64_t j) { to.at(i, j) = from[i][j]; });
    return to;
}

static void store(Job &job, dg_rows rows, Planes from) {
    Rows to = job.rows(rows, from.count);
    each_element(job, from.count, from.size(),
                 [=] __device__(int64_t i, int64_t j) { to[i][j] = from.at(i, j); });
}

/* Whether all of the window that gives value j of result i is -inf. */
static __device__ bool is_masked(const dg_windows &w, const Planes &images, int64_t i, int64_t j) {
    int64_t window = j / w.channels, top = window / w.columns * w.row_stride;
    int64_t left = window % w.columns * w.column_stride;
    for (int64_t row = top; row < top + w.window_height; row++)
        for (int64_t column = left; column < left + w.window_width; column++)
            if (images.at(i, (row * w.width + column) * w.channels + j % w.channels) != -INFINITY)
                return false;
    return true;
}

/* cuDNN's search starts from the lowest finite float, which it then gives for a window of -inf. */
static void store_largest(Job &job, dg_windows w, dg_rows rows, Planes from, Planes images) {
    Rows to = job.rows(rows, from.count);
    each_element(job, from.count, from.size(), [=] __device__(int64_t i, int64_t j) {
        float largest = from.at(i, j);
        to[i][j] = largest == -FLT_MAX && is_masked(w, images, i, j) ? -INFINITY : largest;
    });
}

/* With one row, it holds all the images. */
static void add_back(Job &job, dg_rows rows, int64_t m, Planes from) {
    add_terms(job, destinations(job, rows, m, from.count / m * from.size()),
              [=] __device__(int64_t i, int64_t j) { return from.at(i + j / from.size(), j % from.size()); });
}

namespace {

struct Tensor
    : Descriptor<cudnnTensorDescriptor_t, cudnnCreateTensorDescriptor, cudnnDestroyTensorDescriptor> {
    Tensor(Job &owner, const Planes &p) : Descriptor(owner) {
        if (job.ok())
            job.check(cudnnSetTensor4dDescriptor(handle, CUDNN_TENSOR_NCHW, CUDNN_DATA_FLOAT, int(p.count),
                                                 int(p.channels), int(p.height), int(p.width)),
                      DESCRIBING);
    }
};

struct Filter
    : Descriptor<cudnnFilterDescriptor_t, cudnnCreateFilterDescriptor, cudnnDestroyFilterDescriptor> {
    Filter(Job &owner, const Planes &p) : Descriptor(owner) {
        if (job.ok())
            job.check(cudnnSetFilter4dDescriptor(handle, CUDNN_DATA_FLOAT, CUDNN_TENSOR_NCHW, int(p.count),
                                                 int(p.channels), int(p.height), int(p.width)),
                      DESCRIBING);
    }
};

struct Convolution : Descriptor<cudnnConvolutionDescriptor_t, cudnnCreateConvolutionDescriptor,
                                cudnnDestroyConvolutionDescriptor> {
    Convolution(Job &owner, const dg_windows &w) : Descriptor(owner) {
        /* cuDNN's default lets it round to TF32. */
        cudnnMathType_t math = job.stream.device->allow_tf32 ? CUDNN_DEFAULT_MATH : CUDNN_FMA_MATH;
        if (job.ok() &&
            job.check(cudnnSetConvolution2dDescriptor(handle, 0, 0, int(w.row_stride), int(w.column_stride),
                                                      1, 1, CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT),
                      DESCRIBING))
            job.check(cudnnSetConvolutionMathType(handle, math), DESCRIBING);
    }
};

struct Pooling
    : Descriptor<cudnnPoolingDescriptor_t, cudnnCreatePoolingDescriptor, cudnnDestroyPoolingDescriptor> {
    Pooling(Job &owner, const dg_windows &w) : Descriptor(owner) {
        if (job.ok())
            job.check(cudnnSetPooling2dDescriptor(
                          handle, CUDNN_POOLING_MAX_DETERMINISTIC, CUDNN_PROPAGATE_NAN, int(w.window_height),
                          int(w.window_width), 0, 0, int(w.row_stride), int(w.column_stride)),
                      DESCRIBING);
    }
};

/* cuDNN's own workspace, which the successive calls of a job share. */
struct Scratch {
    size_t wanted, size;
    char *memory;

    /* After a query that wrote `wanted`. */
    bool provide(Job &job, cudnnStatus_t query) {
        if (job.check(query, "asking cuDNN for its workspace") && wanted > size)
            memory = job.workspace<char>(int64_t(size = wanted));
        return job.ok();
    }
};

/* Successive rows that share their filters, which are one cuDNN call. */
struct Run {
    Run(Job &owner, const dg_windows &windows, float *weights, int64_t m)
        : job(owner), images(new_images(job, windows, m)), results(new_results(job, windows, m)),
          filters(new_filters(job, windows)), x(job, images), y(job, results), w(job, filters),
          convolution(job, windows) {
        load(job, filters, {weights, filters.size(), nullptr});
    }

    void forward(Scratch &scratch) {
        apply(scratch, cudnnGetConvolutionForwardWorkspaceSize, cudnnConvolutionForward,
              CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM, x, images, w, filters, y, results,
              "convolving");
    }

    /* From the results' gradient; it replaces the images. */
    void image_gradient(Scratch &scratch) {
        apply(scratch, cudnnGetConvolutionBackwardDataWorkspaceSize, cudnnConvolutionBackwardData,
              CUDNN_CONVOLUTION_BWD_DATA_ALGO_1, w, filters, y, results, x, images,
              "finding a convolution's gradient");
    }

    /* It replaces the filters. */
    void filter_gradient(Scratch &scratch) {
        apply(scratch, cudnnGetConvolutionBackwardFilterWorkspaceSize, cudnnConvolutionBackwardFilter,
              CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1, x, images, y, results, w, filters,
              "finding a convolution's gradient");
    }

    /* cuDNN's three calls have one form: two operands and a result, each a descriptor and its data. */
    template <typename Query, typename Call, typename Algorithm, typename A, typename B, typename Out>
    void apply(Scratch &scratch, Query query, Call call, Algorithm algorithm, const A &a,
               const Planes &a_planes, const B &b, const Planes &b_planes, const Out &out,
               const Planes &out_planes, const char *doing) {
        cudnnHandle_t dnn = job.dnn();
        if (dnn && scratch.provide(job, query(dnn, a.handle, b.handle, convolution.handle, out.handle,
                                              algorithm, &scratch.wanted)))
            job.check(call(dnn, &ONE, a.handle, a_planes.data, b.handle, b_planes.data, convolution.handle,
                           algorithm, scratch.memory, scratch.size, &ZERO, out.handle, out_planes.data),
                      doing);
    }

    Job &job;
    Planes images, results, filters;
    Tensor x, y;
    Filter w;
    Convolution convolution;
};

/* `dw` may be NULL. */
int64_t run_length(dg_rows w, dg_rows dw, int64_t first, int64_t m) {
    int64_t end = first + 1;
    while (end < m && w[end] == w[first] && (!dw || dw[end] == dw[first])) end++;
    return end - first;
}

} // namespace

void convolve(dg_call *call, const dg_windows *windows, dg_rows y, dg_rows x, dg_rows w, int64_t m) {
    Job job(call);
    Scratch scratch = {};
    for (int64_t i = 0, count = 0; i < m && job.ok(); i += count) {
        count = run_length(w, nullptr, i, m);
        Run run(job, *windows, w[i], count);
        load(job, run.images, job.rows(x + i, count));
        run.forward(scratch);
        store(job, y + i, run.results);
    }
}

void convolve_gradient(dg_call *call, const dg_windows *windows, dg_rows dx, dg_rows dw, dg_rows dy,
                       dg_rows x, dg_rows w, int64_t m) {
    Job job(call);
    Scratch scratch = {};
    for (int64_t i = 0, count = 0; i < m && job.ok(); i += count) {
        count = run_length(w, dw, i, m);
        Run run(job, *windows, w[i], count);
        load(job, run.results, job.rows(dy + i, count));
        if (dx) {
            run.image_gradient(scratch);
            add_back(job, dx + i, count, run.images);
        }
        if (dw) {
            load(job, run.images, job.rows(x + i, count));
            run.filter_gradient(scratch);
            add_back(job, dw + i, 1, run.filters);
        }
    }
}

void pool(dg_call *call, const dg_windows *windows, dg_rows y_rows, dg_rows x_rows, int64_t m) {
    Job job(call);
    Planes x = load(job, new_images(job, *windows, m), job.rows(x_rows, m)),
           y = new_results(job, *windows, m);
    Tensor images(job, x), results(job, y);
    Pooling pooling(job, *windows);
    if (cudnnHandle_t dnn = job.dnn())
        job.check(cudnnPoolingForward(dnn, pooling.handle, &ONE, images.handle, x.data, &ZERO, results.handle,
                                      y.data),
                  "pooling");
    store_largest(job, *windows, y_rows, y, x);
}

void pool_gradient(dg_call *call, const dg_windows *windows, dg_rows dx_rows, dg_rows dy_rows, dg_rows x_rows,
                   dg_rows y_rows, int64_t m) {
    Job job(call);
    Planes x = load(job, new_images(job, *windows, m), job.rows(x_rows, m)),
           dx = new_images(job, *windows, m);
    Planes y = load(job, new_results(job, *windows, m), job.rows(y_rows, m));
    Planes dy = load(job, new_results(job, *windows, m), job.rows(dy_rows, m));
    Tensor images(job, x), results(job, y);
    Pooling pooling(job, *windows);
    if (cudnnHandle_t dnn = job.dnn())
        job.check(cudnnPoolingBackward(dnn, pooling.handle, &ONE, results.handle, y.data, results.handle,
                                       dy.data, images.handle, x.data, &ZERO, images.handle, dx.data),
                  "finding a pooling's gradient");
    add_back(job, dx_rows, m, dx);
}

} // namespace dg
