/* Jansson's lexer keeps each token in a buffer that never shrinks, and takes no notice if it fails to grow.
 * So it is given ["<filler>",TEXT]: the filler grows the buffer to fit every token of the text, and the parse
 * is stopped before the filler's closing quote if that failed. */
#include "dyngraph/json/json.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* The buffer doubles, from a power of two. The lexer may look a character past a token. */
enum { LEAST_CAPACITY = 128, LOOK_AHEAD = 8, PAST_DOUBLING = 32 };

enum { OPENING, FILLER, LAST_OF_FILLER, SEPARATOR, TEXT, CLOSING, PART_COUNT };

typedef struct {
    struct {
        const char *bytes; /* NULL for spaces. */
        size_t length;
    } parts[PART_COUNT];
    size_t part, offset;
} feed;

static size_t longest_token(const char *text, size_t length) {
    size_t longest = 0, start = 0;
    bool quoted = false;
    for (size_t at = 0; at < length; at++) {
        char c = text[at];
        if (c == '"') quoted = !quoted;
        if (quoted && c == '\\') at++;
        if (!quoted && (c == ',' || c == ':' || c == ' ' || c == '\n')) start = at;
        if (at - start > longest) longest = at - start;
    }
    return longest;
}

static size_t filler_length(const char *text, size_t length) {
    size_t capacity = LEAST_CAPACITY;
    for (size_t needed = longest_token(text, length) + LOOK_AHEAD; capacity < needed;) capacity *= 2;
    return capacity / 2 + PAST_DOUBLING;
}

static size_t next_bytes(void *buffer, size_t room, void *closure) {
    feed *from = closure;
    for (; from->part < PART_COUNT && from->offset == from->parts[from->part].length; from->part++)
        from->offset = 0;
    if (from->part == PART_COUNT) return 0;
    /* A malloc that succeeds may set errno too, so only a byte that should need none is watched. */
    if (from->part == LAST_OF_FILLER) errno = 0;
    if (from->part == SEPARATOR && errno == ENOMEM) return 0;
    size_t left = from->parts[from->part].length - from->offset, count = left < room ? left : room;
    if (from->parts[from->part].bytes)
        memcpy(buffer, from->parts[from->part].bytes + from->offset, count);
    else
        memset(buffer, ' ', count);
    from->offset += count;
    return count;
}

static dg_status explain(json_error_t *cause, dg_status status, const char *text) {
    (void)snprintf(cause->text, sizeof cause->text, "%s", text);
    return status;
}

dg_status dg_json_parse(const char *text, size_t length, size_t flags, json_t **value, json_error_t *cause) {
    json_error_t unwanted;
    if (!cause) cause = &unwanted;
    feed from = {.parts = {{"[\"", 2},
                           {NULL, filler_length(text, length)},
                           {NULL, 1},
                           {"\",", 2},
                           {text, length},
                           {"]", 1}}};
    errno = 0;
    json_t *pair = json_load_callback(next_bytes, &from, flags, cause);
    bool parsed = pair, starved = errno == ENOMEM;
    *value = json_array_size(pair) == 2 ? json_incref(json_array_get(pair, 1)) : NULL;
    json_decref(pair);
    if (*value) return DG_OK;
    if (parsed) return explain(cause, DG_ERROR_FORMAT, "more follows the value");
    if (starved) return explain(cause, DG_ERROR_MEMORY, "out of memory");
    return from.part > TEXT ? explain(cause, DG_ERROR_FORMAT, "premature end of input") : DG_ERROR_FORMAT;
}

/* json_dumps takes no notice if its buffer fails to grow for a key. */
char *dg_json_print(const json_t *value, size_t flags) {
    size_t length = json_dumpb(value, NULL, 0, flags);
    char *text = length ? calloc(length + 1, 1) : NULL;
    if (!text || json_dumpb(value, text, length, flags) == length) return text;
    free(text);
    return NULL;
}
