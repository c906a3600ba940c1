/* Decides which sources join. Under a budget, a source joins only if there is room for it and for all that
 * are running to reach their expected ends. The longest possible output would be far too much to set aside,
 * so the figures come from the sources so far; when one is too low, the newest sources go back to wait. */
#include "dyngraph/search/stream.h"

#include <math.h>
#include <stdlib.h>

enum {
    /* Enough for products to run at full speed; more would only take memory. A longer source joins alone. */
    JOINING_TOKENS = 256,
    SPARE_STEPS = 4,
};
static const double FIRST_STEPS_PER_TOKEN = 2, MORE_CAUTION = 1.1, LESS_CAUTION = 0.998;

static double tokens_of(const dg_source *source) {
    return (double)source->length + 1;
}

static double reserved_by(const dg_pool *pool) {
    return (double)dg_arena_pool_get_stats(pool->memory).reserved;
}

double dg_cached_bytes(const dg_streamer *streamer) {
    double bytes = 0;
    for (size_t i = 0; i < streamer->model->cache_count; i++)
        bytes += (double)streamer->model->caches[i]->held * (double)streamer->model->caches[i]->block_bytes;
    return bytes;
}

static double steps_taken(const dg_streamer *streamer, const dg_search_source *source) {
    return source->position - dg_entry_of(streamer, source->index)->source.prefilled;
}

void dg_learn_from_join(dg_streamer *streamer, size_t count, double cached_before) {
    double tokens = 0;
    for (size_t i = 0; i < count; i++) tokens += tokens_of(&streamer->joining[i]);
    dg_appetite *appetite = &streamer->appetite;
    appetite->kept_per_token =
        fmax(appetite->kept_per_token, (dg_cached_bytes(streamer) - cached_before) / tokens);
    appetite->joining_per_token = reserved_by(streamer->decoder.encoder) / tokens;
}

void dg_learn_from_step(dg_streamer *streamer) {
    dg_appetite *appetite = &streamer->appetite;
    const dg_search *search = streamer->search;
    const dg_decoder *decoder = &streamer->decoder;
    double grown = dg_cached_bytes(streamer), steps = 0;
    for (int64_t row = 0; row < search->rows.count; row += dg_source_of_row(search, row)->row_count) {
        const dg_search_source *source = dg_source_of_row(search, row);
        grown -= appetite->kept_per_token * dg_entry_of(streamer, source->index)->source.length;
        steps += steps_taken(streamer, source) + 1;
    }
    appetite->growth_per_step = fmax(grown, 0) / steps;
    double held =
        reserved_by(decoder->step) + reserved_by(decoder->state_pool) + reserved_by(decoder->encoder);
    appetite->step_per_row = held / (double)search->rows.count;
}

void dg_learn_from_stop(dg_streamer *streamer, const dg_search_source *source) {
    dg_appetite *appetite = &streamer->appetite;
    appetite->steps += steps_taken(streamer, source);
    appetite->tokens += tokens_of(&dg_entry_of(streamer, source->index)->source);
    appetite->caution = fmax(1, appetite->caution * LESS_CAUTION);
}

void dg_learn_from_refusal(dg_streamer *streamer) {
    enum { MOST_CAUTION = 4 };
    streamer->appetite.caution = fmin(streamer->appetite.caution * MORE_CAUTION, MOST_CAUTION);
}

static double room_left(const dg_streamer *streamer) {
    dg_arena_stats memory = dg_arena_get_stats(streamer->decoder.graph->queue.context->arena);
    return memory.limit ? (double)memory.limit - (double)(memory.reserved - memory.cached) : INFINITY;
}

size_t dg_most_together(const dg_streamer *streamer) {
    const dg_search_options *options = &streamer->decoder.options;
    int32_t most = options->max_together < streamer->stream->look_ahead ? options->max_together
                                                                        : streamer->stream->look_ahead;
    return (size_t)(most < INT32_MAX / options->beam ? most : INT32_MAX / options->beam);
}

