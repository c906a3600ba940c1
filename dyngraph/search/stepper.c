/* Begins a search and advances it. A step does all that can fail before it changes anything. */
#include "dyngraph/search/stepper.h"

#include <inttypes.h>

static void show_frontier(dg_search *search, int64_t count, int32_t step) {
    const dg_frontier *frontier = &search->frontier;
    search->rows = (dg_search_rows){count, step, frontier->tokens, frontier->sources, frontier->parents, NULL};
}

static void set_row(dg_frontier *frontier, int32_t row, dg_live live, int32_t token, int32_t source,
                    int32_t parent) {
    frontier->live[row] = live;
    frontier->tokens[row] = token;
    frontier->sources[row] = source;
    frontier->parents[row] = parent;
}

static dg_status check_beginning(const dg_pool *history, size_t source_count,
                                 const dg_search_options *options, dg_search_options *checked,
                                 dg_error *error) {
    dg_status status = dg_search_check_options(options, source_count, checked, error);
    if (status != DG_OK) return status;
    if (!history) return dg_error_set(error, DG_ERROR_ARGUMENT, "search: the history pool is NULL");
    if (source_count > (size_t)(INT32_MAX / checked->beam))
        return dg_error_set(error, DG_ERROR_ARGUMENT,
                            "search: %zu sources with a beam of %d are over %d rows", source_count,
                            checked->beam, INT32_MAX);
    return DG_OK;
}

dg_search *dg_search_begin(dg_graph *graph, dg_pool *history, size_t source_count,
                           const dg_search_options *options) {
    if (!graph) return NULL;
    dg_search_options checked;
    dg_error error;
    if (check_beginning(history, source_count, options, &checked, &error) != DG_OK) {
        dg_graph_fail(graph, error.status, "%s", error.message);
        return NULL;
    }
    dg_search *search = dg_search_allocate(history, source_count, &checked);
    if (!search) return NULL;
    search->graph = graph;
    search->history = history;
    for (int32_t i = 0; i < (int32_t)source_count; i++) {
        dg_search_source *source = &search->sources[i];
        source->number = checked.first_number + (uint64_t)i;
        source->max_length = dg_search_max_length(&checked, (size_t)i);
        source->first_row = i;
        source->row_count = 1;
        set_row(&search->frontier, i, (dg_live){0}, dg_search_start_token(&checked, (size_t)i), i, i);
    }
    show_frontier(search, (int64_t)source_count, 0);
    return search;
}

const dg_search_rows *dg_search_next(const dg_search *search) {
    return search && search->rows.count > 0 ? &search->rows : NULL;
}

static bool tokens_fit(const dg_search *search, const char *kind, const int32_t *tokens, size_t count,
                       int64_t vocabulary) {
    for (size_t i = 0; i < count; i++) {
        if (tokens[i] < vocabulary) continue;
        dg_graph_fail(search->graph, DG_ERROR_ARGUMENT,
                      "search: %s token %d is outside the vocabulary of %" PRId64, kind, tokens[i],
                      vocabulary);
        return false;
    }
    return true;
}

static dg_status learn_vocabulary(dg_search *search, int64_t vocabulary) {
    const dg_search_options *options = &search->options;
    if (!tokens_fit(search, "end", options->end_tokens, options->end_count, vocabulary) ||
        !tokens_fit(search, "banned", options->banned_tokens, options->banned_count, vocabulary))
        return DG_ERROR_ARGUMENT;
    return dg_search_allocate_scores(search, (int32_t)vocabulary);
}

static dg_status check_logits(dg_search *search, dg_expr logits) {
    if (dg_expr_graph(logits) != search->graph) {
        dg_graph_fail(search->graph, DG_ERROR_HANDLE,
                      "search: the logits are not an expression of its graph");
        return DG_ERROR_HANDLE;
    }
    /* Using an expression that cannot be used records why. */
    if (dg_expr_status(logits) != DG_OK) return dg_forward(&logits, 1);
    dg_shape shape = dg_expr_shape(logits);
    if (shape.rank != 1 || shape.batch != search->rows.count || shape.dims[0] > INT32_MAX) {
        dg_graph_fail(search->graph, DG_ERROR_SHAPE,
                      "search: the logits have rank %d and batch %" PRId64
                      ", and must be a vector for each of %" PRId64 " rows",
                      shape.rank, shape.batch, search->rows.count);
        return DG_ERROR_SHAPE;
    }
    if (search->scores.vocabulary == 0) return learn_vocabulary(search, shape.dims[0]);
    if (shape.dims[0] == search->scores.vocabulary) return DG_OK;
    dg_graph_fail(search->graph, DG_ERROR_SHAPE, "search: the vocabulary was %d, and at step %d is %" PRId64,
                  search->scores.vocabulary, search->rows.step + 1, shape.dims[0]);
    return DG_ERROR_SHAPE;
}

/* Gives the source its rows of the next step, from `first_row` on; each is recorded in links[row]. */
static void extend(dg_search *search, int32_t index, int32_t first_row, dg_token_link *links) {
    dg_search_source *source = &search->sources[index];
    int32_t count =
        search->options.sampling ? dg_sampling_choose(search, source) : dg_beam_choose(search, source);
    if (count == DG_NAN_SCORES) source->nan_step = search->rows.step + 1;
    int32_t row = first_row;
    for (int32_t i = 0; i < count; i++) {
        dg_choice choice = search->choices[i];
        const dg_live *parent = &search->frontier.live[choice.row];
        dg_token_link link = {parent->last, choice.token, choice.score};
        double raw_score = parent->raw_score + choice.score;
        if (dg_search_ends(search, source, choice.token)) {
            dg_search_finish(search, source, link, raw_score);
            continue;
        }
        links[row] = link;
        dg_live live = {&links[row], raw_score, choice.sample};
        set_row(&search->next, row++, live, choice.token, index, choice.row);
    }
    bool goes_on =
        row > first_row && !dg_search_stops(search, source, search->next.live[first_row].raw_score);
    source->first_row = first_row;
    source->row_count = goes_on ? row - first_row : 0;
}

static size_t running_sources(const dg_search *search) {
    size_t count = 0;
    for (size_t i = 0; i < search->source_count; i++) count += search->sources[i].row_count > 0;
    return count;
}

dg_status dg_search_advance(dg_search *search, dg_expr logits) {
    if (!search) return DG_ERROR_ARGUMENT;
    if (search->rows.count == 0) {
        dg_graph_fail(search->graph, DG_ERROR_ARGUMENT, "search: every source has already stopped");
        return DG_ERROR_ARGUMENT;
    }
    dg_status status = check_logits(search, logits);
    if (status == DG_OK)
        status = search->options.sampling ? dg_sampling_read(search, logits) : dg_beam_read(search, logits);
    if (status != DG_OK) return status;
    size_t most_rows = running_sources(search) * (size_t)search->options.beam;
    dg_token_link *links = dg_pool_alloc(search->history, most_rows * sizeof *links);
    if (!links) return DG_ERROR_MEMORY;

    int32_t rows = 0;
    for (int32_t i = 0; i < (int32_t)search->source_count; i++) {
        if (search->sources[i].row_count > 0) extend(search, i, rows, links);
        rows += search->sources[i].row_count;
    }
    dg_frontier spent = search->frontier;
    search->frontier = search->next;
    search->next = spent;
    show_frontier(search, rows, search->rows.step + 1);
    return DG_OK;
}
