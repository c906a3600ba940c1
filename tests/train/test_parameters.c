/* Initialisers, collections and freezing. */
#include "tests/support/params.h"

#include <math.h>

typedef struct {
    double least, most, mean, deviation;
} summary;

static summary summarise(const dg_param *param) {
    numbers values = weights_of(param);
    summary found = {INFINITY, -INFINITY, 0, 0};
    double squares = 0, count = (double)values.count;
    for (size_t i = 0; i < values.count; i++) {
        double value = values.at[i];
        found = (summary){fmin(found.least, value), fmax(found.most, value), found.mean + value / count, 0};
        squares += value * value / count;
    }
    found.deviation = sqrt(squares - found.mean * found.mean);
    return found;
}

static void expect_range(const dg_param *param, double low, double high) {
    summary found = summarise(param);
    double slack = 0.01 * (high - low);
    ck_assert_msg(found.least >= low && found.least < low + slack && found.most <= high &&
                      found.most > high - slack,
                  "%s lies in [%g, %g]", dg_param_name(param), found.least, found.most);
}

START_TEST(random_initialisers_have_their_stated_distributions) {
    expect_range(dg_model_add(model, "uniform", DG_SHAPE(50, 80), DG_UNIFORM(2, 3)), 2, 3);
    expect_range(dg_model_add(model, "matrix", DG_SHAPE(30, 120), DG_GLOROT), -0.2, 0.2);
    expect_range(dg_model_add_table(model, "table", DG_SHAPE(300, 12), DG_GLOROT), -0.5, 0.5);
    expect_range(dg_model_add(model, "filters", DG_SHAPE(15, 2, 3, 10), DG_GLOROT), -0.2, 0.2);
    summary normal = summarise(dg_model_add(model, "normal", DG_SHAPE(4000), DG_NORMAL(5, 2)));
    ck_assert_double_eq_tol(normal.mean, 5, 0.1);
    ck_assert_double_eq_tol(normal.deviation, 2, 0.1);
}
END_TEST

START_TEST(constant_and_identity_fill_any_shape) {
    ASSERT_PARAM(dg_model_add(model, "constant", DG_SHAPE(1, 2), DG_CONSTANT(3)), 3, 3);
    ASSERT_PARAM(dg_model_add(model, "wide", DG_SHAPE(2, 3), DG_IDENTITY), 1, 0, 0, 0, 1, 0);
    ASSERT_PARAM(dg_model_add(model, "tall", DG_SHAPE(3, 2), DG_IDENTITY), 1, 0, 0, 1, 0, 0);
    ck_assert(dg_model_set_initialising(model, false));
    ASSERT_PARAM(dg_linear_add(model, "blank", 2, 1, false).w, 0, 0);
}
END_TEST

START_TEST(saxe_is_orthonormal_along_the_shorter_side) {
    static const int64_t sides[][2] = {{33, 33}, {5, 21}, {21, 5}};
    int64_t rows = sides[_i][0], columns = sides[_i][1], side = rows < columns ? rows : columns;
    dg_expr w = dg_parameter(graph, dg_model_add(model, "w", DG_SHAPE(rows, columns), DG_SAXE(2)));
    if (rows > columns) w = dg_transpose(w, NULL);
    dg_param *identity =
        dg_model_add(model, "identity", DG_SHAPE(side, side), (dg_init){DG_INIT_IDENTITY, 4, 0});
    ASSERT_SAME(numbers_of(dg_matmul(w, dg_transpose(w, NULL))), weights_of(identity), 1e-5F);
    ck_assert_float_ne(numbers_of(w).at[1], 0);
}
END_TEST

START_TEST(collections_nest_and_hold_whole_path_components) {
    dg_model_begin_collection(model, "encoder");
    dg_model_begin_collection(model, "top");
    dg_linear inner = dg_linear_add(model, "layer", 1, 1, true);
    dg_model_end_collection(model);
    dg_param *own = dg_model_add(model, "p", DG_SHAPE(1), DG_ZEROS);
    dg_model_end_collection(model);
    dg_param *outer = dg_model_add(model, "encoder2", DG_SHAPE(1), DG_ZEROS);
    ck_assert_ptr_eq(dg_model_find(model, "encoder/top/layer/b"), inner.b);
    ck_assert_str_eq(dg_param_name(own), "encoder/p");
    ck_assert(dg_param_is_in(own, "encoder/") && dg_param_is_in(outer, NULL) &&
              !dg_param_is_in(outer, "encoder"));
    ck_assert_uint_eq(dg_model_set_frozen(model, "encoder", true), 3);
    ck_assert(dg_param_is_frozen(inner.w) && !dg_param_is_frozen(outer));
    dg_model_end_collection(model);
    ASSERT_FAILED(*dg_model_error(model), DG_ERROR_ARGUMENT, "none had begun");
}
END_TEST

START_TEST(a_path_that_is_too_long_fails_only_within_itself) {
    enum { DEPTH = 200 };
    for (int i = 0; i < DEPTH; i++) dg_model_begin_collection(model, "a");
    ck_assert_ptr_null(dg_model_add(model, "p", DG_SHAPE(1), DG_ZEROS));
    ck_assert_int_eq(dg_model_error(model)->status, DG_ERROR_ARGUMENT);
    for (int i = 1; i < DEPTH; i++) dg_model_end_collection(model);
    ck_assert_str_eq(dg_param_name(dg_model_add(model, "p", DG_SHAPE(1), DG_ZEROS)), "a/p");
}
END_TEST

static dg_expr chain(dg_param *table, dg_param *lower, dg_param *upper) {
    dg_expr h = dg_relu(dg_affine(dg_parameter(graph, lower), dg_lookup(graph, table, 0), DG_NONE));
    return dg_affine(dg_parameter(graph, upper), h, DG_NONE);
}

