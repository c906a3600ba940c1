/* How a pool cuts chunks into blocks. A strategy is one file that defines a dg_strategy, and a row in
 * strategy.c. The pool does the rest for all of them: rounding, statistics, poisoning and returning chunks.
 */
#ifndef DG_ARENA_STRATEGY_H
#define DG_ARENA_STRATEGY_H

#include "arena/arena.h"
#include "arena/cache.h"

/* One space of one pool. */
typedef struct {
    dg_arena_pool *pool;
    dg_space space;
    bool exact;
    /* The strategy may open a window, which the pool then hands out without calling it. A clear empties it.
     */
    dg_arena_window window;
    dg_chunk *window_chunk; /* Where the window lies. */
    dg_chunk *chunks;
    uint64_t grown_at;         /* The arena's count of returns when the last chunk was added. */
    size_t live, highest_live; /* Bytes handed out since the last clear, and the most before any clear. */
} dg_heap;

typedef struct {
    const char *name;
    /* `bytes` is a positive multiple of the space's alignment. */
    void *(*allocate)(dg_heap *heap, size_t bytes, dg_refusal *refusal);
} dg_strategy;

/* The sizes of chunk that would serve, in ascending order but for `fresh`. A cap or the budget may lower all
 * but the first. */
typedef struct {
    size_t least;
    size_t preferred, most; /* Of a cached chunk. */
    size_t fresh;           /* Of a chunk from the system. */
    /* For many small blocks, which any size serves: such requests keep to powers of two where they can, and
     * so leave the chunks that were made for large blocks to them. */
    bool shared;
} dg_chunk_request;

/* Adds a chunk to the heap, until the pool is cleared. NULL, with `refusal` filled, if it cannot be had. */
dg_chunk *dg_heap_grow(dg_heap *heap, dg_chunk_request request, dg_refusal *refusal);

extern const dg_strategy dg_bump_strategy;

/* The default is first. NULL past the last. */
const dg_strategy *dg_strategy_at(size_t index);
/* The default for NULL; NULL for an unknown name. */
const dg_strategy *dg_strategy_named(const char *name);

#endif
