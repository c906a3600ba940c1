#include "dyngraph/models/tagger/network.h"

#include "dyngraph/models/sentence/arrays.h"

tagger_network tagger_network_add(dg_model *model, const tagger_sizes *sizes) {
    tagger_network network;
    network.encoder = word_encoder_add(model, &sizes->encoder);
    network.hidden = dg_linear_add(model, "hidden", 2 * sizes->encoder.hidden, sizes->perceptron, false);
    network.output = dg_linear_add(model, "output", sizes->perceptron, sizes->tags, false);
    return network;
}

static dg_expr *score_tags(const tagger_network *network, dg_graph *graph, const word_ids *words,
                           size_t count, float dropout) {
    dg_expr *x = word_encoder_apply(&network->encoder, graph, words, count, dropout);
    if (!x) return NULL;
    for (size_t i = 0; i < count; i++)
        x[i] = dg_linear_apply(&network->output, dg_tanh(dg_linear_apply(&network->hidden, x[i])));
    return x;
}

dg_expr tagger_loss(const tagger_network *network, dg_graph *graph, const word_ids *words,
                    const int32_t *tags, size_t count, float dropout) {
    dg_expr *x = score_tags(network, graph, words, count, dropout);
    if (!x) return DG_NONE;
    size_t tagged = 0;
    for (size_t i = 0; i < count; i++)
        if (tags[i] >= 0) x[tagged++] = dg_cross_entropy(x[i], tags[i]);
    return sum_losses(graph, x, tagged);
}

dg_status tagger_predict(const tagger_network *network, dg_graph *graph, const word_ids *words, size_t count,
                         int32_t *tags) {
    dg_expr *scores = score_tags(network, graph, words, count, 0);
    return scores ? read_best(graph, scores, count, tags) : dg_graph_error(graph)->status;
}
