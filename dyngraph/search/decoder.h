/* A model at work in the search's pools, on one group of sources at a time. */
#ifndef DG_SEARCH_DECODER_H
#define DG_SEARCH_DECODER_H

#include "dyngraph/search/stepper.h"

typedef struct {
    dg_graph *graph;
    const dg_search_model *model;
    dg_search_options options;
    dg_pool *encoder, *step, *history;
    dg_pool *state_pool, *next_state_pool;
    dg_expr state[DG_MAX_SEARCH_STATES];
    dg_told *told; /* NULL, or for source i at i % told_count. */
    size_t told_count;
    /* The caller's settings, while ours are in force. */
    dg_pool *callers_pool;
    bool callers_gradients;
    dg_error callers_error;
} dg_decoder;

/* Takes the graph over. Call dg_decoder_leave whether or not this succeeds. */
bool dg_decoder_enter(dg_decoder *decoder);
/* Empties every pool but the history, gives the graph back, and returns the first failure since entering. */
dg_error dg_decoder_leave(dg_decoder *decoder);
/* Empties the history, and with it the results. */
void dg_decoder_forget(dg_decoder *decoder);

/* These call the model, and on failure leave the cause in the graph. */
bool dg_decoder_start(dg_decoder *decoder, size_t first, size_t count);
bool dg_decoder_step(dg_decoder *decoder, const dg_search_rows *rows, dg_expr *logits);
/* Whether the model left a state that can be used, with an example for each row or one for all. */
bool dg_decoder_check_state(const dg_decoder *decoder, const dg_expr *states, int64_t rows);
/* Gives each of `rows` its parent's state, and turns. */
bool dg_decoder_gather(dg_decoder *decoder, const dg_search_rows *rows, int64_t previous_rows);
/* Frees the step and the old state, now that `state` is in the next state pool. */
bool dg_decoder_turn(dg_decoder *decoder);

/* Searches the sources to their end. Their results are valid until dg_decoder_forget. NULL,
 * with `error` filled, on failure. */
dg_search *dg_decoder_search(dg_decoder *decoder, size_t first, size_t count, dg_error *error);

/* Rewrites `refusal`, which the source met when run alone, to say what it needs. Returns the memory limit
 * under which it fits, or 0 if that is not known. */
size_t dg_decoder_explain_refusal(dg_decoder *decoder, size_t source, dg_error *refusal);

typedef struct {
    double bytes;       /* That pools would hand out, besides what the context holds now. */
    size_t extra_pools; /* Besides the search's own. */
    bool complete;      /* Otherwise `bytes` is only a part. */
} dg_demand;

/* The same, given what the source was found to need. */
size_t dg_decoder_word_refusal(const dg_decoder *decoder, size_t source, dg_demand wanted, dg_error *refusal);

#endif
