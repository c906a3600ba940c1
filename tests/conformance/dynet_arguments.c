#include "tests/conformance/dynet_ops.h"

#include <string.h>

bool has_argument(const dynet_call *call, const char *name) {
    return json_object_get(call->args, name);
}

float number_argument(const dynet_call *call, const char *name, float otherwise) {
    return has_argument(call, name) ? (float)json_number_value(json_object_get(call->args, name)) : otherwise;
}

int integer_argument(const dynet_call *call, const char *name, int otherwise) {
    return has_argument(call, name) ? (int)json_number_value(json_object_get(call->args, name)) : otherwise;
}

bool flag_argument(const dynet_call *call, const char *name, bool otherwise) {
    return has_argument(call, name) ? json_is_true(json_object_get(call->args, name)) : otherwise;
}

bool argument_is(const dynet_call *call, const char *name, const char *text) {
    const char *value = json_string_value(json_object_get(call->args, name));
    return value && strcmp(value, text) == 0;
}

/* A number counts as a list of itself. */
static size_t length_of(const json_t *list) {
    return json_is_number(list) ? 1 : json_array_size(list);
}

static const json_t *item_of(const json_t *list, size_t index) {
    return json_is_number(list) ? list : json_array_get(list, index);
}

integers list_argument(const dynet_call *call, const char *name, const char *other) {
    const json_t *list = json_object_get(call->args, other && !has_argument(call, name) ? other : name);
    size_t total = 0;
    for (size_t i = 0; i < length_of(list); i++) total += length_of(item_of(list, i));
    integers result = {trial_alloc(call->t, total, sizeof(int32_t)), 0};
    for (size_t i = 0; i < length_of(list); i++)
        for (size_t j = 0; j < length_of(item_of(list, i)); j++)
            result.values[result.count++] = (int32_t)json_integer_value(item_of(item_of(list, i), j));
    return result;
}

int32_t entry_or(integers list, int64_t index, int64_t otherwise) {
    return index < list.count ? list.values[index] : (int32_t)otherwise;
}

const int32_t *repeated(const dynet_call *call, integers list, int64_t count) {
    if (!list.count || count < 1 || count % list.count) return NULL;
    int32_t *values = trial_alloc(call->t, (size_t)count, sizeof *values);
    for (int64_t i = 0; i < count; i++) values[i] = list.values[i % list.count];
    return values;
}
