/* First fit over gaps that are listed, by address, in the gaps themselves. Chunks are few and are cached, so
 * the list stays short. */
#include "arena/buffer.h"

#include "arena/sizes.h"

enum { UNIT = 64 };

typedef struct dg_buffer_gap {
    struct dg_buffer_gap *higher;
    size_t size;
} gap;

void dg_buffer_open(dg_buffer *buffer, void *start, size_t bytes) {
    size_t skipped = -(uintptr_t)start & (UNIT - 1);
    buffer->lowest = bytes >= skipped + UNIT ? (gap *)((char *)start + skipped) : NULL;
    if (buffer->lowest) *buffer->lowest = (gap){NULL, (bytes - skipped) / UNIT * UNIT};
}

static void *acquire(void *state, size_t bytes) {
    bytes = dg_size_round_up(bytes, UNIT);
    gap **link = &((dg_buffer *)state)->lowest;
    while (*link && (*link)->size < bytes) link = &(*link)->higher;
    gap *fit = *link;
    if (!fit) return NULL;
    fit->size -= bytes;
    if (fit->size == 0) *link = fit->higher;
    return (char *)fit + fit->size;
}

static void join_higher(gap *lower) {
    if (lower->higher && (char *)lower + lower->size == (char *)lower->higher)
        *lower = (gap){lower->higher->higher, lower->size + lower->higher->size};
}

static void release(void *state, void *chunk, size_t bytes) {
    gap **link = &((dg_buffer *)state)->lowest, *lower = NULL, *freed = chunk;
    for (; *link && *link < freed; link = &lower->higher) lower = *link;
    *freed = (gap){*link, dg_size_round_up(bytes, UNIT)};
    *link = freed;
    join_higher(freed);
    if (lower) join_higher(lower);
}

dg_chunk_source dg_buffer_source(dg_buffer *buffer) {
    return (dg_chunk_source){
        .state = buffer, .acquire = acquire, .release = release, .host_accessible = true};
}
