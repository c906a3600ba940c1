/* Works out what a source of a stream would need: its join and a step of a full beam are built and rehearsed,
 * with caches that count positions and store none. The figure allows for the longest output, with beams that
 * share nothing but the prompt. */
#include "dyngraph/ops.h"
#include "dyngraph/search/stream.h"
#include "dyngraph/search/weigh.h"

#include <math.h>

typedef struct {
    double joining, stepping; /* Work that is freed after each. */
    double lasting;           /* The caches, the state and the history. */
} demand;

/* What computing the model's results takes. */
static double weigh_work(const dg_streamer *streamer, const dg_pool *pool, dg_expr logits,
                         const dg_expr *state) {
    const dg_stream_model *model = streamer->model;
    double bytes = dg_weigh_held(pool) + dg_weigh_scratch(pool);
    dg_rehearsal_claim(pool);
    for (size_t i = 0; i < model->cache_count; i++) dg_rehearsal_claim(model->caches[i]->work);
    dg_rehearsal_count_uses(pool);
    for (size_t i = 0; i < model->cache_count; i++) {
        bytes +=
            dg_weigh_held(model->caches[i]->work) + (double)model->caches[i]->fresh * 4 * sizeof(float *);
        dg_rehearsal_count_uses(model->caches[i]->work);
    }
    /* The search reads the state after the rest. */
    for (size_t i = 0; i < model->state_count; i++)
        if (dg_node_of(state[i])) dg_node_of(state[i])->flags |= DG_NODE_PINNED;
    dg_rehearsal rehearsal = {0};
    dg_rehearse(&rehearsal, logits);
    for (size_t i = 0; i < model->cache_count; i++)
        for (int32_t layer = 0; layer < model->caches[i]->layers; layer++)
            dg_rehearse(&rehearsal, model->caches[i]->writes[layer]);
    for (size_t i = 0; i < model->state_count; i++) dg_rehearse(&rehearsal, state[i]);
    return bytes + rehearsal.bytes;
}

/* A model's `output` works on a copy of the step's result, in a pool whose blocks the step's cannot serve. */
static double weigh_output(const dg_streamer *streamer, dg_expr stepped) {
    const dg_decoder *decoder = &streamer->decoder;
    dg_use(decoder->graph, decoder->encoder);
    dg_expr logits = dg_stream_logits(streamer, dg_constant(decoder->graph, dg_expr_shape(stepped), 0));
    double bytes = dg_weigh_held(decoder->encoder) + dg_weigh_scratch(decoder->encoder);
    dg_rehearsal rehearsal = {0};
    dg_rehearse(&rehearsal, logits);
    return bytes + rehearsal.bytes;
}

/* Gives the state and the caches a full beam's rows, and frees the join. */
static bool widen(dg_streamer *streamer, const dg_expr *state, const dg_search_rows *rows) {
    dg_decoder *decoder = &streamer->decoder;
    dg_use(decoder->graph, decoder->state_pool);
    for (size_t i = 0; i < streamer->model->state_count; i++) {
        dg_shape shape = dg_expr_shape(state[i]);
        shape.batch = rows->count;
        decoder->state[i] = state[i].pool ? dg_constant(decoder->graph, shape, 0) : DG_NONE;
    }
    for (size_t i = 0; i < streamer->model->cache_count; i++) {
        dg_cache *cache = streamer->model->caches[i];
        if (dg_cache_reorder(cache, rows->parents, rows->count) != DG_OK) return false;
        dg_pool_release(cache->work, NULL);
    }
    dg_pool_release(decoder->encoder, NULL);
    return true;
}

static bool make_rows(dg_streamer *streamer, size_t index, dg_search_rows *rows) {
    const dg_source *source = &dg_entry_of(streamer, index)->source;
    const dg_search_options *options = &streamer->decoder.options;
    size_t count = source->target_length ? 1 : (size_t)options->beam;
    int32_t *tokens = dg_pool_alloc(streamer->decoder.step, 4 * count * sizeof *tokens);
    if (!tokens) return false;
    int32_t *sources = tokens + count, *parents = sources + count, *positions = parents + count;
    for (size_t row = 0; row < count; row++) {
        tokens[row] = source->prompt_length ? source->prompt[source->prefilled] : options->start_token;
        sources[row] = (int32_t)dg_place_of(streamer, index);
        parents[row] = 0;
        positions[row] = source->prefilled;
    }
    *rows = (dg_search_rows){(int64_t)count, 0, tokens, sources, parents, positions};
    return true;
}

