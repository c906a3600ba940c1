/* A small seq2seq problem: a word of the letters a to e, and its letters backwards in capitals. */
#ifndef DG_TESTS_CLI_REVERSAL_H
#define DG_TESTS_CLI_REVERSAL_H

#include "tests/cli/run.h"

#define TRAIN_REVERSAL "dyngraph train seq2seq --source-chars --hidden 32 --embedding 8 --dropout 0 "

/* Writes train.tsv, and dev.tsv with other words; a fixture. */
void write_reversal_data(void);

#endif
