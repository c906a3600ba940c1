/* Each test program defines its suite, and shares this folder's main. */
#ifndef DG_TESTS_SUPPORT_SUITE_H
#define DG_TESTS_SUPPORT_SUITE_H

#include <check.h>

/* Adds the program's tests to `tests`, and returns the suite's name. */
const char *add_tests(TCase *tests);

#endif
