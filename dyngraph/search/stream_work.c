/* The two things that a stream has its model do, joining and stepping, and the way back when one fails. */
#include "dyngraph/ops.h"
#include "dyngraph/search/stream.h"

#include <inttypes.h>
#include <string.h>

static bool sound(const dg_streamer *streamer) {
    return dg_graph_error(streamer->decoder.graph)->status == DG_OK;
}

size_t dg_stream_running(const dg_streamer *streamer) {
    const dg_search *search = streamer->search;
    size_t count = 0;
    for (int64_t row = 0; row < search->rows.count; row += dg_source_of_row(search, row)->row_count) count++;
    return count;
}

static bool caches_have_rows(const dg_streamer *streamer, int64_t rows) {
    for (size_t i = 0; i < streamer->model->cache_count && sound(streamer); i++)
        if (dg_cache_rows(streamer->model->caches[i]) != rows)
            dg_cache_fail(streamer->model->caches[i], DG_ERROR_ARGUMENT,
                          "the model changed its number of rows, which is the search's to do");
    return sound(streamer);
}

bool dg_stream_build_join(dg_streamer *streamer, size_t count, dg_expr *state) {
    const dg_stream_model *model = streamer->model;
    dg_decoder *decoder = &streamer->decoder;
    for (size_t i = 0; i < model->state_count; i++) state[i] = DG_NONE;
    for (size_t i = 0; i < model->cache_count; i++)
        if (dg_cache_open_rows(model->caches[i], (int64_t)count) != DG_OK) return false;
    dg_use(decoder->graph, decoder->encoder);
    dg_status status = model->join ? model->join(model->closure, decoder->graph, decoder->encoder,
                                                 streamer->joining, count, state)
                                   : DG_OK;
    if (status != DG_OK)
        dg_graph_fail(decoder->graph, status, "search: the model could not join source %" PRIu64,
                      decoder->options.first_number + streamer->joining_indices[0]);
    return caches_have_rows(streamer, (int64_t)count) &&
           dg_decoder_check_state(decoder, state, (int64_t)count);
}

/* `state` with that many examples, or zeros with the dimensions of `other`. */
static dg_expr spread(dg_graph *graph, dg_expr state, dg_expr other, int64_t rows) {
    dg_shape shape = dg_expr_shape(state.pool ? state : other);
    shape.batch = rows;
    return state.pool ? dg_broadcast(state, shape) : dg_constant(graph, shape, 0);
}

/* Computes the running rows' state and the new rows' together, in the next state pool. */
static bool merge_state(dg_decoder *decoder, dg_expr *state, int64_t running, int64_t count) {
    dg_graph *graph = decoder->graph;
    for (size_t i = 0; i < decoder->model->state_count; i++) {
        dg_expr old = running ? decoder->state[i] : DG_NONE, joined = state[i];
        if (!old.pool && !joined.pool) continue;
        dg_use(graph, decoder->encoder);
        dg_expr parts[] = {running ? spread(graph, old, joined, running) : DG_NONE,
                           spread(graph, joined, old, count)};
        state[i] = dg_keep(running ? dg_concat_batch(parts, 2) : parts[1], decoder->next_state_pool);
        if (dg_forward(&state[i], 1) != DG_OK) return false;
    }
    return true;
}

bool dg_stream_join(dg_streamer *streamer, size_t count) {
    const dg_stream_model *model = streamer->model;
    dg_decoder *decoder = &streamer->decoder;
    int64_t running = streamer->search->rows.count;
    double cached_before = dg_cached_bytes(streamer);
    dg_expr state[DG_MAX_SEARCH_STATES] = {0};
    if (!dg_stream_build_join(streamer, count, state)) return false;
    for (size_t i = 0; i < model->cache_count; i++)
        if (dg_cache_settle(model->caches[i]) != DG_OK) return false;
    if (!merge_state(decoder, state, running, (int64_t)count)) return false;
    dg_learn_from_join(streamer, count, cached_before);

    for (size_t i = 0; i < model->state_count; i++) decoder->state[i] = state[i];
    for (size_t i = 0; i < model->cache_count; i++)
        dg_cache_close_rows(model->caches[i], running + (int64_t)count);
    for (size_t i = 0; i < count; i++) {
        size_t index = streamer->joining_indices[i];
        dg_entry *entry = dg_entry_of(streamer, index);
        entry->stage = DG_RUNNING;
        dg_search_admit(streamer->search, dg_place_of(streamer, index), index, &entry->source, &entry->told);
    }
    return dg_pool_clear(decoder->encoder) == DG_OK && dg_decoder_turn(decoder);
}

