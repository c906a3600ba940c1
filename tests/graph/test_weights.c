/* Weights for inference, in each format. */
#include "tests/support/fixture.h"
#include "tests/support/scratch.h"

#include <math.h>

enum { ROWS = 70, COLUMNS = 37, COUNT = ROWS * COLUMNS, FORMATS = 3 };
static const float rounding[FORMATS] = {0, 0x1p-9F, 0.5001F / 127};

static float given[COUNT], stored[COUNT];

/* Written in two pieces that meet within a panel. */
static dg_param *add_random(int format) {
    uint64_t seed = 1;
    for (int i = 0; i < COUNT; i++) given[i] = random_float(&seed);
    dg_param *w = dg_model_add_weights(model, "w", ROWS, COLUMNS, (dg_weight_format)format);
    size_t cut = (size_t)21 * COLUMNS;
    ASSERT_OK(dg_param_write(w, cut, given + cut, COUNT - cut, NULL));
    ASSERT_OK(dg_param_write(w, 0, given, cut, NULL));
    ASSERT_OK(dg_param_read(w, 0, stored, 5, NULL));
    ASSERT_OK(dg_param_read(w, 5, stored + 5, COUNT - 5, NULL));
    return w;
}

START_TEST(one_copy_serves_lookups_and_products) {
    dg_param *w = add_random(_i);
    for (int i = 0; i < COUNT; i++) ck_assert_float_le(fabsf(stored[i] - given[i]), rounding[_i]);
    const int32_t entries[] = {69, 0, 17};
    dg_expr x = dg_lookup_batch(graph, w, entries, 3);
    float rows[3][COLUMNS], got[3 * ROWS], want[3 * ROWS];
    ASSERT_OK(dg_read(x, rows[0], sizeof rows / sizeof(float)));
    for (int i = 0; i < 3; i++)
        ck_assert_mem_eq(rows[i], stored + (size_t)entries[i] * COLUMNS, sizeof rows[i]);
    dg_expr bias = dg_constant(graph, DG_SHAPE(ROWS), 2);
    ASSERT_OK(dg_read(dg_affine(dg_parameter(graph, w), x, bias), got, sizeof got / sizeof *got));
    ASSERT_OK(dg_read(dg_affine(dg_input(graph, DG_SHAPE(ROWS, COLUMNS), stored), x, bias), want,
                      sizeof want / sizeof *want));
    ASSERT_CLOSE(got, want, sizeof got / sizeof *got, 2e-4F);
}
END_TEST

START_TEST(an_outlier_in_the_input_does_not_drown_the_rest) {
    dg_param *w = dg_model_add_weights(model, "w", 1, 3, DG_WEIGHTS_INT8);
    dg_param_write(w, 0, FLOATS(0, 1, -1), 3, NULL);
    float got = 0;
    ASSERT_OK(dg_read(dg_affine(dg_parameter(graph, w), VECTOR(1000, 3, 1), DG_NONE), &got, 1));
    ck_assert_float_eq_tol(got, 2, 0.04F);
}
END_TEST

START_TEST(a_nan_among_the_weights_is_not_hidden) {
    dg_param *w = dg_model_add_weights(model, "w", 2, 2, (dg_weight_format)_i);
    dg_param_write(w, 0, FLOATS(NAN, 1, 0, 0), 4, NULL);
    float got[2];
    ASSERT_OK(dg_read(dg_affine(dg_parameter(graph, w), VECTOR(1, 1), DG_NONE), got, 2));
    ck_assert(isnan(got[0]) && got[1] == 0);
}
END_TEST

START_TEST(they_take_their_own_size_and_no_gradient) {
    enum { SIDE = 512, SLACK = 32 << 10 };
    size_t before = reserved_bytes();
    dg_model_add_weights(model, "w", SIDE, SIDE, (dg_weight_format)_i);
    gradients();
    ck_assert_uint_le(reserved_bytes() - before, (size_t)SIDE * SIDE * (sizeof(float) >> _i) + SLACK);
}
END_TEST

