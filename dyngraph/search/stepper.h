/* The stepper's state, and the parts of a step: apply the rules, list candidates, choose, finish and record.
 */
#ifndef DG_SEARCH_STEPPER_H
#define DG_SEARCH_STEPPER_H

#include "dyngraph/graph.h"
#include "dyngraph/search/ranking.h"
#include "dyngraph/stream.h"

/* The last token of a hypothesis; hypotheses share their beginnings. */
typedef struct dg_token_link {
    struct dg_token_link *previous;
    int32_t token;
    float score;
} dg_token_link;

typedef struct {
    dg_token_link *last; /* NULL before the first token. */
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

/* What the token callback has been told of a source. It outlasts an attempt that memory cuts short. */
typedef struct {
    int32_t tokens;
    bool cancelled;
} dg_told;

/* In place of a row's number of candidates. */
typedef enum { DG_NAN_SCORES = -1, DG_BAD_TARGET = -2 } dg_row_fault;

typedef struct {
    size_t index;
    const int32_t *prompt, *target;
    int32_t prompt_length;
    int32_t start_token; /* The prompt, if it has no other. */
    int32_t min_length, max_length;
    int32_t position,
        produced; /* Of the token that its rows are given; and the tokens that they have made. */
    int32_t first_row, row_count; /* It has stopped once it has no rows. */
    dg_row_fault fault;           /* Or 0. */
    int32_t finished_count;
    dg_finished *finished; /* Best first; room for `beam`. */
    dg_token_link *room;   /* For the next step's links; NULL if that has not been found. */
    dg_token_link *owned;  /* In a stream: its arrays of links, chained through a link ahead of each. */
    dg_told *told, own_told;
    bool has_result;
    dg_search_result result;
} dg_search_source;

/* The rows of one step. A source's rows are together. */
typedef struct {
    dg_live *live;
    int32_t *tokens, *sources, *parents, *positions;
} dg_frontier;

/* What can be sized only once the vocabulary is known. */
typedef struct {
    int32_t vocabulary;
    uint64_t *ends, *marks; /* Sets of tokens. `marks` is empty between uses. */
    int64_t depth; /* How many of each row's likeliest tokens are read; it grows when rules need more. */
    /* Each row's candidates, best first, or for sampling its draws. */
    int64_t width;
    float *scores;
    int32_t *tokens;
    int32_t *counts, *cursors;
    dg_ranked *ranking;
} dg_scores;

struct dg_search {
    dg_graph *graph;
    dg_pool *history;
    dg_search_options options; /* Without the arrays for each source. */
    dg_sampling_options sampling;
    size_t source_count, most_running;
    dg_search_source *sources;
    bool recycles;              /* Sources give their links back when they are forgotten. */
    dg_token_link *spare_links; /* Chained as a source's are. */
    dg_search_rows rows;
    dg_frontier frontier, next;
    dg_choice *choices; /* Of one source: at most `beam` that end, and `beam` that do not. */
    dg_scores scores;
};

static inline dg_search_source *dg_source_of_row(const dg_search *search, int64_t row) {
    return &search->sources[search->frontier.sources[row]];
}

static inline bool dg_source_reads_prompt(const dg_search_source *source) {
    return source->position + 1 < source->prompt_length;
}

static inline bool dg_token_set_has(const uint64_t *set, int32_t token) {
    return (set[token / 64] >> (token % 64)) & 1;
}

/* Whether `token`, as the next one, ends a hypothesis. */
static inline bool dg_search_ends(const dg_search *search, const dg_search_source *source, int32_t token) {
    return source->produced + 1 == source->max_length ||
           (!source->target && dg_token_set_has(search->scores.ends, token));
}

/* options.c */

/* Checks `options`, or the defaults for NULL, and copies them to `checked`. */
dg_status dg_search_check_options(const dg_search_options *options, size_t source_count,
                                  dg_search_options *checked, dg_error *error);
/* dg_take_options, for the struct that the macro `name` makes. */
bool dg_search_take(const char *name, void *to, const void *given, dg_error *error);
/* Checks the tokens that checked options name. */
dg_status dg_search_check_vocabulary(const dg_search_options *options, int64_t vocabulary, dg_error *error);
dg_status dg_search_check_source(const dg_source *source, uint64_t number, dg_error *error);
/* The options for the sources from `first` on. */
dg_search_options dg_search_options_from(const dg_search_options *options, size_t first);
int32_t dg_search_start_token(const dg_search_options *options, size_t source);
int32_t dg_search_max_length(const dg_search_options *options, size_t source);

/* layout.c. Failures go to the graph. */

/* A search with no rows, its options copied, and places for `source_count` sources. */
dg_search *dg_search_allocate(dg_graph *graph, dg_pool *history, size_t source_count, size_t most_running,
                              const dg_search_options *options);
dg_status dg_search_allocate_scores(dg_search *search, int32_t vocabulary);
/* The most that such a search takes from its history pool, if it runs one source of that length. */
double dg_search_history_bytes(const dg_search_options *options, size_t source_count, size_t most_running,
                               int32_t vocabulary, double length);

/* stepper.c */

/* Starts source `index` in `place`, as one more row. `told` may be NULL. */
void dg_search_admit(dg_search *search, size_t place, size_t index, const dg_source *given, dg_told *told);
/* Takes the rows of the last source away, forgets it, and returns its index. */
size_t dg_search_expel_last(dg_search *search);
/* Gives a source's links to later ones. */
void dg_search_forget(dg_search *search, dg_search_source *source);

/* The logits of the rows first <= row < end. */
typedef struct {
    dg_expr logits;
    int64_t first, end;
} dg_row_logits;

/* stepper.c: dg_search_advance in three stages, so that the logits can be read a part at a time. */

/* Checks the logits of all the rows, which need not ever be computed, and makes room for the step. */
dg_status dg_search_prepare(dg_search *search, dg_expr logits);
dg_status dg_search_check_logits(dg_search *search, dg_expr logits, int64_t rows);
/* Once every row has been read. */
void dg_search_conclude(dg_search *search);

/* candidates.c. Fills the candidates of search->scores, with working memory from the graph's current pool. */

dg_status dg_search_read(dg_search *search, dg_row_logits part);
/* The most of that memory, for `rows` rows of `length` tokens, prompt included. */
double dg_search_reading_bytes(const dg_search_options *options, double rows, int32_t vocabulary,
                               double length, bool host);

/* select.c. Fills search->choices and returns their number, or a dg_row_fault. */

int32_t dg_search_choose(dg_search *search, const dg_search_source *source);

/* finish.c */

/* Keeps the hypothesis that `last` ends at this step, if it is among its source's best. */
void dg_search_finish(const dg_search *search, dg_search_source *source, dg_token_link last,
                      double raw_score);
/* Whether the source stops after this step, given the raw score of its best live hypothesis. */
bool dg_search_stops(const dg_search *search, const dg_search_source *source, double best_live);
/* After a step that leaves the source `count` live hypotheses, tells the token callback what is now certain.
 * False if the source is cancelled. */
bool dg_search_tell(const dg_search *search, dg_search_source *source, const dg_live *live, int32_t count);

/* history.c. Writes a stopped source's result into `pool`; false if that has no memory. */

bool dg_search_write_result(const dg_search *search, const dg_search_source *source, dg_pool *pool,
                            dg_search_result *result);

#endif
