#include "tests/faults/rig/sweep.h"

#include <execinfo.h>
#include <inttypes.h>

#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MOST_CHANCES = 1 << 16, STACK_SLOTS = 1 << 20, MOST_FRAMES = 96, MOST_PRINTED = 12 };

static char label[512];
static int complaints;
static long chance_count, struck_position;
static uint32_t stack_slots[MOST_CHANCES];
static bool stack_was_met[STACK_SLOTS];
static int own_depth; /* Of the frames outside a trial, which tell no chance from another. */
static void *struck_frames[MOST_FRAMES];
static int struck_depth;

long by_effort(long quick, long usual, long thorough) {
    return getenv("DYNGRAPH_TEST_THOROUGH") ? thorough : getenv("DYNGRAPH_TEST_QUICK") ? quick : usual;
}

void prefer_scratch_in_memory(void) {
    if (access("/dev/shm", W_OK) == 0) setenv("TMPDIR", "/dev/shm", 0);
}

/* `addr2line -fpe PROGRAM` explains the offsets. */
static void print_origin(void) {
    dprintf(STDERR_FILENO, "%s\n", label);
    backtrace_symbols_fd(struck_frames, struck_depth, STDERR_FILENO);
}

static void report_crash(int number) {
    faults_off();
    print_origin();
    raise(number);
}

void complain(const char *format, ...) {
    static const char *previous;
    bool repeated = format == previous;
    previous = format;
    if (complaints++ >= MOST_PRINTED && repeated) return;
    va_list arguments;
    va_start(arguments, format);
    vdprintf(STDERR_FILENO, format, arguments);
    va_end(arguments);
    dprintf(STDERR_FILENO, "\n  in ");
    print_origin();
}

static void note_stack(long position) {
    void *frames[MOST_FRAMES];
    uint64_t hash = 0;
    for (int depth = backtrace(frames, MOST_FRAMES) - own_depth; depth-- > 0;)
        hash = (hash ^ (uintptr_t)frames[depth]) * 0x9E3779B97F4A7C15U;
    if (position < MOST_CHANCES) stack_slots[position] = (uint32_t)(hash >> 32) % STACK_SLOTS;
}

static void note_strike(long position) {
    if (position == struck_position) struck_depth = backtrace(struck_frames, MOST_FRAMES);
}

static bool run_watched(const trial *work) {
    holdings before = current_holdings();
    bool failed = work->run(work->closure, false);
    holdings after = current_holdings();
    if (memcmp(&before, &after, sizeof before) != 0)
        complain("leaked %" PRId64 " from the heap, %" PRId64 " pages, %" PRId64 " descriptors and %" PRId64
                 " device resources",
                 after.heap - before.heap, after.mapped_pages - before.mapped_pages,
                 after.descriptors - before.descriptors, after.device_resources - before.device_resources);
    return failed;
}

static bool is_sampled(const trial *work) {
    return by_effort(1, work->sampled, 0);
}

/* The first run, and the first backtrace, also make what the C library keeps for good. */
void run_clean(const trial *work, fault what) {
    (void)snprintf(label, sizeof label, "%s, with no fault", work->name);
    own_depth = backtrace(struck_frames, MOST_FRAMES);
    struck_depth = 0;
    struck_position = 0;
    sigaction(SIGABRT, &(struct sigaction){.sa_handler = report_crash, .sa_flags = SA_RESETHAND}, NULL);
    sigaction(SIGSEGV, &(struct sigaction){.sa_handler = report_crash, .sa_flags = SA_RESETHAND}, NULL);
    plan_fault((fault){NO_FAULT, false}, 0);
    ck_assert_msg(!work->run(work->closure, true), "%s failed", label);
    plan_fault(what, NEVER);
    chance_observer = is_sampled(work) ? note_stack : NULL;
    ck_assert_msg(!run_watched(work) && !complaints, "%s did not repeat", label);
    chance_count = chances_met();
    chance_observer = note_strike;
    plan_fault(what, NEVER);
}

static bool is_chosen(const trial *work, long position) {
    bool *met = &stack_was_met[stack_slots[position % MOST_CHANCES]], chosen = !is_sampled(work) || !*met;
    *met = true;
    return chosen;
}

sweep_counts sweep(const trial *work, fault what) {
    run_clean(work, what);
    sweep_counts counts = {.chances = chance_count};
    for (struck_position = 1; struck_position <= counts.chances; struck_position++) {
        if (!is_chosen(work, struck_position)) continue;
        (void)snprintf(label, sizeof label, "%s, with fault %d %s chance %ld of %ld", work->name, what.kind,
                       what.lasting ? "from" : "at", struck_position, counts.chances);
        plan_fault(what, struck_position);
        counts.errors += run_watched(work);
        counts.injections += faults_injected() > 0;
    }
    if (getenv("DYNGRAPH_TEST_THOROUGH"))
        dprintf(STDOUT_FILENO, "%s: %ld injected, %ld reported\n", label, counts.injections, counts.errors);
    ck_assert_msg(!complaints, "%d complaints about %s", complaints, work->name);
    return counts;
}

bool try_once(const trial *work, long setting) {
    (void)snprintf(label, sizeof label, "%s, at %ld", work->name, setting);
    bool failed = run_watched(work);
    if (complaints) ck_abort_msg("complaints about %s", label);
    return failed;
}
