/* Softmax along the last axis, and the losses that are fused with it. */
#include "dyngraph/ops/op.h"

/* The key tells whether to take logarithms. */
static void softmax_forward(dg_batch *batch) {
    int64_t n = batch->width;
    dg_rows y = dg_value_rows(batch, DG_SELF, n), x = dg_value_rows(batch, 0, n);
    if (dg_batch_ok(batch)) batch->backend->softmax(batch->call, batch->nodes[0]->key, y, x, batch->rows, n);
}

static void softmax_backward(dg_batch *batch) {
    int64_t n = batch->width;
    dg_rows dx = dg_gradient_rows(batch, 0, n), dy = dg_gradient_rows(batch, DG_SELF, n);
    dg_rows y = dg_value_rows(batch, DG_SELF, n);
    if (dx && dg_batch_ok(batch))
        batch->backend->softmax_gradient(batch->call, batch->nodes[0]->key, dx, dy, y, batch->rows, n);
}

static const dg_op softmax_op = {.name = "softmax", .forward = softmax_forward, .backward = softmax_backward};
static const dg_op log_softmax_op = {
    .name = "log_softmax", .forward = softmax_forward, .backward = softmax_backward};

static dg_expr softmax(const dg_op *op, dg_expr x) {
    dg_operands call = dg_operands_of(op->name, x, x);
    dg_node *source = dg_take(&call, x);
    if (!source) return call.failure;
    if (!dg_resolve_axis(&call, source, &(int){-1})) return dg_invalid(call.graph);
    dg_node *node = dg_node_new(call.graph, op, &source, 1, source->shape, 0);
    if (!node) return dg_invalid(call.graph);
    node->width = dg_last_dim(&source->shape);
    node->key = op == &log_softmax_op;
    return dg_built(call.graph, node);
}

dg_expr dg_softmax(dg_expr x) {
    return softmax(&softmax_op, x);
}

dg_expr dg_log_softmax(dg_expr x) {
    return softmax(&log_softmax_op, x);
}

/* A loss's key is the number of classes, and its attributes are its labels, if it has any. */
enum { SAVED_FLOATS = 2 };
static const dg_op logsumexp_op;

static const int32_t *labels_of(dg_batch *batch) {
    if (batch->nodes[0]->op == &logsumexp_op) return NULL;
    int32_t *labels = dg_queue_temporary(batch->queue, DG_RECORDS, (size_t)batch->rows * sizeof *labels);
    for (size_t i = 0, used = 0; labels && i < batch->count; i++) {
        const int32_t *own = dg_attributes(batch->nodes[i]);
        for (int64_t j = 0; j < dg_extent_count(&batch->nodes[i]->shape); j++) labels[used++] = own[j];
    }
    return labels;
}

static void loss_forward(dg_batch *batch) {
    int64_t n = (int64_t)batch->nodes[0]->key;
    dg_rows y = dg_value_rows(batch, DG_SELF, 1), x = dg_value_rows(batch, 0, n);
    dg_rows saved = dg_trailing_rows(batch, 1, SAVED_FLOATS, false);
    const int32_t *labels = labels_of(batch);
    if (dg_batch_ok(batch)) batch->backend->softmax_loss(batch->call, y, saved, x, labels, batch->rows, n);
}

static void loss_backward(dg_batch *batch) {
    int64_t n = (int64_t)batch->nodes[0]->key;
    dg_rows dx = dg_gradient_rows(batch, 0, n), dy = dg_gradient_rows(batch, DG_SELF, 1);
    dg_rows x = dg_value_rows(batch, 0, n), saved = dg_trailing_rows(batch, 1, SAVED_FLOATS, false);
    const int32_t *labels = labels_of(batch);
    if (dx && dg_batch_ok(batch))
        batch->backend->softmax_loss_gradient(batch->call, dx, dy, saved, x, labels, batch->rows, n);
}

static const dg_op logsumexp_op = {.name = "logsumexp", .forward = loss_forward, .backward = loss_backward};
static const dg_op cross_entropy_op = {
    .name = "cross_entropy", .forward = loss_forward, .backward = loss_backward};

static dg_expr loss(const dg_op *op, dg_expr x, const int32_t *labels, int64_t count) {
    dg_operands call = dg_operands_of(op->name, x, x);
    dg_node *source = dg_take(&call, x);
    if (!source) return call.failure;
    if (!dg_resolve_axis(&call, source, &(int){-1})) return dg_invalid(call.graph);
    int64_t classes = dg_last_dim(&source->shape);
    dg_extent shape = source->shape;
    shape.size = dg_span(&shape, 0, --shape.rank);
    if (op != &logsumexp_op && count != dg_extent_count(&shape))
        return dg_graph_fail(call.graph, DG_ERROR_SHAPE,
                             "%s: logits %s take %" PRId64 " labels, not %" PRId64, op->name,
                             DG_EXTENT_TEXT(&source->shape), dg_extent_count(&shape), count);
    if (count && !dg_check_indices(call.graph, op->name, labels, count, classes))
        return dg_invalid(call.graph);
    dg_node *node = dg_node_new(call.graph, op, &source, 1, shape, (size_t)count * sizeof *labels);
    if (!node) return dg_invalid(call.graph);
    for (int64_t i = 0; i < count; i++) ((int32_t *)dg_attributes(node))[i] = labels[i];
    node->width = 1;
    node->key = (uint64_t)classes;
    node->floats *= 1 + SAVED_FLOATS;
    return dg_built(call.graph, node);
}

dg_expr dg_logsumexp(dg_expr x) {
    return loss(&logsumexp_op, x, NULL, 0);
}

dg_expr dg_cross_entropy(dg_expr logits, int32_t label) {
    return loss(&cross_entropy_op, logits, &label, 1);
}

dg_expr dg_cross_entropy_batch(dg_expr logits, const int32_t *labels, int64_t count) {
    return loss(&cross_entropy_op, logits, labels, count);
}
