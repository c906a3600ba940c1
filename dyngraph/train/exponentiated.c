/* Exponentiated gradient: w = softmax(log w + v). A packed weight's padding has logarithm -inf, so it takes
 * no part and stays zero. */
#include "dyngraph/train/trainer.h"

#include <math.h>

static int64_t distributions_in(const dg_param *param) {
    return param->table ? param->matrix.rows : 1;
}

/* The sum of the squares of the roots is the distribution's sum, or NaN if a value is negative. */
static bool check_parameter(dg_queue *queue, const dg_param *param) {
    int64_t count = distributions_in(param), n = param->stored / count;
    size_t bytes = (size_t)count * sizeof(double);
    double *totals = dg_queue_scratch(queue, DG_VALUES, bytes),
           *sums = dg_queue_scratch(queue, DG_RECORDS, bytes);
    float *roots = dg_queue_scratch(queue, DG_VALUES, (size_t)n * sizeof(float));
    if (!dg_queue_ok(queue)) return false;
    dg_queue_fill(queue, (float *)totals, 0, (int64_t)(bytes / sizeof(float)));
    for (int64_t i = 0; i < count; i++) {
        float *weights = param->matrix.data + i * n;
        queue->backend->unary(&queue->call, &(dg_unary){.function = DG_FN_SQRT}, &roots, &weights, 1, n);
        queue->backend->sum_squares(&queue->call, totals + i, &roots, 1, n);
        dg_queue_next_batch(queue);
    }
    dg_queue_download(queue, sums, totals, bytes);
    for (int64_t i = 0; dg_queue_ok(queue) && i < count; i++)
        if (!(sums[i] > 0 && isfinite(sums[i])))
            return dg_queue_fail(
                queue, DG_ERROR_NUMERIC,
                "update: exponentiated gradient trains probabilities, and parameter \"%s\" has "
                "a negative value or a distribution that is all zero",
                param->name);
    return dg_queue_ok(queue);
}

bool dg_check_distributions(const dg_trainer *trainer, dg_queue *queue) {
    for (size_t i = 0; i < trainer->count; i++)
        if (dg_trains(trainer, i) && !check_parameter(queue, trainer->model->params[i])) return false;
    return true;
}

void dg_step_distributions(dg_queue *queue, dg_step step, const dg_param *param, const dg_gradient *gradient,
                           bool sparse) {
    const dg_backend *backend = queue->backend;
    dg_unary decay = {DG_FN_SCALE_SHIFT, step.keep, 0};
    step.keep = 1;
    int64_t n = param->stored / distributions_in(param);
    for (int64_t i = 0; i < (sparse ? gradient->entry_count : distributions_in(param)); i++) {
        int32_t row = sparse ? gradient->entries[i] : (int32_t)i;
        /* The step spends the gradient, whose place then serves the softmax. */
        float *weights = step.weights + row * n, *spare = gradient->values + row * n;
        backend->unary(&queue->call, &(dg_unary){.function = DG_FN_LOG}, &weights, &weights, 1, n);
        backend->step(&queue->call, &step, gradient->values, &row, 1, n);
        backend->softmax(&queue->call, false, &spare, &weights, 1, n);
        backend->copy(&queue->call, &weights, &spare, 1, n);
        dg_queue_fill(queue, spare, 0, n);
        dg_queue_next_batch(queue);
    }
    if (decay.alpha != 1)
        backend->unary(&queue->call, &decay, &step.weights, &step.weights, 1, param->stored);
}