static int64_t cached_positions(const dg_stream_model *model) {
    int64_t total = 0;
    for (size_t i = 0; i < model->cache_count; i++)
        for (int64_t row = 0; row < model->caches[i]->row_count; row++)
            total += dg_position_length(model->caches[i]->rows[row].last);
    return total;
}

static void drop_pending_work(dg_streamer *streamer) {
    const dg_decoder *decoder = &streamer->decoder;
    for (size_t i = 0; i < streamer->model->cache_count; i++) dg_cache_abandon(streamer->model->caches[i]);
    dg_pool_release(decoder->next_state_pool, NULL);
    dg_pool_release(decoder->step, NULL);
    dg_pool_release(decoder->encoder, NULL);
}

/* Keeps the state of the first `rows` rows; false if there is no memory for that. */
static bool cut_state(dg_decoder *decoder, int64_t rows, int64_t previous_rows) {
    if (rows == previous_rows || decoder->model->state_count == 0) return true;
    int32_t *kept = dg_pool_alloc(decoder->step, (size_t)rows * sizeof *kept);
    for (int32_t row = 0; kept && row < rows; row++) kept[row] = row;
    return kept &&
           dg_decoder_gather(decoder, &(dg_search_rows){.count = rows, .parents = kept}, previous_rows);
}

/* Returns the number of rows that are left. */
static int64_t send_back(dg_streamer *streamer, size_t sources) {
    drop_pending_work(streamer);
    for (size_t running = dg_stream_running(streamer); running > sources; running--)
        dg_entry_of(streamer, dg_search_expel_last(streamer->search))->stage = DG_WAITING;
    int64_t rows = streamer->search->rows.count;
    for (size_t i = 0; i < streamer->model->cache_count; i++) {
        dg_cache_close_rows(streamer->model->caches[i], rows);
        dg_cache_shrink(streamer->model->caches[i]);
    }
    if (rows == 0) dg_pool_release(streamer->decoder.state_pool, NULL);
    return rows;
}

void dg_stream_fall_back(dg_streamer *streamer, size_t sources) {
    int64_t previous_rows = streamer->search->rows.count, rows = send_back(streamer, sources);
    if (rows == 0 || cut_state(&streamer->decoder, rows, previous_rows)) return;
    dg_graph_clear_error(streamer->decoder.graph);
    send_back(streamer, 0);
}

/* The places are those of the rows before the step. */
static void note_stops(dg_streamer *streamer, const int32_t *places, int64_t rows) {
    for (int64_t row = 0; row < rows; row++) {
        const dg_search_source *source = &streamer->search->sources[places[row]];
        dg_entry *entry = dg_entry_of(streamer, source->index);
        if (source->row_count > 0 || entry->stage == DG_STOPPED) continue;
        entry->stage = DG_STOPPED;
        dg_learn_from_stop(streamer, source);
        streamer->most_joining = streamer->most_running;
        streamer->alone = false;
    }
}

/* Scores the rows and advances the search. A failure leaves the rows as they were, or else leaves none. */
static bool advance(dg_streamer *streamer) {
    dg_decoder *decoder = &streamer->decoder;
    const dg_search_rows *rows = &streamer->search->rows;
    size_t state_bytes = streamer->model->state_count * sizeof(dg_expr);
    dg_expr state[DG_MAX_SEARCH_STATES], stepped;
    memcpy(state, decoder->state, state_bytes);
    int64_t positions = cached_positions(streamer->model);
    if (dg_decoder_step(decoder, rows, &stepped) && caches_have_rows(streamer, rows->count) &&
        dg_stream_read_logits(streamer, stepped)) {
        dg_search_conclude(streamer->search);
        return true;
    }
    memcpy(decoder->state, state, state_bytes);
    drop_pending_work(streamer);
    if (cached_positions(streamer->model) != positions) send_back(streamer, 0);
    return false;
}

bool dg_stream_step(dg_streamer *streamer) {
    const dg_search_rows *rows = &streamer->search->rows, previous = *rows;
    if (!advance(streamer)) return false;
    note_stops(streamer, previous.sources, previous.count);
    for (size_t i = 0; rows->count > 0 && i < streamer->model->cache_count && sound(streamer); i++)
        dg_cache_reorder(streamer->model->caches[i], rows->parents, rows->count);
    if (rows->count > 0 && sound(streamer) && dg_decoder_gather(&streamer->decoder, rows, previous.count))
        return true;
    send_back(streamer, 0);
    return sound(streamer);
}
