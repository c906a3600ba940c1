/* Scheduling: which nodes to run, in which batches, in time linear in those nodes and their arguments. */
#ifndef DG_EXEC_PLAN_H
#define DG_EXEC_PLAN_H

#include "dyngraph/graph/graph.h"

/* Batches in an order that respects dependencies. The arrays are scratch. */
typedef struct {
    dg_node **nodes;
    uint32_t *batch_sizes;
    size_t node_count, batch_count;
    bool has_computed; /* Whether some nodes are there only for backward. */
} dg_plan;

enum { DG_PLANNER_FIRST_BUCKETS = 64 };

typedef struct {
    dg_graph *graph;
    uint64_t mark, now;
    double start;
    bool for_backward, has_computed;
    bool refused; /* Whether nodes were left out for want of memory. */
    size_t node_count, group_count;
    struct dg_group *groups, **buckets, *first_buckets[DG_PLANNER_FIRST_BUCKETS];
    size_t bucket_count;
} dg_planner;

/* A plan holds the pending nodes that its roots depend on and, for backward, the computed ones that need
 * gradients. Nodes that can never be computed fail the graph's queue, and are left out with all that depends
 * on them. */
void dg_planner_begin(dg_planner *planner, dg_graph *graph, bool for_backward);
void dg_planner_add(dg_planner *planner, dg_node *root);
dg_plan dg_planner_finish(dg_planner *planner);

/* Whether the node's arguments are still what it was built on; fails the queue if not. `purpose` is a past
 * participle. */
bool dg_check_arguments(dg_graph *graph, const dg_node *node, const char *purpose);

#endif
