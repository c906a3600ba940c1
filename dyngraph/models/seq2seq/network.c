/* The network is written for one example. Training relies on the executor to batch across examples, and
 * search runs the same step on a minibatch of hypotheses. */
#include "dyngraph/models/seq2seq/seq2seq.h"

/* The decoder's state: the LSTM's, and the attentional vector that the last token was predicted from. */
enum { STATE_H, STATE_C, STATE_ATTENDED, STATE_COUNT };

/* Sides with few symbols, such as letters or phones, need no wider embeddings than this. */
enum { SMALL_ALPHABET = 256, NARROW_EMBEDDING = 32 };

static int64_t embedding_width(const blueprint *plan, seq2seq_side side) {
    if (setting_on(&plan->config, "embedding")) return setting_integer(&plan->config, "embedding");
    if (vocabulary_size(&plan->vocabularies[side]) <= SMALL_ALPHABET) return NARROW_EMBEDDING;
    return setting_integer(&plan->config, "hidden");
}

dg_status seq2seq_build(void *network, dg_model *model, const blueprint *plan, dg_error *error) {
    static const char *const table_names[SIDE_COUNT] = {"source/embedding", "target/embedding"};
    seq2seq_network *net = network;
    int64_t hidden = setting_integer(&plan->config, "hidden");
    if (hidden < 2 || hidden % 2)
        return dg_error_set(error, DG_ERROR_ARGUMENT,
                            "--hidden must be even: each direction of the encoder has half");
    for (seq2seq_side side = SOURCE_SIDE; side < SIDE_COUNT; side++) {
        int32_t entries = vocabulary_size(&plan->vocabularies[side]);
        if (entries < SEQ2SEQ_RESERVED)
            return dg_error_set(error, DG_ERROR_FORMAT, "a vocabulary lacks the reserved tokens");
        net->embeddings[side] =
            dg_model_add_table(model, table_names[side], DG_SHAPE(entries, embedding_width(plan, side)),
                               (dg_init){DG_INIT_NORMAL, 0.5F});
    }
    net->encoder = dg_bilstm_add(model, "encoder", embedding_width(plan, SOURCE_SIDE), hidden / 2);
    net->bridge = dg_linear_add(model, "bridge", hidden, hidden, true);
    net->decoder = dg_lstm_add(model, "decoder", embedding_width(plan, TARGET_SIDE), hidden);
    net->feedback = dg_linear_add(model, "decoder/feedback", hidden, 4 * hidden, false);
    net->from_state = dg_linear_add(model, "attended/state", hidden, hidden, true);
    net->from_context = dg_linear_add(model, "attended/context", hidden, hidden, false);
    net->output =
        dg_linear_add(model, "output", hidden, vocabulary_size(&plan->vocabularies[TARGET_SIDE]), true);
    net->dropout = (float)setting_number(&plan->config, "dropout");
    return DG_OK;
}

/* One use of the network: where it builds, and how much it drops. */
typedef struct {
    const seq2seq_network *net;
    dg_graph *graph;
    dg_pool *pool;
    float dropout;
} pass;

/* `sum` plus a product with `weights`. */
static dg_expr add_product(const pass *run, dg_param *weights, dg_expr x, dg_expr sum) {
    return dg_affine(dg_parameter(run->graph, weights), x, sum);
}

/* Returns the memory, [positions, hidden]: a row for each token and for the end, then padding. Sets `cell` to
 * the decoder's first. */
static dg_expr encode(const pass *run, token_sequence source, size_t positions, dg_expr *cell) {
    const seq2seq_network *net = run->net;
    dg_expr *rows = dg_pool_alloc(run->pool, positions * sizeof *rows);
    if (!rows) return DG_NONE;
    for (size_t t = 0; t <= source.length; t++) {
        int32_t token = t < source.length ? source.ids[t] : SEQ2SEQ_END;
        rows[t] = dg_dropout(dg_lookup(run->graph, net->embeddings[SOURCE_SIDE], token), run->dropout);
    }
    dg_bilstm_apply(&net->encoder, rows, source.length + 1, rows);
    for (size_t t = source.length + 1; t < positions; t++) rows[t] = rows[source.length];
    *cell = dg_linear_apply(&net->bridge, rows[0]);
    return dg_stack(rows, positions);
}

static void start_decoder(dg_expr cell, dg_expr *state) {
    state[STATE_H] = dg_tanh(cell);
    state[STATE_C] = cell;
    state[STATE_ATTENDED] = DG_NONE;
}

