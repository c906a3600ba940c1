/* Trains a tagger whose LSTM reads each word and the tag before it, then finds the best tags by beam search.
 * Everything, weights included, stays within one megabyte. Build it against an installed dyngraph. */
#include <dyngraph.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { THE, THEY, CAN, FISH, RUSTS, WORDS };
enum { DETERMINER, PRONOUN, NOUN, VERB, START, TAGS };
enum { LONGEST = 4, SENTENCES = 4, EMBEDDING = 8, HIDDEN = 16, BEAM = 3, BUDGET = 1 << 20 };

static const char *const word_names[] = {"the", "they", "can", "fish", "rusts"};
static const char *const tag_names[] = {"DET", "PRON", "NOUN", "VERB", "START"};
static const int32_t lengths[SENTENCES] = {3, 3, 2, 4};
static const int32_t words[SENTENCES][LONGEST] = {
    {THE, CAN, RUSTS}, {THEY, CAN, FISH}, {THEY, FISH}, {THEY, CAN, THE, FISH}};
static const int32_t tags[SENTENCES][LONGEST] = {
    {DETERMINER, NOUN, VERB}, {PRONOUN, VERB, VERB}, {PRONOUN, VERB}, {PRONOUN, VERB, DETERMINER, NOUN}};

typedef struct {
    dg_param *words, *tags;
    dg_lstm lstm;
    dg_linear output;
    size_t first; /* The first of the sentences that are being searched together. */
} tagger;

static tagger add_tagger(dg_model *model) {
    tagger net = {0};
    net.words = dg_model_add_table(model, "words", DG_SHAPE(WORDS, EMBEDDING), DG_GLOROT);
    net.tags = dg_model_add_table(model, "tags", DG_SHAPE(TAGS, EMBEDDING), DG_GLOROT);
    net.lstm = dg_lstm_add(model, "lstm", EMBEDDING, HIDDEN);
    net.output = dg_linear_add(model, "output", HIDDEN, TAGS, true);
    return net;
}

static dg_expr tag_logits(const tagger *net, dg_expr word, dg_expr previous_tag, dg_lstm_state *state) {
    *state = dg_lstm_step(&net->lstm, *state, dg_add(word, previous_tag));
    return dg_linear_apply(&net->output, state->h);
}

static dg_expr sentence_loss(const tagger *net, dg_graph *graph, int sentence) {
    dg_lstm_state state = DG_LSTM_START;
    dg_expr losses[LONGEST];
    for (int t = 0; t < lengths[sentence]; t++) {
        dg_expr word = dg_lookup(graph, net->words, words[sentence][t]);
        dg_expr previous = dg_lookup(graph, net->tags, t ? tags[sentence][t - 1] : START);
        losses[t] = dg_cross_entropy(tag_logits(net, word, previous, &state), tags[sentence][t]);
    }
    return dg_sum(losses, (size_t)lengths[sentence]);
}

static bool train(const tagger *net, dg_graph *graph, dg_model *model, dg_error *error) {
    dg_gradients *gradients = dg_gradients_new(model, error);
    dg_trainer *trainer = dg_trainer_new(model, DG_TRAINER_OPTIONS(.learning_rate = 0.02F), error);
    for (int update = 0; update < 100 && error->status == DG_OK; update++) {
        dg_expr losses[SENTENCES];
        for (int i = 0; i < SENTENCES; i++) losses[i] = sentence_loss(net, graph, i);
        if (dg_trainer_step(trainer, dg_sum(losses, SENTENCES), gradients, NULL) != DG_OK)
            *error = *dg_graph_error(graph);
        dg_graph_clear(graph);
    }
    dg_trainer_free(trainer);
    dg_gradients_free(gradients);
    return error->status == DG_OK;
}

static dg_status start(void *closure, dg_graph *graph, dg_pool *encoder, size_t first, size_t count,
                       dg_expr *state) {
    (void)graph, (void)encoder, (void)count, (void)state;
    ((tagger *)closure)->first = first;
    return DG_OK;
}

static dg_expr step(void *closure, dg_graph *graph, dg_pool *pool, const dg_search_rows *rows,
                    dg_expr *state) {
    const tagger *net = closure;
    int32_t *next_words = dg_pool_alloc(pool, (size_t)rows->count * sizeof *next_words);
    if (!next_words) return DG_NONE;
    for (int64_t i = 0; i < rows->count; i++)
        next_words[i] = words[net->first + rows->sources[i]][rows->step];
    dg_lstm_state lstm = {state[0], state[1]};
    dg_expr logits = tag_logits(net, dg_lookup_batch(graph, net->words, next_words, rows->count),
                                dg_lookup_batch(graph, net->tags, rows->tokens, rows->count), &lstm);
    state[0] = lstm.h;
    state[1] = lstm.c;
    return logits;
}

static bool print_tags(void *correct, size_t sentence, const dg_search_result *result) {
    if (result->error) fprintf(stderr, "%s\n", result->error->message);
    if (result->count == 0) return true;
    const dg_hypothesis *best = &result->hypotheses[0];
    for (int t = 0; t < best->length; t++)
        printf("%s/%s ", word_names[words[sentence][t]], tag_names[best->tokens[t]]);
    printf("%.2f\n", best->raw_score);
    *(int *)correct += memcmp(best->tokens, tags[sentence], (size_t)best->length * sizeof(int32_t)) == 0;
    return true;
}

static dg_status decode(tagger *net, dg_graph *graph, int *correct, dg_error *error) {
    return dg_search_run(
        graph, DG_SEARCH_MODEL(.closure = net, .state_count = 2, .start = start, .step = step), SENTENCES,
        DG_SEARCH_OPTIONS(.beam = BEAM, .start_token = START, .max_lengths = lengths), print_tags, correct,
        error);
}

int main(void) {
    dg_error error = {0};
    dg_context *context = dg_context_new(DG_CONTEXT_OPTIONS(.memory_limit = BUDGET), &error);
    dg_graph *graph = context ? dg_graph_new(context, &error) : NULL;
    dg_model *model = graph ? dg_model_new(context, "tagger", 1, &error) : NULL;
    tagger net = add_tagger(model);

    int correct = 0;
    if (model && train(&net, graph, model, &error) && decode(&net, graph, &correct, &error) == DG_OK) {
        dg_memory_stats memory = DG_MEMORY_STATS;
        dg_context_get_stats(context, &memory);
        printf("%d of %d right, in at most %zu of %zu bytes\n", correct, SENTENCES,
               memory.peak_reserved_bytes, memory.limit);
    } else {
        fprintf(stderr, "tagger: %s\n", error.message);
    }

    dg_model_free(model);
    dg_graph_free(graph);
    dg_context_free(context);
    return correct == SENTENCES ? EXIT_SUCCESS : EXIT_FAILURE;
}
