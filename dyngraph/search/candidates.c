/* Lists each row's candidates from its likeliest tokens, which one fused pass finds where the logits lie.
 * Rules change only a few tokens, so it is enough to read on until the list could be filled without those,
 * and to fetch their logits one by one. */
#include "dyngraph/ops.h"
#include "dyngraph/search/rules.h"

#include <math.h>

/* Below this, what the edits leave of a row's probability is too small to be found by subtraction. */
static const double LEAST_SUBTRACTED_MASS = 0.05;

/* Here a row is counted from the first of the part, and `first + row` is the search's. */
typedef struct {
    dg_search *search;
    int64_t first, rows;
    dg_row_rules *rules;
    dg_whole_rows whole;
    float *top_scores; /* [rows, depth] */
    int32_t *top_tokens;
    dg_ranked *penalised; /* Room for one row's. */
} reading;

static bool is_deep_enough(const reading *r, int64_t row) {
    const dg_scores *scores = &r->search->scores;
    const dg_row_rules *rules = &r->rules[row];
    int64_t first = row * scores->depth, unedited = 0;
    if (scores->depth - rules->edit_count >= scores->width ||
        !(r->top_scores[first + scores->depth - 1] > -INFINITY))
        return true;
    dg_toggle_edits(r->search, rules);
    for (int64_t i = 0; i < scores->depth; i++)
        unedited += !dg_token_set_has(scores->marks, r->top_tokens[first + i]);
    dg_toggle_edits(r->search, rules);
    return unedited >= scores->width;
}

static dg_status read_likeliest(reading *r) {
    dg_scores *scores = &r->search->scores;
    int64_t rows = r->rows;
    for (;; scores->depth = 2 * scores->depth < scores->vocabulary ? 2 * scores->depth : scores->vocabulary) {
        size_t count = (size_t)(rows * scores->depth);
        if (!(r->top_scores = dg_search_working_memory(r->search, count * (sizeof(float) + sizeof(int32_t)))))
            return DG_ERROR_MEMORY;
        r->top_tokens = (int32_t *)(r->top_scores + count);
        dg_status status =
            dg_read_top_k(r->whole.part.logits, scores->depth, true, r->top_scores, r->top_tokens);
        if (status != DG_OK || scores->depth == scores->vocabulary) return status;
        int64_t row = 0;
        while (row < rows && is_deep_enough(r, row)) row++;
        if (row == rows) return DG_OK;
    }
}

static bool renormalises(const dg_search_options *options) {
    return options->renormalise && !dg_rules_act_on_logits(options);
}

static bool has_bad_target(const dg_search *search, const dg_row_rules *rules) {
    return rules->kind == DG_ROW_TARGET && rules->token >= search->scores.vocabulary;
}

/* The tokens, besides the likeliest, whose logits the row needs. */
static dg_token_sequence wanted_tokens(const dg_search *search, const dg_row_rules *rules) {
    if (rules->kind == DG_ROW_TARGET)
        return (dg_token_sequence){&rules->token, !has_bad_target(search, rules)};
    bool needs = rules->edit_count > rules->banned_count || renormalises(&search->options);
    return (dg_token_sequence){rules->edits, needs ? (size_t)rules->edit_count : 0};
}

static dg_status fetch_logits(reading *r) {
    const dg_search *search = r->search;
    int64_t rows = r->rows, vocabulary = search->scores.vocabulary;
    size_t count = 0, most = 0;
    for (int64_t row = 0; row < rows; row++) {
        size_t wanted = wanted_tokens(search, &r->rules[row]).length;
        count += wanted + (wanted > 0);
        most = wanted > most ? wanted : most;
    }
    if (!count) return DG_OK;
    r->penalised = dg_search_working_memory(search, most * sizeof(dg_ranked) +
                                                        count * (sizeof(float) + sizeof(int32_t)));
    if (!r->penalised) return DG_ERROR_MEMORY;
    float *logits = (float *)(r->penalised + most);
    int32_t *places = (int32_t *)(logits + count), *place = places;
    for (int64_t row = 0; row < rows; row++) {
        dg_token_sequence wanted = wanted_tokens(search, &r->rules[row]);
        if (!wanted.length) continue;
        r->rules[row].logits = logits + (place - places);
        *place++ = (int32_t)(row * vocabulary + r->top_tokens[row * search->scores.depth]);
        for (size_t i = 0; i < wanted.length; i++) *place++ = (int32_t)(row * vocabulary + wanted.tokens[i]);
    }
    dg_expr flat = dg_reshape(r->whole.part.logits, DG_SHAPE(rows * vocabulary));
    return dg_read(dg_select(flat, 0, places, (int64_t)count), logits, count);
}

/* Of a token of the row with that logit, from the likeliest token's. */
static float log_probability(const reading *r, int64_t row, float logit) {
    if (logit == -INFINITY) return logit;
    return (float)((double)logit - r->rules[row].logits[0] + r->top_scores[row * r->search->scores.depth]);
}

