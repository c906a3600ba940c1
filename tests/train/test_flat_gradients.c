/* Gradients as flat buffers and as rows of a table. */
#include "tests/support/fixture.h"
#include "tests/support/params.h"

enum { ROWS = 35, COLUMNS = 8, WEIGHTS = ROWS * COLUMNS, DENSE = WEIGHTS + 2 };

START_TEST(dense_gradients_lie_end_to_end_without_tables_or_frozen_parameters) {
    dg_param *weight = dg_model_add(model, "weight", DG_SHAPE(ROWS, COLUMNS), DG_ZEROS);
    dg_model_add_table(model, "table", DG_SHAPE(3, 2), DG_ZEROS);
    dg_param_set_frozen(dg_model_add(model, "frozen", DG_SHAPE(4), DG_ZEROS), true);
    dg_param *bias = dg_model_add(model, "bias", DG_SHAPE(2), DG_ZEROS);
    ck_assert_uint_eq(dg_gradients_dense_count(gradients()), DENSE);

    float flat[DENSE], back[DENSE];
    for (int i = 0; i < DENSE; i++) flat[i] = (float)i;
    size_t cut = (size_t)_i * 41;
    ASSERT_OK(dg_gradients_write_dense(gradients(), cut, flat + cut, DENSE - cut, NULL));
    ASSERT_OK(dg_gradients_write_dense(gradients(), 0, flat, cut, NULL));
    ASSERT_GRADIENT(bias, WEIGHTS, WEIGHTS + 1);
    ASSERT_OK(dg_gradients_read_dense(gradients(), 3, back, DENSE - 4, NULL));
    ASSERT_CLOSE(back, flat + 3, DENSE - 4, 0);
    ck_assert_int_eq(dg_gradients_read_dense(gradients(), 1, back, DENSE, NULL), DG_ERROR_SHAPE);

    /* A product shows that the values are where the kernels expect them. */
    dg_trainer *trainer =
        dg_trainer_new(model, DG_TRAINER_OPTIONS(.optimiser = DG_SGD, .learning_rate = 1), NULL);
    ASSERT_OK(dg_trainer_update(trainer, gradients(), NULL));
    numbers last =
        numbers_of(dg_affine(dg_parameter(graph, weight), VECTOR(0, 0, 0, 0, 0, 0, 0, -1), DG_NONE));
    for (int row = 0; row < ROWS; row++) ck_assert_float_eq(last.at[row], flat[row * COLUMNS + COLUMNS - 1]);
    dg_trainer_free(trainer);
}
END_TEST

START_TEST(a_table_gives_and_takes_single_rows) {
    dg_param *table = dg_model_add_table(model, "table", DG_SHAPE(5, 2), DG_ZEROS);
    ASSERT_OK(dg_backward(dg_dot(dg_lookup(graph, table, 3), VECTOR(1, 2)), gradients()));
    int32_t entries[5];
    ck_assert_uint_eq(dg_gradients_list_entries(gradients(), table, entries), 1);
    ck_assert_int_eq(entries[0], 3);
    float rows[6];
    ASSERT_OK(dg_gradients_read_entries(gradients(), table, (int32_t[]){2, 3, 0}, rows, 3, NULL));
    ASSERT_CLOSE(rows, FLOATS(0, 0, 1, 2, 0, 0), 6, 0);

    ASSERT_OK(dg_gradients_write_entries(gradients(), table, (int32_t[]){3, 4, 0}, FLOATS(5, 6, 7, 8, 0, 0),
                                         3, NULL));
    ASSERT_GRADIENT(table, 0, 0, 0, 0, 0, 0, 5, 6, 7, 8);
    ck_assert_uint_eq(dg_gradients_list_entries(gradients(), table, entries), 3);
    dg_error error = {0};
    dg_gradients_write_entries(gradients(), table, (int32_t[]){1, 5}, rows, 2, &error);
    ASSERT_FAILED(error, DG_ERROR_ARGUMENT, "has no entry 5");

    ASSERT_OK(dg_backward(dg_sum_elements(dg_parameter(graph, table)), gradients()));
    ck_assert_uint_eq(dg_gradients_list_entries(gradients(), table, entries), 5);
    dg_gradients_zero(gradients());
    ck_assert_uint_eq(dg_gradients_list_entries(gradients(), table, entries), 0);
}
END_TEST

/* The norm for clipping is summed in this order. */
START_TEST(written_entries_are_listed_alike_whichever_had_been_looked_up) {
    dg_param *table = dg_model_add_table(model, "table", DG_SHAPE(5, 1), DG_ZEROS);
    ASSERT_OK(dg_backward(dg_lookup(graph, table, _i), gradients()));
    const int32_t all[] = {0, 1, 2, 3, 4};
    ASSERT_OK(dg_gradients_write_entries(gradients(), table, all, FLOATS(1, 2), 2, NULL));
    ASSERT_OK(dg_gradients_write_entries(gradients(), table, all + 2, FLOATS(3, 4, 5), 3, NULL));
    int32_t entries[5];
    ck_assert_uint_eq(dg_gradients_list_entries(gradients(), table, entries), 5);
    ck_assert_mem_eq(entries, all, sizeof all);
}
END_TEST

const char *add_tests(TCase *tests) {
    use_fixture(tests);
    tcase_add_loop_test(tests, dense_gradients_lie_end_to_end_without_tables_or_frozen_parameters, 0, 7);
    tcase_add_test(tests, a_table_gives_and_takes_single_rows);
    tcase_add_loop_test(tests, written_entries_are_listed_alike_whichever_had_been_looked_up, 0, 5);
    return "flat gradients";
}
