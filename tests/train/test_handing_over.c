/* Gradients that the caller writes, and a trainer that continues another's work. */
#include "tests/support/fixture.h"

static dg_trainer *new_momentum_trainer(void) {
    return dg_trainer_new(
        model, DG_TRAINER_OPTIONS(.optimiser = DG_MOMENTUM, .learning_rate = 1, .beta1 = 0.5F), NULL);
}

START_TEST(a_written_gradient_steps_only_its_nonzero_entries) {
    dg_param *table = dg_model_add_table(model, "table", DG_SHAPE(2, 2), DG_ZEROS);
    dg_trainer *trainer = new_momentum_trainer();
    ASSERT_OK(dg_gradients_write(gradients(), table, FLOATS(1, 2, 3, 4), 4, NULL));
    ASSERT_GRADIENT(table, 1, 2, 3, 4);
    ASSERT_OK(dg_trainer_update(trainer, gradients(), NULL));
    ASSERT_OK(dg_gradients_write(gradients(), table, FLOATS(0, 0, 0, 1), 4, NULL));
    ASSERT_OK(dg_trainer_update(trainer, gradients(), NULL));
    ASSERT_PARAM(table, -1, -2, -4.5F, -7);
    ASSERT_GRADIENT(table, 0, 0, 0, 0);
    ck_assert_int_eq(dg_gradients_write(gradients(), table, FLOATS(1), 1, NULL), DG_ERROR_SHAPE);
    dg_param_set_frozen(table, true);
    ck_assert_int_eq(dg_gradients_write(gradients(), table, FLOATS(1, 2, 3, 4), 4, NULL), DG_ERROR_ARGUMENT);
    dg_trainer_free(trainer);
}
END_TEST

START_TEST(a_new_trainer_keeps_the_momentum_and_takes_in_new_parameters) {
    dg_param *first = add_param("first", DG_SHAPE(1, 2), FLOATS(0, 0));
    dg_trainer *older = new_momentum_trainer();
    ASSERT_OK(dg_gradients_write(gradients(), first, FLOATS(2, 4), 2, NULL));
    ASSERT_OK(dg_trainer_update(older, gradients(), NULL));

    dg_param *second = add_param("second", DG_SHAPE(1), FLOATS(0));
    dg_gradients *both = dg_gradients_new(model, NULL);
    dg_trainer *newer = new_momentum_trainer(), *adam = dg_trainer_new(model, NULL, NULL);
    ck_assert_int_eq(dg_trainer_take_state(adam, older, NULL), DG_ERROR_ARGUMENT);
    ASSERT_OK(dg_trainer_take_state(newer, older, NULL));
    dg_trainer_free(older);
    ASSERT_OK(dg_gradients_write(both, second, FLOATS(1), 1, NULL));
    ASSERT_OK(dg_trainer_update(newer, both, NULL));
    ASSERT_PARAM(first, -3, -6);
    ASSERT_PARAM(second, -1);
    ck_assert_uint_eq(dg_trainer_steps(newer), 2);
    dg_trainer_free(newer);
    dg_trainer_free(adam);
    dg_gradients_free(both);
}
END_TEST

const char *add_tests(TCase *tests) {
    use_fixture(tests);
    tcase_add_test(tests, a_written_gradient_steps_only_its_nonzero_entries);
    tcase_add_test(tests, a_new_trainer_keeps_the_momentum_and_takes_in_new_parameters);
    return "train/handing_over";
}
