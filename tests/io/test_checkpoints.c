/* Saving a trainer with its model, and going on from the file. */
#include <stdlib.h>

#include "tests/support/fixture.h"
#include "tests/support/params.h"
#include "tests/support/scratch.h"

typedef struct {
    dg_model *model;
    dg_graph *graph;
    dg_param *table, *weight;
    dg_gradients *gradients;
    dg_trainer *trainer;
    dg_average *average;
} learner;

/* 19 rows leave padding in a packed weight. Positive values suit every optimiser. */
static learner learner_new(dg_context *home, uint64_t seed, const dg_trainer_options *options) {
    learner it = {.model = dg_model_new(home, "learner", seed, NULL), .graph = dg_graph_new(home, NULL)};
    it.table = dg_model_add_table(it.model, "words", DG_SHAPE(5, 3), DG_UNIFORM(0.1F, 1));
    it.weight = dg_model_add(it.model, "output/w", DG_SHAPE(19, 3), DG_UNIFORM(0.1F, 1));
    it.gradients = dg_gradients_new(it.model, NULL);
    it.trainer = dg_trainer_new(it.model, options, NULL);
    it.average = dg_average_new(it.model, 0.7F, NULL);
    ck_assert(it.graph && it.gradients && it.trainer && it.average);
    return it;
}

static void learner_free(learner *it) {
    dg_average_free(it->average);
    dg_trainer_free(it->trainer);
    dg_gradients_free(it->gradients);
    dg_graph_free(it->graph);
    dg_model_free(it->model);
}

static void learn(learner *it, int steps) {
    for (int i = 0; i < steps; i++) {
        int32_t word = (int32_t)(dg_trainer_steps(it->trainer) % 4);
        dg_expr scores =
            dg_affine(dg_parameter(it->graph, it->weight), dg_lookup(it->graph, it->table, word), DG_NONE);
        ASSERT_OK(dg_trainer_step(it->trainer, dg_cross_entropy(scores, word), it->gradients, NULL));
        ASSERT_OK(dg_average_add(it->average, NULL));
        dg_graph_clear(it->graph);
    }
}

static void expect_alike(learner *a, learner *b, float tolerance) {
    ck_assert_uint_eq(dg_trainer_steps(a->trainer), dg_trainer_steps(b->trainer));
    for (int swaps = 0; swaps < 2; swaps++) {
        ASSERT_SAME(weights_in(a->model), weights_in(b->model), tolerance);
        ASSERT_OK(dg_average_swap(a->average, NULL));
        ASSERT_OK(dg_average_swap(b->average, NULL));
    }
}

static void resume_in(dg_context *home, dg_optimiser optimiser, float tolerance) {
    const dg_trainer_options *options = DG_TRAINER_OPTIONS(.optimiser = optimiser, .warmup = 8);
    learner first = learner_new(context, 1, options), second = learner_new(home, 2, options);
    learn(&first, 5);
    learn(&second, 2);
    ASSERT_OK(dg_checkpoint_save(first.trainer, first.average, "saved", NULL, 0, NULL));
    ASSERT_OK(dg_checkpoint_load(second.trainer, second.average, "saved", NULL));
    learn(&first, 5);
    learn(&second, 5);
    expect_alike(&first, &second, tolerance);
    learner_free(&first);
    learner_free(&second);
}

START_TEST(every_optimiser_goes_on_to_the_same_bits) {
    resume_in(context, (dg_optimiser)_i, 0);
}
END_TEST

START_TEST(it_goes_on_under_kernels_with_another_layout) {
    dg_context *other = dg_context_new(DG_CONTEXT_OPTIONS(.isa = "reference"), NULL);
    resume_in(other, DG_AMSGRAD, 1e-5F);
    dg_context_free(other);
}
END_TEST

