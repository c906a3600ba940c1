#include "tests/conformance/dynet_ops.h"

#include <string.h>

#define X (c->x[0])
#define Y (c->x[1])
#define Z (c->x[2])
#define NUMBER(name, otherwise) number_argument(c, name, otherwise)
#define INTEGER(name, otherwise) integer_argument(c, name, otherwise)
#define LIST(name) list_argument(c, name, NULL)
#define STRAIGHT argument_is(c, "gradient_mode", "straight_through_gradient")

static int rank_of(dg_expr x) {
    return dg_expr_shape(x).rank;
}

/* To DyNet, dimensions beyond the rank are 1. */
static dg_expr at_rank(dg_expr x, int rank) {
    dg_shape shape = dg_expr_shape(x);
    if (shape.rank >= rank || rank > DG_MAX_RANK) return x;
    while (shape.rank < rank) shape.dims[shape.rank++] = 1;
    return dg_reshape(x, shape);
}

static dg_expr flat(dg_expr x) {
    dg_shape shape = dg_expr_shape(x);
    return shape.rank <= 1 ? x : dg_reshape(x, DG_SHAPE(dg_shape_count(shape) / shape.batch));
}

/* DyNet lines up the leading dimensions. */
static dg_expr lined_up(dg_expr (*op)(dg_expr, dg_expr), dg_expr a, dg_expr b) {
    return op(at_rank(a, rank_of(b)), at_rank(b, rank_of(a)));
}

static dg_expr along(const dynet_call *c, dg_expr (*op)(dg_expr, int), int axis) {
    return op(at_rank(X, axis + 1), axis);
}

/* With the dimensions `reversed`, row-major order is DyNet's column-major order. */
static dg_shape shape_argument(const dynet_call *c, bool reversed) {
    integers dims = LIST("shape");
    dg_shape shape = {(int)dims.count, INTEGER("batch", 1), {0}};
    for (int i = 0; i < shape.rank && i < DG_MAX_RANK; i++)
        shape.dims[i] = dims.values[reversed ? shape.rank - 1 - i : i];
    return shape;
}

static dg_expr filled(const dynet_call *c, float value) {
    return dg_constant(c->t->graph, shape_argument(c, false), value);
}

static dg_expr sparse_input(const dynet_call *c) {
    integers ids = LIST("ids");
    float *data = trial_alloc(c->t, (size_t)ids.count, sizeof *data);
    for (int64_t i = 0; i < ids.count; i++)
        data[i] = (float)json_number_value(json_array_get(json_object_get(c->args, "data"), (size_t)i));
    return dg_transpose(dg_input_sparse(c->t->graph, shape_argument(c, true), ids.values, data, ids.count,
                                        NUMBER("defdata", 0)),
                        NULL);
}

static dg_expr one_hot(const dynet_call *c) {
    integers ids = list_argument(c, "ids", "idx");
    return dg_one_hot(c->t->graph, INTEGER("d", 0), ids.values, ids.count);
}

static dg_expr lookup(const dynet_call *c) {
    integers ids = list_argument(c, "indices", "index");
    return c->table ? dg_lookup_batch(c->t->graph, c->table, ids.values, ids.count)
                    : dg_pick_batch(X, -1, ids.values, ids.count);
}

static dg_expr arithmetic(const dynet_call *c, dg_expr (*op)(dg_expr, dg_expr)) {
    if (!has_argument(c, "scalar")) return lined_up(op, X, Y);
    dg_expr scalar = dg_constant(c->t->graph, DG_SCALAR, NUMBER("scalar", 0));
    return argument_is(c, "scalar_side", "left") ? op(scalar, X) : op(X, scalar);
}

static dg_expr affine_transform(const dynet_call *c) {
    dg_expr sum = X;
    for (size_t i = 1; i < c->count; i += 2) {
        dg_expr w = at_rank(c->x[i], 2), x = c->x[i + 1];
        sum = rank_of(x) == 1 && rank_of(sum) == 1 ? dg_affine(w, x, sum)
                                                   : lined_up(dg_add, sum, dg_matmul(w, x));
    }
    return sum;
}

