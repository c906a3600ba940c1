/* Inputs for the examples of the op table. */
#include "tests/ops/table.h"

#include <stdio.h>
#include <stdlib.h>

dg_shape shape_from_text(const char *text) {
    dg_shape shape = DG_SCALAR;
    for (char *end = NULL; *text; text = end)
        shape.dims[shape.rank++] = strtol(text + (*text == '*' || *text == ','), &end, 10);
    return shape;
}

int input_count(const op_example *example) {
    int count = 0;
    while (count < MOST_INPUTS && example->inputs[count]) count++;
    return count;
}

/* Deals 64 evenly spaced values in (-1, 1), in a scattered order, before it repeats one. */
static float dealt(uint32_t index) {
    uint32_t card = (index * index * 2 + index * 37 + index / 64 * 11 + 5) % 64;
    return ((float)card + 0.5F) / 32 - 1;
}

static float in_domain(input_domain domain, float value, bool on_diagonal) {
    if (domain == PROBABILITIES) return 0.5F + 0.3F * value;
    if (domain == ABOVE_ONE) return 2.5F + value;
    return domain == NEAR_IDENTITY ? 0.3F * value + (float)on_diagonal : value;
}

void add_example_inputs(const op_example *example) {
    uint32_t index = 0;
    for (int i = 0; i < 2 * input_count(example); i++) {
        dg_shape shape = shape_from_text(example->inputs[i / 2]);
        float values[MOST_VALUES];
        size_t count = (size_t)dg_shape_count(shape);
        for (size_t j = 0; j < count; j++)
            values[j] = in_domain(example->domain, dealt(index++), j % (size_t)(shape.dims[0] + 1) == 0);
        char name[32];
        (void)snprintf(name, sizeof name, "x%d.%d", i / 2, i % 2);
        dg_param *param =
            (example->from_table ? dg_model_add_table : dg_model_add)(model, name, shape, DG_ZEROS);
        ck_assert_int_eq(dg_param_write(param, 0, values, count, NULL), DG_OK);
    }
}

void example_inputs(const op_example *example, input_choice choice, dg_expr x[MOST_INPUTS]) {
    for (int i = 0; i < input_count(example); i++) {
        dg_expr first = dg_parameter(graph, dg_model_at(model, 2 * (size_t)i));
        dg_expr second = dg_parameter(graph, dg_model_at(model, 2 * (size_t)i + 1));
        if (example->inputs[i][0] != '*' || choice == ALONE)
            x[i] = first;
        else
            x[i] = choice == SECOND ? second : dg_concat_batch(EXPRS(first, second));
    }
}

dg_expr build_example(const op_example *example, input_choice choice) {
    dg_expr x[MOST_INPUTS];
    example_inputs(example, choice, x);
    return example->build(x);
}

dg_expr weighted_sum(dg_expr y, uint64_t seed) {
    float weights[MOST_VALUES];
    for (int64_t i = 0; i < dg_shape_count(dg_expr_shape(y)); i++) weights[i] = random_float(&seed);
    return dg_sum_batch(dg_dot(y, dg_input(graph, dg_expr_shape(y), weights)));
}