/* Advances `state` past the embedded token `previous`, and returns the logits of the next. */
static dg_expr step(const pass *run, dg_expr previous, dg_expr memory, const dg_attention_options *attention,
                    dg_expr *state) {
    const seq2seq_network *net = run->net;
    /* The token's share comes first and apart: it waits for no earlier step, so all steps' run as one
     * product. */
    dg_expr gates = dg_parameter(run->graph, net->decoder.b);
    gates = add_product(run, net->decoder.w, dg_dropout(previous, run->dropout), gates);
    gates = add_product(run, net->decoder.u, state[STATE_H], gates);
    if (dg_expr_graph(state[STATE_ATTENDED]))
        gates = add_product(run, net->feedback.w, state[STATE_ATTENDED], gates);
    dg_lstm_state next = dg_lstm_cell(gates, state[STATE_C], 1);

    dg_expr context = dg_attention(next.h, memory, memory, attention);
    dg_expr attended =
        dg_tanh(add_product(run, net->from_context.w, context, dg_linear_apply(&net->from_state, next.h)));
    state[STATE_H] = next.h;
    state[STATE_C] = next.c;
    state[STATE_ATTENDED] = dg_dropout(attended, run->dropout);
    return dg_linear_apply(&net->output, state[STATE_ATTENDED]);
}

dg_expr seq2seq_loss(const void *network, const loss_context *context, const void *data) {
    const seq2seq_network *net = network;
    const seq2seq_example *pair = data;
    const pass run = {net, context->graph, context->pool, context->training ? net->dropout : 0};
    token_sequence source = {pair->ids, pair->lengths[SOURCE_SIDE]};
    token_sequence target = {pair->ids + source.length, pair->lengths[TARGET_SIDE]};
    dg_expr *losses = dg_pool_alloc(run.pool, (target.length + 1) * sizeof *losses);
    if (!losses) return DG_NONE;

    dg_expr cell = DG_NONE, state[STATE_COUNT];
    dg_expr memory = encode(&run, source, source.length + 1, &cell);
    start_decoder(cell, state);
    int32_t token = SEQ2SEQ_END;
    for (size_t t = 0; t <= target.length; t++) {
        dg_expr previous = dg_lookup(run.graph, net->embeddings[TARGET_SIDE], token);
        token = t < target.length ? target.ids[t] : SEQ2SEQ_END;
        losses[t] = dg_cross_entropy(step(&run, previous, memory, NULL, state), token);
    }
    return dg_sum(losses, target.length + 1);
}

typedef struct {
    const seq2seq_network *net;
    const token_sequence *sources;
    size_t first;   /* Of the sources that are running. */
    dg_expr memory; /* An example for each of them, however wide the beam. */
} search_state;

static dg_status start_search(void *closure, dg_graph *graph, dg_pool *pool, size_t first, size_t count,
                              dg_expr *state) {
    search_state *search = closure;
    const pass run = {search->net, graph, pool, 0};
    const token_sequence *sources = search->sources + first;
    dg_expr *memories = dg_pool_alloc(pool, 2 * count * sizeof *memories);
    if (!memories) return dg_graph_error(graph)->status;
    dg_expr *cells = memories + count;
    size_t longest = 0;
    for (size_t i = 0; i < count; i++)
        if (sources[i].length > longest) longest = sources[i].length;
    for (size_t i = 0; i < count; i++) {
        cells[i] = DG_NONE;
        memories[i] = encode(&run, sources[i], longest + 1, &cells[i]);
    }
    search->first = first;
    search->memory = count == 1 ? memories[0] : dg_concat_batch(memories, count);
    start_decoder(dg_concat_batch(cells, count), state);
    return dg_graph_error(graph)->status;
}

static dg_expr step_search(void *closure, dg_graph *graph, dg_pool *pool, const dg_search_rows *rows,
                           dg_expr *state) {
    const search_state *search = closure;
    const pass run = {search->net, graph, pool, 0};
    int32_t *lengths = dg_pool_alloc(pool, (size_t)rows->count * sizeof *lengths);
    if (!lengths) return DG_NONE;
    for (int64_t row = 0; row < rows->count; row++)
        lengths[row] = (int32_t)search->sources[search->first + (size_t)rows->sources[row]].length + 1;
    dg_expr previous = dg_lookup_batch(graph, run.net->embeddings[TARGET_SIDE], rows->tokens, rows->count);
    return step(&run, previous, search->memory,
                DG_ATTENTION_OPTIONS(.sources = rows->sources, .lengths = lengths), state);
}

dg_status seq2seq_search(const seq2seq_network *net, dg_graph *graph, const token_sequence *sources,
                         size_t count, dg_search_options options, dg_search_receiver receive, void *closure,
                         dg_error *error) {
    static const int32_t end = SEQ2SEQ_END;
    options.start_token = end;
    options.end_tokens = &end;
    options.end_count = 1;
    search_state search = {.net = net, .sources = sources};
    const dg_search_model *model = DG_SEARCH_MODEL(.closure = &search, .state_count = STATE_COUNT,
                                                   .start = start_search, .step = step_search);
    return dg_search_run(graph, model, count, &options, receive, closure, error);
}
