#include "tests/conformance/fields.h"

#include <string.h>

double number_field(trial *t, const json_t *object, const char *key) {
    const json_t *value = json_object_get(object, key);
    if (!json_is_number(value)) trial_fail(t, "%s is not a number", key);
    return json_number_value(value);
}

const json_t *list_field(trial *t, const json_t *object, const char *key) {
    const json_t *list = json_object_get(object, key);
    if (!json_array_size(list)) trial_fail(t, "%s is missing or empty", key);
    return list;
}

bool field_is(const json_t *object, const char *key, const char *text) {
    const char *value = json_string_value(json_object_get(object, key));
    return value && strcmp(value, text) == 0;
}

recorded parameter_tensor(trial *t, const json_t *parameter, const json_t *tensor) {
    recorded theirs = trial_tensor(t, tensor), ours = theirs;
    if (!json_is_true(json_object_get(parameter, "lookup"))) return theirs;
    ours.shape.dims[0] = theirs.shape.dims[theirs.shape.rank - 1];
    for (int axis = 1; axis < ours.shape.rank; axis++) ours.shape.dims[axis] = theirs.shape.dims[axis - 1];
    size_t entries = (size_t)ours.shape.dims[0], size = ours.count / entries;
    ours.data = trial_alloc(t, ours.count, sizeof(float));
    for (size_t i = 0; i < ours.count; i++) ours.data[i] = theirs.data[i % size * entries + i / size];
    return ours;
}
