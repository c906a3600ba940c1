/* The command as a trial: its main, called in this process, in the current folder. */
#ifndef DG_TESTS_FAULTS_RIG_COMMAND_H
#define DG_TESTS_FAULTS_RIG_COMMAND_H

#include "tests/faults/rig/sweep.h"

typedef struct {
    const char *line;       /* The words after `dyngraph`, between single spaces. */
    const char *product;    /* NULL, or the file that it replaces atomically. */
    const char *checkpoint; /* NULL, or the file that each run finds as the product's checkpoint. */
} command;

/* Each run must succeed with a clean run's output and product, or exit with 1, name the fault, answer no
 * line wrongly, and leave the product old or new, and the checkpoint whole until the product is new. */
sweep_counts sweep_command(const command *what, fault kind);

#endif
