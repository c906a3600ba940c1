/* The register tile behind y = W x and its input gradient. It multiplies a few rows of scalars by a few
 * panels of DG_PANEL floats: y[row][panel] = sum over k of a[row][k] b[panel][k]  (+ addend[row][panel]) Each
 * sum runs over k in order, whatever the tile's size, so a row's bits do not depend on its neighbours. */
#ifndef DG_KERNELS_VECTOR_TILE_H
#define DG_KERNELS_VECTOR_TILE_H

#include "kernels/vector/layer.h"

enum {
    ACCUMULATORS = REGISTERS * 3 / 4,
    TILE_ROWS = ACCUMULATORS / PANEL_VECTORS >= 6 ? 6 : 2,
    TILE_PANELS = 6,
};

/* The most panels that fit in registers beside this many rows. */
#define PANELS_BESIDE(rows)                                                                                  \
    (ACCUMULATORS / PANEL_VECTORS / (rows) < TILE_PANELS ? ACCUMULATORS / PANEL_VECTORS / (rows)             \
                                                         : TILE_PANELS)
enum { FULL_TILE_PANELS = PANELS_BESIDE(TILE_ROWS), FULL_TILE_WIDTH = FULL_TILE_PANELS * DG_PANEL };

/* Offsets and steps count floats. */
typedef struct {
    int64_t depth;
    dg_rows a; /* a[row][a_offset + k] */
    int64_t a_offset;
    const float *b; /* b[panel * b_panel + k * b_step], with a whole DG_PANEL readable there. */
    int64_t b_panel, b_step;
    dg_rows y,
        addend; /* y[row][y_offset + panel * DG_PANEL]. The addend is laid out alike, and may be y or NULL. */
    int64_t y_offset;
    /* What to prefetch: an address for the first panel, and the bytes that it moves for each k. */
    uintptr_t ahead, ahead_step;
} tile;

typedef void tile_function(const tile *t);
/* By rows - 1 and panels - 1, up to PANELS_BESIDE(rows). */
extern tile_function *const KERNEL(tiles)[6][TILE_PANELS];

/* As tile_run, where the last panel is partial. */
void KERNEL(tile_ragged)(tile *t, int64_t rows, int64_t width);

INLINE void tile_run(tile *t, int64_t rows, int64_t width) {
    if (width % DG_PANEL)
        KERNEL(tile_ragged)(t, rows, width);
    else
        KERNEL(tiles)[rows - 1][width / DG_PANEL - 1](t);
}

/* PANELS_BESIDE with no division at run time. */
INLINE int64_t panels_beside(int64_t rows) {
    static const int8_t panels[] = {PANELS_BESIDE(1), PANELS_BESIDE(2), PANELS_BESIDE(3),
                                    PANELS_BESIDE(4), PANELS_BESIDE(5), PANELS_BESIDE(6)};
    return panels[smaller(rows, TILE_ROWS) - 1];
}

#endif
