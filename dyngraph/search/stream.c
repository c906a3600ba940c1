/* The loop of a stream: read, answer, join and step. When memory refuses, the newest sources go back to wait
 * and are later run from their beginnings, to the same result. The oldest running source is never sent back
 * for another's sake, and none is refused until it has failed with nothing else held. */
#include "dyngraph/search/stream.h"

static bool sound(const dg_streamer *streamer) {
    return dg_graph_error(streamer->decoder.graph)->status == DG_OK;
}

static uint64_t number_of(const dg_streamer *streamer, size_t index) {
    return streamer->decoder.options.first_number + index;
}

static void read_sources(dg_streamer *streamer) {
    const dg_stream *stream = streamer->stream;
    const dg_search_options *options = &streamer->decoder.options;
    while (!streamer->input_ended && streamer->read - streamer->answered < (size_t)stream->look_ahead) {
        dg_entry *entry = dg_entry_of(streamer, streamer->read);
        *entry = (dg_entry){.source = {.min_length = options->min_length, .max_length = options->max_length}};
        dg_source_status status = stream->read(stream->closure, streamer->read,
                                               streamer->read == streamer->answered, &entry->source);
        streamer->input_ended = status == DG_SOURCE_END;
        if (status != DG_SOURCE_READY) return;
        entry->valid = !entry->source.error && dg_search_check_source(&entry->source, 0, NULL) == DG_OK;
        entry->stage = entry->valid ? DG_WAITING : DG_STOPPED;
        streamer->read++;
    }
}

static void answer(dg_streamer *streamer, const dg_search_result *result) {
    streamer->cancelled = !streamer->stream->receive(streamer->stream->closure, streamer->answered++, result);
}

static void answer_invalid(dg_streamer *streamer, const dg_source *source) {
    dg_error error;
    if (!source->error) dg_search_check_source(source, number_of(streamer, streamer->answered), &error);
    answer(streamer, &(dg_search_result){.error = source->error ? source->error : &error});
}

static bool answer_stopped(dg_streamer *streamer) {
    while (streamer->answered < streamer->read && !streamer->cancelled) {
        const dg_entry *entry = dg_entry_of(streamer, streamer->answered);
        if (entry->stage != DG_STOPPED) break;
        if (!entry->valid) {
            answer_invalid(streamer, &entry->source);
            continue;
        }
        dg_search_source *source = &streamer->search->sources[dg_place_of(streamer, streamer->answered)];
        dg_search_result result;
        if (!dg_search_write_result(streamer->search, source, streamer->decoder.step, &result)) return false;
        answer(streamer, &result);
        dg_search_forget(streamer->search, source);
        dg_pool_clear(streamer->decoder.step);
    }
    return sound(streamer);
}

/* Empties the history, so the results that wait in it are to be found again. Nothing may be running. */
static void drop_search(dg_streamer *streamer) {
    for (size_t index = streamer->answered; index < streamer->read; index++)
        if (dg_entry_of(streamer, index)->valid) dg_entry_of(streamer, index)->stage = DG_WAITING;
    dg_decoder_forget(&streamer->decoder);
    streamer->search = &streamer->no_search;
    streamer->narrowed = true;
    dg_stream_fall_back(streamer, 0);
}

/* Lets other threads' streams have the memory if one needs it, or before waiting for input. */
static void give_way(dg_streamer *streamer) {
    if (!streamer->turn.held || streamer->search->rows.count > 0) return;
    if (streamer->answered < streamer->read && !dg_turn_is_awaited(&streamer->turn)) return;
    drop_search(streamer);
    dg_turn_end(&streamer->turn);
}

static bool begin_afresh(dg_streamer *streamer, bool for_one) {
    dg_decoder *decoder = &streamer->decoder;
    drop_search(streamer);
    dg_turn_take(&streamer->turn, for_one);
    streamer->places = streamer->most_running = 1;
    if (!for_one) dg_size_search(streamer);
    streamer->most_joining = streamer->most_running;
    dg_search *search = dg_search_allocate(decoder->graph, decoder->history, streamer->places,
                                           streamer->most_running, &decoder->options);
    if (search) search->recycles = true;
    streamer->search = search ? search : &streamer->no_search;
    streamer->narrowed = for_one || !search;
    return search != NULL;
}

