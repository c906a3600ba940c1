/* Losses and distances that are made of element-wise ops and sums. */
#include "dyngraph/ops/compose.h"

#include <math.h>

dg_expr dg_hinge(dg_expr scores, const int32_t *labels, int64_t count, float margin) {
    dg_composite op;
    if (!DG_COMPOSE(&op, "hinge", scores) || !dg_require_labels(&op, labels, count)) return dg_refused(&op);
    dg_expr violations =
        dg_relu(dg_scale_shift(dg_subtract(scores, dg_pick_labels(scores, labels)), 1, margin));
    /* The label's own term is the margin. */
    return dg_composed(&op, dg_scale_shift(dg_sum_axis(violations, -1), 1, -fmaxf(margin, 0)));
}

dg_expr dg_pairwise_rank_loss(dg_expr better, dg_expr worse, float margin) {
    dg_composite op;
    if (!DG_COMPOSE(&op, "pairwise_rank_loss", better, worse)) return dg_refused(&op);
    return dg_composed(&op, dg_relu(dg_scale_shift(dg_subtract(better, worse), -1, margin)));
}

dg_expr dg_poisson_loss(dg_expr log_rate, const int32_t *observed, int64_t count) {
    dg_composite op;
    if (!DG_COMPOSE(&op, "poisson_loss", log_rate)) return dg_refused(&op);
    dg_shape shape = dg_expr_shape(log_rate);
    if (count != dg_shape_count(shape))
        return dg_graph_fail(op.graph, DG_ERROR_SHAPE,
                             "poisson_loss: shape %s takes %" PRId64 " observations, not %" PRId64,
                             DG_SHAPE_TEXT(shape), dg_shape_count(shape), count);
    if (!dg_check_indices(op.graph, op.call.name, observed, count, INT32_MAX)) return dg_refused(&op);
    float *values = dg_pool_alloc(op.graph->current, (size_t)count * sizeof *values);
    if (!values) return dg_composed(&op, dg_refused(&op));
    for (int64_t i = 0; i < count; i++) values[i] = (float)observed[i];
    dg_expr n = dg_input(op.graph, shape, values);
    dg_expr loss = dg_subtract(dg_exp(log_rate), dg_multiply(n, dg_keep_if(log_rate, n)));
    return dg_composed(&op, dg_add(loss, dg_lgamma(dg_scale_shift(n, 1, 1))));
}

dg_expr dg_binary_log_loss(dg_expr probabilities, dg_expr targets) {
    dg_composite op;
    if (!DG_COMPOSE(&op, "binary_log_loss", probabilities, targets) || !dg_require_same_dims(&op, 0, 1))
        return dg_refused(&op);
    dg_expr yes = dg_times_log(targets, probabilities);
    dg_expr no = dg_times_log(dg_scale_shift(targets, -1, 1), dg_scale_shift(probabilities, -1, 1));
    return dg_composed(&op, dg_negate(dg_sum_elements(dg_add(yes, no))));
}

dg_expr dg_squared_norm(dg_expr x) {
    dg_composite op;
    if (!DG_COMPOSE(&op, "squared_norm", x)) return dg_refused(&op);
    return dg_composed(&op, dg_sum_elements(dg_square(x)));
}

dg_expr dg_l2_norm(dg_expr x) {
    dg_composite op;
    if (!DG_COMPOSE(&op, "l2_norm", x)) return dg_refused(&op);
    return dg_composed(&op, dg_norm_root(dg_squared_norm(x)));
}

dg_expr dg_squared_distance(dg_expr a, dg_expr b) {
    dg_composite op;
    if (!DG_COMPOSE(&op, "squared_distance", a, b) || !dg_require_same_dims(&op, 0, 1))
        return dg_refused(&op);
    return dg_composed(&op, dg_squared_norm(dg_subtract(a, b)));
}

dg_expr dg_l1_distance(dg_expr a, dg_expr b) {
    dg_composite op;
    if (!DG_COMPOSE(&op, "l1_distance", a, b) || !dg_require_same_dims(&op, 0, 1)) return dg_refused(&op);
    return dg_composed(&op, dg_sum_elements(dg_abs(dg_subtract(a, b))));
}

dg_expr dg_huber_distance(dg_expr a, dg_expr b, float threshold) {
    dg_composite op;
    if (!DG_COMPOSE(&op, "huber_distance", a, b) || !dg_require_same_dims(&op, 0, 1) ||
        !dg_require(&op, threshold >= 0, "the threshold is 0 or more", threshold))
        return dg_refused(&op);
    return dg_composed(&op, dg_sum_elements(dg_huber(dg_subtract(a, b), threshold)));
}
