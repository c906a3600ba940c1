/* A tagger that DyNet saved: it loads, computes the same, and is written back byte for byte. */
#include "tests/conformance/fields.h"

#include <stdlib.h>
#include <unistd.h>

enum { PATH_SIZE = 4096 };

static bool same_bytes(const char *first, const char *second) {
    FILE *a = fopen(first, "re"), *b = fopen(second, "re");
    bool same = a && b;
    for (int c = 0; same && c != EOF;) same = (c = getc(a)) == getc(b);
    if (a) (void)fclose(a);
    if (b) (void)fclose(b);
    return same;
}

/* A model that is read whole keeps DyNet's names. */
static void expect_round_trip(trial *t, const char *path, bool with_gradients) {
    const char *folder = getenv("TMPDIR");
    char copy[PATH_SIZE];
    (void)snprintf(copy, sizeof copy, "%s/conformance-XXXXXX", folder ? folder : "/tmp");
    int descriptor = mkstemp(copy);
    dg_error error = {DG_ERROR_IO, "cannot make a temporary file"};
    dg_model *model = descriptor >= 0 ? dg_dynet_read(t->context, path, &error) : NULL;
    dg_gradients *gradients = model ? dg_gradients_new(model, &error) : NULL;
    const dg_dynet_options *options =
        DG_DYNET_OPTIONS(.gradients = with_gradients ? gradients : NULL, .by_name = true);
    if (trial_check(t, gradients ? dg_dynet_load(model, path, options, &error) : error.status, &error) &&
        trial_check(t, dg_dynet_save(model, copy, options, &error), &error) && !same_bytes(path, copy))
        trial_fail(t, "%s is written back differently", path);
    dg_gradients_free(gradients);
    dg_model_free(model);
    if (descriptor < 0) return;
    close(descriptor);
    unlink(copy);
}

static void expect_saved_gradients(trial *t, const char *path) {
    dg_error error;
    dg_gradients *saved = dg_gradients_new(t->model, &error);
    trial_check(
        t, saved ? dg_dynet_load(t->model, path, DG_DYNET_OPTIONS(.gradients = saved), &error) : error.status,
        &error);
    for (size_t i = 0; i < dg_model_count(t->model) && trial_ok(t); i++) {
        const dg_param *param = dg_model_at(t->model, i);
        recorded want = {dg_param_shape(param), (size_t)dg_shape_count(dg_param_shape(param)), NULL};
        want.data = trial_alloc(t, want.count, sizeof(float));
        float *got = trial_alloc(t, want.count, sizeof(float));
        if (trial_check(t, dg_gradients_read(saved, param, want.data, want.count, &error), &error) &&
            trial_check(t, dg_gradients_read(trial_gradients(t), param, got, want.count, &error), &error))
            trial_compare(t, dg_param_name(param), got, want, VALUE_TOLERANCE);
    }
    dg_gradients_free(saved);
}

static int32_t id_at(trial *t, const json_t *record, const char *key, size_t index) {
    return (int32_t)json_integer_value(json_array_get(list_field(t, record, key), index));
}

void run_tagger_case(trial *t, const json_t *record) {
    int64_t size = (int64_t)number_field(t, record, "embedding_dim"),
            hidden = (int64_t)number_field(t, record, "hidden_dim");
    dg_param *words = dg_model_add_table(
        t->model, "words", DG_SHAPE((int64_t)number_field(t, record, "vocab_size"), size), DG_ZEROS);
    dg_rnn lstm = dg_rnn_add(t->model, "lstm", size, hidden,
                             DG_RNN_OPTIONS(.layers = (int)number_field(t, record, "layers")));
    dg_linear output =
        dg_linear_add(t->model, "output", hidden, (int64_t)number_field(t, record, "num_tags"), true);
    char plain[PATH_SIZE], with_gradients[PATH_SIZE];
    (void)snprintf(plain, sizeof plain, "%s/tagger.model", t->directory);
    (void)snprintf(with_gradients, sizeof with_gradients, "%s/tagger_with_grads.model", t->directory);
    dg_error error = *dg_model_error(t->model);
    if (!trial_check(t, error.status ? error.status : dg_dynet_load(t->model, plain, NULL, &error), &error))
        return;

    dg_rnn_state state = {0};
    dg_expr loss = dg_constant(t->graph, DG_SCALAR, 0);
    for (size_t i = 0; i < json_array_size(list_field(t, record, "tokens")); i++) {
        state = dg_rnn_step(&lstm, &state, dg_lookup(t->graph, words, id_at(t, record, "tokens", i)));
        dg_expr logits = dg_linear_apply(&output, state.output);
        trial_expect_value(t, "the logits", logits, json_array_get(json_object_get(record, "logits"), i));
        loss = dg_add(loss, dg_cross_entropy(logits, id_at(t, record, "tags", i)));
    }
    float got = 0, want = (float)number_field(t, record, "loss");
    if (!trial_check(t, dg_backward(loss, trial_gradients(t)), NULL) ||
        !trial_check(t, dg_read(loss, &got, 1), NULL))
        return;
    trial_compare(t, "the loss", &got, (recorded){DG_SHAPE(1), 1, &want}, VALUE_TOLERANCE);
    expect_saved_gradients(t, with_gradients);
    expect_round_trip(t, plain, false);
    expect_round_trip(t, with_gradients, true);
}
