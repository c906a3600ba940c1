/* The checksum of a model file is the sum of one hash for each metadata entry and one for each tensor. It
 * depends on neither order nor spacing, so a file that another safetensors writer has copied still verifies.
 */
#ifndef DYNGRAPH_IO_CHECKSUM_H
#define DYNGRAPH_IO_CHECKSUM_H

#include <jansson.h>

#include "dyngraph/base.h"

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "model files are little-endian, and are read and written without conversion"
#endif

#define METADATA_KEY "__metadata__"
#define RESERVED_PREFIX "dyngraph."
#define FORMAT_KEY RESERVED_PREFIX "format"
#define CHECKSUM_KEY RESERVED_PREFIX "checksum"

/* A tensor is hashed in pieces of this size, each seeded with the hash before it: it is part of the format.
 */
enum { PIECE_VALUES = 16384, CHECKSUM_DIGITS = 16 };

static inline size_t piece_length(size_t first, size_t total) {
    return total - first < PIECE_VALUES ? total - first : PIECE_VALUES;
}

/* XXH64. */
uint64_t dg_checksum_bytes(const void *bytes, size_t length, uint64_t seed);
/* The seed for a tensor's first piece. */
uint64_t dg_checksum_tensor_start(const char *name, dg_shape shape);
/* The sum over an object of strings, the checksum's own entry aside. */
uint64_t dg_checksum_metadata(json_t *metadata);
void dg_checksum_print(uint64_t checksum, char digits[CHECKSUM_DIGITS + 1]);

#endif
