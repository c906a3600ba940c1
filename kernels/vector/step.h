/* The optimiser's arithmetic, for the kernels that end in it. Use it with denormals flushed. */
#ifndef DG_KERNELS_VECTOR_STEP_H
#define DG_KERNELS_VECTOR_STEP_H

#include "kernels/vector/layer.h"

#include <float.h>

enum { STEP_LEAD = 512 }; /* Floats to prefetch ahead when the weights are stepped in order. */

/* A step with its scalars in every lane, and multiplied together where that saves work for each weight. */
typedef struct {
    vec beta1, beta2, epsilon, keep;
    vec descent;      /* -rate scale */
    vec adam_descent; /* -rate keep */
    vec to_mean;      /* (1 - beta1) scale */
    vec to_root;      /* sqrt(1 - beta2) scale */
    const dg_step *step;
} stepper;

INLINE stepper stepper_for(const dg_step *step) {
    float scale = step->gradient_scale;
    return (stepper){
        .beta1 = v_splat(step->beta1),
        .beta2 = v_splat(step->beta2),
        /* An epsilon of 0 would make 0 / 0 of a weight that has had no gradient, and of a matrix's padding.
         */
        .epsilon = v_splat(step->epsilon + FLT_MIN),
        .keep = v_splat(step->keep),
        .descent = v_splat(-step->rate * scale),
        .adam_descent = v_splat(-step->rate * step->keep),
        .to_mean = v_splat((1 - step->beta1) * scale),
        .to_root = v_splat(sqrtf(1 - step->beta2) * scale),
        .step = step,
    };
}

/* Steps the n weights from index `first`, and zeroes the n floats at `gradient`. It prefetches the weights
 * and state from index `next`. */
void KERNEL(step_span)(const stepper *s, int64_t first, float *gradient, int64_t n, int64_t next);
/* The same for the rules that have no loop of their own. */
void KERNEL(step_by_formula)(const dg_step *step, int64_t first, float *gradient, int64_t n);

#endif
