#include "dyngraph/cli/statistics.h"

#include <inttypes.h>
#include <math.h>

/* Advances `index` past the next pool that is not one of the model's. */
static bool next_pool(const workspace *work, size_t *index, dg_pool_stats *pool) {
    *pool = DG_POOL_STATS;
    while (dg_context_get_pool_stats(work->context, (*index)++, pool))
        if (strncmp(pool->name, WEIGHTS_POOL, strlen(WEIGHTS_POOL)) != 0) return true;
    return false;
}

static dg_memory_stats memory_beside_weights(const workspace *work) {
    dg_memory_stats memory = DG_MEMORY_STATS;
    dg_context_get_stats(work->context, &memory);
    size_t weights = workspace_weight_bytes(work);
    memory.peak_in_use_bytes -= weights;
    memory.peak_reserved_bytes -= weights;
    if (memory.limit) memory.limit -= weights;
    return memory;
}

static json_t *describe_pool(const dg_pool_stats *pool) {
    return json_pack("{sssIsIsIsIsIsI}", "name", pool->name, "live_bytes", (json_int_t)pool->live_bytes,
                     "peak_bytes", (json_int_t)pool->peak_bytes, "reserved_bytes",
                     (json_int_t)pool->reserved_bytes, "peak_reserved_bytes",
                     (json_int_t)pool->peak_reserved_bytes, "system_allocations",
                     (json_int_t)pool->system_allocations, "clears", (json_int_t)pool->clears);
}

json_t *describe_run(const workspace *work, const decoding_job *job, double seconds) {
    dg_memory_stats memory = memory_beside_weights(work);
    json_t *run =
        json_pack("{sIsIsosIsIsIsfsfsIsss[]}", "peak_bytes", (json_int_t)memory.peak_in_use_bytes,
                  "peak_reserved_bytes", (json_int_t)memory.peak_reserved_bytes, "limit_bytes",
                  memory.limit ? json_integer((json_int_t)memory.limit) : json_null(), "weight_bytes",
                  (json_int_t)workspace_weight_bytes(work), "system_allocations",
                  (json_int_t)memory.system_allocations, "tokens", (json_int_t)job->tokens, "seconds",
                  seconds, "tokens_per_second", (double)job->tokens / fmax(seconds, 1e-9), "failed_lines",
                  (json_int_t)job->failures, "backend", dg_context_backend(work->context), "pools");
    dg_pool_stats pool;
    for (size_t index = 0; run && next_pool(work, &index, &pool);) {
        if (json_array_append_new(json_object_get(run, "pools"), describe_pool(&pool)) == 0) continue;
        json_decref(run);
        return NULL;
    }
    return run;
}

static double kibibytes(size_t bytes) {
    return (double)bytes / 1024;
}

void print_pools(const workspace *work) {
    (void)fflush(stdout);
    (void)fprintf(stderr, "%-20s %12s %14s %10s %14s\n", "pool", "peak KiB", "reserved KiB", "clears",
                  "system allocs");
    dg_pool_stats pool;
    for (size_t index = 0; next_pool(work, &index, &pool);)
        (void)fprintf(stderr, "%-20s %12.1f %14.1f %10" PRIu64 " %14" PRIu64 "\n", pool.name,
                      kibibytes(pool.peak_bytes), kibibytes(pool.peak_reserved_bytes), pool.clears,
                      pool.system_allocations);
    (void)fprintf(stderr, "at most %.1f KiB at once, beside %.1f KiB of weights\n",
                  kibibytes(memory_beside_weights(work).peak_in_use_bytes),
                  kibibytes(workspace_weight_bytes(work)));
}
