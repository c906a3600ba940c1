/* Custom ops, their closures, and the gradient checker. */
#include "tests/support/fixture.h"

#include <stdlib.h>
#include <string.h>

/* y = factor a b */
typedef struct {
    float factor, backward_factor;
    bool fails;
} product;

static int made, released;

static product *new_product(float factor, float backward_factor, bool fails) {
    product *closure = malloc(sizeof *closure);
    ck_assert_ptr_nonnull(closure);
    *closure = (product){factor, backward_factor, fails};
    made++;
    return closure;
}

static void release_product(void *closure) {
    released++;
    free(closure);
}

static dg_status product_forward(void *closure, const dg_custom_call *call, dg_error *error) {
    const product *p = closure;
    if (p->fails) return dg_error_set(error, DG_ERROR_IO, "the oracle is away");
    for (int64_t i = 0; i < dg_shape_count(call->output.shape); i++)
        call->output.value[i] = p->factor * call->inputs[0].value[i] * call->inputs[1].value[i];
    return DG_OK;
}

static dg_status product_backward(void *closure, const dg_custom_call *call, dg_error *error) {
    const product *p = closure;
    if (p->backward_factor == 0) return dg_error_set(error, DG_ERROR_ARGUMENT, "no way back");
    for (int k = 0; k < 2; k++)
        for (int64_t i = 0; call->inputs[k].gradient && i < dg_shape_count(call->output.shape); i++)
            call->inputs[k].gradient[i] +=
                p->backward_factor * call->output.gradient[i] * call->inputs[1 - k].value[i];
    return DG_OK;
}

#define PRODUCT_OP(...)                                                                                      \
    DG_CUSTOM_OP(.name = "product", .forward = product_forward, .backward = product_backward,                \
                 .release = release_product, __VA_ARGS__)

static dg_expr custom_product(dg_graph *owner, dg_expr a, dg_expr b, product *closure) {
    return dg_custom(owner, PRODUCT_OP(), closure, EXPRS(a, b), dg_expr_shape(a));
}

START_TEST(values_and_gradients_go_through_the_callbacks) {
    dg_param *w = add_param("w", DG_SHAPE(2, 2), FLOATS(1, 2, 3, 4));
    dg_expr x = dg_parameter(graph, w), squares = custom_product(graph, x, x, new_product(1, 1, false));
    dg_expr y =
        custom_product(graph, squares, dg_constant(graph, DG_SHAPE(2, 2), 5), new_product(2, 2, false));
    dg_expr cut =
        dg_custom(graph, PRODUCT_OP(.backward = NULL), new_product(1, 1, false), EXPRS(x, x), DG_SHAPE(2, 2));
    ASSERT_VALUE(y, 10, 40, 90, 160);
    ASSERT_OK(dg_backward(dg_sum_elements(dg_add(y, cut)), gradients()));
    ASSERT_GRADIENT(w, 20, 40, 60, 80);
}
END_TEST

START_TEST(a_failing_callback_is_named_and_changes_no_gradient) {
    dg_param *w = add_param("w", DG_SHAPE(1), FLOATS(3));
    dg_expr x = dg_parameter(graph, w);
    try_read(custom_product(graph, x, x, new_product(1, 1, true)));
    ASSERT_ERROR(DG_ERROR_IO, "\"product\"", "forward", "the oracle is away");
    dg_backward(dg_multiply(x, custom_product(graph, x, x, new_product(1, 0, false))), gradients());
    ASSERT_ERROR(DG_ERROR_ARGUMENT, "\"product\"", "backward", "no way back");
    ASSERT_GRADIENT(w, 0);
    reopen_fixture(0, true);
    try_read(custom_product(graph, VECTOR(0), dg_log(VECTOR(0)), new_product(1, 1, false)));
    ASSERT_ERROR(DG_ERROR_NUMERIC, "product (custom)", "made a NaN");
}
END_TEST

START_TEST(closures_are_released_once_at_the_clear) {
    dg_param *w = add_param("w", DG_SHAPE(3), FLOATS(1, 2, 3));
    dg_pool *step = dg_graph_pool(graph, "step");
    dg_use(graph, step);
    made = released = 0;
    for (int round = 0; round < 200; round++) {
        dg_expr x = dg_parameter(graph, w), y = x;
        for (int i = 0; i < 3; i++) y = custom_product(graph, x, y, new_product(1, 1, round % 4 == 3));
        if (round % 4 == 1) ASSERT_OK(try_read(y));
        if (round % 4 >= 2)
            ck_assert_int_eq(dg_backward(dg_sum_elements(y), gradients()) == DG_OK, round % 4 == 2);
        ck_assert_int_eq(made - released, 3);
        if (round % 3)
            dg_pool_clear(step);
        else
            dg_graph_clear(graph);
        ck_assert_int_eq(made, released);
    }
    custom_product(graph, VECTOR(1), VECTOR(1), new_product(1, 1, false));
    dg_pool_delete(step);
    ck_assert_int_eq(made, released);
    custom_product(graph, VECTOR(1), VECTOR(1), new_product(1, 1, false));
    reopen_fixture(0, false);
    ck_assert_int_eq(made, released);
}
END_TEST

