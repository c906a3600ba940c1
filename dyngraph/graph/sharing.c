#include "dyngraph/graph/sharing.h"

#include <string.h>

enum { SMALLEST = 256, GROWTH = 8, LARGEST = SMALLEST * GROWTH * GROWTH, NODES_PER_ENTRY = 4 };

/* A refusal is no error, since nothing depends on remembering. */
static void grow(dg_pool *pool) {
    uint32_t size = pool->memo_size ? pool->memo_size * GROWTH : SMALLEST;
    dg_refusal refusal;
    uint32_t *memos = dg_arena_alloc(pool->memory, DG_RECORDS, size * sizeof *memos, &refusal);
    pool->memos = memos ? memset(memos, 0, size * sizeof *memos) : NULL;
    pool->memo_size = memos ? size : LARGEST;
}

uint32_t *dg_memo_for(dg_graph *graph, const dg_recipe *recipe) {
    dg_pool *pool = graph->current;
    /* Sharing a transient value would keep it, or compute it again. */
    if (!graph->sharing || !pool->memory || pool->node_flags & DG_NODE_TRANSIENT) return NULL;
    if (pool->count >= (uint64_t)pool->memo_size * NODES_PER_ENTRY && pool->memo_size < LARGEST) grow(pool);
    if (!pool->memos) return NULL;
    /* No addresses, so that every run shares the same nodes and rounds alike. */
    uint64_t mixed = (uint64_t)recipe->entry + ((uint64_t)dg_slot_of(recipe->args[0])->param->index << 24);
    return &pool->memos[(mixed * 0x9e3779b97f4a7c15U >> 40) & (pool->memo_size - 1)];
}

dg_expr dg_recall(dg_graph *graph, const uint32_t *memo, const dg_recipe *recipe) {
    if (!memo || !*memo) return DG_NONE;
    dg_pool *pool = graph->current;
    dg_node *node = pool->nodes[*memo - 1];
    if (node->op != recipe->op || node->arg_count != recipe->arg_count || node->stage != graph->stage ||
        (node->flags ^ graph->new_node_flags) & DG_NODE_GRADIENTS_OFF)
        return DG_NONE;
    if (node->flags & DG_NODE_ENTRY && *(int32_t *)dg_attributes(node) != recipe->entry) return DG_NONE;
    for (uint32_t i = 0; i < recipe->arg_count; i++) {
        const dg_node *arg = recipe->args[i];
        if (node->args[i] != arg) return DG_NONE;
        if (arg->flags & DG_NODE_PARAMETER && dg_slot_of(arg)->param->changed_at > node->built_at)
            return DG_NONE;
    }
    node->flags |= DG_NODE_RECALLED;
    return (dg_expr){pool, pool->first_serial + *memo - 1};
}

bool dg_graph_set_sharing(dg_graph *graph, bool enabled) {
    bool previous = graph->sharing;
    graph->sharing = enabled;
    return previous;
}
