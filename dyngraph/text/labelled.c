#include "dyngraph/text/labelled.h"

#include <stdio.h>
#include <strings.h>

#include "dyngraph/text/rows.h"

#define BARS "|||"
#define NO_COLUMN SIZE_MAX

enum { SAMPLE_LINES = 64, MOST_ROW_LINES = 100000 };

/* The likeliest first. */
static const char *const label_names[] = {"label",  "labels", "class",    "category", "sentiment", "intent",
                                          "target", "topic",  "polarity", "tag",      "rating",    NULL};
static const char *const text_names[] = {"text",    "sentence", "review", "content",  "message",   "tweet",
                                         "comment", "body",     "phrase", "document", "utterance", NULL};

typedef struct {
    row_reader rows;
    labelled_options options;
    size_t sample;  /* The lines ahead that decide the form. */
    char delimiter; /* A table's; 0 for the other forms. */
    bool has_bars, has_begun;
    size_t width, label, text;
    char_array heading; /* Of the text's column. */
} reading;

static size_t line_ahead(const reading *in, size_t index) {
    return in->rows.ahead.items[index].number;
}

static size_t column_named(const row_reader *rows, const char *name) {
    for (size_t column = 0; column < rows->starts.count; column++) {
        span field = rows_field(rows, column);
        if (field.length == strlen(name) && strncasecmp(field.start, name, field.length) == 0) return column;
    }
    return NO_COLUMN;
}

static size_t find_column(const row_reader *rows, const char *given, const char *const *usual) {
    if (given) return column_named(rows, given);
    size_t column = NO_COLUMN;
    for (; *usual && column == NO_COLUMN; usual++) column = column_named(rows, *usual);
    return column;
}

static bool parse_sample(reading *in, size_t index, char delimiter) {
    return rows_parse(&in->rows, index, delimiter, in->sample - index);
}

/* Takes the row as the header, and tells whether its names are enough. */
static bool try_header(reading *in, size_t index, char delimiter) {
    parse_sample(in, index, delimiter);
    in->label = find_column(&in->rows, in->options.label_column, label_names);
    in->text = find_column(&in->rows, in->options.text_column, text_names);
    in->width = in->rows.starts.count;
    if (in->text == NO_COLUMN || in->text == in->label) return false;
    if (in->label != NO_COLUMN) return true;
    /* Where lines may be only text, one that ends in ", review" is no header. */
    return !in->options.needs_labels &&
           (in->options.text_column || (index == 0 && column_named(&in->rows, "text") == in->text));
}

static void start_table(reading *in, char delimiter, size_t header, bool is_data) {
    in->delimiter = delimiter;
    parse_sample(in, header, delimiter);
    span heading = rows_field(&in->rows, in->text);
    if (!is_data) in->rows.lacks_memory |= !chars_append(&in->heading, heading.start, heading.length);
    rows_drop(&in->rows, header + (is_data ? 0 : in->rows.line_count));
}

static bool find_named_header(reading *in) {
    for (size_t index = 0; index < in->sample; index++)
        for (const char *delimiter = "\t,;"; *delimiter; delimiter++) {
            if (!try_header(in, index, *delimiter)) continue;
            start_table(in, *delimiter, index, false);
            return true;
        }
    return false;
}

static bool most_lines_hold(const reading *in, const char *mark) {
    size_t with = 0, filled = 0;
    for (size_t index = 0; index < in->sample; index++) {
        const char *line = in->rows.ahead.items[index].text;
        filled += *line != '\0';
        with += strstr(line, mark) != NULL;
    }
    return with && 2 * with >= filled;
}

/* A guess at a table: its first row, and how many of the sample's rows are as wide. */
typedef struct {
    char delimiter;
    size_t first, rows;
} table_guess;

static size_t rows_as_wide(reading *in, size_t first, char delimiter) {
    parse_sample(in, first, delimiter);
    size_t width = rows_width(&in->rows), count = 0;
    for (size_t index = first; width >= 2 && index < in->sample; index += in->rows.line_count)
        count += parse_sample(in, index, delimiter) && rows_width(&in->rows) == width;
    return count;
}

static table_guess guess_table(reading *in, const char *delimiters) {
    table_guess best = {0};
    for (; *delimiters; delimiters++)
        for (size_t index = 0; index < in->sample; index++) {
            size_t count = rows_as_wide(in, index, *delimiters);
            if (count > best.rows) best = (table_guess){*delimiters, index, count};
        }
    return best;
}

/* Of two columns, the text is the longer. */
static size_t longer_column(reading *in, table_guess table) {
    size_t lengths[2] = {0};
    for (size_t index = table.first; index < in->sample; index += in->rows.line_count) {
        parse_sample(in, index, table.delimiter);
        for (size_t column = 0; column < 2; column++) lengths[column] += rows_field(&in->rows, column).length;
    }
    return lengths[1] >= lengths[0];
}

/* A header holds names, and its name for the labels is not one of them. */
static bool first_row_is_data(reading *in, table_guess table) {
    parse_sample(in, table.first, table.delimiter);
    char first[64];
    (void)snprintf(first, sizeof first, "%.*s", SPAN_ARGUMENTS(rows_field(&in->rows, in->label)));
    if (count_tokens(next_word, rows_field(&in->rows, in->text)) > 3) return true;
    for (size_t index = table.first + in->rows.line_count; index < in->sample; index += in->rows.line_count)
        if (parse_sample(in, index, table.delimiter) &&
            span_equal(rows_field(&in->rows, in->label), span_of(first)))
            return true;
    return false;
}

