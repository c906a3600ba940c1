/* Turns the options into a short list of tokens for each row, so that no rule needs the row itself. */
#include "dyngraph/search/rules.h"

#include <string.h>

bool dg_rules_look_back(const dg_search_options *options) {
    return options->no_repeat_ngram || options->repetition_penalty != 1 || options->banned_sequence_count;
}

int32_t dg_row_sequence(const dg_search *search, int64_t row, int32_t *tokens) {
    const dg_search_source *source = dg_source_of_row(search, row);
    int32_t length = source->prompt_length + source->produced, at = length;
    memcpy(tokens, source->prompt, (size_t)source->prompt_length * sizeof *tokens);
    for (const dg_token_link *link = search->frontier.live[row].last; link; link = link->previous)
        tokens[--at] = link->token;
    return length;
}

static void toggle(uint64_t *set, int32_t token) {
    set[token / 64] ^= (uint64_t)1 << (token % 64);
}

void dg_toggle_edits(const dg_search *search, const dg_row_rules *rules) {
    for (int32_t i = 0; i < rules->edit_count; i++) toggle(search->scores.marks, rules->edits[i]);
}

/* A prompt may hold tokens that the model cannot produce. */
static void add_edits(const dg_search *search, dg_row_rules *rules, const int32_t *tokens, size_t count) {
    for (size_t i = 0; i < count; i++) {
        int32_t token = tokens[i];
        if (token < 0 || token >= search->scores.vocabulary || dg_token_set_has(search->scores.marks, token))
            continue;
        toggle(search->scores.marks, token);
        rules->edits[rules->edit_count++] = token;
    }
}

/* Bans the last token of `run` if the sequence ends with the others. */
static void ban_completion(const dg_search *search, dg_row_rules *rules, dg_token_sequence sequence,
                           dg_token_sequence run) {
    size_t lead = run.length - 1;
    if (lead > sequence.length) return;
    for (size_t back = 1; back <= lead; back++)
        if (run.tokens[lead - back] != sequence.tokens[sequence.length - back]) return;
    add_edits(search, rules, run.tokens + lead, 1);
}

static void list_edits(const dg_search *search, const dg_search_source *source, dg_token_sequence sequence,
                       dg_row_rules *rules) {
    const dg_search_options *options = &search->options;
    add_edits(search, rules, options->banned_tokens, options->banned_count);
    if (source->produced < source->min_length)
        add_edits(search, rules, options->end_tokens, options->end_count);
    for (size_t i = 0; i < options->banned_sequence_count; i++)
        ban_completion(search, rules, sequence, options->banned_sequences[i]);
    size_t n = (size_t)options->no_repeat_ngram;
    for (size_t start = 0; n && start + n <= sequence.length; start++)
        ban_completion(search, rules, sequence, (dg_token_sequence){sequence.tokens + start, n});
    rules->banned_count = rules->edit_count;
    if (options->repetition_penalty != 1) add_edits(search, rules, sequence.tokens, sequence.length);
    dg_toggle_edits(search, rules);
}

static dg_row_rules kind_of(const dg_search_options *options, const dg_search_source *source) {
    if (dg_source_reads_prompt(source)) return (dg_row_rules){.kind = DG_ROW_PROMPT};
    if (source->target)
        return (dg_row_rules){.kind = DG_ROW_TARGET, .token = source->target[source->produced]};
    if (options->forced_last_token >= 0 && source->produced + 1 == source->max_length)
        return (dg_row_rules){.kind = DG_ROW_FORCED, .token = options->forced_last_token};
    if (options->forced_first_token >= 0 && source->position == 0)
        return (dg_row_rules){.kind = DG_ROW_FORCED, .token = options->forced_first_token};
    return (dg_row_rules){.kind = DG_ROW_FREE};
}

dg_row_rules *dg_search_rules(dg_search *search, int64_t first, int64_t count) {
    const dg_search_options *options = &search->options;
    bool looks_back = dg_rules_look_back(options);
    size_t rows = (size_t)count, longest = 0;
    size_t room = rows * (options->banned_count + options->end_count + options->banned_sequence_count);
    for (int64_t row = first; looks_back && row < first + count; row++) {
        size_t length = (size_t)search->frontier.positions[row] + 1;
        room += length;
        longest = length > longest ? length : longest;
    }
    dg_row_rules *rules =
        dg_search_working_memory(search, rows * sizeof *rules + (longest + room) * sizeof(int32_t));
    if (!rules) return NULL;
    int32_t *sequence = (int32_t *)(rules + rows), *edits = sequence + longest;
    for (int64_t i = 0; i < count; i++) {
        const dg_search_source *source = dg_source_of_row(search, first + i);
        rules[i] = kind_of(options, source);
        rules[i].edits = edits;
        if (rules[i].kind != DG_ROW_FREE) continue;
        size_t length = looks_back ? (size_t)dg_row_sequence(search, first + i, sequence) : 0;
        list_edits(search, source, (dg_token_sequence){sequence, length}, &rules[i]);
        edits += rules[i].edit_count;
    }
    return rules;
}

void *dg_search_working_memory(const dg_search *search, size_t bytes) {
    dg_pool *current = dg_graph_current_pool(search->graph);
    return dg_pool_alloc(current ? current : search->history, bytes);
}
