/* Attention, one head of one row at a time, so only that head's scores are ever held. */
#include "kernels/vector/dots.h"
#include "kernels/vector/flush.h"
#include "kernels/vector/softmax.h"

enum { STACK_POSITIONS = 4096, BLEND_VECTORS = 8 };

/* One head's keys or values, or their gradients. */
typedef struct {
    float *first;
    int64_t size, pitch, length;
} positions;

INLINE positions positions_of(const dg_attend *a, dg_rows table, int64_t size, int64_t row, int64_t head) {
    return (positions){table[row] + head * size, size, a->heads * size, a->lengths[row]};
}

/* scores[p] = x . position p */
static void match(float *scores, float *x, positions with) {
    dots d = {.depth = with.size,
              .end = with.length,
              .w = with.first,
              .w_pitch = with.pitch,
              .w_panel = DG_PANEL,
              .x = &x,
              .y = &scores};
    KERNEL(dots)(&d, 1);
}

INLINE void blend_vectors(float *to, bool add, const float *weights, positions of, int64_t at, int vectors,
                          int count) {
    vec sums[BLEND_VECTORS];
    UNROLL for (int64_t v = 0; v < vectors; v++) sums[v] = add ? v_get(to + at + v * LANES, count) : v_zero();
    for (int64_t p = 0; p < of.length; p++) {
        if (weights[p] == 0) continue;
        UNROLL for (int64_t v = 0; v < vectors; v++) sums[v] =
            v_fma(v_splat(weights[p]), v_get(of.first + p * of.pitch + at + v * LANES, count), sums[v]);
    }
    UNROLL for (int64_t v = 0; v < vectors; v++) v_put(to + at + v * LANES, sums[v], count);
}

/* to (+)= sum over p of weights[p] position p. A position of weight 0 may hold anything. */
static void blend(float *to, bool add, const float *weights, positions of) {
    enum { WIDE = BLEND_VECTORS * LANES, HALF = WIDE / 2 };
    int64_t at = 0;
    for (; at + WIDE <= of.size; at += WIDE) blend_vectors(to, add, weights, of, at, BLEND_VECTORS, LANES);
    for (; at + HALF <= of.size; at += HALF)
        blend_vectors(to, add, weights, of, at, BLEND_VECTORS / 2, LANES);
    EACH_VECTOR(of.size - at, blend_vectors(to, add, weights, of, at + j, 1, count));
}

/* position p += weights[p] x */
static void spread(positions to, const float *weights, const float *x) {
    for (int64_t p = 0; p < to.length; p++) {
        float weight = weights[p], *row = to.first + p * to.pitch;
        if (weight != 0)
            EACH_VECTOR(
                to.size,
                v_put(row + j, v_fma(v_splat(weight), v_get(x + j, count), v_get(row + j, count)), count));
    }
}

/* Room for one head's scores: `on_stack` if that will do. */
static float *score_buffer(dg_call *call, const dg_attend *a, float *on_stack) {
    int32_t longest = 0;
    for (int64_t i = 0; i < a->m; i++) longest = a->lengths[i] > longest ? a->lengths[i] : longest;
    return longest <= STACK_POSITIONS ? on_stack : call->workspace(call, (size_t)longest * sizeof(float));
}

static void attend_head(const dg_attend *a, int64_t row, int64_t head, float *weights) {
    const dg_attention_rows *v = &a->operands;
    int64_t length = a->lengths[row];
    match(weights, v->query[row] + head * a->key_size, positions_of(a, v->keys, a->key_size, row, head));
    const float *bias = v->bias ? v->bias[row] + head * a->bias_head_stride : NULL;
    EACH_VECTOR(length, v_put(weights + j,
                              v_fma(v_splat(a->scale), v_get(weights + j, count),
                                    bias ? v_get(bias + j, count) : v_zero()),
                              count));
    KERNEL(softmax_row)(weights, weights, length);
    blend(v->result[row] + head * a->value_size, false, weights,
          positions_of(a, v->values, a->value_size, row, head));
}

void KERNEL(attend)(dg_call *call, const dg_attend *attend) {
    _Alignas(LINE_BYTES) float on_stack[STACK_POSITIONS];
    float *scores = attend->saved ? on_stack : score_buffer(call, attend, on_stack);
    if (!scores) return;
    for (int64_t i = 0; i < attend->m; i++)
        for (int64_t head = 0; head < attend->heads; head++)
            attend_head(attend, i, head,
                        attend->saved ? attend->saved[i] + head * attend->lengths[i] : scores);
}

/* Turns the gradient of the weights into that of the scores. */
static void through_softmax(float *d, const float *weights, int64_t n) {
    vec sums = v_zero();
    EACH_VECTOR(n, {
        vec w = v_get(weights + j, count);
        sums += v_select(v_equal(w, v_zero()), v_zero(), w * v_get(d + j, count));
    });
    float mean = v_sum(sums);
    EACH_VECTOR(n, {
        vec w = v_get(weights + j, count);
        v_put(d + j, v_select(v_equal(w, v_zero()), v_zero(), w * (v_get(d + j, count) - mean)), count);
    });
}

static void head_gradient(const dg_attend *a, const dg_attention_rows *d, int64_t row, int64_t head,
                          float *dscores) {
    const dg_attention_rows *v = &a->operands;
    int64_t length = a->lengths[row];
    float *weights = a->saved[row] + head * length, *dresult = d->result[row] + head * a->value_size;
    if (d->values) spread(positions_of(a, d->values, a->value_size, row, head), weights, dresult);

    match(dscores, dresult, positions_of(a, v->values, a->value_size, row, head));
    through_softmax(dscores, weights, length);
    if (d->bias)
        EACH_VECTOR(length, v_add_to(d->bias[row] + head * a->bias_head_stride + j, v_get(dscores + j, count),
                                     count));
    EACH_VECTOR(length, v_put(dscores + j, v_get(dscores + j, count) * a->scale, count));
    if (d->query)
        blend(d->query[row] + head * a->key_size, true, dscores,
              positions_of(a, v->keys, a->key_size, row, head));
    if (d->keys)
        spread(positions_of(a, d->keys, a->key_size, row, head), dscores, v->query[row] + head * a->key_size);
}

void KERNEL(attend_gradient)(dg_call *call, const dg_attend *attend, const dg_attention_rows *gradients) {
    _Alignas(LINE_BYTES) float on_stack[STACK_POSITIONS];
    float *dscores = score_buffer(call, attend, on_stack);
    if (!dscores) return;
    float_mode mode = flush_begin();
    for (int64_t i = 0; i < attend->m; i++)
        for (int64_t head = 0; head < attend->heads; head++)
            head_gradient(attend, gradients, i, head, dscores);
    flush_end(mode);
}