/* Takes a refusal of memory out of the graph; false for any other failure. */
static bool take_refusal(dg_streamer *streamer, dg_error *refusal) {
    *refusal = *dg_graph_error(streamer->decoder.graph);
    if (refusal->status != DG_ERROR_MEMORY) return false;
    dg_graph_clear_error(streamer->decoder.graph);
    return true;
}

/* Memory refused source `index` with no other running. */
static void refused_alone(dg_streamer *streamer, size_t index, dg_error *refusal) {
    dg_stream_fall_back(streamer, 0);
    dg_entry *entry = dg_entry_of(streamer, index);
    if (entry->needs_all && index == streamer->answered) {
        size_t needed = dg_stream_explain_refusal(streamer, index, refusal);
        answer(streamer, &(dg_search_result){.error = refusal, .needed_bytes = needed});
    }
    entry->needs_all = true;
    streamer->alone = false;
    streamer->most_joining = streamer->most_running;
}

static bool deliver(dg_streamer *streamer) {
    dg_error refusal;
    while (!answer_stopped(streamer)) {
        if (!take_refusal(streamer, &refusal)) return false;
        size_t running = dg_stream_running(streamer);
        dg_stream_fall_back(streamer, running / 2);
        if (running > 0) continue;
        dg_entry_of(streamer, streamer->answered)->stage = DG_WAITING;
        refused_alone(streamer, streamer->answered, &refusal);
    }
    return true;
}

/* With nothing running, makes the search that suits the oldest source. */
static bool prepare(dg_streamer *streamer) {
    if (streamer->search->rows.count > 0 || streamer->answered == streamer->read) return true;
    streamer->alone = dg_entry_of(streamer, streamer->answered)->needs_all;
    return !(streamer->alone || streamer->narrowed) || begin_afresh(streamer, streamer->alone);
}

static bool admit(dg_streamer *streamer) {
    dg_error refusal;
    if (!prepare(streamer)) {
        if (!take_refusal(streamer, &refusal)) return false;
        refused_alone(streamer, streamer->answered, &refusal);
        return true;
    }
    for (size_t count; (count = dg_choose_joining(streamer));) {
        size_t first = streamer->joining_indices[0], running = dg_stream_running(streamer);
        if (dg_stream_join(streamer, count)) continue;
        if (!take_refusal(streamer, &refusal)) return false;
        dg_stream_fall_back(streamer, running);
        for (size_t i = 0; i < count; i++)
            dg_entry_of(streamer, streamer->joining_indices[i])->stage = DG_WAITING;
        if (running + count == 1) {
            refused_alone(streamer, first, &refusal);
            return true;
        }
        dg_learn_from_refusal(streamer);
        streamer->most_joining = count / 2;
    }
    return true;
}

static bool step(dg_streamer *streamer) {
    size_t running = dg_stream_running(streamer);
    if (running == 0) return true;
    size_t oldest = dg_source_of_row(streamer->search, 0)->index;
    if (dg_stream_step(streamer)) return true;
    dg_error refusal;
    if (!take_refusal(streamer, &refusal)) return false;
    if (running == 1) {
        refused_alone(streamer, oldest, &refusal);
        return true;
    }
    dg_learn_from_refusal(streamer);
    dg_stream_fall_back(streamer, running - 1 - running / 8);
    streamer->most_joining = 0;
    return true;
}

static bool open_queue(dg_streamer *streamer, dg_pool *queue) {
    size_t places = (size_t)streamer->stream->look_ahead, most = dg_most_together(streamer);
    streamer->entries =
        dg_pool_alloc(queue, places * sizeof(dg_entry) + most * (sizeof(dg_source) + sizeof(size_t)));
    if (!streamer->entries) return false;
    streamer->joining = (dg_source *)(streamer->entries + places);
    streamer->joining_indices = (size_t *)(streamer->joining + most);
    return true;
}

/* Makes the pools and the queue, and returns the pool of that. On failure the decoder is still entered. */
static dg_pool *open_pools(dg_streamer *streamer) {
    dg_decoder *decoder = &streamer->decoder;
    dg_pool *queue = dg_decoder_enter(decoder) ? dg_graph_pool(decoder->graph, "search-queue") : NULL;
    return queue && open_queue(streamer, queue) ? queue : NULL;
}

