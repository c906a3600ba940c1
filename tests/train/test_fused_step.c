/* dg_trainer_step against dg_backward and dg_trainer_update, on twin models. */
#include "tests/support/params.h"

#include <math.h>

enum { WORDS = 7, SIZE = 5, HIDDEN = 19, STEPS = 4 };

typedef struct {
    dg_model *weights;
    dg_param *words, *tied_words, *unused;
    dg_linear up, shared, mixed, down, tied;
    dg_gradients *gradients;
    dg_trainer *trainer;
} twin;

static twin new_twin(const dg_trainer_options *options) {
    dg_model *weights = dg_model_new(context, "twin", 5, NULL);
    twin net = {.weights = weights};
    net.words = dg_model_add_table(weights, "words", DG_SHAPE(WORDS, SIZE), DG_GLOROT);
    net.tied_words = dg_model_add_table(weights, "tied-words", DG_SHAPE(WORDS, SIZE), DG_GLOROT);
    net.unused = dg_model_add(weights, "unused", DG_SHAPE(2, 2), DG_GLOROT);
    net.up = dg_linear_add(weights, "up", SIZE, HIDDEN, true);
    net.shared = dg_linear_add(weights, "shared", HIDDEN, HIDDEN, true);
    net.mixed = dg_linear_add(weights, "mixed", HIDDEN, HIDDEN, false);
    net.down = dg_linear_add(weights, "down", HIDDEN, SIZE, true);
    net.tied = dg_linear_add_tied(weights, "tied", net.tied_words, true);
    net.gradients = dg_gradients_new(weights, NULL);
    net.trainer = dg_trainer_new(weights, options, NULL);
    ck_assert(net.gradients && net.trainer);
    return net;
}

static void free_twin(twin *net) {
    dg_trainer_free(net->trainer);
    dg_gradients_free(net->gradients);
    dg_model_free(net->weights);
}

/* One weight is used twice, one also outside a product, a bias is also an input, and a table also a weight.
 */
static dg_expr loss_of(const twin *net, int32_t word, float scale) {
    dg_graph_clear(graph);
    const int32_t words[] = {word, (word + 3) % WORDS, word};
    dg_expr x = dg_add(dg_lookup_batch(graph, net->words, words, 3), dg_lookup(graph, net->tied_words, word));
    dg_expr h = dg_tanh(dg_linear_apply(&net->up, dg_scale_shift(x, scale, 0)));
    h = dg_linear_apply(&net->shared, dg_tanh(dg_linear_apply(&net->shared, h)));
    h = dg_add(dg_linear_apply(&net->mixed, h), dg_sum_axis(dg_tanh(dg_parameter(graph, net->mixed.w)), 0));
    h = dg_add(h, dg_linear_apply(&net->up, dg_parameter(graph, net->down.b)));
    return dg_cross_entropy_batch(dg_linear_apply(&net->tied, dg_linear_apply(&net->down, dg_tanh(h))), words,
                                  3);
}

static void step_both(twin *fused, twin *plain, int32_t word) {
    float value = 0;
    ASSERT_OK(dg_trainer_step(fused->trainer, loss_of(fused, word, 1), fused->gradients, &value));
    dg_expr loss = loss_of(plain, word, 1);
    ASSERT_OK(dg_backward(loss, plain->gradients));
    ck_assert_float_eq_tol(value, numbers_of(dg_sum_batch(loss)).at[0], 1e-3);
    ASSERT_OK(dg_trainer_update(plain->trainer, plain->gradients, NULL));
    ASSERT_SAME(weights_in(fused->weights), weights_in(plain->weights), 2e-5F);
}

/* No clipping; a bound that is never reached; one that always is. */
static const float clip_norms[] = {0, 1e6F, 0.1F};

START_TEST(the_fused_step_matches_for_every_optimiser_and_clipping) {
    for (int k = 0; k < 3; k++) {
        const dg_trainer_options *options =
            DG_TRAINER_OPTIONS(.optimiser = (dg_optimiser)_i, .learning_rate = 0.02F, .epsilon = 1e-3F,
                               .clip_norm = clip_norms[k], .weight_decay = k == 1 ? 0.05F : 0,
                               .sparse = k != 2);
        twin fused = new_twin(options), plain = new_twin(options);
        float before = weights_of(fused.shared.w).at[0];
        for (int32_t word = 0; word < STEPS; word++) step_both(&fused, &plain, word);
        ck_assert_float_ne(weights_of(fused.shared.w).at[0], before);
        free_twin(&fused);
        free_twin(&plain);
    }
}
END_TEST

START_TEST(gradients_from_an_earlier_pass_join_the_step) {
    const dg_trainer_options *options = DG_TRAINER_OPTIONS(.optimiser = DG_MOMENTUM);
    twin fused = new_twin(options), plain = new_twin(options);
    ASSERT_OK(dg_backward(loss_of(&fused, 6, 1), fused.gradients));
    ASSERT_OK(dg_backward(loss_of(&plain, 6, 1), plain.gradients));
    for (int32_t word = 0; word < 2; word++) step_both(&fused, &plain, word);
    free_twin(&fused);
    free_twin(&plain);
}
END_TEST

START_TEST(a_gradient_that_is_not_finite_leaves_no_trace) {
    const dg_trainer_options *options = DG_TRAINER_OPTIONS(.epsilon = 1e-3F, .clip_norm = clip_norms[_i]);
    twin fused = new_twin(options), plain = new_twin(options);
    step_both(&fused, &plain, 0);
    ck_assert_int_eq(dg_trainer_step(fused.trainer, loss_of(&fused, 1, NAN), fused.gradients, NULL),
                     DG_ERROR_NUMERIC);
    ASSERT_ERROR(DG_ERROR_NUMERIC, "not finite");
    step_both(&fused, &plain, 2);
    free_twin(&fused);
    free_twin(&plain);
}
END_TEST

START_TEST(finite_factors_whose_product_overflows_are_refused) {
    dg_param *w = add_param("w", DG_SHAPE(1, 1), FLOATS(0));
    dg_trainer *trainer = dg_trainer_new(model, NULL, NULL);
    dg_expr loss = dg_scale_shift(dg_affine(dg_parameter(graph, w), VECTOR(1e30F), DG_NONE), 1e30F, 0);
    dg_trainer_step(trainer, loss, gradients(), NULL);
    ASSERT_ERROR(DG_ERROR_NUMERIC, "\"w\"");
    ASSERT_PARAM(w, 0);
    dg_trainer_free(trainer);
}
END_TEST

const char *add_tests(TCase *tests) {
    use_fixture(tests);
    tcase_add_loop_test(tests, the_fused_step_matches_for_every_optimiser_and_clipping, 0, DG_EG);
    tcase_add_test(tests, gradients_from_an_earlier_pass_join_the_step);
    tcase_add_loop_test(tests, a_gradient_that_is_not_finite_leaves_no_trace, 0, 3);
    tcase_add_test(tests, finite_factors_whose_product_overflows_are_refused);
    return "fused step";
}
