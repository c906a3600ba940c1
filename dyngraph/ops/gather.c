/* Ops in which each row of the result is a run of the argument, from an offset worked out when it is built.
 */
#include "dyngraph/ops/compose.h"
#include "dyngraph/ops/mover.h"

static void gather_run(dg_batch *batch) {
    dg_mover mover = dg_mover_begin(batch, false);
    for (size_t i = 0; i < batch->count; i++) {
        dg_node *node = batch->nodes[i];
        const int64_t *offsets = dg_attributes(node);
        for (int64_t row = 0, rows = dg_row_count(node); row < rows; row++)
            dg_move(&mover, node, row * batch->width, node->args[0], offsets[row], batch->width);
    }
    dg_mover_flush(&mover);
}

static const dg_op pick_op = {.name = "pick", .forward = gather_run, .backward = gather_run};
static const dg_op unfold_op = {.name = "unfold", .forward = gather_run, .backward = gather_run};

/* The offsets of a new node, for the caller to fill; NULL on failure. */
static int64_t *gather(dg_operands *call, const dg_op *op, dg_node *source, dg_shape shape, int64_t width,
                       dg_expr *result) {
    int64_t count = dg_shape_count(shape), rows = count > 0 ? count / width : 0;
    dg_node *node =
        dg_node_new(call->graph, op, &source, 1, dg_extent_of(&shape), (size_t)rows * sizeof(int64_t));
    *result = dg_built(call->graph, node);
    if (!node) return NULL;
    node->width = width;
    return dg_attributes(node);
}

dg_expr dg_pick(dg_expr x, int axis, int32_t index) {
    dg_composite op;
    if (!DG_COMPOSE(&op, "pick", x) || !dg_require_axis(&op, &axis) ||
        !dg_check_indices(op.graph, "pick", &index, 1, op.args[0]->shape.dims[axis]))
        return dg_refused(&op);
    dg_shape shape = dg_expr_shape(x);
    dg_remove_axis(&shape, axis);
    return dg_composed(&op, dg_reshape(dg_slice(x, axis, index, (int64_t)index + 1), shape));
}

dg_expr dg_pick_batch(dg_expr x, int axis, const int32_t *indices, int64_t count) {
    dg_operands call = dg_operands_of("pick_batch", x, x);
    dg_node *source = dg_take(&call, x);
    if (!source) return call.failure;
    dg_shape shape = dg_shape_of(&source->shape);
    if (!dg_resolve_axis(&call, source, &axis) ||
        !dg_check_indices(call.graph, call.name, indices, count, shape.dims[axis]))
        return dg_invalid(call.graph);
    if (shape.batch > 1 && shape.batch != count)
        return dg_graph_fail(call.graph, DG_ERROR_SHAPE,
                             "pick_batch: shape %s takes %" PRId64 " indices, not %" PRId64,
                             DG_SHAPE_TEXT(shape), shape.batch, count);
    int64_t outer = dg_span(&source->shape, 0, axis), extent = shape.dims[axis],
            inner = source->shape.size / outer / extent;
    dg_remove_axis(&shape, axis);
    shape.batch = count;
    dg_expr result;
    int64_t *offset = gather(&call, &pick_op, source, shape, inner, &result);
    for (int64_t example = 0; offset && example < count; example++)
        for (int64_t i = 0; i < outer; i++)
            *offset++ = dg_example_offset(source, example) + (i * extent + indices[example]) * inner;
    return result;
}

dg_expr dg_pick_labels(dg_expr x, const int32_t *labels) {
    dg_operands call = dg_operands_of("pick", x, x);
    dg_node *source = dg_take(&call, x);
    if (!source) return call.failure;
    dg_shape shape = dg_shape_of(&source->shape);
    int64_t classes = dg_last_dim(&source->shape), vectors = dg_extent_count(&source->shape) / classes;
    shape.dims[shape.rank - 1] = 1;
    dg_expr result;
    int64_t *offsets = gather(&call, &pick_op, source, shape, 1, &result);
    for (int64_t i = 0; offsets && i < vectors; i++) offsets[i] = i * classes + labels[i];
    return result;
}

dg_expr dg_unfold(dg_expr x, int axis, int64_t width, int64_t stride) {
    dg_operands call = dg_operands_of("unfold", x, x);
    dg_node *source = dg_take(&call, x);
    if (!source) return call.failure;
    const dg_extent *from = &source->shape;
    int64_t outer = dg_span(from, 0, axis), extent = from->dims[axis], inner = from->size / outer / extent;
    int64_t windows = (extent - width) / stride + 1;
    dg_expr result;
    int64_t *offset =
        gather(&call, &unfold_op, source, DG_BATCH_SHAPE(from->batch, outer, windows, width * inner),
               width * inner, &result);
    for (int64_t i = 0; offset && i < from->batch * outer; i++)
        for (int64_t j = 0; j < windows; j++) *offset++ = (i * extent + j * stride) * inner;
    return result;
}
