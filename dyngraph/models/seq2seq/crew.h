/* Searches sources on all of a context's threads, each with a graph of its own. */
#ifndef DYNGRAPH_MODELS_SEQ2SEQ_CREW_H
#define DYNGRAPH_MODELS_SEQ2SEQ_CREW_H

#include "dyngraph/models/seq2seq/seq2seq.h"

/* Set the first two fields, and zero the rest. */
typedef struct {
    const seq2seq_network *net;
    dg_graph *graph; /* The calling thread's. */
    ARRAY(dg_graph *) helpers;
    size_t resting; /* Threads that are left out, since memory was short. */
} search_crew;

/* As seq2seq_search, but it stops without a word at a source that fails, and may answer none. Only a search
 * with the budget to itself can tell that a source does not fit: dismiss the crew, and give that the rest. */
void crew_search(search_crew *crew, const token_sequence *sources, size_t count, dg_search_options options,
                 dg_search_receiver receive, void *closure);
/* Frees all that the crew holds. It can still be used. */
void crew_dismiss(search_crew *crew);

#endif
