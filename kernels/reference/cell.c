/* The LSTM cell. Backward recomputes the gates, so nothing is saved. */
#include "kernels/reference/reference.h"

static double forget_gate(const dg_cell *cell, int child, int64_t i, int64_t j) {
    return sigmoid((double)cell->values.forget[child][i][j] + cell->forget_bias);
}

static double memory(const dg_cell *cell, int64_t i, int64_t j) {
    const dg_cell_rows *v = &cell->values;
    double c = sigmoid(v->input[i][j]) * tanh((double)v->candidate[i][j]);
    for (int k = 0; k < cell->children; k++) c += forget_gate(cell, k, i, j) * v->previous[k][i][j];
    return c;
}

void dg_reference_cell(dg_call *call, const dg_cell *cell) {
    const dg_cell_rows *v = &cell->values;
    for (int64_t i = 0; i < cell->m; i++)
        for (int64_t j = 0; j < cell->n; j++) {
            double c = memory(cell, i, j);
            v->c[i][j] = (float)c;
            v->h[i][j] = (float)(sigmoid(v->output[i][j]) * tanh(c));
        }
}

static void element_gradient(const dg_cell *cell, const dg_cell_rows *d, int64_t i, int64_t j) {
    const dg_cell_rows *v = &cell->values;
    double input = sigmoid(v->input[i][j]), output = sigmoid(v->output[i][j]);
    double candidate = tanh((double)v->candidate[i][j]), squashed = tanh(memory(cell, i, j));
    double dh = d->h[i][j], dc = d->c[i][j] + dh * output * (1 - squashed * squashed);
    add_to(d->input, i, j, dc * candidate * input * (1 - input));
    add_to(d->output, i, j, dh * squashed * output * (1 - output));
    add_to(d->candidate, i, j, dc * input * (1 - candidate * candidate));
    for (int k = 0; k < cell->children; k++) {
        double forget = forget_gate(cell, k, i, j);
        if (d->forget) add_to(d->forget[k], i, j, dc * v->previous[k][i][j] * forget * (1 - forget));
        if (d->previous) add_to(d->previous[k], i, j, dc * forget);
    }
}

void dg_reference_cell_gradient(dg_call *call, const dg_cell *cell, const dg_cell_rows *gradients) {
    for (int64_t i = 0; i < cell->m; i++)
        for (int64_t j = 0; j < cell->n; j++) element_gradient(cell, gradients, i, j);
}
