#include "dyngraph/ops/mover.h"

#include <string.h>

void dg_mover_flush(dg_mover *mover) {
    dg_batch *batch = mover->batch;
    int64_t count = mover->count;
    mover->count = 0;
    if (!count || !dg_batch_ok(batch)) return;
    if (batch->pass)
        batch->backend->accumulate(batch->call, mover->sources, mover->results, count, mover->length);
    else if (mover->adds)
        batch->backend->accumulate(batch->call, mover->results, mover->sources, count, mover->length);
    else
        batch->backend->copy(batch->call, mover->results, mover->sources, count, mover->length);
}

bool dg_mover_make_room(dg_mover *mover, int64_t length) {
    if (length != mover->length) dg_mover_flush(mover);
    mover->length = length;
    if (mover->count < mover->capacity) return true;
    int64_t capacity = mover->capacity ? 4 * mover->capacity : 2 * mover->batch->rows + 6;
    float **table = dg_batch_ok(mover->batch) ? dg_queue_table(mover->batch->queue, 2 * capacity) : NULL;
    if (!table) return false;
    if (mover->count) {
        memcpy(table, mover->results, (size_t)mover->count * sizeof *table);
        memcpy(table + capacity, mover->sources, (size_t)mover->count * sizeof *table);
    }
    mover->results = table;
    mover->sources = table + capacity;
    mover->capacity = capacity;
    return true;
}
