/* Holds a back end, on the host or on a device, against the reference. It needs no test library. */
#ifndef DG_TESTS_KERNELS_HARNESS_H
#define DG_TESTS_KERNELS_HARNESS_H

#include "kernels/threads/split.h"

enum { HARNESS_MESSAGE_SIZE = 256 };

int harness_scenario_count(void);
const char *harness_scenario_name(int scenario);
/* Runs all rounds of one scenario, opening device 0 if the back end has devices. On false, `message` holds
 * the first difference. */
bool harness_run(const dg_backend *backend, int scenario, char message[HARNESS_MESSAGE_SIZE]);

/* The same against the back end that `split` splits, bit for bit. */
bool harness_run_split(const dg_split *split, int scenario, char message[HARNESS_MESSAGE_SIZE]);

#endif
