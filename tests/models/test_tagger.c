#include "tests/cli/run.h"

#include <string.h>

#define SMALL                                                                                                \
    "--embedding 8 --hidden 8 --char-embedding 16 --char-hidden 4 --perceptron 8 --learning-rate 0.05"
#define BLOCK(first, second)                                                                                 \
    "# text = caf\xC3\xA9\n1-2\tx\t_\t_\t_\t_\t_\t_\t_\t_\n1\tthe\tl\t" first "\tx\tF=1\t2\tdet\t_\t_\n"     \
    "1.1\te\t_\tVERB\t_\t_\t_\t_\t_\t_\n2\tcan\t_\t" second "\t_\t_\t0\troot\t_\tSpaceAfter=No\n\n"

/* "can" needs its context, and an unseen word its ending. */
static void train(const char *flags) {
    write_text("train", "the|D can|N\nwe|P can|V\nwe|P walked|V\nwe|P talked|V\nwe|P jumped|V\n"
                        "we|P slowly|A\nwe|P quickly|A\nwe|P gladly|A\n");
    run_ok("dyngraph train tagger --train train --dev train --out m --epochs 80 --dropout 0 " SMALL " %s",
           flags);
}

START_TEST(every_use_of_spelling_learns_the_corpus) {
    static const char *const variants[] = {"--spelling none --word-dropout 0", "--spelling rare",
                                           "--layers 2"};
    train(variants[_i]);
    ck_assert_double_eq(json_figure(run_ok("dyngraph eval m train"), "accuracy"), 100);
}
END_TEST

START_TEST(a_crf_keeps_a_sequence_consistent_where_single_tags_are_a_toss_up) {
    write_text("train", "a|X a|Y a|X a|Y a|X a|Y\na|Y a|X a|Y a|X a|Y a|X\n");
    write_text("unseen", "a|X a|NEW\na|NEW\n");
    run_ok("cat train unseen >dev");
    run_ok("dyngraph train tagger --crf --train train --dev dev --out m --epochs 60 " SMALL);
    const char *tags = run_ok("echo a a a a a a a a a a a a | dyngraph decode m");
    ck_assert_msg(!strstr(tags, "X a|X") && !strstr(tags, "Y a|Y"), "%s", tags);
    ck_assert_ptr_nonnull(strstr(run_ok("dyngraph info m"), "crf/transitions"));
}
END_TEST

START_TEST(it_tags_every_format_and_scores_unseen_tags_as_wrong) {
    train("");
    write_text("plain", "we can\n\nThe  can\nwe barked\nwe madly");
    ck_assert_str_eq(run_ok("dyngraph decode m plain"),
                     "we|P can|V\n\nThe|D can|N\nwe|P barked|V\nwe|P madly|A\n");
    ck_assert_str_eq(run_ok("echo 'we|? can|?' | dyngraph decode m"), "we|P can|V\n");
    write_text("conllu", BLOCK("_", "WRONG"));
    ck_assert_str_eq(run_ok("dyngraph decode m conllu"), BLOCK("D", "N"));
    ck_assert_str_eq(run_ok("dyngraph decode m conllu --jsonl"),
                     "{\"words\": [\"the\", \"can\"], \"tags\": [\"D\", \"N\"]}\n");
    ck_assert_double_eq(json_figure(run_ok("echo 'the|D can|NEW' | dyngraph eval m -"), "accuracy"), 50);
    ck_assert_str_eq(run_ok("echo 'a|b' | dyngraph decode m --format text | cut -d'|' -f1,2"), "a|b\n");

    expect_failure(1, "conllu:3: \"the\" has no UPOS", "dyngraph eval m conllu");
    expect_failure(1, "plain:1: expected CoNLL-U, or words written as word|tag", "dyngraph eval m plain");
    ck_assert_ptr_nonnull(strstr(run("dyngraph eval m train --jsonl").err, "--jsonl does not apply to eval"));
    ck_assert_ptr_nonnull(strstr(run("dyngraph decode m plain --beam 2").err, "--beam"));
}
END_TEST

START_TEST(a_sentence_that_does_not_fit_leaves_the_others_answered) {
    train("");
    outcome result = run("{ seq -s' ' 5000; echo we can; } | dyngraph decode m --memory 1M");
    ck_assert_int_eq(result.status, 1);
    ck_assert_ptr_nonnull(strstr(result.err, "standard input:1:"));
    ck_assert_ptr_nonnull(strstr(result.out, " 5000|_\nwe|P can|V\n"));
}
END_TEST

const char *add_tests(TCase *tests) {
    use_scratch_folder(tests);
    tcase_add_loop_test(tests, every_use_of_spelling_learns_the_corpus, 0, 3);
    tcase_add_test(tests, a_crf_keeps_a_sequence_consistent_where_single_tags_are_a_toss_up);
    tcase_add_test(tests, it_tags_every_format_and_scores_unseen_tags_as_wrong);
    tcase_add_test(tests, a_sentence_that_does_not_fit_leaves_the_others_answered);
    return "tagger";
}
