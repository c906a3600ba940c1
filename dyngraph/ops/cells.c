/* Fused LSTM cells. The node is h; c follows it in memory, and a view exposes it. */
#include "dyngraph/ops/op.h"

/* The arguments are the gates, then any separate forget gates, then the previous cells. This is the key. */
typedef struct {
    float forget_bias;
    uint16_t children;
    bool forget_in_gates, saves;
} cell_kind;
_Static_assert(sizeof(cell_kind) == sizeof(uint64_t), "it is the key");

static cell_kind kind_of(const dg_node *node) {
    cell_kind kind;
    memcpy(&kind, &node->key, sizeof kind);
    return kind;
}

static int64_t saved_floats(cell_kind kind, int64_t n) {
    return kind.saves ? (4 + kind.children) * n : 0;
}

static dg_rows rows_of(dg_batch *batch, int operand, int64_t width, bool gradient) {
    return gradient ? dg_gradient_rows(batch, operand, width) : dg_value_rows(batch, operand, width);
}

static dg_cell_rows cell_rows(dg_batch *batch, cell_kind kind, bool gradient) {
    int64_t n = batch->width, gate_count = kind.forget_in_gates ? 4 : 3;
    dg_rows gates = rows_of(batch, 0, gate_count * n, gradient);
    dg_rows *tables =
        dg_queue_temporary(batch->queue, DG_RECORDS, (2U * kind.children + 1) * sizeof(dg_rows));
    if (!tables) return (dg_cell_rows){0};
    int first_previous = kind.forget_in_gates ? 1 : 1 + kind.children;
    for (int k = 0; k < kind.children; k++) {
        tables[k] =
            kind.forget_in_gates ? dg_offset_rows(batch, gates, n) : rows_of(batch, 1 + k, n, gradient);
        tables[kind.children + k] = rows_of(batch, first_previous + k, n, gradient);
    }
    return (dg_cell_rows){.input = gates,
                          .output = dg_offset_rows(batch, gates, (gate_count - 2) * n),
                          .candidate = dg_offset_rows(batch, gates, (gate_count - 1) * n),
                          .h = rows_of(batch, DG_SELF, n, gradient),
                          .c = dg_trailing_rows(batch, 1, n, gradient),
                          .forget = tables,
                          .previous = tables + kind.children};
}

static dg_cell cell_of(dg_batch *batch, cell_kind kind) {
    return (dg_cell){.m = batch->rows,
                     .n = batch->width,
                     .children = kind.children,
                     .forget_bias = kind.forget_bias,
                     .values = cell_rows(batch, kind, false),
                     .saved = kind.saves ? dg_trailing_rows(batch, 2, saved_floats(kind, batch->width), false)
                                         : NULL};
}

static void cell_forward(dg_batch *batch) {
    dg_cell cell = cell_of(batch, kind_of(batch->nodes[0]));
    if (dg_batch_ok(batch)) batch->backend->cell(batch->call, &cell);
}

static void cell_backward(dg_batch *batch) {
    cell_kind kind = kind_of(batch->nodes[0]);
    dg_cell cell = cell_of(batch, kind);
    dg_cell_rows gradients = cell_rows(batch, kind, true);
    if (dg_batch_ok(batch)) batch->backend->cell_gradient(batch->call, &cell, &gradients);
}

static const dg_op lstm_op = {
    .name = "lstm_cell", .forward = cell_forward, .backward = cell_backward, .extra_results = 1};
static const dg_op tree_lstm_op = {
    .name = "tree_lstm_cell", .forward = cell_forward, .backward = cell_backward, .extra_results = 1};

static dg_lstm_state both(dg_expr failure) {
    return (dg_lstm_state){failure, failure};
}

static dg_lstm_state cell(const dg_operands *call, const dg_op *op, dg_node **args, uint32_t count,
                          cell_kind kind) {
    dg_graph *graph = call->graph;
    const dg_node *gates = args[0];
    int64_t gate_count = kind.forget_in_gates ? 4 : 3,
            n = kind.forget_in_gates ? gates->shape.size / 4 : gates->shape.size / 3;
    if (gates->shape.rank != 1 || n * gate_count != gates->shape.size)
        return both(dg_graph_fail(graph, DG_ERROR_SHAPE,
                                  "%s: the gates are a vector of %" PRId64 " equal parts, unlike %s",
                                  op->name, gate_count, DG_EXTENT_TEXT(&gates->shape)));
    dg_extent shape = dg_vector_extent(n, gates->shape.batch);
    for (uint32_t i = 1; i < count; i++)
        if (args[i]->shape.rank != 1 || args[i]->shape.size != n ||
            !(shape.batch = dg_joint_batch(shape.batch, args[i]->shape.batch)))
            return both(dg_mismatch(call, gates, args[i], "each part of the gates must match the cells"));
    dg_node *node = dg_node_new(graph, op, args, count, shape, 0);
    if (!node) return both(dg_invalid(graph));
    kind.saves = node->flags & DG_NODE_NEEDS_GRADIENT;
    memcpy(&node->key, &kind, sizeof kind);
    node->floats = shape.batch * (2 * n + saved_floats(kind, n));
    dg_expr h = dg_built(graph, node);
    dg_node *c = dg_window(graph, node, dg_extent_count(&shape), shape);
    return c ? (dg_lstm_state){h, dg_built(graph, c)} : both(dg_invalid(graph));
}

dg_lstm_state dg_lstm_cell(dg_expr gates, dg_expr c, float forget_bias) {
    dg_operands call = dg_operands_of(lstm_op.name, gates, c);
    dg_node *args[2] = {dg_take(&call, gates)};
    if (c.pool) args[1] = dg_take(&call, c);
    if (call.failed) return both(call.failure);
    uint16_t children = c.pool != NULL;
    return cell(&call, &lstm_op, args, 1U + children, (cell_kind){forget_bias, children, true, false});
}

dg_lstm_state dg_tree_lstm_cell(dg_expr gates, const dg_expr *forgets, const dg_expr *cells,
                                size_t children) {
    enum { MOST_CHILDREN = 4095 }; /* So that the saved values' size cannot overflow. */
    dg_operands call = dg_operands_of(tree_lstm_op.name, gates, children && cells ? cells[0] : gates);
    if (children > MOST_CHILDREN || (children && (!forgets || !cells)))
        return both(dg_graph_fail(call.graph, DG_ERROR_ARGUMENT,
                                  "%s: takes up to %d children, each with a forget gate and a cell",
                                  call.name, MOST_CHILDREN));
    dg_node *few[DG_FEW_OPERANDS], **args = dg_operand_room(&call, 1 + 2 * children, few);
    if (!args) return both(call.failure);
    args[0] = dg_take(&call, gates);
    for (size_t k = 0; k < children; k++) {
        args[1 + k] = dg_take(&call, forgets[k]);
        args[1 + children + k] = dg_take(&call, cells[k]);
    }
    if (call.failed) return both(call.failure);
    return cell(&call, &tree_lstm_op, args, (uint32_t)(1 + 2 * children),
                (cell_kind){0, (uint16_t)children, false, false});
}
