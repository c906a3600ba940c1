/* Begins a search and advances it. A step does all that can fail before it changes anything. */
#include "dyngraph/search/stepper.h"

#include <inttypes.h>

static void show_frontier(dg_search *search, int64_t count) {
    const dg_frontier *frontier = &search->frontier;
    search->rows = (dg_search_rows){count,
                                    search->rows.step,
                                    frontier->tokens,
                                    frontier->sources,
                                    frontier->parents,
                                    frontier->positions};
}

/* The row is given `choice.token`, and continues `choice.row`. */
static void set_row(const dg_search *search, const dg_frontier *frontier, int32_t row,
                    const dg_search_source *source, dg_live live, dg_choice choice) {
    frontier->live[row] = live;
    frontier->tokens[row] = choice.token;
    frontier->sources[row] = (int32_t)(source - search->sources);
    frontier->parents[row] = choice.row;
    frontier->positions[row] = source->position;
}

void dg_search_admit(dg_search *search, size_t place, size_t index, const dg_source *given, dg_told *told) {
    dg_search_source *source = &search->sources[place];
    int32_t row = (int32_t)search->rows.count;
    bool brief = given->prompt_length <= 1;
    *source = (dg_search_source){
        .index = index,
        .prompt = brief ? &source->start_token : given->prompt,
        .prompt_length = brief ? 1 : given->prompt_length,
        .start_token = given->prompt_length ? given->prompt[0] : search->options.start_token,
        .target = given->target_length ? given->target : NULL,
        .min_length = given->min_length,
        .max_length = given->target_length ? given->target_length : given->max_length,
        .position = given->prefilled,
        .first_row = row,
        .row_count = 1,
        .finished = source->finished,
        .told = told ? told : &source->own_told};
    set_row(search, &search->frontier, row, source, (dg_live){0},
            (dg_choice){.row = row, .token = source->prompt[source->position]});
    show_frontier(search, row + 1);
}

void dg_search_forget(dg_search *search, dg_search_source *source) {
    while (source->owned) {
        dg_token_link *header = source->owned;
        source->owned = header->previous;
        header->previous = search->spare_links;
        search->spare_links = header;
    }
}

size_t dg_search_expel_last(dg_search *search) {
    dg_search_source *source = dg_source_of_row(search, search->rows.count - 1);
    search->rows.count = source->first_row;
    source->row_count = 0;
    dg_search_forget(search, source);
    return source->index;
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
    dg_search *search = dg_search_allocate(graph, history, source_count, source_count, &checked);
    for (size_t i = 0; search && i < source_count; i++) {
        int32_t start = dg_search_start_token(&checked, i);
        dg_source source = {.prompt = &start,
                            .prompt_length = 1,
                            .min_length = checked.min_length,
                            .max_length = dg_search_max_length(&checked, i)};
        dg_search_admit(search, i, i, &source, NULL);
    }
    return search;
}

const dg_search_rows *dg_search_next(const dg_search *search) {
    return search && search->rows.count > 0 ? &search->rows : NULL;
}

static dg_status learn_vocabulary(dg_search *search, int64_t vocabulary) {
    dg_error error;
    if (dg_search_check_vocabulary(&search->options, vocabulary, &error) == DG_OK)
        return dg_search_allocate_scores(search, (int32_t)vocabulary);
    dg_graph_fail(search->graph, error.status, "%s", error.message);
    return error.status;
}

dg_status dg_search_check_logits(dg_search *search, dg_expr logits, int64_t rows) {
    if (dg_expr_graph(logits) != search->graph) {
        dg_graph_fail(search->graph, DG_ERROR_HANDLE,
                      "search: the logits are not an expression of its graph");
        return DG_ERROR_HANDLE;
    }
    /* Using an expression that cannot be used records why. */
    if (dg_expr_status(logits) != DG_OK) return dg_forward(&logits, 1);
    dg_shape shape = dg_expr_shape(logits);
    if (shape.rank != 1 || shape.batch != rows || shape.dims[0] > INT32_MAX) {
        dg_graph_fail(search->graph, DG_ERROR_SHAPE,
                      "search: the logits have rank %d and batch %" PRId64
                      ", and must be a vector for each of %" PRId64 " rows",
                      shape.rank, shape.batch, rows);
        return DG_ERROR_SHAPE;
    }
    if (search->scores.vocabulary == 0) return learn_vocabulary(search, shape.dims[0]);
    if (shape.dims[0] == search->scores.vocabulary) return DG_OK;
    dg_graph_fail(search->graph, DG_ERROR_SHAPE, "search: the vocabulary was %d, and at step %d is %" PRId64,
                  search->scores.vocabulary, search->rows.step + 1, shape.dims[0]);
    return DG_ERROR_SHAPE;
}

