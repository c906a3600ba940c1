/* Means, moments and other reductions that are made of sums. */
#include "dyngraph/ops/compose.h"

static dg_expr divided(dg_expr x, int64_t n) {
    return dg_scale_shift(x, (float)(1 / (double)n), 0);
}

dg_expr dg_mean(const dg_expr *terms, size_t count) {
    dg_composite op;
    if (!dg_compose(&op, "mean", terms, count)) return dg_refused(&op);
    return dg_composed(&op, divided(dg_sum(terms, count), (int64_t)count));
}

dg_expr dg_logaddexp(const dg_expr *terms, size_t count) {
    dg_composite op;
    if (!dg_compose(&op, "logaddexp", terms, count)) return dg_refused(&op);
    return dg_composed(&op, dg_logsumexp_axis(dg_stack(terms, count), 0));
}

dg_expr dg_logsumexp_axis(dg_expr x, int axis) {
    dg_composite op;
    if (!DG_COMPOSE(&op, "logsumexp_axis", x) || !dg_require_axis(&op, &axis)) return dg_refused(&op);
    int last = op.args[0]->shape.rank - 1, axes[DG_MAX_RANK];
    for (int i = 0; i < DG_MAX_RANK; i++) axes[i] = i == last ? axis : i + (i >= axis);
    return dg_composed(&op, dg_logsumexp(axis == last ? x : dg_transpose(x, axes)));
}

dg_expr dg_mean_elements(dg_expr x) {
    dg_composite op;
    if (!DG_COMPOSE(&op, "mean_elements", x)) return dg_refused(&op);
    return dg_composed(&op, divided(dg_sum_elements(x), op.args[0]->shape.size));
}

dg_expr dg_mean_axis(dg_expr x, int axis) {
    dg_composite op;
    if (!DG_COMPOSE(&op, "mean_axis", x) || !dg_require_axis(&op, &axis)) return dg_refused(&op);
    return dg_composed(&op, divided(dg_sum_axis(x, axis), op.args[0]->shape.dims[axis]));
}

dg_expr dg_mean_batch(dg_expr x) {
    dg_composite op;
    if (!DG_COMPOSE(&op, "mean_batch", x)) return dg_refused(&op);
    return dg_composed(&op, divided(dg_sum_batch(x), op.args[0]->shape.batch));
}

dg_expr dg_mean_over(dg_expr x, const int *axes, size_t count, bool batch, int64_t divisor) {
    dg_composite op;
    if (!DG_COMPOSE(&op, "mean_over", x) ||
        !dg_require(&op, divisor >= 0, "the divisor is 0 or more", (double)divisor))
        return dg_refused(&op);
    dg_expr sum = dg_sum_over(x, axes, count, batch);
    const dg_node *result = dg_node_of(sum);
    if (result && !divisor) divisor = dg_extent_count(&op.args[0]->shape) / dg_extent_count(&result->shape);
    return dg_composed(&op, result ? divided(sum, divisor) : sum);
}

dg_expr dg_moment_over(dg_expr x, const int *axes, size_t count, bool batch, int64_t divisor, int order) {
    dg_composite op;
    if (!DG_COMPOSE(&op, "moment_over", x) || !dg_require(&op, order >= 1, "the order is 1 or more", order))
        return dg_refused(&op);
    if (order == 2) x = dg_square(x);
    if (order > 2) x = dg_pow(x, dg_constant(op.graph, dg_expr_shape(x), (float)order));
    return dg_composed(&op, dg_mean_over(x, axes, count, batch, divisor));
}

dg_expr dg_std_over(dg_expr x, const int *axes, size_t count, bool batch, int64_t divisor) {
    dg_composite op;
    if (!DG_COMPOSE(&op, "std_over", x)) return dg_refused(&op);
    dg_expr mean = dg_mean_over(x, axes, count, batch, divisor);
    if (!dg_node_of(mean)) return dg_composed(&op, mean);
    dg_shape spread = dg_expr_shape(x);
    spread.batch = 1;
    for (size_t i = 0; i < count; i++) spread.dims[axes[i] < 0 ? axes[i] + spread.rank : axes[i]] = 1;
    dg_expr squares = dg_square(dg_subtract(x, dg_reshape(mean, spread)));
    return dg_composed(&op, dg_norm_root(dg_mean_over(squares, axes, count, batch, divisor)));
}