START_TEST(other_uses_are_errors) {
    dg_param *w = add_random(_i), *head = add_param("head", DG_SHAPE(1), FLOATS(1));
    dg_error error;
    ck_assert_int_eq(dg_param_write(w, 1, given, COLUMNS, &error), DG_ERROR_SHAPE);
    dg_tanh(dg_parameter(graph, w));
    ASSERT_ERROR(DG_ERROR_ARGUMENT, "\"w\"", "dg_affine");
    dg_conv1d(dg_constant(graph, DG_SHAPE(2, COLUMNS), 1), dg_parameter(graph, w), DG_NONE, 0, 0);
    ASSERT_ERROR(DG_ERROR_ARGUMENT, "conv1d", "\"w\"", "dg_affine");
    dg_param_set_frozen(w, false);
    ck_assert(dg_param_is_frozen(w));
    dg_expr x = dg_multiply(dg_detach(dg_lookup(graph, w, 0)), dg_parameter(graph, head));
    dg_backward(dg_sum_elements(dg_affine(dg_parameter(graph, w), x, DG_NONE)), gradients());
    ASSERT_ERROR(DG_ERROR_ARGUMENT, "weights_affine", "inference");
    dg_backward(dg_sum_elements(dg_lookup(graph, w, 0)), gradients());
    ASSERT_ERROR(DG_ERROR_ARGUMENT, "weights_lookup", "inference");
    ASSERT_GRADIENT(head, 0);
    ck_assert_int_eq(dg_gradients_read(gradients(), w, given, COUNT, NULL), DG_ERROR_ARGUMENT);
    ASSERT_OK(dg_backward(dg_pick(x, 0, 1), gradients()));
    ASSERT_GRADIENT(head, stored[1]);
    ck_assert_ptr_null(dg_model_add_weights(model, "other", 2, 2, (dg_weight_format)FORMATS));
}
END_TEST

START_TEST(a_saved_matrix_loads_into_any_format) {
    enum { MANY = 500 };
    float last[COLUMNS];
    dg_param *w = dg_model_add_weights(model, "w", MANY, COLUMNS, (dg_weight_format)_i);
    dg_model *trained = dg_model_new(context, "trained", 1, NULL);
    dg_param_read(dg_model_add(trained, "w", DG_SHAPE(MANY, COLUMNS), DG_UNIFORM(-1, 1)),
                  (size_t)(MANY - 1) * COLUMNS, last, COLUMNS, NULL);
    ASSERT_OK(dg_model_save(trained, "trained", NULL, 0, NULL));
    dg_model_free(trained);
    ASSERT_OK(dg_model_load(model, "trained", NULL));
    ASSERT_OK(dg_read(dg_lookup(graph, w, MANY - 1), stored, COLUMNS));
    for (int i = 0; i < COLUMNS; i++) ck_assert_float_le(fabsf(stored[i] - last[i]), rounding[_i]);
    ck_assert_int_eq(dg_dynet_save(model, "dynet", NULL, NULL), DG_ERROR_ARGUMENT);
}
END_TEST

const char *add_tests(TCase *tests) {
    use_scratch_folder(tests);
    use_fixture(tests);
    tcase_add_loop_test(tests, one_copy_serves_lookups_and_products, 0, FORMATS);
    tcase_add_test(tests, an_outlier_in_the_input_does_not_drown_the_rest);
    tcase_add_loop_test(tests, a_nan_among_the_weights_is_not_hidden, 0, FORMATS);
    tcase_add_loop_test(tests, they_take_their_own_size_and_no_gradient, 0, FORMATS);
    tcase_add_loop_test(tests, other_uses_are_errors, 0, FORMATS);
    tcase_add_loop_test(tests, a_saved_matrix_loads_into_any_format, 0, FORMATS);
    return "inference weights";
}
