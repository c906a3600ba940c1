/* Attention over scattered positions. It is bound by memory, so all the heads of a position are read in one
 * run, and a few rows go through their positions together: those that they share are fetched once. */
#include "kernels/vector/softmax.h"

#include <string.h>

enum { GROUP_ROWS = 4, BLOCK_POSITIONS = 4, BLEND_VECTORS = 8, KEY_LEAD = 2 };

/* Rows first <= row < end. A row's scores are [heads][pitch]. */
typedef struct {
    const dg_attend_cached *a;
    int64_t first, end, longest, pitch;
    float *scores;
} group;

INLINE float *scores_of(const group *g, int64_t row, int64_t head) {
    return g->scores + ((row - g->first) * g->a->heads + head) * g->pitch;
}

INLINE const float *position_of(const dg_attend_cached *a, int64_t row, int64_t p) {
    return p < a->lengths[row] ? a->positions[a->starts[row] + p] : NULL;
}

/* Asks for some heads of a later position. A long burst would stall, so rows that share it take turns. */
INLINE void prefetch_heads(const group *g, int64_t row, int64_t p, int64_t offset, int64_t head,
                           int64_t count) {
    const dg_attend_cached *a = g->a;
    const float *position = position_of(a, row, p);
    if (!position) return;
    bool shared = g->end - g->first == GROUP_ROWS &&
                  position == position_of(a, row == g->first ? g->end - 1 : g->first, p);
    int64_t step = shared ? GROUP_ROWS * LINE_FLOATS : LINE_FLOATS,
            end = smaller(head + count, a->heads) * a->size;
    for (int64_t j = head * a->size + (shared ? (row - g->first) * LINE_FLOATS : 0); j < end; j += step)
        prefetch((uintptr_t)(position + offset + j));
}

/* Heads past the last repeat it, and are not stored. */
INLINE void match(const group *g, int64_t row, int64_t p) {
    const dg_attend_cached *a = g->a;
    const float *query = a->query[row], *keys = position_of(a, row, p) + a->keys_at;
    for (int64_t head = 0; head < a->heads; head += 4) {
        prefetch_heads(g, row, p + KEY_LEAD, a->keys_at, head, 4);
        vec sums[4];
        int64_t at[4];
        UNROLL for (int h = 0; h < 4; h++) {
            sums[h] = v_zero();
            at[h] = smaller(head + h, a->heads - 1) * a->size;
        }
        EACH_VECTOR(a->size, UNROLL for (int h = 0; h < 4; h++) sums[h] = v_fma(
                                 v_get(query + at[h] + j, count), v_get(keys + at[h] + j, count), sums[h]));
        quad scores = v_sums(sums[0], sums[1], sums[2], sums[3]) * a->scale;
        UNROLL for (int h = 0; h < 4; h++) if (head + h < a->heads) scores_of(g, row, head + h)[p] =
            scores[h];
    }
}

static void weigh(const group *g, int64_t row, int64_t head) {
    const dg_attend_cached *a = g->a;
    float *scores = scores_of(g, row, head);
    int64_t length = a->lengths[row];
    for (int64_t p = 0; a->bias && p < length; p++)
        scores[p] += a->bias[head * a->distances + smaller(length - 1 - p, a->distances - 1)];
    KERNEL(softmax_row)(scores, scores, length);
}

INLINE void blend_vectors(float *result, const float *weights, dg_rows positions, int64_t taken, int64_t from,
                          int vectors, int count) {
    vec sums[BLEND_VECTORS];
    UNROLL for (int64_t v = 0; v < vectors; v++) sums[v] = v_get(result + v * LANES, count);
    for (int64_t p = 0; p < taken; p++)
        UNROLL for (int64_t v = 0; v < vectors; v++) sums[v] =
            v_fma(v_splat(weights[p]), v_get(positions[p] + from + v * LANES, count), sums[v]);
    UNROLL for (int64_t v = 0; v < vectors; v++) v_put(result + v * LANES, sums[v], count);
}

/* Adds one block of positions to the row's result. */
static void blend(const group *g, int64_t row, int64_t first) {
    enum { WIDE = BLEND_VECTORS * LANES, HALF = WIDE / 2 };
    const dg_attend_cached *a = g->a;
    dg_rows positions = a->positions + a->starts[row] + first;
    int64_t taken = smaller(BLOCK_POSITIONS, a->lengths[row] - first);
    for (int64_t head = 0; head < a->heads; head++) {
        for (int64_t p = 0; head % 2 == 0 && p < BLOCK_POSITIONS; p++)
            prefetch_heads(g, row, first + BLOCK_POSITIONS + p, a->values_at, head, 2);
        const float *weights = scores_of(g, row, head) + first;
        float *result = a->result[row] + head * a->size;
        int64_t from = a->values_at + head * a->size, at = 0;
        for (; at + WIDE <= a->size; at += WIDE)
            blend_vectors(result + at, weights, positions, taken, from + at, BLEND_VECTORS, LANES);
        for (; at + HALF <= a->size; at += HALF)
            blend_vectors(result + at, weights, positions, taken, from + at, BLEND_VECTORS / 2, LANES);
        EACH_VECTOR(a->size - at,
                    blend_vectors(result + at + j, weights, positions, taken, from + at + j, 1, count));
    }
}

static void attend_group(const group *g) {
    const dg_attend_cached *a = g->a;
    for (int64_t p = 0; p < g->longest; p++)
        for (int64_t row = g->first; row < g->end; row++)
            if (p < a->lengths[row]) match(g, row, p);
    for (int64_t row = g->first; row < g->end; row++) {
        for (int64_t head = 0; head < a->heads; head++) {
            for (int64_t p = 0; p < BLOCK_POSITIONS; p++) prefetch_heads(g, row, p, a->values_at, head, 1);
            weigh(g, row, head);
        }
        memset(a->result[row], 0, (size_t)(a->heads * a->size) * sizeof(float));
    }
    for (int64_t first = 0; first < g->longest; first += BLOCK_POSITIONS)
        for (int64_t row = g->first; row < g->end; row++)
            if (first < a->lengths[row]) blend(g, row, first);
}

void KERNEL(attend_cached)(dg_call *call, const dg_attend_cached *attend) {
    /* An odd number of cache lines, so that the heads' scores fall in different sets. */
    group g = {.a = attend,
               .pitch = (divide_up(longest_of(attend->lengths, attend->m), LINE_FLOATS) | 1) * LINE_FLOATS};
    g.scores = call->workspace(call, (size_t)(smaller(attend->m, GROUP_ROWS) * attend->heads * g.pitch) *
                                         sizeof(float));
    for (; g.scores && g.first < attend->m; g.first = g.end) {
        /* Rows that begin at different positions have none in common. */
        const float *root = position_of(attend, g.first, 0);
        int64_t most = smaller(g.first + GROUP_ROWS, attend->m);
        for (g.end = g.first + 1; g.end < most && position_of(attend, g.end, 0) == root;) g.end++;
        g.longest = longest_of(attend->lengths + g.first, g.end - g.first);
        attend_group(&g);
    }
}
