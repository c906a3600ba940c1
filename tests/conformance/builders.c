/* Recorded runs of DyNet's recurrent and tree builders. */
#include "tests/conformance/fields.h"

static const struct {
    const char *name;
    bool is_tree;
    int kind;
} builders[] = {
    {"SimpleRNNBuilder", false, DG_RNN_SIMPLE},
    {"GRUBuilder", false, DG_RNN_GRU},
    {"VanillaLSTMBuilder", false, DG_RNN_LSTM},
    {"CompactVanillaLSTMBuilder", false, DG_RNN_LSTM},
    {"CoupledLSTMBuilder", false, DG_RNN_COUPLED_LSTM},
    {"NaryTreeLSTMBuilder", true, DG_TREE_NARY},
    {"UnidirectionalTreeLSTMBuilder", true, DG_TREE_UNIDIRECTIONAL},
    {"BidirectionalTreeLSTMBuilder", true, DG_TREE_BIDIRECTIONAL},
};

typedef struct {
    trial *t;
    const json_t *record, *config;
    int layers;
    int64_t in, hidden;
    size_t count;
    dg_expr *inputs, *outputs, *initial;
} builder_case;

/* Our parameters come in the recording's order, with a table's entries one after another. Sets their values,
 * or checks their gradients. */
static void each_parameter(const builder_case *run, bool gradients) {
    trial *t = run->t;
    const json_t *list = list_field(t, run->record, "params");
    size_t next = 0;
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *entry = json_array_get(list, i);
        recorded tensor = parameter_tensor(t, entry, json_object_get(entry, gradients ? "grad" : "value"));
        size_t parts = json_is_true(json_object_get(entry, "lookup")) ? (size_t)tensor.shape.dims[0] : 1;
        tensor.count /= parts;
        for (size_t part = 0; part < parts && trial_ok(t); part++, tensor.data += tensor.count) {
            dg_param *param = dg_model_at(t->model, next++);
            float *got = trial_alloc(t, tensor.count, sizeof *got);
            dg_error error;
            if (!param || dg_shape_count(dg_param_shape(param)) != (int64_t)tensor.count)
                trial_fail(t, "recorded parameter %zu has no match in the layer", i);
            else if (!gradients)
                trial_check(t, dg_param_write(param, 0, tensor.data, tensor.count, &error), &error);
            else if (trial_check(t, dg_gradients_read(trial_gradients(t), param, got, tensor.count, &error),
                                 &error))
                trial_compare(t, dg_param_name(param), got, tensor, VALUE_TOLERANCE);
        }
    }
    if (next != dg_model_count(t->model)) trial_fail(t, "the layer has more parameters than were recorded");
}

static bool fill_layer(const builder_case *run) {
    const dg_error *error = dg_model_error(run->t->model);
    if (trial_check(run->t, error->status, error)) each_parameter(run, false);
    return trial_ok(run->t);
}

static dg_expr *variables(trial *t, const json_t *list) {
    dg_expr *all = trial_alloc(t, json_array_size(list), sizeof *all);
    for (size_t i = 0; i < json_array_size(list); i++) {
        recorded tensor = trial_tensor(t, json_array_get(list, i));
        all[i] = dg_variable(t->graph, tensor.shape, tensor.data);
    }
    return all;
}

/* DyNet lists every layer's c, if there is one, and then every layer's h. */
static dg_expr *state_part(dg_rnn_state *state, size_t index, size_t count, int layers) {
    dg_lstm_state *layer = &state->layers[index % (size_t)layers];
    return index + (size_t)layers < count ? &layer->c : &layer->h;
}

/* Below `limit`, and not below `least`. */
static json_int_t earlier(trial *t, const json_t *index, json_int_t least, size_t limit) {
    json_int_t value = json_integer_value(index);
    if (json_is_integer(index) && value >= least && value < (json_int_t)limit) return value;
    trial_fail(t, "step %zu continues one that is not before it", limit);
    return least;
}

