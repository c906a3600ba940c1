/* Finds the cases in a directory, and runs each as a trial under every configuration. */
#include "tests/conformance/conformance.h"

#include <dirent.h>
#include <stdlib.h>
#include <string.h>

/* A case is known by a field that only its kind has. */
static const struct {
    const char *field;
    void (*run)(trial *t, const json_t *record);
} kinds[] = {
    {"op", run_op_case},
    {"builder", run_builder_case},
    {"trainer", run_trainer_case},
    {"tokens", run_tagger_case},
};

typedef struct {
    const char *directory, *file;
    size_t line;
    const configuration *configurations;
    size_t count;
    FILE *log;
    tally total;
} runner;

static void open_trial(trial *t, const configuration *settings) {
    dg_error error;
    t->context = dg_context_new(DG_CONTEXT_OPTIONS(.device = settings->device, .isa = settings->isa), &error);
    t->model = t->context ? dg_model_new(t->context, "model", 1, &error) : NULL;
    t->graph = t->model ? dg_graph_new(t->context, &error) : NULL;
    if (t->graph)
        dg_graph_set_batching(t->graph, settings->batching);
    else
        trial_check(t, error.status, &error);
}

static void close_trial(trial *t) {
    dg_gradients_free(t->gradients);
    dg_graph_free(t->graph);
    dg_model_free(t->model);
    dg_context_free(t->context);
    for (void **block = t->blocks, **next = NULL; block; block = next) {
        next = *block;
        free((void *)block);
    }
}

static void run_trial(runner *r, const configuration *settings, const json_t *record) {
    trial t = {.directory = r->directory};
    size_t kind = 0, kind_count = sizeof kinds / sizeof *kinds;
    while (kind < kind_count && !json_object_get(record, kinds[kind].field)) kind++;
    const char *name =
        kind < kind_count ? json_string_value(json_object_get(record, kinds[kind].field)) : NULL;
    if (kind == kind_count) trial_fail(&t, "not a kind of case that is known");
    open_trial(&t, settings);
    if (trial_ok(&t)) kinds[kind].run(&t, record);
    if (trial_ok(&t)) trial_check(&t, dg_graph_error(t.graph)->status, NULL);
    close_trial(&t);
    r->total.passed += trial_ok(&t);
    r->total.failed += !trial_ok(&t);
    if (!trial_ok(&t))
        (void)fprintf(r->log, "%s:%zu: %s on %s, batching %s: %s\n", r->file, r->line, name ? name : "case",
                      settings->isa ? settings->isa : settings->device, settings->batching ? "on" : "off",
                      t.failure);
}

static void reject(runner *r, const char *reason) {
    (void)fprintf(r->log, "%s:%zu: %s\n", r->file, r->line, reason);
    r->total.failed++;
}

static void run_text(runner *r, char *text) {
    /* The recordings write infinity as a number that Jansson refuses; this one is still past any float. */
    for (char *at = text; (at = strstr(at, "1e999"));) at[2] = '2';
    json_error_t error;
    json_t *record = json_loads(text, 0, &error);
    if (!record) reject(r, error.text);
    for (size_t i = 0; record && i < r->count; i++) run_trial(r, &r->configurations[i], record);
    json_decref(record);
}

/* `separator` ends a case. */
static void run_file(runner *r, int separator) {
    char path[4096], *text = NULL;
    (void)snprintf(path, sizeof path, "%s/%s", r->directory, r->file);
    FILE *file = fopen(path, "r");
    size_t size = 0;
    for (r->line = 1; file && getdelim(&text, &size, separator, file) > 0; r->line++)
        if (text[strspn(text, " \t\r\n")]) run_text(r, text);
    if (!file || ferror(file)) reject(r, "cannot be read");
    free(text);
    if (file) (void)fclose(file);
}

static bool ends_with(const char *name, const char *ending) {
    return strlen(name) >= strlen(ending) && strcmp(name + strlen(name) - strlen(ending), ending) == 0;
}

tally run_recordings(const char *directory, const configuration *configurations, size_t count, FILE *log) {
    runner r = {.directory = directory, .configurations = configurations, .count = count, .log = log};
    struct dirent **entries = NULL;
    for (int i = 0, files = scandir(directory, &entries, NULL, alphasort); i < files; i++) {
        r.file = entries[i]->d_name;
        if (ends_with(r.file, ".jsonl")) run_file(&r, '\n');
        if (ends_with(r.file, ".json")) run_file(&r, '\0');
        free(entries[i]);
    }
    free((void *)entries);
    r.file = directory;
    if (!r.total.passed && !r.total.failed) reject(&r, "holds no recorded case");
    return r.total;
}
