/* One op, forward and backward. It is built three times in one graph. Two copies read slices of one long
 * parameter, so that they run as one batch; the first of them has its inputs reversed, and is there to show
 * up any mixing of rows. The third has a parameter for each example of each input, as a model would. */
#include "tests/conformance/dynet_ops.h"

#include <string.h>

enum { DECOY, SLICED, OWN, COPY_COUNT, OPTIONAL_INPUTS = 4 };

typedef struct {
    recorded value;
    size_t offset;      /* In each half of the long parameter. */
    size_t first_param; /* Its own, in the model. */
    bool is_table;
} op_input;

typedef struct {
    trial *t;
    op_input *inputs;
    size_t count, total;
    dg_param *joined;
} op_case;

/* Transposes [rows, columns]. */
static float *transposed(trial *t, const float *values, size_t rows, size_t columns) {
    float *result = trial_alloc(t, rows * columns, sizeof *result);
    for (size_t i = 0; i < rows * columns; i++) result[i % columns * rows + i / columns] = values[i];
    return result;
}

static dg_param *add_param(trial *t, dg_shape shape, const float *values, bool table) {
    char name[32];
    (void)snprintf(name, sizeof name, "p%zu", dg_model_count(t->model));
    dg_param *param = (table ? dg_model_add_table : dg_model_add)(t->model, name, shape, DG_ZEROS);
    dg_error error;
    if (trial_check(t, dg_model_error(t->model)->status, dg_model_error(t->model)))
        trial_check(t, dg_param_write(param, 0, values, (size_t)dg_shape_count(shape), &error), &error);
    return param;
}

static size_t entries_of(const op_input *input) {
    return (size_t)input->value.shape.dims[input->value.shape.rank - 1];
}

static void add_own_params(trial *t, op_input *input) {
    dg_shape shape = input->value.shape;
    size_t size = input->value.count / (size_t)shape.batch;
    input->first_param = dg_model_count(t->model);
    shape.batch = 1;
    if (input->is_table) {
        for (int i = 0; i < shape.rank; i++) shape.dims[(i + 1) % shape.rank] = input->value.shape.dims[i];
        add_param(t, shape, transposed(t, input->value.data, size / entries_of(input), entries_of(input)),
                  true);
        return;
    }
    for (size_t at = 0; at < input->value.count; at += size)
        add_param(t, shape, input->value.data + at, false);
}

static void add_params(op_case *op) {
    float *values = trial_alloc(op->t, 2 * op->total, sizeof *values);
    for (op_input *input = op->inputs; input < op->inputs + op->count; input++) {
        for (size_t i = 0, n = input->value.count; i < n; i++)
            values[input->offset + n - 1 - i] = values[op->total + input->offset + i] = input->value.data[i];
        add_own_params(op->t, input);
    }
    if (op->total) op->joined = add_param(op->t, DG_SHAPE(2 * (int64_t)op->total), values, false);
}

static dg_expr own_input(trial *t, const op_input *input) {
    dg_shape shape = input->value.shape;
    dg_expr *examples = trial_alloc(t, (size_t)shape.batch, sizeof *examples);
    for (int64_t i = 0; i < shape.batch; i++)
        examples[i] = dg_parameter(t->graph, dg_model_at(t->model, input->first_param + (size_t)i));
    if (!input->is_table)
        return shape.batch > 1 ? dg_concat_batch(examples, (size_t)shape.batch) : examples[0];
    int axes[DG_MAX_RANK];
    for (int i = 0; i < shape.rank; i++) axes[i] = (i + 1) % shape.rank;
    return dg_transpose(examples[0], axes);
}