typedef enum { SUM, MEAN, MOMENT, DEVIATION } statistic;
typedef enum { ELEMENTS, BATCHES, DIMS } scope;

static dg_expr reduce(const dynet_call *c, statistic kind, scope over) {
    integers dims = LIST("dims");
    int axes[DG_MAX_RANK] = {0};
    size_t count = 0;
    dg_expr x = over == ELEMENTS ? flat(X) : X;
    if (over == ELEMENTS) count = 1;
    for (; (int64_t)count < dims.count && count < DG_MAX_RANK; count++)
        x = at_rank(x, (axes[count] = dims.values[count]) + 1);
    bool batch = flag_argument(c, "b", over == BATCHES);
    if (kind == SUM) return dg_sum_over(x, axes, count, batch);
    if (kind == MEAN) return dg_mean_over(x, axes, count, batch, INTEGER("n", 0));
    if (kind == MOMENT) return dg_moment_over(x, axes, count, batch, INTEGER("n", 0), INTEGER("r", 0));
    return dg_std_over(x, axes, count, batch, INTEGER("n", 0));
}

static dg_expr listed(const dynet_call *c, dg_expr (*op)(dg_expr, const int32_t *, int64_t), dg_expr x,
                      const char *name) {
    integers list = LIST(name);
    return op(x, list.values, list.count);
}

static dg_expr for_each_example(dg_expr x, int64_t examples) {
    dg_shape shape = dg_expr_shape(x);
    if (examples <= shape.batch) return x;
    shape.batch = examples;
    return dg_broadcast(x, shape);
}

static dg_expr pickneglogsoftmax(const dynet_call *c) {
    integers labels = LIST("v");
    dg_expr x = for_each_example(flat(X), labels.count);
    int64_t count = dg_expr_shape(x).batch;
    return dg_cross_entropy_batch(x, repeated(c, labels, count), count);
}

static dg_expr hinge(const dynet_call *c, dg_expr scores) {
    integers labels = list_argument(c, "indices", "index");
    int64_t vectors = rank_of(scores) == 2 ? dg_expr_shape(scores).dims[0] : 1;
    scores = for_each_example(scores, labels.count / vectors);
    int64_t count = vectors * dg_expr_shape(scores).batch;
    return dg_hinge(scores, repeated(c, labels, count), count, NUMBER("m", 1));
}

static dg_expr poisson_loss(const dynet_call *c) {
    int64_t count = dg_shape_count(dg_expr_shape(X));
    return dg_sum_elements(dg_poisson_loss(X, repeated(c, LIST("y"), count), count));
}

static dg_expr transpose(const dynet_call *c) {
    integers dims = LIST("dims");
    int axes[DG_MAX_RANK];
    for (int i = 0; i < DG_MAX_RANK; i++) axes[i] = entry_or(dims, i, dims.count || i > 1 ? i : 1 - i);
    return dg_transpose(at_rank(X, dims.count ? (int)dims.count : 2), axes);
}

static dg_expr pick(const dynet_call *c) {
    integers v = LIST("v");
    int axis = INTEGER("d", 0);
    dg_expr x = at_rank(X, axis + 1);
    return v.count == 1 ? dg_pick(x, axis, v.values[0]) : dg_pick_batch(x, axis, v.values, v.count);
}

static dg_expr pick_range(const dynet_call *c) {
    return dg_slice(at_rank(X, INTEGER("d", 0) + 1), INTEGER("d", 0), INTEGER("s", 0), INTEGER("e", 0));
}

static dg_expr select_along(const dynet_call *c, int axis, const char *name) {
    integers list = LIST(name);
    return dg_select(at_rank(X, axis + 1), axis, list.values, list.count);
}

