/* The decoding loop. A step is built in its own pool; the surviving rows' state is gathered out of it into
 * whichever state pool is empty, and then the step and the old state are freed. */
#include "dyngraph/search/decoder.h"

#include "dyngraph/ops.h"

#include <inttypes.h>

static bool sound(const dg_decoder *decoder) {
    return dg_graph_error(decoder->graph)->status == DG_OK;
}

bool dg_decoder_enter(dg_decoder *decoder) {
    dg_graph *graph = decoder->graph;
    decoder->callers_error = *dg_graph_error(graph);
    dg_graph_clear_error(graph);
    decoder->callers_gradients = dg_graph_set_gradients(graph, false);
    decoder->encoder = dg_graph_pool(graph, "search-encoder");
    decoder->step = dg_graph_pool(graph, "search-step");
    decoder->state_pool = dg_graph_pool(graph, "search-state-a");
    decoder->next_state_pool = dg_graph_pool(graph, "search-state-b");
    decoder->history = dg_graph_pool(graph, "search-history");
    decoder->callers_pool = dg_use(graph, decoder->encoder);
    return sound(decoder);
}

dg_error dg_decoder_leave(dg_decoder *decoder) {
    dg_graph *graph = decoder->graph;
    dg_error outcome = *dg_graph_error(graph);
    /* Consumers first, so that no clear has anything to compute. */
    dg_pool *pools[] = {decoder->next_state_pool, decoder->step, decoder->state_pool, decoder->encoder};
    for (size_t i = 0; i < sizeof pools / sizeof(dg_pool *); i++)
        if (pools[i]) dg_pool_clear(pools[i]);
    dg_use(graph, decoder->callers_pool);
    dg_graph_set_gradients(graph, decoder->callers_gradients);
    dg_graph_clear_error(graph);
    if (decoder->callers_error.status != DG_OK)
        dg_graph_fail(graph, decoder->callers_error.status, "%s", decoder->callers_error.message);
    return outcome;
}

void dg_decoder_forget(dg_decoder *decoder) {
    if (decoder->history) dg_pool_clear(decoder->history);
}

bool dg_decoder_check_state(const dg_decoder *decoder, const dg_expr *states, int64_t rows) {
    for (size_t i = 0; i < decoder->model->state_count && sound(decoder); i++) {
        dg_expr state = states[i];
        if (!dg_expr_graph(state)) continue;
        int64_t batch = dg_expr_shape(state).batch;
        if (dg_expr_graph(state) != decoder->graph || batch == 0)
            dg_graph_fail(decoder->graph, DG_ERROR_HANDLE,
                          "search: state %zu is stale, failed or another graph's", i);
        else if (batch != rows && batch != 1)
            dg_graph_fail(decoder->graph, DG_ERROR_SHAPE,
                          "search: state %zu has %" PRId64 " examples for %" PRId64 " rows", i, batch, rows);
    }
    return sound(decoder);
}

bool dg_decoder_start(dg_decoder *decoder, size_t first, size_t count) {
    const dg_search_model *model = decoder->model;
    for (size_t i = 0; i < model->state_count; i++) decoder->state[i] = DG_NONE;
    if (!model->start) return true;
    dg_status status =
        model->start(model->closure, decoder->graph, decoder->encoder, first, count, decoder->state);
    if (status != DG_OK)
        dg_graph_fail(decoder->graph, status,
                      "search: the model could not start the %zu sources from number %" PRIu64, count,
                      decoder->options.first_number + first);
    return dg_decoder_check_state(decoder, decoder->state, (int64_t)count);
}

bool dg_decoder_step(dg_decoder *decoder, const dg_search_rows *rows, dg_expr *logits) {
    const dg_search_model *model = decoder->model;
    dg_use(decoder->graph, decoder->step);
    *logits = model->step(model->closure, decoder->graph, decoder->step, rows, decoder->state);
    return dg_decoder_check_state(decoder, decoder->state, rows->count);
}

bool dg_decoder_turn(dg_decoder *decoder) {
    if (!sound(decoder) || dg_pool_clear(decoder->step) != DG_OK ||
        dg_pool_clear(decoder->state_pool) != DG_OK)
        return false;
    dg_pool *emptied = decoder->state_pool;
    decoder->state_pool = decoder->next_state_pool;
    decoder->next_state_pool = emptied;
    return true;
}

static dg_expr gathered(dg_expr state, const dg_search_rows *rows, int64_t previous_rows) {
    if (!dg_expr_graph(state)) return DG_NONE;
    dg_shape shape = dg_expr_shape(state);
    if (shape.batch == previous_rows) return dg_select_batch(state, rows->parents, rows->count);
    shape.batch = rows->count;
    return dg_broadcast(state, shape);
}

bool dg_decoder_gather(dg_decoder *decoder, const dg_search_rows *rows, int64_t previous_rows) {
    dg_use(decoder->graph, decoder->next_state_pool);
    for (size_t i = 0; i < decoder->model->state_count; i++)
        decoder->state[i] = gathered(decoder->state[i], rows, previous_rows);
    return dg_decoder_turn(decoder);
}

static dg_search *search_to_end(dg_decoder *decoder, size_t first, size_t count) {
    dg_search_options options = dg_search_options_from(&decoder->options, first);
    dg_search *search = dg_search_begin(decoder->graph, decoder->history, count, &options);
    if (!search || !dg_decoder_start(decoder, first, count)) return NULL;
    for (size_t i = 0; i < count; i++) {
        search->sources[i].index = first + i;
        if (decoder->told) search->sources[i].told = &decoder->told[(first + i) % decoder->told_count];
    }
    int64_t previous_rows = (int64_t)count;
    for (const dg_search_rows *rows = dg_search_next(search); rows; rows = dg_search_next(search)) {
        dg_expr logits;
        if (!dg_decoder_gather(decoder, rows, previous_rows) || !dg_decoder_step(decoder, rows, &logits))
            return NULL;
        previous_rows = rows->count;
        if (dg_search_advance(search, logits) != DG_OK) return NULL;
    }
    for (size_t i = 0; i < count; i++)
        if (!dg_search_result_of(search, i)) return NULL;
    return search;
}

dg_search *dg_decoder_search(dg_decoder *decoder, size_t first, size_t count, dg_error *error) {
    dg_search *search = dg_decoder_enter(decoder) ? search_to_end(decoder, first, count) : NULL;
    *error = dg_decoder_leave(decoder);
    return search;
}
