/* What crosses between pools, and what a clear, an update or a borrowed buffer does to it. */
#include "tests/support/fixture.h"

#include <math.h>
#include <sys/mman.h>

static dg_pool *use(const char *name) {
    dg_pool *pool = dg_graph_pool(graph, name);
    dg_use(graph, pool);
    return pool;
}

START_TEST(a_view_across_pools_survives_a_refill) {
    dg_pool *a = use("a");
    dg_expr x = VECTOR(1, 2, 3, 4);
    use("b");
    dg_expr square = dg_reshape(x, DG_SHAPE(2, 2)), part = dg_slice(x, 0, 1, 3);
    if (_i) ASSERT_OK(dg_forward(EXPRS(square, part)));
    ASSERT_OK(dg_pool_clear(a));
    use("a");
    ASSERT_VALUE(VECTOR(9, 9, 9, 9), 9, 9, 9, 9);
    ASSERT_VALUE(square, 1, 2, 3, 4);
    ASSERT_VALUE(part, 2, 3);
}
END_TEST

START_TEST(a_clear_computes_only_what_others_need) {
    dg_pool *step = use("step"), *state = dg_graph_pool(graph, "state");
    dg_expr kept = dg_keep(dg_relu(VECTOR(-1, 2)), state);
    dg_tanh(VECTOR(1));
    ASSERT_OK(dg_profile_start(graph, 0));
    ASSERT_OK(dg_pool_clear(step));
    ck_assert_uint_eq(forward_calls("relu"), 1);
    ck_assert_uint_eq(forward_calls("tanh"), 0);
    ASSERT_VALUE(kept, 0, 2);

    dg_keep(dg_sigmoid(kept), state);
    dg_graph_clear(graph);
    ck_assert_uint_eq(forward_calls("sigmoid"), 0);
}
END_TEST

START_TEST(a_batch_writes_each_result_into_its_own_pool) {
    dg_pool *a = use("a");
    dg_expr first = dg_relu(VECTOR(1, -1));
    use("b");
    dg_expr second = dg_relu(VECTOR(-2, 2));
    ASSERT_OK(dg_profile_start(graph, 0));
    ASSERT_OK(dg_forward(EXPRS(first, second)));
    ck_assert_uint_eq(forward_calls("relu"), 1);
    ASSERT_OK(dg_pool_clear(a));
    use("a");
    ASSERT_VALUE(dg_relu(VECTOR(7, 7)), 7, 7);
    ASSERT_VALUE(second, 0, 2);
}
END_TEST

START_TEST(consumers_that_come_and_go_leave_nothing_in_the_producer) {
    dg_pool *encoder = use("encoder");
    dg_expr memory = VECTOR(1, 2);
    dg_pool *step = use("step");
    size_t before = stats_of(encoder).live_bytes;
    for (int i = 0; i < 1000; i++) {
        dg_tanh(memory);
        ASSERT_OK(dg_pool_clear(step));
    }
    ck_assert_uint_eq(stats_of(encoder).live_bytes, before);
    ASSERT_OK(dg_pool_clear(encoder));
}
END_TEST

START_TEST(gradients_cross_live_pools_but_not_cleared_ones) {
    dg_param *p = add_param("p", DG_SHAPE(1), FLOATS(3));
    dg_pool *encoder = use("encoder");
    dg_expr square = dg_multiply(dg_parameter(graph, p), dg_parameter(graph, p));
    use("decoder");
    dg_expr loss = dg_add(square, dg_parameter(graph, p)),
            cut = dg_multiply(dg_detach(square), dg_parameter(graph, p));
    ASSERT_OK(dg_backward(loss, gradients()));
    ASSERT_GRADIENT(p, 7);
    ASSERT_OK(dg_pool_clear(encoder));
    ck_assert_int_eq(dg_backward(loss, gradients()), DG_ERROR_STALE);
    ASSERT_ERROR(DG_ERROR_STALE, "\"encoder\"");
    ASSERT_GRADIENT(p, 7);
    ASSERT_OK(dg_backward(cut, gradients()));
    ASSERT_GRADIENT(p, 7 + 9);
}
END_TEST

START_TEST(a_view_of_a_detached_view_has_no_gradient) {
    dg_param *p = add_param("p", DG_SHAPE(2), FLOATS(1, 2));
    dg_expr x = dg_scale_shift(dg_parameter(graph, p), 1, 0);
    ASSERT_OK(dg_backward(dg_multiply(dg_slice(dg_detach(x), 0, 1, 2), dg_slice(x, 0, 0, 1)), gradients()));
    ASSERT_GRADIENT(p, 2, 0);
}
END_TEST

