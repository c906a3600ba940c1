/* Works out what a source that did not fit would need. Nodes are lazy, so its encoder and a few steps of a
 * full beam can be built and weighed without the memory to compute them. */
#include "dyngraph/graph/graph.h"
#include "dyngraph/ops.h"
#include "dyngraph/search/decoder.h"
#include "dyngraph/search/weigh.h"

#include <inttypes.h>
#include <math.h>

enum {
    /* The first step is often special; the next two show how fast a growing state grows. */
    STEPS_WEIGHED = 3,
    /* The open chunks of the search's pools and of the scratch pool. */
    CHUNK_ALLOWANCE = 64 << 10,
    EXTRA_POOL_ALLOWANCE = 16 << 10,
};
/* What pools reserve for each byte that they hand out. */
static const double CHUNK_OVERHEAD = 1.25;

typedef struct {
    double encoder, step, state, history;
    double encoder_scratch, step_scratch, reading;
} demand;

static double weigh_pool(const dg_pool *pool) {
    return dg_weigh_held(pool) + (double)dg_pool_pending_bytes(pool);
}

static dg_memory_stats memory_of(const dg_decoder *decoder) {
    dg_memory_stats stats = DG_MEMORY_STATS;
    dg_context_get_stats(dg_graph_context(decoder->graph), &stats);
    return stats;
}

/* Replaces the state with constants of its shapes, which depend on nothing that a clear would compute. */
static bool stand_in_for_state(dg_decoder *decoder, int64_t rows) {
    dg_use(decoder->graph, decoder->next_state_pool);
    for (size_t i = 0; i < decoder->model->state_count; i++) {
        if (!dg_expr_graph(decoder->state[i])) continue;
        dg_shape shape = dg_expr_shape(decoder->state[i]);
        shape.batch = rows;
        decoder->state[i] = dg_constant(decoder->graph, shape, 0);
    }
    return dg_decoder_turn(decoder);
}

/* The first step's one row, with arrays long enough for a full beam. Returns its positions, to be filled. */
static int32_t *make_rows(dg_decoder *decoder, const dg_search_options *options, dg_search_rows *rows) {
    int32_t beam = options->beam;
    int32_t *tokens = dg_pool_alloc(decoder->history, 3 * (size_t)beam * sizeof *tokens);
    if (!tokens) return NULL;
    int32_t *zeros = tokens + beam;
    for (int32_t row = 0; row < beam; row++) {
        tokens[row] = dg_search_start_token(options, 0);
        zeros[row] = 0;
    }
    *rows = (dg_search_rows){
        .count = 1, .tokens = tokens, .sources = zeros, .parents = zeros, .positions = zeros + beam};
    return zeros + beam;
}

/* Raises `most` to `bytes`, and after the last step weighed, to what that growth leads to. */
static void follow(double *most, double bytes, double steps_left) {
    if (bytes > *most) *most = bytes + (bytes - *most) * steps_left;
}

static bool weigh_steps(dg_decoder *decoder, const dg_search_options *options, demand *need) {
    dg_search_rows rows;
    int32_t *positions = make_rows(decoder, options, &rows);
    if (!positions || !stand_in_for_state(decoder, rows.count)) return false;
    int32_t length = dg_search_max_length(options, 0);
    need->state = weigh_pool(decoder->state_pool);
    for (; rows.step < STEPS_WEIGHED && rows.step < length; rows.step++) {
        double steps_left = rows.step + 1 == STEPS_WEIGHED ? length - STEPS_WEIGHED : 0;
        for (int32_t row = 0; row < options->beam; row++) positions[row] = rows.step;
        dg_expr logits;
        if (!dg_decoder_step(decoder, &rows, &logits)) return false;
        dg_shape shape = dg_expr_shape(logits);
        if (shape.rank != 1 || shape.dims[0] > INT32_MAX) return false;
        need->history = dg_search_history_bytes(options, 1, 1, (int32_t)shape.dims[0], length);
        need->reading = dg_search_reading_bytes(options, options->beam, (int32_t)shape.dims[0], length + 1.0,
                                                decoder->graph->queue.backend->host);
        follow(&need->step, weigh_pool(decoder->step), steps_left);
        follow(&need->step_scratch, dg_weigh_scratch(decoder->step), steps_left);
        rows.count = options->beam;
        if (!stand_in_for_state(decoder, rows.count)) return false;
        follow(&need->state, weigh_pool(decoder->state_pool), steps_left);
    }
    return true;
}

/* False if even the records do not fit; `need` then holds what was learnt. */
static bool weigh_source(dg_decoder *decoder, size_t source, demand *need) {
    dg_search_options options = dg_search_options_from(&decoder->options, source);
    bool entered = dg_decoder_enter(decoder);
    bool weighed = entered && dg_decoder_start(decoder, source, 1) && weigh_steps(decoder, &options, need);
    if (entered) {
        need->encoder = weigh_pool(decoder->encoder);
        need->encoder_scratch = dg_weigh_scratch(decoder->encoder);
    }
    dg_decoder_leave(decoder);
    dg_decoder_forget(decoder);
    return weighed;
}

static size_t as_size(double bytes) {
    return bytes < (double)SIZE_MAX ? (size_t)bytes : SIZE_MAX;
}

size_t dg_decoder_explain_refusal(dg_decoder *decoder, size_t source, dg_error *refusal) {
    demand need = {0};
    bool weighed = memory_of(decoder).limit > 0 && weigh_source(decoder, source, &need);
    double rest =
        need.step + need.reading + 2 * need.state + need.history + need.encoder_scratch + need.step_scratch;
    return dg_decoder_word_refusal(decoder, source,
                                   (dg_demand){need.encoder + (weighed ? rest : 0), 0, weighed}, refusal);
}

size_t dg_decoder_word_refusal(const dg_decoder *decoder, size_t source, dg_demand wanted,
                               dg_error *refusal) {
    uint64_t number = decoder->options.first_number + source;
    /* Taken after the weighing, as the graph's own tables grow with the parameters that it has met. */
    dg_memory_stats memory = memory_of(decoder);
    double others = (double)(memory.reserved_bytes - memory.cached_bytes);
    double open_chunks = CHUNK_ALLOWANCE + (double)wanted.extra_pools * EXTRA_POOL_ALLOWANCE;
    size_t limit = memory.limit;
    bool weighed = wanted.complete;
    size_t needed = as_size(weighed ? others + CHUNK_OVERHEAD * wanted.bytes + open_chunks
                                    : fmax(others + wanted.bytes, (double)limit + 1));
    if (limit == 0 || needed <= limit) {
        /* Not the budget's doing: a cap, the system or another thread refused. */
        dg_error_set(refusal, DG_ERROR_MEMORY, "search: source %" PRIu64 " does not fit: %s", number,
                     refusal->message);
        return 0;
    }
    const char *bound = weighed ? "" : "at least ";
    dg_error_set(refusal, DG_ERROR_MEMORY,
                 "search: source %" PRIu64 " needs %s%zu bytes more than the budget, %zu in all (%s)", number,
                 bound, needed - limit, needed, refusal->message);
    return weighed ? needed : 0;
}
