/* What the cases for builders, trainers and the saved tagger share. */
#ifndef DG_TESTS_CONFORMANCE_FIELDS_H
#define DG_TESTS_CONFORMANCE_FIELDS_H

#include "tests/conformance/conformance.h"

/* These fail the trial if the field is missing. */
double number_field(trial *t, const json_t *object, const char *key);
const json_t *list_field(trial *t, const json_t *object, const char *key);
bool field_is(const json_t *object, const char *key, const char *text);

/* A recorded parameter's tensor in our layout, where a table's entry index comes first. */
recorded parameter_tensor(trial *t, const json_t *parameter, const json_t *tensor);

#endif
