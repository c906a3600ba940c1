/* Weighs nodes without computing them. */
#ifndef DG_SEARCH_WEIGH_H
#define DG_SEARCH_WEIGH_H

#include "dyngraph/graph.h"

/* What the pool holds now. */
double dg_weigh_held(const dg_pool *pool);
/* The schedule, tables and kernels' workspace that computing its pending nodes would take. */
double dg_weigh_scratch(const dg_pool *pool);

/* Follows the executor through pending nodes, reusing transient values as it does. Starts zeroed. */
enum { DG_REHEARSED_SIZES = 64 };
typedef struct {
    double bytes; /* What their pools would have to hand out. */
    struct {
        int64_t floats, blocks;
    } idle[DG_REHEARSED_SIZES];
} dg_rehearsal;

/* First claim the pools, then count the uses in each. A rehearsal leaves their nodes marked as computed, with
 * no values, so they must then be released unread. Other pools' nodes are weighed and left as they are. */
void dg_rehearsal_claim(const dg_pool *pool);
void dg_rehearsal_count_uses(const dg_pool *pool);
/* Does nothing for an expression that cannot be used. A failure goes to the graph. */
void dg_rehearse(dg_rehearsal *rehearsal, dg_expr root);

#endif
