/* The training loop that every task shares. */
#ifndef DYNGRAPH_MODELS_TRAINING_H
#define DYNGRAPH_MODELS_TRAINING_H

#include "dyngraph/models/network.h"

/* The loop's settings, which network_init declares. */
extern const flag training_flags[];

typedef enum { TRAINING_STEP, TRAINING_EPOCH, TRAINING_DONE } training_event;

/* Losses are means, in nats for each prediction. */
typedef struct {
    training_event event;
    size_t epoch;    /* From 1. */
    double fraction; /* Of the whole run. */
    double seconds;
    double loss;     /* Recent, after a step; otherwise over the epoch. */
    double dev_loss; /* NaN unless it has just been measured. */
    uint64_t predictions, updates;
} training_report;

typedef struct {
    const corpus *examples;
    const corpus *dev; /* May be NULL. */
    dg_graph *graph;
    void (*report)(void *closure, const training_report *report); /* May be NULL. */
    void *closure;
} training_job;

/* Trains a built network by its settings. Unless "seconds" is one, equal inputs give equal weights. */
dg_status network_train(network *net, const training_job *job, dg_error *error);

/* On a clock that never goes back. */
double seconds_now(void);

#endif
