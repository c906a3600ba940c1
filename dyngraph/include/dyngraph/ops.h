/* Operations. Each checks its shapes and adds a node to the current pool; nothing is computed until it is
 * needed.
 *
 * A failed op records its error in the graph and returns an invalid expression, which spreads like a NaN.
 * Every op treats the examples of a minibatch separately, and a batch of 1 broadcasts against a batch of N.
 * Axes count the dimensions of one example, and from the end if negative. Arrays of indices and of
 * expressions are copied. */
#ifndef DYNGRAPH_OPS_H
#define DYNGRAPH_OPS_H

#include "dyngraph/base.h"

DG_BEGIN_DECLARATIONS

/* Sources */

DG_API dg_expr dg_input(dg_graph *graph, dg_shape shape, const float *values);
/* Never writes or frees `values`, which must be on the graph's device, alive and unchanged until the pool is
 * cleared. */
DG_API dg_expr dg_input_borrowed(dg_graph *graph, dg_shape shape, const float *values);
DG_API dg_expr dg_constant(dg_graph *graph, dg_shape shape, float value);
/* The parameter itself, not a copy. It belongs to no pool and survives every clear. */
DG_API dg_expr dg_parameter(dg_graph *graph, dg_param *param);
/* One entry of a table; a minibatch of entries. */
DG_API dg_expr dg_lookup(dg_graph *graph, dg_param *table, int32_t index);
DG_API dg_expr dg_lookup_batch(dg_graph *graph, dg_param *table, const int32_t *indices, int64_t count);

/* Lifetimes */

/* A copy in `pool`, which outlives the pool of `x`. */
DG_API dg_expr dg_keep(dg_expr x, dg_pool *pool);
/* The same value, in the current pool, through which no gradient flows. */
DG_API dg_expr dg_detach(dg_expr x);

/* Element by element; dimensions broadcast by NumPy's rule */

DG_API dg_expr dg_add(dg_expr a, dg_expr b);
DG_API dg_expr dg_subtract(dg_expr a, dg_expr b);
DG_API dg_expr dg_multiply(dg_expr a, dg_expr b);
DG_API dg_expr dg_divide(dg_expr a, dg_expr b);
/* scale * x + shift */
DG_API dg_expr dg_scale_shift(dg_expr x, float scale, float shift);
DG_API dg_expr dg_tanh(dg_expr x);
DG_API dg_expr dg_sigmoid(dg_expr x);
DG_API dg_expr dg_relu(dg_expr x);
DG_API dg_expr dg_exp(dg_expr x);
DG_API dg_expr dg_log(dg_expr x);
DG_API dg_expr dg_sqrt(dg_expr x);
/* Zeroes each value with probability `rate`, below 1, and divides the others by 1 - rate. Rate 0 gives `x`
 * itself. */
DG_API dg_expr dg_dropout(dg_expr x, float rate);

/* Sums */

/* Of one or more terms with equal dimensions. */
DG_API dg_expr dg_sum(const dg_expr *terms, size_t count);
/* Of all the values of each example; a scalar. */
DG_API dg_expr dg_sum_elements(dg_expr x);
/* Over one axis, which is removed. */
DG_API dg_expr dg_sum_axis(dg_expr x, int axis);
/* Over the minibatch. */
DG_API dg_expr dg_sum_batch(dg_expr x);

/* Products */

/* W x + b for each vector along the last axis: w is [out, in], x is [..., in], the result is [..., out]. b is
 * DG_NONE, or any expression that is [out] or the result's dimensions, so products add up by nesting. */
DG_API dg_expr dg_affine(dg_expr w, dg_expr x, dg_expr b);
/* As NumPy's matmul, for vectors and matrices. */
DG_API dg_expr dg_matmul(dg_expr a, dg_expr b);

/* Rearranging */

/* The same values in the same order. If `shape` has batch 1 and the size of one example, the batch of `x` is
 * kept. */
DG_API dg_expr dg_reshape(dg_expr x, dg_shape shape);
/* Dimension i of the result is dimension axes[i] of `x`; NULL reverses them. */
DG_API dg_expr dg_transpose(dg_expr x, const int *axes);
DG_API dg_expr dg_broadcast(dg_expr x, dg_shape shape);
/* Indices begin <= i < end of one axis. */
DG_API dg_expr dg_slice(dg_expr x, int axis, int64_t begin, int64_t end);
/* The listed indices of one axis; the listed examples of the minibatch. Repeats are allowed. */
DG_API dg_expr dg_select(dg_expr x, int axis, const int32_t *indices, int64_t count);
DG_API dg_expr dg_select_batch(dg_expr x, const int32_t *indices, int64_t count);
/* Joins along an axis; along a new first axis; along the minibatch. */
DG_API dg_expr dg_concat(const dg_expr *parts, size_t count, int axis);
DG_API dg_expr dg_stack(const dg_expr *parts, size_t count);
DG_API dg_expr dg_concat_batch(const dg_expr *parts, size_t count);

/* Softmax and losses, along the last axis. Entries of -inf are masks: they get no probability and no gradient
 */

DG_API dg_expr dg_softmax(dg_expr x);
DG_API dg_expr dg_log_softmax(dg_expr x);
DG_API dg_expr dg_logsumexp(dg_expr x);
/* -log softmax(logits)[label]. The batch form takes a label for each vector along the last axis, batch
 * outermost. */
DG_API dg_expr dg_cross_entropy(dg_expr logits, int32_t label);
DG_API dg_expr dg_cross_entropy_batch(dg_expr logits, const int32_t *labels, int64_t count);

/* Recurrent cells */

typedef struct {
    dg_expr h, c;
} dg_lstm_state;

/* `gates` is [4H], the pre-activations i, f, o, g; `c` is [H], or DG_NONE at the start.
 *   c' = sigmoid(f + forget_bias) c + sigmoid(i) tanh(g);  h' = sigmoid(o) tanh(c') */
DG_API dg_lstm_state dg_lstm_cell(dg_expr gates, dg_expr c, float forget_bias);
/* `gates` is [3H], the pre-activations i, o, g; each child has a forget gate's pre-activation and a cell,
 * both [H]. c' = sigmoid(i) tanh(g) + sum of sigmoid(forgets[k]) cells[k];  h' = sigmoid(o) tanh(c') */
DG_API dg_lstm_state dg_tree_lstm_cell(dg_expr gates, const dg_expr *forgets, const dg_expr *cells,
                                       size_t children);

/* Attention */

typedef struct {
    size_t size;
    float scale;   /* Multiplies the scores. */
    int64_t heads; /* The last axis of the query, keys and values is cut into this many equal parts. */
    /* For each example of the query: which example of the keys and values it reads (NULL: its own, or the
     * only one), and how many leading positions (NULL: all). */
    const int32_t *sources, *lengths;
    dg_expr bias; /* Added to the scaled scores: DG_NONE, [T], [Q, T] or [heads, Q, T]; Q is 1 for a vector
                     query. */
} dg_attention_options;
#define DG_ATTENTION_OPTIONS(...) DG_OPTIONS(dg_attention_options, .scale = 1, .heads = 1, __VA_ARGS__)

/* softmax(scale * keys . query + bias) . values. The query is [D] or [Q, D], the keys [T, D], the values [T,
 * E], and the result [E] or [Q, E]. `options` may be NULL. */
DG_API dg_expr dg_attention(dg_expr query, dg_expr keys, dg_expr values, const dg_attention_options *options);

DG_END_DECLARATIONS

#endif
