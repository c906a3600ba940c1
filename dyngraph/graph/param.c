/* A parameter's values: reading and writing them, whatever their layout. */
#include "dyngraph/graph/model.h"

const char *dg_param_name(const dg_param *param) {
    return param->name;
}

dg_shape dg_param_shape(const dg_param *param) {
    return param->shape;
}

bool dg_param_is_table(const dg_param *param) {
    return param->table;
}

/* The run of values from `index` to the end of its row, or `most` of them; they lie DG_PANEL floats apart. */
static size_t packed_run(const dg_matrix *matrix, size_t index, size_t most, size_t *start) {
    size_t columns = (size_t)matrix->columns, row = index / columns, column = index % columns;
    *start = (row / DG_PANEL * columns + column) * DG_PANEL + row % DG_PANEL;
    return columns - column < most ? columns - column : most;
}

void dg_param_download(dg_queue *queue, const dg_param *param, const float *stored, size_t first,
                       float *values, size_t count) {
    if (!count) return;
    if (!param->matrix.packed) {
        dg_queue_barrier(queue);
        dg_queue_download(queue, values, stored + first, count * sizeof(float));
        return;
    }
    for (size_t done = 0, start = 0; done < count;) {
        size_t run = packed_run(&param->matrix, first + done, count - done, &start);
        for (size_t i = 0; i < run; i++) values[done++] = stored[start + i * DG_PANEL];
    }
}

void dg_param_upload(dg_queue *queue, const dg_param *param, float *stored, size_t first, const float *values,
                     size_t count) {
    if (!count) return;
    if (!param->matrix.packed) {
        queue->backend->upload(&queue->call, stored + first, values, count * sizeof(float));
        return;
    }
    for (size_t done = 0, start = 0; done < count;) {
        size_t run = packed_run(&param->matrix, first + done, count - done, &start);
        for (size_t i = 0; i < run; i++) stored[start + i * DG_PANEL] = values[done++];
    }
}

void dg_param_store(dg_queue *queue, const dg_param *param, size_t first, const float *values, size_t count) {
    if (param->format == DG_WEIGHTS_F32)
        dg_param_upload(queue, param, param->matrix.data, first, values, count);
    else
        dg_coded_write(queue, param, first, values, count);
}

static dg_status check_range(const dg_param *param, size_t first, const float *values, size_t count,
                             dg_error *error) {
    if (!param || !values) return dg_error_set(error, DG_ERROR_ARGUMENT, "no parameter, or no values");
    if (!param->model->weights)
        return dg_error_set(error, DG_ERROR_STALE, "the model of parameter \"%s\" has been freed",
                            param->name);
    if (first <= (size_t)param->count && count <= (size_t)param->count - first) return DG_OK;
    return dg_error_set(error, DG_ERROR_SHAPE, "parameter \"%s\" %s has no %zu values from %zu on",
                        param->name, DG_SHAPE_TEXT(param->shape), count, first);
}

dg_status dg_param_read(const dg_param *param, size_t first, float *values, size_t count, dg_error *error) {
    dg_status status = check_range(param, first, values, count, error);
    if (status != DG_OK) return status;
    dg_model *model = param->model;
    pthread_mutex_lock(&model->reading);
    if (param->format == DG_WEIGHTS_F32)
        dg_param_download(&model->queue, param, param->matrix.data, first, values, count);
    else
        dg_coded_read(&model->queue, param, first, values, count);
    status = dg_queue_finish(&model->queue, error);
    pthread_mutex_unlock(&model->reading);
    return status;
}

dg_status dg_param_write(dg_param *param, size_t first, const float *values, size_t count, dg_error *error) {
    dg_status status = check_range(param, first, values, count, error);
    if (status != DG_OK) return status;
    size_t columns = (size_t)param->matrix.columns;
    if (param->for_inference && (first % columns || count % columns))
        return dg_error_set(error, DG_ERROR_SHAPE,
                            "weights \"%s\" %s are written by whole rows, unlike %zu values from %zu on",
                            param->name, DG_SHAPE_TEXT(param->shape), count, first);
    dg_queue *queue = &param->model->queue;
    param->changed_at = dg_context_tick(queue->context);
    dg_queue_barrier(queue);
    dg_param_store(queue, param, first, values, count);
    dg_queue_barrier(queue);
    return dg_queue_finish(queue, error);
}
