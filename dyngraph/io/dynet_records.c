#include "dyngraph/io/dynet_records.h"

#include <inttypes.h>
#include <stdarg.h>
#include <string.h>
#include <sys/stat.h>

#include "dyngraph/io/files.h"

enum { WORD_SIZE = DG_MAX_NAME + 2, HARMLESS_VALUES = 1 << 20 };
/* A line may be of any length, but not through spaces, or values that its record does not declare. */
enum { MOST_BLANKS = 1 << 20, MOST_SURPLUS = 1 << 20 };

bool dg_dynet_open(dg_dynet_reader *in, const dg_model *model, FILE *stream, const char *path,
                   const dg_dynet_options *options) {
    *in = (dg_dynet_reader){.path = path, .owns_file = !stream, .line = 1};
    if (!dg_dynet_begin(&in->work, model, path, options)) return false;
    if (!(in->file = stream ? stream : fopen(path, "re")) || !(in->previous_locale = dg_numbers_begin())) {
        dg_file_failure("open", path, &in->work.queue.error);
        return false;
    }
    struct stat facts;
    int descriptor = fileno(in->file);
    in->file_bytes = descriptor >= 0 && fstat(descriptor, &facts) == 0 && S_ISREG(facts.st_mode)
                         ? facts.st_size
                         : INT64_MAX;
    return true;
}

dg_status dg_dynet_close(dg_dynet_reader *in, dg_error *error) {
    dg_numbers_end(in->previous_locale);
    if (in->file && in->owns_file) (void)fclose(in->file);
    return dg_dynet_end(&in->work, error);
}

bool dg_dynet_rewind(dg_dynet_reader *in) {
    in->line = 1;
    if (fseek(in->file, 0, SEEK_SET) == 0) return true;
    dg_file_failure("go back to the start of", in->path, &in->work.queue.error);
    return false;
}

bool dg_dynet_reject(dg_dynet_reader *in, dg_status status, const char *format, ...) {
    char cause[sizeof in->work.queue.error.message];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    return dg_queue_fail(&in->work.queue, status, "%s:%zu: record \"%s\" %s", in->path, in->line, in->name,
                         cause);
}

static int next_byte(dg_dynet_reader *in) {
    int c = getc_unlocked(in->file);
    if (c != EOF)
        in->bytes++;
    else if (ferror(in->file) && dg_queue_ok(&in->work.queue))
        dg_file_failure("read", in->path, &in->work.queue.error);
    return c;
}

/* The line's next word; false at its end, which is left unread. A word that does not fit, or holds a NUL,
 * comes out as something that is neither a number nor a name. */
static bool read_word(dg_dynet_reader *in, char word[WORD_SIZE]) {
    int c = next_byte(in);
    for (int blanks = 0; dg_is_blank(c) && blanks < MOST_BLANKS; blanks++) c = next_byte(in);
    if (dg_is_blank(c)) c = 0;
    size_t length = 0;
    for (; c != EOF && c != '\n' && !dg_is_blank(c); c = next_byte(in)) {
        if (!c || length == WORD_SIZE - 1) {
            memcpy(word, "...", sizeof "...");
            return true;
        }
        word[length++] = (char)c;
    }
    if (c == '\n') in->bytes -= ungetc(c, in->file) != EOF;
    word[length] = '\0';
    return length;
}

static bool next_line(dg_dynet_reader *in) {
    bool more = next_byte(in) != EOF;
    in->line += more;
    return more;
}

/* Of the next line that is not blank; false at the end. */
static bool read_first_word(dg_dynet_reader *in, char word[WORD_SIZE]) {
    while (!read_word(in, word))
        if (!next_line(in)) return false;
    return true;
}

static const char *parse_count(const char *text, int64_t *count) {
    const char *start = text;
    for (*count = 0; *text >= '0' && *text <= '9' && *count <= DG_MAX_COUNT; text++)
        *count = *count * 10 + *text - '0';
    return text > start ? text : NULL;
}

static bool parse_shape(const char *text, dg_shape *shape) {
    *shape = (dg_shape){.batch = 1};
    while (text && *text == (shape->rank ? ',' : '{') && shape->rank < DG_MAX_RANK)
        text = parse_count(text + 1, &shape->dims[shape->rank++]);
    return text && shape->rank && strcmp(text, "}") == 0 && dg_shape_count(*shape) > 0;
}

