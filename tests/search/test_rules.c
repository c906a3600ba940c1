/* The search against its rules written out the slow way, with every candidate scored and sorted. */
#include "tests/search/toy.h"

#include <math.h>
#include <stdlib.h>

enum { MOST_TOKENS = 9, MOST_BEAM = 6, MOST_LENGTH = 8 };

typedef struct {
    int32_t tokens[MOST_LENGTH], length;
    double score;
} sequence;

typedef struct {
    sequence items[MOST_BEAM * MOST_TOKENS];
    int count;
} list;

static int best_first(const void *a, const void *b) {
    double x = ((const sequence *)a)->score, y = ((const sequence *)b)->score;
    return (x < y) - (x > y);
}

static void keep_best(list *all, int count) {
    qsort(all->items, (size_t)all->count, sizeof(sequence), best_first);
    if (all->count > count) all->count = count;
}

static uint32_t hash(uint32_t a, uint32_t b) {
    uint64_t z = ((uint64_t)a << 32 | b) * 0x9E3779B97F4A7C15U;
    return (uint32_t)(((z ^ (z >> 29)) * 0xBF58476D1CE4E5B9U) >> 32);
}

/* A model whose logits depend on the whole prefix, which it knows by a hash of 24 bits, so that a float holds
 * it. */
typedef struct {
    uint32_t seed;
    int32_t vocabulary;
} hashed;

static uint32_t extended(uint32_t prefix, int32_t token) {
    return hash(prefix, (uint32_t)token + MOST_TOKENS) >> 8;
}

static float logit(uint32_t prefix, int32_t token) {
    return (float)hash(prefix, (uint32_t)token) * 0x1p-30F;
}

static dg_expr hashed_step(void *closure, dg_graph *graph, dg_pool *step, const dg_search_rows *rows,
                           dg_expr *state) {
    (void)step;
    const hashed *model = closure;
    float prefixes[MOST_BEAM] = {(float)model->seed}, logits[MOST_BEAM * MOST_TOKENS];
    if (rows->step > 0) dg_read(state[0], prefixes, (size_t)rows->count);
    for (int64_t row = 0; row < rows->count; row++) {
        if (rows->step > 0) prefixes[row] = (float)extended((uint32_t)prefixes[row], rows->tokens[row]);
        for (int32_t token = 0; token < model->vocabulary; token++)
            logits[row * model->vocabulary + token] = logit((uint32_t)prefixes[row], token);
    }
    state[0] = dg_input(graph, DG_BATCH_SHAPE(rows->count, 1), prefixes);
    return dg_input(graph, DG_BATCH_SHAPE(rows->count, model->vocabulary), logits);
}

/* The end tokens are the first of the vocabulary, and the banned ones the last. */
static void add_candidates(const hashed *model, const dg_search_options *options, sequence parent, list *to) {
    uint32_t prefix = model->seed;
    for (int32_t t = 0; t < parent.length; t++) prefix = extended(prefix, parent.tokens[t]);
    double sum = 0;
    for (int32_t token = 0; token < model->vocabulary; token++) sum += expf(logit(prefix, token));
    int32_t first = parent.length < options->min_length ? (int32_t)options->end_count : 0;
    for (int32_t token = first; token < model->vocabulary - (int32_t)options->banned_count; token++) {
        sequence child = parent;
        child.tokens[child.length++] = token;
        child.score += logit(prefix, token) - log(sum);
        to->items[to->count++] = child;
    }
}

