#include "tests/support/params.h"

#include <math.h>

enum { IN = 3, WORDS = 7 };
enum { PLAIN, TIED, CLASSES, ONE_CLASS, LONE_WORDS, PATHS, FORMS };

/* Among them are a lone word, a path that begins another, shared paths and a step that is no choice. */
static const int32_t classes[WORDS] = {5, -1, 5, 9, -1, 5, 0};
static const char *const paths[WORDS] = {"x10", "x0", "x1", "x10", "x1100", "x1101", "x0"};

static const dg_softmax_layer *add_layer(int form) {
    dg_softmax_options *options = DG_SOFTMAX_OPTIONS(.paths = form == PATHS ? paths : NULL);
    const int32_t same[WORDS] = {0}, distinct[WORDS] = {6, 5, 4, 3, 2, 1, 0};
    if (form == TIED) options->tied = dg_model_add_table(model, "words", DG_SHAPE(WORDS, IN), DG_GLOROT);
    options->classes =
        (const int32_t *[FORMS]){[CLASSES] = classes, [ONE_CLASS] = same, [LONE_WORDS] = distinct}[form];
    const dg_softmax_layer *layer = dg_softmax_layer_add(model, "output", IN, WORDS, options);
    randomise_model();
    return layer;
}

START_TEST(losses_agree_with_a_distribution_that_sums_to_one) {
    const dg_softmax_layer *layer = add_layer(_i);
    dg_expr x = random_input(graph, DG_BATCH_SHAPE(WORDS, IN), 1);
    dg_expr all = dg_softmax_layer_log_probabilities(layer, x);
    ASSERT_VALUE(dg_sum_elements(dg_exp(all)), 1, 1, 1, 1, 1, 1, 1);
    const int32_t words[WORDS] = {3, 1, 4, 0, 5, 2, 6};
    dg_expr losses = dg_softmax_layer_loss_batch(layer, x, words, WORDS);
    ASSERT_SAME(numbers_of(losses), numbers_of(dg_negate(dg_pick_batch(all, 0, words, WORDS))), 1e-5F);
    for (int32_t word = 0; word < WORDS; word++)
        ASSERT_VALUE(dg_softmax_layer_loss(layer, dg_select_batch(x, INDICES(0)), word),
                     -numbers_of(all).at[word]);
}
END_TEST

START_TEST(with_zero_weights_each_choice_is_even) {
    dg_model_set_initialising(model, false);
    const dg_softmax_layer *factored =
        dg_softmax_layer_add(model, "a", IN, WORDS, DG_SOFTMAX_OPTIONS(.classes = classes, .bias = false));
    ck_assert_uint_eq(dg_model_count(model), 3);
    const dg_softmax_layer *tree =
        dg_softmax_layer_add(model, "b", IN, WORDS, DG_SOFTMAX_OPTIONS(.paths = paths));
    dg_expr x = VECTOR(1, 2, 3);
    ASSERT_VALUE(dg_scale_shift(dg_exp(dg_softmax_layer_log_probabilities(factored, x)), 24, 0), 2, 3, 2, 6,
                 3, 2, 6);
    ASSERT_VALUE(dg_scale_shift(dg_exp(dg_softmax_layer_log_probabilities(tree, x)), 12, 0), 1, 3, 2, 1, 1, 1,
                 3);
}
END_TEST

START_TEST(samples_follow_the_distribution_and_the_seed) {
    enum { SAMPLES = 1000, REPEATED = 20 };
    const dg_softmax_layer *layer = add_layer(_i);
    dg_expr x = VECTOR(0.5F, -1, 0.25F);
    numbers wanted = numbers_of(dg_exp(dg_softmax_layer_log_probabilities(layer, x)));
    float shares[WORDS] = {0};
    int32_t drawn[SAMPLES], again = 0;
    dg_graph_set_seed(graph, 3);
    for (int i = 0; i < SAMPLES; i++) {
        if (dg_softmax_layer_sample(layer, x, &drawn[i]) != DG_OK) ck_abort();
        shares[drawn[i]] += 1.0F / SAMPLES;
    }
    ASSERT_CLOSE(shares, wanted.at, WORDS, 0.04F);
    dg_graph_set_seed(graph, 3);
    for (int i = 0; i < REPEATED; i++)
        ck_assert(dg_softmax_layer_sample(layer, x, &again) == DG_OK && again == drawn[i]);
}
END_TEST

START_TEST(bad_words_and_scores_are_refused) {
    const dg_softmax_layer *layer = add_layer(_i);
    dg_softmax_layer_loss(layer, VECTOR(1, 2, 3), WORDS);
    ASSERT_ERROR(DG_ERROR_ARGUMENT, "word 7");
    int32_t word = 0;
    ck_assert_int_eq(dg_softmax_layer_sample(layer, VECTOR(1, NAN, 3), &word), DG_ERROR_NUMERIC);
    ck_assert_int_ne(dg_softmax_layer_sample(layer, random_input(graph, DG_BATCH_SHAPE(2, IN), 1), &word),
                     DG_OK);
    ck_assert_ptr_null(dg_softmax_layer_add(model, "both", IN, WORDS,
                                            DG_SOFTMAX_OPTIONS(.classes = classes, .paths = paths)));
    ASSERT_FAILED(*dg_model_error(model), DG_ERROR_ARGUMENT, "only one");
}
END_TEST

START_TEST(a_single_word_is_certain) {
    const dg_softmax_layer *layer =
        dg_softmax_layer_add(model, "one", 1, 1, DG_SOFTMAX_OPTIONS(.paths = paths));
    ASSERT_VALUE(dg_softmax_layer_loss(layer, VECTOR(2), 0), 0);
}
END_TEST

const char *add_tests(TCase *tests) {
    use_fixture(tests);
    tcase_add_loop_test(tests, losses_agree_with_a_distribution_that_sums_to_one, 0, FORMS);
    tcase_add_test(tests, with_zero_weights_each_choice_is_even);
    tcase_add_loop_test(tests, samples_follow_the_distribution_and_the_seed, 0, FORMS);
    tcase_add_loop_test(tests, bad_words_and_scores_are_refused, 0, FORMS);
    tcase_add_test(tests, a_single_word_is_certain);
    return "softmax layers";
}
