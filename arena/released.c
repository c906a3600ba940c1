#include "arena/released.h"

#include <string.h>

enum { BUCKET_BITS = 5, BUCKET_COUNT = 1 << BUCKET_BITS };

/* A bucket chains the newest block of each size, and that one the older blocks of its size. */
struct dg_released_block {
    dg_released_block *next_size, *older;
    char *start;
    size_t size;
};

/* Where the newest block of that size is linked, or would be. */
static dg_released_block **link_for(const dg_released *released, size_t size) {
    dg_released_block **link =
        &released->buckets[((uint64_t)size * 0x9E3779B97F4A7C15U) >> (64 - BUCKET_BITS)];
    while (*link && (*link)->size != size) link = &(*link)->next_size;
    return link;
}

static bool make_buckets(dg_released *released, dg_heap *heap) {
    size_t bytes = BUCKET_COUNT * sizeof(dg_released_block *);
    released->buckets = dg_heap_note(heap, bytes, NULL);
    if (released->buckets) memset(released->buckets, 0, bytes);
    return released->buckets != NULL;
}

bool dg_released_put(dg_released *released, dg_heap *heap, void *block, size_t size) {
    if (!released->buckets && !make_buckets(released, heap)) return false;
    dg_released_block *entry = released->spare;
    if (entry)
        released->spare = entry->older;
    else
        entry = dg_heap_note(heap, sizeof *entry, NULL);
    if (!entry) return false;
    dg_released_block **link = link_for(released, size), *older = *link;
    *entry = (dg_released_block){older ? older->next_size : NULL, older, block, size};
    *link = entry;
    released->count++;
    return true;
}

static void recycle(dg_released *released, dg_released_block *entry) {
    entry->older = released->spare;
    released->spare = entry;
    released->count--;
}

/* Puts `newest`, which may be NULL, in the place of the entry at `link`. */
static void relink(dg_released_block **link, dg_released_block *newest) {
    dg_released_block *next_size = (*link)->next_size;
    if (newest) newest->next_size = next_size;
    *link = newest ? newest : next_size;
}

void *dg_released_take(dg_released *released, size_t size) {
    dg_released_block **link = link_for(released, size), *entry = *link;
    if (!entry) return NULL;
    relink(link, entry->older);
    recycle(released, entry);
    return entry->start;
}

/* Searches on from `near`: blocks are mostly released in the order they were made, so that is the one, or the
 * next. */
static dg_chunk *chunk_of(const dg_heap *heap, dg_chunk *near, const char *start) {
    while ((uintptr_t)start - (uintptr_t)near->start >= near->size)
        near = near->next ? near->next : heap->chunks;
    return near;
}

static void count_idle_bytes(const dg_released *released, const dg_heap *heap) {
    for (dg_chunk *chunk = heap->chunks; chunk; chunk = chunk->next) chunk->idle = chunk->unused;
    if (heap->window_chunk) heap->window_chunk->idle += (size_t)(heap->window.end - heap->window.cursor);
    dg_chunk *chunk = heap->chunks;
    for (int bucket = 0; chunk && bucket < BUCKET_COUNT; bucket++)
        for (const dg_released_block *newest = released->buckets[bucket]; newest; newest = newest->next_size)
            for (const dg_released_block *entry = newest; entry; entry = entry->older) {
                chunk = chunk_of(heap, chunk, entry->start);
                chunk->idle += entry->size;
            }
}

/* Of the blocks from `newest` on, forgets those in idle chunks, and returns the newest that is left. */
static dg_released_block *forget_idle(dg_released *released, const dg_heap *heap, dg_released_block *newest) {
    dg_chunk *chunk = heap->chunks;
    for (dg_released_block **link = &newest; *link;) {
        dg_released_block *entry = *link;
        chunk = chunk_of(heap, chunk, entry->start);
        if (chunk->idle < chunk->size) {
            link = &entry->older;
        } else {
            *link = entry->older;
            recycle(released, entry);
        }
    }
    return newest;
}

static dg_chunk *unlink_idle_chunks(dg_heap *heap) {
    dg_chunk *idle = NULL;
    for (dg_chunk **link = &heap->chunks; *link;) {
        dg_chunk *chunk = *link;
        if (chunk->idle < chunk->size) {
            link = &chunk->next;
            continue;
        }
        *link = chunk->next;
        chunk->next = idle;
        idle = chunk;
        if (chunk != heap->window_chunk) continue;
        heap->window = (dg_arena_window){0};
        heap->window_chunk = NULL;
    }
    return idle;
}

dg_chunk *dg_released_extract_chunks(dg_released *released, dg_heap *heap) {
    if (!heap->chunks) return NULL;
    count_idle_bytes(released, heap);
    for (int bucket = 0; bucket < BUCKET_COUNT; bucket++)
        for (dg_released_block **link = &released->buckets[bucket]; *link;) {
            dg_released_block *left = forget_idle(released, heap, *link);
            relink(link, left);
            if (left) link = &left->next_size;
        }
    return unlink_idle_chunks(heap);
}
