#include "dyngraph/search/weigh.h"

#include "dyngraph/exec/batch.h"
#include "dyngraph/exec/plan.h"

#include <math.h>

double dg_weigh_held(const dg_pool *pool) {
    dg_pool_stats stats = DG_POOL_STATS;
    dg_pool_get_stats(pool, &stats);
    return (double)stats.live_bytes;
}

static bool takes_room(const dg_node *node) {
    return !(node->flags & DG_NODE_COMPUTED) && !node->op->view;
}

double dg_weigh_scratch(const dg_pool *pool) {
    /* Tables and workspace lie in blocks that are outgrown by doubling. A kernel's workspace is a row of
     * scores, or a block of rounded inputs, which is a small part of the largest value. */
    enum { PLAN_BYTES_PER_NODE = 128, OUTGROWN = 3, WORKSPACE_SHARE = 8 };
    double tables = 0, largest = 0;
    for (uint64_t i = 0; i < pool->count; i++) {
        const dg_node *node = pool->nodes[i];
        if (!takes_room(node)) continue;
        tables = fmax(tables, (double)dg_row_count(node) * (node->arg_count + 1) * sizeof(float *));
        largest = fmax(largest, (double)node->floats * sizeof(float));
    }
    return (double)pool->count * PLAN_BYTES_PER_NODE + OUTGROWN * tables + largest / WORKSPACE_SHARE;
}

/* Set in the `reached` of a claimed node, where the other bits count the readers to come. */
static const uint64_t CLAIMED = (uint64_t)1 << 63;

void dg_rehearsal_claim(const dg_pool *pool) {
    for (uint64_t i = 0; i < pool->count; i++)
        if (!(pool->nodes[i]->flags & DG_NODE_COMPUTED)) pool->nodes[i]->reached = CLAIMED;
}

/* The node whose value an argument reads. */
static dg_node *owner_of(dg_node *argument) {
    while (argument->op->view) argument = argument->args[0];
    return argument;
}

void dg_rehearsal_count_uses(const dg_pool *pool) {
    for (uint64_t i = 0; i < pool->count; i++) {
        const dg_node *node = pool->nodes[i];
        for (uint32_t a = 0; takes_room(node) && a < node->arg_count; a++)
            if (owner_of(node->args[a])->reached & CLAIMED) owner_of(node->args[a])->reached++;
    }
}

/* The count of idle blocks of that size; NULL if there are too many sizes to follow. */
static int64_t *idle_blocks(dg_rehearsal *rehearsal, int64_t floats) {
    for (int i = 0; i < DG_REHEARSED_SIZES; i++) {
        if (!rehearsal->idle[i].floats) rehearsal->idle[i].floats = floats;
        if (rehearsal->idle[i].floats == floats) return &rehearsal->idle[i].blocks;
    }
    return NULL;
}

static void place(dg_rehearsal *rehearsal, const dg_node *node) {
    int64_t *idle = node->flags & DG_NODE_TRANSIENT ? idle_blocks(rehearsal, node->floats) : NULL;
    if (idle && *idle > 0)
        --*idle;
    else
        rehearsal->bytes += (double)node->floats * sizeof(float) + DG_VALUE_ALIGNMENT;
}

static void let_arguments_go(dg_rehearsal *rehearsal, const dg_node *node) {
    for (uint32_t a = 0; a < node->arg_count; a++) {
        dg_node *owner = owner_of(node->args[a]);
        if (!(owner->flags & DG_NODE_TRANSIENT) || owner->reached <= CLAIMED || --owner->reached > CLAIMED)
            continue;
        int64_t *idle = owner->flags & DG_NODE_PINNED ? NULL : idle_blocks(rehearsal, owner->floats);
        if (idle) ++*idle;
    }
}

void dg_rehearse(dg_rehearsal *rehearsal, dg_expr root) {
    dg_node *last = dg_node_of(root);
    if (!last || last->flags & DG_NODE_COMPUTED) return;
    owner_of(last)->flags |= DG_NODE_PINNED;
    dg_graph *graph = root.pool->graph;
    dg_plan plan = dg_plan_for(graph, last, DG_PLAN_FORWARD);
    dg_node **nodes = plan.nodes;
    for (size_t batch = 0; batch < plan.batch_count; nodes += plan.batch_sizes[batch++]) {
        for (uint32_t i = 0; i < plan.batch_sizes[batch]; i++)
            if (takes_room(nodes[i])) place(rehearsal, nodes[i]);
        for (uint32_t i = 0; i < plan.batch_sizes[batch]; i++) {
            if (!(nodes[i]->reached & CLAIMED)) continue;
            if (takes_room(nodes[i])) let_arguments_go(rehearsal, nodes[i]);
            nodes[i]->flags |= DG_NODE_COMPUTED;
        }
    }
    dg_graph_finish(graph);
}
