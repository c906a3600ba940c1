#include "tests/support/fixture.h"

#include <stdio.h>
#include <string.h>

START_TEST(a_handle_into_a_refilled_pool_is_stale) {
    dg_pool *step = dg_graph_pool(graph, "step");
    dg_use(graph, step);
    dg_expr old = VECTOR(1);
    for (int round = 0; round < 1000; round++) {
        ASSERT_OK(dg_pool_clear(step));
        ASSERT_VALUE(VECTOR(2), 2);
        ck_assert_int_eq(try_read(old), DG_ERROR_STALE);
        ASSERT_ERROR(DG_ERROR_STALE, "\"step\"", "cleared");
    }
    ck_assert_int_eq(dg_expr_status(dg_tanh(old)), DG_ERROR_STALE);
    ASSERT_ERROR(DG_ERROR_STALE, "tanh", "\"step\"");
}
END_TEST

START_TEST(a_handle_into_a_deleted_pool_never_names_its_successor) {
    dg_pool *first = dg_graph_pool(graph, "first");
    dg_use(graph, first);
    dg_expr old = VECTOR(1);
    ASSERT_OK(dg_pool_delete(first));
    ck_assert_ptr_eq(dg_graph_current_pool(graph), dg_graph_pool(graph, "default"));
    try_read(old);
    ASSERT_ERROR(DG_ERROR_STALE, "\"first\"", "deleted");
    dg_use(graph, dg_graph_pool(graph, "second"));
    ASSERT_VALUE(VECTOR(2), 2);
    try_read(old);
    ck_assert_ptr_null(strstr(dg_graph_error(graph)->message, "second"));
    ASSERT_ERROR(DG_ERROR_STALE, "deleted");
}
END_TEST

START_TEST(pools_that_come_and_go_leave_nothing) {
    size_t settled = 0;
    for (int i = 0; i < 2000; i++) {
        char name[32];
        snprintf(name, sizeof name, "request %d", i);
        dg_pool *pool = dg_graph_pool(graph, name);
        dg_use(graph, pool);
        ASSERT_VALUE(dg_tanh(VECTOR(0)), 0);
        ASSERT_OK(dg_pool_delete(pool));
        if (i == 10) settled = reserved_bytes();
    }
    ck_assert_uint_eq(reserved_bytes(), settled);
}
END_TEST

START_TEST(graphs_coexist_and_do_not_mix) {
    dg_graph *other = dg_graph_new(context, NULL);
    dg_expr two = dg_constant(other, DG_SCALAR, 2), four = VECTOR(4);
    dg_expr sum = dg_add(two, dg_constant(other, DG_SCALAR, 3)), product = dg_multiply(four, VECTOR(5));
    ck_assert_int_eq(dg_expr_status(dg_add(four, two)), DG_ERROR_HANDLE);
    ASSERT_ERROR(DG_ERROR_HANDLE, "add", "two different graphs");
    ck_assert_int_eq(dg_forward(EXPRS(product, sum)), DG_ERROR_HANDLE);
    ck_assert_int_ne(dg_expr_status(dg_keep(four, dg_graph_pool(other, "there"))), DG_OK);
    ASSERT_VALUE(sum, 5);
    dg_graph_free(other);
    ASSERT_VALUE(product, 20);
}
END_TEST

START_TEST(the_zero_handle_is_an_error) {
    ck_assert_int_eq(try_read(DG_NONE), DG_ERROR_HANDLE);
    ck_assert_int_eq(try_read(dg_tanh(DG_NONE)), DG_ERROR_HANDLE);
    ck_assert_int_eq(dg_backward(DG_NONE, gradients()), DG_ERROR_HANDLE);
    ck_assert_int_eq(try_read(dg_add(DG_NONE, VECTOR(1))), DG_ERROR_HANDLE);
    ASSERT_ERROR(DG_ERROR_HANDLE, "add", "zero expression");
}
END_TEST

START_TEST(failure_spreads_and_the_first_error_is_kept) {
    dg_expr good = VECTOR(1, 2), bad = dg_add(good, VECTOR(1, 2, 3));
    dg_expr spread = dg_sum(EXPRS(good, dg_tanh(bad)));
    dg_slice(good, 0, 5, 6);
    ck_assert_int_eq(try_read(spread), DG_ERROR_SHAPE);
    ASSERT_VALUE(dg_add(good, good), 2, 4);
    ASSERT_ERROR(DG_ERROR_SHAPE, "add", "[2] and [3]");
    ck_assert_int_eq(try_read(spread), DG_ERROR_SHAPE);
    dg_graph_clear(graph);
    ck_assert_int_eq(dg_graph_error(graph)->status, DG_OK);
}
END_TEST

START_TEST(building_with_no_pool_fails) {
    dg_pool *previous = dg_use(graph, NULL);
    ck_assert_int_eq(dg_expr_status(VECTOR(1)), DG_ERROR_ARGUMENT);
    ASSERT_ERROR(DG_ERROR_ARGUMENT, "no pool");
    ck_assert_ptr_null(dg_use(graph, previous));
    ASSERT_VALUE(VECTOR(1), 1);
}
END_TEST

