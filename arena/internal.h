/* The arena and its pools, as their own files see them. */
#ifndef DG_ARENA_INTERNAL_H
#define DG_ARENA_INTERNAL_H

#include "arena/released.h"
#include "arena/strategy.h"

#include <pthread.h>
#include <stdatomic.h>

/* A source of chunks, and those of its chunks that are idle. */
typedef struct {
    dg_chunk_source source;
    dg_chunk_cache cache;
} dg_depot;

struct dg_arena {
    pthread_mutex_t lock; /* Guards all that changes here, and the pools' fields that say so. */
    bool fill_cleared, poisoning;
    dg_depot *depots[DG_SPACE_COUNT]; /* Both are `host` unless values have a source of their own. */
    dg_arena_stats stats;
    /* Bytes of the chunks in pools that use the cache: now, and at most since the last trim. */
    size_t working, highest_working;
    uint64_t returns; /* Times that a pool has given its chunks back. */
    dg_arena_pool *oldest, *newest;
    dg_arena_pool *spare_pools; /* Freed, and counted as cached. */
    dg_depot host, device;
};

struct dg_arena_pool {
    /* First, for dg_arena_alloc. They run ahead of the heaps' windows, or stay empty when poisoning. */
    dg_arena_window windows[DG_SPACE_COUNT];
    dg_heap heaps[DG_SPACE_COUNT];
    dg_released released; /* While it has blocks, the inline window for values stays empty. */
    dg_arena *arena;
    const dg_strategy *strategy;
    void *owner;
    size_t request; /* The size being asked for, as the caller gave it, for refusals. */
    /* Written by the pool's thread without the lock, and read by any. */
    _Atomic size_t live, peak;
    _Atomic uint64_t clears;
    /* Written under the lock. */
    size_t reserved, peak_reserved, cap;
    uint64_t system_allocations;
    dg_arena_pool *older, *newer;
    char name[DG_ARENA_NAME_SIZE];
};

/* budget.c; the caller holds the lock. */

size_t dg_budget_in_use(const dg_arena *arena);
/* What could still be reserved once the cache was released; SIZE_MAX without a limit. */
size_t dg_budget_room(const dg_arena *arena);
/* Counts `bytes` that the system has just given. */
void dg_budget_charge(dg_arena *arena, size_t bytes);
/* Counts `bytes` that have just left the cache for a pool. */
void dg_budget_reuse(dg_arena *arena, size_t bytes);
/* Releases cached memory until no more than `bytes` is left. */
void dg_budget_shrink_cache(dg_arena *arena, size_t bytes);
/* Releases cached memory until `bytes`, for which there is room, can be charged. */
void dg_budget_make_way(dg_arena *arena, size_t bytes);
void dg_budget_release_chunk(dg_arena *arena, dg_depot *depot, dg_chunk *chunk);

/* chunks.c */

/* Waits until the chunk's last owner has finished with it. */
void dg_chunk_fence(const dg_depot *depot, dg_chunk *chunk);
/* Gives up `chunks`, which the heap no longer lists. */
void dg_chunks_return_some(const dg_heap *heap, dg_chunk *chunks);
/* Makes memory that was handed out loud to touch, as far as the arena's settings ask. */
void dg_mark_dead(const dg_arena *arena, void *start, size_t bytes);
/* Takes every chunk from the pool, for the cache or the system. */
void dg_chunks_return(dg_arena_pool *pool);

/* refusal.c. `refusal` may be NULL. */

void dg_refuse(dg_refusal *refusal, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* Adds the pools that hold most to the message; the caller holds the lock. */
void dg_refusal_add_holders(dg_refusal *refusal, const dg_arena *arena);
/* The caller holds the lock. */
void dg_refuse_over_budget(dg_refusal *refusal, const dg_arena *arena, const char *pool, size_t bytes);
void dg_refuse_by_system(dg_refusal *refusal, const char *pool, size_t bytes);

#endif