/* Other threads' streams may have filled the budget. */
static dg_pool *open_pools_in_turn(dg_streamer *streamer) {
    dg_pool *queue = open_pools(streamer);
    if (queue || !streamer->turn.turns) return queue;
    dg_decoder_leave(&streamer->decoder);
    dg_turn_take(&streamer->turn, true);
    return open_pools(streamer);
}

static void run(dg_streamer *streamer) {
    while (!streamer->cancelled && !(streamer->input_ended && streamer->answered == streamer->read)) {
        give_way(streamer);
        read_sources(streamer);
        if (!deliver(streamer) || streamer->cancelled || !admit(streamer) || streamer->cancelled ||
            !step(streamer) || !deliver(streamer))
            return;
    }
}

static dg_status check_call(dg_graph *graph, const dg_stream_model *model, const dg_stream *stream,
                            const dg_search_options *options, dg_error *error) {
    const char *complaint = NULL;
    if (!graph || !model->step)
        complaint = "it needs a graph, and a model from DG_STREAM_MODEL with a step";
    else if (!stream->read || !stream->receive || stream->look_ahead < 1)
        complaint = "the stream must come from DG_STREAM, with both callbacks and a look-ahead of 1 or more";
    else if (model->state_count > DG_MAX_SEARCH_STATES)
        complaint = "the model has more than DG_MAX_SEARCH_STATES states";
    else if (options->start_tokens || options->max_lengths)
        complaint = "in a stream, start tokens and lengths come with each source";
    for (size_t i = 0; !complaint && i < model->cache_count; i++) {
        if (!model->caches || !model->caches[i] || model->caches[i]->graph != graph)
            complaint = "a cache of the model is NULL, or another graph's";
        for (size_t j = 0; !complaint && j < i; j++)
            if (model->caches[j] == model->caches[i]) complaint = "the model lists a cache twice";
    }
    return complaint ? dg_error_set(error, DG_ERROR_ARGUMENT, "search: %s", complaint) : DG_OK;
}

static void empty_caches(const dg_stream_model *model) {
    for (size_t i = 0; i < model->cache_count; i++) {
        dg_cache_abandon(model->caches[i]);
        dg_cache_close_rows(model->caches[i], 0);
        dg_cache_shrink(model->caches[i]);
    }
}

dg_status dg_search_stream(dg_graph *graph, const dg_stream_model *model, const dg_stream *stream,
                           const dg_search_options *options, dg_error *error) {
    dg_stream_model *taken_model = DG_STREAM_MODEL();
    dg_stream *taken_stream = DG_STREAM();
    if (!dg_search_take("DG_STREAM_MODEL", taken_model, model, error) ||
        !dg_search_take("DG_STREAM", taken_stream, stream, error))
        return DG_ERROR_ARGUMENT;
    model = taken_model;
    stream = taken_stream;
    dg_streamer streamer = {.decoder = {.graph = graph, .model = &streamer.stepping},
                            .model = model,
                            .stream = stream,
                            .search = &streamer.no_search,
                            .places = 1,
                            .narrowed = true,
                            .appetite = {.caution = 1}};
    dg_decoder *decoder = &streamer.decoder;
    dg_status status = dg_search_check_options(options, 0, &decoder->options, error);
    if (status != DG_OK || (status = check_call(graph, model, stream, &decoder->options, error)) != DG_OK)
        return status;
    streamer.stepping =
        *DG_SEARCH_MODEL(.closure = model->closure, .state_count = model->state_count, .step = model->step);
    empty_caches(model);
    streamer.turn = dg_context_turn(graph->queue.context);
    dg_pool *queue = open_pools_in_turn(&streamer);
    if (queue) {
        uint32_t flags[] = {decoder->encoder->node_flags, decoder->step->node_flags};
        dg_pool_set_transient(decoder->encoder, true);
        dg_pool_set_transient(decoder->step, true);
        run(&streamer);
        decoder->encoder->node_flags = flags[0];
        decoder->step->node_flags = flags[1];
        dg_pool_clear(queue);
    }
    empty_caches(model);
    dg_error outcome = dg_decoder_leave(decoder);
    dg_decoder_forget(decoder);
    dg_turn_end(&streamer.turn);
    return outcome.status == DG_OK ? DG_OK : dg_error_set(error, outcome.status, "%s", outcome.message);
}
