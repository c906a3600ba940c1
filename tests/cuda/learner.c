#include "tests/cuda/learner.h"

bool learner_open(learner *net, const char *device) {
    *net = (learner){0};
    dg_error *error = &net->error;
    if (!(net->context = dg_context_new(DG_CONTEXT_OPTIONS(.device = device), error)) ||
        !(net->model = dg_model_new(net->context, "model", 1, error)))
        return false;
    net->words =
        dg_model_add_table(net->model, "words", DG_SHAPE(LEARNER_WORDS, LEARNER_HIDDEN), DG_UNIFORM(-1, 1));
    net->lstm = dg_lstm_add(net->model, "lstm", LEARNER_HIDDEN, LEARNER_HIDDEN);
    net->output = dg_linear_add(net->model, "output", LEARNER_HIDDEN, LEARNER_WORDS, true);
    *error = *dg_model_error(net->model);
    const dg_trainer_options *options = DG_TRAINER_OPTIONS(.optimiser = DG_ADAM, .learning_rate = 0.05F);
    return error->status == DG_OK && (net->graph = dg_graph_new(net->context, error)) &&
           (net->gradients = dg_gradients_new(net->model, error)) &&
           (net->trainer = dg_trainer_new(net->model, options, error));
}

void learner_close(learner *net) {
    dg_trainer_free(net->trainer);
    dg_gradients_free(net->gradients);
    dg_graph_free(net->graph);
    dg_model_free(net->model);
    dg_context_free(net->context);
}

bool learner_train(learner *net, float *loss) {
    enum { SENTENCES = 3, SHORTEST = 2 };
    dg_expr terms[SENTENCES * (SHORTEST + SENTENCES)];
    size_t count = 0;
    for (int32_t sentence = 0; sentence < SENTENCES; sentence++) {
        dg_lstm_state state = {0};
        for (int32_t word = sentence; word < 2 * sentence + SHORTEST; word++) {
            state = dg_lstm_step(&net->lstm, state, dg_lookup(net->graph, net->words, word));
            terms[count++] = dg_cross_entropy(dg_linear_apply(&net->output, state.h), word + 1);
        }
    }
    dg_status status = dg_trainer_step(net->trainer, dg_sum(terms, count), net->gradients, loss);
    net->error = *dg_graph_error(net->graph);
    dg_graph_clear(net->graph);
    return status == DG_OK;
}

static dg_status start(void *closure, dg_graph *graph, dg_pool *encoder, size_t first, size_t count,
                       dg_expr *state) {
    (void)closure, (void)encoder, (void)first, (void)count;
    state[0] = state[1] = dg_constant(graph, DG_SHAPE(LEARNER_HIDDEN), 0);
    return dg_graph_error(graph)->status;
}

typedef struct {
    learner *net;
    double *score;
} search;

static dg_expr step(void *closure, dg_graph *graph, dg_pool *pool, const dg_search_rows *rows,
                    dg_expr *state) {
    (void)pool;
    const learner *net = ((search *)closure)->net;
    dg_lstm_state next = dg_lstm_step(&net->lstm, (dg_lstm_state){state[0], state[1]},
                                      dg_lookup_batch(graph, net->words, rows->tokens, rows->count));
    state[0] = next.h;
    state[1] = next.c;
    return dg_linear_apply(&net->output, next.h);
}

static bool receive(void *closure, size_t source, const dg_search_result *result) {
    (void)source;
    search *run = closure;
    if (result->error) run->net->error = *result->error;
    if (result->count) *run->score = result->hypotheses[0].raw_score;
    return true;
}

bool learner_search(learner *net, int32_t steps, double *score) {
    search run = {net, score};
    *score = 0;
    net->error.status = DG_OK;
    const dg_search_model *decoder =
        DG_SEARCH_MODEL(.closure = &run, .state_count = 2, .start = start, .step = step);
    const dg_search_options *options = DG_SEARCH_OPTIONS(.beam = 3, .max_length = steps, .start_token = 0);
    dg_status status = dg_search_run(net->graph, decoder, 1, options, receive, &run, &net->error);
    dg_graph_clear(net->graph);
    return status == DG_OK && net->error.status == DG_OK;
}
