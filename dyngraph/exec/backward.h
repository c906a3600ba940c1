/* The backward pass. It leaves every parameter's gradient untouched until the end, when nothing more can be
 * refused. */
#ifndef DG_EXEC_BACKWARD_H
#define DG_EXEC_BACKWARD_H

#include "dyngraph/graph/gradients.h"
#include "dyngraph/graph/graph.h"

typedef struct dg_pass {
    dg_graph *graph;
    dg_gradients *gradients;
    dg_node *loss;
    dg_slot *slots; /* The parameters that have something to commit. */
} dg_pass;

/* Runs up to the commit. After DG_OK the caller must end the pass; on an error it has been ended. */
dg_status dg_pass_begin(dg_pass *pass, dg_expr loss, dg_gradients *gradients);
/* Adds what the pass holds for one parameter to its gradient. */
void dg_pass_commit(dg_pass *pass, dg_slot *slot);
/* Drops whatever was not committed, and finishes the evaluation. */
dg_status dg_pass_end(dg_pass *pass);

/* Reserves the workspace that commits need. */
bool dg_pass_reserve(dg_pass *pass);

#endif
