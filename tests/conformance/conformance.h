/* Runs results that were recorded from DyNet. A trial is one recorded case under one configuration, with a
 * context, a model and a graph of its own. Helpers keep the trial's first failure and do no harm after it, so
 * a case is written straight through. */
#ifndef DG_TESTS_CONFORMANCE_H
#define DG_TESTS_CONFORMANCE_H

#include <dyngraph.h>
#include <jansson.h>
#include <stdio.h>

typedef struct {
    const char *device, *isa;
    bool batching;
} configuration;

typedef struct {
    const char *directory;
    dg_context *context;
    dg_model *model;
    dg_graph *graph;
    dg_gradients *gradients;
    void **blocks; /* What trial_alloc gave out, as a list. */
    char failure[640];
} trial;

/* Row-major, in DyNet's dimensions; `data` lasts for the trial. After a failure it is one zero. */
typedef struct {
    dg_shape shape;
    size_t count;
    float *data;
} recorded;

#define VALUE_TOLERANCE 1e-4

void trial_fail(trial *t, const char *format, ...) __attribute__((format(printf, 2, 3)));
bool trial_ok(const trial *t);
/* Fails the trial with `error`, or for NULL with the graph's, unless `status` is DG_OK. Returns trial_ok. */
bool trial_check(trial *t, dg_status status, const dg_error *error);
/* Zeroed memory that lasts for the trial. */
void *trial_alloc(trial *t, size_t count, size_t size);
/* Made on first use, for the parameters that the model has by then. */
dg_gradients *trial_gradients(trial *t);

recorded trial_tensor(trial *t, const json_t *tensor);
dg_expr trial_input(trial *t, const json_t *tensor);
/* The sum of all of y * weights, batch included. */
dg_expr trial_weighted_sum(trial *t, dg_expr y, const json_t *weights);

/* |got - want| <= tolerance (1 + |want|), value by value. */
void trial_compare(trial *t, const char *what, const float *got, recorded want, double tolerance);
/* The shapes must agree but for dimensions of 1. */
void trial_expect_value(trial *t, const char *what, dg_expr x, const json_t *tensor);

/* One for each kind of case. */
void run_op_case(trial *t, const json_t *record);
void run_builder_case(trial *t, const json_t *record);
void run_trainer_case(trial *t, const json_t *record);
void run_tagger_case(trial *t, const json_t *record);

typedef struct {
    size_t passed, failed;
} tally;

/* Runs every case in `directory` under every configuration, and prints the failures to `log`. Whatever cannot
 * be read or is not understood counts as failed. */
tally run_recordings(const char *directory, const configuration *configurations, size_t count, FILE *log);

#endif
