/* Trains a tagger whose LSTM reads each word and the tag before it, then finds the best tags by beam search.
 * Everything, weights included, stays within one megabyte. Build it against an installed dyngraph. */
#include <dyngraph.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { THE, THEY, CAN, FISH, RUSTS, WORDS };
enum { DETERMINER, PRONOUN, NOUN, VERB, START, TAGS };
enum { LENGTH = 3, SENTENCES = 3, EMBEDDING = 8, HIDDEN = 16, BUDGET = 1 << 20 };

static const char *const word_names[] = {"the", "they", "can", "fish", "rusts"};
static const char *const tag_names[] = {"DET", "PRON", "NOUN", "VERB", "START"};
static const int32_t words[SENTENCES][LENGTH] = {{THE, CAN, RUSTS}, {THEY, CAN, FISH}, {THE, FISH, CAN}};
static const int32_t tags[SENTENCES][LENGTH] = {
    {DETERMINER, NOUN, VERB}, {PRONOUN, VERB, VERB}, {DETERMINER, NOUN, VERB}};

typedef struct {
    dg_param *words, *tags;
    dg_lstm lstm;
    dg_linear output;
    size_t sentence, correct;
} tagger;

/* `previous` holds a tag for each hypothesis, so the same code trains on one row and searches on many. */
static dg_expr tag_logits(const tagger *net, dg_graph *graph, int32_t word, const int32_t *previous,
                          int64_t rows, dg_lstm_state *state) {
    dg_expr x = dg_add(dg_lookup(graph, net->words, word), dg_lookup_batch(graph, net->tags, previous, rows));
    *state = dg_lstm_step(&net->lstm, *state, x);
    return dg_linear_apply(&net->output, state->h);
}

static dg_expr sentence_loss(const tagger *net, dg_graph *graph, int sentence) {
    dg_lstm_state state = DG_LSTM_START;
    dg_expr losses[LENGTH];
    int32_t previous = START;
    for (int t = 0; t < LENGTH; t++) {
        dg_expr logits = tag_logits(net, graph, words[sentence][t], &previous, 1, &state);
        previous = tags[sentence][t];
        losses[t] = dg_cross_entropy(logits, previous);
    }
    return dg_sum(losses, LENGTH);
}

static void train(const tagger *net, dg_graph *graph, dg_model *model, dg_error *error) {
    dg_gradients *gradients = dg_gradients_new(model, error);
    dg_trainer *trainer = dg_trainer_new(model, DG_TRAINER_OPTIONS(.learning_rate = 0.02F), error);
    for (int step = 0; step < 300 && error->status == DG_OK; step++) {
        if (dg_trainer_step(trainer, sentence_loss(net, graph, step % SENTENCES), gradients, NULL) != DG_OK)
            *error = *dg_graph_error(graph);
        dg_graph_clear(graph);
    }
    dg_trainer_free(trainer);
    dg_gradients_free(gradients);
}

static dg_status start(void *closure, dg_graph *graph, dg_pool *encoder, size_t first, size_t count,
                       dg_expr *state) {
    (void)encoder, (void)count;
    ((tagger *)closure)->sentence = first;
    state[0] = state[1] = dg_constant(graph, DG_SHAPE(HIDDEN), 0);
    return dg_expr_status(state[0]);
}

static dg_expr step(void *closure, dg_graph *graph, dg_pool *pool, const dg_search_rows *rows,
                    dg_expr *state) {
    (void)pool;
    const tagger *net = closure;
    dg_lstm_state next = {state[0], state[1]};
    dg_expr logits =
        tag_logits(net, graph, words[net->sentence][rows->step], rows->tokens, rows->count, &next);
    state[0] = next.h;
    state[1] = next.c;
    return logits;
}

static bool print_tags(void *closure, size_t sentence, const dg_search_result *result) {
    if (result->count == 0) return false;
    const int32_t *best = result->hypotheses[0].tokens;
    for (int t = 0; t < LENGTH; t++)
        printf("%s/%s%c", word_names[words[sentence][t]], tag_names[best[t]], t + 1 < LENGTH ? ' ' : '\n');
    ((tagger *)closure)->correct += memcmp(best, tags[sentence], sizeof tags[sentence]) == 0;
    return true;
}

int main(void) {
    dg_error error = {0};
    dg_context *context = dg_context_new(DG_CONTEXT_OPTIONS(.memory_limit = BUDGET), &error);
    dg_graph *graph = context ? dg_graph_new(context, &error) : NULL;
    dg_model *model = graph ? dg_model_new(context, "tagger", 1, &error) : NULL;
    tagger net = {0};
    net.words = dg_model_add_table(model, "words", DG_SHAPE(WORDS, EMBEDDING), DG_GLOROT);
    net.tags = dg_model_add_table(model, "tags", DG_SHAPE(TAGS, EMBEDDING), DG_GLOROT);
    net.lstm = dg_lstm_add(model, "lstm", EMBEDDING, HIDDEN);
    net.output = dg_linear_add(model, "output", HIDDEN, TAGS, true);

    if (error.status == DG_OK) train(&net, graph, model, &error);
    if (error.status == DG_OK)
        dg_search_run(
            graph, DG_SEARCH_MODEL(.closure = &net, .state_count = 2, .start = start, .step = step),
            SENTENCES,
            DG_SEARCH_OPTIONS(.beam = 3, .max_length = LENGTH, .start_token = START, .max_together = 1),
            print_tags, &net, &error);
    if (error.status == DG_OK) {
        dg_memory_stats memory = DG_MEMORY_STATS;
        dg_context_get_stats(context, &memory);
        printf("%zu of %d right, in at most %zu of %zu bytes\n", net.correct, SENTENCES,
               memory.peak_reserved_bytes, memory.limit);
    } else {
        fprintf(stderr, "tagger: %s\n", error.message);
    }

    dg_model_free(model);
    dg_graph_free(graph);
    dg_context_free(context);
    return net.correct == SENTENCES ? EXIT_SUCCESS : EXIT_FAILURE;
}
