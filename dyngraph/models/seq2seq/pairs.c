#include "dyngraph/models/seq2seq/pairs.h"

#include <strings.h>

/* No token holds two words, so none can be mistaken for the end. A corpus's own <unk> is ours. */
static const char *const reserved_words[SEQ2SEQ_RESERVED] = {"<unk>", "<end of sequence>"};
static const char *const side_names[SIDE_COUNT] = {"source", "target"};

/* By default, a vocabulary with more entries than this leaves out the words that were seen once. */
enum { OPEN_VOCABULARY = 1000 };

bool side_has_characters(const blueprint *plan, seq2seq_side side) {
    return setting_on(&plan->config, side == SOURCE_SIDE ? "source-chars" : "target-chars");
}

static tokeniser *tokeniser_of(const blueprint *plan, seq2seq_side side) {
    return side_has_characters(plan, side) ? next_character : next_word;
}

dg_status check_length(const blueprint *plan, seq2seq_side side, span text, dg_error *error) {
    if (text.length <= MAX_SEQUENCE_TOKENS) return DG_OK;
    size_t count = count_tokens(tokeniser_of(plan, side), text);
    if (count <= MAX_SEQUENCE_TOKENS) return DG_OK;
    return dg_error_set(error, DG_ERROR_FORMAT, "the %s has %zu tokens, and the limit is %d",
                        side_names[side], count, MAX_SEQUENCE_TOKENS);
}

bool append_ids(const blueprint *plan, seq2seq_side side, span text, int32_t unknown, id_array *ids) {
    tokeniser *next = tokeniser_of(plan, side);
    for (span token; next(&text, &token);)
        if (!array_push(ids, vocabulary_find(&plan->vocabularies[side], token, unknown))) return false;
    return true;
}

/* Both readers leave `number` 0 at the end, and give two empty sides for a blank line. */
static dg_status read_columns(line_reader *reader, span sides[SIDE_COUNT], size_t *number, dg_error *error) {
    text_line line;
    if (!lines_next(reader, &line)) return lines_status(reader, error);
    *number = line.number;
    size_t columns = split_fields(line.text, '\t', sides, SIDE_COUNT);
    if (columns > SIDE_COUNT)
        return lines_fail(reader, line.number, error,
                          "expected source<TAB>target, but the line has %zu columns", columns);
    if (line.text.length && !strchr(line.raw.start, '\t'))
        return lines_fail(reader, line.number, error, "expected source<TAB>target, but \"%.*s\" has no tab",
                          SPAN_EXCERPT(line.text));
    return DG_OK;
}

static dg_status read_aligned(line_reader *const readers[SIDE_COUNT], span sides[SIDE_COUNT], size_t *number,
                              dg_error *error) {
    bool ended[SIDE_COUNT];
    for (size_t side = 0; side < SIDE_COUNT; side++) {
        text_line line;
        ended[side] = !lines_next(readers[side], &line);
        if (lines_status(readers[side], NULL) != DG_OK) return lines_status(readers[side], error);
        if (ended[side]) continue;
        sides[side] = line.text;
        *number = line.number;
    }
    for (size_t side = 0; side < SIDE_COUNT; side++)
        if (sides[side].length && ended[1 - side])
            return lines_fail(readers[side], *number, error,
                              "%s has ended: aligned files must have the same number of lines",
                              lines_name(readers[1 - side]));
    return DG_OK;
}

static dg_status check_side(const line_reader *reader, size_t number, const blueprint *plan,
                            seq2seq_side side, span text, dg_error *error) {
    if (!text.length)
        return lines_fail(reader, number, error, "the %s is empty, but its %s is not", side_names[side],
                          side_names[1 - side]);
    dg_error cause;
    if (check_length(plan, side, text, &cause) == DG_OK) return DG_OK;
    return lines_fail(reader, number, error, "%s", cause.message);
}

static bool is_quoted(span text) {
    return text.length >= 2 && text.start[0] == '"' && text.start[text.length - 1] == '"';
}

/* Quotes are text here. Around every column of a file, they are surely a spreadsheet's instead. */
static dg_status check_quoting(labelled_input input, size_t pairs, size_t quoted, dg_error *error) {
    if (input.targets || pairs < 2 || quoted < pairs) return DG_OK;
    return dg_error_set(error, DG_ERROR_FORMAT, "%s has every column in double quotes; save it without them",
                        lines_name(input.lines));
}

static bool is_one_of(span text, const char *const *names) {
    text = span_trim(text);
    for (; *names; names++)
        if (strlen(*names) == text.length && strncasecmp(*names, text.start, text.length) == 0) return true;
    return false;
}

