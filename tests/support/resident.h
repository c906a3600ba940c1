#ifndef DG_TESTS_SUPPORT_RESIDENT_H
#define DG_TESTS_SUPPORT_RESIDENT_H

#include <stddef.h>

/* The memory of this process that the system has in RAM. */
size_t resident_bytes(void);

#endif
