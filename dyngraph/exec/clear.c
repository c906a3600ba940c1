/* Clearing a pool, which first computes what other pools still need from it. */
#include "dyngraph/exec/checking.h"
#include "dyngraph/exec/forward.h"

static bool has_pending_dependants(const dg_pool *pool) {
    for (const dg_bond *bond = pool->dependants; bond; bond = bond->next_of_producer)
        for (const dg_link *link = bond->links; link; link = link->next)
            if (!(link->consumer->flags & DG_NODE_COMPUTED)) return true;
    return false;
}

static void compute_dependants(dg_pool *pool) {
    dg_planner planner;
    dg_planner_begin(&planner, pool->graph, false);
    for (dg_bond *bond = pool->dependants; bond; bond = bond->next_of_producer)
        for (dg_link *link = bond->links; link; link = link->next) dg_planner_add(&planner, link->consumer);
    dg_plan plan = dg_planner_finish(&planner);
    dg_run_plan_regardless(pool->graph, &plan);
}

dg_status dg_pool_clear(dg_pool *pool) {
    if (!pool) return DG_ERROR_ARGUMENT;
    dg_graph *graph = pool->graph;
    if (!pool->memory)
        return dg_failure_status(
            dg_graph_fail(graph, DG_ERROR_ARGUMENT, "pool \"%s\" has been deleted", pool->name));
    bool evaluates = has_pending_dependants(pool);
    if (evaluates) compute_dependants(pool);
    if (graph->queue.context->checking) evaluates |= !dg_check_borrowed(pool);
    dg_pool_release(pool, graph->queue.error.status == DG_OK ? NULL : &graph->queue.error);
    return evaluates ? dg_graph_finish(graph) : DG_OK;
}

dg_status dg_pool_delete(dg_pool *pool) {
    dg_status status = dg_pool_clear(pool);
    if (pool && pool->memory) dg_pool_remove(pool);
    return status;
}
