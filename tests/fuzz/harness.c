#include <stdlib.h>
#include <utf8proc.h>

#include "tests/fuzz/targets.h"

enum { BUDGET = 4 << 20 };

void fuzz_fail(const char *file, int line, const char *condition) {
    (void)fprintf(stderr, "%s:%d: false: %s\n", file, line, condition);
    abort();
}

bool fuzz_accepted(dg_status status, const dg_error *error) {
    REQUIRE(status == DG_OK || (error->status != DG_OK && *error->message));
    return status == DG_OK;
}

void fuzz_require_utf8(span text) {
    for (size_t at = 0; at < text.length;) {
        int32_t point;
        utf8proc_ssize_t length = utf8proc_iterate((const utf8proc_uint8_t *)text.start + at,
                                                   (utf8proc_ssize_t)(text.length - at), &point);
        REQUIRE(length > 0);
        at += (size_t)length;
    }
}

void fuzz_write(const char *path, const span *parts, size_t count) {
    (void)remove(path);
    FILE *file = fopen(path, "wb");
    REQUIRE(file);
    for (size_t i = 0; i < count; i++)
        REQUIRE(fwrite(parts[i].start, 1, parts[i].length, file) == parts[i].length);
    REQUIRE(fclose(file) == 0);
}

span fuzz_cut(span *rest, const char *separator) {
    const char *found = memmem(rest->start, rest->length, separator, strlen(separator));
    span taken = {rest->start, found ? (size_t)(found - rest->start) : rest->length};
    size_t used = taken.length + (found ? strlen(separator) : 0);
    *rest = (span){rest->start + used, rest->length - used};
    return taken;
}

dg_context *fuzz_context(void) {
    static dg_context *context;
    if (!context) context = dg_context_new(DG_CONTEXT_OPTIONS(.memory_limit = BUDGET, .trace = ""), NULL);
    REQUIRE(context);
    dg_memory_stats memory = DG_MEMORY_STATS;
    dg_context_get_stats(context, &memory);
    REQUIRE(memory.reserved_bytes - memory.cached_bytes < BUDGET / 16);
    return context;
}
