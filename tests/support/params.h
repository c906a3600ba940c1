/* Parameters and their values, for tests on the fixture. */
#ifndef DG_TESTS_SUPPORT_PARAMS_H
#define DG_TESTS_SUPPORT_PARAMS_H

#include "tests/support/fixture.h"

#include <string.h>

enum { MOST_TEST_VALUES = 4096 };

typedef struct {
    size_t count;
    float at[MOST_TEST_VALUES];
} numbers;

numbers numbers_of(dg_expr x);
numbers weights_of(const dg_param *param);
/* All of a model's, one parameter after another. */
numbers weights_in(const dg_model *weights);
#define ASSERT_SAME(got, want, tolerance)                                                                    \
    do {                                                                                                     \
        numbers got_ = (got), want_ = (want);                                                                \
        ck_assert_uint_eq(got_.count, want_.count);                                                          \
        ASSERT_CLOSE(got_.at, want_.at, want_.count, tolerance);                                             \
    } while (0)

dg_param *add_table(const char *name, dg_shape shape, const float *values);
/* Values in [-1, 1) that depend on the seed alone. */
dg_expr random_input(dg_graph *target, dg_shape shape, uint64_t seed);
/* Gives every parameter of the fixture's model, biases included, random values. */
void randomise_model(void);

/* Checks an error's status, and that its message holds `text`. */
#define ASSERT_FAILED(error, wanted, text)                                                                   \
    ck_assert_msg((error).status == (wanted) && strstr((error).message, text), "error %d: %s",               \
                  (error).status, (error).message)

#endif
