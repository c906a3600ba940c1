/* A safetensors file's header, checked against the file: an 8-byte length, that much JSON, then the tensors.
 */
#ifndef DYNGRAPH_IO_SAFETENSORS_H
#define DYNGRAPH_IO_SAFETENSORS_H

#include <jansson.h>

#include "dyngraph/base.h"

typedef struct {
    const char *name;
    dg_shape shape;
    uint64_t begin, end; /* From the start of the file. */
} dg_stored_tensor;

typedef struct {
    char *path;
    int descriptor;
    json_t *header;
    json_t *metadata;          /* An object of strings within the header, or NULL. */
    dg_stored_tensor *tensors; /* In the order of their data, which they cover exactly. */
    size_t count;
} dg_safetensors;

/* Close the file after a failure too. */
dg_status dg_safetensors_open(dg_safetensors *file, const char *path, dg_error *error);
void dg_safetensors_close(dg_safetensors *file);

#endif
