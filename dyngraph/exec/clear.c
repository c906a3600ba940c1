/* Clearing and evicting a pool, which first compute what other pools still need from it. */
#include "dyngraph/exec/checking.h"
#include "dyngraph/exec/forward.h"
#include "dyngraph/exec/reuse.h"

static bool is_pending(const dg_node *node) {
    return !(node->flags & (DG_NODE_COMPUTED | DG_NODE_DROPPED));
}

static bool all_dependants_are_computed(const dg_pool *pool) {
    for (const dg_bond *bond = pool->dependants; bond; bond = bond->next_of_producer)
        for (const dg_link *link = bond->links; link; link = link->next)
            if (!(link->consumer->flags & DG_NODE_COMPUTED)) return false;
    return true;
}

/* Whether it is pending only because nothing has used it yet, and awaits nothing. */
static bool is_idle_view(const dg_node *node) {
    return node->op->view && !(node->flags & DG_NODE_AWAITS);
}

static bool has_dropped_argument(const dg_node *node) {
    for (uint32_t i = 0; i < node->arg_count; i++) {
        const dg_node *arg = node->args[i];
        if (arg->flags & DG_NODE_DROPPED || (arg->op->view && arg->args[0]->flags & DG_NODE_DROPPED))
            return true;
    }
    return false;
}

/* Nodes have no lists of consumers, so this takes every pending node that might need `cleared` through
 * dropped ones. */
static void add_nodes_on_dropped(dg_planner *planner, const dg_pool *cleared) {
    for (dg_pool *pool = cleared->graph->pools; pool; pool = pool->next) {
        if (pool == cleared || !pool->may_need_dropped) continue;
        pool->may_need_dropped = false;
        for (uint64_t i = 0; i < pool->count; i++) {
            dg_node *node = pool->nodes[i];
            if (is_pending(node) && !is_idle_view(node) && has_dropped_argument(node))
                dg_planner_pin(planner, node);
        }
    }
}

static void compute_dependants(dg_pool *pool, bool through_dropped) {
    dg_planner planner;
    dg_planner_begin(&planner, pool->graph, DG_PLAN_FORWARD);
    bool any_dropped = false;
    for (dg_bond *bond = pool->dependants; bond; bond = bond->next_of_producer)
        for (dg_link *link = bond->links; link; link = link->next) {
            any_dropped |= (link->consumer->flags & DG_NODE_DROPPED) != 0;
            if (is_pending(link->consumer)) dg_planner_pin(&planner, link->consumer);
        }
    if (any_dropped && through_dropped) add_nodes_on_dropped(&planner, pool);
    dg_plan plan = dg_planner_finish(&planner);
    dg_run_plan_regardless(pool->graph, &plan);
}

static dg_status check_live(dg_pool *pool) {
    if (!pool) return DG_ERROR_ARGUMENT;
    if (pool->memory) return DG_OK;
    return dg_failure_status(
        dg_graph_fail(pool->graph, DG_ERROR_ARGUMENT, "pool \"%s\" has been deleted", pool->name));
}

dg_status dg_pool_clear(dg_pool *pool) {
    dg_status status = check_live(pool);
    if (status != DG_OK) return status;
    dg_graph *graph = pool->graph;
    bool evaluates = !all_dependants_are_computed(pool);
    if (evaluates) compute_dependants(pool, true);
    if (graph->queue.context->checking) evaluates |= !dg_check_borrowed(pool);
    dg_pool_release(pool, graph->queue.error.status == DG_OK ? NULL : &graph->queue.error);
    return evaluates ? dg_graph_finish(graph) : DG_OK;
}

dg_status dg_pool_delete(dg_pool *pool) {
    dg_status status = dg_pool_clear(pool);
    if (pool && pool->memory) dg_pool_remove(pool);
    return status;
}

/* Skipping the rest keeps a long run of evictions linear. */
static uint64_t first_changed_since_eviction(const dg_pool *pool) {
    if (pool->passes_at_eviction != pool->graph->passes) return 0;
    uint64_t first = pool->count;
    while (first > 0 && pool->nodes[first - 1]->stage >= pool->evicted_stages) first--;
    return first;
}

dg_status dg_pool_evict(dg_pool *pool) {
    dg_status status = check_live(pool);
    if (status != DG_OK) return status;
    compute_dependants(pool, false);
    status = dg_graph_finish(pool->graph);
    if (status != DG_OK) return status;
    for (uint64_t i = first_changed_since_eviction(pool); i < pool->count; i++) {
        dg_drop_value(pool->nodes[i]);
        dg_drop_gradient(pool->nodes[i]);
    }
    dg_arena_pool_shrink(pool->memory);
    pool->may_need_dropped = true;
    pool->carried = NULL;
    pool->graph->stage += pool->graph->stage < UINT32_MAX;
    pool->evicted_stages = pool->graph->stage;
    pool->passes_at_eviction = pool->graph->passes;
    return DG_OK;
}
