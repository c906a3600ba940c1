/* Small models, and a receiver that keeps what it is given. */
#ifndef DG_TESTS_SEARCH_TOY_H
#define DG_TESTS_SEARCH_TOY_H

#include "dyngraph.h"
#include "tests/support/suite.h"

#include <string.h>

#define assert_mentions(text, part) ck_assert_msg(strstr(text, part), "'%s' lacks '%s'", text, part)

enum { TOY_MOST_SOURCES = 24, TOY_MOST_HYPOTHESES = 64, TOY_MOST_TOKENS = 32, TOY_END = 0 };

/* A checked fixture: a graph for each test, on $DYNGRAPH_TEST_DEVICE or else the CPU. */
extern dg_context *toy_context;
extern dg_graph *toy_graph;
void toy_set_up(void);
void toy_tear_down(void);

dg_memory_stats toy_memory(void);
dg_pool_stats toy_pool_stats(const char *name);
/* Limits the context to `bytes` more than it has in use, and returns that limit. */
size_t toy_allow(size_t bytes);

typedef struct {
    char text[TOY_MOST_TOKENS + 1]; /* Its first tokens: E for 0, then a, b and so on. */
    int32_t tokens[TOY_MOST_TOKENS];
    int32_t length;
    bool cut_off;
    double raw_score, score, token_score_sum;
} toy_hypothesis;

typedef struct {
    size_t count, needed_bytes;
    dg_error error;
    toy_hypothesis best[TOY_MOST_HYPOTHESES];
} toy_answer;

typedef struct {
    size_t count;
    size_t cancel_after; /* 0 for never. */
    toy_answer to[TOY_MOST_SOURCES];
} toy_answers;

bool toy_receive(void *answers, size_t source, const dg_search_result *result);
/* Runs the search in toy_graph, which must succeed. */
void toy_run(const dg_search_model *model, size_t sources, const dg_search_options *options,
             toy_answers *answers);
/* To the bit. */
void toy_assert_same(const toy_answer *a, const toy_answer *b);

/* The next token depends on the previous one alone. */
typedef struct {
    int32_t vocabulary;
    const float *probabilities; /* A row for each previous token. */
} toy_chain;
/* Tokens E, a and b; E's row serves as the start's. */
extern toy_chain toy_three_tokens;
dg_expr toy_chain_logits(const toy_chain *chain, const dg_search_rows *rows);
dg_search_model toy_chain_model(toy_chain *chain);

/* An LSTM that attends to its source, with random weights. A source is known by its length alone. */
typedef struct {
    dg_model *model;
    dg_param *positions, *words, *first_context;
    dg_lstm lstm;
    dg_linear output;
    int32_t vocabulary, width;
    const int32_t *lengths;       /* Of every source. */
    const int32_t *group_lengths; /* Of those that are running. */
    dg_expr memory;
    size_t largest_group, starts;
} toy_network;

enum { TOY_STATE_COUNT = 3 };

/* Its model is freed by toy_tear_down; one to a test. */
toy_network toy_network_new(int32_t vocabulary, int32_t width, const int32_t *lengths);
dg_search_model toy_network_model(toy_network *network);
/* The log-probability of `tokens`, by forced decoding in toy_graph, which it clears. */
double toy_network_score(toy_network *network, size_t source, const int32_t *tokens, int32_t length);

#endif
