/* Greedy decoding in four named pools, with random weights: the memory in use does not grow with the steps.
 */
#include <dyngraph.h>

#include <stdio.h>
#include <stdlib.h>

enum { WORDS = 1000, WIDTH = 64, SOURCE_LENGTH = 4, STEPS = 10000 };

typedef struct {
    dg_param *words;
    dg_linear recurrence, output;
} network;

static dg_expr encode(dg_graph *graph, const network *net) {
    const int32_t source[SOURCE_LENGTH] = {12, 7, 512, 3};
    return dg_reshape(dg_lookup_batch(graph, net->words, source, SOURCE_LENGTH),
                      DG_SHAPE(SOURCE_LENGTH, WIDTH));
}

static dg_expr decoder_step(dg_graph *graph, const network *net, dg_expr memory, dg_expr h, int32_t word) {
    dg_expr parts[] = {dg_lookup(graph, net->words, word), h, dg_attention(h, memory, memory, NULL)};
    return dg_tanh(dg_linear_apply(&net->recurrence, dg_concat(parts, 3, 0)));
}

static void report(dg_graph *graph, int steps, int32_t word) {
    dg_memory_stats stats = DG_MEMORY_STATS;
    dg_context_get_stats(dg_graph_context(graph), &stats);
    printf("step %5d: word %3d, peak of %zu bytes with the weights\n", steps, word,
           stats.peak_reserved_bytes);
}

static void decode(dg_graph *graph, const network *net) {
    dg_pool *encoder = dg_graph_pool(graph, "encoder"), *step = dg_graph_pool(graph, "step");
    dg_pool *state[2] = {dg_graph_pool(graph, "state-a"), dg_graph_pool(graph, "state-b")};
    dg_graph_set_gradients(graph, false);

    dg_use(graph, encoder);
    dg_expr memory = encode(graph, net);
    dg_use(graph, state[0]);
    dg_expr h = dg_constant(graph, DG_SHAPE(WIDTH), 0);
    dg_use(graph, step);
    int32_t word = 0;
    for (int t = 0, next_report = 10; t < STEPS; t++) {
        h = dg_keep(decoder_step(graph, net, memory, h, word), state[(t + 1) % 2]);
        float score;
        if (dg_read_top_k(dg_linear_apply(&net->output, h), 1, true, &score, &word) != DG_OK) return;
        dg_pool_clear(step);         /* All of this step, but the state that was kept. */
        dg_pool_clear(state[t % 2]); /* The state that it started from. */
        if (t + 1 == next_report) {
            report(graph, t + 1, word);
            next_report *= 10;
        }
    }
}

int main(void) {
    dg_error error = {0};
    dg_context *context = dg_context_new(DG_CONTEXT_OPTIONS(.memory_limit = 1 << 20), &error);
    dg_graph *graph = context ? dg_graph_new(context, &error) : NULL;
    dg_model *model = graph ? dg_model_new(context, "network", 1, &error) : NULL;
    if (error.status == DG_OK) {
        network net;
        net.words = dg_model_add_table(model, "words", DG_SHAPE(WORDS, WIDTH), DG_GLOROT);
        net.recurrence = dg_linear_add(model, "recurrence", 3 * (int64_t)WIDTH, WIDTH, true);
        net.output = dg_linear_add(model, "output", WIDTH, WORDS, true);
        decode(graph, &net);
        error = *dg_graph_error(graph);
    }
    if (error.status != DG_OK) fprintf(stderr, "decode_by_hand: %s\n", error.message);

    dg_model_free(model);
    dg_graph_free(graph);
    dg_context_free(context);
    return error.status == DG_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}