/* At the last step: the positions, and for each row its table and its scores. */
static double weigh_cache(const dg_cache *cache, double rows, double steps) {
    double length = dg_cache_length(cache, 0) + (double)cache->fresh / rows * steps;
    double positions = (double)cache->held + (double)cache->fresh * (steps - 1);
    enum { BOOKKEEPING = 64 };
    return positions * (double)(cache->block_bytes + BOOKKEEPING) +
           length * (rows * sizeof(float *) + (double)cache->most_heads * 8 * sizeof(float));
}

static bool weigh_source(dg_streamer *streamer, size_t index, demand *need) {
    dg_decoder *decoder = &streamer->decoder;
    const dg_source *source = &dg_entry_of(streamer, index)->source;
    dg_expr state[DG_MAX_SEARCH_STATES], stepped;
    dg_search_rows rows;
    streamer->joining[0] = *source;
    streamer->joining_indices[0] = index;
    if (!dg_stream_build_join(streamer, 1, state)) return false;
    need->joining = weigh_work(streamer, decoder->encoder, DG_NONE, state);
    need->lasting = dg_cached_bytes(streamer);
    if (!make_rows(streamer, index, &rows) || !widen(streamer, state, &rows) ||
        !dg_decoder_step(decoder, &rows, &stepped))
        return false;
    dg_expr logits = dg_stream_logits(streamer, stepped);
    dg_shape shape = dg_expr_shape(logits);
    if (shape.rank != 1 || shape.dims[0] > INT32_MAX) return false;

    double steps = dg_most_steps(source), kept = need->lasting;
    int32_t vocabulary = (int32_t)shape.dims[0];
    need->lasting = dg_search_history_bytes(&decoder->options, 1, 1, vocabulary, steps);
    need->joining += kept + dg_search_history_bytes(&decoder->options, 1, 1, vocabulary, 0);
    for (size_t i = 0; i < streamer->model->state_count; i++)
        if (decoder->state[i].pool)
            need->lasting += 2.0 * (double)dg_shape_count(dg_expr_shape(decoder->state[i])) * sizeof(float);
    for (size_t i = 0; i < streamer->model->cache_count; i++)
        need->lasting += weigh_cache(streamer->model->caches[i], (double)rows.count, steps);
    if (streamer->model->output) need->stepping = weigh_output(streamer, stepped);
    need->stepping +=
        weigh_work(streamer, decoder->step, stepped, decoder->state) +
        dg_search_reading_bytes(&decoder->options, (double)rows.count, vocabulary,
                                source->prompt_length + steps, decoder->graph->queue.backend->host);
    return dg_graph_error(decoder->graph)->status == DG_OK;
}

static void set_measuring(const dg_stream_model *model, bool measuring) {
    for (size_t i = 0; i < model->cache_count; i++) model->caches[i]->measuring = measuring;
}

size_t dg_stream_explain_refusal(dg_streamer *streamer, size_t index, dg_error *refusal) {
    dg_decoder *decoder = &streamer->decoder;
    demand need = {0};
    set_measuring(streamer->model, true);
    bool weighed = weigh_source(streamer, index, &need);
    dg_graph_clear_error(decoder->graph);
    dg_stream_fall_back(streamer, 0);
    set_measuring(streamer->model, false);
    /* The history is counted whole in `need`, and so not among what the context holds besides. */
    double history = dg_weigh_held(decoder->history);
    double bytes = weighed ? fmax(need.joining, need.lasting + need.stepping) : need.joining + need.lasting;
    size_t pools = 2 * streamer->model->cache_count + (streamer->model->output != NULL);
    return dg_decoder_word_refusal(decoder, index, (dg_demand){fmax(bytes - history, 0), pools, weighed},
                                   refusal);
}
