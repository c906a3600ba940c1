/* A pool's life, its slow path and its statistics. */
#include "arena/internal.h"
#include "arena/poison.h"
#include "arena/sizes.h"

#include <stdlib.h>
#include <string.h>

/* Poisoned bytes after each block; a multiple of every alignment. */
enum { RED_ZONE = DG_VALUE_ALIGNMENT };

#define LOAD(field) atomic_load_explicit(&(field), memory_order_relaxed)
#define STORE(field, value) atomic_store_explicit(&(field), (value), memory_order_relaxed)

static dg_arena_pool *take_header(dg_arena *arena, const char *name, bool exact, dg_refusal *refusal) {
    dg_arena_pool *pool = arena->spare_pools;
    if (pool && !exact) {
        arena->spare_pools = pool->older;
        dg_budget_reuse(arena, sizeof *pool);
        return pool;
    }
    if (dg_budget_room(arena) < sizeof *pool) {
        dg_refuse_over_budget(refusal, arena, name, sizeof *pool);
        return NULL;
    }
    dg_budget_make_way(arena, sizeof *pool);
    pool = malloc(sizeof *pool);
    if (pool)
        dg_budget_charge(arena, sizeof *pool);
    else
        dg_refuse_by_system(refusal, name, sizeof *pool);
    return pool;
}

static void return_header(dg_arena *arena, dg_arena_pool *pool) {
    if (pool->heaps[DG_VALUES].exact) {
        arena->stats.reserved -= sizeof *pool;
        free(pool);
    } else {
        arena->stats.cached += sizeof *pool;
        pool->older = arena->spare_pools;
        arena->spare_pools = pool;
    }
}

dg_arena_pool *dg_arena_pool_new(dg_arena *arena, const dg_arena_pool_options *options, dg_refusal *refusal) {
    char name[DG_ARENA_NAME_SIZE] = "";
    if (options->name) memcpy(name, options->name, strnlen(options->name, sizeof name - 1));
    const dg_strategy *strategy = dg_strategy_named(options->strategy);
    if (!strategy) {
        dg_refuse(refusal, "pool \"%s\": there is no strategy \"%s\"", name, options->strategy);
        return NULL;
    }
    pthread_mutex_lock(&arena->lock);
    dg_arena_pool *pool = take_header(arena, name, options->exact, refusal);
    if (pool) {
        *pool = (dg_arena_pool){
            .arena = arena, .strategy = strategy, .owner = options->owner, .older = arena->newest};
        memcpy(pool->name, name, sizeof name);
        for (int space = 0; space < DG_SPACE_COUNT; space++)
            pool->heaps[space] = (dg_heap){.pool = pool, .space = (dg_space)space, .exact = options->exact};
        *(arena->newest ? &arena->newest->newer : &arena->oldest) = pool;
        arena->newest = pool;
    }
    pthread_mutex_unlock(&arena->lock);
    return pool;
}

void dg_arena_pool_free(dg_arena_pool *pool) {
    if (!pool) return;
    dg_arena *arena = pool->arena;
    dg_chunks_return(pool);
    pthread_mutex_lock(&arena->lock);
    *(pool->older ? &pool->older->newer : &arena->oldest) = pool->newer;
    *(pool->newer ? &pool->newer->older : &arena->newest) = pool->older;
    return_header(arena, pool);
    pthread_mutex_unlock(&arena->lock);
}

/* What dg_arena_alloc has handed out that the heap has not yet heard of. */
static size_t unsettled_bytes(const dg_arena_pool *pool, int space) {
    const char *cursor = pool->windows[space].cursor;
    return cursor ? (size_t)(cursor - pool->heaps[space].window.cursor) : 0;
}

static size_t live_bytes(const dg_arena_pool *pool) {
    size_t live = 0;
    for (int space = 0; space < DG_SPACE_COUNT; space++)
        live += pool->heaps[space].live + unsettled_bytes(pool, space);
    return live;
}

static void publish_live(dg_arena_pool *pool) {
    size_t live = live_bytes(pool);
    STORE(pool->live, live);
    STORE(pool->peak, dg_size_max(LOAD(pool->peak), live));
}

static void settle(dg_arena_pool *pool, int space) {
    if (!pool->windows[space].cursor) return;
    pool->heaps[space].live += unsettled_bytes(pool, space);
    pool->heaps[space].window.cursor = pool->windows[space].cursor;
}

static bool is_poisoned(const dg_arena_pool *pool, dg_space space) {
    return pool->arena->poisoning && pool->arena->depots[space]->source.host_accessible;
}

static size_t rounded_size(dg_space space, size_t bytes) {
    return dg_size_round_up(dg_size_max(bytes, 1),
                            space == DG_VALUES ? DG_VALUE_ALIGNMENT : DG_RECORD_ALIGNMENT);
}

/* Lets dg_arena_alloc use the heap's window, unless every request must be seen here. */
static void show_window(dg_arena_pool *pool, dg_space space) {
    bool hidden = is_poisoned(pool, space) || (space == DG_VALUES && pool->released.count > 0);
    pool->windows[space] = hidden ? (dg_arena_window){0} : pool->heaps[space].window;
}

