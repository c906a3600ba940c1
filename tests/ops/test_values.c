#include "tests/support/fixture.h"

#include <math.h>

static dg_expr matrix(void) {
    return dg_input(graph, DG_SHAPE(2, 3), FLOATS(1, 2, 3, 4, 5, 6));
}

static dg_expr pairs(void) {
    return dg_input(graph, DG_BATCH_SHAPE(3, 2), FLOATS(1, 2, 3, 4, 5, 6));
}

START_TEST(dimensions_and_batches_broadcast) {
    ASSERT_VALUE(dg_add(matrix(), VECTOR(10, 20, 30)), 11, 22, 33, 14, 25, 36);
    ASSERT_VALUE(dg_subtract(dg_reshape(VECTOR(10, 20), DG_SHAPE(2, 1)), matrix()), 9, 8, 7, 16, 15, 14);
    ASSERT_VALUE(dg_divide(matrix(), dg_constant(graph, DG_SCALAR, 2)), 0.5F, 1, 1.5F, 2, 2.5F, 3);
    ASSERT_VALUE(dg_multiply(VECTOR(10, 100), pairs()), 10, 200, 30, 400, 50, 600);
    dg_expr row = VECTOR(1, 2, 3, 4, 5, 6, 7, 8);
    ASSERT_VALUE(dg_add(row, dg_stack(EXPRS(row, dg_scale_shift(row, -1, 1)))), 2, 4, 6, 8, 10, 12, 14, 16, 1,
                 1, 1, 1, 1, 1, 1, 1);
    ASSERT_VALUE(dg_broadcast(VECTOR(1, 2), DG_BATCH_SHAPE(2, 2, 2)), 1, 2, 1, 2, 1, 2, 1, 2);
}
END_TEST

START_TEST(functions_give_their_values) {
    ASSERT_VALUE(dg_tanh(VECTOR(0, 1)), 0, 0.7615942F);
    ASSERT_VALUE(dg_sigmoid(VECTOR(0, 1)), 0.5F, 0.7310586F);
    ASSERT_VALUE(dg_relu(VECTOR(-1, 2)), 0, 2);
    ASSERT_VALUE(dg_exp(VECTOR(0, 1)), 1, 2.7182818F);
    ASSERT_VALUE(dg_log(VECTOR(1, 2)), 0, 0.6931472F);
    ASSERT_VALUE(dg_sqrt(VECTOR(4, 9)), 2, 3);
    ASSERT_VALUE(dg_softmax(dg_log(matrix())), 1 / 6.F, 2 / 6.F, 3 / 6.F, 4 / 15.F, 5 / 15.F, 6 / 15.F);
    ASSERT_VALUE(dg_exp(dg_log_softmax(dg_log(VECTOR(1, 3)))), 0.25F, 0.75F);
    ASSERT_VALUE(dg_exp(dg_logsumexp(dg_log(matrix()))), 6, 15);
}
END_TEST

START_TEST(sums_add_up) {
    ASSERT_VALUE(dg_sum(EXPRS(VECTOR(1, 1), pairs(), pairs())), 3, 5, 7, 9, 11, 13);
    ASSERT_VALUE(dg_sum_elements(pairs()), 3, 7, 11);
    ASSERT_VALUE(dg_sum_axis(matrix(), 0), 5, 7, 9);
    ASSERT_VALUE(dg_sum_axis(matrix(), -1), 6, 15);
    ASSERT_VALUE(dg_sum_batch(pairs()), 9, 12);
}
END_TEST

START_TEST(products_follow_numpy) {
    dg_expr w = dg_parameter(graph, add_param("w", DG_SHAPE(2, 3), FLOATS(1, 2, 3, 4, 5, 6)));
    ASSERT_VALUE(dg_affine(w, VECTOR(1, 0, -1), VECTOR(10, 20)), 8, 18);
    ASSERT_VALUE(dg_affine(w, matrix(), DG_NONE), 14, 32, 32, 77);
    ASSERT_VALUE(dg_affine(dg_concat_batch(EXPRS(w, dg_scale_shift(w, 2, 0))), VECTOR(1, 1, 1), VECTOR(1, 0)),
                 7, 15, 13, 30);
    ASSERT_VALUE(dg_matmul(dg_transpose(w, NULL), matrix()), 17, 22, 27, 22, 29, 36, 27, 36, 45);
    ASSERT_VALUE(dg_matmul(VECTOR(1, 10), w), 41, 52, 63);
    ASSERT_VALUE(dg_matmul(pairs(), VECTOR(1, 10)), 21, 43, 65);
    ck_assert_int_eq(dg_expr_shape(dg_matmul(VECTOR(1), VECTOR(1))).rank, 0);
}
END_TEST

