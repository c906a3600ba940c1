/* Lists a row's candidates from all its logits, on the host: for sampling, and for the logits callback. */
#include "dyngraph/graph/graph.h"
#include "dyngraph/search/rules.h"

#include <math.h>

static dg_status fetch(dg_search *search, dg_whole_rows *whole) {
    const dg_row_logits *part = &whole->part;
    size_t vocabulary = (size_t)search->scores.vocabulary,
           count = (size_t)(part->end - part->first) * vocabulary;
    bool in_place =
        search->graph->queue.backend->host && !(dg_node_of(part->logits)->flags & DG_NODE_PARAMETER);
    size_t longest = 0;
    for (int64_t row = part->first; search->options.on_logits && row < part->end; row++)
        if ((size_t)search->frontier.positions[row] >= longest)
            longest = (size_t)search->frontier.positions[row] + 1;
    size_t floats = vocabulary + (in_place ? 0 : count);
    dg_status status = dg_forward(&part->logits, 1);
    if (status != DG_OK) return status;
    whole->ranking = dg_search_working_memory(search, vocabulary * sizeof(dg_ranked) +
                                                          floats * sizeof(float) + longest * sizeof(int32_t));
    if (!whole->ranking) return DG_ERROR_MEMORY;
    whole->scores = (float *)(whole->ranking + vocabulary);
    whole->sequence = (int32_t *)(whole->scores + floats);
    whole->logits = in_place ? dg_view(part->logits) : whole->scores + vocabulary;
    return in_place ? DG_OK : dg_read(part->logits, whole->scores + vocabulary, count);
}

/* NaN if a logit is NaN or +infinity. 0 if all are -infinity, so that they stay so. */
static double normaliser_of(const float *logits, int32_t count) {
    float largest = -INFINITY;
    for (int32_t i = 0; i < count; i++) {
        if (isnan(logits[i])) return NAN;
        if (logits[i] > largest) largest = logits[i];
    }
    if (largest == -INFINITY) return 0;
    double sum = 0;
    for (int32_t i = 0; i < count; i++) sum += expf(logits[i] - largest);
    return largest + log(sum);
}

static void apply_rules(const dg_search *search, const dg_whole_rows *whole, int64_t row,
                        const dg_row_rules *rules) {
    const dg_search_options *options = &search->options;
    int32_t vocabulary = search->scores.vocabulary;
    float *scores = whole->scores;
    for (int32_t i = 0; i < rules->edit_count; i++)
        scores[rules->edits[i]] =
            i < rules->banned_count ? -INFINITY : dg_penalised(options, scores[rules->edits[i]]);
    for (int32_t token = 0; rules->kind == DG_ROW_FORCED && token < vocabulary; token++)
        scores[token] = token == rules->token ? 0 : -INFINITY;
    if (!options->on_logits) return;
    size_t length = (size_t)dg_row_sequence(search, row, whole->sequence);
    options->on_logits(options->closure, dg_source_of_row(search, row)->index, whole->sequence, length,
                       scores, (size_t)vocabulary);
}

/* Lists the best of the possible tokens, or draws from them. */
static void pick(dg_search *search, const dg_whole_rows *whole, int64_t row) {
    dg_scores *scores = &search->scores;
    size_t count = 0;
    for (int32_t token = 0; token < scores->vocabulary; token++) {
        float score = whole->scores[token];
        if (!(score < INFINITY)) {
            scores->counts[row] = DG_NAN_SCORES;
            return;
        }
        if (score > -INFINITY) whole->ranking[count++] = (dg_ranked){score, token};
    }
    if (search->options.sampling) {
        dg_draw_samples(search, row, whole->ranking, count);
        return;
    }
    dg_ranking_build(whole->ranking, count);
    for (; count > 0 && scores->counts[row] < scores->width; dg_ranking_pop(whole->ranking, count--))
        dg_add_candidate(scores, row, whole->ranking[0].index, (float)whole->ranking[0].score);
}

dg_status dg_read_whole_row(dg_search *search, dg_whole_rows *whole, int64_t row, const dg_row_rules *rules) {
    dg_status status = whole->logits ? DG_OK : fetch(search, whole);
    if (status != DG_OK) return status;
    dg_scores *scores = &search->scores;
    const float *logits = whole->logits + (row - whole->part.first) * scores->vocabulary;
    double normaliser = normaliser_of(logits, scores->vocabulary);
    if (isnan(normaliser)) {
        scores->counts[row] = DG_NAN_SCORES;
        return DG_OK;
    }
    if (rules->kind == DG_ROW_TARGET) {
        dg_add_candidate(scores, row, rules->token, (float)(logits[rules->token] - normaliser));
        return DG_OK;
    }
    bool on_logits = dg_rules_act_on_logits(&search->options);
    for (int32_t i = 0; i < scores->vocabulary; i++)
        whole->scores[i] = on_logits ? logits[i] : (float)(logits[i] - normaliser);
    apply_rules(search, whole, row, rules);
    pick(search, whole, row);
    double shift =
        search->options.renormalise && !on_logits ? normaliser_of(whole->scores, scores->vocabulary) : 0;
    for (int64_t at = row * scores->width; at < row * scores->width + scores->counts[row]; at++)
        if (!on_logits)
            scores->scores[at] = (float)(scores->scores[at] - shift);
        else
            scores->scores[at] =
                rules->kind == DG_ROW_FORCED ? 0 : (float)(logits[scores->tokens[at]] - normaliser);
    return DG_OK;
}
