/* Runs the sources in groups that fit. Only the model knows what a group will take, so a group is tried, and
 * halved if memory refuses it; a refusal nearly always comes within the first two steps. */
#include "dyngraph/search/decoder.h"

/* How many sources to try next. */
typedef struct {
    size_t size, most;
    size_t successes,
        patience;  /* Groups that have fitted at this size, and how many must before it doubles. */
    bool on_trial; /* It has just doubled. */
} pacing;

static void pace_after_refusal(pacing *pace, size_t refused) {
    if (pace->on_trial) pace->patience *= 2;
    pace->size = (refused + 1) / 2;
    pace->successes = 0;
    pace->on_trial = false;
}

static void pace_after_success(pacing *pace) {
    if (pace->on_trial) pace->patience = 1;
    pace->on_trial = pace->size < pace->most && ++pace->successes >= pace->patience;
    if (!pace->on_trial) return;
    pace->size = 2 * pace->size < pace->most ? 2 * pace->size : pace->most;
    pace->successes = 0;
}

typedef struct {
    dg_search_receiver receive;
    void *closure;
    size_t answered;
    bool cancelled;
    const dg_decoder *decoder;
} delivery;

static void deliver(delivery *to, const dg_search_result *result) {
    if (to->decoder->told) to->decoder->told[to->answered % to->decoder->told_count] = (dg_told){0};
    to->cancelled = !to->receive(to->closure, to->answered++, result);
}

static void deliver_refusal(delivery *to, dg_decoder *decoder, dg_error *refusal) {
    size_t needed = dg_decoder_explain_refusal(decoder, to->answered, refusal);
    deliver(to, &(dg_search_result){.error = refusal, .needed_bytes = needed});
}

static dg_status run_groups(dg_decoder *decoder, size_t source_count, delivery *to, dg_error *error) {
    size_t most = (size_t)decoder->options.max_together,
           most_by_rows = (size_t)(INT32_MAX / decoder->options.beam);
    if (most > most_by_rows) most = most_by_rows;
    pacing pace = {.size = most, .most = most, .patience = 1};
    while (to->answered < source_count && !to->cancelled) {
        size_t left = source_count - to->answered, count = left < pace.size ? left : pace.size;
        dg_error failure;
        dg_search *search = dg_decoder_search(decoder, to->answered, count, &failure);
        for (size_t i = 0; search && i < count && !to->cancelled; i++)
            deliver(to, dg_search_result_of(search, i));
        dg_decoder_forget(decoder);
        if (search)
            pace_after_success(&pace);
        else if (failure.status != DG_ERROR_MEMORY)
            return dg_error_set(error, failure.status, "%s", failure.message);
        else if (count > 1)
            pace_after_refusal(&pace, count);
        else
            deliver_refusal(to, decoder, &failure);
    }
    return DG_OK;
}

/* A group that is run again must not repeat its tokens, so what has been told is kept outside the history. */
static dg_status run_telling(dg_decoder *decoder, size_t source_count, delivery *to, dg_error *error) {
    size_t most = (size_t)decoder->options.max_together;
    decoder->told_count = source_count < most ? source_count : most;
    dg_pool *queue = dg_decoder_enter(decoder) ? dg_graph_pool(decoder->graph, "search-queue") : NULL;
    decoder->told = dg_pool_alloc(queue, decoder->told_count * sizeof(dg_told));
    dg_error failure = dg_decoder_leave(decoder);
    if (!decoder->told) return dg_error_set(error, failure.status, "%s", failure.message);
    for (size_t i = 0; i < decoder->told_count; i++) decoder->told[i] = (dg_told){0};
    dg_status status = run_groups(decoder, source_count, to, error);
    dg_pool_clear(queue);
    return status;
}

dg_status dg_search_run(dg_graph *graph, const dg_search_model *model, size_t source_count,
                        const dg_search_options *options, dg_search_receiver receive, void *closure,
                        dg_error *error) {
    if (!graph || !receive)
        return dg_error_set(error, DG_ERROR_ARGUMENT, "search: the graph or the receiver is NULL");
    dg_search_model *taken = DG_SEARCH_MODEL();
    if (!dg_search_take("DG_SEARCH_MODEL", taken, model, error)) return DG_ERROR_ARGUMENT;
    model = taken;
    if (!model->step)
        return dg_error_set(error, DG_ERROR_ARGUMENT,
                            "search: the model must come from DG_SEARCH_MODEL, with a step");
    if (model->state_count > DG_MAX_SEARCH_STATES)
        return dg_error_set(error, DG_ERROR_ARGUMENT,
                            "search: the model has %zu states, and may have at most %d", model->state_count,
                            DG_MAX_SEARCH_STATES);
    dg_decoder decoder = {.graph = graph, .model = model};
    dg_status status = dg_search_check_options(options, source_count, &decoder.options, error);
    if (status != DG_OK) return status;
    delivery to = {.receive = receive, .closure = closure, .decoder = &decoder};
    return (decoder.options.on_token && source_count ? run_telling : run_groups)(&decoder, source_count, &to,
                                                                                 error);
}