static bool find_room(dg_search *search, dg_search_source *source) {
    size_t links = (size_t)search->options.beam;
    if (source->room) return true;
    if (!search->recycles)
        return (source->room = dg_pool_alloc(search->history, links * sizeof(dg_token_link))) != NULL;
    dg_token_link *header = search->spare_links;
    if (header)
        search->spare_links = header->previous;
    else if (!(header = dg_pool_alloc(search->history, (links + 1) * sizeof *header)))
        return false;
    header->previous = source->owned;
    source->owned = header;
    source->room = header + 1;
    return true;
}

/* Both of these give the source its rows of the next step, from `first_row` on, and return their number. */

static int32_t read_prompt(dg_search *search, dg_search_source *source, int32_t first_row) {
    dg_choice next = {.row = source->first_row, .token = source->prompt[++source->position]};
    set_row(search, &search->next, first_row, source, (dg_live){0}, next);
    return 1;
}

static int32_t extend(dg_search *search, dg_search_source *source, int32_t first_row) {
    int32_t count = dg_search_choose(search, source), live = 0;
    if (count < 0) {
        source->fault = (dg_row_fault)count;
        return 0;
    }
    source->position++;
    for (int32_t i = 0; i < count; i++) {
        dg_choice choice = search->choices[i];
        const dg_live *parent = &search->frontier.live[choice.row];
        dg_token_link link = {parent->last, choice.token, choice.score};
        double raw_score = parent->raw_score + choice.score;
        if (dg_search_ends(search, source, choice.token)) {
            dg_search_finish(search, source, link, raw_score);
            continue;
        }
        source->room[live] = link;
        set_row(search, &search->next, first_row + live, source,
                (dg_live){&source->room[live], raw_score, choice.sample}, choice);
        live++;
    }
    const dg_live *next = search->next.live + first_row;
    if (live > 0 && dg_search_stops(search, source, next->raw_score)) live = 0;
    source->room = NULL;
    source->produced++;
    return !search->options.on_token || dg_search_tell(search, source, next, live) ? live : 0;
}

dg_status dg_search_prepare(dg_search *search, dg_expr logits) {
    dg_status status = dg_search_check_logits(search, logits, search->rows.count);
    for (int64_t row = 0; status == DG_OK && row < search->rows.count; row++)
        if (!find_room(search, dg_source_of_row(search, row))) status = DG_ERROR_MEMORY;
    return status;
}

void dg_search_conclude(dg_search *search) {
    int32_t rows = 0;
    for (int64_t row = 0; row < search->rows.count;) {
        dg_search_source *source = dg_source_of_row(search, row);
        row += source->row_count;
        source->row_count = (dg_source_reads_prompt(source) ? read_prompt : extend)(search, source, rows);
        source->first_row = rows;
        rows += source->row_count;
    }
    dg_frontier spent = search->frontier;
    search->frontier = search->next;
    search->next = spent;
    search->rows.step += search->rows.step < INT32_MAX;
    show_frontier(search, rows);
}

dg_status dg_search_advance(dg_search *search, dg_expr logits) {
    if (!search) return DG_ERROR_ARGUMENT;
    if (search->rows.count == 0) {
        dg_graph_fail(search->graph, DG_ERROR_ARGUMENT, "search: every source has already stopped");
        return DG_ERROR_ARGUMENT;
    }
    dg_status status = dg_search_prepare(search, logits);
    if (status == DG_OK) status = dg_search_read(search, (dg_row_logits){logits, 0, search->rows.count});
    if (status == DG_OK) dg_search_conclude(search);
    return status;
}
