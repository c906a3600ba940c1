/* Numbers in text files, spelled as in the C locale whatever the program has chosen. */
#ifndef DYNGRAPH_IO_NUMBERS_H
#define DYNGRAPH_IO_NUMBERS_H

#include <locale.h>
#include <stdlib.h>

#include "dyngraph/base.h"

/* Switches this thread alone. Gives what dg_numbers_end takes; (locale_t)0, having done nothing, without
 * memory. */
static inline locale_t dg_numbers_begin(void) {
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    return plain ? uselocale(plain) : plain;
}

static inline void dg_numbers_end(locale_t previous) {
    if (previous) freelocale(uselocale(previous));
}

/* False unless the whole of `text` is one number. */
static inline bool dg_parse_float(const char *text, float *value) {
    char *end = NULL;
    *value = strtof(text, &end);
    return end != text && !*end;
}

static inline bool dg_is_blank(int c) {
    return c == ' ' || c == '\t' || c == '\r';
}

#define DG_BYTE_ORDER_MARK "\xEF\xBB\xBF"

#endif