START_TEST(two_losses_on_one_encoder_add_their_gradients) {
    dg_param *w = add_param("w", DG_SHAPE(2, 2), FLOATS(1, 2, 3, 4));
    dg_expr shared = dg_matmul(dg_parameter(graph, w), VECTOR(1, 10));
    ASSERT_OK(dg_backward(dg_matmul(shared, VECTOR(1, 0)), gradients()));
    ASSERT_OK(dg_backward(dg_matmul(shared, VECTOR(2, 5)), gradients()));
    ASSERT_GRADIENT(w, 3, 30, 5, 50);
}
END_TEST

START_TEST(a_changed_parameter_is_an_error_not_a_number) {
    dg_param *w = add_param("w", DG_SHAPE(1, 2), FLOATS(1, 2)),
             *other = add_param("other", DG_SHAPE(1), FLOATS(5));
    dg_expr pending = dg_matmul(dg_parameter(graph, w), VECTOR(1, 1)),
            computed = dg_matmul(dg_parameter(graph, w), VECTOR(2, 2));
    dg_expr unaffected = dg_relu(dg_parameter(graph, other));
    ASSERT_VALUE(computed, 6);
    dg_param_write(w, 0, FLOATS(10, 20), 2, NULL);
    ck_assert_int_eq(try_read(dg_add(pending, unaffected)), DG_ERROR_VERSION);
    ASSERT_ERROR(DG_ERROR_VERSION, "\"w\"", "changed");
    ck_assert_int_eq(dg_backward(dg_add(computed, unaffected), gradients()), DG_ERROR_VERSION);
    ASSERT_ERROR(DG_ERROR_VERSION, "\"w\"", "differentiated");
    ASSERT_GRADIENT(other, 0);
    ASSERT_VALUE(computed, 6);
    ASSERT_VALUE(unaffected, 5);
    ASSERT_VALUE(dg_matmul(dg_parameter(graph, w), VECTOR(1, 1)), 30);
}
END_TEST

START_TEST(state_carried_past_an_update_holds_the_old_weights) {
    dg_param *p = add_param("p", DG_SHAPE(1), FLOATS(2));
    dg_trainer *trainer =
        dg_trainer_new(model, DG_TRAINER_OPTIONS(.optimiser = DG_SGD, .learning_rate = 1), NULL);
    dg_pool *state = dg_graph_pool(graph, "state");
    dg_expr kept = dg_keep(dg_scale_shift(dg_parameter(graph, p), 10, 0), state),
            detached = dg_detach(dg_parameter(graph, p));
    ASSERT_OK(dg_trainer_step(trainer, dg_relu(dg_parameter(graph, p)), gradients(), NULL));
    ASSERT_PARAM(p, 1);
    ASSERT_VALUE(kept, 20);
    ASSERT_VALUE(detached, 2);
    dg_trainer_free(trainer);
}
END_TEST

START_TEST(one_failed_dependant_does_not_stop_the_others) {
    dg_param *p = add_param("p", DG_SHAPE(1), FLOATS(2));
    dg_pool *a = use("a");
    dg_expr x = dg_relu(VECTOR(3));
    use("b");
    dg_expr doomed = dg_add(x, dg_parameter(graph, p)), fine = dg_add(x, x);
    dg_param_write(p, 0, FLOATS(4), 1, NULL);
    ck_assert_int_eq(dg_pool_clear(a), DG_ERROR_VERSION);
    dg_graph_clear_error(graph);
    ASSERT_VALUE(fine, 6);
    try_read(dg_tanh(doomed));
    ASSERT_ERROR(DG_ERROR_VERSION, "\"a\" was cleared", "\"p\" has changed");
}
END_TEST

START_TEST(nodes_built_with_gradients_off_are_constants) {
    dg_param *p = add_param("p", DG_SHAPE(1), FLOATS(3));
    ck_assert(dg_graph_set_gradients(graph, false));
    dg_expr constant = dg_relu(dg_parameter(graph, p));
    ck_assert_int_eq(dg_backward(constant, gradients()), DG_ERROR_ARGUMENT);
    ASSERT_ERROR(DG_ERROR_ARGUMENT, "gradients off");
    ck_assert(!dg_graph_set_gradients(graph, true));
    ASSERT_OK(dg_backward(dg_multiply(constant, dg_parameter(graph, p)), gradients()));
    ASSERT_GRADIENT(p, 3);
}
END_TEST

