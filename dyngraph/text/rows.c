#include "dyngraph/text/rows.h"

void rows_release(row_reader *rows) {
    rows_drop(rows, rows->ahead.count);
    array_free(&rows->ahead);
    array_free(&rows->text);
    array_free(&rows->starts);
}

dg_status rows_status(const row_reader *rows, dg_error *error) {
    return rows->lacks_memory ? out_of_memory(error) : lines_status(rows->lines, error);
}

const char *rows_peek(row_reader *rows, size_t index) {
    for (text_line line; index >= rows->ahead.count;) {
        if (rows->lacks_memory || !lines_next(rows->lines, &line)) return NULL;
        /* A tab that ends the line stands before an empty field. */
        bool ends_in_tab = line.text.length && line.raw.start[line.raw.length - 1] == '\t';
        char_array copy = {0};
        if (chars_append(&copy, line.text.start, line.text.length) &&
            chars_append(&copy, "\t", ends_in_tab) &&
            array_push(&rows->ahead, (held_line){copy.items, line.number}))
            continue;
        array_free(&copy);
        rows->lacks_memory = true;
    }
    return rows->ahead.items[index].text;
}

void rows_drop(row_reader *rows, size_t count) {
    if (!count) return;
    for (size_t i = 0; i < count; i++) free(rows->ahead.items[i].text);
    rows->ahead.count -= count;
    memmove(rows->ahead.items, rows->ahead.items + count, rows->ahead.count * sizeof(held_line));
}

static void append(row_reader *rows, const char *text, size_t length) {
    rows->lacks_memory |= !chars_append(&rows->text, text, length);
}

typedef struct {
    size_t line;
    const char *at;
} cursor;

typedef enum { QUOTED, NOT_QUOTED, LEFT_OPEN } quoting;

/* Copies a field from just after its opening quote. A quote that closes it early, as in "Heat" is good, shows
 * that the quotes are only text; so does a tab, since files with tabs are seldom quoted at all. */
static quoting copy_quoted(row_reader *rows, cursor *place, char delimiter, size_t line_limit) {
    while (!rows->lacks_memory) {
        size_t length = strcspn(place->at, delimiter == '\t' ? "\"\t" : "\"");
        append(rows, place->at, length);
        place->at += length;
        if (*place->at == '\t') return NOT_QUOTED;
        if (!*place->at) {
            bool has_room = ++place->line < line_limit && rows->text.count <= MAX_LINE_BYTES;
            if (!has_room || !(place->at = rows_peek(rows, place->line))) break;
            append(rows, "\n", 1);
        } else if (place->at[1] == '"') {
            append(rows, place->at, 1);
            place->at += 2;
        } else {
            place->at += 1 + strspn(place->at + 1, " ");
            return !*place->at || *place->at == delimiter ? QUOTED : NOT_QUOTED;
        }
    }
    return delimiter == '\t' ? NOT_QUOTED : LEFT_OPEN;
}

static bool copy_field(row_reader *rows, cursor *place, char delimiter, size_t line_limit) {
    size_t start = rows->text.count;
    rows->lacks_memory |= !array_push(&rows->starts, start);
    place->at += strspn(place->at, " ");
    cursor inside = {place->line, place->at + 1};
    quoting found = *place->at == '"' ? copy_quoted(rows, &inside, delimiter, line_limit) : NOT_QUOTED;
    if (found == LEFT_OPEN || (found == NOT_QUOTED && delimiter != '\t' && inside.line > place->line))
        return false;
    if (found == QUOTED) {
        *place = inside;
    } else {
        size_t length = (size_t)(strchrnul(place->at, delimiter) - place->at);
        rows->text.count = start;
        append(rows, place->at, length);
        place->at += length;
    }
    append(rows, "", 1);
    return !rows->lacks_memory;
}

bool rows_parse(row_reader *rows, size_t index, char delimiter, size_t most_lines) {
    cursor place = {index, rows->ahead.items[index].text};
    rows->text.count = rows->starts.count = 0;
    rows->line_count = 1;
    do {
        if (copy_field(rows, &place, delimiter, index + most_lines)) continue;
        rows->starts.count = 0;
        return false;
    } while (*place.at++);
    rows->line_count = place.line - index + 1;
    return true;
}

span rows_field(const row_reader *rows, size_t column) {
    return span_trim(
        span_of(column < rows->starts.count ? rows->text.items + rows->starts.items[column] : ""));
}

size_t rows_width(const row_reader *rows) {
    size_t width = rows->starts.count;
    while (width && !rows_field(rows, width - 1).length) width--;
    return width;
}