static size_t backward_batches(dg_expr loss) {
    ASSERT_OK(dg_profile_start(graph, 0));
    ASSERT_OK(dg_backward(loss, gradients()));
    size_t calls = 0;
    dg_profile_row row = DG_PROFILE_ROW;
    for (size_t i = 0; dg_profile_get_row(graph, i, &row); i++)
        calls += strcmp(row.phase, "backward") == 0 ? row.calls : 0;
    return calls;
}

START_TEST(nothing_is_computed_on_the_way_to_frozen_parameters) {
    dg_param *table = add_table("base/table", DG_SHAPE(1, 1), FLOATS(2));
    dg_param *lower = add_param("base/w", DG_SHAPE(1, 1), FLOATS(3)),
             *upper = add_param("w", DG_SHAPE(1, 1), FLOATS(5));
    ASSERT_VALUE(chain(table, lower, upper), 30);
    dg_model_set_frozen(model, "base", true);
    /* The upper product, and its weight's gradient. */
    ck_assert_uint_eq(backward_batches(chain(table, lower, upper)), 2);
    ASSERT_GRADIENT(upper, 6);
    ASSERT_GRADIENT(lower, 0);
    ASSERT_GRADIENT(table, 0);

    dg_graph_clear(graph);
    dg_expr built_frozen = chain(table, lower, upper);
    dg_param_set_frozen(table, false);
    ck_assert_int_eq(dg_backward(built_frozen, gradients()), DG_ERROR_VERSION);
    ASSERT_OK(dg_backward(chain(table, lower, upper), gradients()));
    ASSERT_GRADIENT(table, 15);
    ASSERT_GRADIENT(lower, 0);
}
END_TEST

START_TEST(an_expression_kept_across_unfreezing_never_loses_its_gradient_in_silence) {
    dg_param *p = add_param("p", DG_SHAPE(1), FLOATS(3));
    dg_param_set_frozen(p, true);
    dg_expr kept = dg_parameter(graph, p);
    dg_param_set_frozen(p, false);
    dg_expr loss = dg_relu(kept);
    if (_i) loss = dg_add(loss, dg_parameter(graph, p));
    dg_backward(loss, gradients());
    ASSERT_ERROR(DG_ERROR_VERSION, "\"p\"", "frozen");
    dg_graph_clear(graph);
    ASSERT_OK(dg_backward(dg_relu(kept), gradients()));
    ASSERT_GRADIENT(p, 1);
}
END_TEST

START_TEST(a_frozen_parameter_neither_steps_nor_decays_nor_counts_towards_clipping) {
    dg_param *a = add_param("a", DG_SHAPE(1), FLOATS(1)), *b = add_param("b", DG_SHAPE(1), FLOATS(1));
    dg_trainer *trainer = dg_trainer_new(
        model, DG_TRAINER_OPTIONS(.optimiser = DG_SGD, .weight_decay = 0.1F, .clip_norm = 1), NULL);
    ASSERT_OK(dg_backward(dg_add(dg_parameter(graph, a), dg_parameter(graph, b)), gradients()));
    dg_param_set_frozen(a, true);
    dg_expr pending = dg_scale_shift(dg_parameter(graph, a), 2, 0);
    ASSERT_OK(dg_trainer_update(trainer, gradients(), NULL));
    ASSERT_VALUE(pending, 2);
    ASSERT_PARAM(b, 0.81F);
    ASSERT_GRADIENT(a, 0);
    dg_trainer_free(trainer);
}
END_TEST

START_TEST(a_detached_lookup_is_a_constant) {
    dg_param *table = add_table("table", DG_SHAPE(2, 1), FLOATS(2, 3));
    ASSERT_OK(dg_backward(dg_multiply(dg_detach(dg_lookup(graph, table, 0)), dg_lookup(graph, table, 1)),
                          gradients()));
    ASSERT_GRADIENT(table, 0, 2);
}
END_TEST

START_TEST(a_tied_layer_adds_to_its_tables_gradient) {
    dg_param *table = add_table("table", DG_SHAPE(2, 1), FLOATS(2, 3));
    dg_linear output = dg_linear_add_tied(model, "output", table, true);
    ck_assert_uint_eq(dg_model_count(model), 2);
    ASSERT_OK(
        dg_backward(dg_sum_elements(dg_linear_apply(&output, dg_lookup(graph, table, 0))), gradients()));
    ASSERT_GRADIENT(table, 7, 2);
    ck_assert_ptr_null(dg_linear_add_tied(model, "other", output.b, false).w);
}
END_TEST

const char *add_tests(TCase *tests) {
    use_fixture(tests);
    tcase_add_test(tests, random_initialisers_have_their_stated_distributions);
    tcase_add_test(tests, constant_and_identity_fill_any_shape);
    tcase_add_loop_test(tests, saxe_is_orthonormal_along_the_shorter_side, 0, 3);
    tcase_add_test(tests, collections_nest_and_hold_whole_path_components);
    tcase_add_test(tests, a_path_that_is_too_long_fails_only_within_itself);
    tcase_add_test(tests, nothing_is_computed_on_the_way_to_frozen_parameters);
    tcase_add_loop_test(tests, an_expression_kept_across_unfreezing_never_loses_its_gradient_in_silence, 0,
                        2);
    tcase_add_test(tests, a_frozen_parameter_neither_steps_nor_decays_nor_counts_towards_clipping);
    tcase_add_test(tests, a_detached_lookup_is_a_constant);
    tcase_add_test(tests, a_tied_layer_adds_to_its_tables_gradient);
    return "parameters";
}
