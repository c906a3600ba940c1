/* Counter-based random numbers, shared by every back end so that all draw the same bits. Within a row there
 * is only 32-bit arithmetic, which vectorises. CUDA defines DG_SHARED before including this. */
#ifndef DG_KERNELS_NOISE_H
#define DG_KERNELS_NOISE_H

#include <math.h>
#include <stdint.h>

#ifndef DG_SHARED
#define DG_SHARED static inline
#endif

/* SplitMix64's output function: rows whose keys are consecutive get unrelated seeds. */
DG_SHARED uint64_t dg_noise_seed(uint64_t key) {
    uint64_t z = key + 0x9e3779b97f4a7c15u;
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9u;
    z = (z ^ (z >> 27)) * 0x94d049bb133111ebu;
    return z ^ (z >> 31);
}

/* MurmurHash3's finaliser. */
DG_SHARED uint32_t dg_noise_mix(uint32_t x) {
    x = (x ^ (x >> 16)) * 0x85ebca6bu;
    x = (x ^ (x >> 13)) * 0xc2b2ae35u;
    return x ^ (x >> 16);
}

/* A multiple of 2^-24 in [0, 1). Two rounds, so that no row is a shifted copy of another. */
DG_SHARED float dg_noise_unit(uint64_t seed, uint32_t index) {
    uint32_t bits = dg_noise_mix(dg_noise_mix(index + (uint32_t)seed) ^ (uint32_t)(seed >> 32));
    return (float)(int32_t)(bits >> 8) * (1.0f / 16777216.0f);
}

DG_SHARED float dg_noise_uniform(uint64_t seed, uint32_t index, float low, float high) {
    float value = low + (high - low) * dg_noise_unit(seed, index);
    return value == high ? low : value; /* Rounding can reach the excluded end. */
}

DG_SHARED float dg_noise_bernoulli(uint64_t seed, uint32_t index, float probability, float value) {
    return dg_noise_unit(seed, index) < probability ? value : 0.0f;
}

/* Box-Muller. */
DG_SHARED float dg_noise_normal(uint64_t seed, uint32_t index, float mean, float deviation) {
    float radius = sqrtf(-2.0f * logf(1.0f - dg_noise_unit(seed, index)));
    float angle = 6.28318531f * dg_noise_unit(dg_noise_seed(seed), index);
    return mean + deviation * radius * cosf(angle);
}

#endif
