/* The two rates that bound a training workload: the core's arithmetic, and the optimiser's kernel. */
#include "bench/ours/workload.h"
#include "kernels/backend.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

/* Enough independent sums to fill every pipeline, and few enough to stay in registers. */
enum { CHAINS = 12, REPEATS = 200000, ADAM_PARAMETERS = 65536, ADAM_STEPS = 20 };
static const double SECONDS_FOR_EACH = 0.25;

/* Defines a function that runs the chains and returns how many operations that took. The volatile values keep
 * the compiler from knowing the operands, or dropping the results. */
#define DEFINE_PEAK(name, attributes, lanes, multiply_add)                                                   \
    attributes static double name(const void *unused) {                                                      \
        (void)unused;                                                                                        \
        typedef float vector __attribute__((vector_size((lanes) * sizeof(float))));                          \
        volatile float unknown = 0.5F;                                                                       \
        vector factor = (vector){0} + unknown, sums[CHAINS];                                                 \
        _Pragma("GCC unroll 16") for (int k = 0; k < CHAINS; k++) sums[k] = factor + unknown;                \
        for (int i = 0; i < REPEATS; i++) {                                                                  \
            _Pragma("GCC unroll 16") for (int k = 0; k < CHAINS; k++) sums[k] =                              \
                multiply_add(sums[k], factor, factor);                                                       \
        }                                                                                                    \
        _Pragma("GCC unroll 16") for (int k = 0; k < CHAINS; k++) factor += sums[k];                         \
        for (int lane = 0; lane < (lanes); lane++) unknown += factor[lane];                                  \
        return 2.0 * (lanes)*CHAINS * REPEATS;                                                               \
    }

#define UNFUSED(a, b, c) ((a) * (b) + (c))
DEFINE_PEAK(peak_generic, , 4, UNFUSED)
#if defined(__x86_64__)
DEFINE_PEAK(peak_avx2, __attribute__((target("avx2,fma"))), 8, _mm256_fmadd_ps)
DEFINE_PEAK(peak_avx512, __attribute__((target("avx512f"))), 16, _mm512_fmadd_ps)
#elif defined(__aarch64__)
DEFINE_PEAK(peak_neon, , 4, vfmaq_f32)
#endif

/* Returns how much work it did. */
typedef double timed_work(const void *argument);

static timed_work *peak_for(const char *backend) {
#if defined(__x86_64__)
    if (strcmp(backend, "avx2") == 0) return peak_avx2;
    if (strcmp(backend, "avx512") == 0) return peak_avx512;
#elif defined(__aarch64__)
    if (strcmp(backend, "neon") == 0) return peak_neon;
#endif
    (void)backend;
    return peak_generic;
}

static double best_rate(timed_work *work, const void *argument) {
    double best = 0, end = seconds_now() + SECONDS_FOR_EACH;
    for (double start; (start = seconds_now()) < end;) {
        double done = work(argument);
        best = fmax(best, done / (seconds_now() - start));
    }
    return best;
}

typedef struct {
    float weights[ADAM_PARAMETERS], gradient[ADAM_PARAMETERS], mean[ADAM_PARAMETERS], square[ADAM_PARAMETERS];
} adam_arrays;

typedef struct {
    const dg_backend *backend;
    adam_arrays *arrays;
} adam_work;

static double run_adam(const void *argument) {
    const adam_work *work = argument;
    adam_arrays *arrays = work->arrays;
    dg_step step = {.rule = DG_RULE_ADAM,
                    .rate = 0.001F,
                    .beta1 = 0.9F,
                    .beta2 = 0.999F,
                    .epsilon = 1e-8F,
                    .gradient_scale = 1,
                    .keep = 1,
                    .weights = arrays->weights,
                    .state = {arrays->mean, arrays->square}};
    dg_call call = {0};
    for (int i = 0; i < ADAM_STEPS; i++)
        work->backend->step(&call, &step, arrays->gradient, NULL, 1, ADAM_PARAMETERS);
    return (double)ADAM_STEPS * ADAM_PARAMETERS;
}

bool report_machine(bench *run) {
    const char *name = dg_context_backend(run->context);
    adam_work adam = {dg_cpu_backend(name), aligned_alloc(64, sizeof(adam_arrays))};
    if (!adam.arrays) return false;
    memset(adam.arrays, 0, sizeof *adam.arrays);
    double flops = best_rate(peak_for(name), NULL), updates = best_rate(run_adam, &adam);
    free(adam.arrays);
    return printf("{\"flops\": %.4g, \"adam\": %.4g}\n", flops, updates) > 0;
}