/* A heap of the penalised tokens that are still possible, by their places among the edits. */
static size_t rank_penalised(const reading *r, int64_t row) {
    const dg_search_options *options = &r->search->options;
    const dg_row_rules *rules = &r->rules[row];
    size_t count = 0;
    for (int32_t i = rules->banned_count; i < rules->edit_count; i++) {
        float logit = rules->logits[1 + i];
        float score = options->greedy ? log_probability(r, row, dg_penalised(options, logit))
                                      : dg_penalised(options, log_probability(r, row, logit));
        if (score > -INFINITY) r->penalised[count++] = (dg_ranked){score, i};
    }
    dg_ranking_build(r->penalised, count);
    return count;
}

static double mass_after_edits(const reading *r, int64_t row, size_t penalised) {
    const dg_row_rules *rules = &r->rules[row];
    double mass = 1;
    for (int32_t i = 0; i < rules->edit_count; i++)
        mass -= exp((double)log_probability(r, row, rules->logits[1 + i]));
    for (size_t i = 0; i < penalised; i++) mass += exp(r->penalised[i].score);
    return mass;
}

/* Merges the unedited likeliest tokens with the penalised ones. */
static void merge(const reading *r, int64_t row, size_t penalised, float shift) {
    dg_scores *scores = &r->search->scores;
    const dg_row_rules *rules = &r->rules[row];
    int64_t at = row * scores->depth, end = at + scores->depth;
    dg_toggle_edits(r->search, rules);
    while (scores->counts[r->first + row] < scores->width) {
        while (at < end && dg_token_set_has(scores->marks, r->top_tokens[at])) at++;
        bool any = at < end && r->top_scores[at] > -INFINITY;
        dg_ranked best = any ? (dg_ranked){r->top_scores[at], r->top_tokens[at]} : (dg_ranked){-INFINITY, 0};
        int32_t edit = penalised ? r->penalised[0].index : 0;
        if (penalised && dg_ranks_before((dg_ranked){r->penalised[0].score, rules->edits[edit]}, best)) {
            float score = r->search->options.greedy ? log_probability(r, row, rules->logits[1 + edit])
                                                    : (float)r->penalised[0].score;
            dg_add_candidate(scores, r->first + row, rules->edits[edit], score - shift);
            dg_ranking_pop(r->penalised, penalised--);
        } else if (any) {
            dg_add_candidate(scores, r->first + row, best.index, r->top_scores[at++] - shift);
        } else {
            break;
        }
    }
    dg_toggle_edits(r->search, rules);
}

static dg_status list_candidates(reading *r, int64_t row) {
    dg_scores *scores = &r->search->scores;
    const dg_row_rules *rules = &r->rules[row];
    if (isnan(r->top_scores[row * scores->depth])) {
        scores->counts[r->first + row] = DG_NAN_SCORES;
    } else if (rules->kind != DG_ROW_FREE) {
        dg_add_candidate(scores, r->first + row, rules->token,
                         rules->kind == DG_ROW_TARGET ? log_probability(r, row, rules->logits[1]) : 0);
    } else {
        size_t penalised = rank_penalised(r, row);
        double mass = renormalises(&r->search->options) ? mass_after_edits(r, row, penalised) : 1;
        if (mass < LEAST_SUBTRACTED_MASS)
            return dg_read_whole_row(r->search, &r->whole, r->first + row, rules);
        merge(r, row, penalised, (float)log(mass));
    }
    return DG_OK;
}

static bool needs_whole_rows(const dg_search_options *options, double rows, int32_t vocabulary) {
    return options->sampling || options->on_logits || rows * vocabulary > INT32_MAX;
}

dg_status dg_search_read(dg_search *search, dg_row_logits part) {
    reading r = {
        .search = search, .first = part.first, .rows = part.end - part.first, .whole = {.part = part}};
    if (!(r.rules = dg_search_rules(search, r.first, r.rows))) return DG_ERROR_MEMORY;
    bool whole = needs_whole_rows(&search->options, (double)r.rows, search->scores.vocabulary);
    dg_status status = whole ? DG_OK : read_likeliest(&r);
    if (status == DG_OK && !whole) status = fetch_logits(&r);
    for (int64_t row = 0; status == DG_OK && row < r.rows; row++) {
        bool bad = has_bad_target(search, &r.rules[row]);
        search->scores.counts[r.first + row] = bad ? DG_BAD_TARGET : 0;
        if (bad || r.rules[row].kind == DG_ROW_PROMPT) continue;
        status = whole ? dg_read_whole_row(search, &r.whole, r.first + row, &r.rules[row])
                       : list_candidates(&r, row);
    }
    return status;
}

double dg_search_reading_bytes(const dg_search_options *options, double rows, int32_t vocabulary,
                               double length, bool host) {
    /* A place in the rules, in the fetch and its node, and in each of the reads that double. */
    enum { BYTES_PER_TOKEN = 96 };
    double listed = (double)(options->banned_count + options->end_count + options->banned_sequence_count);
    double tokens = fmin(vocabulary, listed + (dg_rules_look_back(options) ? length : 0));
    double bytes =
        rows * (sizeof(dg_row_rules) + tokens * BYTES_PER_TOKEN + options->beam * 4.0 * sizeof(float));
    if (!needs_whole_rows(options, rows, vocabulary) && !renormalises(options)) return bytes;
    return bytes + vocabulary * (sizeof(dg_ranked) + sizeof(float) * (host ? 1 : 1 + rows)) +
           length * sizeof(int32_t);
}
