/* Learns XOR with one hidden layer, building a new graph for each example. */
#include <dyngraph.h>

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

static const float inputs[4][2] = {{0, 0}, {0, 1}, {1, 0}, {1, 1}};
static const int32_t labels[4] = {0, 1, 1, 0};

static dg_expr logits(dg_graph *graph, const dg_linear layers[2], int example) {
    dg_expr x = dg_input(graph, DG_SHAPE(2), inputs[example]);
    return dg_linear_apply(&layers[1], dg_tanh(dg_linear_apply(&layers[0], x)));
}

static dg_status learn(dg_graph *graph, const dg_linear layers[2], dg_trainer *trainer,
                       dg_gradients *gradients) {
    for (int step = 0; step < 1000; step++) {
        dg_expr loss = dg_cross_entropy(logits(graph, layers, step % 4), labels[step % 4]);
        dg_status status = dg_trainer_step(trainer, loss, gradients, NULL);
        if (status != DG_OK) return status;
        dg_graph_clear(graph);
    }
    for (int i = 0; i < 4; i++) {
        float log_probability;
        int32_t answer;
        dg_status status = dg_read_top_k(logits(graph, layers, i), 1, true, &log_probability, &answer);
        if (status != DG_OK) return status;
        printf("%g xor %g = %d (probability %.3f)\n", inputs[i][0], inputs[i][1], answer,
               expf(log_probability));
    }
    return DG_OK;
}

int main(void) {
    dg_error error = {0};
    dg_context *context = dg_context_new(NULL, &error);
    dg_graph *graph = context ? dg_graph_new(context, &error) : NULL;
    dg_model *model = graph ? dg_model_new(context, "xor", 1, &error) : NULL;
    dg_linear layers[2];
    layers[0] = dg_linear_add(model, "hidden", 2, 8, true);
    layers[1] = dg_linear_add(model, "output", 8, 2, true);
    dg_gradients *gradients = model ? dg_gradients_new(model, &error) : NULL;
    dg_trainer *trainer =
        gradients ? dg_trainer_new(model, DG_TRAINER_OPTIONS(.learning_rate = 0.02F), &error) : NULL;

    if (error.status == DG_OK && learn(graph, layers, trainer, gradients) != DG_OK)
        error = *dg_graph_error(graph);
    if (error.status != DG_OK) fprintf(stderr, "xor: %s\n", error.message);

    dg_trainer_free(trainer);
    dg_gradients_free(gradients);
    dg_model_free(model);
    dg_graph_free(graph);
    dg_context_free(context);
    return error.status == DG_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}
