/* Transient pools, eviction and recomputation. */
#include "tests/support/fixture.h"

#include <stdlib.h>

static dg_pool *use(const char *name, bool transient) {
    dg_pool *pool = dg_graph_pool(graph, name);
    dg_pool_set_transient(pool, transient);
    dg_use(graph, pool);
    return pool;
}

START_TEST(an_overwritten_value_is_recomputed) {
    use("work", true);
    dg_expr a = VECTOR(1, 2), b = dg_add(a, a), c = _i ? dg_scale_shift(b, 2, 0) : dg_multiply(b, b);
    ASSERT_OK(dg_profile_start(graph, 0));
    ASSERT_VALUE(dg_slice(c, 0, 0, 1), 4);
    ASSERT_VALUE(b, 2, 4);
    ck_assert_uint_eq(forward_calls("add"), 2);
}
END_TEST

START_TEST(values_that_were_read_or_are_awaited_stay) {
    use("work", true);
    dg_expr read = dg_relu(VECTOR(1, 2)), awaited = dg_exp(VECTOR(0, 0)), later = dg_add(awaited, read);
    ASSERT_OK(dg_profile_start(graph, 0));
    ASSERT_VALUE(read, 1, 2);
    ASSERT_VALUE(dg_subtract(read, awaited), 0, 1);
    ASSERT_VALUE(later, 2, 3);
    ASSERT_VALUE(read, 1, 2);
    ck_assert_uint_eq(forward_calls("relu") + forward_calls("exp"), 2);
}
END_TEST

START_TEST(a_deep_network_holds_three_layers_at_most) {
    enum { WIDTH = 32, BATCH = 128, LAYER_BYTES = WIDTH * BATCH * sizeof(float) };
    dg_linear layer = dg_linear_add(model, "layer", WIDTH, WIDTH, true);
    dg_pool *pool = use("layers", true);
    dg_expr x = dg_constant(graph, DG_BATCH_SHAPE(BATCH, WIDTH), 1);
    for (int i = 0; i < (getenv("DYNGRAPH_TEST_QUICK") || !fixture_is_on_cpu() ? 20 : 1000); i++)
        x = dg_add(dg_reshape(dg_tanh(dg_linear_apply(&layer, x)), DG_SHAPE(WIDTH)), x);
    size_t records = stats_of(pool).live_bytes;
    ASSERT_OK(try_read(x));
    ck_assert_uint_le(stats_of(pool).peak_bytes - records, 3 * LAYER_BYTES);
}
END_TEST

START_TEST(a_recurrence_does_not_hold_its_past) {
    dg_param *u = dg_model_add(model, "u", DG_SHAPE(256, 64), DG_GLOROT);
    dg_graph_set_gradients(graph, false);
    dg_pool *pool = use("steps", true);
    dg_expr gates = dg_constant(graph, DG_SHAPE(256), 1);
    dg_lstm_state state = DG_LSTM_START;
    for (int t = 0; t < 50; t++) state = dg_lstm_affine_cell(dg_parameter(graph, u), state, gates, 1);
    size_t records = stats_of(pool).live_bytes;
    ASSERT_OK(try_read(state.h));
    ck_assert_uint_le(stats_of(pool).peak_bytes - records, (256 + 2 * 128) * sizeof(float));
}
END_TEST

START_TEST(eviction_spares_what_cannot_be_recomputed) {
    dg_pool *before = use("before", false);
    dg_expr x = VECTOR(1, 2);
    dg_pool *pool = use("pool", false);
    dg_expr orphan = dg_relu(x), input = VECTOR(10, 20), sum = dg_add(orphan, input),
            part = dg_slice(sum, 0, 1, 2);
    ASSERT_VALUE(part, 22);
    ASSERT_OK(try_read(dg_constant(graph, DG_SHAPE(1000), 0)));
    ASSERT_OK(dg_pool_clear(before));
    size_t live = stats_of(pool).live_bytes;
    ASSERT_OK(dg_pool_evict(pool));
    ck_assert_uint_lt(stats_of(pool).live_bytes, live);
    ASSERT_VALUE(dg_relu(VECTOR(7, 7)), 7, 7);
    ASSERT_VALUE(part, 22);
}
END_TEST

START_TEST(a_dropped_value_fails_once_its_arguments_are_gone) {
    dg_param *p = add_param("p", DG_SHAPE(1), FLOATS(1));
    dg_pool *source = use("source", false);
    dg_expr x = VECTOR(3);
    dg_pool *middle = use("middle", false);
    dg_expr needed = dg_relu(dg_relu(x)), unneeded = dg_tanh(x), stale = dg_relu(dg_parameter(graph, p));
    ASSERT_OK(dg_forward(EXPRS(needed, unneeded, stale)));
    ASSERT_OK(dg_pool_evict(middle));
    use("last", false);
    dg_expr pending = dg_add(needed, needed);
    ASSERT_OK(dg_pool_clear(source));
    ASSERT_VALUE(pending, 6);
    try_read(unneeded);
    ASSERT_ERROR(DG_ERROR_STALE, "tanh", "\"source\"");
    dg_param_write(p, 0, FLOATS(2), 1, NULL);
    try_read(stale);
    ASSERT_ERROR(DG_ERROR_VERSION, "computed again");
}
END_TEST

enum { HIDDEN = 64, SEGMENT = 20, U_COUNT = 4 * HIDDEN * HIDDEN, TABLE_COUNT = 7 * 8 };

typedef struct {
    float u[U_COUNT], table[TABLE_COUNT];
    size_t value_bytes;
} training_run;

