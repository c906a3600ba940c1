/* A sum of squares is taken block by block, and the blocks' sums are added in order. The blocks depend on the
 * sizes alone, so a norm has the same bits on any number of threads, and ranks that clip by it stay alike. */
#ifndef DG_KERNELS_SQUARES_H
#define DG_KERNELS_SQUARES_H

#include <stdint.h>

enum { DG_SQUARES_BLOCK = 1 << 14 };

/* Several whole rows, or part of one. */
typedef struct {
    int64_t row, rows, first, count;
} dg_squares_block;

static inline int64_t dg_squares_blocks(int64_t m, int64_t n) {
    if (m * n <= DG_SQUARES_BLOCK) return 1;
    if (n > DG_SQUARES_BLOCK) return m * ((n - 1) / DG_SQUARES_BLOCK + 1);
    return (m - 1) / (DG_SQUARES_BLOCK / n) + 1;
}

static inline dg_squares_block dg_squares_block_at(int64_t m, int64_t n, int64_t index) {
    if (m * n <= DG_SQUARES_BLOCK) return (dg_squares_block){0, m, 0, n};
    if (n > DG_SQUARES_BLOCK) {
        int64_t in_row = (n - 1) / DG_SQUARES_BLOCK + 1, first = index % in_row * DG_SQUARES_BLOCK;
        return (dg_squares_block){index / in_row, 1, first,
                                  n - first < DG_SQUARES_BLOCK ? n - first : DG_SQUARES_BLOCK};
    }
    int64_t rows = DG_SQUARES_BLOCK / n, row = index * rows;
    return (dg_squares_block){row, m - row < rows ? m - row : rows, 0, n};
}

#endif
