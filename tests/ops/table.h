/* Every public op, with one or more examples. The suites beside this run all that they can over the whole
 * table, and test_coverage.c fails if an op of ops.h is missing from it. */
#ifndef DG_TESTS_OPS_TABLE_H
#define DG_TESTS_OPS_TABLE_H

#include "tests/support/fixture.h"

enum { MOST_INPUTS = 5, MOST_VALUES = 1024 };

/* Where an example's inputs lie. They are all distinct, and clear of 0 and of multiples of 1/32. */
typedef enum { AROUND_ZERO, PROBABILITIES, ABOVE_ONE, NEAR_IDENTITY } input_domain;

typedef struct {
    const char *op, *variant;
    dg_expr (*build)(const dg_expr *x);
    /* Shapes, as "2,3"; a scalar is "". A leading * marks an input that takes a minibatch when there is one.
     */
    const char *result, *inputs[MOST_INPUTS];
    input_domain domain;
    bool constant;   /* No gradient flows. */
    bool mixes;      /* An example's result depends on its batch, as sums over it and random draws do. */
    bool nested;     /* Other ops see the inputs first. */
    bool from_table; /* The first input is a lookup table. */
} op_example;

extern const op_example op_table[];
extern const int op_table_size;

#define EACH_EXAMPLE for (const op_example *example = op_table; example < op_table + op_table_size; example++)

/* The example's inputs have two parameters each: its two examples, or its own and its twin's. */
typedef enum { ALONE, SECOND, MINIBATCH } input_choice;

dg_shape shape_from_text(const char *text);
int input_count(const op_example *example);
/* Adds them to the fixture's model, which is empty. */
void add_example_inputs(const op_example *example);
void example_inputs(const op_example *example, input_choice choice, dg_expr x[MOST_INPUTS]);
dg_expr build_example(const op_example *example, input_choice choice);
/* The sum of the values, each times a number that depends on `seed`. */
dg_expr weighted_sum(dg_expr y, uint64_t seed);

#endif
