/* The optimiser's inner loop, for the kernels that end in it. */
#ifndef DG_KERNELS_VECTOR_STEP_H
#define DG_KERNELS_VECTOR_STEP_H

#include "kernels/vector/layer.h"

/* Steps the n weights from index `first`, and zeroes the n floats at `gradient`. It prefetches the weights
 * and state from index `next`. Call it with denormals flushed. */
void KERNEL(step_span)(const dg_step *step, int64_t first, float *gradient, int64_t n, int64_t next);

#endif
