/* Filling, copying and adding rows. */
#include "kernels/noise.h"
#include "kernels/reference/reference.h"

void dg_reference_fill(dg_call *call, dg_rows y, float value, int64_t m, int64_t n) {
    for (int64_t i = 0; i < m; i++)
        for (int64_t j = 0; j < n; j++) y[i][j] = value;
}

void dg_reference_copy(dg_call *call, dg_rows y, dg_rows x, int64_t m, int64_t n) {
    for (int64_t i = 0; i < m; i++)
        for (int64_t j = 0; j < n; j++) y[i][j] = x[i][j];
}

void dg_reference_accumulate(dg_call *call, dg_rows y, dg_rows x, int64_t m, int64_t n) {
    for (int64_t i = 0; i < m; i++)
        for (int64_t j = 0; j < n; j++) y[i][j] += x[i][j];
}

void dg_reference_strided(dg_call *call, const dg_strided *walk, dg_rows y, dg_rows x, int64_t m) {
    int64_t count = 1;
    for (int d = 0; d < walk->rank; d++) count *= walk->dims[d];
    for (int64_t i = 0; i < m; i++)
        for (int64_t j = 0; j < count; j++) {
            int64_t to = 0, from = 0, rest = j;
            for (int d = walk->rank - 1; d >= 0; d--) {
                to += rest % walk->dims[d] * walk->to[d];
                from += rest % walk->dims[d] * walk->from[d];
                rest /= walk->dims[d];
            }
            y[i][to] = walk->accumulate ? y[i][to] + x[i][from] : x[i][from];
        }
}

static float draw(const dg_noise *noise, uint64_t seed, uint32_t index) {
    switch (noise->kind) {
    case DG_NOISE_UNIFORM: return dg_noise_uniform(seed, index, noise->a, noise->b);
    case DG_NOISE_NORMAL: return dg_noise_normal(seed, index, noise->a, noise->b);
    case DG_NOISE_BERNOULLI: return dg_noise_bernoulli(seed, index, noise->a, noise->b);
    }
    return NAN;
}

void dg_reference_noise(dg_call *call, const dg_noise *noise, dg_rows y, const uint64_t *keys, int64_t m,
                        int64_t n) {
    for (int64_t i = 0; i < m; i++)
        for (int64_t j = 0; j < n; j++) y[i][j] = draw(noise, dg_noise_seed(keys[i]), (uint32_t)j);
}
