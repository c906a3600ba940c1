/* Files for a test, in a folder of its own. */
#ifndef DG_TESTS_SUPPORT_SCRATCH_H
#define DG_TESTS_SUPPORT_SCRATCH_H

#include "tests/support/suite.h"

/* Runs the suite's tests in a new current directory, which they share, and removes it afterwards. */
void use_scratch_folder(TCase *tests);

void write_bytes(const char *path, const void *bytes, size_t length);
void write_text(const char *path, const char *text);
/* The whole file and a NUL; the caller frees it. `length` may be NULL. */
char *read_file(const char *path, size_t *length);

#endif
