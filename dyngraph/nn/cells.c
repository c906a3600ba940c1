/* One step of each kind of recurrent layer. Every gate begins with a product of the input alone, which waits
 * for no earlier step, so the executor runs those of a whole sequence as one. */
#include "dyngraph/nn/parts.h"

/* One gate's weights for the input and for h, and its bias, in this order. */
enum { W, U, B, GATE };

static dg_expr gate(dg_graph *graph, dg_param *const *p, dg_expr x, dg_expr h) {
    return dg_plus_product(graph, dg_affine(dg_parameter(graph, p[W]), x, dg_parameter(graph, p[B])), p[U],
                           h);
}

/* from + share (to - from), where an absent `from` is zero. */
static dg_expr move_towards(dg_expr from, dg_expr to, dg_expr share) {
    return from.pool ? dg_add(from, dg_multiply(share, dg_subtract(to, from))) : dg_multiply(share, to);
}

static dg_lstm_state simple_step(const dg_rnn_cell *cell, dg_graph *graph, dg_lstm_state state, dg_expr h,
                                 dg_expr x) {
    (void)state;
    return (dg_lstm_state){dg_tanh(gate(graph, cell->params, x, h)), DG_NONE};
}

static dg_lstm_state gru_step(const dg_rnn_cell *cell, dg_graph *graph, dg_lstm_state state, dg_expr h,
                              dg_expr x) {
    dg_param *const *update = cell->params, *const *reset = update + GATE, *const *candidate = reset + GATE;
    dg_expr share = dg_sigmoid(gate(graph, update, x, h));
    dg_expr recalled = h.pool ? dg_multiply(dg_sigmoid(gate(graph, reset, x, h)), h) : DG_NONE;
    return (dg_lstm_state){move_towards(state.h, dg_tanh(gate(graph, candidate, x, recalled)), share),
                           DG_NONE};
}

static dg_lstm_state lstm_step(const dg_rnn_cell *cell, dg_graph *graph, dg_lstm_state state, dg_expr h,
                               dg_expr x) {
    dg_expr u = dg_parameter(graph, cell->params[U]), gates = gate(graph, cell->params, x, DG_NONE);
    return dg_lstm_affine_cell(u, (dg_lstm_state){h, state.c}, gates, cell->forget_bias);
}

static dg_expr normalise(dg_graph *graph, dg_param *const *gain_and_bias, dg_expr x) {
    return dg_std_norm(x, dg_parameter(graph, gain_and_bias[0]), dg_parameter(graph, gain_and_bias[1]));
}

static dg_lstm_state normalised_step(const dg_rnn_cell *cell, dg_graph *graph, dg_lstm_state state, dg_expr h,
                                     dg_expr x) {
    dg_param *const *p = cell->params, *const *for_h = p + GATE, *const *for_x = for_h + 2,
                    *const *for_c = for_x + 2;
    dg_expr gates = normalise(graph, for_x, dg_affine(dg_parameter(graph, p[W]), x, DG_NONE));
    gates = dg_add(gates, dg_parameter(graph, p[B]));
    if (h.pool)
        gates = dg_add(gates, normalise(graph, for_h, dg_affine(dg_parameter(graph, p[U]), h, DG_NONE)));
    dg_expr c = dg_lstm_cell(gates, state.c, cell->forget_bias).c;
    int64_t n = dg_expr_shape(c).dims[0];
    dg_expr output = dg_sigmoid(dg_slice(gates, 0, 2 * n, 3 * n));
    return (dg_lstm_state){dg_multiply(output, dg_tanh(normalise(graph, for_c, c))), c};
}

/* The weights are for the input, h and the cell; then comes the bias. */
static dg_expr peephole_gate(dg_graph *graph, dg_param *const *p, dg_expr x, dg_expr h, dg_expr c) {
    return dg_sigmoid(dg_plus_product(graph, gate(graph, (dg_param *[]){p[0], p[1], p[3]}, x, h), p[2], c));
}

static dg_lstm_state coupled_step(const dg_rnn_cell *cell, dg_graph *graph, dg_lstm_state state, dg_expr h,
                                  dg_expr x) {
    dg_param *const *input = cell->params, *const *output = input + GATE + 1,
                    *const *candidate = output + GATE + 1;
    dg_expr share = peephole_gate(graph, input, x, h, state.c);
    dg_expr c = move_towards(state.c, dg_tanh(gate(graph, candidate, x, h)), share);
    dg_expr shown = peephole_gate(graph, output, x, h, c);
    return (dg_lstm_state){dg_multiply(shown, dg_tanh(c)), c};
}

/* A name's first letter gives its role: w multiplies the input, u and v a state, b is a bias and g a gain.
 * The first `stacked` parameters hold the four gates of an LSTM, one above another. */
static const struct {
    dg_lstm_state (*step)(const dg_rnn_cell *cell, dg_graph *graph, dg_lstm_state state, dg_expr h,
                          dg_expr x);
    int stacked;
    const char *names[DG_CELL_PARAMETERS];
} kinds[] = {
    [DG_RNN_SIMPLE] = {simple_step, 0, {"w", "u", "b"}},
    [DG_RNN_GRU] = {gru_step, 0, {"wz", "uz", "bz", "wr", "ur", "br", "wg", "ug", "bg"}},
    [DG_RNN_LSTM] = {lstm_step, 3, {"w", "u", "b"}},
    [DG_RNN_NORMALISED_LSTM] = {normalised_step, 7, {"w", "u", "b", "gh", "bh", "gx", "bx", "gc", "bc"}},
    [DG_RNN_COUPLED_LSTM] = {coupled_step,
                             0,
                             {"wi", "ui", "vi", "bi", "wo", "uo", "vo", "bo", "wg", "ug", "bg"}},
};

static dg_param *add_by_role(dg_model *model, const char *name, int64_t out, int64_t in, int64_t hidden) {
    if (*name == 'b') return dg_add_bias(model, name, out);
    if (*name == 'g') return dg_model_add(model, name, DG_SHAPE(out), DG_CONSTANT(1));
    return dg_add_weight(model, name, out, *name == 'w' ? in : hidden);
}

dg_rnn_cell dg_cell_add(dg_model *model, const dg_rnn_options *options, int64_t in, int64_t hidden) {
    dg_rnn_cell cell = {.kind = options->kind, .forget_bias = options->forget_bias};
    for (int i = 0; i < DG_CELL_PARAMETERS && kinds[cell.kind].names[i]; i++) {
        int64_t out = dg_gates_size(i < kinds[cell.kind].stacked ? 4 : 1, hidden);
        cell.params[i] = add_by_role(model, kinds[cell.kind].names[i], out, in, hidden);
        if (!cell.params[i]) return (dg_rnn_cell){.kind = cell.kind};
    }
    return cell;
}

dg_lstm_state dg_cell_step(const dg_rnn_cell *cell, dg_graph *graph, dg_lstm_state state, dg_expr seen,
                           dg_expr x) {
    return kinds[cell->kind].step(cell, graph, state, seen, x);
}
