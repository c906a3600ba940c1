#include "dyngraph/cli/pools/timeline.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* For each pool. The first with a name counts for all that have it. */
typedef struct tally {
    const char *name;
    struct tally *group;
    int64_t live, peak;
    size_t band;
} tally;

static int by_name(const void *a, const void *b) {
    return strcmp((*(tally *const *)a)->name, (*(tally *const *)b)->name);
}

static int by_peak(const void *a, const void *b) {
    int64_t first = (*(tally *const *)a)->peak, second = (*(tally *const *)b)->peak;
    return first == second ? by_name(a, b) : first < second ? 1 : -1;
}

static void find_peaks(const dg_trace *trace, const dg_trace_info *info, tally *pools, tally **order) {
    for (size_t i = 0; i < info->pool_count; i++) (order[i] = &pools[i])->name = dg_trace_pool_name(trace, i);
    qsort(order, info->pool_count, sizeof(tally *), by_name);
    for (size_t i = 0; i < info->pool_count; i++)
        order[i]->group = i > 0 && by_name(&order[i], &order[i - 1]) == 0 ? order[i - 1]->group : order[i];
    for (size_t i = 0, pool = 0; i < info->event_count; i++) {
        int64_t change = dg_trace_event(trace, i, &pool);
        tally *group = pools[pool].group;
        group->live += change;
        if (group->live > group->peak) group->peak = group->live;
    }
}

static void choose_bands(timeline *history, tally **order) {
    qsort(order, history->info.pool_count, sizeof(tally *), by_peak);
    size_t used = 0;
    while (used < history->info.pool_count && order[used]->peak > 0) used++;
    history->band_count = used < TIMELINE_BANDS ? used : TIMELINE_BANDS;
    for (size_t i = 0; i < used; i++) order[i]->band = i < TIMELINE_BANDS ? i : TIMELINE_BANDS - 1;
    for (size_t i = 0; i < history->band_count; i++)
        (void)snprintf(history->names[i], DG_POOL_NAME_SIZE, "%s", order[i]->name);
    if (used > TIMELINE_BANDS)
        (void)snprintf(history->names[TIMELINE_BANDS - 1], DG_POOL_NAME_SIZE, "%zu others",
                       used - TIMELINE_BANDS + 1);
}

static void sample(timeline *history, const dg_trace *trace, const tally *pools) {
    size_t events = history->info.event_count;
    history->point_count = events < TIMELINE_POINTS ? events : TIMELINE_POINTS;
    int64_t live[TIMELINE_BANDS] = {0}, total = 0, highest[TIMELINE_POINTS] = {0};
    for (size_t i = 0, pool = 0; i < events; i++) {
        int64_t change = dg_trace_event(trace, i, &pool);
        size_t band = pools[pool].group->band, point = i * history->point_count / events;
        live[band] += change;
        total += change;
        if (live[band] > history->band_peaks[band]) history->band_peaks[band] = live[band];
        if (total <= highest[point]) continue;
        highest[point] = total;
        memcpy(history->bytes[point], live, sizeof live);
    }
}

dg_status timeline_read(timeline *history, const char *path, dg_error *error) {
    dg_trace *trace = dg_trace_load(path, error);
    if (!trace) return error->status;
    *history = (timeline){.info = DG_TRACE_INFO};
    dg_trace_get_info(trace, &history->info);
    tally *pools = calloc(history->info.pool_count + 1, sizeof *pools);
    tally **order = calloc(history->info.pool_count + 1, sizeof(tally *));
    bool has_memory = pools && order;
    if (has_memory && history->info.pool_count > 0) {
        find_peaks(trace, &history->info, pools, order);
        choose_bands(history, order);
        sample(history, trace, pools);
    }
    free(pools);
    free(order);
    dg_trace_free(trace);
    return has_memory ? DG_OK : dg_error_set(error, DG_ERROR_MEMORY, "there is no memory to chart %s", path);
}
