/* The stepper's state, and the parts of a step: read the scores, choose, finish, and record. */
#ifndef DG_SEARCH_STEPPER_H
#define DG_SEARCH_STEPPER_H

#include "dyngraph/graph.h"
#include "dyngraph/search.h"
#include "dyngraph/search/ranking.h"

/* The last token of a hypothesis; hypotheses share their beginnings. */
typedef struct dg_token_link {
    const struct dg_token_link *previous;
    int32_t token;
    float score;
} dg_token_link;

typedef struct {
    const dg_token_link *last; /* NULL before the first token. */
    double raw_score;
    int32_t sample; /* Which of its source's samples it is. */
} dg_live;

typedef struct {
    dg_token_link last;
    double raw_score, score;
    int32_t length;
    bool cut_off;
} dg_finished;

/* A row and the token that is to extend it. */
typedef struct {
    int32_t row, token;
    float score;
    int32_t sample;
} dg_choice;

typedef struct {
    uint64_t number;
    int32_t max_length;
    int32_t first_row, row_count; /* It has stopped once it has no rows. */
    int32_t nan_step;             /* From 1; 0 for none. */
    int32_t finished_count;
    dg_finished *finished; /* Best first; room for `beam`. */
    bool has_result;
    dg_search_result result;
} dg_search_source;

/* The rows of one step. */
typedef struct {
    dg_live *live;
    int32_t *tokens, *sources, *parents;
} dg_frontier;

/* What can be sized only once the vocabulary is known. */
typedef struct {
    int32_t vocabulary;
    uint64_t *ends, *bans; /* Sets of tokens. */
    int64_t width;         /* Of a row of `scores` and `tokens`. */
    float *scores;         /* The likeliest tokens' log-probabilities, or for sampling all the logits. */
    int32_t *tokens;
    float *maxima;    /* Each row's largest logit. */
    int32_t *cursors; /* Each row's place in `scores`. */
    dg_ranked *ranking;
} dg_scores;

struct dg_search {
    dg_graph *graph;
    dg_pool *history;
    dg_search_options options; /* Without the arrays for each source. */
    dg_sampling_options sampling;
    size_t source_count;
    dg_search_source *sources;
    dg_search_rows rows;
    dg_frontier frontier, next;
    dg_choice *choices; /* Of one source: at most `beam` that end, and `beam` that do not. */
    dg_scores scores;
};

/* options.c */

/* Checks `options`, or the defaults for NULL, and copies them to `checked`. */
dg_status dg_search_check_options(const dg_search_options *options, size_t source_count,
                                  dg_search_options *checked, dg_error *error);
/* The options for the sources from `first` on. */
dg_search_options dg_search_options_from(const dg_search_options *options, size_t first);
int32_t dg_search_start_token(const dg_search_options *options, size_t source);
int32_t dg_search_max_length(const dg_search_options *options, size_t source);

/* layout.c. Failures go to the graph. */

/* A search with its options copied and its arrays allocated, but not filled. */
dg_search *dg_search_allocate(dg_pool *history, size_t source_count, const dg_search_options *options);
dg_status dg_search_allocate_scores(dg_search *search, int32_t vocabulary);
/* The most that a search of the first source alone takes from its history pool. */
double dg_search_history_bytes(const dg_search_options *options, int32_t vocabulary);

static inline bool dg_token_set_has(const uint64_t *set, int32_t token) {
    return (set[token / 64] >> (token % 64)) & 1;
}

static inline bool dg_search_allows(const dg_search *search, int32_t token) {
    if (dg_token_set_has(search->scores.bans, token)) return false;
    return search->rows.step >= search->options.min_length || !dg_token_set_has(search->scores.ends, token);
}

/* Whether `token`, as the next one, ends a hypothesis. */
static inline bool dg_search_ends(const dg_search *search, const dg_search_source *source, int32_t token) {
    return search->rows.step + 1 == source->max_length || dg_token_set_has(search->scores.ends, token);
}

/* select.c and sampling.c. Reading fills search->scores. Choosing fills search->choices and returns their
 * number, or DG_NAN_SCORES. */

enum { DG_NAN_SCORES = -1 };

dg_status dg_beam_read(dg_search *search, dg_expr logits);
int32_t dg_beam_choose(dg_search *search, const dg_search_source *source);
dg_status dg_sampling_read(dg_search *search, dg_expr logits);
int32_t dg_sampling_choose(dg_search *search, const dg_search_source *source);

/* finish.c */

/* Keeps the hypothesis that `last` ends at this step, if it is among its source's best. */
void dg_search_finish(const dg_search *search, dg_search_source *source, dg_token_link last,
                      double raw_score);
/* Whether the source stops after this step, given the raw score of its best live hypothesis. */
bool dg_search_stops(const dg_search *search, const dg_search_source *source, double best_live);

#endif