START_TEST(inputs_and_indices_are_copied) {
    float values[] = {1, 2};
    int32_t index = 1;
    dg_expr picked = dg_select(dg_input(graph, DG_SHAPE(2), values), 0, &index, 1);
    values[1] = 9;
    index = 0;
    ASSERT_VALUE(picked, 2);
}
END_TEST

START_TEST(borrowed_buffers_are_only_read) {
    static const float fixed[] = {1, 2};
    float local[] = {1, 2};
    float *mapped = mmap(NULL, sizeof local, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mapped[0] = 1;
    mapped[1] = 2;
    ck_assert_int_eq(mprotect(mapped, sizeof local, PROT_READ), 0);
    dg_param *p = add_param("p", DG_SHAPE(2), FLOATS(1, 1));
    const float *buffer = (const float *[]){fixed, local, mapped}[_i];
    dg_expr x = dg_input_borrowed(graph, DG_SHAPE(2), buffer);
    if (fixture_is_on_cpu()) {
        ck_assert_ptr_eq(dg_view(x), buffer);
        ASSERT_OK(dg_backward(dg_matmul(dg_relu(x), dg_parameter(graph, p)), gradients()));
        ASSERT_GRADIENT(p, 1, 2);
    } else {
        ASSERT_ERROR(DG_ERROR_DEVICE, "not on the graph's device");
    }
    dg_graph_clear(graph);
    ASSERT_CLOSE(buffer, FLOATS(1, 2), 2, 0);
    munmap(mapped, sizeof local);
}
END_TEST

START_TEST(checking_notices_a_changed_borrowed_buffer) {
    reopen_fixture(0, true);
    float values[] = {1, 2};
    dg_expr y = dg_relu(dg_input_borrowed(graph, DG_SHAPE(2), values));
    values[1] = 3;
    ck_assert_int_eq(try_read(y), DG_ERROR_ARGUMENT);
    ASSERT_ERROR(DG_ERROR_ARGUMENT, "borrowed was changed");
    ck_assert_int_eq(dg_pool_clear(dg_graph_current_pool(graph)), DG_ERROR_ARGUMENT);
}
END_TEST

START_TEST(checking_names_the_node_at_fault) {
    reopen_fixture(0, true);
    dg_param *p = add_param("p", DG_SHAPE(1), FLOATS(0));
    try_read(dg_tanh(dg_log(VECTOR(1, -1))));
    ASSERT_ERROR(DG_ERROR_NUMERIC, "log [2]", "NaN");
    try_read(dg_tanh(VECTOR(NAN)));
    ASSERT_ERROR(DG_ERROR_NUMERIC, "tanh", "given a NaN");
    dg_backward(dg_tanh(dg_sqrt(dg_parameter(graph, p))), gradients());
    ASSERT_ERROR(DG_ERROR_NUMERIC, "sqrt", "gradient");
    ASSERT_GRADIENT(p, 0);
}
END_TEST

const char *add_tests(TCase *tests) {
    use_fixture(tests);
    tcase_add_loop_test(tests, a_view_across_pools_survives_a_refill, 0, 2);
    tcase_add_test(tests, a_clear_computes_only_what_others_need);
    tcase_add_test(tests, a_batch_writes_each_result_into_its_own_pool);
    tcase_add_test(tests, consumers_that_come_and_go_leave_nothing_in_the_producer);
    tcase_add_test(tests, gradients_cross_live_pools_but_not_cleared_ones);
    tcase_add_test(tests, a_view_of_a_detached_view_has_no_gradient);
    tcase_add_test(tests, two_losses_on_one_encoder_add_their_gradients);
    tcase_add_test(tests, a_changed_parameter_is_an_error_not_a_number);
    tcase_add_test(tests, state_carried_past_an_update_holds_the_old_weights);
    tcase_add_test(tests, one_failed_dependant_does_not_stop_the_others);
    tcase_add_test(tests, nodes_built_with_gradients_off_are_constants);
    tcase_add_test(tests, inputs_and_indices_are_copied);
    tcase_add_loop_test(tests, borrowed_buffers_are_only_read, 0, 3);
    if (fixture_is_on_cpu()) tcase_add_test(tests, checking_notices_a_changed_borrowed_buffer);
    tcase_add_test(tests, checking_names_the_node_at_fault);
    return "graph/lifetimes";
}
