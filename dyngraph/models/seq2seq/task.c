/* The task's flags, and the rule that fits their defaults to the corpus. */
#include <math.h>

#include "dyngraph/models/search_flags.h"
#include "dyngraph/models/seq2seq/queue.h"

static const flag train_flags[] = {
    {"source-chars", FLAG_SWITCH, NULL, NULL, 0, 0, "make each character of a source a token"},
    {"target-chars", FLAG_SWITCH, NULL, NULL, 0, 0, "make each character of a target a token"},
    {"hidden", FLAG_INTEGER, "N", NULL, 2, 8192,
     "width of the decoder and the encoder; even (default: by corpus)"},
    {"layers", FLAG_INTEGER, "N", "1", 1, MAX_ENCODER_LAYERS, "layers of the encoder"},
    {"embedding", FLAG_INTEGER, "N", NULL, 1, 8192, "width of the embeddings (default: by vocabulary)"},
    {"dropout", FLAG_NUMBER, "P", NULL, 0, 0.9, "share of activations dropped (default: by corpus)"},
    {"min-count", FLAG_INTEGER, "N", NULL, 1, 1e9,
     "rarer tokens become <unk> (default: 2 past 1,000 types, else 1)"},
    {"max-vocabulary", FLAG_INTEGER, "N", "30000", 3, 1e6, "most entries on each side"},
    {"length-ratio", FLAG_NUMBER, "R", NULL, 0, 1e4,
     "longest answer for each source token (default: by corpus)"},
    {0},
};

static const flag decode_flags[] = {SEARCH_FLAGS, {0}};

static const struct {
    size_t fewer_pairs_than;
    double hidden, batch_size, epochs;
} sizes[] = {
    {10000, 128, 16, 30},
    {50000, 192, 32, 12},
    {SIZE_MAX, 192, 64, 8},
};

/* A pair's first few target tokens say little about the ratio, and the search allows as many besides. */
static double longest_ratio(const corpus *examples) {
    double ratio = 1;
    for (size_t i = 0; i < examples->count; i++) {
        const seq2seq_example *pair = examples->items[i].data;
        double excess = (double)pair->lengths[TARGET_SIDE] + 1 - LENGTH_SLACK;
        ratio = fmax(ratio, excess / (double)pair->lengths[SOURCE_SIDE]);
    }
    return ceil(1.5 * ratio);
}

static void choose_defaults(blueprint *plan, const corpus *examples) {
    settings *config = &plan->config;
    size_t row = 0;
    while (examples->count >= sizes[row].fewer_pairs_than) row++;
    settings_suggest(config, "hidden", sizes[row].hidden);
    settings_suggest(config, "batch-size", sizes[row].batch_size);
    settings_suggest(config, "epochs", sizes[row].epochs);
    settings_suggest(config, "length-ratio", longest_ratio(examples));

    double hidden = setting_number(config, "hidden");
    double words = vocabulary_size(&plan->vocabularies[SOURCE_SIDE]) +
                   2.0 * vocabulary_size(&plan->vocabularies[TARGET_SIDE]);
    double weights_per_token = hidden * (14 * hidden + words) / (double)corpus_predictions(examples);
    settings_suggest(config, "dropout", weights_per_token < 1 ? 0 : weights_per_token < 4 ? 0.15 : 0.3);
}

const task seq2seq_task = {
    .name = "seq2seq",
    .summary = "attention encoder-decoder, on source<TAB>target lines or two aligned files",
    .train_flags = train_flags,
    .decode_flags = decode_flags,
    .vocabulary_names = {"source", "target"},
    .takes_aligned_files = true,
    .read_corpus = seq2seq_read_corpus,
    .choose_defaults = choose_defaults,
    .network_size = sizeof(seq2seq_network),
    .build = seq2seq_build,
    .loss = seq2seq_loss,
    .decode = seq2seq_decode,
    .evaluate = seq2seq_evaluate,
};
