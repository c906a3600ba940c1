/* Every op's gradient against finite differences, alone, on a minibatch, and batched with a twin. */
#include "tests/support/fixture.h"

#include <math.h>
#include <stdio.h>

enum { MOST_INPUTS = 5, MOST_VALUES = 1024 };

typedef struct {
    const char *name;
    dg_expr (*build)(const dg_expr *x);
    dg_shape inputs[MOST_INPUTS]; /* Batch 2 marks those that take a minibatch when there is one. */
    bool positive;
} op_case;

#define ONE(...)                                                                                             \
    {                                                                                                        \
        sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t), 1, {                                             \
            __VA_ARGS__                                                                                      \
        }                                                                                                    \
    }
#define MANY(...)                                                                                            \
    {                                                                                                        \
        sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t), 2, {                                             \
            __VA_ARGS__                                                                                      \
        }                                                                                                    \
    }

static dg_expr both_results(dg_lstm_state state) {
    return dg_concat(EXPRS(state.h, state.c), 0);
}

static dg_expr two_steps(dg_expr u, dg_expr gates) {
    dg_lstm_state state = dg_lstm_affine_cell(u, dg_lstm_cell(gates, DG_NONE, 1), gates, 1);
    return both_results(dg_lstm_affine_cell(u, state, gates, 1));
}

static dg_expr labelled(dg_expr logits) {
    dg_shape shape = dg_expr_shape(logits);
    return dg_cross_entropy_batch(logits, (int32_t[]){2, 0, 4, 1, 1, 3},
                                  dg_shape_count(shape) / shape.dims[shape.rank - 1]);
}

