/* Ops that run along one axis: extremes, the k largest, and running sums. Those that choose keep the
 * positions that they chose, on the device, after their values. */
#include "dyngraph/ops/compose.h"

/* A row of the result is [k, inner]. */
typedef struct {
    dg_lines lines;
    int64_t k;
} line_attributes;

static const line_attributes *how_of(const dg_batch *batch) {
    return dg_attributes(batch->nodes[0]);
}

static int64_t source_width(const line_attributes *how) {
    return how->lines.extent * how->lines.inner;
}

/* With `k` of 0 the axis is removed. */
static dg_node *line_node(dg_composite *call, const dg_op *op, dg_expr x, int axis, int64_t k) {
    dg_node *source = dg_take(&call->call, x);
    if (!source || !dg_resolve_axis(&call->call, source, &axis)) return NULL;
    dg_shape shape = dg_shape_of(&source->shape);
    line_attributes how = {{shape.dims[axis], dg_span(&source->shape, axis + 1, shape.rank)}, k ? k : 1};
    if (!dg_require(call, how.lines.extent <= INT32_MAX, "the axis is shorter than 2^31",
                    (double)how.lines.extent))
        return NULL;
    shape.dims[axis] = k;
    if (!k) dg_remove_axis(&shape, axis);
    dg_node *node = dg_node_new(call->graph, op, &source, 1, dg_extent_of(&shape), sizeof how);
    if (!node) return NULL;
    *(line_attributes *)dg_attributes(node) = how;
    dg_key_from_attributes(node);
    node->width = how.k * how.lines.inner;
    return node;
}

static void choice_backward(dg_batch *batch) {
    const line_attributes *how = how_of(batch);
    dg_rows dx = dg_gradient_rows(batch, 0, source_width(how)),
            dy = dg_gradient_rows(batch, DG_SELF, batch->width);
    dg_rows positions = dg_trailing_rows(batch, 1, batch->width, false);
    if (dx && dg_batch_ok(batch))
        batch->backend->scatter(batch->call, how->lines, how->k, dx, positions, dy, batch->rows);
}

static dg_expr choice(dg_composite *call, const dg_op *op, dg_expr x, int axis, int64_t k) {
    dg_node *node = line_node(call, op, x, axis, k);
    if (node) node->floats *= 2;
    return dg_built(call->graph, node);
}

#define LINE_OP(op_name, forward_function, backward_function)                                                \
    {                                                                                                        \
        .name = (op_name), .forward = (forward_function), .backward = (backward_function),                   \
        .shared_bytes = sizeof(line_attributes)                                                              \
    }

static void extreme_forward(dg_batch *batch);
static const dg_op max_op = LINE_OP("max_axis", extreme_forward, choice_backward),
                   min_op = LINE_OP("min_axis", extreme_forward, choice_backward);

static void extreme_forward(dg_batch *batch) {
    const line_attributes *how = how_of(batch);
    dg_rows y = dg_value_rows(batch, DG_SELF, batch->width), x = dg_value_rows(batch, 0, source_width(how));
    dg_rows positions = dg_trailing_rows(batch, 1, batch->width, false);
    if (dg_batch_ok(batch))
        batch->backend->extreme(batch->call, how->lines, batch->nodes[0]->op == &min_op, y, positions, x,
                                batch->rows);
}

dg_expr dg_max_axis(dg_expr x, int axis) {
    dg_composite call;
    return DG_COMPOSE(&call, max_op.name, x) ? choice(&call, &max_op, x, axis, 0) : dg_refused(&call);
}

dg_expr dg_min_axis(dg_expr x, int axis) {
    dg_composite call;
    return DG_COMPOSE(&call, min_op.name, x) ? choice(&call, &min_op, x, axis, 0) : dg_refused(&call);
}

static void top_k_forward(dg_batch *batch) {
    int64_t n = how_of(batch)->lines.extent;
    dg_rows x = dg_value_rows(batch, 0, n);
    for (size_t i = 0; i < batch->count && dg_batch_ok(batch); x += dg_row_count(batch->nodes[i++])) {
        const dg_node *node = batch->nodes[i];
        int32_t *positions = (int32_t *)(node->value + dg_extent_count(&node->shape));
        batch->backend->top_k(batch->call, false, node->value, positions, batch->width, x, dg_row_count(node),
                              n);
    }
}