void *dg_arena_alloc_slow(dg_arena_pool *pool, dg_space space, size_t bytes, dg_refusal *refusal) {
    if (bytes > DG_LARGEST_REQUEST) {
        dg_refuse_by_system(refusal, pool->name, bytes);
        return NULL;
    }
    dg_heap *heap = &pool->heaps[space];
    bool poisoned = is_poisoned(pool, space);
    size_t rounded = rounded_size(space, bytes), padded = poisoned ? rounded + RED_ZONE : rounded;
    settle(pool, space);
    pool->request = bytes;
    void *block =
        space == DG_VALUES && pool->released.count > 0 ? dg_released_take(&pool->released, padded) : NULL;
    if (!block) block = pool->strategy->allocate(heap, padded, refusal);
    show_window(pool, space);
    if (!block) return NULL;
    if (poisoned) dg_unpoison(block, bytes);
    heap->live += rounded;
    publish_live(pool);
    return block;
}

void dg_arena_release(dg_arena_pool *pool, void *block, size_t bytes) {
    dg_heap *heap = &pool->heaps[DG_VALUES];
    const dg_arena *arena = pool->arena;
    size_t rounded = rounded_size(DG_VALUES, bytes);
    if ((arena->poisoning || arena->fill_cleared) && arena->depots[DG_VALUES]->source.host_accessible)
        dg_mark_dead(arena, block, bytes);
    if (!dg_released_put(&pool->released, pool, block,
                         is_poisoned(pool, DG_VALUES) ? rounded + RED_ZONE : rounded))
        return;
    settle(pool, DG_VALUES);
    pool->windows[DG_VALUES] = (dg_arena_window){0};
    size_t live = live_bytes(pool);
    STORE(pool->peak, dg_size_max(LOAD(pool->peak), live));
    STORE(pool->live, live - rounded);
    heap->highest_live = dg_size_max(heap->highest_live, heap->live);
    heap->live -= rounded;
}

void dg_arena_pool_shrink(dg_arena_pool *pool) {
    if (pool->released.count == 0) return;
    dg_heap *heap = &pool->heaps[DG_VALUES];
    dg_chunk *idle = dg_released_extract_chunks(&pool->released, heap);
    if (idle) dg_chunks_return_some(heap, idle);
    show_window(pool, DG_VALUES);
}

void dg_arena_pool_clear(dg_arena_pool *pool) {
    STORE(pool->clears, LOAD(pool->clears) + 1);
    if (pool->reserved == 0) return;
    publish_live(pool);
    for (int space = 0; space < DG_SPACE_COUNT; space++) {
        dg_heap *heap = &pool->heaps[space];
        heap->highest_live = dg_size_max(heap->highest_live, heap->live + unsettled_bytes(pool, space));
        heap->live = 0;
        heap->window_chunk = NULL;
        pool->windows[space] = heap->window = (dg_arena_window){0};
    }
    pool->released = (dg_released){0};
    STORE(pool->live, 0);
    dg_chunks_return(pool);
}

void dg_arena_pool_set_cap(dg_arena_pool *pool, size_t cap) {
    pthread_mutex_lock(&pool->arena->lock);
    pool->cap = cap;
    pthread_mutex_unlock(&pool->arena->lock);
}

static dg_arena_pool_stats published_stats(const dg_arena_pool *pool) {
    dg_arena_pool_stats stats = {.live = LOAD(pool->live),
                                 .peak = LOAD(pool->peak),
                                 .reserved = pool->reserved,
                                 .peak_reserved = pool->peak_reserved,
                                 .cap = pool->cap,
                                 .system_allocations = pool->system_allocations,
                                 .clears = LOAD(pool->clears)};
    stats.peak = dg_size_max(stats.peak, stats.live);
    memcpy(stats.name, pool->name, sizeof stats.name);
    return stats;
}

dg_arena_pool_stats dg_arena_pool_get_stats(const dg_arena_pool *pool) {
    dg_arena_pool_stats stats = published_stats(pool);
    stats.live = live_bytes(pool);
    stats.peak = dg_size_max(stats.peak, stats.live);
    return stats;
}

bool dg_arena_pool_at(dg_arena *arena, size_t index, dg_arena_pool_stats *row) {
    pthread_mutex_lock(&arena->lock);
    const dg_arena_pool *pool = arena->oldest;
    for (; pool && index > 0; index--) pool = pool->newer;
    if (pool) *row = published_stats(pool);
    pthread_mutex_unlock(&arena->lock);
    return pool != NULL;
}

void dg_arena_reset_peaks(dg_arena *arena) {
    pthread_mutex_lock(&arena->lock);
    arena->stats.peak_reserved = arena->stats.reserved;
    arena->stats.peak_in_use = dg_budget_in_use(arena);
    for (dg_arena_pool *pool = arena->oldest; pool; pool = pool->newer) {
        pool->peak_reserved = pool->reserved;
        STORE(pool->peak, 0);
        publish_live(pool);
    }
    pthread_mutex_unlock(&arena->lock);
}