#define CASES(X)                                                                                             \
    X(add, dg_add(x[0], x[1]), {MANY(3), ONE(3)})                                                            \
    X(subtract_row, dg_subtract(x[0], x[1]), {ONE(9), MANY(2, 9)})                                           \
    X(multiply_outer, dg_multiply(x[0], x[1]), {MANY(3, 1, 2), MANY(4, 1)})                                  \
    X(multiply_self, dg_multiply(x[0], x[0]), {MANY(17)})                                                    \
    X(divide, dg_divide(x[0], x[1]), {MANY(2, 3), ONE(1)}, .positive = true)                                 \
    X(scale_shift, dg_scale_shift(x[0], -2, 1), {MANY(5)})                                                   \
    X(tanh, dg_tanh(x[0]), {MANY(17, 2)})                                                                    \
    X(sigmoid, dg_sigmoid(x[0]), {MANY(5)})                                                                  \
    X(relu, dg_relu(x[0]), {MANY(9)})                                                                        \
    X(exp, dg_exp(x[0]), {MANY(5)})                                                                          \
    X(log, dg_log(x[0]), {MANY(5)}, .positive = true)                                                        \
    X(sqrt, dg_sqrt(x[0]), {MANY(5)}, .positive = true)                                                      \
    X(dropout, dg_dropout(x[0], 0.4F), {MANY(12)})                                                           \
    X(sum, dg_sum(EXPRS(x[0], x[1], x[0])), {ONE(2, 2), MANY(2, 2)})                                         \
    X(sum_elements, dg_sum_elements(x[0]), {MANY(2, 3)})                                                     \
    X(sum_axis, dg_sum_axis(x[0], 1), {MANY(2, 3, 2)})                                                       \
    X(sum_batch, dg_sum_batch(x[0]), {MANY(3)})                                                              \
    X(affine, dg_affine(x[0], x[1], x[2]), {ONE(19, 3), MANY(3), ONE(19)})                                   \
    X(affine_rows, dg_affine(x[0], x[1], x[2]), {ONE(4, 3), ONE(2, 3), MANY(4)})                             \
    X(affine_nested, dg_affine(x[0], x[1], dg_affine(x[0], x[2], DG_NONE)),                                  \
      {ONE(4, 3), MANY(2, 3), MANY(2, 3)})                                                                   \
    X(affine_computed_weight, dg_affine(dg_tanh(x[0]), x[1], DG_NONE), {ONE(4, 3), MANY(3)})                 \
    X(affine_weight_each, dg_affine(x[0], x[1], x[2]), {MANY(4, 3), ONE(2, 3), ONE(4)})                      \
    X(affine_weight_also_read, dg_affine(x[0], dg_sum_axis(x[0], 0), DG_NONE), {ONE(4, 3)})                  \
    X(matmul, dg_matmul(x[0], x[1]), {ONE(2, 3), MANY(3, 4)})                                                \
    X(matmul_matrix_vector, dg_matmul(x[0], x[1]), {MANY(2, 3), MANY(3)})                                    \
    X(matmul_vector_matrix, dg_matmul(x[0], x[1]), {MANY(3), ONE(3, 2)})                                     \
    X(matmul_vectors, dg_matmul(x[0], x[1]), {MANY(3), MANY(3)})                                             \
    X(reshape, dg_tanh(dg_reshape(dg_tanh(x[0]), DG_SHAPE(3, 2))), {MANY(6)})                                \
    X(transpose, dg_transpose(x[0], (int[]){2, 0, 1}), {MANY(2, 3, 4)})                                      \
    X(broadcast, dg_broadcast(x[0], DG_BATCH_SHAPE(2, 2, 3, 2)), {MANY(3, 1)})                               \
    X(slice_run, dg_add(dg_slice(dg_tanh(x[0]), 0, 1, 4), dg_slice(x[0], 0, 2, 5)), {MANY(5)})               \
    X(slice_columns, dg_slice(x[0], -1, 1, 3), {MANY(3, 4)})                                                 \
    X(select, dg_select(x[0], 1, INDICES(2, 0, 2)), {MANY(2, 3, 2)})                                         \
    X(select_batch, dg_select_batch(dg_concat_batch(EXPRS(x[0], x[1])), INDICES(1, 1, 0)),                   \
      {ONE(3), MANY(3)})                                                                                     \
    X(concat, dg_concat(EXPRS(x[0], x[1], x[0]), 1), {MANY(2, 3), ONE(2, 1)})                                \
    X(stack, dg_stack(EXPRS(x[0], x[1])), {ONE(3), MANY(3)})                                                 \
    X(keep, dg_keep(dg_tanh(x[0]), dg_graph_pool(graph, "other")), {MANY(3)})                                \
    X(softmax, dg_softmax(x[0]), {MANY(2, 5)})                                                               \
    X(log_softmax, dg_log_softmax(x[0]), {MANY(11)})                                                         \
    X(logsumexp, dg_logsumexp(x[0]), {MANY(2, 5)})                                                           \
    X(cross_entropy, labelled(x[0]), {MANY(5)})                                                              \
    X(cross_entropy_rows, labelled(x[0]), {MANY(3, 5)})                                                      \
    X(lstm_start, both_results(dg_lstm_cell(x[0], DG_NONE, 1)), {MANY(12)})                                  \
    X(lstm_cell, both_results(dg_lstm_cell(x[0], x[1], 1)), {ONE(36), MANY(9)})                              \
    X(lstm_affine_cell,                                                                                      \
      both_results(dg_lstm_affine_cell(x[0], dg_lstm_cell(x[1], DG_NONE, 1), dg_tanh(x[2]), 1)),             \
      {ONE(12, 3), MANY(12), MANY(12)})                                                                      \
    X(lstm_affine_cell_shared_gates, two_steps(x[0], dg_tanh(x[1])), {ONE(12, 3), MANY(12)})                 \
    X(tree_leaf, both_results(dg_tree_lstm_cell(x[0], NULL, NULL, 0)), {MANY(9)})                            \
    X(tree_cell, both_results(dg_tree_lstm_cell(x[0], x + 1, x + 3, 2)),                                     \
      {MANY(9), ONE(3), MANY(3), MANY(3), ONE(3)})                                                           \
    X(attention, dg_attention(x[0], x[1], x[1], NULL), {MANY(4), ONE(3, 4)})                                 \
    X(attention_heads,                                                                                       \
      dg_attention(x[0], x[1], x[2], DG_ATTENTION_OPTIONS(.heads = 2, .scale = 0.5F, .bias = x[3])),         \
      {MANY(2, 4), MANY(3, 4), ONE(3, 6), MANY(2, 2, 3)})                                                    \
    X(attention_sources,                                                                                     \
      dg_attention(dg_concat_batch(EXPRS(x[0], x[1], x[0])), dg_concat_batch(EXPRS(x[2], x[3])), x[3],       \
                   DG_ATTENTION_OPTIONS(.sources = (int32_t[]){1, 0, 1}, .lengths = (int32_t[]){2, 3, 1},    \
                                        .bias = x[4])),                                                      \
      {ONE(2), ONE(2), ONE(3, 2), ONE(3, 2), ONE(3)})

#define DEFINE_CASE(name, expression, ...)                                                                   \
    static dg_expr build_##name(const dg_expr *x) {                                                          \
        return expression;                                                                                   \
    }
