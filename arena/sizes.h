/* Arithmetic on byte counts. */
#ifndef DG_ARENA_SIZES_H
#define DG_ARENA_SIZES_H

#include <stddef.h>

static inline size_t dg_size_min(size_t a, size_t b) {
    return a < b ? a : b;
}

static inline size_t dg_size_max(size_t a, size_t b) {
    return a > b ? a : b;
}

/* `unit` is a power of two. */
static inline size_t dg_size_round_up(size_t bytes, size_t unit) {
    return (bytes + unit - 1) & ~(unit - 1);
}

#endif
