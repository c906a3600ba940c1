/* Optimisers. */
#ifndef DYNGRAPH_TRAIN_H
#define DYNGRAPH_TRAIN_H

#include "dyngraph/base.h"

DG_BEGIN_DECLARATIONS

typedef struct dg_trainer dg_trainer;

typedef enum { DG_SGD, DG_MOMENTUM, DG_ADAM } dg_optimiser;

typedef struct {
    size_t size;
    dg_optimiser optimiser;
    float learning_rate;
    float beta1, beta2, epsilon; /* beta1 is also DG_MOMENTUM's momentum. */
    float clip_norm;             /* Gradients are scaled down to this joint L2 norm; 0 for no clipping. */
    float weight_decay;          /* Every weight is multiplied by 1 - weight_decay after each step. */
    bool sparse;                 /* Entries of a table that were not looked up keep their values and state. */
} dg_trainer_options;
#define DG_TRAINER_OPTIONS(...)                                                                              \
    DG_OPTIONS(dg_trainer_options, .optimiser = DG_ADAM, .learning_rate = 0.001F, .beta1 = 0.9F,             \
               .beta2 = 0.999F, .epsilon = 1e-8F, .sparse = true, __VA_ARGS__)

/* Trains the parameters that the model has now. `options` may be NULL. */
DG_API dg_trainer *dg_trainer_new(dg_model *model, const dg_trainer_options *options, dg_error *error);
DG_API void dg_trainer_free(dg_trainer *trainer);
/* A rate that is negative or not finite is refused by the next update. */
DG_API void dg_trainer_set_learning_rate(dg_trainer *trainer, float rate);

/* Takes one step and zeroes `gradients`. If a gradient is not finite it refuses, naming the parameter, and
 * leaves the weights, its own state and `gradients` as they were. */
DG_API dg_status dg_trainer_update(dg_trainer *trainer, dg_gradients *gradients, dg_error *error);
/* dg_backward, then dg_trainer_update, but faster: where clipping allows, a weight's gradient goes straight
 * into its step and is never stored. Stores the loss, summed over its batch, in `value` unless that is NULL.
 * Errors go to the graph. If it is the update that fails, the weights are unchanged and `gradients` is zero.
 */
DG_API dg_status dg_trainer_step(dg_trainer *trainer, dg_expr loss, dg_gradients *gradients, float *value);

DG_END_DECLARATIONS

#endif
