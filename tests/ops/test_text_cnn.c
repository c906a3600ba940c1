/* A text CNN, with filters of several widths in one and in two dimensions, holds no more memory as it goes
 * on. */
#include "tests/support/fixture.h"
#include "tests/support/resident.h"

#include <stdlib.h>

enum { WORDS = 20, EMBEDDING = 6, FILTERS = 3, NARROWEST = 3, WIDTHS = 3, LONGEST = 9, SENTENCES = 2 };

static dg_param *embeddings, *output, *along_text[WIDTHS], *over_image[WIDTHS];

static void add_network(void) {
    embeddings = dg_model_add_table(model, "embeddings", DG_SHAPE(WORDS, EMBEDDING), DG_GLOROT);
    output = dg_model_add(model, "output", DG_SHAPE(2, (int64_t)2 * WIDTHS * FILTERS), DG_GLOROT);
    for (int64_t i = 0; i < WIDTHS; i++) {
        char names[2][16] = {"text-0", "image-0"};
        names[0][5] = names[1][6] = (char)('0' + i);
        along_text[i] =
            dg_model_add(model, names[0], DG_SHAPE(FILTERS, (NARROWEST + i) * EMBEDDING), DG_GLOROT);
        over_image[i] = dg_model_add(model, names[1], DG_SHAPE(FILTERS, NARROWEST + i, 2, 1), DG_GLOROT);
    }
}

/* The class is whether the sentence's words are odd. Some sentences are shorter than every filter. */
static dg_expr minibatch_loss(int64_t length, uint64_t *seed) {
    int32_t words[SENTENCES * LONGEST], labels[SENTENCES];
    for (int64_t i = 0; i < SENTENCES; i++) {
        labels[i] = (int32_t)random_below(seed, 2);
        for (int64_t t = 0; t < length; t++)
            words[i * length + t] = 2 * (int32_t)random_below(seed, WORDS / 2) + labels[i];
    }
    dg_expr text = dg_reshape(dg_lookup_batch(graph, embeddings, words, SENTENCES * length),
                              DG_BATCH_SHAPE(SENTENCES, length, EMBEDDING));
    dg_expr image = dg_reshape(text, DG_SHAPE(length, EMBEDDING, 1)), features[2 * WIDTHS];
    for (int64_t i = 0; i < WIDTHS; i++) {
        features[2 * i] = dg_max_axis(
            dg_conv1d(text, dg_parameter(graph, along_text[i]), DG_NONE, 1, NARROWEST + i - 2), 0);
        dg_expr maps = dg_conv2d(image, dg_parameter(graph, over_image[i]), DG_NONE, 1, 1, true);
        features[2 * i + 1] =
            dg_reshape(dg_max_pool2d(maps, length, EMBEDDING, 1, 1, false), DG_SHAPE(FILTERS));
    }
    dg_expr merged = dg_relu(dg_concat(features, (size_t)2 * WIDTHS, 0));
    return dg_mean_batch(
        dg_cross_entropy_batch(dg_affine(dg_parameter(graph, output), merged, DG_NONE), labels, SENTENCES));
}

/* Without a trainer, forward only. Gives the mean loss. */
static double run_minibatches(dg_trainer *trainer, int count, uint64_t *seed) {
    dg_graph_set_gradients(graph, trainer != NULL);
    double total = 0;
    for (int i = 0; i < count; i++) {
        float value = 0;
        dg_expr loss = minibatch_loss(1 + i % LONGEST, seed);
        if ((trainer ? dg_trainer_step(trainer, loss, gradients(), &value) : dg_read(loss, &value, 1)) !=
            DG_OK)
            ck_abort_msg("%s", dg_graph_error(graph)->message);
        dg_graph_clear(graph);
        total += value;
    }
    return total / count;
}

static dg_memory_stats memory(void) {
    dg_memory_stats stats = DG_MEMORY_STATS;
    dg_context_get_stats(context, &stats);
    return stats;
}

START_TEST(memory_is_flat_after_warming_up) {
    enum { WARM_UP = 5 * LONGEST, RESIDENT_SLACK = 256 << 10 };
    bool brief = getenv("DYNGRAPH_TEST_QUICK") || !fixture_is_on_cpu();
    add_network();
    dg_trainer *trainer = dg_trainer_new(model, DG_TRAINER_OPTIONS(.learning_rate = 0.02F), NULL);
    ck_assert_ptr_nonnull(trainer);
    uint64_t seed = 1;
    double losses[2];
    for (int training = 0; training < 2; training++) {
        run_minibatches(training ? trainer : NULL, WARM_UP, &seed);
        dg_memory_stats warm = memory();
        size_t resident = resident_bytes();
        losses[training] = run_minibatches(training ? trainer : NULL, brief ? WARM_UP : 10000, &seed);
        ck_assert_uint_eq(memory().reserved_bytes, warm.reserved_bytes);
        ck_assert_uint_eq(memory().system_allocations, warm.system_allocations);
        if (!brief) ck_assert_uint_le(resident_bytes(), resident + RESIDENT_SLACK);
    }
    ck_assert_double_lt(losses[1], losses[0] / 4);
    dg_trainer_free(trainer);
}
END_TEST

const char *add_tests(TCase *tests) {
    use_fixture(tests);
    tcase_add_test(tests, memory_is_flat_after_warming_up);
    return "ops/text_cnn";
}
