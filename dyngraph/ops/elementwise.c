/* Functions of one or two values, applied element by element. */
#include "dyngraph/ops/op.h"

/* The function is in the op, and its two constants are the key. */
typedef struct {
    dg_op op;
    dg_unary_function function;
} unary_op;

static dg_unary unary_of(const dg_node *node) {
    float constants[2];
    memcpy(constants, &node->key, sizeof constants);
    return (dg_unary){((const unary_op *)node->op)->function, constants[0], constants[1]};
}

static void unary_forward(dg_batch *batch) {
    int64_t n = batch->width;
    dg_unary f = unary_of(batch->nodes[0]);
    dg_rows y = dg_value_rows(batch, DG_SELF, n), x = dg_value_rows(batch, 0, n);
    if (dg_batch_ok(batch)) batch->backend->unary(batch->call, &f, y, x, batch->rows, n);
}

static void unary_backward(dg_batch *batch) {
    int64_t n = batch->width;
    dg_unary f = unary_of(batch->nodes[0]);
    dg_rows dx = dg_gradient_rows(batch, 0, n), dy = dg_gradient_rows(batch, DG_SELF, n);
    dg_rows y = dg_value_rows(batch, DG_SELF, n), x = dg_value_rows(batch, 0, n);
    if (dx && dg_batch_ok(batch))
        batch->backend->unary_gradient(batch->call, &f, dx, dy, x, y, batch->rows, n);
}

static dg_expr unary(const unary_op *op, dg_expr x, float alpha, float beta) {
    dg_operands call = dg_operands_of(op->op.name, x, x);
    dg_node *source = dg_take(&call, x);
    if (!source) return call.failure;
    dg_node *node = dg_node_new(call.graph, &op->op, &source, 1, source->shape, 0);
    if (node) memcpy(&node->key, (float[]){alpha, beta}, sizeof node->key);
    return dg_built(call.graph, node);
}

#define UNARY_OP(op_name, function)                                                                          \
    { {.name = #op_name, .forward = unary_forward, .backward = unary_backward, .in_place = true}, function }

#define DEFINE_UNARY(op_name, function)                                                                      \
    dg_expr dg_##op_name(dg_expr x) {                                                                        \
        static const unary_op op = UNARY_OP(op_name, function);                                              \
        return unary(&op, x, 0, 0);                                                                          \
    }

DEFINE_UNARY(tanh, DG_FN_TANH)
DEFINE_UNARY(sigmoid, DG_FN_SIGMOID)
DEFINE_UNARY(relu, DG_FN_RELU)
DEFINE_UNARY(exp, DG_FN_EXP)
DEFINE_UNARY(log, DG_FN_LOG)
DEFINE_UNARY(sqrt, DG_FN_SQRT)

dg_expr dg_scale_shift(dg_expr x, float scale, float shift) {
    static const unary_op op = UNARY_OP(scale_shift, DG_FN_SCALE_SHIFT);
    return unary(&op, x, scale, shift);
}

typedef struct {
    dg_op op;
    dg_binary function;
} binary_op;

static void binary_forward(dg_batch *batch) {
    int64_t n = batch->width;
    dg_binary f = ((const binary_op *)batch->nodes[0]->op)->function;
    dg_rows y = dg_value_rows(batch, DG_SELF, n), a = dg_value_rows(batch, 0, n),
            b = dg_value_rows(batch, 1, n);
    if (dg_batch_ok(batch)) batch->backend->binary(batch->call, f, y, a, b, batch->rows, n);
}

static void binary_backward(dg_batch *batch) {
    int64_t n = batch->width;
    dg_binary f = ((const binary_op *)batch->nodes[0]->op)->function;
    dg_rows dy = dg_gradient_rows(batch, DG_SELF, n), a = dg_value_rows(batch, 0, n),
            b = dg_value_rows(batch, 1, n);
    for (int operand = 0; operand < 2; operand++) {
        dg_rows d = dg_gradient_rows(batch, operand, n);
        if (d && dg_batch_ok(batch))
            batch->backend->binary_gradient(batch->call, f, operand, d, dy, a, b, batch->rows, n);
    }
}

static int64_t dim_from_end(const dg_extent *shape, int i) {
    return i < shape->rank ? shape->dims[shape->rank - 1 - i] : 1;
}

/* Whether `x` is a long enough run of trailing dimensions to be repeated as a row, with no copy. */
static bool repeats_as_row(const dg_node *x, const dg_shape *shape) {
    enum { SHORTEST_ROW = 8 };
    int64_t size = 1;
    for (int i = 0; size < x->shape.size; i++) {
        if (dim_from_end(&x->shape, i) != shape->dims[shape->rank - 1 - i]) return false;
        size *= dim_from_end(&x->shape, i);
    }
    return size >= SHORTEST_ROW;
}

__attribute__((noinline)) static dg_expr broadcast_binary(const dg_operands *call, const dg_op *op,
                                                          dg_node *a, dg_node *b) {
    dg_shape shape = {.rank = a->shape.rank > b->shape.rank ? a->shape.rank : b->shape.rank,
                      .batch = dg_joint_batch(a->shape.batch, b->shape.batch)};
    if (!shape.batch) return dg_mismatch(call, a, b, "the batches differ");
    for (int i = 0; i < shape.rank; i++)
        if (!(shape.dims[shape.rank - 1 - i] =
                  dg_joint_batch(dim_from_end(&a->shape, i), dim_from_end(&b->shape, i))))
            return dg_mismatch(call, a, b, "they do not broadcast");
    dg_extent result = dg_extent_of(&shape);
    if (result.size < 0) return dg_mismatch(call, a, b, "the result is too large");
    dg_node *args[2] = {a, b};
    int64_t width = result.size;
    for (int i = 0; i < 2; i++) {
        if (args[i]->shape.size == result.size) continue;
        dg_shape full = shape;
        full.batch = args[i]->shape.batch;
        if (width == result.size && repeats_as_row(args[i], &shape))
            width = args[i]->shape.size;
        else if (!(args[i] = dg_expand(call->graph, args[i], &full)))
            return dg_invalid(call->graph);
    }
    dg_node *node = dg_node_new(call->graph, op, args, 2, result, 0);
    if (node) node->width = width;
    return dg_built(call->graph, node);
}

static dg_expr binary(const binary_op *op, dg_expr a, dg_expr b) {
    dg_operands call = dg_operands_of(op->op.name, a, b);
    dg_node *args[2];
    if (!(args[0] = dg_take(&call, a)) || !(args[1] = dg_take(&call, b))) return call.failure;
    dg_extent shape = args[0]->shape;
    shape.batch = dg_joint_batch(shape.batch, args[1]->shape.batch);
    if (!shape.batch || !dg_same_dims(&shape, &args[1]->shape))
        return broadcast_binary(&call, &op->op, args[0], args[1]);
    return dg_built(call.graph, dg_node_new(call.graph, &op->op, args, 2, shape, 0));
}

#define DEFINE_BINARY(op_name, function)                                                                     \
    dg_expr dg_##op_name(dg_expr a, dg_expr b) {                                                             \
        static const binary_op op = {                                                                        \
            {.name = #op_name, .forward = binary_forward, .backward = binary_backward, .in_place = true},    \
            function};                                                                                       \
        return binary(&op, a, b);                                                                            \
    }

DEFINE_BINARY(add, DG_FN_ADD)
DEFINE_BINARY(subtract, DG_FN_SUBTRACT)
DEFINE_BINARY(multiply, DG_FN_MULTIPLY)
DEFINE_BINARY(divide, DG_FN_DIVIDE)
