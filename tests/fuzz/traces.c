/* The input is a trace's events. Its header, ending and checksum are put around them. */
#include "arena/trace_format.h"
#include "tests/fuzz/targets.h"

enum { VERBATIM = 0x80 };

static void write_trace(span events) {
    static const char header[] = DG_TRACE_MAGIC "\x01", ending[] = {DG_EVENT_END, 0};
    uint64_t hash = DG_TRACE_EMPTY_HASH;
    span parts[] = {span_of(header), events, {ending, sizeof ending}, {(const char *)&hash, sizeof hash}};
    for (size_t i = 0; i < 3; i++)
        hash = dg_trace_hash(hash, (const unsigned char *)parts[i].start, parts[i].length);
    fuzz_write(FUZZ_FILE, parts, 4);
}

static void check_totals(const dg_trace *trace) {
    dg_trace_info info = DG_TRACE_INFO;
    dg_trace_get_info(trace, &info);
    int64_t live = 0, peak = 0;
    for (size_t i = 0, pool = 0; i < info.event_count; i++) {
        live += dg_trace_event(trace, i, &pool);
        REQUIRE(live >= 0 && dg_trace_pool_name(trace, pool));
        if (live > peak) peak = live;
    }
    REQUIRE((size_t)peak == info.peak_live_bytes);
}

/* A sound trace may need more than the budget, which is an error and no fault. */
static void replay(const dg_trace *trace, unsigned mode) {
    const char *strategy = dg_pool_strategy_name(NULL, mode % 8);
    dg_context *context = dg_context_new(
        DG_CONTEXT_OPTIONS(.memory_limit = 1 << 20, .pool_strategy = strategy, .trace = ""), NULL);
    REQUIRE(context);
    dg_error error = {0};
    (void)fuzz_accepted(dg_trace_replay(trace, context, NULL, NULL, &error), &error);
    dg_context_free(context);
}

bool fuzz_traces(unsigned mode, span input) {
    if (mode & VERBATIM)
        fuzz_write(FUZZ_FILE, &input, 1);
    else
        write_trace(input);
    dg_error error = {0};
    dg_trace *trace = dg_trace_load(FUZZ_FILE, &error);
    if (!trace) return fuzz_accepted(DG_ERROR_FORMAT, &error);
    check_totals(trace);
    replay(trace, mode);
    dg_trace_free(trace);
    return true;
}
