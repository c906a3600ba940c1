/* Writes a stopped source's result out, by following its hypotheses' back-pointers. */
#include "dyngraph/search/stepper.h"

#include <inttypes.h>

static bool write_fault(const dg_search *search, const dg_search_source *source, dg_pool *pool,
                        dg_search_result *result) {
    dg_error *error = dg_pool_alloc(pool, sizeof *error);
    if (!error) return false;
    uint64_t number = search->options.first_number + source->index;
    if (source->fault == DG_NAN_SCORES)
        dg_error_set(error, DG_ERROR_NUMERIC, "search: the scores at step %d of source %" PRIu64 " are NaN",
                     source->produced + 1, number);
    else
        dg_error_set(error, DG_ERROR_ARGUMENT,
                     "search: target token %d of source %" PRIu64 " is outside the vocabulary of %d",
                     source->target[source->produced], number, search->scores.vocabulary);
    result->error = error;
    return true;
}

static bool write_hypothesis(dg_pool *pool, const dg_finished *finished, dg_hypothesis *hypothesis) {
    size_t length = (size_t)finished->length;
    int32_t *tokens = dg_pool_alloc(pool, length * (sizeof(int32_t) + sizeof(float)));
    if (!tokens) return false;
    float *scores = (float *)(tokens + length);
    for (const dg_token_link *link = &finished->last; link; link = link->previous) {
        length--;
        tokens[length] = link->token;
        scores[length] = link->score;
    }
    *hypothesis = (dg_hypothesis){.tokens = tokens,
                                  .token_scores = scores,
                                  .length = finished->length,
                                  .cut_off = finished->cut_off,
                                  .raw_score = finished->raw_score,
                                  .score = finished->score};
    return true;
}

bool dg_search_write_result(const dg_search *search, const dg_search_source *source, dg_pool *pool,
                            dg_search_result *result) {
    *result = (dg_search_result){0};
    if (source->fault) return write_fault(search, source, pool, result);
    int32_t nbest = search->options.nbest;
    size_t count = (size_t)(source->finished_count < nbest ? source->finished_count : nbest);
    if (count == 0) return true;
    dg_hypothesis *hypotheses = dg_pool_alloc(pool, count * sizeof *hypotheses);
    if (!hypotheses) return false;
    for (size_t i = 0; i < count; i++)
        if (!write_hypothesis(pool, &source->finished[i], &hypotheses[i])) return false;
    *result = (dg_search_result){.hypotheses = hypotheses, .count = count};
    return true;
}

const dg_search_result *dg_search_result_of(dg_search *search, size_t source) {
    if (!search || source >= search->source_count || search->sources[source].row_count > 0) return NULL;
    dg_search_source *stopped = &search->sources[source];
    if (!stopped->has_result)
        stopped->has_result = dg_search_write_result(search, stopped, search->history, &stopped->result);
    return stopped->has_result ? &stopped->result : NULL;
}
