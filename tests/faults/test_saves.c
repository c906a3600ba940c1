/* Saves that are killed, that find the disk full or that race, and files that are damaged afterwards. */
#include <fcntl.h>
#include <glob.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/faults/rig/stories.h"
#include "tests/support/scratch.h"

enum { MODEL, CHECKPOINT, TEXT, FORMAT_COUNT };
/* A save writes 64 KiB at a time. */
enum { SEVERAL_PIECES = 40000, FEW_VALUES = 2 };

static scene now;

static void open_scene(int64_t values) {
    now = (scene){.options = *DG_CONTEXT_OPTIONS()};
    ck_assert_int_eq(open_context(&now), DG_OK);
    now.model = dg_model_new(now.context, "model", 1, NULL);
    ck_assert(dg_model_add(now.model, "w", DG_SHAPE(values), DG_GLOROT) && open_trainer(&now) == DG_OK &&
              open_average(&now) == DG_OK && dg_average_add(now.average, NULL) == DG_OK);
}

static void close_it(void) {
    close_scene(&now);
}

static dg_status save(int format, float mark, const char *path) {
    static const dg_metadata remark = {"by", "caf\xC3\xA9 \"n\""};
    dg_param_write(dg_model_at(now.model, 0), 0, &mark, 1, NULL);
    if (format == TEXT) return dg_dynet_save(now.model, path, NULL, &now.error);
    return format == MODEL ? dg_model_save(now.model, path, &remark, 1, &now.error)
                           : dg_checkpoint_save(now.trainer, now.average, path, &remark, 1, &now.error);
}

static bool same_bytes(const char *a, const char *b) {
    size_t a_length, b_length;
    char *a_bytes = read_file(a, &a_length), *b_bytes = read_file(b, &b_length);
    bool same = a_length == b_length && memcmp(a_bytes, b_bytes, a_length) == 0;
    free(a_bytes);
    free(b_bytes);
    return same;
}

static size_t temporary_files(void) {
    glob_t found = {0};
    size_t count = glob("saved?*", 0, NULL, &found) == 0 ? found.gl_pathc : 0;
    globfree(&found);
    return count;
}

static void start_with_the_old(int format) {
    open_scene(format == TEXT ? SEVERAL_PIECES / 16 : SEVERAL_PIECES);
    ck_assert(save(format, 1, "old") == DG_OK && save(format, 2, "new") == DG_OK &&
              save(format, 1, "saved") == DG_OK);
}

static int ending_of(pid_t child) {
    int status = 0;
    ck_assert_int_eq(waitpid(child, &status, 0), child);
    return status;
}

START_TEST(a_kill_at_any_moment_leaves_the_old_file_or_the_new_and_one_temporary_at_most) {
    start_with_the_old(_i);
    int kept_old = 0, kept_new = 0, littered = 0;
    for (long moment = 1;; moment++) {
        plan_fault((fault){KILL, false}, moment);
        pid_t child = fork();
        if (child == 0) {
            faults_on();
            _exit(save(_i, 2, "saved"));
        }
        int ending = ending_of(child);
        if (ending == 0) break;
        ck_assert(WIFSIGNALED(ending) && WTERMSIG(ending) == SIGKILL);
        bool is_old = same_bytes("saved", "old");
        ck_assert_msg(is_old || same_bytes("saved", "new"), "torn by a kill at moment %ld", moment);
        kept_old += is_old;
        kept_new += !is_old;
        ck_assert_uint_le(temporary_files(), 1);
        littered += (int)temporary_files();
    }
    ck_assert(kept_old >= 10 && kept_new >= 1 && littered >= 8);
    ck_assert(same_bytes("saved", "new") && temporary_files() == 0);
}
END_TEST

static bool save_over_the_old(void *format, bool first) {
    (void)first;
    faults_on();
    dg_status status = save(*(int *)format, 2, "saved");
    faults_off();
    if (status != DG_OK && !explains_the_fault(status, now.error.message)) complain("%s", now.error.message);
    if (!same_bytes("saved", status == DG_OK ? "new" : "old") || temporary_files())
        complain("torn, or littered");
    if (status == DG_OK) save(*(int *)format, 1, "saved");
    return status != DG_OK;
}

START_TEST(a_disk_that_fills_at_any_moment_leaves_the_old_file_and_nothing_else) {
    start_with_the_old(_i);
    int format = _i;
    sweep_counts counts =
        sweep(&(trial){"a save", save_over_the_old, &format, .sampled = false}, (fault){FILE_ERROR, true});
    ck_assert_int_ge(counts.errors, by_effort(3, 6, 6));
}
END_TEST

