/* Works out what a source that did not fit would need. Nodes are lazy, so its encoder and a few steps of a
 * full beam can be built and weighed without the memory to compute them. */
#include "dyngraph/ops.h"
#include "dyngraph/search/decoder.h"

#include <inttypes.h>
#include <math.h>

enum {
    /* The first step is often special; the next two show how fast a growing state grows. */
    STEPS_WEIGHED = 3,
    /* The open chunks of the search's pools and of the scratch pool. */
    CHUNK_ALLOWANCE = 64 << 10,
};
/* What pools reserve for each byte that they hand out. */
static const double CHUNK_OVERHEAD = 1.25;

typedef struct {
    double others; /* What the context holds besides. */
    double encoder, step, state, history;
    double logits; /* Part of `step`. */
} demand;

static double weigh_pool(const dg_pool *pool) {
    dg_pool_stats stats = DG_POOL_STATS;
    dg_pool_get_stats(pool, &stats);
    return (double)stats.live_bytes + (double)dg_pool_pending_bytes(pool);
}

static dg_memory_stats memory_of(const dg_decoder *decoder) {
    dg_memory_stats stats = DG_MEMORY_STATS;
    dg_context_memory(dg_graph_context(decoder->graph), &stats);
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

/* The first step's one row, with arrays long enough for a full beam. */
static bool make_rows(dg_decoder *decoder, const dg_search_options *options, dg_search_rows *rows) {
    int32_t beam = options->beam;
    int32_t *tokens = dg_pool_alloc(decoder->history, 2 * (size_t)beam * sizeof *tokens);
    if (!tokens) return false;
    int32_t *zeros = tokens + beam;
    for (int32_t row = 0; row < beam; row++) {
        tokens[row] = dg_search_start_token(options, 0);
        zeros[row] = 0;
    }
    *rows = (dg_search_rows){.count = 1, .tokens = tokens, .sources = zeros, .parents = zeros};
    return true;
}

/* Raises `most` to `bytes`, and after the last step weighed, to what that growth leads to. */
static void follow(double *most, double bytes, double steps_left) {
    if (bytes > *most) *most = bytes + (bytes - *most) * steps_left;
}

static bool weigh_steps(dg_decoder *decoder, const dg_search_options *options, demand *need) {
    dg_search_rows rows;
    if (!make_rows(decoder, options, &rows) || !stand_in_for_state(decoder, rows.count)) return false;
    int32_t length = dg_search_max_length(options, 0);
    need->state = weigh_pool(decoder->state_pool);
    for (; rows.step < STEPS_WEIGHED && rows.step < length; rows.step++) {
        double steps_left = rows.step + 1 == STEPS_WEIGHED ? length - STEPS_WEIGHED : 0;
        dg_expr logits;
        if (!dg_decoder_step(decoder, &rows, &logits)) return false;
        dg_shape shape = dg_expr_shape(logits);
        if (shape.rank != 1 || shape.dims[0] > INT32_MAX) return false;
        need->history = dg_search_history_bytes(options, (int32_t)shape.dims[0]);
        follow(&need->step, weigh_pool(decoder->step), steps_left);
        need->logits = (double)dg_shape_count(shape) * sizeof(float);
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
    if (entered) need->encoder = weigh_pool(decoder->encoder);
    dg_decoder_leave(decoder);
    dg_decoder_forget(decoder);
    /* Last, as the graph's own tables grow with the parameters that it has met. */
    dg_memory_stats memory = memory_of(decoder);
    need->others = (double)(memory.reserved_bytes - memory.cached_bytes);
    return weighed;
}

static size_t as_size(double bytes) {
    return bytes < (double)SIZE_MAX ? (size_t)bytes : SIZE_MAX;
}

static size_t sufficient_limit(const demand *need) {
    /* An evaluation's schedule and workspace are taken to be no larger than the nodes that it computes.
     * The logits, often most of a step, are too wide to need any. */
    double scratch = need->encoder + fmax(need->step - need->logits, 0);
    double live = need->encoder + need->step + 2 * need->state + need->history + scratch;
    return as_size(need->others + CHUNK_OVERHEAD * live + CHUNK_ALLOWANCE);
}

size_t dg_decoder_explain_refusal(dg_decoder *decoder, size_t source, dg_error *refusal) {
    uint64_t number = decoder->options.first_number + source;
    size_t limit = memory_of(decoder).limit;
    demand need = {0};
    bool weighed = limit > 0 && weigh_source(decoder, source, &need);
    size_t needed =
        weighed ? sufficient_limit(&need) : as_size(fmax(need.others + need.encoder, (double)limit + 1));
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
