/* Normalising, choosing along an axis, windows, and the serial kernels. */
#include "tests/kernels/scenarios.h"

static dg_rows maybe(rig *r, dg_rows rows) {
    return rig_below(r, 4) ? rows : NULL;
}

static dg_rows from_row(dg_rows rows, int64_t first) {
    return rows ? rows + first : NULL;
}

void scenario_normalise(rig *r) {
    int64_t m = rig_size(r, 9), n = r->round < 20 ? r->round + 1 : rig_size(r, 600);
    dg_norm norm = {m, n, rig_flip(r), 0.05f, {.x = rig_sources(r, m, n)}};
    norm.values.gain = maybe(r, rig_sources(r, m, n));
    norm.values.bias = maybe(r, rig_sources(r, m, n));
    norm.values.y = rig_rows(r, m, n, RIG_CLOSE);
    dg_rows again = rig_rows(r, m, n, RIG_CLOSE);
    dg_norm_rows gradients = {.y = rig_sources(r, m, n)};
    gradients.x = maybe(r, rig_gradients(r, m, n));
    gradients.gain = maybe(r, rig_gradients(r, m, n));
    gradients.bias = maybe(r, rig_gradients(r, m, n));
    r->tolerance = 1e-5;
    rig_start(r);
    r->backend->normalise(&r->call, &norm);
    IN_PIECES(r, m, {
        dg_norm piece = norm;
        piece.m = rows;
        piece.values = (dg_norm_rows){norm.values.x + i, from_row(norm.values.gain, i),
                                      from_row(norm.values.bias, i), again + i};
        r->backend->normalise(&r->call, &piece);
    });
    rig_require_same_bits(r, norm.values.y, again, m, n);
    r->backend->normalise_gradient(&r->call, &norm, &gradients);
}

/* Rows with many ties, some masks, and with `nans` a few of those. */
static dg_rows coarse_rows(rig *r, int64_t m, int64_t n, bool nans) {
    dg_rows x = rig_rows(r, m, n, RIG_EXACT);
    for (int64_t i = 0; i < m; i++)
        for (int64_t j = 0; j < n; j++) {
            int64_t drawn = rig_below(r, 40);
            rig_host(r, x[i])[j] = drawn == 0 && nans ? NAN : drawn < 3 ? -INFINITY : (float)(drawn - 20) / 8;
        }
    return x;
}

static dg_lines random_lines(rig *r) {
    dg_lines lines = {.extent = rig_size(r, r->round % 8 ? 20 : 300)};
    lines.inner = rig_flip(r) ? 1 : rig_size(r, 35);
    return lines;
}

void scenario_extreme(rig *r) {
    dg_lines lines = random_lines(r);
    int64_t m = rig_size(r, 4), n = lines.extent * lines.inner;
    dg_rows x = coarse_rows(r, m, n, r->round % 3 == 0), y = rig_rows(r, m, lines.inner, RIG_CLOSE);
    dg_rows positions = rig_rows(r, m, lines.inner, RIG_EXACT), dy = rig_sources(r, m, lines.inner),
            dx = rig_gradients(r, m, n);
    rig_start(r);
    r->backend->extreme(&r->call, lines, rig_flip(r), y, positions, x, m);
    r->backend->scatter(&r->call, lines, 1, dx, positions, dy, m);
}

void scenario_restore_order(rig *r) {
    int64_t m = rig_size(r, 4), n = rig_size(r, 50), k = rig_size(r, n);
    dg_rows x = coarse_rows(r, m, n, false), y = rig_rows(r, m, k, RIG_EXACT),
            positions = rig_rows(r, m, k, RIG_EXACT);
    dg_rows dy = rig_sources(r, m, k), dx = rig_gradients(r, m, n);
    rig_start(r);
    for (int64_t i = 0; i < m; i++)
        r->backend->top_k(&r->call, false, y[i], (int32_t *)positions[i], k, x + i, 1, n);
    r->backend->restore_order(&r->call, k, y, positions, x, m, n);
    r->backend->scatter(&r->call, (dg_lines){n, 1}, k, dx, positions, dy, m);
}

void scenario_scan(rig *r) {
    dg_lines lines = random_lines(r);
    int64_t m = rig_size(r, 4), n = lines.extent * lines.inner;
    dg_rows x = rig_sources(r, m, n), y = rig_rows(r, m, n, RIG_CLOSE), dx = rig_gradients(r, m, n);
    r->tolerance = 1e-5;
    rig_start(r);
    r->backend->scan(&r->call, lines, false, y, x, m);
    r->backend->scan(&r->call, lines, true, dx, x, m);
}

