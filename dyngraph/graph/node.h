/* A node's record, and what an op is. */
#ifndef DG_GRAPH_NODE_H
#define DG_GRAPH_NODE_H

#include "dyngraph/graph/shape.h"

typedef struct dg_node dg_node;
typedef struct dg_batch dg_batch;

/* Nodes run together if they have the same op, width and key, and the same leading `shared_bytes` of
 * attributes. */
typedef struct {
    const char *name;
    void (*forward)(dg_batch *batch);
    /* Adds to the arguments' gradients. */
    void (*backward)(dg_batch *batch);
    size_t shared_bytes;
    /* Further results of the node's shape that follow its value, and have gradients; views expose them. */
    int extra_results;
    /* Has no kernels: the value and gradient are those of its argument, in its pool, from the int64_t
     * attribute on. */
    bool view;
} dg_op;

enum {
    DG_NODE_COMPUTED = 1,
    DG_NODE_NEEDS_GRADIENT = 2,
    DG_NODE_PARAMETER = 4,
    DG_NODE_GONE = 8, /* Stands in for an argument whose pool has been cleared. */
    DG_NODE_GRADIENTS_OFF = 16,
    DG_NODE_PACKED = 32, /* A parameter that only products can read as it is stored. */
};

struct dg_node {
    const dg_op *op;
    dg_pool *pool;
    float *value, *gradient;
    dg_extent shape;
    int64_t width;  /* The values in one row of the result; kernels see size / width rows an example. */
    int64_t floats; /* What the value takes, with extra results and whatever forward saves for backward. */
    uint64_t key;
    uint64_t built_at;
    uint32_t arg_count, flags;

    /* The executor's, and meaningful only while `mark` is one of its current marks. */
    uint64_t mark;
    dg_node *next, *waiters;
    struct dg_group *group;
    uint32_t depth, cursor;

    dg_node *args[]; /* Then the op's attributes, then the dimensions if there are several. */
};

static inline void *dg_attributes(const dg_node *node) {
    return (void *)(node->args + node->arg_count);
}

#endif
