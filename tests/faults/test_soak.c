/* A long life of training and decoding, in which one sentence in a hundred fails. */
#include <math.h>

#include "tests/faults/rig/stories.h"
#include "tests/support/resident.h"

enum { LONGEST = 3, SLACK_BYTES = 128 << 10 };
typedef enum { UNKNOWN_WORD, WRONG_SHAPE, STALE_STATE, NOT_A_NUMBER, TOO_LARGE, FLAW_COUNT, SOUND } flaw;
static const dg_status statuses[] = {DG_ERROR_ARGUMENT, DG_ERROR_SHAPE,  DG_ERROR_STALE,
                                     DG_ERROR_NUMERIC,  DG_ERROR_MEMORY, [SOUND] = DG_OK};

static scene now;
static flaw current;
static uint32_t random_state = 1;

static int32_t draw(uint32_t limit) {
    random_state = random_state * 1664525 + 1013904223;
    return (int32_t)((random_state >> 8) % limit);
}

static dg_expr stale_state(dg_graph *graph) {
    dg_pool *passing = dg_graph_pool(graph, "passing"), *previous = dg_use(graph, passing);
    dg_expr state = dg_constant(graph, DG_SHAPE(1), 1);
    dg_use(graph, previous);
    dg_pool_clear(passing);
    return state;
}

static dg_expr spoil(dg_graph *graph, dg_expr x) {
    switch (current) {
    case UNKNOWN_WORD: return dg_add(x, dg_lookup(graph, now.words, WORDS));
    case WRONG_SHAPE:
        return dg_add(x, dg_linear_apply(&now.output, dg_constant(graph, DG_SHAPE(WIDTH + 1), 0)));
    case STALE_STATE: return dg_add(x, stale_state(graph));
    case NOT_A_NUMBER: return dg_scale_shift(x, NAN, 0);
    case TOO_LARGE: return dg_add(x, dg_sum_elements(dg_constant(graph, DG_SHAPE(1 << 24), 0)));
    default: return x;
    }
}

static dg_status train_on_a_sentence(void) {
    dg_expr loss = sentence_loss(&now, now.graph, draw(WORDS), 1 + draw(LONGEST));
    return dg_trainer_step(now.trainer, spoil(now.graph, loss), now.gradients, NULL);
}

static dg_expr next_step(void *closure, dg_graph *graph, dg_pool *pool, const dg_search_rows *rows,
                         dg_expr *state) {
    return spoil(graph, next_logits(closure, graph, pool, rows, state));
}

static bool receive(void *closure, size_t source, const dg_search_result *result) {
    (void)source;
    *(dg_status *)closure = result->error ? result->error->status : result->count ? DG_OK : DG_ERROR_FORMAT;
    return true;
}

static dg_status decode_a_sentence(void) {
    dg_status answer = DG_ERROR_FORMAT;
    const dg_search_options *options =
        DG_SEARCH_OPTIONS(.beam = 1 + draw(2), .max_length = 1 + draw(LONGEST), .start_token = draw(WORDS));
    dg_status status =
        dg_search_run(now.graph, DG_SEARCH_MODEL(.closure = &now, .state_count = 2, .step = next_step), 1,
                      options, receive, &answer, NULL);
    return status == DG_OK ? answer : status;
}

static long live_through(long sentences) {
    long failures = 0;
    for (long i = 0; i < sentences; i++) {
        current = i % 100 == 99 ? (flaw)(i / 100 % FLAW_COUNT) : SOUND;
        dg_status status = draw(2) ? train_on_a_sentence() : decode_a_sentence();
        if (status != statuses[current])
            ck_abort_msg("sentence %ld, with flaw %d, gave %d", i, current, status);
        failures += status != DG_OK;
        dg_graph_clear(now.graph);
    }
    return failures;
}

START_TEST(memory_is_flat_over_a_million_sentences) {
    now.options = *DG_CONTEXT_OPTIONS(.memory_limit = 32 << 20);
    step *const opening[] = {OPEN_FOR_TRAINING};
    for (size_t i = 0; i < sizeof opening / sizeof *opening; i++) ck_assert_int_eq(opening[i](&now), DG_OK);
    long sentences = by_effort(10000, 1000000, 1000000), warm_up = 5000;
    long failures = live_through(warm_up);
    /* Measuring brings code of its own into memory. */
    resident_bytes();
    size_t resident = resident_bytes();
    int64_t heap = heap_held();
    failures += live_through(sentences - warm_up);
    ck_assert_int_eq(heap_held(), heap);
    ck_assert_uint_le(resident_bytes(), resident + SLACK_BYTES);
    ck_assert_int_eq(failures, sentences / 100);

    float loss = NAN;
    ck_assert_int_eq(dg_read(sentence_loss(&now, now.graph, 0, LONGEST), &loss, 1), DG_OK);
    ck_assert_float_lt(loss, 0.1F);
    close_scene(&now);
}
END_TEST

const char *add_tests(TCase *tests) {
    tcase_add_test(tests, memory_is_flat_over_a_million_sentences);
    return "faults/soak";
}
