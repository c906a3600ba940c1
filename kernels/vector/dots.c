#include "kernels/vector/dots.h"

/* A lone row takes twice the columns, to have enough independent sums. */
enum { DOT_ROWS = REGISTERS == 32 ? 6 : 3, DOT_COLUMNS = 4, LONE_COLUMNS = 8 };

INLINE void add_products(vec sums[][LONE_COLUMNS], int rows, int columns, const float *const *x, int64_t x_at,
                         const float *const *w, int64_t w_at, int count) {
    vec xs[DOT_ROWS];
    UNROLL for (int r = 0; r < rows; r++) xs[r] = v_in_register(v_get(x[r] + x_at, count));
    UNROLL for (int c = 0; c < columns; c++) {
        vec weights = v_get(w[c] + w_at, count);
        if (rows > 1) weights = v_in_register(weights);
        UNROLL for (int r = 0; r < rows; r++) sums[r][c] = v_fma(xs[r], weights, sums[r][c]);
    }
}

INLINE void store_quad(const dots *d, int64_t row, int64_t column, quad sums) {
    float *to = d->y[row] + column;
    int64_t count = d->end - column;
    if (count >= 4)
        quad_store(to, d->addend ? sums + quad_load(d->addend[row] + column) : sums);
    else if (count > 0)
        quad_store_part(to, d->addend ? sums + quad_load_part(d->addend[row] + column, (int)count) : sums,
                        (int)count);
}

/* Columns past the end repeat the last, and are not stored. */
INLINE void dot_tile(const dots *d, int64_t row, int64_t column, int rows, int columns) {
    vec sums[DOT_ROWS][LONE_COLUMNS];
    const float *x[DOT_ROWS], *w[LONE_COLUMNS];
    UNROLL for (int c = 0; c < columns; c++) w[c] = d->w + smaller(column + c, d->end - 1) * d->w_pitch;
    UNROLL for (int r = 0; r < rows; r++) {
        x[r] = d->x[row + r] + d->x_offset;
        UNROLL for (int c = 0; c < columns; c++) sums[r][c] = v_zero();
    }

    EACH_VECTOR(d->depth,
                add_products(sums, rows, columns, x, j, w, j / DG_PANEL * d->w_panel + j % DG_PANEL, count));

    UNROLL for (int r = 0; r < rows; r++) UNROLL for (int c = 0; c < columns; c += 4) store_quad(
        d, row + r, column + c, v_sums(sums[r][c], sums[r][c + 1], sums[r][c + 2], sums[r][c + 3]));
}

#define DOT_FUNCTION(rows)                                                                                   \
    static void dot_tile_##rows(const dots *d, int64_t row, int64_t column) {                                \
        if ((rows) <= DOT_ROWS) dot_tile(d, row, column, rows, DOT_COLUMNS);                                 \
    }
DOT_FUNCTION(2)
DOT_FUNCTION(3)
DOT_FUNCTION(4)
DOT_FUNCTION(5)
DOT_FUNCTION(6)

void KERNEL(dots)(const dots *d, int64_t m) {
    static void (*const by_rows[])(const dots *, int64_t, int64_t) = {
        [2] = dot_tile_2, dot_tile_3, dot_tile_4, dot_tile_5, dot_tile_6};
    if (m == 1) {
        for (int64_t column = d->first; column < d->end; column += LONE_COLUMNS)
            dot_tile(d, 0, column, 1, LONE_COLUMNS);
        return;
    }
    /* Where w is one stream, each tile of rows first asks for its share of the next columns. */
    int64_t stream = d->w_pitch == d->depth ? DOT_COLUMNS * d->depth : 0;
    int64_t lines_per_tile = divide_up(divide_up(stream, LINE_FLOATS), divide_up(m, DOT_ROWS));
    for (int64_t column = d->first; column < d->end; column += DOT_COLUMNS) {
        uintptr_t ahead = (uintptr_t)(d->w + column * d->w_pitch) + (uintptr_t)(2 * stream) * sizeof(float);
        for (int64_t row = 0, rows; row < m; row += rows) {
            for (int64_t line = 0; line < lines_per_tile; line++, ahead += LINE_BYTES) prefetch(ahead);
            rows = m - row == DOT_ROWS + 1 ? (DOT_ROWS + 1) / 2 : smaller(m - row, DOT_ROWS);
            by_rows[rows](d, row, column);
        }
    }
}