static void train_over_segments(const dg_lstm *lstm, dg_param *table, int segments, bool evicts,
                                training_run *run) {
    dg_graph_clear(graph);
    dg_gradients_zero(gradients());
    dg_graph_set_seed(graph, 3);
    dg_context_reset_peaks(context);
    dg_pool *checkpoints = dg_graph_pool(graph, "checkpoints"), *pool = use("segments", false);
    dg_lstm_state state = DG_LSTM_START;
    dg_expr loss = dg_constant(graph, DG_SCALAR, 0);
    for (int segment = 0; segment < segments; segment++) {
        for (int t = 0; t < SEGMENT; t++) {
            state = dg_lstm_step(lstm, state, dg_dropout(dg_lookup(graph, table, (segment + t) % 7), 0.3F));
            loss = dg_add(loss, dg_cross_entropy(state.h, t));
        }
        state = (dg_lstm_state){dg_keep(state.h, checkpoints), dg_keep(state.c, checkpoints)};
        loss = dg_keep(loss, checkpoints);
        if (evicts) ASSERT_OK(dg_pool_evict(pool));
    }
    size_t records = stats_of(pool).live_bytes + stats_of(checkpoints).live_bytes;
    ASSERT_OK(dg_backward(loss, gradients()));
    run->value_bytes = stats_of(pool).peak_bytes + stats_of(checkpoints).peak_bytes - records;
    dg_gradients_read(gradients(), lstm->u, run->u, U_COUNT, NULL);
    dg_gradients_read(gradients(), table, run->table, TABLE_COUNT, NULL);
}

START_TEST(evicted_segments_give_the_same_gradients_in_less_memory) {
    dg_lstm lstm = dg_lstm_add(model, "lstm", 8, HIDDEN);
    dg_param *table = dg_model_add_table(model, "table", DG_SHAPE(7, 8), DG_GLOROT);
    static training_run whole, evicted;
    /* Of 101, four are recomputed at a time. */
    int segments = fixture_is_on_cpu() && !getenv("DYNGRAPH_TEST_QUICK") ? (_i ? 101 : 25) : 3;
    train_over_segments(&lstm, table, segments, false, &whole);
    train_over_segments(&lstm, table, segments, true, &evicted);
    ASSERT_CLOSE(evicted.u, whole.u, U_COUNT, 1e-4F);
    ASSERT_CLOSE(evicted.table, whole.table, TABLE_COUNT, 1e-4F);
    ck_assert_uint_lt(evicted.value_bytes, (segments > 100 ? 5 : 2) * whole.value_bytes / (size_t)segments);
}
END_TEST

START_TEST(a_later_eviction_drops_what_was_recomputed_or_computed_late) {
    dg_pool *pool = use("pool", false);
    dg_expr early = dg_relu(dg_constant(graph, DG_SHAPE(1000), 1)), late = dg_tanh(early);
    ASSERT_OK(try_read(early));
    for (int i = 0; i < 3; i++) ASSERT_OK(dg_pool_evict(pool));
    size_t evicted = stats_of(pool).live_bytes;
    ASSERT_OK(try_read(late));
    ck_assert_uint_ge(stats_of(pool).live_bytes, evicted + 8000);
    ASSERT_OK(dg_pool_evict(pool));
    ck_assert_uint_eq(stats_of(pool).live_bytes, evicted);
}
END_TEST

START_TEST(variables_get_gradients_from_a_seed) {
    dg_expr input = VECTOR(1, 2), x = dg_variable(graph, DG_SHAPE(2), FLOATS(1, 2)),
            unused = dg_variable(graph, DG_SHAPE(2), FLOATS(3, 4)), y = dg_multiply(x, x);
    float gradient[2];
    ck_assert_int_eq(dg_read_gradient(x, gradient, 2), DG_ERROR_ARGUMENT);
    ASSERT_ERROR(DG_ERROR_ARGUMENT, "no backward pass");
    ASSERT_OK(dg_backward_from(unused, FLOATS(1, 1), 2, NULL));
    ASSERT_OK(dg_backward_from(y, FLOATS(10, 100), 2, NULL));
    ASSERT_OK(dg_read_gradient(x, gradient, 2));
    ASSERT_CLOSE(gradient, FLOATS(20, 400), 2, 0);
    ASSERT_OK(dg_read_gradient(unused, gradient, 2));
    ASSERT_CLOSE(gradient, FLOATS(0, 0), 2, 0);
    dg_read_gradient(input, gradient, 2);
    ASSERT_ERROR(DG_ERROR_ARGUMENT, "dg_variable");
    dg_backward_from(y, FLOATS(1), 1, NULL);
    ASSERT_ERROR(DG_ERROR_SHAPE, "1 values", "[2]");
}
END_TEST

const char *add_tests(TCase *tests) {
    use_fixture(tests);
    tcase_add_loop_test(tests, an_overwritten_value_is_recomputed, 0, 2);
    tcase_add_test(tests, values_that_were_read_or_are_awaited_stay);
    tcase_add_test(tests, a_deep_network_holds_three_layers_at_most);
    tcase_add_test(tests, a_recurrence_does_not_hold_its_past);
    tcase_add_test(tests, eviction_spares_what_cannot_be_recomputed);
    tcase_add_test(tests, a_dropped_value_fails_once_its_arguments_are_gone);
    tcase_add_loop_test(tests, evicted_segments_give_the_same_gradients_in_less_memory, 0, 2);
    tcase_add_test(tests, a_later_eviction_drops_what_was_recomputed_or_computed_late);
    tcase_add_test(tests, variables_get_gradients_from_a_seed);
    return "exec/reuse";
}
