/* Minibatches shared among threads, against one graph. */
#include "tests/support/params.h"

#include <stdatomic.h>
#include <stdlib.h>

enum { WORDS = 30, WIDTH = 8, HIDDEN = 12, EXAMPLES = 21, RARE_EXAMPLE = 7, NO_EXAMPLE = 1000 };

typedef struct {
    dg_context *context;
    dg_model *model;
    dg_param *words, *rare, *gain;
    dg_lstm lstm;
    dg_linear output;
    dg_gradients *gradients;
    dg_trainer *trainer;
    dg_team *team;
    float dropout;
    size_t broken, lengths[EXAMPLES];
    atomic_int built[EXAMPLES];
    dg_error error;
} learner;

static void open_learner(learner *net, int threads, float clip) {
    *net = (learner){.broken = NO_EXAMPLE};
    net->context = dg_context_new(
        DG_CONTEXT_OPTIONS(.threads = threads, .device = fixture_is_on_cpu() ? "cpu" : "cuda"), NULL);
    net->model = dg_model_new(net->context, "weights", 5, NULL);
    net->words = dg_model_add_table(net->model, "words", DG_SHAPE(WORDS, WIDTH), DG_GLOROT);
    net->rare = dg_model_add(net->model, "rare", DG_SHAPE(HIDDEN, HIDDEN), DG_GLOROT);
    net->gain = dg_model_add(net->model, "gain", DG_SHAPE(HIDDEN), DG_CONSTANT(1));
    net->lstm = dg_lstm_add(net->model, "lstm", WIDTH, HIDDEN);
    net->output = dg_linear_add(net->model, "output", HIDDEN, WORDS, true);
    net->gradients = dg_gradients_new(net->model, NULL);
    net->trainer =
        dg_trainer_new(net->model, DG_TRAINER_OPTIONS(.optimiser = DG_MOMENTUM, .clip_norm = clip), NULL);
    net->team = dg_team_new(net->model, NULL);
    ck_assert(net->team && net->trainer && net->gradients);
    for (size_t i = 0; i < EXAMPLES; i++) net->lengths[i] = 1 + i * 5 % 9;
}

static void close_learner(learner *net) {
    dg_context_free(net->context);
    dg_model_free(net->model);
    dg_team_free(net->team);
    dg_trainer_free(net->trainer);
    dg_gradients_free(net->gradients);
}

/* One example alone uses a weight, and another gives a minibatch of losses. */
static dg_expr sentence_loss(void *closure, dg_graph *own, size_t example) {
    learner *net = closure;
    net->built[example]++;
    dg_lstm_state state = DG_LSTM_START;
    dg_expr loss = dg_constant(own, DG_BATCH_SHAPE(example == 3 ? 2 : 1, 1), 0.25F);
    for (size_t t = 0; t < net->lengths[example]; t++) {
        int32_t word = example == net->broken ? WORDS : (int32_t)((example * 7 + t * 3) % WORDS);
        state = dg_lstm_step(&net->lstm, state, dg_dropout(dg_lookup(own, net->words, word), net->dropout));
        dg_expr h = dg_multiply(state.h, dg_parameter(own, net->gain));
        if (example == RARE_EXAMPLE) h = dg_affine(dg_parameter(own, net->rare), h, DG_NONE);
        loss = dg_add(loss, dg_cross_entropy(dg_linear_apply(&net->output, h), (word + 1) % WORDS));
    }
    return loss;
}

#define BATCH(net, ...)                                                                                      \
    DG_MINIBATCH(.count = EXAMPLES, .lengths = (net).lengths, .loss = sentence_loss, .closure = &(net),      \
                 .scale = 0.5F, __VA_ARGS__)

static float step_by_hand(learner *net) {
    dg_graph *own = dg_graph_new(net->context, NULL);
    dg_expr losses[EXAMPLES];
    for (size_t i = 0; i < EXAMPLES; i++) losses[i] = dg_sum_batch(sentence_loss(net, own, i));
    float loss = 0;
    ck_assert_int_eq(dg_trainer_step(net->trainer, dg_scale_shift(dg_sum(losses, EXAMPLES), 0.5F, 0),
                                     net->gradients, &loss),
                     DG_OK);
    dg_graph_free(own);
    return loss;
}

