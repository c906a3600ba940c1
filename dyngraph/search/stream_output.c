/* Reads a step's logits. Those of a large vocabulary can outweigh the caches, so a model's `output` makes
 * them a part at a time, in the encoder's pool, which is idle during a step. */
#include "dyngraph/ops.h"
#include "dyngraph/search/stream.h"

enum {
    PART_FLOATS = 1 << 20,
    PART_ROWS = 48, /* Each part reads the weights again, which this many rows of arithmetic hide. */
};

dg_expr dg_stream_logits(const dg_streamer *streamer, dg_expr stepped) {
    const dg_stream_model *model = streamer->model;
    return model->output ? model->output(model->closure, streamer->decoder.graph, stepped) : stepped;
}

static bool read_part(dg_streamer *streamer, dg_expr stepped, int64_t first, int64_t end) {
    const dg_decoder *decoder = &streamer->decoder;
    int32_t *rows = dg_pool_alloc(decoder->step, (size_t)(end - first) * sizeof *rows);
    if (!rows) return false;
    for (int64_t row = first; row < end; row++) rows[row - first] = (int32_t)row;
    dg_use(decoder->graph, decoder->step);
    dg_expr features = dg_select_batch(stepped, rows, end - first);
    dg_use(decoder->graph, decoder->encoder);
    dg_expr logits = dg_stream_logits(streamer, features);
    return dg_search_check_logits(streamer->search, logits, end - first) == DG_OK &&
           dg_search_read(streamer->search, (dg_row_logits){logits, first, end}) == DG_OK;
}

static bool read_parts(dg_streamer *streamer, dg_expr stepped) {
    const dg_decoder *decoder = &streamer->decoder;
    int64_t rows = streamer->search->rows.count, most = PART_FLOATS / streamer->search->scores.vocabulary;
    int64_t parts = 1 + (rows - 1) / (most > PART_ROWS ? most : PART_ROWS);
    if (dg_forward(&stepped, 1) != DG_OK) return false;
    for (int64_t part = 0; part < parts; part++) {
        if (!read_part(streamer, stepped, rows * part / parts, rows * (part + 1) / parts)) return false;
        if (part == 0) dg_learn_from_step(streamer);
        if (dg_pool_clear(decoder->encoder) != DG_OK) return false;
    }
    return true;
}

bool dg_stream_read_logits(dg_streamer *streamer, dg_expr stepped) {
    dg_search *search = streamer->search;
    dg_expr logits = dg_stream_logits(streamer, stepped);
    if (dg_search_prepare(search, logits) != DG_OK) return false;
    /* On a device, every part would be a wait. */
    if (streamer->model->output && search->graph->queue.backend->host &&
        dg_expr_shape(stepped).batch == search->rows.count)
        return read_parts(streamer, stepped);
    if (dg_forward(&logits, 1) != DG_OK) return false;
    dg_learn_from_step(streamer);
    return dg_search_read(search, (dg_row_logits){logits, 0, search->rows.count}) == DG_OK;
}
