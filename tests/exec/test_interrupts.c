/* An interrupted call changes nothing that a retry would notice. */
#include "tests/support/params.h"

enum { WIDTH = 3, STEPS = 6 };

typedef struct {
    int asked, stop_at;
} countdown;

static bool is_due(void *closure) {
    countdown *count = closure;
    return ++count->asked == count->stop_at;
}

static dg_expr chain(dg_param *w) {
    dg_graph_clear(graph);
    dg_expr x = VECTOR(1, -2, 3);
    for (int i = 0; i < STEPS; i++) x = dg_tanh(dg_affine(dg_parameter(graph, w), x, DG_NONE));
    return dg_sum_elements(x);
}

static dg_param *add_weight(void) {
    return dg_model_add(model, "w", DG_SHAPE(WIDTH, WIDTH), DG_GLOROT);
}

static numbers take_gradient(const dg_param *w) {
    numbers found = {.count = (size_t)WIDTH * WIDTH};
    ASSERT_OK(dg_gradients_read(gradients(), w, found.at, found.count, NULL));
    dg_gradients_zero(gradients());
    return found;
}

START_TEST(a_read_stops_at_any_batch_and_can_be_retried) {
    dg_param *w = add_weight();
    dg_graph_set_batching(graph, _i);
    countdown whole = {0}, count;
    dg_graph_set_interrupt(graph, is_due, &whole);
    numbers want = numbers_of(chain(w));
    ck_assert_int_ge(whole.asked, STEPS);
    dg_graph_set_interrupt(graph, is_due, &count);
    for (int stop = 1; stop <= whole.asked; stop++) {
        count = (countdown){.stop_at = stop};
        dg_expr y = chain(w);
        ck_assert_int_eq(try_read(y), DG_ERROR_INTERRUPTED);
        ASSERT_ERROR(DG_ERROR_INTERRUPTED, "interrupted");
        ck_assert_int_eq(count.asked, stop);
        ASSERT_SAME(numbers_of(y), want, 0);
    }
}

START_TEST(an_interrupted_backward_leaves_the_gradients_alone) {
    dg_param *w = add_weight();
    dg_graph_set_batching(graph, _i);
    countdown whole = {0}, count;
    dg_graph_set_interrupt(graph, is_due, &whole);
    ASSERT_OK(dg_backward(chain(w), gradients()));
    numbers want = take_gradient(w), zeros = {.count = want.count};
    ck_assert_int_ge(whole.asked, 2L * STEPS);
    dg_graph_set_interrupt(graph, is_due, &count);
    for (int stop = 1; stop <= whole.asked; stop++) {
        count = (countdown){.stop_at = stop};
        dg_expr loss = chain(w);
        ck_assert_int_eq(dg_backward(loss, gradients()), DG_ERROR_INTERRUPTED);
        ASSERT_ERROR(DG_ERROR_INTERRUPTED, "interrupted");
        ASSERT_SAME(take_gradient(w), zeros, 0);
        ASSERT_OK(dg_backward(loss, gradients()));
        ASSERT_SAME(take_gradient(w), want, 1e-6F);
    }
}

START_TEST(an_interrupted_step_leaves_the_weights_alone) {
    dg_param *w = add_weight();
    numbers before = weights_of(w);
    dg_trainer *trainer = dg_trainer_new(model, NULL, NULL);
    countdown count = {.stop_at = 1};
    dg_graph_set_interrupt(graph, is_due, &count);
    while (dg_trainer_step(trainer, chain(w), gradients(), NULL) != DG_OK) {
        ASSERT_ERROR(DG_ERROR_INTERRUPTED, "interrupted");
        ASSERT_SAME(weights_of(w), before, 0);
        count = (countdown){.stop_at = count.stop_at + 1};
    }
    ck_assert_int_gt(count.stop_at, 2L * STEPS);
    ck_assert_uint_eq(dg_trainer_steps(trainer), 1);
    dg_trainer_free(trainer);
}

START_TEST(null_ends_the_asking) {
    countdown count = {.stop_at = 1};
    dg_graph_set_interrupt(graph, is_due, &count);
    dg_graph_set_interrupt(graph, NULL, &count);
    ASSERT_OK(try_read(chain(add_weight())));
    ck_assert_int_eq(count.asked, 0);
}

const char *add_tests(TCase *tests) {
    use_fixture(tests);
    tcase_add_loop_test(tests, a_read_stops_at_any_batch_and_can_be_retried, 0, 2);
    tcase_add_loop_test(tests, an_interrupted_backward_leaves_the_gradients_alone, 0, 2);
    tcase_add_test(tests, an_interrupted_step_leaves_the_weights_alone);
    tcase_add_test(tests, null_ends_the_asking);
    return "interrupts";
}
