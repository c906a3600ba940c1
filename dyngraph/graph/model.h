#ifndef DG_GRAPH_MODEL_H
#define DG_GRAPH_MODEL_H

#include "dyngraph/graph/queue.h"
#include "dyngraph/graph/shape.h"
#include "dyngraph/model.h"

#include <pthread.h>

struct dg_param {
    dg_model *model;
    const char *name;
    size_t index;
    dg_shape shape;
    int64_t count;  /* Values, as the user sees them. */
    int64_t stored; /* Floats in memory, padding included. */
    int64_t block_offset;
    dg_matrix matrix; /* The weights, with the first dimension as rows. */
    bool table;
    uint64_t changed_at; /* By the context's clock; UINT64_MAX once the model is freed. */
};

/* Graphs, gradients and trainers hold references, so its records outlast dg_model_free and they can say what
 * happened. */
struct dg_model {
    dg_queue queue;
    pthread_mutex_t reading; /* Readers on several threads share the queue. */
    dg_arena_pool *records;
    dg_arena_pool *weights; /* NULL once freed. */
    atomic_size_t references;
    dg_param **params;
    size_t count, capacity;
    int64_t block_floats;
    uint64_t seed;
    dg_error error;
};

dg_model *dg_model_retain(dg_model *model);
void dg_model_release(dg_model *model);

/* Copies a row-major range out of, or into, device memory that is laid out as the parameter's weights are. */
void dg_param_download(dg_queue *queue, const dg_param *param, const float *stored, size_t first,
                       float *values, size_t count);
void dg_param_upload(dg_queue *queue, const dg_param *param, float *stored, size_t first, const float *values,
                     size_t count);

/* Gives a new parameter its first values. */
void dg_param_initialise(dg_param *param, dg_init init);

/* A zeroed block in a new pool: `copies` runs of `block_floats`, in which each parameter has its
 * `block_offset`. */
float *dg_model_new_block(const dg_model *model, dg_queue *queue, const char *name, int copies,
                          dg_arena_pool **pool, dg_error *error);

#endif
