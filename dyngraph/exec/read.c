/* The calls that compute expressions and hand their values out. */
#include "dyngraph/exec/batch.h"
#include "dyngraph/exec/forward.h"
#include "dyngraph/exec/profile.h"
#include "dyngraph/ops.h"

#include <inttypes.h>

static dg_status rejected(const char *user, dg_expr x) {
    return dg_failure_status(dg_reject_handle(dg_expr_graph(x), user, x));
}

static bool compute(dg_graph *graph, dg_node *node) {
    if (node->flags & DG_NODE_COMPUTED) return true;
    dg_plan plan = dg_plan_for(graph, node, false);
    return dg_run_plan(graph, &plan);
}

dg_status dg_forward(const dg_expr *expressions, size_t count) {
    if (!count) return DG_OK;
    if (!expressions) return DG_ERROR_ARGUMENT;
    dg_graph *graph = NULL;
    for (size_t i = 0; i < count && !graph; i++) graph = dg_expr_graph(expressions[i]);
    for (size_t i = 0; i < count; i++)
        if (!dg_node_of(expressions[i]) || dg_expr_graph(expressions[i]) != graph)
            return dg_failure_status(dg_reject_handle(graph, "forward", expressions[i]));
    dg_planner planner;
    dg_planner_begin(&planner, graph, false);
    for (size_t i = 0; i < count; i++) dg_planner_add(&planner, dg_node_of(expressions[i]));
    dg_plan plan = dg_planner_finish(&planner);
    dg_run_plan(graph, &plan);
    return dg_graph_finish(graph);
}

dg_status dg_read(dg_expr x, float *values, size_t count) {
    dg_node *node = dg_node_of(x);
    if (!node) return rejected("read", x);
    dg_graph *graph = x.pool->graph;
    dg_queue *queue = &graph->queue;
    if (!values || count != (size_t)dg_extent_count(&node->shape))
        dg_queue_fail(queue, DG_ERROR_SHAPE, "read: %s %s does not have %zu values", node->op->name,
                      DG_EXTENT_TEXT(&node->shape), values ? count : 0);
    else if (node->flags & DG_NODE_PARAMETER)
        dg_param_read(dg_slot_of(node)->param, 0, values, count, &queue->error);
    else if (compute(graph, node))
        dg_queue_download(queue, values, node->value, count * sizeof(float));
    return dg_graph_finish(graph);
}

const float *dg_view(dg_expr x) {
    dg_node *node = dg_node_of(x);
    if (!node) {
        rejected("view", x);
        return NULL;
    }
    dg_graph *graph = x.pool->graph;
    if (node->flags & DG_NODE_PARAMETER || !graph->queue.backend->host)
        dg_queue_fail(&graph->queue, DG_ERROR_ARGUMENT, "view: %s cannot be viewed in place; use dg_read",
                      graph->queue.backend->host ? "a parameter" : "a value on a device");
    else
        compute(graph, node);
    return dg_graph_finish(graph) == DG_OK ? node->value : NULL;
}

static void top_k(dg_graph *graph, const dg_node *node, int64_t k, bool normalise, float *values,
                  int32_t *indices) {
    dg_queue *queue = &graph->queue;
    double start = dg_profile_clock(graph);
    int64_t n = dg_last_dim(&node->shape), m = dg_extent_count(&node->shape) / n;
    size_t bytes = (size_t)(m * k) * sizeof(float);
    float **rows = dg_queue_table(queue, m);
    float *found = queue->backend->host ? values : dg_queue_temporary(queue, DG_VALUES, bytes);
    int32_t *places = queue->backend->host ? indices : dg_queue_temporary(queue, DG_VALUES, bytes);
    if (!rows || !found || !places) return;
    for (int64_t i = 0; i < m; i++) rows[i] = node->value + i * n;
    queue->backend->top_k(&queue->call, normalise, found, places, k, rows, m, n);
    if (!queue->backend->host && dg_queue_ok(queue))
        queue->backend->download(&queue->call, (void *[]){values, indices}, (const void *[]){found, places},
                                 (size_t[]){bytes, bytes}, 2);
    if (graph->profile) dg_profile_add(graph, "top_k", "forward", 1, start);
}

dg_status dg_read_top_k(dg_expr x, int64_t k, bool log_softmax, float *values, int32_t *indices) {
    dg_node *node = dg_node_of(x);
    if (node && node->flags & DG_NODE_PARAMETER) node = dg_node_of(x = dg_detach(x));
    if (!node) return rejected("top_k", x);
    dg_graph *graph = x.pool->graph;
    int64_t n = dg_last_dim(&node->shape);
    if (k < 1 || k > n || n > INT32_MAX || !values || !indices)
        dg_queue_fail(&graph->queue, DG_ERROR_ARGUMENT, "top_k: cannot give the best %" PRId64 " of %s%s", k,
                      DG_EXTENT_TEXT(&node->shape), values && indices ? "" : " without arrays for them");
    else if (compute(graph, node))
        top_k(graph, node, k, log_softmax, values, indices);
    return dg_graph_finish(graph);
}