START_TEST(a_parameter_survives_clears_but_not_its_model) {
    dg_model *brief = dg_model_new(context, "brief", 1, NULL);
    dg_expr p = dg_parameter(
        graph, dg_model_add(brief, "p", DG_SHAPE(2, 1), (dg_init){.kind = DG_INIT_CONSTANT, .scale = 3}));
    dg_graph_clear(graph);
    ASSERT_VALUE(p, 3, 3);
    dg_expr computed = dg_matmul(p, VECTOR(2)), pending = dg_matmul(p, VECTOR(4));
    ASSERT_VALUE(computed, 6, 6);
    dg_model_free(brief);
    ASSERT_VALUE(computed, 6, 6);
    try_read(pending);
    ASSERT_ERROR(DG_ERROR_VERSION, "\"p\"", "freed");
    try_read(dg_tanh(p));
    ASSERT_ERROR(DG_ERROR_VERSION, "freed");
    dg_graph_clear(graph);
    dg_parameter(graph, add_param("successor", DG_SHAPE(2, 1), FLOATS(7, 7)));
    try_read(p);
    ASSERT_ERROR(DG_ERROR_STALE, "freed");
}
END_TEST

START_TEST(models_that_come_and_go_leave_nothing) {
    dg_param *lasting = add_param("lasting", DG_SHAPE(2), FLOATS(1, 2));
    size_t start = 0;
    for (int i = 0; i < 100; i++) {
        dg_model *brief = dg_model_new(context, "brief", 1, NULL);
        dg_param *w = dg_model_add(brief, "w", DG_SHAPE(1000, 1000), DG_ZEROS);
        ck_assert_int_eq(dg_expr_status(dg_parameter(graph, w)), DG_OK);
        dg_model_free(brief);
        dg_graph_clear(graph);
        dg_context_trim(context);
        if (i == 0) start = reserved_bytes();
    }
    ck_assert_uint_eq(reserved_bytes(), start);
    ck_assert_uint_lt(start, 100000);
    ASSERT_PARAM(lasting, 1, 2);
}
END_TEST

START_TEST(owners_are_freed_in_any_order) {
    dg_context *own = dg_context_new(NULL, NULL);
    dg_model *weights = dg_model_new(own, "weights", 1, NULL);
    dg_param *p = dg_model_add(weights, "p", DG_SHAPE(1), DG_ZEROS);
    dg_gradients *sums = dg_gradients_new(weights, NULL);
    dg_trainer *trainer = dg_trainer_new(weights, NULL, NULL);
    dg_graph *last = dg_graph_new(own, NULL);
    dg_context_free(own);
    ck_assert_int_eq(dg_trainer_step(trainer, dg_parameter(last, p), sums, NULL), DG_OK);
    dg_model_free(weights);
    ck_assert_int_eq(dg_trainer_update(trainer, sums, NULL), DG_ERROR_STALE);
    dg_gradients_free(sums);
    dg_trainer_free(trainer);
    ASSERT_VALUE(dg_constant(last, DG_SCALAR, 1), 1);
    dg_graph_free(last);
}
END_TEST

START_TEST(bad_settings_are_named) {
    dg_error error = {0};
    ck_assert_ptr_null(dg_context_new(DG_CONTEXT_OPTIONS(.isa = "mmx"), &error));
    ck_assert_ptr_nonnull(strstr(error.message, "mmx"));
    ck_assert_ptr_null(dg_context_new(DG_CONTEXT_OPTIONS(.device = "abacus"), &error));
    ck_assert_ptr_nonnull(strstr(error.message, "abacus"));
    ck_assert_ptr_null(dg_context_new(DG_CONTEXT_OPTIONS(.memory_limit = 10), &error));
    ck_assert_int_eq(error.status, DG_ERROR_MEMORY);
    dg_linear twice = dg_linear_add(model, "layer", 2, 2, true);
    ck_assert_ptr_nonnull(twice.b);
    twice = dg_linear_add(model, "layer", 2, 2, true);
    ck_assert_ptr_nonnull(strstr(dg_model_error(model)->message, "layer/w"));
    ck_assert_int_eq(try_read(dg_linear_apply(&twice, VECTOR(1, 2))), DG_ERROR_ARGUMENT);
}
END_TEST

const char *add_tests(TCase *tests) {
    use_fixture(tests);
    tcase_add_test(tests, a_handle_into_a_refilled_pool_is_stale);
    tcase_add_test(tests, a_handle_into_a_deleted_pool_never_names_its_successor);
    tcase_add_test(tests, pools_that_come_and_go_leave_nothing);
    tcase_add_test(tests, graphs_coexist_and_do_not_mix);
    tcase_add_test(tests, the_zero_handle_is_an_error);
    tcase_add_test(tests, failure_spreads_and_the_first_error_is_kept);
    tcase_add_test(tests, building_with_no_pool_fails);
    tcase_add_test(tests, a_parameter_survives_clears_but_not_its_model);
    tcase_add_test(tests, models_that_come_and_go_leave_nothing);
    tcase_add_test(tests, owners_are_freed_in_any_order);
    tcase_add_test(tests, bad_settings_are_named);
    return "graph/handles";
}
