/* For ops that only move or add up pieces of their arguments. Such an op lists its pieces once, for both
 * directions; successive pieces of one length become one kernel call. */
#ifndef DG_OPS_MOVER_H
#define DG_OPS_MOVER_H

#include "dyngraph/exec/batch.h"

typedef struct {
    dg_batch *batch;
    bool adds;
    float **results, **sources;
    int64_t count, capacity, length;
} dg_mover;

/* With `adds`, forward adds the pieces to the result rather than copying them. */
static inline dg_mover dg_mover_begin(dg_batch *batch, bool adds) {
    return (dg_mover){.batch = batch, .adds = adds};
}

void dg_mover_flush(dg_mover *mover);
bool dg_mover_make_room(dg_mover *mover, int64_t length);

/* `length` values of `node` from `to` on come from `source` from `from` on. */
static inline void dg_move(dg_mover *mover, const dg_node *node, int64_t to, dg_node *source, int64_t from,
                           int64_t length) {
    bool backward = mover->batch->pass;
    float *base = backward ? dg_gradient_of(mover->batch, source) : source->value;
    if (!base) return;
    if ((length != mover->length || mover->count == mover->capacity) && !dg_mover_make_room(mover, length))
        return;
    mover->results[mover->count] = (backward ? node->gradient : node->value) + to;
    mover->sources[mover->count++] = base + from;
}

/* Where an example starts in a node that may have just one. */
static inline int64_t dg_example_offset(const dg_node *node, int64_t example) {
    return node->shape.batch > 1 ? example * node->shape.size : 0;
}

#endif
