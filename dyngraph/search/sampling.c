/* Draws each sample's next token. A draw depends on the seed, the source's number, the sample and the step
 * alone, so it is the same whichever sources run together. */
#include "dyngraph/search/stepper.h"

#include <math.h>

/* The tokens that a row may draw, each scored by its weight. */
typedef struct {
    const dg_ranked *tokens;
    size_t count;
    double total;
} distribution;

dg_status dg_sampling_read(dg_search *search, dg_expr logits) {
    return dg_read(logits, search->scores.scores, (size_t)(search->rows.count * search->scores.width));
}

/* SplitMix64's step, with `word` stirred in. */
static uint64_t mix(uint64_t state, uint64_t word) {
    uint64_t z = state + (word + 1) * 0x9E3779B97F4A7C15U;
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9U;
    z = (z ^ (z >> 27)) * 0x94D049BB133111EBU;
    return z ^ (z >> 31);
}

static double uniform(const dg_search *search, const dg_search_source *source, int32_t sample) {
    uint64_t stream = mix(mix(mix(search->sampling.seed, 0), source->number), (uint64_t)sample);
    return (double)(mix(stream, (uint64_t)search->rows.step) >> 11) * 0x1p-53;
}

/* NaN if a logit is NaN or +infinity. */
static double log_sum_exp(const float *logits, int32_t count) {
    float largest = -INFINITY;
    for (int32_t i = 0; i < count; i++) {
        if (isnan(logits[i])) return NAN;
        if (logits[i] > largest) largest = logits[i];
    }
    if (largest == -INFINITY) return -INFINITY;
    double sum = 0;
    for (int32_t i = 0; i < count; i++) sum += expf(logits[i] - largest);
    return largest + log(sum);
}

static size_t gather_allowed(const dg_search *search, const float *logits, dg_ranked *tokens) {
    size_t count = 0;
    for (int32_t token = 0; token < search->scores.vocabulary; token++)
        if (logits[token] > -INFINITY && dg_search_allows(search, token))
            tokens[count++] = (dg_ranked){logits[token], token};
    return count;
}

/* Turns logits into weights, the largest being 1, and returns their sum. */
static double weigh(dg_ranked *tokens, size_t count, double temperature) {
    double largest = -INFINITY, total = 0;
    for (size_t i = 0; i < count; i++)
        if (tokens[i].score > largest) largest = tokens[i].score;
    for (size_t i = 0; i < count; i++) {
        tokens[i].score = exp((tokens[i].score - largest) / temperature);
        total += tokens[i].score;
    }
    return total;
}

static dg_ranked *keep_top_k(dg_ranked *tokens, size_t count, size_t k) {
    dg_ranking_build(tokens, count);
    for (size_t left = count; left > count - k; left--) dg_ranking_pop(tokens, left);
    return tokens + count - k;
}

static distribution keep_mass(dg_ranked *tokens, size_t count, double mass) {
    dg_ranking_build(tokens, count);
    size_t left = count;
    double total = 0;
    for (; left > 0 && total < mass; left--) {
        total += tokens[0].score;
        dg_ranking_pop(tokens, left);
    }
    return (distribution){tokens + left, count - left, total};
}

static distribution distribution_of(dg_search *search, const float *logits) {
    const dg_sampling_options *options = &search->sampling;
    dg_ranked *tokens = search->scores.ranking;
    size_t count = gather_allowed(search, logits, tokens), k = (size_t)options->top_k;
    if (k > 0 && k < count) {
        tokens = keep_top_k(tokens, count, k);
        count = k;
    }
    double total = weigh(tokens, count, options->temperature);
    return options->top_p < 1 ? keep_mass(tokens, count, options->top_p * total)
                              : (distribution){tokens, count, total};
}

static int32_t draw(const distribution *from, double fraction) {
    double rest = fraction * from->total;
    size_t drawn = 0;
    for (size_t i = 0; i < from->count && rest >= 0; i++) {
        if (from->tokens[i].score > 0) drawn = i;
        rest -= from->tokens[i].score;
    }
    return from->tokens[drawn].index;
}

int32_t dg_sampling_choose(dg_search *search, const dg_search_source *source) {
    /* A source begins as one row, from which all its samples branch. */
    int32_t draws = search->rows.step == 0 ? search->options.beam : 1, chosen = 0;
    for (int32_t row = source->first_row; row < source->first_row + source->row_count; row++) {
        const float *logits = search->scores.scores + row * search->scores.width;
        double normaliser = log_sum_exp(logits, search->scores.vocabulary);
        if (isnan(normaliser)) return DG_NAN_SCORES;
        distribution from = distribution_of(search, logits);
        for (int32_t i = 0; i < draws && from.count > 0; i++) {
            int32_t sample = search->frontier.live[row].sample + i;
            int32_t token = draw(&from, uniform(search, source, sample));
            search->choices[chosen++] = (dg_choice){row, token, (float)(logits[token] - normaliser), sample};
        }
    }
    return chosen;
}
