/* A binary heap of scored indices, best first; the lower index wins a tie. */
#ifndef DG_SEARCH_RANKING_H
#define DG_SEARCH_RANKING_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    double score;
    int32_t index;
} dg_ranked;

static inline bool dg_ranks_before(dg_ranked a, dg_ranked b) {
    return a.score > b.score || (a.score == b.score && a.index < b.index);
}

static inline void dg_ranking_sift(dg_ranked *heap, size_t count, size_t at) {
    dg_ranked sinking = heap[at];
    for (size_t child = 2 * at + 1; child < count; at = child, child = 2 * at + 1) {
        if (child + 1 < count && dg_ranks_before(heap[child + 1], heap[child])) child++;
        if (!dg_ranks_before(heap[child], sinking)) break;
        heap[at] = heap[child];
    }
    heap[at] = sinking;
}

static inline void dg_ranking_build(dg_ranked *heap, size_t count) {
    for (size_t at = count / 2; at-- > 0;) dg_ranking_sift(heap, count, at);
}

/* Moves the best to heap[count - 1], and leaves a heap of the others before it. */
static inline void dg_ranking_pop(dg_ranked *heap, size_t count) {
    dg_ranked best = heap[0];
    heap[0] = heap[count - 1];
    heap[count - 1] = best;
    dg_ranking_sift(heap, count - 1, 0);
}

#endif
