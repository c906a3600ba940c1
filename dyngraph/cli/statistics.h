/* The speed and memory of a run of `decode` or `eval`. */
#ifndef DYNGRAPH_CLI_STATISTICS_H
#define DYNGRAPH_CLI_STATISTICS_H

#include "dyngraph/cli/command.h"

/* A new object, in which the weights count towards no total and no pool; NULL without memory. */
json_t *describe_run(const workspace *work, const decoding_job *job, double seconds);
/* The same figures as a table, on standard error. */
void print_pools(const workspace *work);

#endif