static bool read_fields(dg_dynet_reader *in) {
    char word[WORD_SIZE];
    if (!read_word(in, in->name) || *in->name == '.' || !read_word(in, word) ||
        !parse_shape(word, &in->shape))
        return dg_dynet_reject(in, DG_ERROR_FORMAT,
                               "needs a name of up to %d bytes, then a shape such as {3,5}", DG_MAX_NAME);
    const char *end = read_word(in, word) ? parse_count(word, &in->declared_bytes) : NULL;
    bool complete = end && !*end && read_word(in, word);
    in->has_gradient = strcmp(word, "FULL_GRAD") == 0;
    if (!complete || (!in->has_gradient && strcmp(word, "ZERO_GRAD") != 0) || read_word(in, word))
        return dg_dynet_reject(in, DG_ERROR_FORMAT,
                               "must end its header with a byte count, and ZERO_GRAD or FULL_GRAD");
    /* A wrong shape must not be allocated. Where the file's size is unknown, the record's must vouch for it.
     */
    int64_t count = dg_shape_count(in->shape);
    bool vouched = in->file_bytes == INT64_MAX ? count <= HARMLESS_VALUES || count <= in->declared_bytes
                                               : count <= in->file_bytes;
    if (vouched) return true;
    return dg_dynet_reject(in, DG_ERROR_FORMAT, "declares %s, which is more than the file holds",
                           dg_dynet_shape_text(in->shape).text);
}

bool dg_dynet_read_header(dg_dynet_reader *in) {
    char word[WORD_SIZE];
    if (!read_first_word(in, word)) return false;
    size_t mark = strlen(DG_BYTE_ORDER_MARK);
    const char *tag = strncmp(word, DG_BYTE_ORDER_MARK, mark) == 0 ? word + mark : word;
    in->table = strcmp(tag, DG_TABLE_TAG) == 0;
    if (in->table || strcmp(tag, DG_PARAMETER_TAG) == 0) return read_fields(in);
    return dg_queue_fail(&in->work.queue, DG_ERROR_FORMAT,
                         "%s:%zu: expected " DG_PARAMETER_TAG " or " DG_TABLE_TAG
                         ", as in a DyNet text model",
                         in->path, in->line);
}

static bool read_line(dg_dynet_reader *in, const dg_dynet_item *item, bool gradient) {
    int64_t total = dg_shape_count(in->shape), found = 0;
    char word[WORD_SIZE];
    for (bool more = read_first_word(in, word); more; more = read_word(in, word), found++) {
        if (found - total == MOST_SURPLUS)
            return dg_dynet_reject(in, DG_ERROR_FORMAT, "holds far more values than its shape %s",
                                   dg_dynet_shape_text(in->shape).text);
        int64_t held = found % DG_DYNET_PIECE;
        if (!dg_parse_float(word, &in->work.piece[held]))
            return dg_dynet_reject(in, DG_ERROR_FORMAT, "holds \"%.40s\", which is not a number", word);
        if (item && found < total && (held + 1 == DG_DYNET_PIECE || found + 1 == total))
            dg_dynet_move(&in->work, item, gradient, true, found - held, held + 1);
    }
    if (found == total) return dg_queue_ok(&in->work.queue);
    return dg_dynet_reject(in, DG_ERROR_FORMAT, "declares %s, which is %" PRId64 " values, and %s %" PRId64,
                           dg_dynet_shape_text(in->shape).text, total,
                           gradient ? "its gradient holds" : "holds", found);
}

bool dg_dynet_read_values(dg_dynet_reader *in, const dg_dynet_item *item) {
    in->bytes = -1; /* The header's newline is still to come. */
    if (!read_line(in, item, false)) return false;
    if (in->has_gradient && !read_line(in, in->work.options.gradients ? item : NULL, true)) return false;
    /* What is left of a number that was cut is often a number too. The last space and newline may be gone. */
    if (feof(in->file) && in->bytes + 2 < in->declared_bytes)
        return dg_dynet_reject(in, DG_ERROR_FORMAT, "is cut short");
    return true;
}
