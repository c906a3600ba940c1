/* What can be asked of a handle, and why one is refused. */
#include "dyngraph/graph/graph.h"

dg_status dg_expr_status(dg_expr x) {
    if (!x.pool) return DG_ERROR_HANDLE;
    if (x.pool == &x.pool->graph->nowhere) return dg_failure_status(x);
    return dg_node_of(x) ? DG_OK : DG_ERROR_STALE;
}

dg_shape dg_expr_shape(dg_expr x) {
    const dg_node *node = dg_node_of(x);
    return node ? dg_shape_of(&node->shape) : (dg_shape){0};
}

dg_graph *dg_expr_graph(dg_expr x) {
    return x.pool ? x.pool->graph : NULL;
}

dg_expr dg_reject_handle(dg_graph *graph, const char *user, dg_expr x) {
    if (!x.pool) return dg_graph_fail(graph, DG_ERROR_HANDLE, "%s: given the zero expression", user);
    if (x.pool->graph != graph)
        return dg_graph_fail(graph, DG_ERROR_HANDLE, "%s: given expressions of two different graphs", user);
    if (x.pool == &graph->nowhere)
        return dg_graph_fail(graph, dg_failure_status(x), "%s: given the result of an op that failed", user);
    if (!x.pool->name[0])
        return dg_graph_fail(graph, DG_ERROR_STALE, "%s: given a parameter whose model has been freed", user);
    if (x.serial < x.pool->born_serial)
        return dg_graph_fail(graph, DG_ERROR_STALE,
                             "%s: given a stale expression, whose pool has been deleted", user);
    return dg_graph_fail(graph, DG_ERROR_STALE, "%s: given a stale expression: pool \"%s\" has been %s", user,
                         x.pool->name, x.pool->memory ? "cleared" : "deleted");
}
