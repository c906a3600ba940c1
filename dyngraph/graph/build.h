/* Adding a node to a graph. The common case is inline, as it runs for every node. */
#ifndef DG_GRAPH_BUILD_H
#define DG_GRAPH_BUILD_H

#include "dyngraph/graph/graph.h"

#include <string.h>

bool dg_pool_grow(dg_pool *pool);
bool dg_link_arguments(dg_node *node);
dg_node *dg_reject_extent(dg_graph *graph, const dg_op *op, dg_extent shape) __attribute__((cold));

/* A pending node in the current pool, one row an example, with room for the op's attributes, which the caller
 * must fill. NULL, with the error recorded, if the shape is not valid or there is no memory. */
__attribute__((always_inline)) static inline dg_node *dg_node_new(dg_graph *graph, const dg_op *op,
                                                                  dg_node *const *args, uint32_t arg_count,
                                                                  dg_extent shape, size_t attribute_bytes) {
    int64_t count = 0;
    if (__builtin_mul_overflow(shape.size, shape.batch, &count) || shape.size < 1 || count < 1 ||
        count > DG_MAX_COUNT)
        return dg_reject_extent(graph, op, shape);
    dg_pool *pool = graph->current;
    if (pool->count == pool->capacity && !dg_pool_grow(pool)) return NULL;
    size_t dims_offset =
        sizeof(dg_node) + arg_count * sizeof(dg_node *) + ((attribute_bytes + 7) & ~(size_t)7);
    size_t dims_bytes = shape.rank > 1 ? (size_t)shape.rank * sizeof(int64_t) : 0;
    dg_node *node = dg_arena_try_alloc(pool->memory, DG_RECORDS, dims_offset + dims_bytes);
    if (!node && !(node = dg_pool_alloc(pool, dims_offset + dims_bytes))) return NULL;

    node->op = op;
    node->pool = pool;
    node->value = node->gradient = NULL;
    node->shape.size = node->width = shape.size;
    node->shape.batch = shape.batch;
    node->shape.rank = shape.rank;
    node->shape.dims =
        dims_bytes ? memcpy((char *)node + dims_offset, shape.dims, dims_bytes) : &node->shape.size;
    node->floats = count;
    node->key = node->mark = node->reached = 0;
    node->awaited = 0;
    node->stage = graph->stage;
    node->built_at = dg_context_now(graph->queue.context);
    node->arg_count = arg_count;
    uint32_t inherited = DG_NODE_GRADIENTS_OFF;
    bool crosses = false;
    for (uint32_t i = 0; i < arg_count; i++) {
        dg_node *arg = node->args[i] = args[i];
        inherited |= arg->flags;
        crosses |= arg->pool != pool && !(arg->flags & DG_NODE_PARAMETER);
    }
    node->flags = (inherited & graph->new_node_flags) | pool->node_flags;
    if (crosses && !dg_link_arguments(node)) return NULL;
    /* A view that nothing uses, such as a cell's last c, must not hold its argument. */
    if (inherited & (DG_NODE_TRANSIENT | DG_NODE_DROPPED) && !op->view) dg_await_arguments(node);
    pool->nodes[pool->count++] = node;
    return node;
}

/* The handle of the node that was just added, or the invalid expression for NULL. */
static inline dg_expr dg_built(dg_graph *graph, const dg_node *node) {
    if (!node) return dg_invalid(graph);
    return (dg_expr){node->pool, node->pool->first_serial + node->pool->count - 1};
}

/* Sets the key from the op's shared attributes, once they are filled, padding included. */
void dg_key_from_attributes(dg_node *node);

#endif
