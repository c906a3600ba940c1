#include "tests/faults/rig/command.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/support/scratch.h"

int command_main(int count, char **words);

enum { MOST_WORDS = 64, LINE_SIZE = 512, MESSAGES_SIZE = 1 << 14, PRODUCTS = 2 };
static const char OLD_PRODUCT[] = "what was there before";

typedef struct {
    char *bytes;
    size_t length;
} content;

typedef struct {
    const command *what;
    content output, products[PRODUCTS];
    char messages[MESSAGES_SIZE];
} command_trial;

static content content_of(const char *path) {
    content file;
    file.bytes = read_file(path, &file.length);
    return file;
}

static bool are_equal(content a, content b) {
    return a.length == b.length && memcmp(a.bytes, b.bytes, a.length) == 0;
}

static int call_main(command_trial *run) {
    char line[LINE_SIZE], *words[MOST_WORDS] = {0}, *rest = line;
    (void)snprintf(line, sizeof line, "dyngraph %s", run->what->line);
    int count = 0;
    while (rest) words[count++] = strsep(&rest, " ");

    FILE *usual_output = stdout, *usual_messages = stderr;
    (void)remove(".out");
    *run->messages = '\0';
    stdout = open_fallible(".out", "w");
    stderr = fmemopen(run->messages, MESSAGES_SIZE, "w");
    faults_on();
    int status = command_main(count, words);
    faults_off();
    (void)fclose(stdout);
    (void)fclose(stderr);
    stdout = usual_output;
    stderr = usual_messages;
    return status;
}

static size_t count_of(const char *text, const char *part) {
    size_t count = 0;
    for (; (text = strstr(text, part)); text++) count++;
    return count;
}

/* Of those that are whole. */
static size_t differing_lines(const char *got, const char *want) {
    size_t count = 0;
    for (const char *end; (end = strchr(got, '\n')); got = end + 1) {
        count += strncmp(got, want, (size_t)(end + 1 - got)) != 0;
        want += strcspn(want, "\n");
        want += *want != '\0';
    }
    return count;
}

static void check_output(const command_trial *run, int status) {
    content output = content_of(".out");
    /* One message ends the run, and each of the others excuses a line. */
    size_t messages = count_of(run->messages, "dyngraph: ");
    if (status == 0 ? !are_equal(output, run->output)
                    : differing_lines(output.bytes, run->output.bytes) >= messages)
        complain("exited with %d, saying: %sand wrote: %.600s", status, run->messages, output.bytes);
    free(output.bytes);
}

static void check_product(const char *path, content clean, int status) {
    content product = content_of(path);
    if (!are_equal(product, clean) && (status == 0 || strcmp(product.bytes, OLD_PRODUCT) != 0))
        complain("exited with %d, and %s is wrong", status, path);
    free(product.bytes);
    char temporary[LINE_SIZE];
    (void)snprintf(temporary, sizeof temporary, "%s.dg-tmp-0", path);
    if (unlink(temporary) == 0) complain("left %s behind", temporary);
}

static bool run_command(void *closure, bool first) {
    command_trial *run = closure;
    const char *const *products = run->what->products;
    for (size_t i = 0; i < PRODUCTS && products[i]; i++) write_text(products[i], OLD_PRODUCT);
    int status = call_main(run);
    if (status != 0 && (first || status != 1 || !names_the_fault(run->messages)))
        complain("exited with %d, saying: %s", status, run->messages);
    if (first) run->output = content_of(".out");
    check_output(run, status);
    for (size_t i = 0; i < PRODUCTS && products[i]; i++) {
        if (first) run->products[i] = content_of(products[i]);
        check_product(products[i], run->products[i], status);
    }
    return status != 0;
}

sweep_counts sweep_command(const command *what, fault kind) {
    command_trial run = {.what = what};
    sweep_counts counts = sweep(&(trial){what->line, run_command, &run, .sampled = true}, kind);
    free(run.output.bytes);
    for (size_t i = 0; i < PRODUCTS; i++) free(run.products[i].bytes);
    return counts;
}