/* Both sides must name their column, since either word alone may well be data. */
static bool is_header(const span sides[SIDE_COUNT]) {
    static const char *const sources[] = {"source",    "src",      "source_text", "input", "word",
                                          "graphemes", "grapheme", "spelling",    NULL};
    static const char *const targets[] = {"target",        "tgt",      "trg",     "target_text", "output",
                                          "pronunciation", "phonemes", "phoneme", "phones",      NULL};
    return is_one_of(sides[SOURCE_SIDE], sources) && is_one_of(sides[TARGET_SIDE], targets);
}

dg_status visit_pairs(labelled_input input, const blueprint *plan, pair_visitor *visit, void *closure,
                      dg_error *error) {
    line_reader *const readers[SIDE_COUNT] = {input.lines, input.targets ? input.targets : input.lines};
    for (size_t pairs = 0, quoted = 0;;) {
        span sides[SIDE_COUNT] = {span_of(""), span_of("")};
        size_t number = 0;
        dg_status status = input.targets ? read_aligned(readers, sides, &number, error)
                                         : read_columns(input.lines, sides, &number, error);
        if (status != DG_OK) return status;
        if (!number) return check_quoting(input, pairs, quoted, error);
        if (!sides[SOURCE_SIDE].length && !sides[TARGET_SIDE].length) continue;
        if (!pairs && is_header(sides)) continue;
        for (seq2seq_side side = SOURCE_SIDE; status == DG_OK && side < SIDE_COUNT; side++) {
            sides[side] = span_trim(sides[side]);
            status = check_side(readers[side], number, plan, side, sides[side], error);
        }
        if (status == DG_OK) status = visit(closure, sides, number, error);
        if (status != DG_OK) return status;
        pairs++;
        quoted += is_quoted(sides[SOURCE_SIDE]) && is_quoted(sides[TARGET_SIDE]);
    }
}

typedef struct {
    blueprint *plan;
    bool training;
    corpus *examples;
} corpus_builder;

static dg_status add_example(void *closure, const span sides[SIDE_COUNT], size_t number, dg_error *error) {
    (void)number;
    const corpus_builder *builder = closure;
    tokeniser *const next[SIDE_COUNT] = {tokeniser_of(builder->plan, SOURCE_SIDE),
                                         tokeniser_of(builder->plan, TARGET_SIDE)};
    size_t source = count_tokens(next[SOURCE_SIDE], sides[SOURCE_SIDE]);
    size_t target = count_tokens(next[TARGET_SIDE], sides[TARGET_SIDE]);
    seq2seq_example *pair =
        corpus_add(builder->examples, sizeof *pair + (source + target) * sizeof pair->ids[0], target + 1);
    if (!pair) return out_of_memory(error);
    int32_t *id = pair->ids;
    for (size_t side = 0; side < SIDE_COUNT; side++) {
        vocabulary *words = &builder->plan->vocabularies[side];
        for (span rest = sides[side], token; next[side](&rest, &token); id++, pair->lengths[side]++) {
            *id = builder->training ? vocabulary_add(words, token)
                                    : vocabulary_find(words, token, SEQ2SEQ_UNKNOWN);
            if (*id == NOT_IN_VOCABULARY) return out_of_memory(error);
        }
    }
    return DG_OK;
}

static dg_status drop_rare_words(blueprint *plan, seq2seq_side side, corpus *examples, dg_error *error) {
    vocabulary *words = &plan->vocabularies[side];
    size_t min_count = vocabulary_size(words) > OPEN_VOCABULARY ? 2 : 1;
    if (setting_given(&plan->config, "min-count"))
        min_count = (size_t)setting_integer(&plan->config, "min-count");
    int32_t *new_ids =
        vocabulary_prune(words, SEQ2SEQ_RESERVED, min_count,
                         (size_t)setting_integer(&plan->config, "max-vocabulary"), SEQ2SEQ_UNKNOWN);
    if (!new_ids) return out_of_memory(error);
    for (size_t i = 0; i < examples->count; i++) {
        seq2seq_example *pair = examples->items[i].data;
        int32_t *ids = pair->ids + (side == TARGET_SIDE ? pair->lengths[SOURCE_SIDE] : 0);
        for (size_t t = 0; t < pair->lengths[side]; t++) ids[t] = new_ids[ids[t]];
    }
    free(new_ids);
    return DG_OK;
}

dg_status seq2seq_read_corpus(labelled_input input, blueprint *plan, bool training, corpus *examples,
                              dg_error *error) {
    for (size_t side = 0; training && side < SIDE_COUNT; side++)
        for (int32_t id = 0; id < SEQ2SEQ_RESERVED; id++)
            if (vocabulary_add(&plan->vocabularies[side], span_of(reserved_words[id])) != id)
                return out_of_memory(error);
    dg_status status =
        visit_pairs(input, plan, add_example, &(corpus_builder){plan, training, examples}, error);
    for (seq2seq_side side = SOURCE_SIDE; training && status == DG_OK && side < SIDE_COUNT; side++)
        status = drop_rare_words(plan, side, examples, error);
    return status;
}
