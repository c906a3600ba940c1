/* The folders that tiny.py writes, in a scratch folder. */
#ifndef DG_TESTS_PRETRAINED_TINY_MODELS_H
#define DG_TESTS_PRETRAINED_TINY_MODELS_H

#include "tests/support/suite.h"

enum { TINY_MODEL_COUNT = 5 };
extern const char *const tiny_models[TINY_MODEL_COUNT];

/* In place of use_scratch_folder. The suite must start in the repository's root. */
void use_tiny_models(TCase *tests);

#endif
