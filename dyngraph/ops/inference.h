/* Products and lookups whose weights are for inference. */
#ifndef DG_OPS_INFERENCE_H
#define DG_OPS_INFERENCE_H

#include "dyngraph/ops/op.h"

/* Their nodes are laid out as those of affine and lookup are. */
extern const dg_op dg_weights_affine_op, dg_weights_lookup_op;

/* The backward of an op that has none. Parameters' gradients are added last, so none has changed yet. */
void dg_refuse_backward(dg_batch *batch);

/* Makes a backward pass reach the node, which may be NULL, and fail, rather than take it for a constant. */
static inline dg_node *dg_bar_backward(dg_graph *graph, dg_node *node) {
    if (node) node->flags |= graph->new_node_flags;
    return node;
}

#endif
