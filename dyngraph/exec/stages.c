/* Backward over dropped values. The nodes built between two evictions are a stage, and depend on no later
 * one. Stages run last to first, and each recomputes what it needs and drops that again, so one stage's
 * values are live at a time. */
#include "dyngraph/exec/backward.h"
#include "dyngraph/exec/forward.h"
#include "dyngraph/exec/reuse.h"

#include <string.h>

/* Splits the batches by stage, keeping their order within each; NULL, having failed, if there is no memory.
 */
static dg_plan *split_by_stage(dg_queue *queue, const dg_plan *whole, uint32_t *count) {
    uint32_t first = UINT32_MAX, last = 0;
    for (size_t i = 0; i < whole->node_count; i++) {
        if (whole->nodes[i]->stage < first) first = whole->nodes[i]->stage;
        if (whole->nodes[i]->stage > last) last = whole->nodes[i]->stage;
    }
    *count = last - first + 1;
    size_t header_bytes = *count * (sizeof(dg_plan) + sizeof(size_t));
    dg_plan *stages = dg_queue_scratch(
        queue, DG_RECORDS, header_bytes + whole->node_count * (sizeof(dg_node *) + sizeof(uint32_t)));
    if (!stages) return NULL;
    memset(stages, 0, header_bytes);
    size_t *open_batch = (size_t *)(stages + *count);
    dg_node **nodes = (dg_node **)(open_batch + *count);
    uint32_t *sizes = (uint32_t *)(nodes + whole->node_count);
    for (size_t i = 0; i < whole->node_count; i++) stages[whole->nodes[i]->stage - first].node_count++;
    for (size_t i = 0, used = 0; i < *count; i++) {
        size_t size = stages[i].node_count;
        stages[i] = (dg_plan){.nodes = nodes + used, .batch_sizes = sizes + used};
        used += size;
    }
    dg_node **node = whole->nodes;
    for (size_t batch = 1; batch <= whole->batch_count; batch++)
        for (uint32_t i = 0; i < whole->batch_sizes[batch - 1]; i++, node++) {
            uint32_t index = (*node)->stage - first;
            dg_plan *stage = &stages[index];
            if (open_batch[index] != batch) stage->batch_sizes[stage->batch_count++] = 0;
            open_batch[index] = batch;
            stage->batch_sizes[stage->batch_count - 1]++;
            stage->nodes[stage->node_count++] = *node;
        }
    return stages;
}

static dg_plan plan_revival(dg_graph *graph, const dg_plan *stage) {
    dg_planner planner;
    dg_planner_begin(&planner, graph, DG_PLAN_FORWARD);
    for (size_t i = 0; i < stage->node_count; i++) {
        dg_node *node = stage->nodes[i];
        for (uint32_t j = 0; j < node->arg_count; j++) dg_planner_add(&planner, node->args[j]);
        dg_planner_add(&planner, node);
    }
    dg_plan revival = dg_planner_finish(&planner);
    revival.keeps_values = true;
    for (size_t i = 0; i < revival.node_count; i++) {
        dg_node *node = revival.nodes[i];
        if (node->flags & DG_NODE_DROPPED) node->flags |= DG_NODE_REVIVED;
    }
    return revival;
}

/* Nodes of earlier stages that were revived stay for their own turn, but no view may outlast its argument. */
static void drop_revived(const dg_plan *plan, uint32_t stage) {
    for (size_t i = 0; i < plan->node_count; i++) {
        dg_node *node = plan->nodes[i];
        if (node->op->view) {
            if (node->args[0]->flags & (DG_NODE_REVIVED | DG_NODE_DROPPED)) dg_mark_dropped(node);
        } else if (node->flags & DG_NODE_REVIVED && node->stage == stage) {
            dg_drop_gradient(node);
            dg_drop_value(node);
            node->pool->has_free_chunks = true;
        }
    }
}

static void shrink_pools(const dg_plan *plan) {
    for (size_t i = 0; i < plan->node_count; i++) {
        dg_pool *pool = plan->nodes[i]->pool;
        if (pool->has_free_chunks) dg_arena_pool_shrink(pool->memory);
        pool->has_free_chunks = false;
    }
}

bool dg_pass_run_in_stages(dg_pass *pass) {
    dg_graph *graph = pass->graph;
    dg_plan whole = dg_plan_for(graph, pass->loss, DG_PLAN_BACKWARD_ONLY);
    if (!whole.node_count) return dg_queue_ok(&graph->queue);
    /* What an earlier pass left revived may have gained views since. */
    for (size_t i = 0; i < whole.node_count; i++) whole.nodes[i]->flags &= ~(uint32_t)DG_NODE_REVIVED;
    uint32_t count = 0;
    dg_plan *stages = split_by_stage(&graph->queue, &whole, &count);
    if (!stages || !dg_pass_seed(pass)) return false;
    while (count--) {
        const dg_plan *stage = &stages[count];
        if (!stage->node_count) continue;
        dg_plan revival = plan_revival(graph, stage);
        if (!dg_run_plan(graph, &revival) || !dg_pass_run(pass, stage) || !dg_pass_settle_deferred(pass))
            return false;
        drop_revived(&revival, stage->nodes[0]->stage);
        drop_revived(stage, stage->nodes[0]->stage);
        shrink_pools(stage);
    }
    return true;
}
