/* Chooses a source's next beam by merging its rows' likeliest tokens, best first, until `beam` of them go on.
 * Equal scores go to the earlier row, then to the lower token. */
#include "dyngraph/search/stepper.h"

#include <math.h>

static float *scores_of(const dg_search *search, int64_t row) {
    return search->scores.scores + row * search->scores.width;
}

static bool any_nan(const dg_search *search, int32_t first_row, int64_t count) {
    for (int64_t row = first_row; row < first_row + count; row++)
        if (isnan(scores_of(search, row)[0])) return true;
    return false;
}

dg_status dg_beam_read(dg_search *search, dg_expr logits) {
    dg_scores *scores = &search->scores;
    dg_status status = dg_read_top_k(logits, scores->width, true, scores->scores, scores->tokens);
    if (status != DG_OK || !any_nan(search, 0, search->rows.count)) return status;
    /* A row that the model masks whole has no log-softmax either, but is only a dead end. */
    status = dg_read_top_k(logits, 1, false, scores->maxima, scores->cursors);
    for (int64_t row = 0; status == DG_OK && row < search->rows.count; row++)
        if (scores->maxima[row] == -INFINITY) scores_of(search, row)[0] = -INFINITY;
    return status;
}

/* Moves the row's cursor to its first allowed token from `from` on, and ranks that. False if there is none.
 */
static bool offer(dg_search *search, int32_t row, int32_t from, dg_ranked *ranked) {
    const float *scores = scores_of(search, row);
    const int32_t *tokens = search->scores.tokens + row * search->scores.width;
    for (int32_t at = from; at < search->scores.width && scores[at] > -INFINITY; at++) {
        if (!dg_search_allows(search, tokens[at])) continue;
        search->scores.cursors[row] = at;
        *ranked = (dg_ranked){search->frontier.live[row].raw_score + scores[at], row};
        return true;
    }
    return false;
}

/* Takes the best offer, and puts its row's next in its place. */
static dg_choice take_best(dg_search *search, size_t *offers) {
    dg_ranked *heap = search->scores.ranking;
    int32_t row = heap[0].index, at = search->scores.cursors[row];
    if (offer(search, row, at + 1, &heap[0]))
        dg_ranking_sift(heap, *offers, 0);
    else
        dg_ranking_pop(heap, (*offers)--);
    int64_t place = row * search->scores.width + at;
    return (dg_choice){
        .row = row, .token = search->scores.tokens[place], .score = search->scores.scores[place]};
}

int32_t dg_beam_choose(dg_search *search, const dg_search_source *source) {
    if (any_nan(search, source->first_row, source->row_count)) return DG_NAN_SCORES;
    size_t offers = 0;
    for (int32_t i = 0; i < source->row_count; i++)
        offers += offer(search, source->first_row + i, 0, &search->scores.ranking[offers]);
    dg_ranking_build(search->scores.ranking, offers);

    int32_t beam = search->options.beam, chosen = 0, going_on = 0;
    bool last_step = search->rows.step + 1 == source->max_length;
    for (int64_t rank = 0; offers > 0 && (last_step ? rank : going_on) < beam; rank++) {
        dg_choice choice = take_best(search, &offers);
        bool ends = dg_search_ends(search, source, choice.token);
        if (!ends || rank < beam) search->choices[chosen++] = choice;
        going_on += !ends;
    }
    return chosen;
}