static dg_expr build_copy(const op_case *op, const json_t *record, int copy) {
    trial *t = op->t;
    dg_expr *x = trial_alloc(t, op->count + OPTIONAL_INPUTS, sizeof *x);
    dynet_call call = {t, json_object_get(record, "args"), x, op->count, NULL};
    for (size_t i = 0; i < op->count; i++) {
        const op_input *input = &op->inputs[i];
        int64_t first = (int64_t)(input->offset + (copy == SLICED ? op->total : 0));
        x[i] = copy == OWN ? own_input(t, input)
                           : dg_reshape(dg_slice(dg_parameter(t->graph, op->joined), 0, first,
                                                 first + (int64_t)input->value.count),
                                        input->value.shape);
        if (copy == OWN && input->is_table) call.table = dg_model_at(t->model, input->first_param);
    }
    return dynet_op(&call, json_string_value(json_object_get(record, "op")));
}

/* Of the parameters from `first` on, until there are `count` values. */
static float *read_gradients(trial *t, size_t first, size_t count) {
    float *values = trial_alloc(t, count, sizeof *values);
    for (size_t at = 0, size = 0; at < count; at += size) {
        const dg_param *param = dg_model_at(t->model, first++);
        size = (size_t)dg_shape_count(dg_param_shape(param));
        dg_error error;
        trial_check(t, dg_gradients_read(trial_gradients(t), param, values + at, size, &error), &error);
    }
    return values;
}

static void expect_gradients(const op_case *op, const json_t *wanted) {
    trial *t = op->t;
    if (json_array_size(wanted) != op->count)
        trial_fail(t, "there is not one entry of input_grads for each input");
    if (!op->count || !trial_ok(t)) return;
    const float *sliced = read_gradients(t, dg_model_count(t->model) - 1, 2 * op->total) + op->total;
    for (size_t i = 0; i < op->count; i++) {
        const op_input *input = &op->inputs[i];
        if (json_is_null(json_array_get(wanted, i))) continue;
        recorded want = trial_tensor(t, json_array_get(wanted, i));
        if (want.count != input->value.count)
            trial_fail(t, "the gradient of input %zu has another size than the input", i);
        if (!trial_ok(t)) return;
        const float *own = read_gradients(t, input->first_param, want.count);
        if (input->is_table) own = transposed(t, own, entries_of(input), want.count / entries_of(input));
        char what[48];
        (void)snprintf(what, sizeof what, "the gradient of input %zu", i);
        trial_compare(t, what, sliced + input->offset, want, VALUE_TOLERANCE);
        trial_compare(t, what, own, want, VALUE_TOLERANCE);
    }
}

static op_case read_case(trial *t, const json_t *record) {
    const json_t *inputs = json_object_get(record, "inputs");
    const char *name = json_string_value(json_object_get(record, "op"));
    op_case op = {.t = t, .count = json_array_size(inputs)};
    op.inputs = trial_alloc(t, op.count, sizeof *op.inputs);
    for (size_t i = 0; i < op.count; i++) {
        op.inputs[i] = (op_input){.value = trial_tensor(t, json_array_get(inputs, i)), .offset = op.total};
        op.inputs[i].is_table = (name && strstr(name, "lookup")) ||
                                json_is_true(json_object_get(json_object_get(record, "args"), "table"));
        op.total += op.inputs[i].value.count;
    }
    return op;
}

void run_op_case(trial *t, const json_t *record) {
    op_case op = read_case(t, record);
    add_params(&op);
    if (!trial_ok(t)) return;
    dg_expr y[COPY_COUNT], losses[COPY_COUNT];
    for (int copy = 0; copy < COPY_COUNT; copy++) y[copy] = build_copy(&op, record, copy);
    if (!trial_check(t, dg_forward(y, COPY_COUNT), NULL)) return;
    trial_expect_value(t, "the output", y[SLICED], json_object_get(record, "output"));
    trial_expect_value(t, "the output", y[OWN], json_object_get(record, "output"));
    const json_t *seed = json_object_get(record, "output_grad");
    if (!json_is_null(seed)) {
        for (int copy = 0; copy < COPY_COUNT; copy++) losses[copy] = trial_weighted_sum(t, y[copy], seed);
        trial_check(t, dg_backward(dg_sum(losses, COPY_COUNT), trial_gradients(t)), NULL);
    }
    expect_gradients(&op, json_object_get(record, "input_grads"));
}