static void kmax_forward(dg_batch *batch) {
    top_k_forward(batch);
    int64_t k = batch->width, n = how_of(batch)->lines.extent;
    dg_rows y = dg_value_rows(batch, DG_SELF, k), x = dg_value_rows(batch, 0, n);
    dg_rows positions = dg_trailing_rows(batch, 1, k, false);
    if (dg_batch_ok(batch)) batch->backend->restore_order(batch->call, k, y, positions, x, batch->rows, n);
}

static dg_expr largest(const dg_op *op, dg_expr x, int axis, int64_t k) {
    dg_composite call;
    if (!DG_COMPOSE(&call, op->name, x) || !dg_require_axis(&call, &axis)) return dg_refused(&call);
    const dg_extent *shape = &call.args[0]->shape;
    if (k < 1 || k > shape->dims[axis])
        return dg_graph_fail(call.graph, DG_ERROR_SHAPE, "%s: cannot take %" PRId64 " from axis %d of %s",
                             op->name, k, axis, DG_EXTENT_TEXT(shape));
    return dg_composed(&call, dg_swap_with_last(choice(&call, op, dg_swap_with_last(x, axis), -1, k), axis));
}

dg_expr dg_top_k(dg_expr x, int axis, int64_t k) {
    static const dg_op op = LINE_OP("top_k", top_k_forward, choice_backward);
    return largest(&op, x, axis, k);
}

dg_expr dg_kmax_pool(dg_expr x, int axis, int64_t k) {
    static const dg_op op = LINE_OP("kmax_pool", kmax_forward, choice_backward);
    return largest(&op, x, axis, k);
}

static void hardmax_forward(dg_batch *batch) {
    const dg_backend *backend = batch->backend;
    dg_lines lines = how_of(batch)->lines;
    dg_rows y = dg_value_rows(batch, DG_SELF, lines.extent), x = dg_value_rows(batch, 0, lines.extent);
    dg_rows peaks = dg_temporary_rows(batch, 1), positions = dg_temporary_rows(batch, 1);
    if (!dg_batch_ok(batch)) return;
    backend->extreme(batch->call, lines, false, peaks, positions, x, batch->rows);
    /* Makes each peak 1, unless it is a NaN. */
    backend->unary(batch->call, &(dg_unary){DG_FN_CLAMP, 1, 1}, peaks, peaks, batch->rows, 1);
    backend->fill(batch->call, y, 0, batch->rows, lines.extent);
    backend->scatter(batch->call, lines, 1, y, positions, peaks, batch->rows);
}

static void straight_through_backward(dg_batch *batch) {
    dg_rows dx = dg_gradient_rows(batch, 0, batch->width),
            dy = dg_gradient_rows(batch, DG_SELF, batch->width);
    if (dx && dg_batch_ok(batch)) batch->backend->accumulate(batch->call, dx, dy, batch->rows, batch->width);
}

dg_expr dg_hardmax(dg_expr x, bool straight_through) {
    static const dg_op op = LINE_OP("hardmax", hardmax_forward, straight_through_backward);
    dg_composite call;
    if (!DG_COMPOSE(&call, op.name, x)) return dg_refused(&call);
    dg_node *node = line_node(&call, &op, x, -1, dg_last_dim(&call.args[0]->shape));
    if (node && !straight_through) dg_cut_gradient(node);
    return dg_built(call.graph, node);
}

static void cumsum_run(dg_batch *batch) {
    bool backward = batch->pass;
    int64_t n = batch->width;
    dg_rows to = backward ? dg_gradient_rows(batch, 0, n) : dg_value_rows(batch, DG_SELF, n);
    dg_rows from = backward ? dg_gradient_rows(batch, DG_SELF, n) : dg_value_rows(batch, 0, n);
    if (to && dg_batch_ok(batch))
        batch->backend->scan(batch->call, how_of(batch)->lines, backward, to, from, batch->rows);
}

dg_expr dg_cumsum(dg_expr x, int axis) {
    static const dg_op op = LINE_OP("cumsum", cumsum_run, cumsum_run);
    dg_composite call;
    if (!DG_COMPOSE(&call, op.name, x) || !dg_require_axis(&call, &axis)) return dg_refused(&call);
    return dg_built(call.graph, line_node(&call, &op, x, axis, call.args[0]->shape.dims[axis]));
}
