/* Models: named parameters and lookup tables. Any number of threads may read one; changing it needs exclusive
 * access. */
#ifndef DYNGRAPH_MODEL_H
#define DYNGRAPH_MODEL_H

#include "dyngraph/base.h"

DG_BEGIN_DECLARATIONS

/* `name` names the model's pool in statistics. `seed` decides the initial values. Once a model is freed,
 * nodes that use its parameters can no longer be computed or differentiated. */
DG_API dg_model *dg_model_new(dg_context *context, const char *name, uint64_t seed, dg_error *error);
DG_API void dg_model_free(dg_model *model);
DG_API dg_context *dg_model_context(const dg_model *model);

typedef enum {
    DG_INIT_GLOROT,   /* Uniform within scale * sqrt(3 * rank / sum of dimensions); for a table, of one entry.
                       */
    DG_INIT_CONSTANT, /* `scale` everywhere. */
    DG_INIT_UNIFORM,  /* Within +-scale. */
    DG_INIT_NORMAL,   /* With deviation `scale`. */
} dg_init_kind;

typedef struct {
    dg_init_kind kind;
    float scale;
} dg_init;
#define DG_GLOROT ((dg_init){DG_INIT_GLOROT, 1})
#define DG_ZEROS ((dg_init){DG_INIT_CONSTANT, 0})

/* A parameter belongs to its model. Names are unique, and copied. A weight is [out, in].
 * A failure gives NULL, and is kept by the model, so that a network can add everything and check once. */
DG_API dg_param *dg_model_add(dg_model *model, const char *name, dg_shape shape, dg_init init);
/* A lookup table of shape [entries, ...], of which an update touches only the entries that were looked up. */
DG_API dg_param *dg_model_add_table(dg_model *model, const char *name, dg_shape shape, dg_init init);
/* The first failure to add to the model; its status is DG_OK if there is none. It belongs to the model. */
DG_API const dg_error *dg_model_error(const dg_model *model);

DG_API size_t dg_model_count(const dg_model *model);
/* In order of creation; NULL past the last. */
DG_API dg_param *dg_model_at(const dg_model *model, size_t index);
/* NULL if there is none. */
DG_API dg_param *dg_model_find(const dg_model *model, const char *name);
/* What the model's pool reserves. */
DG_API size_t dg_model_bytes(const dg_model *model);

DG_API const char *dg_param_name(const dg_param *param);
DG_API dg_shape dg_param_shape(const dg_param *param);
DG_API bool dg_param_is_table(const dg_param *param);
/* Copy `count` values out or in, starting `first` values into the row-major order. Writing makes a new
 * version. */
DG_API dg_status dg_param_read(const dg_param *param, size_t first, float *values, size_t count,
                               dg_error *error);
DG_API dg_status dg_param_write(dg_param *param, size_t first, const float *values, size_t count,
                                dg_error *error);

/* Zeroed gradients for the parameters that the model has now. One thread at a time. */
DG_API dg_gradients *dg_gradients_new(dg_model *model, dg_error *error);
DG_API void dg_gradients_free(dg_gradients *gradients);
DG_API void dg_gradients_zero(dg_gradients *gradients);
/* Copies out the whole gradient of `param`; `count` must be its number of values. */
DG_API dg_status dg_gradients_read(dg_gradients *gradients, const dg_param *param, float *values,
                                   size_t count, dg_error *error);

DG_END_DECLARATIONS

#endif
