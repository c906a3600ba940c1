#include "tests/conformance/conformance.h"

#include <float.h>
#include <math.h>
#include <stdarg.h>
#include <stdlib.h>

bool trial_ok(const trial *t) {
    return !t->failure[0];
}

void trial_fail(trial *t, const char *format, ...) {
    if (!trial_ok(t)) return;
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(t->failure, sizeof t->failure, format, arguments);
    va_end(arguments);
}

bool trial_check(trial *t, dg_status status, const dg_error *error) {
    if (status != DG_OK)
        trial_fail(t, "error %d: %s", status, (error ? error : dg_graph_error(t->graph))->message);
    return trial_ok(t);
}

void *trial_alloc(trial *t, size_t count, size_t size) {
    enum { HEADER = 2 }; /* Pointers; two keep malloc's alignment. */
    void **block = calloc(1, HEADER * sizeof *block + count * size);
    if (!block) abort();
    *block = t->blocks;
    t->blocks = block;
    return block + HEADER;
}

dg_gradients *trial_gradients(trial *t) {
    dg_error error;
    if (!t->gradients && !(t->gradients = dg_gradients_new(t->model, &error)))
        trial_check(t, error.status, &error);
    return t->gradients;
}

recorded trial_tensor(trial *t, const json_t *tensor) {
    const json_t *dims = json_object_get(tensor, "shape"), *data = json_object_get(tensor, "data");
    const json_t *batch = json_object_get(tensor, "batch");
    recorded result = {{(int)json_array_size(dims), batch ? json_integer_value(batch) : 1, {0}},
                       json_array_size(data),
                       NULL};
    for (int i = 0; i < result.shape.rank && i < DG_MAX_RANK; i++)
        result.shape.dims[i] = json_integer_value(json_array_get(dims, (size_t)i));
    if (!result.shape.rank || dg_shape_count(result.shape) != (int64_t)result.count) {
        trial_fail(t, "a tensor is missing, or its data does not fill its shape");
        return (recorded){DG_SHAPE(1), 1, trial_alloc(t, 1, sizeof(float))};
    }
    result.data = trial_alloc(t, result.count, sizeof *result.data);
    for (size_t i = 0; i < result.count; i++) {
        if (!json_is_number(json_array_get(data, i)))
            trial_fail(t, "a tensor holds something that is not a number");
        double value = json_number_value(json_array_get(data, i));
        result.data[i] = (float)(fabs(value) > FLT_MAX ? copysign(INFINITY, value) : value);
    }
    return result;
}

dg_expr trial_input(trial *t, const json_t *tensor) {
    recorded input = trial_tensor(t, tensor);
    return dg_input(t->graph, input.shape, input.data);
}

dg_expr trial_weighted_sum(trial *t, dg_expr y, const json_t *weights) {
    return dg_sum_batch(dg_dot(y, dg_reshape(trial_input(t, weights), dg_expr_shape(y))));
}

void trial_compare(trial *t, const char *what, const float *got, recorded want, double tolerance) {
    for (size_t i = 0; i < want.count; i++) {
        double value = got[i], wanted = want.data[i];
        if (value == wanted || (isfinite(wanted) && fabs(value - wanted) <= tolerance * (1 + fabs(wanted))))
            continue;
        trial_fail(t, "%s[%zu] is %.9g, not %.9g", what, i, value, wanted);
        return;
    }
}

static dg_shape squeezed(dg_shape shape) {
    dg_shape result = {.batch = shape.batch};
    for (int i = 0; i < shape.rank; i++)
        if (shape.dims[i] != 1) result.dims[result.rank++] = shape.dims[i];
    return result;
}

void trial_expect_value(trial *t, const char *what, dg_expr x, const json_t *tensor) {
    recorded want = trial_tensor(t, tensor);
    if (!trial_check(t, dg_expr_status(x), NULL)) return;
    dg_shape ours = squeezed(dg_expr_shape(x)), theirs = squeezed(want.shape);
    bool same = ours.rank == theirs.rank && ours.batch == theirs.batch;
    for (int i = 0; i < ours.rank; i++) same &= ours.dims[i] == theirs.dims[i];
    if (!same) trial_fail(t, "%s has another shape than was recorded", what);
    float *got = trial_alloc(t, want.count, sizeof *got);
    if (trial_check(t, dg_read(x, got, want.count), NULL)) trial_compare(t, what, got, want, VALUE_TOLERANCE);
}
