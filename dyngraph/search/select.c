/* Chooses a source's next rows from its rows' candidates. A beam merges them, best first, until `beam` of
 * them go on; equal scores go to the earlier row, then to the lower token. */
#include "dyngraph/search/stepper.h"

static dg_choice candidate(const dg_search *search, int32_t row, int32_t at) {
    int64_t place = row * search->scores.width + at;
    return (dg_choice){
        .row = row, .token = search->scores.tokens[place], .score = search->scores.scores[place]};
}

/* Moves the row's cursor to `at`, and ranks that candidate. False if there is none. */
static bool offer(dg_search *search, int32_t row, int32_t at, dg_ranked *ranked) {
    if (at >= search->scores.counts[row]) return false;
    search->scores.cursors[row] = at;
    *ranked = (dg_ranked){search->frontier.live[row].raw_score + candidate(search, row, at).score, row};
    return true;
}

/* Takes the best offer, and puts its row's next in its place. */
static dg_choice take_best(dg_search *search, size_t *offers) {
    dg_ranked *heap = search->scores.ranking;
    int32_t row = heap[0].index, at = search->scores.cursors[row];
    if (offer(search, row, at + 1, &heap[0]))
        dg_ranking_sift(heap, *offers, 0);
    else
        dg_ranking_pop(heap, (*offers)--);
    return candidate(search, row, at);
}

static int32_t choose_beam(dg_search *search, const dg_search_source *source) {
    size_t offers = 0;
    for (int32_t i = 0; i < source->row_count; i++)
        offers += offer(search, source->first_row + i, 0, &search->scores.ranking[offers]);
    dg_ranking_build(search->scores.ranking, offers);

    int32_t beam = search->options.beam, chosen = 0, going_on = 0;
    bool takes_only_top = search->options.greedy || source->produced + 1 == source->max_length;
    for (int64_t rank = 0; offers > 0 && (takes_only_top ? rank : going_on) < beam; rank++) {
        dg_choice choice = take_best(search, &offers);
        bool ends = dg_search_ends(search, source, choice.token);
        if (!ends || rank < beam) search->choices[chosen++] = choice;
        going_on += !ends;
    }
    return chosen;
}

static int32_t choose_draws(dg_search *search, const dg_search_source *source) {
    int32_t chosen = 0;
    for (int32_t row = source->first_row; row < source->first_row + source->row_count; row++)
        for (int32_t at = 0; at < search->scores.counts[row]; at++) {
            search->choices[chosen] = candidate(search, row, at);
            search->choices[chosen++].sample = search->frontier.live[row].sample + at;
        }
    return chosen;
}

int32_t dg_search_choose(dg_search *search, const dg_search_source *source) {
    for (int32_t row = source->first_row; row < source->first_row + source->row_count; row++)
        if (search->scores.counts[row] < 0) return search->scores.counts[row];
    return search->options.sampling ? choose_draws(search, source) : choose_beam(search, source);
}