START_TEST(a_file_is_on_the_disk_before_it_takes_the_name) {
    start_with_the_old(_i);
    ck_assert_int_eq(unsynced_renames(), 0);
}
END_TEST

START_TEST(saves_that_race_all_succeed_and_never_mix) {
    enum { WRITERS = 3, ROUNDS = 60 };
    start_with_the_old(MODEL);
    pid_t writers[WRITERS];
    for (int i = 0; i < WRITERS; i++) {
        if ((writers[i] = fork()) != 0) continue;
        for (int round = 0; round < ROUNDS; round++)
            if (save(MODEL, (float)i, "saved") != DG_OK || dg_model_load(now.model, "saved", NULL) != DG_OK)
                _exit(1);
        _exit(0);
    }
    for (int i = 0; i < WRITERS; i++) ck_assert_int_eq(ending_of(writers[i]), 0);
    ck_assert_uint_eq(temporary_files(), 0);
}
END_TEST

static long saves_meanwhile;

static void save_meanwhile(long position) {
    (void)position;
    faults_off();
    saves_meanwhile += dg_model_save(now.model, "saved", NULL, 0, NULL) == DG_OK;
    faults_on();
}

START_TEST(a_save_spares_the_temporary_file_of_one_that_is_under_way) {
    start_with_the_old(MODEL);
    plan_fault((fault){FILE_ERROR, false}, NEVER);
    chance_observer = save_meanwhile;
    faults_on();
    dg_status status = save(MODEL, 2, "saved");
    faults_off();
    chance_observer = NULL;
    ck_assert_msg(status == DG_OK, "%s", now.error.message);
    ck_assert(saves_meanwhile == chances_met() && saves_meanwhile > 5 && temporary_files() == 0);
}
END_TEST

static bool is_refused(void) {
    return dg_checkpoint_load(now.trainer, now.average, "saved", NULL) == DG_ERROR_FORMAT &&
           dg_model_load(now.model, "saved", NULL) == DG_ERROR_FORMAT;
}

START_TEST(every_flipped_bit_and_every_cut_of_a_checkpoint_is_detected) {
    open_scene(FEW_VALUES);
    ck_assert(save(CHECKPOINT, 1, "saved") == DG_OK && !is_refused() && save(CHECKPOINT, 2, "new") == DG_OK);
    ck_assert_int_eq(dg_checkpoint_save(now.trainer, now.average, "before", NULL, 0, NULL), DG_OK);
    size_t size;
    char *bytes = read_file("saved", &size);
    int file = open("saved", O_WRONLY);
    for (size_t bit = 0; bit < 8 * size; bit += (size_t)by_effort(9, 1, 1)) {
        off_t at = (off_t)bit / 8;
        if (pwrite(file, &(char){bytes[at] ^ (char)(1U << bit % 8)}, 1, at) != 1 || !is_refused() ||
            pwrite(file, bytes + at, 1, at) != 1)
            ck_abort_msg("bit %zu went unnoticed", bit);
    }
    ck_assert_int_eq(dg_checkpoint_save(now.trainer, now.average, "after", NULL, 0, NULL), DG_OK);
    ck_assert(same_bytes("before", "after"));
    for (off_t length = (off_t)size + 1; length >= 0; length--)
        if (ftruncate(file, length) != 0 || is_refused() == (length == (off_t)size))
            ck_abort_msg("a length of %ld was misjudged", (long)length);
    close(file);
    free(bytes);
}
END_TEST

const char *add_tests(TCase *tests) {
    prefer_scratch_in_memory();
    use_scratch_folder(tests);
    tcase_add_checked_fixture(tests, NULL, close_it);
    tcase_add_loop_test(tests, a_kill_at_any_moment_leaves_the_old_file_or_the_new_and_one_temporary_at_most,
                        0, FORMAT_COUNT);
    tcase_add_loop_test(tests, a_disk_that_fills_at_any_moment_leaves_the_old_file_and_nothing_else, 0,
                        FORMAT_COUNT);
    tcase_add_loop_test(tests, a_file_is_on_the_disk_before_it_takes_the_name, 0, FORMAT_COUNT);
    tcase_add_test(tests, saves_that_race_all_succeed_and_never_mix);
    tcase_add_test(tests, a_save_spares_the_temporary_file_of_one_that_is_under_way);
    tcase_add_test(tests, every_flipped_bit_and_every_cut_of_a_checkpoint_is_detected);
    return "faults/saves";
}
