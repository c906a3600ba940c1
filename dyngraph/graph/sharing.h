/* Text repeats its words, so a pool remembers the lookups that it holds and their products with weights, and
 * gives the same node when one is built again. The memory is a direct-mapped cache: forgetting only costs
 * time. */
#ifndef DG_GRAPH_SHARING_H
#define DG_GRAPH_SHARING_H

#include "dyngraph/graph/graph.h"

/* What a node is made from. All the arguments but a lookup are parameters. */
typedef struct {
    const dg_op *op;
    dg_node *const *args;
    uint32_t arg_count;
    int32_t entry; /* Of the lookup that the node is, or uses. */
} dg_recipe;

/* Where the current pool would remember such a node; NULL if it remembers nothing. */
uint32_t *dg_memo_for(dg_graph *graph, const dg_recipe *recipe);
/* The remembered node, if it is what building the recipe now would give; otherwise the zero expression. */
dg_expr dg_recall(dg_graph *graph, const uint32_t *memo, const dg_recipe *recipe);

/* Remembers the node that was just added. */
static inline void dg_remember(uint32_t *memo, const dg_node *node) {
    if (memo && node) *memo = (uint32_t)node->pool->count;
}

#endif
