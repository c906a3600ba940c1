/* A small transformer with random weights, as a stream's model and as plain ops. */
#ifndef DG_TESTS_SEARCH_TRANSFORMER_H
#define DG_TESTS_SEARCH_TRANSFORMER_H

#include "tests/search/toy.h"

enum { TRANSFORMER_LAYERS = 2, TRANSFORMER_LONGEST = 600 };

/* A source is known by its length alone. The decoder attends to it and to itself, and carries the sum of its
 * inputs as state. */
typedef struct {
    dg_model *model;
    dg_param *words, *distances, *projections[TRANSFORMER_LAYERS][4];
    dg_cache *caches[2];
    int32_t vocabulary, width;
    bool has_output;
    size_t joins, most_rows, mixed_steps; /* The last: steps whose rows were at different positions. */
} toy_transformer;

/* In toy_graph; free it before the test ends. */
toy_transformer toy_transformer_new(int32_t vocabulary, int32_t width);
void toy_transformer_free(toy_transformer *network);

/* Streams the sources, which must succeed. A maximum length of 0 stands for the options'. */
void toy_stream(toy_transformer *network, const dg_source *sources, size_t count, int32_t look_ahead,
                const dg_search_options *options, toy_answers *answers);

/* The log-probability of `tokens` after the source's prompt, with no cache and no search. */
double toy_transformer_score(const toy_transformer *t, const dg_source *source, const int32_t *tokens,
                             int32_t length);

#endif
