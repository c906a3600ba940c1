/* The runner passes what is right, and counts everything else as failed. */
#include "tests/conformance/conformance.h"
#include "tests/support/scratch.h"

#include <stdlib.h>
#include <string.h>

#define TENSOR(shape, data) "{\"shape\":[" shape "],\"batch\":1,\"data\":[" data "]}"
#define CASE(op, args, output, gradient)                                                                     \
    "{\"op\":\"" op "\",\"args\":{" args                                                                     \
    "},\"inputs\":[" TENSOR("2", "3,-2") "],\"output\":" output ",\"output_grad\":" TENSOR(                  \
        "2", "1,2") ",\"input_grads\":[" gradient "]}\n"

static const struct {
    const char *text;
    size_t passed, failed;
    const char *complaint;
} recordings[] = {
    {CASE("square", "", TENSOR("2", "9,4"), TENSOR("2", "6,-8")) "\r\n", 2, 0, ""},
    {CASE("log_softmax", "\"restriction\":[1]", TENSOR("2", "-1e999,0"), "null"), 2, 0, ""},
    {CASE("square", "", TENSOR("2", "9,4.001"), "null"), 0, 2, "the output[1] is 4"},
    {CASE("square", "", TENSOR("2", "9,-1e999"), "null"), 0, 2, "the output[1] is 4"},
    {CASE("square", "", TENSOR("2", "9,4"), TENSOR("2", "6,8")), 0, 2, "the gradient of input 0[1] is -8"},
    {CASE("square", "", TENSOR("3", "9,4,0"), "null"), 0, 2, "another shape"},
    {CASE("square", "", TENSOR("2", "9"), "null"), 0, 2, "does not fill"},
    {CASE("square", "", TENSOR("2", "9,4"), ""), 0, 2, "input_grads"},
    {CASE("quartic", "", TENSOR("2", "81,16"), "null"), 0, 2, "unknown op"},
    {"{\"novelty\":1}\n", 0, 2, "not a kind of case"},
    {"\n{\"op\":", 0, 1, "ops.jsonl:2:"},
    {"", 0, 1, "no recorded case"},
};

START_TEST(cases_are_counted) {
    const configuration configurations[] = {{"cpu", NULL, true}, {"cpu", "reference", false}};
    write_text("ops.jsonl", recordings[_i].text);
    char *complaints = NULL;
    size_t length = 0;
    FILE *log = open_memstream(&complaints, &length);
    tally total = run_recordings(".", configurations, 2, log);
    ck_assert_int_eq(fclose(log), 0);
    ck_assert_msg(total.passed == recordings[_i].passed && total.failed == recordings[_i].failed &&
                      strstr(complaints, recordings[_i].complaint),
                  "%zu passed, %zu failed: %s", total.passed, total.failed, complaints);
    free(complaints);
}
END_TEST

const char *add_tests(TCase *tests) {
    use_scratch_folder(tests);
    tcase_add_loop_test(tests, cases_are_counted, 0, sizeof recordings / sizeof *recordings);
    return "conformance/runner";
}
