#include "dyngraph/models/seq2seq/queue.h"

#include <math.h>

#include "dyngraph/models/search_output.h"

dg_status queue_init(source_queue *queue, decoding_job *job, answer_receiver *receive, void *closure,
                     dg_error *error) {
    *queue =
        (source_queue){.job = job, .receive = receive, .closure = closure, .options = *DG_SEARCH_OPTIONS()};
    return search_options_from_flags(job->options, &queue->options, error);
}

void queue_free(source_queue *queue) {
    array_free(&queue->ids);
}

static int32_t longest_answer(const source_queue *queue, size_t source_length) {
    if (setting_given(queue->job->options, "max-length")) return queue->options.max_length;
    double ratio = setting_number(&queue->job->blueprint->config, "length-ratio");
    double expected = fmin(ceil(ratio * (double)source_length), MAX_SEQUENCE_TOKENS);
    return (int32_t)fmax(expected, queue->options.min_length) + LENGTH_SLACK;
}

static bool answer_next(source_queue *queue, const dg_search_result *result) {
    size_t number = queue->lines[queue->answered++].number;
    return queue->receive(queue->closure, number, result, &queue->failure) == DG_OK;
}

static bool answer_empty_lines(source_queue *queue) {
    while (queue->answered < queue->count && !queue->lines[queue->answered].length)
        if (!answer_next(queue, NULL)) return false;
    return true;
}

static bool take_result(void *closure, size_t source, const dg_search_result *result) {
    (void)source;
    return answer_next(closure, result) && answer_empty_lines(closure);
}

dg_status queue_drain(source_queue *queue, dg_error *error) {
    token_sequence sources[QUEUE_LINES];
    int32_t max_lengths[QUEUE_LINES];
    size_t count = 0;
    for (const queued_line *line = queue->lines; line < queue->lines + queue->count; line++) {
        if (!line->length) continue;
        max_lengths[count] = longest_answer(queue, line->length);
        sources[count++] = (token_sequence){queue->ids.items + line->first_id, line->length};
    }
    dg_search_options options = queue->options;
    options.max_lengths = max_lengths;
    queue->options.first_number += count;
    dg_status status = DG_OK;
    if (answer_empty_lines(queue) && count)
        status = seq2seq_search(queue->job->network, queue->job->graph, sources, count, options, take_result,
                                queue, error);
    queue->count = queue->answered = queue->ids.count = 0;
    if (queue->failure.status == DG_OK) return status;
    return dg_error_set(error, queue->failure.status, "%s", queue->failure.message);
}

dg_status queue_add(source_queue *queue, span source, size_t number, dg_error *error) {
    const blueprint *plan = queue->job->blueprint;
    dg_error cause;
    if (check_length(plan, SOURCE_SIDE, source, &cause) != DG_OK) {
        dg_status status = queue_drain(queue, error);
        return status == DG_OK
                   ? queue->receive(queue->closure, number, &(dg_search_result){.error = &cause}, error)
                   : status;
    }
    size_t first_id = queue->ids.count;
    if (!append_ids(plan, SOURCE_SIDE, source, SEQ2SEQ_UNKNOWN, &queue->ids)) return out_of_memory(error);
    queue->lines[queue->count++] = (queued_line){number, first_id, queue->ids.count - first_id};
    return queue->count == QUEUE_LINES || queue->ids.count >= MAX_SEQUENCE_TOKENS ? queue_drain(queue, error)
                                                                                  : DG_OK;
}