START_TEST(values_are_rearranged_row_major) {
    ASSERT_VALUE(dg_transpose(matrix(), NULL), 1, 4, 2, 5, 3, 6);
    ASSERT_VALUE(dg_slice(matrix(), 0, 1, 2), 4, 5, 6);
    ASSERT_VALUE(dg_slice(matrix(), 1, 1, 3), 2, 3, 5, 6);
    ASSERT_VALUE(dg_slice(pairs(), 0, 1, 2), 2, 4, 6);
    ASSERT_VALUE(dg_select(matrix(), 1, INDICES(2, 2, 0)), 3, 3, 1, 6, 6, 4);
    ASSERT_VALUE(dg_select_batch(pairs(), INDICES(2, 0)), 5, 6, 1, 2);
    ASSERT_VALUE(dg_concat(EXPRS(matrix(), dg_slice(matrix(), 1, 0, 1)), 1), 1, 2, 3, 1, 4, 5, 6, 4);
    ASSERT_VALUE(dg_concat(EXPRS(VECTOR(0), pairs()), 0), 0, 1, 2, 0, 3, 4, 0, 5, 6);
    ASSERT_VALUE(dg_stack(EXPRS(pairs(), VECTOR(0, 9))), 1, 2, 0, 9, 3, 4, 0, 9, 5, 6, 0, 9);
    ASSERT_VALUE(dg_concat_batch(EXPRS(VECTOR(0, 9), pairs())), 0, 9, 1, 2, 3, 4, 5, 6);
    ck_assert_int_eq(dg_expr_shape(dg_reshape(pairs(), DG_SHAPE(1, 2))).batch, 3);
    ck_assert_int_eq(dg_expr_shape(dg_reshape(pairs(), DG_SHAPE(3, 2))).batch, 1);
}
END_TEST

START_TEST(lookups_give_entries) {
    dg_param *table = dg_model_add_table(model, "table", DG_SHAPE(3, 2), DG_ZEROS);
    dg_param_write(table, 0, FLOATS(1, 2, 3, 4, 5, 6), 6, NULL);
    dg_expr entries = dg_lookup_batch(graph, table, INDICES(2, 0, 2));
    ASSERT_VALUE(entries, 5, 6, 1, 2, 5, 6);
    /* Tied: the same table as a weight. */
    dg_expr scores = dg_affine(dg_parameter(graph, table), dg_lookup(graph, table, 1), DG_NONE);
    ASSERT_OK(
        dg_backward(dg_add(dg_sum_batch(dg_sum_elements(entries)), dg_sum_elements(scores)), gradients()));
    ASSERT_GRADIENT(table, 4, 5, 12, 16, 5, 6);
}
END_TEST

START_TEST(cells_follow_their_formulas) {
    float i = 0.6224593F, f = 0.8807971F, o = 0.2689414F, g = 0.9640276F; /* Of 0.5, 1 + 1, -1 and 2. */
    dg_lstm_state next = dg_lstm_cell(VECTOR(0.5F, 1, -1, 2), VECTOR(3), 1);
    ASSERT_VALUE(next.c, f * 3 + i * g);
    ASSERT_VALUE(next.h, o * tanhf(f * 3 + i * g));
    next = dg_tree_lstm_cell(VECTOR(0.5F, -1, 2), (dg_expr[]){VECTOR(2), VECTOR(0)},
                             (dg_expr[]){VECTOR(3), VECTOR(-4)}, 2);
    ASSERT_VALUE(next.h, o * tanhf(i * g + f * 3 - 2));
}
END_TEST

