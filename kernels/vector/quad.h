/* Four floats, the unit that every instruction set has. Part of layer.h.
 *
 * Tails move in pieces of two floats and one. Masked stores take tens of cycles on some processors, and a
 * load is only forwarded from a recent store of the same shape. */
#ifndef DG_KERNELS_VECTOR_QUAD_H
#define DG_KERNELS_VECTOR_QUAD_H

#include <string.h>

typedef float quad __attribute__((vector_size(16)));
typedef double quad_halves __attribute__((vector_size(16)));

INLINE quad quad_load(const float *from) {
    quad q;
    memcpy(&q, from, sizeof q);
    return q;
}

INLINE void quad_store(float *to, quad q) {
    memcpy(to, &q, sizeof q);
}

/* These take 0 to 3 floats. */
INLINE quad quad_load_part(const float *from, int count) {
    if (!(count & 2)) return count & 1 ? (quad){from[0], 0, 0, 0} : (quad){0, 0, 0, 0};
    double pair;
    memcpy(&pair, from, sizeof pair);
    quad q = (quad)(quad_halves){pair, 0};
    if (count & 1) q[2] = from[2];
    return q;
}

INLINE void quad_store_part(float *to, quad q, int count) {
    if (count & 2) {
        double pair = ((quad_halves)q)[0];
        memcpy(to, &pair, sizeof pair);
        if (count & 1) to[2] = q[2];
    } else if (count & 1) {
        to[0] = q[0];
    }
}

#endif