static dg_expr strided_select(const dynet_call *c) {
    integers strides = LIST("strides"), from = LIST("from"), to = LIST("to");
    dg_shape shape = dg_expr_shape(X);
    dg_expr x = X;
    for (int i = 0; i < shape.rank; i++)
        x = dg_slice_step(x, i, entry_or(from, i, 0), entry_or(to, i, shape.dims[i]),
                          entry_or(strides, i, 1));
    int32_t *examples = trial_alloc(c->t, (size_t)shape.batch, sizeof *examples);
    int64_t count = 0, end = entry_or(to, shape.rank, shape.batch);
    for (int32_t i = entry_or(from, shape.rank, 0); i < end && count < shape.batch;
         i += entry_or(strides, shape.rank, 1))
        examples[count++] = i;
    return dg_select_batch(x, examples, count);
}

/* The inputs, at the rank of the highest or at `rank` if that is more. */
static const dg_expr *at_one_rank(const dynet_call *c, int rank) {
    dg_expr *parts = trial_alloc(c->t, c->count, sizeof *parts);
    for (size_t i = 0; i < c->count; i++) rank = rank_of(c->x[i]) > rank ? rank_of(c->x[i]) : rank;
    for (size_t i = 0; i < c->count; i++) parts[i] = at_rank(c->x[i], rank);
    return parts;
}

static dg_expr conv2d(const dynet_call *c) {
    integers stride = LIST("stride");
    return dg_conv2d(at_rank(X, 3), dg_transpose(at_rank(Y, 4), (int[]){3, 0, 1, 2}), flat(Z),
                     entry_or(stride, 0, 1), entry_or(stride, 1, 1), !flag_argument(c, "is_valid", true));
}

static dg_expr maxpooling2d(const dynet_call *c) {
    integers size = LIST("ksize"), stride = LIST("stride");
    return dg_max_pool2d(at_rank(X, 3), entry_or(size, 0, 0), entry_or(size, 1, 0), entry_or(stride, 0, 1),
                         entry_or(stride, 1, 1), !flag_argument(c, "is_valid", true));
}

static dg_expr filter1d_narrow(const dynet_call *c) {
    dg_expr filters = dg_transpose(at_rank(Y, 3), NULL);
    const dg_shape shape = dg_expr_shape(filters);
    filters = dg_reshape(filters, DG_SHAPE(shape.dims[0], shape.dims[1] * shape.dims[2]));
    return dg_transpose(dg_conv1d(dg_transpose(at_rank(X, 2), NULL), filters, DG_NONE, 0, 0), NULL);
}

static dg_expr plus_optional(dg_expr x, dg_expr addend) {
    return addend.pool ? lined_up(dg_add, x, addend) : x;
}

static dg_expr lstm_gates(const dynet_call *c, bool masked) {
    size_t trailing = masked ? 6 : 4;
    if (c->count <= trailing || NUMBER("weightnoise_std", 0) != 0) return DG_NONE;
    const dg_expr *rest = c->x + c->count - trailing;
    dg_expr x = dg_concat(c->x, c->count - trailing, 0), h = rest[0];
    if (masked) {
        x = dg_multiply(x, rest[4]);
        h = dg_multiply(h, rest[5]);
    }
    return dg_lstm_gates(dg_affine(at_rank(rest[1], 2), x, dg_affine(at_rank(rest[2], 2), h, rest[3])), 1);
}

