/* Weight gradients: sums of outer products over the rows of a batch.
 *
 * One operand gives a tile its panels, and is the one along which the matrix is contiguous: dy if the matrix
 * is packed, x if it is plain. The other gives the scalars, in strips of up to TILE_ROWS. Both are copied to
 * workspace first, since rows lie anywhere, and often a power of two apart, where they would evict each
 * other. */
#include "kernels/vector/flush.h"
#include "kernels/vector/step.h"
#include "kernels/vector/tile.h"

enum {
    MOST_DEPTH = 384,   /* Batch rows at a time. */
    MOST_SCALARS = 256, /* With that, the strips stay in L2. */
    STEP_BAND = 256,    /* Rows of W whose gradient is held at once, when a batch is too deep for one pass. */
    STEP_LEAD = 512,    /* Floats. */
    STRIP_SLACK = 16,   /* Packing a strip writes whole quads. */
};

/* Columns [first, first + count) of a table of rows. */
typedef struct {
    dg_rows rows;
    int64_t first, count;
} operand;

/* Element (scalar s, panel p, lane l) is at data[s * scalar_pitch + p * panel_pitch + l]. */
typedef struct {
    float *data;
    int64_t scalar_pitch, panel_pitch;
    const dg_step *step; /* If set, the sums go to the optimiser instead of being added. */
} target;

static int64_t packing_floats(int64_t m, int64_t scalars) {
    int64_t strips = divide_up(smaller(scalars, MOST_SCALARS), TILE_ROWS);
    int64_t floats = smaller(m, MOST_DEPTH) * (FULL_TILE_WIDTH + strips * TILE_ROWS) + STRIP_SLACK;
    return divide_up(floats, LINE_FLOATS) * LINE_FLOATS;
}

static int64_t band_floats(int64_t m, int64_t n, int64_t k) {
    return m > MOST_DEPTH ? smaller(divide_up(n, DG_PANEL) * DG_PANEL, STEP_BAND) * k : 0;
}

size_t KERNEL(commit_workspace)(int64_t m, int64_t n, int64_t k) {
    return (size_t)(packing_floats(m, n > k ? n : k) + band_floats(m, n, k)) * sizeof(float) + LINE_BYTES;
}

/* Each strip becomes [depth][TILE_ROWS]. */
static void pack_strips(float *to, operand from, int64_t depth) {
    enum { READ = (TILE_ROWS + 3) / 4 * 4 };
    for (int64_t s = 0, size; s < from.count; s += size) {
        size = share(from.count - s, TILE_ROWS);
        if (s + READ <= from.count)
            for (int64_t i = 0; i < depth; i++, to += TILE_ROWS)
                memcpy(to, from.rows[i] + from.first + s, READ * sizeof *to);
        else
            for (int64_t i = 0; i < depth; i++, to += TILE_ROWS)
                UNROLL for (int r = 0; r < TILE_ROWS; r++) to[r] =
                    from.rows[i][from.first + s + smaller(r, size - 1)];
    }
}

/* The sums pass through L1 on their way to the optimiser, whose prefetches land during the next tile. */
INLINE void step_tile(const target *to, tile *t, int64_t first, int64_t size, int64_t width) {
    int64_t panels = divide_up(width, DG_PANEL);
    tile_run(t, size, panels * DG_PANEL);
    for (int64_t p = 0; p < panels; p++, first += to->panel_pitch)
        KERNEL(step_span)(to->step, first, t->y[0] + p * t->y_panel, size * DG_PANEL, first + STEP_LEAD);
}

/* Up to MOST_DEPTH rows and MOST_SCALARS scalars; `origin` is where their first element lies in the target.
 */
