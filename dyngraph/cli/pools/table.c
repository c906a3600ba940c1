/* A comparison as text and as CSV, and the wording that the report shares. */
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "dyngraph/cli/pools/comparison.h"

const column columns[] = {
    {"median_us", "median", "Median time of a step", IN_MICROSECONDS, true},
    {"p99_us", "p99", "99th percentile of a step's time", IN_MICROSECONDS, true},
    {"peak_live_bytes", "live", "Peak live bytes", IN_BYTES, false},
    {"peak_value_bytes", "values", "Peak bytes of values and gradients", IN_BYTES, false},
    {"peak_reserved_bytes", "reserved", "Peak reserved bytes", IN_BYTES, true},
    {"resident_bytes", "resident", "Rise in resident memory", IN_BYTES, true},
    {"page_faults", "faults", "Page faults", IN_UNITS, true},
    {"system_allocations", "allocations", "System allocations", IN_UNITS, true},
    {0},
};

figure format_figure(double value, unit measured) {
    static const char *const names[][6] = {
        [IN_MICROSECONDS] = {"us", "ms", "s"}, [IN_BYTES] = {"B", "kB", "MB", "GB", "TB"}};
    figure result;
    if (measured == IN_UNITS) {
        (void)snprintf(result.text, sizeof result.text, "%.0f", value);
        return result;
    }
    const char *const *name = names[measured];
    for (; value >= 999.5 && name[1]; name++) value /= 1000;
    bool whole = value >= 99.95 || (measured == IN_BYTES && name == names[measured]);
    (void)snprintf(result.text, sizeof result.text, "%.*f %s",
                   whole            ? 0
                   : value >= 9.995 ? 1
                                    : 2,
                   value, *name);
    return result;
}

figure format_cell(const json_t *row, const column *which) {
    const json_t *value = json_object_get(row, which->key);
    return json_is_number(value) ? format_figure(json_number_value(value), which->measured) : (figure){"-"};
}

const char *row_text(const json_t *row, const char *key) {
    const char *text = json_string_value(json_object_get(row, key));
    return text ? text : "";
}

figure row_label(const json_t *row) {
    const char *strategy = row_text(row, "strategy"), *library = row_text(row, "allocator");
    figure label;
    if (*library && strcmp(strategy, "malloc") == 0)
        (void)snprintf(label.text, sizeof label.text, "malloc (%s)", library);
    else
        (void)snprintf(label.text, sizeof label.text, "%s", strategy);
    return label;
}

json_t *readable_text(const char *text) {
    enum { REPLACEMENT = 0xFFFD, REPLACEMENT_SIZE = 3 };
    utf8proc_uint8_t *clean = malloc(REPLACEMENT_SIZE * strlen(text) + 1);
    if (!clean) return NULL;
    utf8proc_ssize_t length = 0;
    while (*text) {
        utf8proc_int32_t character;
        utf8proc_ssize_t taken =
            utf8proc_iterate((const utf8proc_uint8_t *)text, (utf8proc_ssize_t)strnlen(text, 4), &character);
        bool unfit =
            taken < 1 || utf8proc_category(character) == UTF8PROC_CATEGORY_CC || (character | 1) == 0xFFFF;
        length += utf8proc_encode_char(unfit ? REPLACEMENT : character, clean + length);
        text += taken < 1 ? 1 : taken;
    }
    json_t *string = json_stringn((const char *)clean, (size_t)length);
    free(clean);
    return string;
}

static int width_of(const column *which) {
    enum { LEAST_WIDTH = 10 };
    int width = (int)strlen(which->heading) + 2;
    return width > LEAST_WIDTH ? width : LEAST_WIDTH;
}

void write_table(FILE *file, const comparison *all) {
    (void)fprintf(file, "%-11s%-17s", "policy", "strategy");
    for (const column *each = columns; each->key; each++)
        (void)fprintf(file, "%*s", width_of(each), each->heading);
    for (size_t i = 0; i < json_array_size(all->rows); i++) {
        const json_t *row = json_array_get(all->rows, i);
        const char *error = row_text(row, "error");
        (void)fprintf(file, "\n%-11s%-17s%s%s", row_text(row, "policy"), row_label(row).text,
                      *error ? "  " : "", error);
        for (const column *each = columns; each->key && !*error; each++)
            (void)fprintf(file, "%*s", width_of(each), format_cell(row, each).text);
    }
    (void)fputc('\n', file);
    for (size_t i = 0; i < json_array_size(all->notes); i++)
        (void)fprintf(file, "%s\n", json_string_value(json_array_get(all->notes, i)));
}

static void write_csv_number(FILE *file, const json_t *value) {
    (void)fputc(',', file);
    if (json_is_number(value))
        (void)fprintf(file, "%.*f", json_is_real(value) ? 3 : 0, json_number_value(value));
}

void write_csv(FILE *file, const comparison *all) {
    (void)fputs("policy,strategy,allocator,steps", file);
    for (const column *each = columns; each->key; each++) (void)fprintf(file, ",%s", each->key);
    (void)fputs(",error\n", file);
    for (size_t i = 0; i < json_array_size(all->rows); i++) {
        const json_t *row = json_array_get(all->rows, i);
        (void)fprintf(file, "%s,%s,%s", row_text(row, "policy"), row_text(row, "strategy"),
                      row_text(row, "allocator"));
        write_csv_number(file, json_object_get(row, "steps"));
        for (const column *each = columns; each->key; each++)
            write_csv_number(file, json_object_get(row, each->key));
        const char *error = row_text(row, "error"), *quote = *error ? "\"" : "";
        (void)fprintf(file, ",%s", quote);
        for (; *error; error++) (void)fprintf(file, *error == '"' ? "\"%c" : "%c", *error);
        (void)fprintf(file, "%s\n", quote);
    }
}
