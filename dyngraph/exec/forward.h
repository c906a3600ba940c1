#ifndef DG_EXEC_FORWARD_H
#define DG_EXEC_FORWARD_H

#include "dyngraph/exec/plan.h"

/* These report through the graph's queue, and leave the evaluation for the caller to finish. */

/* Schedules what `root` needs. */
dg_plan dg_plan_for(dg_graph *graph, dg_node *root, bool for_backward);
/* Computes the plan's pending nodes, unless the queue has failed, and stops at the first failure. */
bool dg_run_plan(dg_graph *graph, const dg_plan *plan);
/* Computes every node of the plan that can be, whatever fails. */
void dg_run_plan_regardless(dg_graph *graph, const dg_plan *plan);

#endif