// clang-format off
#define SAME_NAME(OP, name) OP(name, #name, dg_##name(X))
#define DYNET_OPS(OP)                                                                                        \
    OP(zeros, "zeros", filled(c, 0))                                                                         \
    OP(ones, "ones", filled(c, 1))                                                                           \
    OP(constant, "constant", filled(c, NUMBER("val", 0)))                                                    \
    OP(input, "input", sparse_input(c))                                                                      \
    OP(one_hot, "one_hot", one_hot(c))                                                                       \
    OP(parameter, "parameter", X)                                                                            \
    OP(const_parameter, "const_parameter", dg_detach(X))                                                     \
    OP(lookup, "lookup", lookup(c))                                                                          \
    OP(const_lookup, "const_lookup", dg_detach(lookup(c)))                                                   \
    SAME_NAME(OP, abs) SAME_NAME(OP, sqrt) SAME_NAME(OP, exp) SAME_NAME(OP, log) SAME_NAME(OP, square)       \
    SAME_NAME(OP, cube) SAME_NAME(OP, erf) SAME_NAME(OP, lgamma) SAME_NAME(OP, sin) SAME_NAME(OP, cos)       \
    SAME_NAME(OP, tan) SAME_NAME(OP, asin) SAME_NAME(OP, acos) SAME_NAME(OP, atan) SAME_NAME(OP, sinh)       \
    SAME_NAME(OP, cosh) SAME_NAME(OP, tanh) SAME_NAME(OP, asinh) SAME_NAME(OP, acosh) SAME_NAME(OP, atanh)   \
    SAME_NAME(OP, log_sigmoid) SAME_NAME(OP, softsign) SAME_NAME(OP, selu) SAME_NAME(OP, squared_norm)       \
    SAME_NAME(OP, l2_norm)                                                                                   \
    OP(plus, "operator+", arithmetic(c, dg_add))                                                             \
    OP(minus, "operator-", Y.pool || has_argument(c, "scalar") ? arithmetic(c, dg_subtract) : dg_negate(X))  \
    OP(times, "operator*", Y.pool ? dg_matmul(at_rank(X, 2), Y) : arithmetic(c, dg_multiply))                \
    OP(over, "operator/", arithmetic(c, dg_divide))                                                          \
    OP(cmult, "cmult", lined_up(dg_multiply, X, Y))                                                          \
    OP(cdiv, "cdiv", lined_up(dg_divide, X, Y))                                                              \
    OP(logistic, "logistic", dg_sigmoid(X))                                                                  \
    OP(rectify, "rectify", dg_relu(X))                                                                       \
    OP(silu, "silu", dg_silu(X, NUMBER("beta", 1)))                                                          \
    OP(elu, "elu", dg_elu(X, NUMBER("alpha", 1)))                                                            \
    OP(pow, "pow", lined_up(dg_pow, X, Y))                                                                   \
    OP(min, "min", lined_up(dg_minimum, X, Y))                                                               \
    OP(max, "max", c->count == 2 ? lined_up(dg_maximum, X, Y) : dg_max_axis(dg_stack(c->x, c->count), 0))    \
    OP(sum, "sum", dg_sum(at_one_rank(c, 0), c->count))                                                      \
    OP(average, "average", dg_mean(at_one_rank(c, 0), c->count))                                             \
    OP(logsumexp, "logsumexp", dg_logaddexp(at_one_rank(c, 0), c->count))                                    \
    OP(colwise_add, "colwise_add", lined_up(dg_add, X, Y))                                                   \
    OP(affine_transform, "affine_transform", affine_transform(c))                                            \
    OP(round, "round", dg_round(X, STRAIGHT))                                                                \
    OP(ceil, "ceil", dg_ceil(X, STRAIGHT))                                                                   \
    OP(floor, "floor", dg_floor(X, STRAIGHT))                                                                \
    OP(argmax, "argmax", dg_hardmax(flat(X), STRAIGHT))                                                      \
    OP(nobackprop, "nobackprop", dg_detach(X))                                                               \
    OP(flip_gradient, "flip_gradient", dg_scale_gradient(X, -1))                                             \
    OP(scale_gradient, "scale_gradient", dg_scale_gradient(X, NUMBER("lambd", 1)))                           \
    OP(sum_elems, "sum_elems", dg_sum_elements(X))                                                           \
    OP(mean_elems, "mean_elems", dg_mean_elements(X))                                                        \
    OP(moment_elems, "moment_elems", reduce(c, MOMENT, ELEMENTS))                                            \
    OP(std_elems, "std_elems", reduce(c, DEVIATION, ELEMENTS))                                               \
    OP(sum_batches, "sum_batches", dg_sum_batch(X))                                                          \
    OP(mean_batches, "mean_batches", dg_mean_batch(X))                                                       \
    OP(moment_batches, "moment_batches", reduce(c, MOMENT, BATCHES))                                         \
    OP(std_batches, "std_batches", reduce(c, DEVIATION, BATCHES))                                            \
    OP(sum_dim, "sum_dim", reduce(c, SUM, DIMS))                                                             \
    OP(mean_dim, "mean_dim", reduce(c, MEAN, DIMS))                                                          \
    OP(moment_dim, "moment_dim", reduce(c, MOMENT, DIMS))                                                    \
    OP(std_dim, "std_dim", reduce(c, DEVIATION, DIMS))                                                       \
    OP(sum_rows, "sum_rows", along(c, dg_sum_axis, 0))                                                       \
    OP(sum_cols, "sum_cols", along(c, dg_sum_axis, 1))                                                       \
    OP(average_cols, "average_cols", along(c, dg_mean_axis, 1))                                              \
    OP(max_dim, "max_dim", along(c, dg_max_axis, INTEGER("d", 0)))                                           \
    OP(min_dim, "min_dim", along(c, dg_min_axis, INTEGER("d", 0)))                                           \
    OP(logsumexp_dim, "logsumexp_dim", along(c, dg_logsumexp_axis, INTEGER("d", 0)))                         \
    OP(cumsum, "cumsum", along(c, dg_cumsum, INTEGER("d", 0)))                                               \
    OP(softmax, "softmax", along(c, dg_softmax_axis, INTEGER("d", 0)))                                       \
    OP(log_softmax, "log_softmax", has_argument(c, "restriction")                                            \
       ? listed(c, dg_restricted_log_softmax, flat(X), "restriction") : dg_log_softmax_axis(X, 0))           \
    OP(pickneglogsoftmax, "pickneglogsoftmax", pickneglogsoftmax(c))                                         \
    OP(sparsemax, "sparsemax", dg_sparsemax(flat(X)))                                                        \
    OP(sparsemax_loss, "sparsemax_loss", listed(c, dg_sparsemax_loss, flat(X), "target_support"))            \
    OP(constrained_softmax, "constrained_softmax", dg_constrained_softmax(flat(X), flat(Y)))                 \
    OP(hinge, "hinge", hinge(c, flat(X)))                                                                    \
    OP(hinge_dim, "hinge_dim", hinge(c, INTEGER("d", 0) ? at_rank(X, 2) : dg_transpose(at_rank(X, 2), NULL))) \
    OP(pairwise_rank_loss, "pairwise_rank_loss", dg_pairwise_rank_loss(flat(X), flat(Y), NUMBER("m", 1)))    \
    OP(binary_log_loss, "binary_log_loss", lined_up(dg_binary_log_loss, X, Y))                               \
    OP(poisson_loss, "poisson_loss", poisson_loss(c))                                                        \
    OP(squared_distance, "squared_distance", lined_up(dg_squared_distance, X, Y))                            \
    OP(l1_distance, "l1_distance", lined_up(dg_l1_distance, X, Y))                                           \
    OP(huber_distance, "huber_distance", dg_huber_distance(flat(X), flat(Y), NUMBER("c", 1.345F)))           \
    OP(dot_product, "dot_product", lined_up(dg_dot, X, Y))                                                   \
    OP(reshape, "reshape", dg_transpose(dg_reshape(dg_transpose(X, NULL), shape_argument(c, true)), NULL))   \
    OP(transpose, "transpose", transpose(c))                                                                 \
    OP(pick, "pick", pick(c))                                                                                \
    OP(pick_range, "pick_range", pick_range(c))                                                              \
    OP(select_rows, "select_rows", select_along(c, 0, "rows"))                                               \
    OP(select_cols, "select_cols", select_along(c, 1, "cols"))                                               \
    OP(pick_batch_elem, "pick_batch_elem", listed(c, dg_select_batch, X, "v"))                               \
    OP(pick_batch_elems, "pick_batch_elems", listed(c, dg_select_batch, X, "v"))                             \
    OP(strided_select, "strided_select", strided_select(c))                                                  \
    OP(concatenate, "concatenate", dg_concat(at_one_rank(c, INTEGER("d", 0) + 1), c->count, INTEGER("d", 0))) \
    OP(concatenate_cols, "concatenate_cols", dg_concat(at_one_rank(c, 2), c->count, 1))                      \
    OP(concatenate_to_batch, "concatenate_to_batch", dg_concat_batch(at_one_rank(c, 0), c->count))           \
    OP(conv2d, "conv2d", conv2d(c))                                                                          \
    OP(maxpooling2d, "maxpooling2d", maxpooling2d(c))                                                        \
    OP(filter1d_narrow, "filter1d_narrow", filter1d_narrow(c))                                               \
    OP(kmax_pooling, "kmax_pooling",                                                                         \
       dg_kmax_pool(at_rank(X, INTEGER("d", 1) + 1), INTEGER("d", 1), INTEGER("k", 0)))                      \
    OP(fold_rows, "fold_rows", dg_sum_pool(X, 0, INTEGER("nrows", 2), INTEGER("nrows", 2)))                  \
    OP(kmh_ngram, "kmh_ngram", dg_sum_pool(at_rank(X, 2), 1, INTEGER("n", 0), 1))                            \
    OP(circ_conv, "circ_conv", dg_circular_convolution(flat(X), flat(Y)))                                    \
    OP(circ_corr, "circ_corr", dg_circular_correlation(flat(X), flat(Y)))                                    \
    OP(inverse, "inverse", dg_inverse(at_rank(X, 2)))                                                        \
    OP(logdet, "logdet", dg_logdet(at_rank(X, 2)))                                                           \
    OP(trace_of_product, "trace_of_product", lined_up(dg_dot, X, Y))                                         \
    OP(contract3d_1d, "contract3d_1d", plus_optional(dg_contract(at_rank(X, 3), flat(Y)), Z))                \
    OP(contract3d_1d_1d, "contract3d_1d_1d",                                                                 \
       plus_optional(dg_contract(dg_contract(at_rank(X, 3), flat(Y)), flat(Z)), c->x[3]))                    \
    OP(layer_norm, "layer_norm", dg_std_norm(X, Y, Z))                                                       \
    OP(weight_norm, "weight_norm", dg_weight_norm(X, Y))                                                     \
    OP(gates, "vanilla_lstm_gates", lstm_gates(c, false))                                                    \
    OP(gates_concat, "vanilla_lstm_gates_concat", lstm_gates(c, false))                                      \
    OP(gates_dropout, "vanilla_lstm_gates_dropout", lstm_gates(c, true))                                     \
    OP(gates_dropout_concat, "vanilla_lstm_gates_dropout_concat", lstm_gates(c, true))                       \
    OP(lstm_c, "vanilla_lstm_c", dg_lstm_memory(X, Y))                                                       \
    OP(lstm_h, "vanilla_lstm_h", dg_lstm_output(X, Y))
// clang-format on

#define DEFINE_OP(id, name, expression)                                                                      \
    static dg_expr build_##id(const dynet_call *c) {                                                         \
        return expression;                                                                                   \
    }
#define LIST_OP(id, name, expression) {name, build_##id},
DYNET_OPS(DEFINE_OP)

dg_expr dynet_op(const dynet_call *call, const char *name) {
    static const struct {
        const char *name;
        dg_expr (*build)(const dynet_call *c);
    } ops[] = {DYNET_OPS(LIST_OP)};
    for (size_t i = 0; name && i < sizeof ops / sizeof *ops; i++)
        if (strcmp(name, ops[i].name) == 0) return ops[i].build(call);
    trial_fail(call->t, "unknown op");
    return DG_NONE;
}
