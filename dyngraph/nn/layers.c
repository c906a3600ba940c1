#include "dyngraph/graph.h"
#include "dyngraph/model.h"
#include "dyngraph/nn.h"

#include <stdio.h>

enum { LONGEST_NAME = 255 };

typedef struct {
    char text[LONGEST_NAME + 1];
} path;

/* Empty if it does not fit, which the model then refuses. */
static path join(const char *name, const char *part) {
    path joined;
    if (!name || !*name || snprintf(joined.text, sizeof joined.text, "%s/%s", name, part) > LONGEST_NAME)
        joined.text[0] = '\0';
    return joined;
}

static dg_param *add_weight(dg_model *model, const char *name, const char *part, int64_t out, int64_t in) {
    return dg_model_add(model, join(name, part).text, DG_SHAPE(out, in), DG_GLOROT);
}

static dg_param *add_bias(dg_model *model, const char *name, int64_t out) {
    return dg_model_add(model, join(name, "b").text, DG_SHAPE(out), DG_ZEROS);
}

dg_linear dg_linear_add(dg_model *model, const char *name, int64_t in, int64_t out, bool bias) {
    dg_linear layer = {add_weight(model, name, "w", out, in), NULL};
    /* Without the bias that was asked for, the layer must fail rather than compute something else. */
    if (bias && !(layer.b = add_bias(model, name, out))) layer.w = NULL;
    return layer;
}

dg_expr dg_linear_apply(const dg_linear *layer, dg_expr x) {
    dg_graph *graph = dg_expr_graph(x);
    return dg_affine(dg_parameter(graph, layer->w), x, layer->b ? dg_parameter(graph, layer->b) : DG_NONE);
}

dg_lstm dg_lstm_add(dg_model *model, const char *name, int64_t in, int64_t hidden) {
    int64_t gates = hidden > 0 && hidden <= INT32_MAX ? 4 * hidden : 0;
    dg_lstm layer;
    layer.w = add_weight(model, name, "w", gates, in);
    layer.u = add_weight(model, name, "u", gates, hidden);
    layer.b = add_bias(model, name, gates);
    return layer;
}

dg_lstm_state dg_lstm_step(const dg_lstm *layer, dg_lstm_state state, dg_expr x) {
    dg_graph *graph = dg_expr_graph(x.pool ? x : state.h);
    dg_expr gates = dg_affine(dg_parameter(graph, layer->w), x, dg_parameter(graph, layer->b));
    return dg_lstm_affine_cell(dg_parameter(graph, layer->u), state, gates, 1);
}

dg_bilstm dg_bilstm_add(dg_model *model, const char *name, int64_t in, int64_t hidden) {
    dg_bilstm layer;
    layer.forward = dg_lstm_add(model, join(name, "forward").text, in, hidden);
    layer.backward = dg_lstm_add(model, join(name, "backward").text, in, hidden);
    return layer;
}

void dg_bilstm_apply(const dg_bilstm *layer, const dg_expr *inputs, size_t count, dg_expr *outputs) {
    if (!count) return;
    dg_graph *graph = dg_expr_graph(inputs[0]);
    dg_pool *pool = dg_graph_current_pool(graph);
    dg_expr *ahead = dg_pool_alloc(pool, count * sizeof *ahead);
    if (!ahead) {
        dg_expr failure =
            dg_graph_fail(graph, pool ? DG_ERROR_MEMORY : DG_ERROR_ARGUMENT, "bilstm: no pool is in use");
        for (size_t t = 0; t < count; t++) outputs[t] = failure;
        return;
    }
    dg_lstm_state state = DG_LSTM_START;
    for (size_t t = 0; t < count; t++) ahead[t] = (state = dg_lstm_step(&layer->forward, state, inputs[t])).h;
    state = DG_LSTM_START;
    for (size_t t = count; t-- > 0;) {
        state = dg_lstm_step(&layer->backward, state, inputs[t]);
        outputs[t] = dg_concat((dg_expr[]){ahead[t], state.h}, 2, 0);
    }
}

dg_expr dg_bilstm_summary(const dg_bilstm *layer, const dg_expr *inputs, size_t count) {
    dg_lstm_state forward = DG_LSTM_START, backward = DG_LSTM_START;
    for (size_t t = 0; t < count; t++) {
        forward = dg_lstm_step(&layer->forward, forward, inputs[t]);
        backward = dg_lstm_step(&layer->backward, backward, inputs[count - 1 - t]);
    }
    return dg_concat((dg_expr[]){forward.h, backward.h}, 2, 0);
}