START_TEST(attention_equals_its_parts) {
    dg_expr keys = dg_scale_shift(matrix(), 0.2F, -0.5F), query = VECTOR(1, -2, 0.5F),
            bias = VECTOR(0.3F, -0.1F);
    dg_expr weights = dg_softmax(dg_add(dg_scale_shift(dg_matmul(keys, query), 2, 0), bias));
    dg_expr fused = dg_attention(query, keys, matrix(), DG_ATTENTION_OPTIONS(.scale = 2, .bias = bias));
    ASSERT_VALUE(dg_subtract(fused, dg_matmul(weights, matrix())), 0, 0, 0);

    dg_expr memories = dg_concat_batch(EXPRS(matrix(), dg_scale_shift(matrix(), 10, 0)));
    dg_expr queries = dg_constant(graph, DG_BATCH_SHAPE(3, 3), 0);
    ASSERT_VALUE(
        dg_attention(queries, memories, memories,
                     DG_ATTENTION_OPTIONS(.sources = (int32_t[]){1, 1, 0}, .lengths = (int32_t[]){1, 2, 2})),
        10, 20, 30, 25, 35, 45, 2.5F, 3.5F, 4.5F);
}
END_TEST

START_TEST(extreme_logits_give_exact_losses) {
    dg_param *logits = add_param("logits", DG_SHAPE(2), FLOATS(0, -1000));
    dg_expr loss = dg_cross_entropy(dg_parameter(graph, logits), 1);
    ASSERT_OK(dg_backward(loss, gradients()));
    ASSERT_VALUE(loss, 1000);
    ASSERT_GRADIENT(logits, 1, -1);
}
END_TEST

START_TEST(masks_raise_no_alarm) {
    reopen_fixture(0, true);
    dg_param *logits = add_param("logits", DG_SHAPE(3), FLOATS(1, -INFINITY, 3));
    dg_param *none = add_param("none", DG_SHAPE(2), FLOATS(-INFINITY, -INFINITY));
    dg_expr loss = dg_cross_entropy(dg_parameter(graph, logits), 2),
            total = dg_logsumexp(dg_parameter(graph, none));
    ASSERT_OK(dg_backward(loss, gradients()));
    ASSERT_OK(dg_backward(total, gradients()));
    ASSERT_VALUE(loss, 0.126928F);
    ASSERT_VALUE(total, -INFINITY);
    ASSERT_GRADIENT(logits, 0.119203F, 0, -0.119203F);
    ASSERT_GRADIENT(none, 0, 0);
}
END_TEST

START_TEST(dropout_keeps_the_mean_and_follows_the_seed) {
    enum { N = 4000 };
    static float first[2 * N], again[2 * N];
    dg_expr ones = dg_constant(graph, DG_BATCH_SHAPE(2, N), 1);
    dg_graph_set_seed(graph, 5);
    dg_expr dropped = dg_dropout(ones, 0.25F), other = dg_dropout(ones, 0.25F);
    ASSERT_OK(dg_forward(EXPRS(other, dropped)));
    ASSERT_OK(dg_read(dropped, first, 2 * N));
    dg_graph_set_seed(graph, 5);
    ASSERT_OK(dg_read(dg_dropout(ones, 0.25F), again, 2 * N));
    ck_assert_mem_eq(first, again, sizeof first);
    ck_assert_mem_ne(first, first + N, N * sizeof(float));
    ASSERT_OK(dg_read(other, again, 2 * N));
    ck_assert_mem_ne(first, again, sizeof first);
    float sum = 0;
    for (int i = 0; i < 2 * N; i++) sum += first[i];
    ck_assert_float_eq_tol(sum / (2 * N), 1, 0.03F);
}
END_TEST

START_TEST(top_k_gives_the_best_in_order) {
    float values[4];
    int32_t indices[4];
    dg_expr x = dg_log(dg_input(graph, DG_BATCH_SHAPE(2, 3), FLOATS(1, 4, 3, 2, 2, 4)));
    ASSERT_OK(dg_read_top_k(x, 2, true, values, indices));
    ASSERT_CLOSE(values, FLOATS(logf(0.5F), logf(0.375F), logf(0.5F), logf(0.25F)), 4, 1e-5F);
    ck_assert_mem_eq(indices, ((int32_t[]){1, 2, 2, 0}), sizeof indices);
    ck_assert_int_eq(dg_read_top_k(x, 4, false, values, indices), DG_ERROR_ARGUMENT);
}
END_TEST

static void assert_refused(dg_expr x, dg_status status, const char *op, const char *detail) {
    ck_assert_msg(dg_expr_status(x) == status, "%s was not refused", op);
    ASSERT_ERROR(status, op, detail);
}