static list search_slowly(const hashed *model, const dg_search_options *options) {
    int beam = options->beam, ends = (int)options->end_count;
    double penalty = options->length_penalty;
    list live = {.count = 1}, finished = {0};
    for (int t = 1; live.count > 0; t++) {
        list candidates = {0};
        for (int i = 0; i < live.count; i++) add_candidates(model, options, live.items[i], &candidates);
        keep_best(&candidates, (ends > 1 ? 1 + ends : 2) * beam);
        live.count = 0;
        for (int rank = 0; rank < candidates.count; rank++) {
            sequence candidate = candidates.items[rank];
            bool ended = candidate.tokens[t - 1] < ends || t == options->max_length;
            if (!ended) live.items[live.count++] = candidate;
            candidate.score /= pow(t, penalty);
            if (ended && rank < beam) finished.items[finished.count++] = candidate;
        }
        keep_best(&live, beam);
        keep_best(&finished, beam);
        int length = options->stop == DG_STOP_EXACT && penalty > 0 ? options->max_length : t;
        bool hopeless = live.items[0].score / pow(length, penalty) <= finished.items[beam - 1].score;
        if (finished.count == beam && (options->stop == DG_STOP_EARLY || hopeless)) break;
    }
    return finished;
}

START_TEST(random_searches_follow_the_rules) {
    static toy_answers answers;
    for (uint32_t seed = 1; seed <= 500; seed++) {
        hashed model = {seed, 4 + (int32_t)(hash(seed, 20) % (MOST_TOKENS - 3))};
        int32_t beam = 1 + (int32_t)(hash(seed, 21) % MOST_BEAM);
        const dg_search_options *options =
            DG_SEARCH_OPTIONS(.beam = beam, .nbest = beam, .min_length = (int32_t)(hash(seed, 22) % 3),
                              .max_length = 1 + (int32_t)(hash(seed, 23) % MOST_LENGTH),
                              .length_penalty = (float)(hash(seed, 24) % 7) / 2 - 1,
                              .stop = (dg_stop_rule)(hash(seed, 25) % 3),
                              .end_tokens = (const int32_t[]){0, 1, 2}, .end_count = hash(seed, 26) % 4,
                              .banned_tokens = (const int32_t[]){model.vocabulary - 1, model.vocabulary - 2},
                              .banned_count = hash(seed, 27) % 3);
        list expected = search_slowly(&model, options);
        toy_run(DG_SEARCH_MODEL(.closure = &model, .state_count = 1, .step = hashed_step), 1, options,
                &answers);
        ck_assert_int_eq((int)answers.to[0].count, expected.count);
        for (int i = 0; i < expected.count; i++) {
            ck_assert_mem_eq(answers.to[0].best[i].tokens, expected.items[i].tokens,
                             sizeof expected.items[i].tokens);
            ck_assert_double_eq_tol(answers.to[0].best[i].score, expected.items[i].score, 1e-4);
        }
    }
}
END_TEST

START_TEST(a_run_that_clears_nothing_gives_the_same) {
    static toy_answers cleared, kept;
    toy_network network = toy_network_new(30, 8, (const int32_t[]){9});
    dg_search_model model = toy_network_model(&network);
    const dg_search_options *options = DG_SEARCH_OPTIONS(.nbest = 5, .max_length = 10);
    toy_run(&model, 1, options, &cleared);

    dg_pool *pool = dg_graph_pool(toy_graph, "default");
    dg_graph_set_gradients(toy_graph, false);
    dg_expr state[TOY_STATE_COUNT] = {0};
    model.start(&network, toy_graph, pool, 0, 1, state);
    dg_search *search = dg_search_begin(toy_graph, pool, 1, options);
    for (const dg_search_rows *rows = dg_search_next(search); rows; rows = dg_search_next(search)) {
        for (int i = 0; i < TOY_STATE_COUNT && rows->step > 0; i++)
            state[i] = dg_select_batch(state[i], rows->parents, rows->count);
        ck_assert_int_eq(dg_search_advance(search, model.step(&network, toy_graph, pool, rows, state)),
                         DG_OK);
    }
    toy_receive(&kept, 0, dg_search_result_of(search, 0));
    toy_assert_same(&cleared.to[0], &kept.to[0]);
}
END_TEST

const char *add_tests(TCase *tests) {
    tcase_add_checked_fixture(tests, toy_set_up, toy_tear_down);
    tcase_add_test(tests, random_searches_follow_the_rules);
    tcase_add_test(tests, a_run_that_clears_nothing_gives_the_same);
    return "search rules";
}
