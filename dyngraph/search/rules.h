/* What the options ask of one row at one step, and the two ways of turning its logits into candidates. */
#ifndef DG_SEARCH_RULES_H
#define DG_SEARCH_RULES_H

#include "dyngraph/search/stepper.h"

typedef enum {
    DG_ROW_FREE,
    DG_ROW_FORCED, /* `token` is the only choice, and scores 0. */
    DG_ROW_TARGET, /* `token` is the only choice, with the model's score. */
    DG_ROW_PROMPT, /* Its logits are not needed. */
} dg_row_kind;

typedef struct {
    dg_row_kind kind;
    int32_t token;
    int32_t *edits; /* Distinct tokens: the banned ones, then the penalised ones. */
    int32_t banned_count, edit_count;
    const float
        *logits; /* Once fetched: that of the likeliest token, then those of the edits or the target. */
} dg_row_rules;

/* rules.c */

/* The rules of `count` rows from `first`, in the graph's current pool; NULL if that has no memory. */
dg_row_rules *dg_search_rules(dg_search *search, int64_t first, int64_t count);
/* Memory for this step alone, from the same pool. */
void *dg_search_working_memory(const dg_search *search, size_t bytes);
/* Whether any rule looks at a row's tokens. */
bool dg_rules_look_back(const dg_search_options *options);
/* Writes the row's prompt and tokens, and returns their number. */
int32_t dg_row_sequence(const dg_search *search, int64_t row, int32_t *tokens);
/* Puts the edited tokens into search->scores.marks, or takes them out again. */
void dg_toggle_edits(const dg_search *search, const dg_row_rules *rules);

static inline float dg_penalised(const dg_search_options *options, float score) {
    return score < 0 ? score * options->repetition_penalty : score / options->repetition_penalty;
}

/* Whether the rules act on logits, and so leave the scores the model's own; otherwise on log-probabilities.
 */
static inline bool dg_rules_act_on_logits(const dg_search_options *options) {
    return options->greedy || options->sampling;
}

static inline void dg_add_candidate(dg_scores *scores, int64_t row, int32_t token, float score) {
    int64_t at = row * scores->width + scores->counts[row]++;
    scores->tokens[at] = token;
    scores->scores[at] = score;
}

/* whole_rows.c */

/* The logits on the host, and room to work on a row. Starts zeroed but for `part`. */
typedef struct {
    dg_row_logits part;
    const float *logits;
    float *scores;
    dg_ranked *ranking;
    int32_t *sequence;
} dg_whole_rows;

dg_status dg_read_whole_row(dg_search *search, dg_whole_rows *whole, int64_t row, const dg_row_rules *rules);

/* sampling.c */

/* Draws the row's next tokens from `tokens`, which it reorders, into search->scores. */
void dg_draw_samples(dg_search *search, int64_t row, dg_ranked *tokens, size_t count);

#endif
