/* The live bytes of a trace's pools as it goes on, reduced to what a chart can show. */
#ifndef DYNGRAPH_CLI_POOLS_TIMELINE_H
#define DYNGRAPH_CLI_POOLS_TIMELINE_H

#include <dyngraph.h>

enum { TIMELINE_POINTS = 300, TIMELINE_BANDS = 10 };

/* A band is the pools of one name, the largest first; if there are too many names, the last has the rest. A
 * point is the fullest moment of an equal share of the events. */
typedef struct {
    char names[TIMELINE_BANDS][DG_POOL_NAME_SIZE];
    int64_t band_peaks[TIMELINE_BANDS];
    int64_t bytes[TIMELINE_POINTS][TIMELINE_BANDS];
    size_t band_count, point_count;
    dg_trace_info info;
} timeline;

dg_status timeline_read(timeline *history, const char *path, dg_error *error);

#endif