START_TEST(a_call_that_fails_releases_before_it_returns) {
    reopen_fixture(0, _i);
    made = released = 0;
    dg_expr x = VECTOR(1);
    custom_product(graph, x, DG_NONE, new_product(1, 1, false));
    ASSERT_ERROR(DG_ERROR_HANDLE, "product");
    dg_custom(graph, PRODUCT_OP(), new_product(1, 1, false), EXPRS(x, x), DG_SHAPE(0));
    ASSERT_ERROR(DG_ERROR_SHAPE, "product", "[0]");
    dg_custom(graph, PRODUCT_OP(.forward = NULL), new_product(1, 1, false), NULL, 0, DG_SCALAR);
    ASSERT_ERROR(DG_ERROR_ARGUMENT, "product", "forward");
    custom_product(NULL, x, x, new_product(1, 1, false));
    ck_assert_int_eq(released, 4);
    dg_pool_set_cap(dg_graph_current_pool(graph), 64 << 10);
    while (dg_expr_status(custom_product(graph, x, x, new_product(1, 1, false))) == DG_OK) continue;
    ck_assert_int_eq(released, 5);
    dg_graph_clear(graph);
    ck_assert_int_eq(made, released);
}
END_TEST

typedef struct {
    const float *value;
    void *stream;
} sighting;

/* Notes where the callback's operands are, and touches none of them. */
static dg_status note_call(void *closure, const dg_custom_call *call,
                           __attribute__((unused)) dg_error *error) {
    *(sighting *)closure = (sighting){call->inputs[0].value, call->stream};
    return DG_OK;
}

START_TEST(an_op_on_the_device_gets_its_memory_and_stream) {
    sighting seen = {0};
    dg_expr x = VECTOR(4, 5);
    dg_expr y =
        dg_custom(graph, DG_CUSTOM_OP(.forward = note_call, .on_device = true), &seen, &x, 1, DG_SCALAR);
    ASSERT_OK(dg_forward(&y, 1));
    ck_assert(fixture_is_on_cpu() == !seen.stream);
    ASSERT_VALUE(dg_input_borrowed(graph, DG_SHAPE(2), seen.value), 4, 5);
}
END_TEST

static dg_expr noisy_loss(dg_graph *own, void *backward_factor) {
    dg_expr a = dg_parameter(own, dg_model_at(model, 0)), b = dg_parameter(own, dg_model_at(model, 1));
    dg_expr y = custom_product(own, b, b, new_product(1, *(float *)backward_factor, false));
    return dg_sum_elements(dg_add(y, dg_dropout(dg_tanh(a), 0.5F)));
}

START_TEST(the_checker_finds_a_wrong_backward_and_restores_the_model) {
    dg_param *a = add_param("a", DG_SHAPE(3), FLOATS(0.1F, -0.5F, 0.7F)),
             *b = add_param("b", DG_SHAPE(3), FLOATS(0, 2, 3));
    dg_error error = {0};
    ck_assert_msg(dg_gradient_check(model, noisy_loss, &(float){1}, NULL, &error) == DG_OK, "%s",
                  error.message);
    ck_assert_int_eq(
        dg_gradient_check(model, noisy_loss, &(float){1.1F}, DG_GRADIENT_CHECK_OPTIONS(.samples = 1), &error),
        DG_ERROR_NUMERIC);
    ck_assert_msg(strstr(error.message, "4.4 for value 1 of \"b\""), "%s", error.message);
    ck_assert_int_eq(dg_gradient_check(model, noisy_loss, &(float){0}, NULL, &error), DG_ERROR_ARGUMENT);
    ck_assert_ptr_nonnull(strstr(error.message, "no way back"));
    ASSERT_PARAM(a, 0.1F, -0.5F, 0.7F);
    ASSERT_PARAM(b, 0, 2, 3);
}
END_TEST

const char *add_tests(TCase *tests) {
    use_fixture(tests);
    tcase_add_test(tests, values_and_gradients_go_through_the_callbacks);
    tcase_add_test(tests, a_failing_callback_is_named_and_changes_no_gradient);
    tcase_add_test(tests, closures_are_released_once_at_the_clear);
    tcase_add_loop_test(tests, a_call_that_fails_releases_before_it_returns, 0, 2);
    tcase_add_test(tests, an_op_on_the_device_gets_its_memory_and_stream);
    tcase_add_test(tests, the_checker_finds_a_wrong_backward_and_restores_the_model);
    return "ops/custom";
}
