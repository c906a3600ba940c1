/* Every op of the table, forward and backward, when memory runs out at any point. */
#include <math.h>

#include "tests/faults/rig/sweep.h"
#include "tests/ops/table.h"

typedef struct {
    const op_example *example;
    size_t room; /* Beyond the weights and their gradients; 0 for no limit. */
    float clean[1 + 2 * MOST_INPUTS * MOST_VALUES];
} op_trial;

static dg_status differentiate(const op_example *example, dg_gradients *sums, float *loss) {
    dg_graph_set_seed(graph, 1);
    dg_expr total = weighted_sum(build_example(example, MINIBATCH), 1);
    dg_status status = dg_read(total, loss, 1);
    return status == DG_OK ? dg_backward(total, sums) : status;
}

/* A refused pass that had added to a gradient would leave it too large here. */
static void compare_after_retry(op_trial *run, float loss, bool first) {
    float got[sizeof run->clean / sizeof(float)] = {loss};
    size_t count = 1;
    for (size_t i = 0; i < dg_model_count(model); i++) {
        size_t values = (size_t)dg_shape_count(dg_param_shape(dg_model_at(model, i)));
        if (dg_gradients_read(gradients(), dg_model_at(model, i), got + count, values, NULL) != DG_OK)
            complain("no gradient");
        count += values;
    }
    for (size_t i = 0; i < count; i++) {
        if (first) run->clean[i] = got[i];
        if (!(fabsf(got[i] - run->clean[i]) <= 1e-5F * (1 + fabsf(got[i]))))
            complain("value %zu is %g, and not %g", i, got[i], run->clean[i]);
    }
}

static bool run_example(void *closure, bool first) {
    op_trial *run = closure;
    add_example_inputs(run->example);
    dg_gradients *sums = gradients();
    dg_context_trim(context);
    if (run->room) dg_context_set_memory_limit(context, reserved_bytes() + run->room, NULL);
    float loss = 0;
    faults_on();
    dg_status status = differentiate(run->example, sums, &loss);
    faults_off();
    if (status != DG_OK) {
        if (!explains_the_fault(dg_graph_error(graph)->status, dg_graph_error(graph)->message))
            complain("status %d: %s", status, dg_graph_error(graph)->message);
        dg_graph_clear(graph);
        dg_context_set_memory_limit(context, 0, NULL);
        if (differentiate(run->example, sums, &loss) != DG_OK)
            complain("again: %s", dg_graph_error(graph)->message);
    }
    compare_after_retry(run, loss, first);
    reopen_fixture(0, false);
    return status != DG_OK;
}

START_TEST(every_op_survives_every_budget_and_failed_allocation) {
    EACH_EXAMPLE {
        op_trial run = {.example = example};
        const trial work = {example->op, run_example, &run, .sampled = false};
        sweep_counts counts = sweep(&work, (fault){NO_MEMORY, true});
        ck_assert_int_gt(counts.chances, 0);
        ck_assert_int_eq(counts.errors, counts.injections);
        plan_fault((fault){NO_MEMORY, true}, NEVER);
        for (run.room = 1; try_once(&work, (long)run.room);) run.room += (size_t)by_effort(8192, 512, 16);
        ck_assert_uint_gt(run.room, 1);
    }
}
END_TEST

const char *add_tests(TCase *tests) {
    use_fixture(tests);
    tcase_add_test(tests, every_op_survives_every_budget_and_failed_allocation);
    return "faults/ops";
}
