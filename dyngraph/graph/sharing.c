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

/* A lineage is a hash of what a node is made from, with its distance from the lookups in the low bits. It
 * holds no addresses, so every run shares the same nodes and rounds alike. Further on than DEEPEST, repeats
 * are too rare to look for. */
enum { LEVEL_BITS = 3, LEVEL_MASK = (1 << LEVEL_BITS) - 1, DEEPEST = 5 };

/* Level 0 if the recipe has no lookup in it. */
static uint32_t lineage_of(const dg_recipe *recipe) {
    uint64_t hash = (uint32_t)recipe->entry;
    uint32_t level = 0;
    for (uint32_t i = 0; i < recipe->arg_count; i++) {
        const dg_node *arg = recipe->args[i];
        uint32_t own = arg->flags & DG_NODE_PARAMETER ? (uint32_t)dg_slot_of(arg)->param->index << LEVEL_BITS
                                                      : arg->lineage;
        if ((own & LEVEL_MASK) > level) level = own & LEVEL_MASK;
        hash = (hash ^ (uint64_t)own << 29) * 0x9e3779b97f4a7c15U;
        hash ^= hash >> 32;
    }
    return level || recipe->entry >= 0 ? (uint32_t)hash << LEVEL_BITS | (level + 1) : 0;
}

static bool matches(const dg_graph *graph, const dg_node *node, const dg_recipe *recipe) {
    if (node->lineage != recipe->lineage || node->op != recipe->op || node->key != recipe->key ||
        node->arg_count != recipe->arg_count || node->stage != graph->stage ||
        (node->flags ^ graph->new_node_flags) & DG_NODE_GRADIENTS_OFF)
        return false;
    for (uint32_t i = 0; i < recipe->arg_count; i++) {
        const dg_node *arg = recipe->args[i];
        if (node->args[i] != arg ||
            (arg->flags & DG_NODE_PARAMETER && dg_slot_of(arg)->param->changed_at > node->built_at))
            return false;
    }
    return recipe->entry < 0 || *(int32_t *)dg_attributes(node) == recipe->entry;
}

dg_expr dg_recall_shareable(dg_graph *graph, dg_recipe *recipe) {
    dg_pool *pool = graph->current;
    /* Sharing a transient value would keep it, or compute it again. */
    if (!graph->sharing || !pool->memory || pool->node_flags & DG_NODE_TRANSIENT) return DG_NONE;
    if (!(recipe->lineage = lineage_of(recipe))) return DG_NONE;
    if (pool->count >= (uint64_t)pool->memo_size * NODES_PER_ENTRY && pool->memo_size < LARGEST) grow(pool);
    if (!pool->memos) return DG_NONE;
    uint32_t *memo = recipe->memo = &pool->memos[(recipe->lineage >> LEVEL_BITS) & (pool->memo_size - 1)];
    dg_node *node = *memo ? pool->nodes[*memo - 1] : NULL;
    if (!node || !matches(graph, node, recipe)) return DG_NONE;
    node->flags |= DG_NODE_RECALLED;
    return (dg_expr){pool, pool->first_serial + *memo - 1};
}

void dg_remember_shareable(const dg_recipe *recipe, dg_expr made) {
    dg_node *node = dg_node_of(made);
    if (!node) return;
    *recipe->memo = (uint32_t)(made.serial - made.pool->first_serial + 1);
    node->lineage = recipe->lineage;
    if ((recipe->lineage & LEVEL_MASK) < DEEPEST) node->flags |= DG_NODE_SHAREABLE;
}

bool dg_graph_set_sharing(dg_graph *graph, bool enabled) {
    bool previous = graph->sharing;
    graph->sharing = enabled;
    return previous;
}
