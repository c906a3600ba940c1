/* DyNet's ops, in its conventions, as calls of ours. */
#ifndef DG_TESTS_CONFORMANCE_DYNET_OPS_H
#define DG_TESTS_CONFORMANCE_DYNET_OPS_H

#include "tests/conformance/conformance.h"

typedef struct {
    trial *t;
    const json_t *args;
    const dg_expr *x;
    size_t count;
    dg_param *table; /* If set, the first input is this table, with its entry index moved last. */
} dynet_call;

/* Fails the trial if there is no such op. */
dg_expr dynet_op(const dynet_call *call, const char *name);

/* Arguments. A list may be one number or nested; its values last for the trial. */

typedef struct {
    int32_t *values;
    int64_t count;
} integers;

bool has_argument(const dynet_call *call, const char *name);
float number_argument(const dynet_call *call, const char *name, float otherwise);
int integer_argument(const dynet_call *call, const char *name, int otherwise);
bool flag_argument(const dynet_call *call, const char *name, bool otherwise);
bool argument_is(const dynet_call *call, const char *name, const char *text);
/* The first of the two that is there; `other` may be NULL. */
integers list_argument(const dynet_call *call, const char *name, const char *other);
int32_t entry_or(integers list, int64_t index, int64_t otherwise);
/* The list again and again, until it has `count` values. */
const int32_t *repeated(const dynet_call *call, integers list, int64_t count);

#endif
