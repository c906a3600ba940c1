/* Recorded runs of DyNet's trainers. A step's loss is linear in the weights, so it has the recorded gradient.
 */
#include "tests/conformance/fields.h"

#include <string.h>

#define TRAINER_TOLERANCE 1e-5

static const struct {
    const char *name;
    dg_optimiser optimiser;
} trainers[] = {
    {"SimpleSGDTrainer", DG_SGD},
    {"CyclicalSGDTrainer", DG_CYCLICAL_SGD},
    {"MomentumSGDTrainer", DG_MOMENTUM},
    {"AdagradTrainer", DG_ADAGRAD},
    {"AdadeltaTrainer", DG_ADADELTA},
    {"RMSPropTrainer", DG_RMSPROP},
    {"AdamTrainer", DG_ADAM},
    {"AmsgradTrainer", DG_AMSGRAD},
    {"EGTrainer", DG_EG},
};

static void set_hyperparameter(trial *t, dg_trainer_options *options, const char *name, double value) {
    const struct {
        const char *name;
        float *setting;
    } settings[] = {{"learning_rate", &options->learning_rate},
                    {"learning_rate_max", &options->learning_rate},
                    {"learning_rate_min", &options->least_rate},
                    {"gamma", &options->gamma},
                    {"mom", &options->beta1},
                    {"beta_1", &options->beta1},
                    {"beta_2", &options->beta2},
                    {"rho", &options->beta2},
                    {"eps", &options->epsilon}};
    for (size_t i = 0; i < sizeof settings / sizeof *settings; i++) {
        if (strcmp(name, settings[i].name) != 0) continue;
        *settings[i].setting = (float)value;
        return;
    }
    if (strcmp(name, "step_size") == 0)
        options->period = (uint64_t)value;
    else
        trial_fail(t, "the hyperparameter %s is unknown", name);
}

/* Where DyNet's defaults were recorded, ours stand in for them. */
static dg_trainer *new_trainer(trial *t, const json_t *record, dg_optimiser optimiser) {
    dg_trainer_options *options = DG_TRAINER_OPTIONS(.optimiser = optimiser);
    options->sparse = json_is_true(json_object_get(record, "sparse_updates"));
    options->weight_decay = (float)number_field(t, record, "weight_decay");
    if (json_is_true(json_object_get(record, "clipping_enabled")))
        options->clip_norm = (float)number_field(t, record, "clip_threshold");
    json_t *hyper =
               json_is_true(json_object_get(record, "defaults")) ? NULL : json_object_get(record, "hyper"),
           *value;
    const char *name;
    json_object_foreach(hyper, name, value) set_hyperparameter(t, options, name, json_number_value(value));
    dg_error error;
    dg_trainer *trainer = dg_trainer_new(t->model, options, &error);
    if (!trainer) trial_check(t, error.status, &error);
    return trainer;
}

static void add_parameters(trial *t, const json_t *list) {
    for (size_t i = 0; i < json_array_size(list) && trial_ok(t); i++) {
        const json_t *entry = json_array_get(list, i);
        recorded value = parameter_tensor(t, entry, json_object_get(entry, "value"));
        dg_param *param =
            (json_is_true(json_object_get(entry, "lookup")) ? dg_model_add_table : dg_model_add)(
                t->model, json_string_value(json_object_get(entry, "name")), value.shape, DG_ZEROS);
        dg_error error = *dg_model_error(t->model);
        trial_check(t, param ? dg_param_write(param, 0, value.data, value.count, &error) : error.status,
                    &error);
    }
}

static dg_expr table_loss(trial *t, dg_param *table, dg_expr gradient, const json_t *touched) {
    dg_expr loss = dg_constant(t->graph, DG_SCALAR, 0);
    for (size_t i = 0; i < json_array_size(touched); i++) {
        int32_t entry = (int32_t)json_integer_value(json_array_get(touched, i));
        loss = dg_add(loss, dg_dot(dg_lookup(t->graph, table, entry), dg_pick(gradient, 0, entry)));
    }
    return loss;
}

/* Through a product for each column, so that the step can come straight from its factors. */
static dg_expr matrix_loss(trial *t, dg_expr weight, dg_expr gradient) {
    int64_t columns = dg_expr_shape(weight).dims[1];
    float *identity = trial_alloc(t, (size_t)(columns * columns), sizeof *identity);
    for (int64_t i = 0; i < columns; i++) identity[i * columns + i] = 1;
    dg_expr transposed = dg_affine(weight, dg_input(t->graph, DG_SHAPE(columns, columns), identity), DG_NONE);
    return dg_dot(transposed, dg_transpose(gradient, NULL));
}

static dg_expr step_loss(trial *t, const json_t *list, const json_t *step) {
    dg_expr *terms = trial_alloc(t, json_array_size(list), sizeof *terms);
    for (size_t i = 0; i < json_array_size(list); i++) {
        dg_param *param = dg_model_at(t->model, i);
        recorded values =
            parameter_tensor(t, json_array_get(list, i), json_array_get(json_object_get(step, "grads"), i));
        dg_expr gradient = dg_input(t->graph, values.shape, values.data),
                whole = dg_parameter(t->graph, param);
        if (dg_param_is_table(param))
            terms[i] = table_loss(t, param, gradient, json_object_get(step, "touched"));
        else
            terms[i] =
                dg_param_shape(param).rank == 2 ? matrix_loss(t, whole, gradient) : dg_dot(whole, gradient);
    }
    return dg_sum(terms, json_array_size(list));
}

static void run_step(trial *t, dg_trainer *trainer, const json_t *list, const json_t *step) {
    float rate = dg_trainer_rate(trainer), recorded_rate = (float)number_field(t, step, "learning_rate");
    trial_compare(t, "the learning rate", &rate, (recorded){DG_SHAPE(1), 1, &recorded_rate},
                  TRAINER_TOLERANCE);
    dg_expr loss = step_loss(t, list, step);
    dg_error error;
    if (dg_trainer_steps(trainer) % 2)
        trial_check(t, dg_trainer_step(trainer, loss, trial_gradients(t), NULL), NULL);
    else if (trial_check(t, dg_backward(loss, trial_gradients(t)), NULL))
        trial_check(t, dg_trainer_update(trainer, trial_gradients(t), &error), &error);
    dg_graph_clear(t->graph);
    for (size_t i = 0; i < json_array_size(list); i++) {
        const dg_param *param = dg_model_at(t->model, i);
        recorded want =
            parameter_tensor(t, json_array_get(list, i), json_array_get(json_object_get(step, "values"), i));
        float *got = trial_alloc(t, want.count, sizeof *got);
        if (trial_check(t, dg_param_read(param, 0, got, want.count, &error), &error))
            trial_compare(t, dg_param_name(param), got, want, TRAINER_TOLERANCE);
    }
}

void run_trainer_case(trial *t, const json_t *record) {
    const json_t *list = list_field(t, record, "params"), *steps = list_field(t, record, "steps");
    add_parameters(t, list);
    for (size_t i = 0; i < sizeof trainers / sizeof *trainers; i++) {
        if (!field_is(record, "trainer", trainers[i].name)) continue;
        dg_trainer *trainer = new_trainer(t, record, trainers[i].optimiser);
        for (size_t k = 0; k < json_array_size(steps) && trial_ok(t); k++)
            run_step(t, trainer, list, json_array_get(steps, k));
        dg_trainer_free(trainer);
        return;
    }
    trial_fail(t, "the trainer is unknown");
}