static void add_block(const target *to, int64_t origin, operand scalars, operand panels, int64_t depth,
                      float *workspace) {
    _Alignas(LINE_BYTES) float sums[FULL_TILE_WIDTH * TILE_ROWS];
    float *strips = workspace + depth * FULL_TILE_WIDTH, *a[TILE_ROWS], *y[TILE_ROWS];
    pack_strips(strips, scalars, depth);
    for (int64_t r = 0; r < TILE_ROWS; r++) {
        a[r] = strips + r;
        y[r] = to->step ? sums + r * DG_PANEL : to->data + smaller(r, scalars.count - 1) * to->scalar_pitch;
    }
    tile t = {.depth = depth,
              .a = a,
              .a_step = TILE_ROWS,
              .b = workspace,
              .b_panel = depth * DG_PANEL,
              .b_step = DG_PANEL,
              .y = y,
              .addend = to->step ? NULL : y,
              .y_panel = to->step ? (int64_t)TILE_ROWS * DG_PANEL : to->panel_pitch,
              .ahead = (uintptr_t)workspace};
    int64_t rows_per_strip = divide_up(depth, divide_up(scalars.count, TILE_ROWS));

    for (int64_t at = 0; at < panels.count; at += FULL_TILE_WIDTH) {
        int64_t width = smaller(FULL_TILE_WIDTH, panels.count - at),
                fetched = at + width < panels.count ? 0 : depth;
        for (int64_t i = 0; i < depth; i++)
            pack_panels(workspace + i * DG_PANEL, t.b_panel, panels.rows[i] + panels.first + at, width);
        /* A packed matrix has room for whole panels; a plain one with this pitch has nothing else. */
        int64_t stored = to->scalar_pitch == DG_PANEL ? divide_up(width, DG_PANEL) * DG_PANEL : width;
        t.a_offset = 0;
        for (int64_t s = 0, size; s < scalars.count; s += size, t.a_offset += depth * TILE_ROWS) {
            size = share(scalars.count - s, TILE_ROWS);
            for (int64_t end = smaller(fetched + rows_per_strip, depth); fetched < end; fetched++)
                UNROLL for (uintptr_t p = 1; p <= FULL_TILE_PANELS; p++) prefetch(
                    (uintptr_t)(panels.rows[fetched] + panels.first + at + width - 1) + p * LINE_BYTES);
            int64_t first = origin + s * to->scalar_pitch + at / DG_PANEL * to->panel_pitch;
            if (to->step) {
                step_tile(to, &t, first, size, width);
            } else {
                t.y_offset = first;
                tile_run(&t, size, stored);
            }
        }
    }
}

static void add_products(const target *to, operand scalars, operand panels, int64_t m, float *workspace) {
    for (int64_t s = 0, count; s < scalars.count; s += count) {
        count = share(scalars.count - s, MOST_SCALARS);
        for (int64_t i = 0, depth; i < m; i += depth) {
            depth = share(m - i, MOST_DEPTH);
            add_block(to, s * to->scalar_pitch, (operand){scalars.rows + i, scalars.first + s, count},
                      (operand){panels.rows + i, panels.first, panels.count}, depth, workspace);
        }
    }
}

void KERNEL(product_weight_gradient)(dg_call *call, const dg_matrix *dw, dg_rows dy, dg_rows x, int64_t m) {
    operand outputs = {dy, 0, dw->rows}, inputs = {x, 0, dw->columns};
    float *workspace =
        call->workspace(call, (size_t)packing_floats(m, dw->packed ? dw->columns : dw->rows) * sizeof(float));
    if (!workspace) return;
    float_mode mode = flush_begin();
    if (dw->packed)
        add_products(&(target){dw->data, DG_PANEL, dw->columns * DG_PANEL, NULL}, inputs, outputs, m,
                     workspace);
    else
        add_products(&(target){dw->data, dw->columns, DG_PANEL, NULL}, outputs, inputs, m, workspace);
    flush_end(mode);
}

static void step_by_bands(const dg_step *step, const dg_matrix *w, dg_rows dy, dg_rows x, int64_t m,
                          float *workspace) {
    target band = {workspace + packing_floats(m, w->columns), DG_PANEL, w->columns * DG_PANEL, NULL};
    memset(band.data, 0, (size_t)band_floats(m, w->rows, w->columns) * sizeof(float));
    for (int64_t row = 0; row < w->rows; row += STEP_BAND) {
        int64_t rows = smaller(STEP_BAND, w->rows - row), first = row * w->columns;
        add_products(&band, (operand){x, 0, w->columns}, (operand){dy, row, rows}, m, workspace);
        KERNEL(step_span)(step, first, band.data, band_floats(m, rows, w->columns), first + STEP_LEAD);
    }
}

void KERNEL(product_step)(dg_call *call, const dg_step *step, const dg_matrix *w, dg_rows dy, dg_rows x,
                          int64_t m) {
    int64_t floats = packing_floats(m, w->columns) + band_floats(m, w->rows, w->columns);
    float *workspace = call->workspace(call, (size_t)floats * sizeof(float));
    if (!workspace) return;
    float_mode mode = flush_begin();
    if (m > MOST_DEPTH)
        step_by_bands(step, w, dy, x, m, workspace);
    else
        add_products(&(target){w->data, DG_PANEL, w->columns * DG_PANEL, step}, (operand){x, 0, w->columns},
                     (operand){dy, 0, w->rows}, m, workspace);
    flush_end(mode);
}
