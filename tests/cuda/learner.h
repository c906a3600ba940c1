/* A small LSTM language model on a device of its own, to train and to search with. */
#ifndef DG_TESTS_CUDA_LEARNER_H
#define DG_TESTS_CUDA_LEARNER_H

#include <dyngraph.h>

enum { LEARNER_WORDS = 11, LEARNER_HIDDEN = 8 };

typedef struct {
    dg_context *context;
    dg_model *model;
    dg_graph *graph;
    dg_gradients *gradients;
    dg_trainer *trainer;
    dg_param *words;
    dg_lstm lstm;
    dg_linear output;
    dg_error error;
} learner;

/* On false, `error` says why; close it either way. */
bool learner_open(learner *net, const char *device);
void learner_close(learner *net);

/* One dg_trainer_step on three sentences of different lengths, with repeated words. On false, see `error`. */
bool learner_train(learner *net, float *loss);
/* A beam search of exactly `steps` steps. */
bool learner_search(learner *net, int32_t steps, double *score);

#endif
