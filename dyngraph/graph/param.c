/* A parameter's values: reading, writing and initialising them, whatever their layout. */
#include "dyngraph/graph/model.h"
#include "dyngraph/graph/random.h"

#include <math.h>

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
    dg_param_download(&model->queue, param, param->matrix.data, first, values, count);
    status = dg_queue_finish(&model->queue, error);
    pthread_mutex_unlock(&model->reading);
    return status;
}

dg_status dg_param_write(dg_param *param, size_t first, const float *values, size_t count, dg_error *error) {
    dg_status status = check_range(param, first, values, count, error);
    if (status != DG_OK) return status;
    dg_queue *queue = &param->model->queue;
    param->changed_at = dg_context_tick(queue->context);
    dg_queue_barrier(queue);
    dg_param_upload(queue, param, param->matrix.data, first, values, count);
    dg_queue_barrier(queue);
    return dg_queue_finish(queue, error);
}

static float glorot_bound(const dg_param *param) {
    int first = param->table ? 1 : 0;
    double sum = 0;
    for (int i = first; i < param->shape.rank; i++) sum += (double)param->shape.dims[i];
    return sum > 0 ? (float)sqrt(3.0 * (param->shape.rank - first) / sum) : 1;
}

static float draw(dg_init init, uint64_t bits) {
    float uniform = ((float)(bits >> 41) + 0.5F) * 0x1p-23F;
    if (init.kind != DG_INIT_NORMAL) return init.scale * (2 * uniform - 1);
    float angle = (float)(bits & 0xffffff) * (float)(2 * M_PI * 0x1p-24);
    return init.scale * sqrtf(-2 * logf(uniform)) * cosf(angle);
}

void dg_param_initialise(dg_param *param, dg_init init) {
    enum { PIECE = 2048 };
    dg_queue *queue = &param->model->queue;
    bool padded = param->stored != param->count;
    bool just_fill = init.kind == DG_INIT_CONSTANT && (!padded || init.scale == 0);
    if (just_fill || padded)
        dg_queue_fill(queue, param->matrix.data, just_fill ? init.scale : 0, param->stored);
    if (init.kind == DG_INIT_GLOROT) init.scale *= glorot_bound(param);
    uint64_t seed = dg_random_bits(param->model->seed, param->index);
    for (size_t first = 0; !just_fill && first < (size_t)param->count; first += PIECE) {
        float values[PIECE];
        size_t count = (size_t)param->count - first < PIECE ? (size_t)param->count - first : PIECE;
        for (size_t i = 0; i < count; i++)
            values[i] =
                init.kind == DG_INIT_CONSTANT ? init.scale : draw(init, dg_random_bits(seed, first + i));
        dg_param_upload(queue, param, param->matrix.data, first, values, count);
    }
    dg_queue_barrier(queue);
}
