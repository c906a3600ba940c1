#include "dyngraph/search/stepper.h"

#include <math.h>

/* Beyond this a length's power can leave the range of a double. */
enum { LARGEST_PENALTY = 16 };

int32_t dg_search_start_token(const dg_search_options *options, size_t source) {
    return options->start_tokens ? options->start_tokens[source] : options->start_token;
}

int32_t dg_search_max_length(const dg_search_options *options, size_t source) {
    return options->max_lengths ? options->max_lengths[source] : options->max_length;
}

dg_search_options dg_search_options_from(const dg_search_options *options, size_t first) {
    dg_search_options rest = *options;
    if (rest.start_tokens) rest.start_tokens += first;
    if (rest.max_lengths) rest.max_lengths += first;
    rest.first_number += first;
    return rest;
}

static bool within(const char *name, double value, double least, double most, dg_error *error) {
    if (value >= least && value <= most) return true;
    dg_error_set(error, DG_ERROR_ARGUMENT, "search: %s is %.10g, and must be from %.10g to %.10g", name,
                 value, least, most);
    return false;
}

static bool holds(bool condition, const char *complaint, dg_error *error) {
    if (!condition) dg_error_set(error, DG_ERROR_ARGUMENT, "search: %s", complaint);
    return condition;
}

static bool all_within(const char *name, const int32_t *values, size_t count, int32_t least,
                       dg_error *error) {
    for (size_t i = 0; values && i < count; i++)
        if (!within(name, values[i], least, INT32_MAX, error)) return false;
    return true;
}

static bool numbers_valid(const dg_search_options *options, dg_error *error) {
    return within("beam", options->beam, 1, DG_MAX_BEAM, error) &&
           within("nbest", options->nbest, 1, options->beam, error) &&
           within("min_length", options->min_length, 0, INT32_MAX, error) &&
           within("max_length", options->max_length, 1, INT32_MAX, error) &&
           within("length_penalty", options->length_penalty, -LARGEST_PENALTY, LARGEST_PENALTY, error) &&
           within("stop", options->stop, DG_STOP_HEURISTIC, DG_STOP_EXACT, error) &&
           within("max_together", options->max_together, 1, INT32_MAX, error);
}

static bool lists_valid(const dg_search_options *options, size_t source_count, dg_error *error) {
    return holds(options->end_tokens || options->end_count == 0, "end_tokens is NULL", error) &&
           holds(options->banned_tokens || options->banned_count == 0, "banned_tokens is NULL", error) &&
           all_within("an end token", options->end_tokens, options->end_count, 0, error) &&
           all_within("a banned token", options->banned_tokens, options->banned_count, 0, error) &&
           all_within("one of max_lengths", options->max_lengths, source_count, 1, error);
}

static bool sampling_valid(const dg_sampling_options *sampling, dg_error *error) {
    return holds(sampling->size == sizeof *sampling, "sampling must come from DG_SAMPLING_OPTIONS", error) &&
           holds(sampling->temperature > 0 && isfinite(sampling->temperature),
                 "temperature must be finite and above 0", error) &&
           within("top_k", sampling->top_k, 0, INT32_MAX, error) &&
           holds(sampling->top_p > 0 && sampling->top_p <= 1, "top_p must be above 0 and at most 1", error);
}

dg_status dg_search_check_options(const dg_search_options *options, size_t source_count,
                                  dg_search_options *checked, dg_error *error) {
    const dg_search_options *defaults = DG_SEARCH_OPTIONS();
    if (!options) options = defaults;
    bool valid = holds(options->size == sizeof *options, "options must come from DG_SEARCH_OPTIONS", error) &&
                 numbers_valid(options, error) && lists_valid(options, source_count, error) &&
                 (!options->sampling || sampling_valid(options->sampling, error));
    if (!valid) return DG_ERROR_ARGUMENT;
    *checked = *options;
    return DG_OK;
}
