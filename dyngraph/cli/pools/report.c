/* A comparison as one HTML page, with no script and nothing to fetch. */
#include <math.h>
#include <string.h>

#include "dyngraph/cli/pools/charts.h"

static const char style[] =
    "body{font:15px/1.45 system-ui,sans-serif;color:#1f2429;background:#fff;max-width:62rem;margin:2rem "
    "auto;padding:0 1rem}\n"
    "h1{font-size:1.6rem;overflow-wrap:anywhere}h2{margin-top:2.5rem;border-bottom:1px solid #dfe3e8}\n"
    "h3{font-size:.9rem;margin:0 0 .3rem}svg{width:100%;height:auto}\n"
    ".legend{display:flex;flex-wrap:wrap;gap:.2rem 1.2rem;list-style:none;padding:0;font-size:.85rem}\n"
    ".legend i{display:inline-block;width:.8em;height:.8em;margin-right:.4em}\n"
    ".charts{display:grid;grid-template-columns:repeat(auto-fill,minmax(18rem,1fr));gap:1.4rem "
    "2rem;margin:1.5rem 0}\n"
    ".bars{display:grid;grid-template-columns:max-content 1fr 4.2em;gap:2px "
    ".5em;align-items:center;font-size:.8rem}\n"
    ".bars i{height:.9em;min-width:1px;background:#2a6fb0}.bars "
    "b{font-weight:400;text-align:right;white-space:nowrap}\n"
    ".bars .beyond{background:linear-gradient(90deg,#8b929a 60%,#fff)}\n"
    ".wide{overflow-x:auto}table{border-collapse:collapse;width:100%;font-size:.85rem;font-variant-numeric:"
    "tabular-nums}\n"
    "td,th{padding:.2rem .6rem;text-align:right;border-bottom:1px solid #dfe3e8;white-space:nowrap}\n"
    "th:first-child,td[colspan]{text-align:left}td[colspan]{white-space:normal;color:#a3321f}\n";

/* The rows of one policy, which lie together. */
typedef struct {
    const json_t *rows;
    size_t first, end;
} section;

static section section_of(const comparison *all, const char *name) {
    section part = {all->rows, 0, 0};
    for (size_t i = json_array_size(all->rows); i-- > 0;) {
        if (strcmp(row_text(json_array_get(all->rows, i), "policy"), name) != 0) continue;
        if (!part.end) part.end = i + 1;
        part.first = i;
    }
    return part;
}

static void write_legend(FILE *file, const timeline *history) {
    (void)fputs("<ul class=legend>\n", file);
    for (size_t band = 0; band < history->band_count; band++) {
        (void)fprintf(file, "<li><i style='background:%s'></i><bdi>", band_colour(band));
        write_escaped(file, history->names[band]);
        (void)fprintf(file, "</bdi> (%s)</li>\n",
                      format_figure((double)history->band_peaks[band], IN_BYTES).text);
    }
    (void)fputs("</ul>\n", file);
}

static double value_at(const section *part, size_t index, const column *which) {
    return json_number_value(json_object_get(json_array_get(part->rows, index), which->key));
}

static void write_bars(FILE *file, const section *part, const column *which) {
    double longest = 0;
    /* Guard pages would flatten every other bar, so theirs runs off the scale. */
    for (size_t i = part->first; i < part->end; i++)
        if (part->end - part->first == 1 ||
            strcmp(row_text(json_array_get(part->rows, i), "strategy"), "guard") != 0)
            longest = fmax(longest, value_at(part, i, which));
    (void)fprintf(file, "<div><h3>%s</h3><div class=bars>\n", which->meaning);
    for (size_t i = part->first; i < part->end; i++) {
        const json_t *row = json_array_get(part->rows, i);
        double share = longest > 0 ? value_at(part, i, which) / longest : 0;
        (void)fprintf(file, "<span>%s</span><i %sstyle='width:%.1f%%'></i><b>%s</b>\n", row_label(row).text,
                      share > 1 ? "class=beyond " : "", 100 * fmin(share, 1), format_cell(row, which).text);
    }
    (void)fputs("</div></div>\n", file);
}

static void write_figures(FILE *file, const section *part) {
    int count = 0;
    (void)fputs("<div class=wide><table>\n<tr><th>strategy", file);
    for (; columns[count].key; count++)
        (void)fprintf(file, "<th title=\"%s\">%s", columns[count].meaning, columns[count].heading);
    for (size_t i = part->first; i < part->end; i++) {
        const json_t *row = json_array_get(part->rows, i);
        (void)fprintf(file, "\n<tr><th>%s", row_label(row).text);
        if (*row_text(row, "error")) {
            (void)fprintf(file, "<td colspan=%d>", count);
            write_escaped(file, row_text(row, "error"));
            continue;
        }
        for (const column *each = columns; each->key; each++)
            (void)fprintf(file, "<td>%s", format_cell(row, each).text);
    }
    (void)fputs("\n</table></div>\n", file);
}

static void write_policy(FILE *file, const comparison *all, size_t index) {
    const timeline *history = &all->timelines[index];
    section part = section_of(all, policy_name(all, index));
    (void)fprintf(file, "<h2>Policy: %s</h2>\n", policy_name(all, index));
    if (history->point_count > 0) {
        write_stacked_chart(file, history);
        write_legend(file, history);
        (void)fputs("<div class=charts>\n", file);
        for (const column *each = columns; each->key; each++)
            if (each->by_strategy) write_bars(file, &part, each);
        (void)fputs("</div>\n", file);
    }
    write_figures(file, &part);
}

static void write_method(FILE *file, const comparison *all) {
    const workload *kind = workload_find(all->common.subject);
    (void)fprintf(
        file, "<p>A step is %s. Each row is the run with the lowest median of %d, each in a new process, on ",
        kind ? kind->summary : "the requests between two clears of the busiest pool, with no arithmetic",
        all->rounds);
    write_escaped(file, all->common.device);
    (void)fputs(
        ". Bytes leave out the weights. A timeline shows the fullest moment of each stretch of the run, and "
        "its legend each pool's peak. Shorter bars are better; a grey one runs off its scale.",
        file);
    for (size_t i = 0; i < json_array_size(all->notes); i++)
        (void)fprintf(file, " %s", json_string_value(json_array_get(all->notes, i)));
    (void)fputs("</p>\n", file);
}

void write_report(FILE *file, const comparison *all) {
    (void)fputs("<!doctype html>\n<html lang=en>\n<meta charset=utf-8>\n"
                "<meta name=viewport content='width=device-width,initial-scale=1'>\n<title>dyngraph pools: ",
                file);
    write_escaped(file, all->common.subject);
    (void)fprintf(file, "</title>\n<style>\n%s</style>\n<h1>Pool strategies: <bdi>", style);
    write_escaped(file, all->common.subject);
    (void)fputs("</bdi></h1>\n", file);
    write_method(file, all);
    if (all->policy_count > 1) write_policy_chart(file, all);
    for (size_t i = 0; i < all->policy_count; i++) write_policy(file, all, i);
    (void)fputs("</html>\n", file);
}
