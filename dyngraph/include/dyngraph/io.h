/* Model files: one safetensors file with the weights, the caller's metadata and a checksum over both. */
#ifndef DYNGRAPH_IO_H
#define DYNGRAPH_IO_H

#include "dyngraph/base.h"

DG_BEGIN_DECLARATIONS

enum {
    DG_MODEL_FORMAT = 1,            /* The version that is written, and the newest that is read. */
    DG_MAX_MODEL_HEADER = 32 << 20, /* Bytes of names, shapes and metadata. */
};

/* UTF-8, both. Keys are unique, and those that begin with "dyngraph." are the library's. */
typedef struct {
    const char *key, *value;
} dg_metadata;

/* Replaces `path` atomically: whatever happens, it holds the old model or the new one, whole. */
DG_API dg_status dg_model_save(const dg_model *model, const char *path, const dg_metadata *metadata,
                               size_t count, dg_error *error);
/* Whether a model could be saved at `path` now, to ask before a long run. Changes nothing. */
DG_API dg_status dg_model_check_writable(const char *path, dg_error *error);

/* Sets every parameter from the tensor of the same name. The file must be intact and hold exactly the model's
 * names and shapes; if not, the model is unchanged. Only a device that fails between the pass that checks and
 * the pass that copies can leave it partly loaded. */
DG_API dg_status dg_model_load(dg_model *model, const char *path, dg_error *error);

/* The same in two steps, for a model whose shape the metadata decides. Opening reads the whole file to verify
 * it, but holds only its header. A float32 safetensors file from elsewhere opens too, with no checksum to
 * verify. */
typedef struct dg_model_file dg_model_file;
DG_API dg_model_file *dg_model_file_open(const char *path, dg_error *error);
DG_API void dg_model_file_free(dg_model_file *file);
/* NULL if there is no such key. It belongs to the file. */
DG_API const char *dg_model_file_metadata(const dg_model_file *file, const char *key);
DG_API dg_status dg_model_file_load(dg_model_file *file, dg_model *model, dg_error *error);

DG_END_DECLARATIONS

#endif