START_TEST(a_checkpoint_is_also_a_model) {
    learner it = learner_new(context, 1, NULL), other = learner_new(context, 2, NULL);
    learn(&it, 2);
    ASSERT_OK(dg_checkpoint_save(it.trainer, it.average, "saved", &(dg_metadata){"position", "7"}, 1, NULL));
    ASSERT_OK(dg_model_load(other.model, "saved", NULL));
    ASSERT_SAME(weights_in(other.model), weights_in(it.model), 0);
    dg_model_file *file = dg_model_file_open("saved", NULL);
    ck_assert_str_eq(dg_model_file_metadata(file, "position"), "7");
    ASSERT_OK(dg_model_file_import(file, model, NULL, NULL, NULL));
    ASSERT_SAME(weights_in(model), weights_in(it.model), 0);
    dg_model_file_free(file);
    learner_free(&it);
    learner_free(&other);
}
END_TEST

static void expect_refusal(const dg_trainer_options *options, const char *path, const char *message) {
    learner it = learner_new(context, 2, options), twin = learner_new(context, 2, options);
    dg_error error = {0};
    dg_checkpoint_load(it.trainer, it.average, path, &error);
    ASSERT_FAILED(error, DG_ERROR_FORMAT, message);
    learn(&it, 1);
    learn(&twin, 1);
    expect_alike(&it, &twin, 0);
    learner_free(&it);
    learner_free(&twin);
}

START_TEST(a_file_that_does_not_fit_changes_nothing) {
    const dg_trainer_options *partial = DG_TRAINER_OPTIONS(.collection = "output");
    learner it = learner_new(context, 1, NULL), part = learner_new(context, 1, partial);
    learn(&it, 3);
    ASSERT_OK(dg_checkpoint_save(it.trainer, it.average, "whole", NULL, 0, NULL));
    ASSERT_OK(dg_checkpoint_save(it.trainer, NULL, "plain", NULL, 0, NULL));
    ASSERT_OK(dg_checkpoint_save(part.trainer, part.average, "part", NULL, 0, NULL));
    ASSERT_OK(dg_model_save(it.model, "weights", NULL, 0, NULL));
    size_t length;
    char *bytes = read_file("whole", &length);
    bytes[length - 1] ^= 1;
    write_bytes("flipped", bytes, length);
    free(bytes);

    expect_refusal(NULL, "weights", "weights is not a checkpoint");
    expect_refusal(NULL, "plain", "plain holds no average");
    expect_refusal(NULL, "flipped", "checksum");
    expect_refusal(NULL, "part", "lacks the tensor \"dyngraph.state.0/words\"");
    expect_refusal(partial, "whole", "has state for \"words\"");
    expect_refusal(DG_TRAINER_OPTIONS(.optimiser = DG_ADAMW), "whole", "of adam, and the trainer uses adamw");
    learner_free(&it);
    learner_free(&part);
}
END_TEST

START_TEST(what_could_not_be_loaded_is_not_saved) {
    learner it = learner_new(context, 1, NULL);
    learn(&it, 1);
    dg_error error = {0};
    ASSERT_OK(dg_average_swap(it.average, NULL));
    dg_checkpoint_save(it.trainer, it.average, "never", NULL, 0, &error);
    ASSERT_FAILED(error, DG_ERROR_ARGUMENT, "swap it back");
    dg_model_add(it.model, "dyngraph.mine", DG_SHAPE(1), DG_ZEROS);
    dg_checkpoint_save(it.trainer, NULL, "never", NULL, 0, &error);
    ASSERT_FAILED(error, DG_ERROR_ARGUMENT, "reserved name");
    learner_free(&it);
}
END_TEST

const char *add_tests(TCase *tests) {
    use_scratch_folder(tests);
    use_fixture(tests);
    tcase_add_loop_test(tests, every_optimiser_goes_on_to_the_same_bits, DG_SGD, DG_EG + 1);
    tcase_add_test(tests, it_goes_on_under_kernels_with_another_layout);
    tcase_add_test(tests, a_checkpoint_is_also_a_model);
    tcase_add_test(tests, a_file_that_does_not_fit_changes_nothing);
    tcase_add_test(tests, what_could_not_be_loaded_is_not_saved);
    return "checkpoints";
}