static void run_sequence(builder_case *run, dg_rnn_kind kind) {
    trial *t = run->t;
    dg_rnn_options *options = DG_RNN_OPTIONS(.kind = kind, .layers = run->layers);
    if (json_is_true(json_object_get(run->config, "ln_lstm"))) options->kind = DG_RNN_NORMALISED_LSTM;
    if (json_object_get(run->config, "forget_bias"))
        options->forget_bias = (float)number_field(t, run->config, "forget_bias");
    dg_rnn rnn = dg_rnn_add(t->model, "rnn", run->in, run->hidden, options);
    if (!fill_layer(run)) return;
    size_t parts = (size_t)run->layers * (kind >= DG_RNN_LSTM ? 2 : 1);
    size_t given = json_array_size(json_object_get(run->record, "initial_state"));
    if (given && given != parts) trial_fail(t, "the initial state has %zu parts, not %zu", given, parts);
    dg_rnn_state *states = trial_alloc(t, run->count + 1, sizeof *states);
    for (size_t i = 0; i < given; i++) *state_part(states, i, parts, run->layers) = run->initial[i];
    for (size_t i = 0; i < run->count; i++) {
        json_int_t before = earlier(t, json_array_get(json_object_get(run->record, "prev"), i), -1, i);
        states[i + 1] = dg_rnn_step(&rnn, &states[before + 1], run->inputs[i]);
        run->outputs[i] = states[i + 1].output;
    }
    for (size_t i = 0; i < parts; i++)
        trial_expect_value(t, "the final state", *state_part(&states[run->count], i, parts, run->layers),
                           json_array_get(json_object_get(run->record, "final_state"), i));
}

static void run_tree(builder_case *run, dg_tree_kind kind) {
    trial *t = run->t;
    int arity = kind == DG_TREE_NARY ? (int)number_field(t, run->config, "N") : 1;
    const dg_tree_lstm *tree =
        dg_tree_lstm_add(t->model, "tree", run->in, run->hidden,
                         DG_TREE_OPTIONS(.kind = kind, .layers = run->layers, .arity = arity));
    if (!fill_layer(run)) return;
    dg_tree_state *states = trial_alloc(t, run->count, sizeof *states);
    for (size_t i = 0; i < run->count; i++) {
        const json_t *list = json_array_get(list_field(t, run->record, "children"), i);
        dg_tree_state *children = trial_alloc(t, json_array_size(list), sizeof *children);
        for (size_t j = 0; j < json_array_size(list); j++)
            children[j] = states[earlier(t, json_array_get(list, j), 0, i)];
        states[i] = dg_tree_lstm_node(tree, run->inputs[i], children, json_array_size(list));
        run->outputs[i] = states[i].output;
    }
}

static void expect_input_gradients(const builder_case *run, const char *key, const dg_expr *inputs,
                                   size_t count) {
    for (size_t i = 0; i < count; i++) {
        recorded want = trial_tensor(run->t, json_array_get(json_object_get(run->record, key), i));
        float *got = trial_alloc(run->t, want.count, sizeof *got);
        if (trial_check(run->t, dg_read_gradient(inputs[i], got, want.count), NULL))
            trial_compare(run->t, key, got, want, VALUE_TOLERANCE);
    }
}

static void expect_results(const builder_case *run) {
    trial *t = run->t;
    dg_expr *losses = trial_alloc(t, run->count, sizeof *losses);
    for (size_t i = 0; i < run->count; i++)
        losses[i] = trial_weighted_sum(t, run->outputs[i],
                                       json_array_get(json_object_get(run->record, "output_grads"), i));
    dg_expr loss = dg_sum(losses, run->count);
    float got = 0, want = (float)number_field(t, run->record, "loss");
    if (!trial_check(t, dg_backward(loss, trial_gradients(t)), NULL) ||
        !trial_check(t, dg_read(loss, &got, 1), NULL))
        return;
    for (size_t i = 0; i < run->count; i++)
        trial_expect_value(t, "an output", run->outputs[i],
                           json_array_get(json_object_get(run->record, "outputs"), i));
    trial_compare(t, "the loss", &got, (recorded){DG_SHAPE(1), 1, &want}, VALUE_TOLERANCE);
    each_parameter(run, true);
    expect_input_gradients(run, "input_grads", run->inputs, run->count);
    expect_input_gradients(run, "initial_state_grads", run->initial,
                           json_array_size(json_object_get(run->record, "initial_state")));
}

void run_builder_case(trial *t, const json_t *record) {
    const json_t *config = json_object_get(record, "config"), *inputs = list_field(t, record, "inputs");
    builder_case run = {.t = t,
                        .record = record,
                        .config = config,
                        .layers = (int)number_field(t, config, "layers"),
                        .in = (int64_t)number_field(t, config, "input_dim"),
                        .hidden = (int64_t)number_field(t, config, "hidden_dim"),
                        .count = json_array_size(inputs),
                        .inputs = variables(t, inputs),
                        .outputs = trial_alloc(t, json_array_size(inputs), sizeof(dg_expr)),
                        .initial = variables(t, json_object_get(record, "initial_state"))};
    for (size_t i = 0; i < sizeof builders / sizeof *builders; i++) {
        if (!field_is(record, "builder", builders[i].name)) continue;
        if (builders[i].is_tree)
            run_tree(&run, (dg_tree_kind)builders[i].kind);
        else
            run_sequence(&run, (dg_rnn_kind)builders[i].kind);
        if (trial_ok(t)) expect_results(&run);
        return;
    }
    trial_fail(t, "the builder is unknown");
}
