/* The loop around a model: its state, its failures, and the graph that it borrows. */
#include "tests/search/toy.h"

#include <math.h>

static toy_answers answers;

/* The state is the sum of the tokens before the previous one. Its logits make step 2's parents 1, 1 and 0. */
static dg_expr summing_step(void *closure, dg_graph *graph, dg_pool *step, const dg_search_rows *rows,
                            dg_expr *state) {
    (void)step;
    static const float probabilities[] = {0, .4F, .35F, .25F, .25F, .25F, .25F, .26F,
                                          0, 0,   .45F, .55F, .25F, .25F, .25F, .25F};
    float tokens[3];
    for (int64_t i = 0; i < rows->count; i++) tokens[i] = (float)rows->tokens[i];
    dg_expr previous = dg_input(graph, DG_BATCH_SHAPE(rows->count, 1), tokens);
    state[0] = rows->step == 0 ? previous : dg_add(state[0], previous);
    if (rows->step == 2) {
        ck_assert(rows->count == 3 && rows->parents[0] == 1 && rows->parents[1] == 1 &&
                  rows->parents[2] == 0);
        ck_assert_int_eq(dg_read(state[0], closure, 3), DG_OK);
    }
    return toy_chain_logits(&(toy_chain){4, probabilities}, rows);
}

START_TEST(state_follows_each_hypothesis) {
    float sums[3] = {0};
    toy_run(DG_SEARCH_MODEL(.closure = sums, .state_count = 1, .step = summing_step), 1,
            DG_SEARCH_OPTIONS(.beam = 3, .max_length = 3), &answers);
    ck_assert(sums[0] == 2 + 3 && sums[1] == 2 + 2 && sums[2] == 1 + 3);
}
END_TEST

static dg_expr step_with_nan(void *closure, dg_graph *graph, dg_pool *step, const dg_search_rows *rows,
                             dg_expr *state) {
    (void)closure, (void)step, (void)state;
    float added[6][3] = {0};
    for (int64_t i = 0; i < rows->count; i++)
        added[i][1] = rows->step == 2 && rows->sources[i] == 1 ? NAN : 0;
    return dg_add(toy_chain_logits(&toy_three_tokens, rows),
                  dg_input(graph, DG_BATCH_SHAPE(rows->count, 3), &added[0][0]));
}

START_TEST(a_nan_names_its_step_and_source_and_spares_the_others) {
    const dg_sampling_options *sampling = DG_SAMPLING_OPTIONS();
    toy_run(DG_SEARCH_MODEL(.step = step_with_nan), 3,
            DG_SEARCH_OPTIONS(.beam = 2, .max_length = 5, .sampling = _i ? sampling : NULL), &answers);
    ck_assert(answers.to[1].count == 0 && answers.to[1].error.status == DG_ERROR_NUMERIC);
    assert_mentions(answers.to[1].error.message, "step 3 of source 2");
    ck_assert(answers.to[0].best[0].length == 5 && answers.to[2].best[0].length == 5);
}
END_TEST

START_TEST(no_sources_give_no_results_and_a_receiver_can_cancel) {
    dg_search_model model = toy_chain_model(&toy_three_tokens);
    toy_run(&model, 0, NULL, &answers);
    answers.cancel_after = 3;
    ck_assert_int_eq(dg_search_run(toy_graph, &model, 9,
                                   DG_SEARCH_OPTIONS(.max_length = 2, .max_together = 2), toy_receive,
                                   &answers, NULL),
                     DG_OK);
    ck_assert_uint_eq(answers.count, 3);
}
END_TEST

typedef enum { SOUND, BAD_OP, BAD_STATE, NO_LOGITS } fault;

static dg_expr faulty_step(void *closure, dg_graph *graph, dg_pool *step, const dg_search_rows *rows,
                           dg_expr *state) {
    (void)step;
    ck_assert(!dg_graph_set_gradients(graph, false));
    dg_expr logits = toy_chain_logits(&toy_three_tokens, rows);
    switch (rows->step == 1 ? *(fault *)closure : SOUND) {
    case BAD_OP: return dg_add(logits, dg_constant(graph, DG_SHAPE(7), 0));
    case BAD_STATE: state[0] = dg_constant(graph, DG_BATCH_SHAPE(99, 2), 0); return logits;
    case NO_LOGITS: return DG_NONE;
    default: return logits;
    }
}

START_TEST(the_graph_is_left_as_it_was_found) {
    static const dg_status statuses[] = {DG_OK, DG_ERROR_SHAPE, DG_ERROR_SHAPE, DG_ERROR_HANDLE};
    static const char *const causes[] = {"", "add", "state 0 has 99 examples for 3 rows", "logits"};
    dg_pool *mine = dg_graph_pool(toy_graph, "step");
    dg_use(toy_graph, mine);
    dg_expr pending = dg_scale_shift(dg_constant(toy_graph, DG_SCALAR, 2), 3, 1);
    dg_graph_fail(toy_graph, DG_ERROR_IO, "an earlier error");

    fault kind = (fault)_i;
    dg_error error = {0};
    answers.count = answers.cancel_after = 0;
    ck_assert_int_eq(dg_search_run(toy_graph,
                                   DG_SEARCH_MODEL(.closure = &kind, .state_count = 1, .step = faulty_step),
                                   1, DG_SEARCH_OPTIONS(.max_length = 3), toy_receive, &answers, &error),
                     statuses[_i]);
    assert_mentions(error.message, causes[_i]);

    ck_assert_str_eq(dg_graph_error(toy_graph)->message, "an earlier error");
    ck_assert(dg_graph_set_gradients(toy_graph, true) && dg_use(toy_graph, mine) == mine);
    static const char *const pools[] = {"search-encoder", "search-step", "search-state-a", "search-state-b",
                                        "search-history"};
    for (size_t i = 0; i < sizeof pools / sizeof *pools; i++)
        ck_assert_uint_eq(toy_pool_stats(pools[i]).reserved_bytes, 0);
    float value = 0;
    dg_read(pending, &value, 1);
    ck_assert_float_eq(value, 7);
}
END_TEST

START_TEST(a_bad_model_is_refused) {
    dg_search_model model = toy_chain_model(&toy_three_tokens);
    model.state_count = DG_MAX_SEARCH_STATES + 1;
    dg_error error;
    ck_assert_int_eq(dg_search_run(toy_graph, &model, 1, NULL, toy_receive, &answers, &error),
                     DG_ERROR_ARGUMENT);
    assert_mentions(error.message, "257 states");
    ck_assert_int_eq(dg_search_run(toy_graph, DG_SEARCH_MODEL(), 1, NULL, toy_receive, &answers, &error),
                     DG_ERROR_ARGUMENT);
    assert_mentions(error.message, "with a step");
}
END_TEST

const char *add_tests(TCase *tests) {
    tcase_add_checked_fixture(tests, toy_set_up, toy_tear_down);
    tcase_add_test(tests, state_follows_each_hypothesis);
    tcase_add_loop_test(tests, a_nan_names_its_step_and_source_and_spares_the_others, 0, 2);
    tcase_add_test(tests, no_sources_give_no_results_and_a_receiver_can_cancel);
    tcase_add_loop_test(tests, the_graph_is_left_as_it_was_found, SOUND, NO_LOGITS + 1);
    tcase_add_test(tests, a_bad_model_is_refused);
    return "search loop";
}
