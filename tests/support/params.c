#include "tests/support/params.h"

static numbers room_for(dg_shape shape) {
    int64_t count = dg_shape_count(shape);
    ck_assert_msg(count > 0 && count <= MOST_TEST_VALUES, "%s", dg_graph_error(graph)->message);
    return (numbers){.count = (size_t)count};
}

numbers numbers_of(dg_expr x) {
    numbers result = room_for(dg_expr_shape(x));
    ASSERT_OK(dg_read(x, result.at, result.count));
    return result;
}

numbers weights_of(const dg_param *param) {
    ck_assert_msg(param, "%s", dg_model_error(model)->message);
    numbers result = room_for(dg_param_shape(param));
    ASSERT_OK(dg_param_read(param, 0, result.at, result.count, NULL));
    return result;
}

numbers weights_in(const dg_model *weights) {
    numbers all = {0};
    for (size_t i = 0; i < dg_model_count(weights); i++) {
        numbers part = weights_of(dg_model_at(weights, i));
        ck_assert_uint_le(all.count + part.count, MOST_TEST_VALUES);
        memcpy(all.at + all.count, part.at, part.count * sizeof(float));
        all.count += part.count;
    }
    return all;
}

dg_param *add_table(const char *name, dg_shape shape, const float *values) {
    dg_param *table = dg_model_add_table(model, name, shape, DG_ZEROS);
    ASSERT_OK(dg_param_write(table, 0, values, (size_t)dg_shape_count(shape), NULL));
    return table;
}

static numbers random_numbers(dg_shape shape, uint64_t seed) {
    numbers result = room_for(shape);
    for (size_t i = 0; i < result.count; i++) result.at[i] = random_float(&seed);
    return result;
}

dg_expr random_input(dg_graph *target, dg_shape shape, uint64_t seed) {
    numbers values = random_numbers(shape, seed);
    return dg_input(target, shape, values.at);
}

void randomise_model(void) {
    ck_assert_msg(dg_model_error(model)->status == DG_OK, "%s", dg_model_error(model)->message);
    for (size_t i = 0; i < dg_model_count(model); i++) {
        numbers values = random_numbers(dg_param_shape(dg_model_at(model, i)), 1000 + i);
        ASSERT_OK(dg_param_write(dg_model_at(model, i), 0, values.at, values.count, NULL));
    }
}
