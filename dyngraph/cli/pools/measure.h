/* One measurement: a workload or a trace under one policy and one strategy. It is a JSON object of the
 * columns in comparison.h that one run can know, or of "error" and "status". */
#ifndef DYNGRAPH_CLI_POOLS_MEASURE_H
#define DYNGRAPH_CLI_POOLS_MEASURE_H

#include <jansson.h>

#include "dyngraph/cli/pools/workload.h"

typedef struct {
    const char *subject; /* A workload's name, or else a trace's path. */
    const char *device, *strategy;
    const char *trace; /* Where to record the run; "" for nowhere. */
    policy lifetime;
    int32_t steps;
    size_t memory_limit, region_bytes;
} experiment;

/* The caller releases the results. They are NULL only if there is no memory. */
json_t *measure_here(const experiment *plan);
/* In a new process of this program. `preload` may name a library for it to take malloc from. */
json_t *measure_apart(const experiment *plan, const char *preload);
json_t *failed_measurement(const dg_error *error);

#endif
