/* SIGINT and SIGTERM as requests to stop, for work that can be saved first. */
#ifndef DYNGRAPH_CLI_INTERRUPTION_H
#define DYNGRAPH_CLI_INTERRUPTION_H

#include <stdbool.h>

/* From now on the two signals are only noted, whatever the parent chose for them. */
void interruption_defer(void);
/* A training_job's `should_stop`. */
bool interruption_is_pending(void *closure);
/* Ends the process by the signal that was noted, if one was, so that a calling script stops too. */
void interruption_deliver(void);

#endif
