/* Inputs that are given as a few values among many equal ones. */
#include "dyngraph/ops/compose.h"

typedef struct {
    int64_t position;
    float value;
} entry;

typedef struct {
    int64_t count;
    float fill;
    entry entries[];
} sparse_attributes;

static void sparse_forward(dg_batch *batch) {
    for (size_t i = 0; i < batch->count; i++) {
        const dg_node *node = batch->nodes[i];
        const sparse_attributes *sparse = dg_attributes(node);
        size_t bytes = (size_t)node->floats * sizeof(float);
        float *dense =
            batch->backend->host ? node->value : dg_queue_temporary(batch->queue, DG_RECORDS, bytes);
        if (!dense) return;
        for (int64_t j = 0; j < node->floats; j++) dense[j] = sparse->fill;
        for (int64_t j = 0; j < sparse->count; j++)
            dense[sparse->entries[j].position] = sparse->entries[j].value;
        if (dense != node->value) batch->backend->upload(batch->call, node->value, dense, bytes);
    }
}

static const dg_op sparse_op = {.name = "input_sparse", .forward = sparse_forward};
static const dg_op one_hot_op = {.name = "one_hot", .forward = sparse_forward};

/* The entries of a new node, for the caller to fill; NULL on failure. */
static entry *sparse_node(dg_graph *graph, const dg_op *op, dg_shape shape, int64_t count, float fill,
                          dg_expr *result) {
    dg_node *node = dg_node_new(graph, op, NULL, 0, dg_extent_of(&shape),
                                sizeof(sparse_attributes) + (size_t)count * sizeof(entry));
    *result = dg_built(graph, node);
    if (!node) return NULL;
    sparse_attributes *sparse = dg_attributes(node);
    sparse->count = count;
    sparse->fill = fill;
    return sparse->entries;
}

dg_expr dg_input_sparse(dg_graph *graph, dg_shape shape, const int32_t *positions, const float *values,
                        int64_t count, float fill) {
    if (!graph) return DG_NONE;
    if (count && !values) return dg_graph_fail(graph, DG_ERROR_ARGUMENT, "input_sparse: given no values");
    int64_t limit = dg_shape_count(shape);
    if (limit > 0 && count && !dg_check_indices(graph, sparse_op.name, positions, count, limit))
        return dg_invalid(graph);
    dg_expr result;
    entry *entries = sparse_node(graph, &sparse_op, shape, count, fill, &result);
    for (int64_t i = 0; entries && i < count; i++) entries[i] = (entry){positions[i], values[i]};
    return result;
}

dg_expr dg_one_hot(dg_graph *graph, int64_t size, const int32_t *indices, int64_t count) {
    if (!graph) return DG_NONE;
    if (size > 0 && !dg_check_indices(graph, one_hot_op.name, indices, count, size)) return dg_invalid(graph);
    dg_expr result;
    entry *entries = sparse_node(graph, &one_hot_op, DG_BATCH_SHAPE(count, size), count, 0, &result);
    for (int64_t i = 0; entries && i < count; i++) entries[i] = (entry){i * size + indices[i], 1};
    return result;
}

dg_expr dg_indicator(dg_graph *graph, int64_t size, const int32_t *positions, int64_t count) {
    dg_expr result;
    entry *entries = sparse_node(graph, &sparse_op, DG_SHAPE(size), count, 0, &result);
    for (int64_t i = 0; entries && i < count; i++) entries[i] = (entry){positions[i], 1};
    return result;
}
