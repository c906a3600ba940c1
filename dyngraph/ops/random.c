/* Random ops. A node takes its key when built, so batching never changes what it draws. */
#include "dyngraph/graph/random.h"
#include "dyngraph/ops/op.h"

typedef struct {
    dg_noise noise;
    uint64_t key;
} noise_attributes;

static void noise_forward(dg_batch *batch) {
    dg_rows y = dg_value_rows(batch, DG_SELF, batch->width);
    uint64_t *keys = dg_queue_temporary(batch->queue, DG_RECORDS, (size_t)batch->rows * sizeof *keys),
             *key = keys;
    if (!dg_batch_ok(batch)) return;
    const noise_attributes *attributes = NULL;
    for (size_t i = 0; i < batch->count; i++) {
        attributes = dg_attributes(batch->nodes[i]);
        for (int64_t j = 0; j < batch->nodes[i]->shape.batch; j++)
            *key++ = dg_mix(attributes->key + (uint64_t)j);
    }
    batch->backend->noise(batch->call, &attributes->noise, y, keys, batch->rows, batch->width);
}

static const dg_op noise_op = {.name = "noise", .forward = noise_forward, .shared_bytes = sizeof(dg_noise)};

static dg_expr noise(dg_graph *graph, dg_extent shape, dg_noise kind) {
    dg_node *node = dg_node_new(graph, &noise_op, NULL, 0, shape, sizeof(noise_attributes));
    if (!node) return dg_invalid(graph);
    *(noise_attributes *)dg_attributes(node) =
        (noise_attributes){kind, dg_random_bits(graph->seed, graph->draws++)};
    dg_key_from_attributes(node);
    return dg_built(graph, node);
}

dg_expr dg_dropout(dg_expr x, float rate) {
    dg_operands call = dg_operands_of("dropout", x, x);
    dg_node *source = dg_take_stored(&call, x);
    if (!source) return call.failure;
    if (!(rate >= 0 && rate < 1))
        return dg_graph_fail(call.graph, DG_ERROR_ARGUMENT, "dropout: rate %g is not in [0, 1)",
                             (double)rate);
    if (rate == 0) return x;
    return dg_multiply(
        x, noise(call.graph, source->shape, (dg_noise){DG_NOISE_BERNOULLI, 1 - rate, 1 / (1 - rate)}));
}
