/* The command as a trial: its main, called in this process, in the current folder. */
#ifndef DG_TESTS_FAULTS_RIG_COMMAND_H
#define DG_TESTS_FAULTS_RIG_COMMAND_H

#include "tests/faults/rig/sweep.h"

typedef struct {
    const char *line;        /* The words after `dyngraph`, between single spaces. */
    const char *products[2]; /* Files that it replaces atomically. */
} command;

/* Each run must succeed with a clean run's output and products, or exit with 1, name the fault, answer no
 * line wrongly, and leave each product old or new. */
sweep_counts sweep_command(const command *what, fault kind);

#endif
