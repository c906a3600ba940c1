#include "dyngraph/exec/forward.h"
#include "dyngraph/exec/batch.h"
#include "dyngraph/exec/checking.h"
#include "dyngraph/exec/profile.h"

dg_plan dg_plan_for(dg_graph *graph, dg_node *root, bool for_backward) {
    dg_planner planner;
    dg_planner_begin(&planner, graph, for_backward);
    dg_planner_add(&planner, root);
    return dg_planner_finish(&planner);
}

__attribute__((noinline)) static bool place_slowly(dg_queue *queue, dg_node *node) {
    dg_refusal refusal;
    node->value =
        dg_arena_alloc_slow(node->pool->memory, DG_VALUES, (size_t)node->floats * sizeof(float), &refusal);
    return node->value || dg_queue_fail(queue, DG_ERROR_MEMORY, "%s %s: %s", node->op->name,
                                        DG_EXTENT_TEXT(&node->shape), refusal.message);
}

/* A node that was placed by an evaluation that then failed keeps its place. */
static bool place(dg_queue *queue, dg_node *node) {
    if (node->value) return true;
    node->value = dg_arena_try_alloc(node->pool->memory, DG_VALUES, (size_t)node->floats * sizeof(float));
    return node->value || place_slowly(queue, node);
}

__attribute__((always_inline)) static inline bool run_batch(dg_graph *graph, dg_batch *batch,
                                                            dg_node *const *nodes, size_t count) {
    const dg_op *op = nodes[0]->op;
    if (op->view) {
        for (size_t i = 0; i < count; i++) {
            nodes[i]->value = nodes[i]->args[0]->value + *(int64_t *)dg_attributes(nodes[i]);
            nodes[i]->flags |= DG_NODE_COMPUTED;
        }
        return true;
    }
    double start = dg_profile_clock(graph);
    int64_t rows = 0;
    for (size_t i = 0; i < count; i++) {
        if (!place(&graph->queue, nodes[i])) return false;
        rows += dg_row_count(nodes[i]);
    }
    batch->nodes = nodes;
    batch->count = count;
    batch->rows = rows;
    batch->width = nodes[0]->width;
    op->forward(batch);
    dg_queue_next_batch(&graph->queue);
    if (!dg_queue_ok(&graph->queue)) return false;
    if (graph->profile) dg_profile_add(graph, op->name, "forward", count, start);
    if (graph->queue.context->checking && !dg_check_value(graph, nodes[0])) return false;
    for (size_t i = 0; i < count; i++) nodes[i]->flags |= DG_NODE_COMPUTED;
    return true;
}

static dg_batch forward_batch(dg_graph *graph) {
    return (dg_batch){.queue = &graph->queue, .backend = graph->queue.backend, .call = &graph->queue.call};
}

/* Moves the pending nodes to the front, and counts them. */
static size_t pending_first(dg_node **nodes, size_t count) {
    size_t pending = 0;
    for (size_t i = 0; i < count; i++) {
        dg_node *node = nodes[i];
        if (node->flags & DG_NODE_COMPUTED) continue;
        nodes[i] = nodes[pending];
        nodes[pending++] = node;
    }
    return pending;
}

bool dg_run_plan(dg_graph *graph, const dg_plan *plan) {
    if (!dg_queue_ok(&graph->queue)) return false;
    if (graph->queue.context->checking && !dg_check_all_borrowed(graph)) return false;
    dg_batch batch = forward_batch(graph);
    dg_node **nodes = plan->nodes;
    for (size_t i = 0; i < plan->batch_count; nodes += plan->batch_sizes[i++]) {
        size_t count = plan->has_computed ? pending_first(nodes, plan->batch_sizes[i]) : plan->batch_sizes[i];
        if (count && !run_batch(graph, &batch, nodes, count)) return false;
    }
    return true;
}

static bool can_run(const dg_node *node) {
    for (uint32_t i = 0; i < node->arg_count; i++)
        if (!(node->args[i]->flags & DG_NODE_COMPUTED)) return false;
    return !(node->flags & DG_NODE_COMPUTED);
}

void dg_run_plan_regardless(dg_graph *graph, const dg_plan *plan) {
    dg_queue *queue = &graph->queue;
    dg_error first = {DG_OK, ""};
    dg_queue_take_error(queue, &first);
    if (!dg_run_plan(graph, plan)) {
        /* Alone, a node may fit where its batch did not. A failure that recurs is reported then. */
        bool may_recur = queue->error.status == DG_ERROR_MEMORY;
        dg_queue_take_error(queue, first.status == DG_OK && !may_recur ? &first : NULL);
        dg_batch batch = forward_batch(graph);
        for (size_t i = 0; i < plan->node_count; i++)
            if (can_run(plan->nodes[i]) && !run_batch(graph, &batch, &plan->nodes[i], 1))
                dg_queue_take_error(queue, first.status == DG_OK ? &first : NULL);
    }
    if (first.status != DG_OK) queue->error = first;
}
