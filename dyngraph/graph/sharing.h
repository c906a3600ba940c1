/* Text repeats its words. So a pool remembers its lookups, and the first few products and cells that are made
 * of nothing but lookups and parameters, and gives the same node when one is built again. The memory is a
 * direct-mapped cache: forgetting only costs time. */
#ifndef DG_GRAPH_SHARING_H
#define DG_GRAPH_SHARING_H

#include "dyngraph/graph/graph.h"

typedef struct {
    const dg_op *op;
    dg_node *const *args;
    uint32_t arg_count;
    uint64_t key;   /* What the node's will be. */
    int32_t entry;  /* For a lookup, whose attribute it is; otherwise -1. */
    uint32_t *memo; /* Set by dg_recall, if the node is worth remembering. */
    uint32_t lineage;
} dg_recipe;

dg_expr dg_recall_shareable(dg_graph *graph, dg_recipe *recipe);

/* The remembered node, if it is what building the recipe now would give; otherwise the zero expression. */
static inline dg_expr dg_recall(dg_graph *graph, dg_recipe *recipe) {
    for (uint32_t i = 0; i < recipe->arg_count; i++)
        if (!(recipe->args[i]->flags & (DG_NODE_PARAMETER | DG_NODE_SHAREABLE))) return DG_NONE;
    return dg_recall_shareable(graph, recipe);
}

/* Remembers what was built from the recipe, which may have failed. */
void dg_remember_shareable(const dg_recipe *recipe, dg_expr made);
static inline void dg_remember(const dg_recipe *recipe, dg_expr made) {
    if (recipe->memo) dg_remember_shareable(recipe, made);
}

#endif
