/* One function for each size of tile, so that all its sums stay in registers. */
#include "kernels/vector/tile.h"

INLINE int64_t vector_at(int64_t v, int64_t panel_pitch) {
    return v / PANEL_VECTORS * panel_pitch + v % PANEL_VECTORS * LANES;
}

INLINE void store_sums(const tile *t, int rows, int vectors, vec sums[][TILE_PANELS * PANEL_VECTORS]) {
    dg_rows y = t->y, addend = t->addend;
    int64_t offset = t->y_offset;
    if (addend) {
        UNROLL for (int r = 0; r < rows; r++) {
            float *to = y[r] + offset, *from = addend[r] + offset;
            UNROLL for (int v = 0; v < vectors; v++) {
                int64_t at = vector_at(v, DG_PANEL);
                v_store(to + at, sums[r][v] + v_load(from + at));
            }
        }
        return;
    }
    UNROLL for (int r = 0; r < rows; r++) {
        float *to = y[r] + offset;
        UNROLL for (int v = 0; v < vectors; v++) v_store(to + vector_at(v, DG_PANEL), sums[r][v]);
    }
}

/* One k. The outer loop is over the longer side, so that only the shorter is held in registers. */
INLINE void add_step(vec sums[][TILE_PANELS * PANEL_VECTORS], int rows, int vectors, const float *const *a,
                     int64_t k, const float *b, int64_t b_panel) {
    UNROLL for (int outer = 0; outer < (rows > vectors ? rows : vectors); outer++)
        UNROLL for (int inner = 0; inner < (rows > vectors ? vectors : rows); inner++) {
        int r = rows > vectors ? outer : inner, v = rows > vectors ? inner : outer;
        sums[r][v] = v_fma(v_splat(a[r][k]), v_load(b + vector_at(v, b_panel)), sums[r][v]);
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

    const int64_t b_step = t->b_step, b_panel = t->b_panel;
    int64_t k = t->a_offset, end = k + t->depth, b_at = 0;
    uintptr_t ahead = t->ahead;
    do {
        UNROLL for (int p = 0; p < panels; p++) prefetch(ahead + (uintptr_t)(p * b_panel) * sizeof(float));
        add_step(sums, rows, vectors, a, k, t->b + b_at, b_panel);
        ahead += t->ahead_step;
        b_at += b_step;
    } while (++k != end);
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
