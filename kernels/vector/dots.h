/* Products whose sums run along the vectors, for operands that are both contiguous in k:
 *   y[row][c] = sum over k of x[row][x_offset + k] w(c, k)  (+ addend[row][c])
 * Each lane sums in order and the lanes are then added in one fixed way, so a row's bits do not depend on its
 * neighbours. */
#ifndef DG_KERNELS_VECTOR_DOTS_H
#define DG_KERNELS_VECTOR_DOTS_H

#include "kernels/vector/layer.h"

typedef struct {
    int64_t depth;
    int64_t first, end; /* The range of c. */
    const float *w;     /* w(c, k) is w[c * w_pitch + k / DG_PANEL * w_panel + k % DG_PANEL]. */
    int64_t w_pitch, w_panel;
    dg_rows x, y, addend; /* The addend may be y or NULL. */
    int64_t x_offset;
} dots;

void KERNEL(dots)(const dots *d, int64_t m);

#endif
