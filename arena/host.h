/* Chunks of ordinary memory. */
#ifndef DG_ARENA_HOST_H
#define DG_ARENA_HOST_H

#include "arena/arena.h"

enum { DG_HUGE_PAGE_SIZE = 2 << 20 };

extern const dg_chunk_source dg_host_source;

/* The least size of a chunk that holds `bytes`: whole cache lines, or whole pages if it is to be mapped. */
size_t dg_chunk_size_for(size_t bytes);
/* Has the C library give the released small chunks back to the system. */
void dg_host_trim(void);

#endif
