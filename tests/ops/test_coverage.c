/* No public op is missing from the op table or from the manual. */
#include "tests/ops/table.h"
#include "tests/support/scratch.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool is_in_table(const char *name) {
    EACH_EXAMPLE if (strcmp(example->op, name) == 0) return true;
    return false;
}

/* A row of the manual names its ops in its first cell, and gives their shapes in the second. */
static bool has_shape_rule(const char *manual, const char *name) {
    char quoted[96];
    size_t length = (size_t)snprintf(quoted, sizeof quoted, "`dg_%s", name);
    for (const char *row = manual; (row = strstr(row, "\n| ")); row++) {
        const char *rule = strchr(row + 2, '|');
        for (const char *at = row; (at = strstr(at, quoted)) && at < rule; at++)
            if (strchr("`(", at[length]) && rule[1 + strspn(rule + 1, " ")] != '|') return true;
    }
    return false;
}

START_TEST(every_public_op_is_in_the_table_and_the_manual) {
    char *header = read_file("dyngraph/include/dyngraph/ops.h", NULL),
         *manual = read_file("docs/ops.md", NULL);
    int declared = 0;
    for (const char *at = header; (at = strstr(at, "\nDG_API ")); at++, declared++) {
        char name[64];
        ck_assert_int_eq(sscanf(at, " DG_API %*s dg_%63[a-z0-9_]", name), 1);
        ck_assert_msg(is_in_table(name), "dg_%s has no example in tests/ops/table.c", name);
        ck_assert_msg(has_shape_rule(manual, name), "dg_%s has no shape rule in docs/ops.md", name);
    }
    ck_assert_int_gt(declared, 100);
    free(header);
    free(manual);
}
END_TEST

const char *add_tests(TCase *tests) {
    tcase_add_test(tests, every_public_op_is_in_the_table_and_the_manual);
    return "ops/coverage";
}