void dg_size_search(dg_streamer *streamer) {
    /* The vocabulary is not known yet. It matters only as the most candidates that a row can have. */
    enum { SHARE = 4, PLACES_PER_RUNNING = 4 };
    const dg_search_options *options = &streamer->decoder.options;
    size_t places = (size_t)streamer->stream->look_ahead, most = dg_most_together(streamer);
    double allowed = room_left(streamer) / SHARE;
    while (places > 1 && dg_search_history_bytes(options, places, most, options->beam + 1, 0) > allowed)
        if (most == 1 || places > PLACES_PER_RUNNING * most)
            places /= 2;
        else
            most /= 2;
    streamer->places = places;
    streamer->most_running = most;
}

/* What a set of sources is expected to take, besides what it has. */
typedef struct {
    double room, lasting, rows, joining_tokens;
} reservation;

static void reserve_steps(const dg_streamer *streamer, reservation *r, const dg_source *source,
                          double taken) {
    const dg_appetite *appetite = &streamer->appetite;
    double per_token = appetite->tokens > 0 ? appetite->steps / appetite->tokens : FIRST_STEPS_PER_TOKEN;
    double expected = fmin(dg_most_steps(source), fmax(per_token * tokens_of(source), taken) + SPARE_STEPS);
    r->lasting += (expected - taken) * appetite->growth_per_step;
    r->rows += source->target_length ? 1 : streamer->decoder.options.beam;
}

static reservation reserve_running(const dg_streamer *streamer) {
    reservation r = {.room = room_left(streamer)};
    /* Blocks that a cache has freed serve its next positions. */
    for (size_t i = 0; i < streamer->model->cache_count; i++) {
        const dg_cache *cache = streamer->model->caches[i];
        r.room += (double)(cache->most_held - cache->held) * (double)cache->block_bytes;
    }
    const dg_search *search = streamer->search;
    for (int64_t row = 0; row < search->rows.count; row += dg_source_of_row(search, row)->row_count) {
        const dg_search_source *source = dg_source_of_row(search, row);
        reserve_steps(streamer, &r, &dg_entry_of(streamer, source->index)->source,
                      steps_taken(streamer, source));
    }
    return r;
}

/* Adds the source, and says whether all still fit. Joining and stepping never hold their pools together. */
static bool reserve(const dg_streamer *streamer, reservation *r, const dg_source *source) {
    const dg_appetite *appetite = &streamer->appetite;
    reserve_steps(streamer, r, source, 0);
    r->lasting += appetite->kept_per_token * tokens_of(source);
    r->joining_tokens += tokens_of(source);
    double stepping = r->lasting + r->rows * appetite->step_per_row;
    double joining = r->joining_tokens * (appetite->kept_per_token + appetite->joining_per_token);
    return r->room == INFINITY ||
           (appetite->step_per_row > 0 && appetite->caution * fmax(stepping, joining) <= r->room);
}

/* The waiting source nearest in length to `like`, or the oldest for NULL; `read` if there is none. None
 * passes a source that is waiting to be alone. */
static size_t next_waiting(const dg_streamer *streamer, const dg_source *like) {
    size_t best = streamer->read;
    int32_t least = INT32_MAX;
    for (size_t index = streamer->answered;
         index < streamer->read && index < streamer->answered + streamer->places; index++) {
        const dg_entry *entry = dg_entry_of(streamer, index);
        if (entry->stage != DG_WAITING) continue;
        if (!like) return index;
        if (entry->needs_all) break;
        int32_t distance = abs(entry->source.length - like->length);
        if (distance >= least) continue;
        least = distance;
        best = index;
    }
    return best;
}

size_t dg_choose_joining(dg_streamer *streamer) {
    size_t running = dg_stream_running(streamer), count = 0;
    if (running == streamer->most_running ||
        (running && (streamer->alone || !streamer->most_joining || dg_turn_is_awaited(&streamer->turn))))
        return 0;
    reservation r = reserve_running(streamer);
    do {
        size_t index = next_waiting(streamer, count ? streamer->joining : NULL);
        if (index == streamer->read) break;
        dg_entry *entry = dg_entry_of(streamer, index);
        bool fits = reserve(streamer, &r, &entry->source) && !entry->needs_all;
        if ((!fits && running + count > 0) || (count && r.joining_tokens > JOINING_TOKENS)) break;
        entry->stage = DG_JOINING;
        streamer->joining[count] = entry->source;
        streamer->joining_indices[count++] = index;
        if (!fits) break;
    } while (running + count < streamer->most_running && count < streamer->most_joining);
    return count;
}