START_TEST(a_team_trains_as_one_graph_does) {
    learner one, many;
    float clip = _i % 2 ? 1 : 0;
    open_learner(&one, 1, clip);
    open_learner(&many, _i, clip);
    for (int round = 0; round < 4; round++) {
        float wanted = step_by_hand(&one), forward = 0, loss = 0;
        ck_assert_int_eq(dg_team_forward(many.team, BATCH(many), &forward, NULL), DG_OK);
        if (round % 2) {
            ck_assert_int_eq(dg_team_step(many.team, many.trainer, BATCH(many), many.gradients, &loss, NULL),
                             DG_OK);
        } else {
            ck_assert_int_eq(
                dg_team_backward(many.team, BATCH(many, .lengths = NULL), many.gradients, &loss, NULL),
                DG_OK);
            ck_assert_int_eq(dg_trainer_update(many.trainer, many.gradients, NULL), DG_OK);
        }
        ck_assert_float_eq_tol(loss, wanted, 1e-3);
        ck_assert_float_eq_tol(forward, wanted, 1e-3);
        ASSERT_SAME(weights_in(many.model), weights_in(one.model), 1e-5F);
    }
    for (size_t i = 0; i < EXAMPLES; i++) ck_assert_int_eq(many.built[i], 8);
    close_learner(&one);
    close_learner(&many);
}
END_TEST

static numbers trained_with_dropout(int threads) {
    learner net;
    open_learner(&net, threads, 0);
    net.dropout = 0.5F;
    float first = 0, second = 0;
    ck_assert_int_eq(dg_team_backward(net.team, BATCH(net), net.gradients, &first, NULL), DG_OK);
    ck_assert_int_eq(dg_team_step(net.team, net.trainer, BATCH(net), net.gradients, &second, NULL), DG_OK);
    ck_assert_msg(first != second, "the masks were drawn twice");
    numbers weights = weights_in(net.model);
    close_learner(&net);
    return weights;
}

START_TEST(dropout_does_not_depend_on_the_threads_and_runs_repeat_exactly) {
    numbers three = trained_with_dropout(3);
    ASSERT_SAME(trained_with_dropout(1), three, 1e-5F);
    for (int i = 0; i < 5; i++) {
        numbers again = trained_with_dropout(3);
        ck_assert_mem_eq(again.at, three.at, three.count * sizeof(float));
    }
}
END_TEST

START_TEST(a_failed_example_changes_nothing) {
    learner net, clean;
    open_learner(&net, 3, 0);
    open_learner(&clean, 3, 0);
    for (net.broken = 0; net.broken < EXAMPLES; net.broken += 4) {
        ck_assert(dg_team_backward(net.team, BATCH(net), net.gradients, NULL, &net.error) != DG_OK);
        ASSERT_FAILED(net.error, DG_ERROR_ARGUMENT, "lookup: index 30");
        ck_assert(dg_team_step(net.team, net.trainer, BATCH(net), net.gradients, NULL, NULL) != DG_OK);
    }
    ck_assert_int_eq(dg_team_step(net.team, net.trainer, BATCH(net), net.gradients, NULL, NULL), DG_OK);
    ck_assert_int_eq(dg_team_step(clean.team, clean.trainer, BATCH(clean), clean.gradients, NULL, NULL),
                     DG_OK);
    ASSERT_SAME(weights_in(net.model), weights_in(clean.model), 0);
    close_learner(&net);
    close_learner(&clean);
}
END_TEST

static dg_expr vector_loss(void *closure, dg_graph *own, size_t example) {
    return example ? DG_NONE : dg_parameter(own, ((learner *)closure)->gain);
}

START_TEST(bad_requests_are_named_and_an_empty_minibatch_is_zero) {
    learner net;
    open_learner(&net, 2, 0);
    float loss = 1;
    ck_assert_int_eq(dg_team_backward(net.team, BATCH(net, .count = 0), net.gradients, &loss, NULL), DG_OK);
    ck_assert_float_eq(loss, 0);
    dg_team_forward(net.team, BATCH(net, .loss = vector_loss), NULL, &net.error);
    ASSERT_FAILED(net.error, DG_ERROR_SHAPE, "one value an example");
    dg_team_forward(net.team, NULL, NULL, &net.error);
    ASSERT_FAILED(net.error, DG_ERROR_ARGUMENT, "`loss`");
    dg_team_backward(net.team, BATCH(net), gradients(), NULL, &net.error);
    ASSERT_FAILED(net.error, DG_ERROR_ARGUMENT, "team's model");
    dg_team_step(net.team, NULL, BATCH(net), net.gradients, NULL, &net.error);
    ASSERT_FAILED(net.error, DG_ERROR_ARGUMENT, "trainer");
    ck_assert_ptr_null(dg_team_graph(net.team, 2));
    close_learner(&net);
}
END_TEST

const char *add_tests(TCase *tests) {
    use_fixture(tests);
    tcase_add_loop_test(tests, a_team_trains_as_one_graph_does, 1, 7);
    tcase_add_test(tests, dropout_does_not_depend_on_the_threads_and_runs_repeat_exactly);
    tcase_add_test(tests, a_failed_example_changes_nothing);
    tcase_add_test(tests, bad_requests_are_named_and_an_empty_minibatch_is_zero);
    return "team";
}
