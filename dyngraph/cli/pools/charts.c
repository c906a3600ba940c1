#include "dyngraph/cli/pools/charts.h"

#include <math.h>

enum { WIDTH = 900, HEIGHT = 300, LEFT = 72, TOP = 36, BOTTOM = 268, MOST_LINES = 5 };
enum { STACK_RIGHT = WIDTH - 12, LINES_RIGHT = WIDTH - 290, LABEL_HEIGHT = 18 };

typedef struct {
    double right, top_bytes;
} frame;

const char *band_colour(size_t band) {
    static const char *const colours[TIMELINE_BANDS] = {"#2a6fb0", "#e08a1e", "#2e9467", "#c8442f",
                                                        "#8462b3", "#5cb8d6", "#d877ab", "#8a6240",
                                                        "#a9ad2b", "#8b929a"};
    return colours[band];
}

void write_escaped(FILE *file, const char *text) {
    json_t *readable = readable_text(text);
    for (const char *at = json_string_value(readable); at && *at; at++)
        (void)fprintf(file, *at == '<' || *at == '>' || *at == '&' ? "&#%d;" : "%c", *at);
    json_decref(readable);
}

static double height_of(const frame *plot, double bytes) {
    return BOTTOM - (BOTTOM - TOP) * bytes / plot->top_bytes;
}

static frame open_chart(FILE *file, double right, size_t peak, const char *title, const char *ending) {
    double step = 1;
    for (int i = 0; step * MOST_LINES < (double)peak; i++) step *= i % 3 == 1 ? 2.5 : 2;
    frame plot = {right, step * fmax(1, ceil((double)peak / step))};
    (void)fprintf(
        file,
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 %d %d' role='img' aria-label='%s' "
        "font-family='system-ui,sans-serif' font-size='13' fill='#30363d'>\n"
        "<rect width='%d' height='%d' fill='#fff'/><text x='%d' y='19' font-weight='600'>%s</text>\n",
        WIDTH, HEIGHT, title, WIDTH, HEIGHT, LEFT, title);
    for (int line = 0; line * step <= plot.top_bytes; line++) {
        double y = height_of(&plot, line * step);
        (void)fprintf(
            file,
            "<path d='M%d %.1fH%.0f' stroke='#dfe3e8'/><text x='%d' y='%.1f' text-anchor='end'>%s</text>\n",
            LEFT, y, right, LEFT - 8, y + 4, format_figure(line * step, IN_BYTES).text);
    }
    (void)fprintf(file, "<text x='%d' y='%d'>start</text><text x='%.0f' y='%d' text-anchor='end'>%s</text>\n",
                  LEFT, BOTTOM + 20, right, BOTTOM + 20, ending);
    return plot;
}

/* The top of the lowest `bands`. */
static void write_outline(FILE *file, const frame *plot, const timeline *history, size_t bands) {
    for (size_t point = 0; point < history->point_count; point++) {
        int64_t bytes = 0;
        for (size_t band = 0; band < bands; band++) bytes += history->bytes[point][band];
        double share = (double)point / fmax(1, (double)history->point_count - 1);
        (void)fprintf(file, "%.1f,%.1f ", LEFT + (plot->right - LEFT) * share,
                      height_of(plot, (double)bytes));
    }
}

void write_stacked_chart(FILE *file, const timeline *history) {
    char ending[FIGURE_SIZE];
    (void)snprintf(ending, sizeof ending, "%zu events", history->info.event_count);
    frame plot =
        open_chart(file, STACK_RIGHT, history->info.peak_live_bytes, "Live bytes of each pool", ending);
    for (size_t band = history->band_count; band-- > 0;) {
        (void)fprintf(file, "<polygon fill='%s' points='%d,%d ", band_colour(band), LEFT, BOTTOM);
        write_outline(file, &plot, history, band + 1);
        (void)fprintf(file, "%d,%d'><title>", STACK_RIGHT, BOTTOM);
        write_escaped(file, history->names[band]);
        (void)fputs("</title></polygon>\n", file);
    }
    (void)fputs("</svg>\n", file);
}

/* Beside its peak, or as far above as leaves room for the labels of lower lines. */
static double label_height(const frame *plot, const comparison *all, size_t index) {
    size_t peak = all->timelines[index].info.peak_live_bytes;
    int lower = 0;
    for (size_t i = 0; i < all->policy_count; i++) {
        size_t other = all->timelines[i].info.peak_live_bytes;
        if (i == index || all->timelines[i].point_count == 0) continue;
        if (other < peak || (other == peak && i < index)) lower++;
    }
    double own = height_of(plot, (double)peak), lowest = BOTTOM - lower * LABEL_HEIGHT;
    for (size_t i = 0; i < all->policy_count; i++) {
        double other = height_of(plot, (double)all->timelines[i].info.peak_live_bytes);
        if (all->timelines[i].point_count && (other > own || (other == own && i < index)))
            lowest = fmin(lowest, other - LABEL_HEIGHT);
    }
    return fmin(own, lowest) + 4;
}

void write_policy_chart(FILE *file, const comparison *all) {
    static const char *const meanings[POLICY_COUNT] = {"pools freed each step", "transient step pool",
                                                       "segments evicted", "one pool, never freed"};
    const workload *kind = workload_find(all->common.subject);
    size_t peak = 0;
    for (size_t i = 0; i < all->policy_count; i++)
        if (all->timelines[i].info.peak_live_bytes > peak) peak = all->timelines[i].info.peak_live_bytes;
    char title[2 * FIGURE_SIZE], ending[FIGURE_SIZE];
    (void)snprintf(title, sizeof title, "Live bytes beside the weights: %s", kind ? kind->name : "a trace");
    (void)snprintf(ending, sizeof ending, "%zu steps",
                   kind ? (size_t)all->common.steps : all->timelines[0].info.step_count);
    frame plot = open_chart(file, LINES_RIGHT, peak, title, ending);
    for (size_t i = 0; i < all->policy_count; i++) {
        const timeline *history = &all->timelines[i];
        if (history->point_count == 0) continue;
        const char *colour = band_colour(all->policies[i]);
        (void)fprintf(file, "<polyline fill='none' stroke='%s' stroke-width='2.5' points='", colour);
        write_outline(file, &plot, history, history->band_count);
        (void)fprintf(file, "'/>\n<text x='%d' y='%.1f' fill='%s' font-weight='600'>%s: %s</text>\n",
                      LINES_RIGHT + 10, label_height(&plot, all, i), colour,
                      kind ? meanings[all->policies[i]] : "as recorded",
                      format_figure((double)history->info.peak_live_bytes, IN_BYTES).text);
    }
    (void)fputs("</svg>\n", file);
}
