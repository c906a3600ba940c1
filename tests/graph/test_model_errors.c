/* A model keeps its first failure to add, until that is cleared. */
#include "tests/support/params.h"

START_TEST(a_cleared_failure_makes_way_for_the_next) {
    ck_assert_ptr_null(dg_model_add(model, "first", DG_SHAPE(0), DG_ZEROS));
    ck_assert_ptr_null(dg_model_add(model, "second", DG_SHAPE(0), DG_ZEROS));
    ASSERT_FAILED(*dg_model_error(model), DG_ERROR_SHAPE, "first");

    dg_model_clear_error(model);
    ck_assert_int_eq(dg_model_error(model)->status, DG_OK);
    ck_assert_str_eq(dg_model_error(model)->message, "");
    ck_assert_ptr_nonnull(dg_model_add(model, "first", DG_SHAPE(2), DG_ZEROS));
    ck_assert_ptr_null(dg_model_add(model, "first", DG_SHAPE(2), DG_ZEROS));
    ASSERT_FAILED(*dg_model_error(model), DG_ERROR_ARGUMENT, "already");
    ck_assert_uint_eq(dg_model_count(model), 1);
}

START_TEST(a_layer_can_be_added_after_a_refusal) {
    reopen_fixture(1 << 20, false);
    dg_linear_add(model, "large", 1000, 1000, true);
    ck_assert_int_eq(dg_model_error(model)->status, DG_ERROR_MEMORY);

    dg_model_clear_error(model);
    dg_linear small = dg_linear_add(model, "small", 2, 1, true);
    ck_assert_int_eq(dg_model_error(model)->status, DG_OK);
    ck_assert_ptr_nonnull(dg_model_find(model, "small/w"));
    ASSERT_VALUE(dg_linear_apply(&small, VECTOR(0, 0)), 0);
}

const char *add_tests(TCase *tests) {
    use_fixture(tests);
    tcase_add_test(tests, a_cleared_failure_makes_way_for_the_next);
    tcase_add_test(tests, a_layer_can_be_added_after_a_refusal);
    return "model errors";
}
