/* A source's finished hypotheses, when it has enough of them, and which of its tokens are certain. */
#include "dyngraph/search/stepper.h"

#include <math.h>

static double penalised(const dg_search *search, double raw_score, int32_t length) {
    return raw_score / pow(length, search->options.length_penalty);
}

static bool is_cut_off(const dg_search *search, const dg_search_source *source, int32_t token) {
    bool forced = search->options.forced_last_token >= 0 && source->produced + 1 == source->max_length;
    return !source->target && (forced || !dg_token_set_has(search->scores.ends, token));
}

void dg_search_finish(const dg_search *search, dg_search_source *source, dg_token_link last,
                      double raw_score) {
    int32_t length = source->produced + 1, beam = search->options.beam;
    dg_finished entry = {.last = last,
                         .raw_score = raw_score,
                         .score = penalised(search, raw_score, length),
                         .length = length,
                         .cut_off = is_cut_off(search, source, last.token)};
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
    int32_t length = longest_is_best ? source->max_length : source->produced + 1;
    return penalised(search, best_live, length) <= source->finished[options->beam - 1].score;
}

typedef struct {
    const dg_token_link *last;
    int32_t length;
} prefix;

static prefix cut_to(prefix tokens, int32_t length) {
    for (; tokens.length > length; tokens.length--) tokens.last = tokens.last->previous;
    return tokens;
}

static prefix in_common(prefix a, prefix b) {
    a = cut_to(a, b.length);
    b = cut_to(b, a.length);
    for (; a.last != b.last; a.length--) {
        a.last = a.last->previous;
        b.last = b.last->previous;
    }
    return a;
}

static void cancel(const dg_search *search, dg_search_source *source, prefix told) {
    double raw_score = 0;
    for (const dg_token_link *link = told.last; link; link = link->previous) raw_score += link->score;
    source->finished[0] =
        (dg_finished){*told.last, raw_score, penalised(search, raw_score, told.length), told.length, true};
    source->finished_count = 1;
}

bool dg_search_tell(const dg_search *search, dg_search_source *source, const dg_live *live, int32_t count) {
    if (source->finished_count == 0 && count == 0) return true;
    /* The best will be the best that has finished, or will grow from one that is live. */
    prefix certain = source->finished_count ? (prefix){&source->finished[0].last, source->finished[0].length}
                                            : (prefix){live[0].last, source->produced};
    for (int32_t i = 0; i < count; i++)
        certain = in_common(certain, (prefix){live[i].last, source->produced});
    dg_told *told = source->told;
    while (told->tokens < certain.length && !told->cancelled) {
        const dg_token_link *next = cut_to(certain, ++told->tokens).last;
        told->cancelled =
            !search->options.on_token(search->options.closure, source->index, next->token, next->score);
    }
    if (!told->cancelled || certain.length < told->tokens) return true;
    cancel(search, source, cut_to(certain, told->tokens));
    return false;
}
