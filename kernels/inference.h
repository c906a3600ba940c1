/* The operands of the kernels that serve inference alone: weights in fewer bits, and attention over a cache.
 * Part of backend.h. */
#ifndef DG_KERNELS_INFERENCE_H
#define DG_KERNELS_INFERENCE_H

#include <stdint.h>

/* A matrix of bfloat16 or, if it has `scales`, of int8 from -127 to 127 with a scale for each row. It is
 * stored in panels of DG_CODED_PANEL rows, in which a row's columns go in pairs. Rows, and scales, are padded
 * with zeros to whole strips, and columns to whole pairs. Aligned to 32 bytes. */
enum { DG_CODED_PANEL = 16, DG_CODED_STRIP = 64, DG_CODED_MOST_COLUMNS = 1 << 20 };
typedef struct {
    void *data;
    float *scales;
    int64_t rows, columns;
} dg_coded;

#define DG_CODED_PAIRS(columns) (((columns) + 1) / 2)
#define DG_CODED_INDEX(columns, r, c)                                                                        \
    ((((r) / DG_CODED_PANEL * DG_CODED_PAIRS(columns) + (c) / 2) * DG_CODED_PANEL + (r) % DG_CODED_PANEL) *  \
         2 +                                                                                                 \
     (c) % 2)

/* Some rows of `w`, from the start of a strip. */
static inline dg_coded dg_coded_part(const dg_coded *w, int64_t first, int64_t rows) {
    dg_coded part = {(char *)w->data + DG_CODED_INDEX(w->columns, first, 0) * (w->scales ? 1 : 2),
                     w->scales ? w->scales + first : w->scales, rows, w->columns};
    return part;
}

/* A product with int8 weights divides each input by a step, and rounds it. The step is the least that keeps
 * every magnitude within the first of these and their sum within the second, so no 32-bit sum can overflow.
 */
enum { DG_INPUT_PEAK = 32767, DG_INPUT_TOTAL = 16000000 };

/* As dg_attend, where row i reads the lengths[i] positions from positions[starts[i]] on, and a position's
 * keys and values, of heads * size floats each, lie at the given offsets. */
typedef struct {
    int64_t m, heads, size, keys_at, values_at;
    float *const *positions;
    int64_t position_count;
    const int32_t *starts, *lengths;
    float scale;
    float *const *query, *const *result;
    /* NULL, or device memory [heads, distances]: by the distance from a row's last position, up to the last.
     */
    const float *bias;
    int64_t distances;
} dg_attend_cached;

#endif
