/* One function for each size of tile, so that all its sums stay in registers. */
#include "kernels/vector/tile.h"

INLINE void store_sums(const tile *t, int rows, int vectors, vec sums[][TILE_PANELS * PANEL_VECTORS]) {
    dg_rows y = t->y, addend = t->addend;
    int64_t offset = t->y_offset, y_panel = t->y_panel;
    if (addend) {
        UNROLL for (int r = 0; r < rows; r++) {
            float *to = y[r] + offset, *from = addend[r] + offset;
            UNROLL for (int v = 0; v < vectors; v++) {
                int64_t at = v / PANEL_VECTORS * y_panel + (int64_t)(v % PANEL_VECTORS) * LANES;
                v_store(to + at, sums[r][v] + v_load(from + at));
            }
        }
        return;
    }
    UNROLL for (int r = 0; r < rows; r++) {
        float *to = y[r] + offset;
        UNROLL for (int v = 0; v < vectors; v++)
            v_store(to + v / PANEL_VECTORS * y_panel + (int64_t)(v % PANEL_VECTORS) * LANES, sums[r][v]);
    }
}

INLINE void multiply(const tile *t, int rows, int panels) {
    if (rows > TILE_ROWS || panels > PANELS_BESIDE(rows)) return;
    const int vectors = panels * PANEL_VECTORS;
    vec sums[6][TILE_PANELS * PANEL_VECTORS];
    const float *a[6];
    UNROLL for (int r = 0; r < rows; r++) {
        a[r] = t->a[r];
        UNROLL for (int v = 0; v < vectors; v++) sums[r][v] = v_zero();
    }

    const int64_t a_step = t->a_step, b_step = t->b_step, b_panel = t->b_panel;
    int64_t k = t->a_offset, end = k + t->depth * a_step, b_at = 0;
    uintptr_t ahead = t->ahead;
    do {
        UNROLL for (int p = 0; p < panels; p++) prefetch(ahead + (uintptr_t)(p * b_panel) * sizeof(float));
        UNROLL for (int v = 0; v < vectors; v++) {
            vec b = v_load(t->b + b_at + v / PANEL_VECTORS * b_panel + (int64_t)(v % PANEL_VECTORS) * LANES);
            UNROLL for (int r = 0; r < rows; r++) sums[r][v] = v_fma(v_splat(a[r][k]), b, sums[r][v]);
        }
        ahead += t->ahead_step;
        b_at += b_step;
        k += a_step;
    } while (k != end);
    store_sums(t, rows, vectors, sums);
}

#define EACH_WIDTH(X, rows) X(rows, 1) X(rows, 2) X(rows, 3) X(rows, 4) X(rows, 5) X(rows, 6)
#define EACH_SIZE(X)                                                                                         \
    EACH_WIDTH(X, 1) EACH_WIDTH(X, 2) EACH_WIDTH(X, 3) EACH_WIDTH(X, 4) EACH_WIDTH(X, 5) EACH_WIDTH(X, 6)

#define TILE_FUNCTION(rows, panels)                                                                          \
    static void tile_##rows##x##panels(const tile *t) {                                                      \
        multiply(t, rows, panels);                                                                           \
    }
EACH_SIZE(TILE_FUNCTION)

#define TILE_ENTRY(rows, panels) [(rows)-1][(panels)-1] = tile_##rows##x##panels,
tile_function *const KERNEL(tiles)[6][TILE_PANELS] = {EACH_SIZE(TILE_ENTRY)};

void KERNEL(tile_ragged)(tile *t, int64_t rows, int64_t width) {
    _Alignas(LINE_BYTES) float sums[TILE_ROWS][TILE_PANELS * DG_PANEL];
    float *sum_rows[TILE_ROWS];
    for (int r = 0; r < TILE_ROWS; r++) sum_rows[r] = sums[r];
    dg_rows y = t->y, addend = t->addend;
    int64_t offset = t->y_offset;
    /* The tile is borrowed and put back: a wide copy of fields that were just written would stall. */
    t->y = sum_rows;
    t->addend = NULL;
    t->y_offset = 0;
    KERNEL(tiles)[rows - 1][width / DG_PANEL](t);
    t->y = y;
    t->addend = addend;
    t->y_offset = offset;

    for (int64_t r = 0; r < rows; r++) {
        float *to = y[r] + offset;
        if (addend) {
            const float *from = addend[r] + offset;
            EACH_VECTOR(width, v_put(to + j, v_load(sums[r] + j) + v_get(from + j, count), count));
        } else {
            EACH_VECTOR(width, v_put(to + j, v_load(sums[r] + j), count));
        }
    }
}
