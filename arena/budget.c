/* The count of reserved bytes, and releasing the cache to keep it under the limit. */
#include "arena/internal.h"
#include "arena/poison.h"
#include "arena/sizes.h"

#include <stdlib.h>

size_t dg_budget_in_use(const dg_arena *arena) {
    return arena->stats.reserved - arena->stats.cached;
}

size_t dg_budget_room(const dg_arena *arena) {
    return arena->stats.limit ? arena->stats.limit - dg_budget_in_use(arena) : SIZE_MAX;
}

static void note_use(dg_arena *arena) {
    arena->stats.peak_in_use = dg_size_max(arena->stats.peak_in_use, dg_budget_in_use(arena));
}

void dg_budget_charge(dg_arena *arena, size_t bytes) {
    arena->stats.system_allocations++;
    arena->stats.reserved += bytes;
    arena->stats.peak_reserved = dg_size_max(arena->stats.peak_reserved, arena->stats.reserved);
    note_use(arena);
}

void dg_budget_reuse(dg_arena *arena, size_t bytes) {
    arena->stats.cached -= bytes;
    note_use(arena);
}

void dg_budget_release_chunk(dg_arena *arena, dg_depot *depot, dg_chunk *chunk) {
    dg_chunk_fence(depot, chunk);
    if (arena->poisoning && depot->source.host_accessible) dg_unpoison(chunk->start, chunk->size);
    depot->source.release(depot->source.state, chunk->start, chunk->size);
    arena->stats.reserved -= chunk->size + sizeof *chunk;
    free(chunk);
}

/* Largest first: the cache is shrunk for a request that none of its chunks could serve, and the chunk that
 * takes their place stands in best for the large ones. */
static void shrink_depot(dg_arena *arena, dg_depot *depot, size_t bytes) {
    while (arena->stats.cached > bytes) {
        dg_chunk *chunk = dg_cache_take_largest(&depot->cache);
        if (!chunk) return;
        arena->stats.cached -= chunk->size + sizeof *chunk;
        dg_budget_release_chunk(arena, depot, chunk);
    }
}

void dg_budget_shrink_cache(dg_arena *arena, size_t bytes) {
    shrink_depot(arena, &arena->host, bytes);
    shrink_depot(arena, &arena->device, bytes);
    while (arena->stats.cached > bytes && arena->spare_pools) {
        dg_arena_pool *pool = arena->spare_pools;
        arena->spare_pools = pool->older;
        arena->stats.cached -= sizeof *pool;
        arena->stats.reserved -= sizeof *pool;
        free(pool);
    }
}

void dg_budget_make_way(dg_arena *arena, size_t bytes) {
    dg_budget_shrink_cache(arena, dg_budget_room(arena) - bytes);
}
