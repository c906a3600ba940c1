/* An LSTM cell in steps, for models that look between them. */
#include "dyngraph/ops/compose.h"

enum { INPUT, FORGET, OUTPUT, CANDIDATE, GATE_COUNT };

static dg_expr gate(dg_expr gates, int index) {
    int64_t n = dg_expr_shape(gates).dims[0] / GATE_COUNT;
    return dg_slice(gates, 0, index * n, (index + 1) * n);
}

dg_expr dg_lstm_gates(dg_expr gates, float forget_bias) {
    dg_composite op;
    if (!DG_COMPOSE(&op, "lstm_gates", gates)) return dg_refused(&op);
    const dg_extent *shape = &op.args[0]->shape;
    if (shape->rank != 1 || shape->size % GATE_COUNT)
        return dg_graph_fail(op.graph, DG_ERROR_SHAPE, "lstm_gates: it takes [4H], not %s",
                             DG_EXTENT_TEXT(shape));
    const dg_expr activated[] = {dg_sigmoid(gate(gates, INPUT)),
                                 dg_sigmoid(dg_scale_shift(gate(gates, FORGET), 1, forget_bias)),
                                 dg_sigmoid(gate(gates, OUTPUT)), dg_tanh(gate(gates, CANDIDATE))};
    return dg_composed(&op, dg_concat(activated, GATE_COUNT, 0));
}

static bool open_step(dg_composite *op, const char *name, dg_expr c, dg_expr activated) {
    if (!DG_COMPOSE(op, name, c, activated)) return false;
    const dg_extent *cell = &op->args[0]->shape, *gates = &op->args[1]->shape;
    if (cell->rank == 1 && gates->rank == 1 && gates->size == GATE_COUNT * cell->size &&
        dg_joint_batch(cell->batch, gates->batch))
        return true;
    dg_mismatch(&op->call, op->args[0], op->args[1], "it takes [H] and [4H], whose batches agree");
    return false;
}

dg_expr dg_lstm_memory(dg_expr c, dg_expr activated) {
    dg_composite op;
    if (!open_step(&op, "lstm_memory", c, activated)) return dg_refused(&op);
    dg_expr kept = dg_multiply(gate(activated, FORGET), c);
    return dg_composed(&op, dg_add(kept, dg_multiply(gate(activated, INPUT), gate(activated, CANDIDATE))));
}

dg_expr dg_lstm_output(dg_expr c, dg_expr activated) {
    dg_composite op;
    if (!open_step(&op, "lstm_output", c, activated)) return dg_refused(&op);
    return dg_composed(&op, dg_multiply(gate(activated, OUTPUT), dg_tanh(c)));
}
