/* dyngraph train */
#include "dyngraph/cli/command.h"
#include "dyngraph/cli/progress.h"
#include "dyngraph/models/word_vectors.h"

static const flag flags[] = {
    {"train", FLAG_TEXT, ONE_OR_TWO_FILES, NULL, 0, 0, "the examples; - for standard input"},
    {"dev", FLAG_TEXT, ONE_OR_TWO_FILES, NULL, 0, 0, "held-out examples, whose loss is shown after epochs"},
    {"out", FLAG_TEXT, "MODEL", NULL, 0, 0, "the model file, replaced only when training has succeeded"},
    {"embeddings", FLAG_TEXT, "FILE", NULL, 0, 0,
     "start the word table from word2vec, GloVe or fastText text"},
    {"freeze-embeddings", FLAG_SWITCH, NULL, NULL, 0, 0, "and do not train that table"},
    {0},
};

static int readers_of_standard_input(const workspace *work, const arguments *line) {
    const settings *options = &work->options;
    const char *paths[] = {setting_text(options, "train"), arguments_second(line, "train"),
                           setting_text(options, "dev"), arguments_second(line, "dev"),
                           setting_text(options, "embeddings")};
    int count = 0;
    for (size_t i = 0; i < sizeof paths / sizeof *paths; i++) count += paths[i] && strcmp(paths[i], "-") == 0;
    return count;
}

static dg_status read_flags(workspace *work, const arguments *line, dg_error *error) {
    const task *kind = task_find(line->operands[0]);
    if (!kind)
        return dg_error_set(error, DG_ERROR_ARGUMENT, "unknown task \"%s\"; `dyngraph --help` lists them",
                            line->operands[0]);
    network_init(&work->net, kind);
    settings *config = &work->net.plan.config;
    dg_status status = arguments_apply(line, &work->options, config, kind->name, error);
    if (status != DG_OK) return status;
    if (!setting_given(&work->options, "train"))
        return dg_error_set(error, DG_ERROR_ARGUMENT, "--train FILE is required");
    if (!setting_given(&work->options, "out"))
        return dg_error_set(error, DG_ERROR_ARGUMENT, "--out MODEL is required");
    if (setting_given(config, "epochs") && setting_given(config, "seconds"))
        return dg_error_set(error, DG_ERROR_ARGUMENT, "give --epochs or --seconds, not both");
    if (setting_on(&work->options, "freeze-embeddings") && !setting_given(&work->options, "embeddings"))
        return dg_error_set(error, DG_ERROR_ARGUMENT, "--freeze-embeddings needs --embeddings FILE");
    if (readers_of_standard_input(work, line) > 1)
        return dg_error_set(error, DG_ERROR_ARGUMENT, "only one of the files can be standard input");
    status = check_distinct_output(line, "out", error);
    return status == DG_OK ? dg_model_check_writable(setting_text(&work->options, "out"), error) : status;
}

static dg_status read_examples(workspace *work, const arguments *line, const char *flag_name,
                               corpus *examples, dg_error *error) {
    const char *path = setting_text(&work->options, flag_name);
    if (!path) return DG_OK;
    return network_read_corpus(&work->net, path, arguments_second(line, flag_name),
                               strcmp(flag_name, "train") == 0, examples, error);
}

static dg_status load_embeddings(workspace *work, word_vectors *vectors, dg_error *error) {
    size_t found = 0;
    dg_status status = word_vectors_load(vectors, &work->net, setting_on(&work->options, "freeze-embeddings"),
                                         &found, error);
    if (status == DG_OK)
        (void)fprintf(stderr, "embeddings: %zu of %d words have a vector\n", found,
                      vocabulary_size(&work->net.plan.vocabularies[0]));
    return status;
}

static dg_status train_and_save(workspace *work, const corpus *examples, const corpus *dev, dg_error *error) {
    network *net = &work->net;
    settings *config = &net->plan.config;
    /* The saved settings should not name a number of epochs that was never run. */
    if (setting_given(config, "seconds")) settings_suggest(config, "epochs", 0);
    (void)fprintf(stderr, "%s: %zu examples, %zu weights, batches of %d, %s kernels\n", net->task->name,
                  examples->count, network_weight_count(net), (int)setting_integer(config, "batch-size"),
                  dg_context_backend(work->context));
    progress display = progress_begin();
    training_job job = {examples, dev->count ? dev : NULL, work->graph, progress_show, &display};
    dg_status status = network_train(net, &job, error);
    progress_erase(&display);
    return status == DG_OK ? network_save(net, setting_text(&work->options, "out"), error) : status;
}

static dg_status run_train(const arguments *line, dg_error *error) {
    workspace work = {0};
    corpus examples = {0}, dev = {0};
    word_vectors vectors = {0};
    dg_status status = workspace_open(&work, &train_verb, line, error);
    if (status == DG_OK) status = read_flags(&work, line, error);
    const char *vectors_path = setting_text(&work.options, "embeddings");
    if (status == DG_OK && vectors_path)
        status = word_vectors_open(&vectors, vectors_path, &work.net.plan.config, error);
    if (status == DG_OK) status = read_examples(&work, line, "train", &examples, error);
    if (status == DG_OK) status = read_examples(&work, line, "dev", &dev, error);
    if (status == DG_OK)
        status = network_build(&work.net, work.context,
                               (uint64_t)setting_integer(&work.net.plan.config, "seed"), error);
    if (status == DG_OK && vectors_path) status = load_embeddings(&work, &vectors, error);
    word_vectors_close(&vectors);
    if (status == DG_OK) status = workspace_configure(&work, line, error);
    if (status == DG_OK) status = train_and_save(&work, &examples, &dev, error);
    if (status == DG_OK) status = workspace_report(&work, error);
    corpus_free(&examples);
    corpus_free(&dev);
    workspace_close(&work);
    return status;
}

const verb train_verb = {
    .name = "train",
    .usage = "TASK --train FILE [--dev FILE] --out MODEL [--epochs N | --seconds N] [FLAGS]",
    .summary = "Trains a model.",
    .least_operands = 1,
    .most_operands = 1,
    .flags = flags,
    .task_flags = TRAIN_FLAGS,
    .run = run_train,
};
