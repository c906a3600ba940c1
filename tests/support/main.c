#include "tests/support/suite.h"

#include <stdlib.h>

int main(void) {
    TCase *tests = tcase_create("tests");
    /* Only there to end a hang: Valgrind and emulators are slow. */
    tcase_set_timeout(tests, 300);
    Suite *suite = suite_create(add_tests(tests));
    suite_add_tcase(suite, tests);
    SRunner *runner = srunner_create(suite);
    srunner_run_all(runner, CK_ENV);
    int failed = srunner_ntests_failed(runner);
    srunner_free(runner);
    return failed == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
