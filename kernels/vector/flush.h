/* Treats denormals as zero between flush_begin and flush_end, which restores the thread's mode. Optimiser
 * moments decay for ever, and on many processors each denormal costs a hundred cycles. The memory clobbers
 * keep the loads and stores, and so the arithmetic, between the two. */
#ifndef DG_KERNELS_VECTOR_FLUSH_H
#define DG_KERNELS_VECTOR_FLUSH_H

#include <stdint.h>

#if defined(__x86_64__)

typedef uint32_t float_mode;

static inline void flush_end(float_mode mode) {
    __asm__ volatile("ldmxcsr %0" : : "m"(mode) : "memory");
}

static inline float_mode flush_begin(void) {
    const float_mode flush_to_zero = 1u << 15, denormals_are_zero = 1u << 6;
    float_mode mode;
    __asm__ volatile("stmxcsr %0" : "=m"(mode));
    flush_end(mode | flush_to_zero | denormals_are_zero);
    return mode;
}

#elif defined(__aarch64__)

typedef uint64_t float_mode;

static inline void flush_end(float_mode mode) {
    __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory");
}

static inline float_mode flush_begin(void) {
    const float_mode flush_to_zero = 1u << 24;
    float_mode mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    flush_end(mode | flush_to_zero);
    return mode;
}

#else

typedef int float_mode;

static inline void flush_end(float_mode mode) {
    (void)mode;
}

static inline float_mode flush_begin(void) {
    return 0;
}

#endif

#endif