void scenario_support(rig *r) {
    int64_t m = rig_size(r, 5), n = rig_size(r, 40);
    dg_rows x = coarse_rows(r, m, n, r->round % 5 == 0), y = rig_rows(r, m, n, RIG_CLOSE),
            bounds = rig_rows(r, m, n, RIG_EXACT);
    for (int64_t i = 0; i < m * n; i++)
        rig_host(r, bounds[i / n])[i % n] = (float)rig_below(r, 400) / 100 / (float)n;
    rig_start(r);
    r->backend->support(&r->call, y, x, rig_flip(r) ? bounds : NULL, m, n);
}

void scenario_invert(rig *r) {
    int64_t m = rig_size(r, 3), n = rig_size(r, 20);
    dg_rows x = rig_sources(r, m, n * n), inverse = rig_rows(r, m, n * n, RIG_CLOSE),
            logarithm = rig_rows(r, m, 1, RIG_CLOSE);
    dg_rows product = rig_rows(r, m, n * n, RIG_OPAQUE);
    rig_start(r);
    r->backend->invert(&r->call, inverse, logarithm, x, m, n);
    r->backend->gemm(&r->call, &(dg_gemm){n, n, n, false, false, false}, product, inverse, x, m);
    rig_fetch(r);
    for (int64_t i = 0; i < m * n * n; i++)
        rig_require(
            r,
            fabs(rig_host(r, product[i / n / n])[i % (n * n)] - (double)(i % (n * n) % (n + 1) == 0)) < 1e-2,
            "not an inverse");
}

static dg_windows random_windows(rig *r) {
    dg_windows w = {.height = rig_size(r, r->round % 8 ? 6 : 16)};
    w.width = rig_size(r, r->round % 8 ? 6 : 16);
    w.channels = rig_size(r, 5);
    w.window_height = rig_size(r, w.height < 3 ? w.height : 3);
    w.window_width = rig_size(r, w.width < 4 ? w.width : 4);
    w.row_stride = r->round % 8 ? rig_size(r, 3) : 1;
    w.column_stride = r->round % 8 ? rig_size(r, 3) : 1;
    w.rows = (w.height - w.window_height) / w.row_stride + 1;
    w.columns = (w.width - w.window_width) / w.column_stride + 1;
    w.outputs = w.channels;
    return w;
}

/* Rows that follow one another, as those of one node do; with a `pitch` of 0, all the same. */
static dg_rows in_a_run(rig *r, int64_t m, int64_t n, int64_t pitch, rig_match match) {
    float **rows = rig_table(r, m, sizeof *rows), *values = rig_floats(r, (m - 1) * pitch + n, match);
    for (int64_t i = 0; i < m; i++) rows[i] = values + i * pitch;
    return rows;
}

/* Odd rounds have the layout of a minibatch. */
static dg_rows operand(rig *r, int64_t m, int64_t n, int64_t pitch, rig_match match) {
    return r->round % 2 ? in_a_run(r, m, n, pitch, match) : rig_rows(r, m, n, match);
}

static dg_rows destination(rig *r, int64_t m, int64_t n, int64_t pitch) {
    return r->round % 4 == 1 ? in_a_run(r, m, n, pitch, RIG_CLOSE) : rig_gradients(r, m, n);
}

void scenario_convolve(rig *r) {
    dg_windows windows = random_windows(r);
    windows.outputs = rig_size(r, 18);
    int64_t m = rig_size(r, 3), image = windows.height * windows.width * windows.channels;
    int64_t filters = windows.outputs * windows.window_height * windows.window_width * windows.channels;
    int64_t results = windows.rows * windows.columns * windows.outputs;
    dg_rows x = operand(r, m, image, image, RIG_EXACT), w = operand(r, m, filters, 0, RIG_EXACT);
    dg_rows y = operand(r, m, results, results, RIG_CLOSE), dy = operand(r, m, results, results, RIG_EXACT);
    dg_rows dx = maybe(r, destination(r, m, image, image)), dw = maybe(r, destination(r, m, filters, 0));
    r->tolerance = 5e-5;
    rig_start(r);
    r->backend->convolve(&r->call, &windows, y, x, w, m);
    r->backend->convolve_gradient(&r->call, &windows, dx, dw, dy, x, w, m);
}

void scenario_pool(rig *r) {
    dg_windows windows = random_windows(r);
    int64_t m = rig_size(r, 3), image = windows.height * windows.width * windows.channels;
    int64_t results = windows.rows * windows.columns * windows.outputs;
    dg_rows x = operand(r, m, image, image, RIG_EXACT), y = operand(r, m, results, results, RIG_EXACT);
    dg_rows dy = operand(r, m, results, results, RIG_EXACT), dx = destination(r, m, image, image);
    r->tolerance = 1e-5;
    rig_start(r);
    r->backend->pool(&r->call, &windows, y, x, m);
    r->backend->pool_gradient(&r->call, &windows, dx, dy, x, y, m);
}
