/* Every op's gradient against finite differences: alone, on a minibatch, and batched with a twin. */
#include "tests/ops/table.h"
#include "tests/support/fixture.h"

#include <math.h>

typedef enum { ONE_EXAMPLE, TWO_EXAMPLES, TWINS, MODE_COUNT } test_mode;

static dg_expr loss_of(const op_example *example, test_mode mode) {
    dg_graph_clear(graph);
    dg_graph_set_seed(graph, 7);
    dg_expr loss = weighted_sum(build_example(example, mode == TWO_EXAMPLES ? MINIBATCH : ALONE), 1);
    return mode == TWINS ? dg_add(loss, weighted_sum(build_example(example, SECOND), 2)) : loss;
}

static float slope_at(const op_example *example, test_mode mode, dg_param *param, size_t index) {
    const float step = 0.005F;
    float value = 0, losses[2];
    dg_param_read(param, index, &value, 1, NULL);
    for (int side = 0; side < 2; side++) {
        dg_param_write(param, index, &(float){side ? value + step : value - step}, 1, NULL);
        if (dg_read(loss_of(example, mode), &losses[side], 1) != DG_OK)
            ck_abort_msg("%s", dg_graph_error(graph)->message);
    }
    dg_param_write(param, index, &value, 1, NULL);
    return (losses[1] - losses[0]) / (2 * step);
}

static void check_mode(const op_example *example, test_mode mode) {
    dg_gradients_zero(gradients());
    ASSERT_OK(dg_backward(loss_of(example, mode), gradients()));
    float largest = 0;
    for (size_t i = 0; i < dg_model_count(model); i++) {
        dg_param *param = dg_model_at(model, i);
        size_t count = (size_t)dg_shape_count(dg_param_shape(param));
        float gradient[MOST_VALUES];
        dg_gradients_read(gradients(), param, gradient, count, NULL);
        bool unused = i % 2 && (mode == ONE_EXAMPLE || example->inputs[i / 2][0] != '*');
        for (size_t j = 0; j < count; j++) {
            float estimate = example->constant || unused ? 0 : slope_at(example, mode, param, j);
            largest = fmaxf(largest, fabsf(estimate));
            if (!(fabsf(estimate - gradient[j]) <= 1e-3F * (1 + fabsf(estimate))))
                ck_abort_msg("%s %s, mode %d: %s[%zu] has gradient %g, not %g", example->op, example->variant,
                             mode, dg_param_name(param), j, gradient[j], estimate);
        }
    }
    ck_assert_msg(example->constant || largest > 0.01F, "%s has no gradient to check", example->op);
}

START_TEST(gradient_matches_finite_differences) {
    add_example_inputs(&op_table[_i]);
    for (test_mode mode = 0; mode < MODE_COUNT; mode++) check_mode(&op_table[_i], mode);
}
END_TEST

const char *add_tests(TCase *tests) {
    use_fixture(tests);
    tcase_add_loop_test(tests, gradient_matches_finite_differences, 0, op_table_size);
    return "ops/gradients";
}