START_TEST(wrong_shapes_are_refused_when_built) {
    dg_expr two = VECTOR(1, 2), twice = dg_concat_batch(EXPRS(two, two));
    assert_refused(dg_add(matrix(), two), DG_ERROR_SHAPE, "add", "[2,3] and [2], in pool \"default\"");
    assert_refused(dg_multiply(pairs(), twice), DG_ERROR_SHAPE, "multiply", "[2] x 3 and [2] x 2");
    assert_refused(dg_affine(matrix(), two, DG_NONE), DG_ERROR_SHAPE, "affine", "[2,3] and [2]");
    assert_refused(dg_affine(matrix(), VECTOR(1, 2, 3), VECTOR(1)), DG_ERROR_SHAPE, "affine", "[1]");
    assert_refused(dg_matmul(matrix(), matrix()), DG_ERROR_SHAPE, "matmul", "[2,3] and [2,3]");
    assert_refused(dg_sum(EXPRS(two, matrix())), DG_ERROR_SHAPE, "sum", "[2] and [2,3]");
    assert_refused(dg_concat(EXPRS(two, matrix()), 0), DG_ERROR_SHAPE, "concat", "[2] and [2,3]");
    assert_refused(dg_stack(EXPRS(two, pairs(), twice)), DG_ERROR_SHAPE, "stack", "x 2");
    assert_refused(dg_reshape(two, DG_SHAPE(3)), DG_ERROR_SHAPE, "reshape", "[2] cannot become [3]");
    assert_refused(dg_slice(two, 0, 1, 3), DG_ERROR_SHAPE, "slice", "1 to 3");
    assert_refused(dg_sum_axis(two, 1), DG_ERROR_SHAPE, "sum_axis", "no axis 1");
    assert_refused(dg_transpose(matrix(), (int[]){1, 1}), DG_ERROR_ARGUMENT, "transpose", "twice");
    assert_refused(dg_select(two, 0, INDICES(-1)), DG_ERROR_ARGUMENT, "select", "index -1");
    assert_refused(dg_cross_entropy(two, 2), DG_ERROR_ARGUMENT, "cross_entropy", "index 2");
    assert_refused(dg_cross_entropy(pairs(), 0), DG_ERROR_SHAPE, "cross_entropy", "3 labels");
    assert_refused(dg_lstm_cell(two, DG_NONE, 1).c, DG_ERROR_SHAPE, "lstm_cell", "[2]");
    assert_refused(dg_attention(two, matrix(), matrix(), NULL), DG_ERROR_SHAPE, "attention", "[2] and [2,3]");
    assert_refused(dg_dropout(two, 1), DG_ERROR_ARGUMENT, "dropout", "rate 1");
    assert_refused(dg_constant(graph, DG_SHAPE(0), 1), DG_ERROR_SHAPE, "constant", "[0]");
    assert_refused(dg_constant(graph, DG_SHAPE(INT64_MAX, 4), 1), DG_ERROR_SHAPE, "constant", "not valid");
    dg_expr tall = dg_constant(graph, DG_SHAPE(1LL << 40, 1), 1);
    assert_refused(dg_add(tall, dg_transpose(tall, NULL)), DG_ERROR_SHAPE, "add", "too large");
}
END_TEST

const char *add_tests(TCase *tests) {
    use_fixture(tests);
    tcase_add_test(tests, dimensions_and_batches_broadcast);
    tcase_add_test(tests, functions_give_their_values);
    tcase_add_test(tests, sums_add_up);
    tcase_add_test(tests, products_follow_numpy);
    tcase_add_test(tests, values_are_rearranged_row_major);
    tcase_add_test(tests, lookups_give_entries);
    tcase_add_test(tests, cells_follow_their_formulas);
    tcase_add_test(tests, attention_equals_its_parts);
    tcase_add_test(tests, extreme_logits_give_exact_losses);
    tcase_add_test(tests, masks_raise_no_alarm);
    tcase_add_test(tests, dropout_keeps_the_mean_and_follows_the_seed);
    tcase_add_test(tests, top_k_gives_the_best_in_order);
    tcase_add_test(tests, wrong_shapes_are_refused_when_built);
    return "ops/values";
}
