/* Where a search's arrays lie. Each layout runs once to count its bytes and once to place them, so the figure
 * reported for a source that does not fit comes from the code that allocates. */
#include "dyngraph/search/stepper.h"

#include <string.h>

enum { ALIGNMENT = 8 };

typedef struct {
    char *block; /* NULL while counting. */
    size_t used; /* SIZE_MAX, which every pool refuses, after an overflow. */
} layout;

static void *place(layout *plan, size_t count, size_t size) {
    size_t start = plan->used, bytes;
    if (__builtin_mul_overflow(count, size, &bytes) ||
        __builtin_add_overflow(bytes, -bytes % ALIGNMENT, &bytes) ||
        __builtin_add_overflow(start, bytes, &plan->used))
        plan->used = SIZE_MAX;
    return plan->block ? plan->block + start : NULL;
}

static bool open_block(layout *plan, dg_pool *pool) {
    *plan = (layout){.block = dg_pool_alloc(pool, plan->used)};
    return plan->block != NULL;
}

static const int32_t *place_copy(layout *plan, const int32_t *tokens, size_t count) {
    int32_t *copy = place(plan, count, sizeof *copy);
    if (copy && count > 0) memcpy(copy, tokens, count * sizeof *copy);
    return copy;
}

static const dg_token_sequence *place_sequences(layout *plan, const dg_token_sequence *sequences,
                                                size_t count) {
    dg_token_sequence *copies = place(plan, count, sizeof *copies);
    for (size_t i = 0; i < count; i++) {
        dg_token_sequence copy = {place_copy(plan, sequences[i].tokens, sequences[i].length),
                                  sequences[i].length};
        if (copies) copies[i] = copy;
    }
    return copies;
}

static dg_frontier place_frontier(layout *plan, size_t rows) {
    dg_frontier frontier;
    frontier.live = place(plan, rows, sizeof(dg_live));
    frontier.tokens = place(plan, rows, sizeof(int32_t));
    frontier.sources = place(plan, rows, sizeof(int32_t));
    frontier.parents = place(plan, rows, sizeof(int32_t));
    frontier.positions = place(plan, rows, sizeof(int32_t));
    return frontier;
}

static dg_search *place_search(layout *plan, size_t source_count, size_t most_running,
                               const dg_search_options *options) {
    size_t beam = (size_t)options->beam, rows = most_running * beam;
    dg_search *placed = place(plan, 1, sizeof *placed);
    dg_search search = {.options = *options, .source_count = source_count, .most_running = most_running};
    search.options.start_tokens = search.options.max_lengths = NULL;
    search.options.end_tokens = place_copy(plan, options->end_tokens, options->end_count);
    search.options.banned_tokens = place_copy(plan, options->banned_tokens, options->banned_count);
    search.options.banned_sequences =
        place_sequences(plan, options->banned_sequences, options->banned_sequence_count);
    search.sources = place(plan, source_count, sizeof(dg_search_source));
    search.frontier = place_frontier(plan, rows);
    search.next = place_frontier(plan, rows);
    search.choices = place(plan, 2 * beam, sizeof(dg_choice));
    dg_finished *finished = place(plan, source_count * beam, sizeof *finished);
    if (!placed) return NULL;
    for (size_t i = 0; i < source_count; i++)
        search.sources[i] = (dg_search_source){.finished = finished + i * beam};
    if (options->sampling) {
        search.sampling = *DG_SAMPLING_OPTIONS();
        dg_search_take("DG_SAMPLING_OPTIONS", &search.sampling, options->sampling, NULL);
        search.options.sampling = &placed->sampling;
    }
    *placed = search;
    return placed;
}

dg_search *dg_search_allocate(dg_graph *graph, dg_pool *history, size_t source_count, size_t most_running,
                              const dg_search_options *options) {
    layout plan = {0};
    place_search(&plan, source_count, most_running, options);
    if (!open_block(&plan, history)) return NULL;
    dg_search *search = place_search(&plan, source_count, most_running, options);
    search->graph = graph;
    search->history = history;
    return search;
}

static uint64_t *place_set(layout *plan, const int32_t *tokens, size_t count, int32_t vocabulary) {
    size_t words = (size_t)vocabulary / 64 + 1;
    uint64_t *set = place(plan, words, sizeof *set);
    if (!set) return NULL;
    memset(set, 0, words * sizeof *set);
    for (size_t i = 0; i < count; i++) set[tokens[i] / 64] |= (uint64_t)1 << (tokens[i] % 64);
    return set;
}

static dg_scores place_scores(layout *plan, size_t most_running, const dg_search_options *options,
                              int32_t vocabulary) {
    size_t beam = (size_t)options->beam, rows = most_running * beam;
    /* One row may supply the whole beam, after all its end tokens. */
    size_t width = beam + options->end_count;
    if (width > (size_t)vocabulary) width = (size_t)vocabulary;
    if (options->sampling) width = beam;
    dg_scores scores = {.vocabulary = vocabulary, .depth = (int64_t)width, .width = (int64_t)width};
    scores.ends = place_set(plan, options->end_tokens, options->end_count, vocabulary);
    scores.marks = place_set(plan, NULL, 0, vocabulary);
    scores.scores = place(plan, rows * width, sizeof(float));
    scores.tokens = place(plan, rows * width, sizeof(int32_t));
    scores.counts = place(plan, rows, sizeof(int32_t));
    scores.cursors = place(plan, rows, sizeof(int32_t));
    scores.ranking = place(plan, beam, sizeof(dg_ranked));
    return scores;
}

dg_status dg_search_allocate_scores(dg_search *search, int32_t vocabulary) {
    layout plan = {0};
    place_scores(&plan, search->most_running, &search->options, vocabulary);
    if (!open_block(&plan, search->history)) return DG_ERROR_MEMORY;
    search->scores = place_scores(&plan, search->most_running, &search->options, vocabulary);
    return DG_OK;
}

double dg_search_history_bytes(const dg_search_options *options, size_t source_count, size_t most_running,
                               int32_t vocabulary, double length) {
    layout plan = {0};
    place_search(&plan, source_count, most_running, options);
    place_scores(&plan, most_running, options, vocabulary);
    double links = length * (options->beam + 1) * sizeof(dg_token_link);
    double result = options->nbest * (sizeof(dg_hypothesis) + length * (sizeof(int32_t) + sizeof(float)));
    return (double)plan.used + links + result + sizeof(dg_error);
}
