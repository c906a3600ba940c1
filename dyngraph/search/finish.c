/* A source's finished hypotheses, and when it has enough of them. */
#include "dyngraph/search/stepper.h"

#include <math.h>

static double penalised(const dg_search *search, double raw_score, int32_t length) {
    return raw_score / pow(length, search->options.length_penalty);
}

void dg_search_finish(const dg_search *search, dg_search_source *source, dg_token_link last,
                      double raw_score) {
    int32_t length = search->rows.step + 1, beam = search->options.beam;
    dg_finished entry = {.last = last,
                         .raw_score = raw_score,
                         .score = penalised(search, raw_score, length),
                         .length = length,
                         .cut_off = !dg_token_set_has(search->scores.ends, last.token)};
    if (source->finished_count == beam && entry.score <= source->finished[beam - 1].score) return;
    if (source->finished_count < beam) source->finished_count++;
    int32_t at = source->finished_count - 1;
    for (; at > 0 && source->finished[at - 1].score < entry.score; at--)
        source->finished[at] = source->finished[at - 1];
    source->finished[at] = entry;
}

bool dg_search_stops(const dg_search *search, const dg_search_source *source, double best_live) {
    const dg_search_options *options = &search->options;
    if (source->finished_count < options->beam) return false;
    if (options->stop == DG_STOP_EARLY) return true;
    /* Raw scores only fall, so the best that one can still reach is at the length that is penalised least. */
    bool longest_is_best = options->stop == DG_STOP_EXACT && options->length_penalty > 0;
    int32_t length = longest_is_best ? source->max_length : search->rows.step + 1;
    return penalised(search, best_live, length) <= source->finished[options->beam - 1].score;
}