static dg_status settle_table(reading *in, table_guess table, dg_error *error) {
    try_header(in, table.first, table.delimiter);
    bool lacks_given = (in->options.label_column && in->label == NO_COLUMN) ||
                       (in->options.text_column && in->text == NO_COLUMN);
    bool lacks_text = in->text == NO_COLUMN && column_named(&in->rows, "id") != NO_COLUMN;
    if (rows_width(&in->rows) != 2 || lacks_text || lacks_given ||
        (in->label == in->text && in->label != NO_COLUMN))
        return lines_fail(in->rows.lines, line_ahead(in, table.first), error,
                          "cannot find the label and the text among the columns \"%.*s\"; name them with "
                          "--label-column and --text-column",
                          SPAN_EXCERPT(span_of(in->rows.ahead.items[table.first].text)));
    bool named = in->label != NO_COLUMN || in->text != NO_COLUMN;
    if (in->text == NO_COLUMN) in->text = named ? 1 - in->label : longer_column(in, table);
    in->label = 1 - in->text;
    start_table(in, table.delimiter, table.first, first_row_is_data(in, table));
    return DG_OK;
}

/* Tabs without a header separate a label from all that follows. */
static bool tabs_have_header(reading *in, table_guess table) {
    if (!table.rows) return false;
    try_header(in, table.first, '\t');
    if (in->text != NO_COLUMN) return true;
    size_t other = in->label == 0 ? 1 : 0;
    return in->label != NO_COLUMN && count_tokens(next_word, rows_field(&in->rows, other)) == 1;
}

static dg_status choose_form(reading *in, dg_error *error) {
    /* Text that is being typed gets its answer at once. */
    while (in->sample < SAMPLE_LINES &&
           (in->options.needs_labels || !in->sample || lines_ready(in->rows.lines)) &&
           rows_peek(&in->rows, in->sample))
        in->sample++;
    bool wants_table = in->options.label_column || in->options.text_column;
    in->has_bars = !wants_table && most_lines_hold(in, BARS);
    if (!in->sample || in->has_bars || find_named_header(in) || (!in->options.needs_labels && !wants_table))
        return DG_OK;
    bool tabs = most_lines_hold(in, "\t");
    table_guess table = guess_table(in, tabs ? "\t" : ";,");
    if (!wants_table && (tabs ? !tabs_have_header(in, table) : table.rows < 2)) return DG_OK;
    return settle_table(in, table.rows ? table : (table_guess){',', 0, 0}, error);
}

/* Each of these two reads one item, and tells whether there is one to visit. */

static dg_status read_row(reading *in, labelled_text *item, bool *present, dg_error *error) {
    row_reader *rows = &in->rows;
    if (!rows_parse(rows, 0, in->delimiter, MOST_ROW_LINES)) {
        dg_status status = rows_status(rows, error);
        return status != DG_OK
                   ? status
                   : lines_fail(item->source, item->line, error,
                                "a quote opens here, and no quote closes its field within %d bytes",
                                MAX_LINE_BYTES);
    }
    item->label = rows_field(rows, in->label);
    item->text = rows_field(rows, in->text);
    bool is_header_again = in->heading.count && span_equal(item->text, span_of(in->heading.items)) &&
                           find_column(rows, in->options.label_column, label_names) == in->label;
    *present = rows_width(rows) && !is_header_again;
    if (!*present || (rows_width(rows) <= in->width && rows->starts.count > in->text)) return DG_OK;
    return lines_fail(
        item->source, item->line, error,
        "this row has %zu fields, and the header %zu; text that holds the separator needs quotes",
        rows->starts.count, in->width);
}

static dg_status read_line(reading *in, labelled_text *item, bool *present, dg_error *error) {
    const char *line = rows_peek(&in->rows, 0), *mark = in->has_bars ? BARS : "\t", *cut = strstr(line, mark);
    if (!cut && !in->options.needs_labels) cut = strstr(line, mark = in->has_bars ? "\t" : BARS);
    in->rows.line_count = 1;
    item->label = span_trim((span){line, cut ? (size_t)(cut - line) : 0});
    item->text = span_trim(span_of(cut ? cut + strlen(mark) : line));
    /* A spreadsheet quotes what holds a quote, even between tabs. */
    if (cut && *mark == '\t' && rows_parse(&in->rows, 0, '\t', 1) && rows_width(&in->rows) == 2) {
        item->label = rows_field(&in->rows, 0);
        item->text = rows_field(&in->rows, 1);
    }
    /* A spreadsheet pads a title with tabs, so it looks like a label without text. */
    in->has_begun |= item->text.length > 0;
    *present = (*line && in->has_begun) || !in->options.needs_labels;
    if (cut || !*line || !in->options.needs_labels) return DG_OK;
    return lines_fail(item->source, item->line, error, "expected %s",
                      in->has_bars ? "label ||| text"
                                   : "label<TAB>text, label ||| text, or CSV with a header");
}

dg_status labelled_read(line_reader *lines, labelled_options options, labelled_visitor *visit, void *user,
                        dg_error *error) {
    reading in = {.rows.lines = lines, .options = options};
    dg_status status = choose_form(&in, error);
    while (status == DG_OK && rows_peek(&in.rows, 0)) {
        labelled_text item = {.source = lines, .line = line_ahead(&in, 0)};
        bool present = false;
        status = (in.delimiter ? read_row : read_line)(&in, &item, &present, error);
        if (status == DG_OK && present && options.needs_labels && !item.label.length)
            status = lines_fail(lines, item.line, error, "the label is empty");
        if (status == DG_OK && present) status = visit(user, &item, error);
        rows_drop(&in.rows, in.rows.line_count);
    }
    if (status == DG_OK) status = rows_status(&in.rows, error);
    rows_release(&in.rows);
    array_free(&in.heading);
    return status;
}