#define LIST_CASE(case_name, expression, ...)                                                                \
    {.name = #case_name, .build = build_##case_name, .inputs = __VA_ARGS__},
CASES(DEFINE_CASE)
static const op_case cases[] = {CASES(LIST_CASE)};
enum { CASE_COUNT = sizeof cases / sizeof *cases };

typedef enum { ALONE, MINIBATCH, TWINS, MODE_COUNT } test_mode;

/* Each input has two parameters: its two examples, or its own and its twin's. */
static dg_param *params[MOST_INPUTS][2];

static dg_expr weighted_sum(dg_expr y, uint64_t seed) {
    float weights[MOST_VALUES];
    for (int64_t i = 0; i < dg_shape_count(dg_expr_shape(y)); i++) weights[i] = random_float(&seed);
    return dg_sum_batch(dg_sum_elements(dg_multiply(y, dg_input(graph, dg_expr_shape(y), weights))));
}

static dg_expr loss_of(const op_case *op, test_mode mode) {
    dg_graph_clear(graph);
    dg_graph_set_seed(graph, 7);
    dg_expr x[2][MOST_INPUTS];
    for (int i = 0; i < MOST_INPUTS && op->inputs[i].batch; i++) {
        dg_expr first = dg_parameter(graph, params[i][0]), second = dg_parameter(graph, params[i][1]);
        bool varies = op->inputs[i].batch > 1;
        x[0][i] = varies && mode == MINIBATCH ? dg_concat_batch(EXPRS(first, second)) : first;
        x[1][i] = varies ? second : first;
    }
    dg_expr loss = weighted_sum(op->build(x[0]), 1);
    return mode == TWINS ? dg_add(loss, weighted_sum(op->build(x[1]), 2)) : loss;
}

static float loss_at(const op_case *op, test_mode mode, dg_param *param, size_t index, float value) {
    ck_assert_int_eq(dg_param_write(param, index, &value, 1, NULL), DG_OK);
    float loss = 0;
    ASSERT_OK(dg_read(loss_of(op, mode), &loss, 1));
    return loss;
}

static void add_inputs(const op_case *op) {
    uint64_t seed = 3;
    for (int i = 0; i < MOST_INPUTS && op->inputs[i].batch; i++)
        for (int copy = 0; copy < 2; copy++) {
            dg_shape shape = op->inputs[i];
            shape.batch = 1;
            float values[MOST_VALUES];
            /* Clear of the kink at zero. */
            for (int64_t j = 0; j < dg_shape_count(shape); j++) {
                float drawn = random_float(&seed);
                values[j] = op->positive ? 1.5F + drawn : drawn + copysignf(0.05F, drawn);
            }
            char name[16];
            snprintf(name, sizeof name, "x%d.%d", i, copy);
            params[i][copy] = add_param(name, shape, values);
        }
}

START_TEST(gradient_matches_finite_differences) {
    const op_case *op = &cases[_i / MODE_COUNT];
    test_mode mode = _i % MODE_COUNT;
    const float step = 0.01F;
    add_inputs(op);
    ASSERT_OK(dg_backward(loss_of(op, mode), gradients()));
    float largest = 0;
    for (size_t i = 0; i < dg_model_count(model); i++) {
        dg_param *param = dg_model_at(model, i);
        size_t count = (size_t)dg_shape_count(dg_param_shape(param));
        float values[MOST_VALUES], gradient[MOST_VALUES];
        dg_param_read(param, 0, values, count, NULL);
        dg_gradients_read(gradients(), param, gradient, count, NULL);
        for (size_t j = 0; j < count; j++) {
            float above = loss_at(op, mode, param, j, values[j] + step),
                  below = loss_at(op, mode, param, j, values[j] - step);
            dg_param_write(param, j, &values[j], 1, NULL);
            float estimate = (above - below) / (2 * step);
            largest = fmaxf(largest, fabsf(estimate));
            if (!(fabsf(estimate - gradient[j]) <= 1e-3F * (1 + fabsf(estimate))))
                ck_abort_msg("%s, mode %d: %s[%zu] has gradient %g, not %g", op->name, mode,
                             dg_param_name(param), j, gradient[j], estimate);
        }
    }
    ck_assert_msg(largest > 0.01F, "%s has no gradient to check", op->name);
}
END_TEST

const char *add_tests(TCase *tests) {
    use_fixture(tests);
    tcase_add_loop_test(tests, gradient_matches_finite_differences, 0, CASE_COUNT * MODE_COUNT);
    return "ops/gradients";
}
