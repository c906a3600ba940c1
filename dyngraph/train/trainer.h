#ifndef DG_TRAIN_TRAINER_H
#define DG_TRAIN_TRAINER_H

#include "dyngraph/graph/gradients.h"
#include "dyngraph/train.h"

struct dg_trainer {
    dg_queue queue;
    dg_model *model;
    dg_arena_pool *records, *values;
    dg_trainer_options options;
    size_t count;
    int slots;
    int64_t slot_floats;
    float *state; /* `slots` blocks of `slot_floats`. */
    uint64_t steps;
};

/* The kernel's settings for the next step, without any parameter's pointers. */
dg_step dg_trainer_next_step(const dg_trainer *trainer);

#endif
