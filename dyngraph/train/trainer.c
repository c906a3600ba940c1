/* A trainer's settings and state. */
#include "dyngraph/train/trainer.h"

#include <math.h>

static const struct {
    dg_rule rule;
    int slots;
} optimisers[] = {
    [DG_SGD] = {DG_RULE_SGD, 0}, [DG_MOMENTUM] = {DG_RULE_MOMENTUM, 1}, [DG_ADAM] = {DG_RULE_ADAM, 2}};

static bool is_fraction(float x) {
    return x >= 0 && x < 1;
}

static const char *fault_in(const dg_trainer_options *options) {
    if ((size_t)options->optimiser >= sizeof optimisers / sizeof *optimisers)
        return "the optimiser is unknown";
    if (!(options->learning_rate >= 0 && isfinite(options->learning_rate)))
        return "learning_rate must be finite and not negative";
    if (!is_fraction(options->beta1) || !is_fraction(options->beta2))
        return "beta1 and beta2 must be in [0, 1)";
    if (!(options->epsilon > 0 && isnormal(options->epsilon))) return "epsilon must be positive";
    if (!(options->clip_norm >= 0)) return "clip_norm must not be negative";
    return is_fraction(options->weight_decay) ? NULL : "weight_decay must be in [0, 1)";
}

dg_trainer *dg_trainer_new(dg_model *model, const dg_trainer_options *options, dg_error *error) {
    dg_trainer_options settings = *DG_TRAINER_OPTIONS();
    dg_copy_sized(&settings, options);
    const char *fault = model ? fault_in(&settings) : "it needs a model";
    if (fault) {
        dg_error_set(error, DG_ERROR_ARGUMENT, "trainer: %s", fault);
        return NULL;
    }
    dg_arena_pool *records = NULL;
    dg_trainer *trainer =
        dg_context_new_object(model->queue.context, "trainer/records", sizeof *trainer, &records, error);
    if (!trainer) return NULL;
    *trainer = (dg_trainer){.model = dg_model_retain(model),
                            .records = records,
                            .options = settings,
                            .count = model->count,
                            .slots = optimisers[settings.optimiser].slots,
                            .slot_floats = model->block_floats};
    if (dg_queue_open(&trainer->queue, model->queue.context, error) == DG_OK)
        trainer->state =
            dg_model_new_block(model, &trainer->queue, "trainer", trainer->slots, &trainer->values, error);
    if (trainer->state) return trainer;
    dg_trainer_free(trainer);
    return NULL;
}

void dg_trainer_free(dg_trainer *trainer) {
    if (!trainer) return;
    dg_model *model = trainer->model;
    if (trainer->values) {
        dg_queue_barrier(&trainer->queue);
        dg_arena_pool_free(trainer->values);
    }
    dg_queue_close(&trainer->queue);
    dg_arena_pool_free(trainer->records);
    dg_model_release(model);
}

void dg_trainer_set_learning_rate(dg_trainer *trainer, float rate) {
    trainer->options.learning_rate = rate;
}

dg_step dg_trainer_next_step(const dg_trainer *trainer) {
    const dg_trainer_options *options = &trainer->options;
    double rate = options->learning_rate, t = (double)trainer->steps + 1;
    if (options->optimiser == DG_ADAM)
        rate *= sqrt(1 - pow(options->beta2, t)) / (1 - pow(options->beta1, t));
    return (dg_step){.rule = optimisers[options->optimiser].rule,
                     .rate = (float)rate,
                     .beta1 = options->beta1,
                     .beta2 = options->beta2,
                     .epsilon = options->epsilon,
                     .gradient_scale = 1,
                     .keep = 1 - options->weight_decay};
}
