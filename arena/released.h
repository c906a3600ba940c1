/* The blocks of values that a pool has been given back, by size. The list lies in the pool's own records, as
 * the blocks may be device memory, and so ends with a clear. */
#ifndef DG_ARENA_RELEASED_H
#define DG_ARENA_RELEASED_H

#include "arena/strategy.h"

typedef struct dg_released_block dg_released_block;

typedef struct {
    size_t count;
    dg_released_block **buckets; /* Made on first use. */
    dg_released_block *spare;    /* Entries to use again. */
} dg_released;

/* False if the pool has no memory for the entry. */
bool dg_released_put(dg_released *released, dg_heap *heap, void *block, size_t size);
/* The newest block of exactly that size, or NULL. At least one block must be listed. */
void *dg_released_take(dg_released *released, size_t size);
/* Removes from the heap the chunks that hold no live block, forgets their blocks, and returns those chunks.
 * At least one block must be listed. */
dg_chunk *dg_released_extract_chunks(dg_released *released, dg_heap *heap);

#endif
