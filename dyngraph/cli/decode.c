/* dyngraph decode and dyngraph eval: a loaded model, a memory limit, and the task's own loop. */
#include "dyngraph/cli/statistics.h"
#include "dyngraph/models/training.h"

static const flag flags[] = {
    {"memory", FLAG_BYTES, "SIZE", NULL, 1, 0x1p50, "bound on everything but the weights, such as 16M"},
    {"stats", FLAG_TEXT, "FILE", NULL, 0, 0,
     "write the speed, the peak memory and each pool's figures as JSON"},
    {"pools", FLAG_SWITCH, NULL, NULL, 0, 0, "print the table of pools on standard error"},
    {0},
};

typedef dg_status job_runner(const task *kind, decoding_job *job, dg_error *error);

static dg_status limit_memory(workspace *work, dg_error *error) {
    dg_context_trim(work->context);
    dg_context_reset_peaks(work->context);
    if (!setting_given(&work->options, "memory")) return DG_OK;
    size_t weights = dg_model_bytes(work->net.model),
           bytes = (size_t)setting_integer(&work->options, "memory");
    if (dg_context_set_memory_limit(work->context, weights + bytes, NULL) == DG_OK) return DG_OK;
    dg_memory_stats memory = DG_MEMORY_STATS;
    dg_context_memory(work->context, &memory);
    return dg_error_set(error, DG_ERROR_MEMORY,
                        "--memory %s is too small: %zu bytes are needed before any input is read",
                        setting_text(&work->options, "memory"), memory.reserved_bytes - weights);
}

/* Lines that got no answer do not stop the run or its statistics, but they do fail the command. */
static dg_status run_measured(workspace *work, decoding_job *job, job_runner *run, FILE **stats,
                              dg_error *error) {
    double started = seconds_now();
    dg_status status = run(work->net.task, job, error);
    double seconds = seconds_now() - started;
    if (status == DG_OK && setting_on(&work->options, "pools")) print_pools(work);
    if (status == DG_OK && *stats)
        status = write_json(*stats, describe_run(work, job, seconds), JSON_INDENT(2), error);
    if (status == DG_OK && *stats) status = close_output(stats, setting_text(&work->options, "stats"), error);
    if (status == DG_OK) status = workspace_report(work, error);
    if (status != DG_OK || !job->failures) return status;
    return dg_error_set(error, DG_ERROR_FORMAT, "%zu of the inputs got no answer", job->failures);
}

static dg_status run_loaded(workspace *work, const arguments *line, job_runner *run, dg_error *error) {
    const network *net = &work->net;
    settings options = {0};
    settings_declare(&options, net->task->decode_flags);
    decoding_job job = {.network = net->layers,
                        .blueprint = &net->plan,
                        .options = &options,
                        .graph = work->graph,
                        .output = stdout,
                        .log = stderr,
                        .weight_bytes = dg_model_bytes(net->model)};
    FILE *stats = NULL;
    dg_graph_set_gradients(work->graph, false);
    dg_status status = arguments_apply(line, &work->options, &options, net->task->name, error);
    if (status == DG_OK)
        status = labelled_input_open(&job.input, net->task, line->operands[1] ? line->operands[1] : "-",
                                     line->operands[2], error);
    if (status == DG_OK) status = open_output(work, line, "stats", &stats, error);
    if (status == DG_OK) status = workspace_configure(work, line, error);
    if (status == DG_OK) status = limit_memory(work, error);
    if (status == DG_OK) status = run_measured(work, &job, run, &stats, error);
    if (stats) (void)fclose(stats);
    labelled_input_close(&job.input);
    return status;
}

static dg_status load_and_run(const verb *action, const arguments *line, job_runner *run, dg_error *error) {
    workspace work = {0};
    dg_status status = workspace_open(&work, action, line, error);
    if (status == DG_OK) status = network_load(&work.net, work.context, line->operands[0], error);
    if (status == DG_OK) status = run_loaded(&work, line, run, error);
    workspace_close(&work);
    return status;
}

static dg_status decode_input(const task *kind, decoding_job *job, dg_error *error) {
    return kind->decode(job, error);
}

static dg_status evaluate_input(const task *kind, decoding_job *job, dg_error *error) {
    json_t *result = json_pack("{ss}", "task", kind->name);
    dg_status status = result ? kind->evaluate(job, result, error) : out_of_memory(error);
    /* Figures that leave out or penalise unanswered inputs would not be the model's. */
    if (status == DG_OK && !job->failures) return job_write_json(job, result, error);
    json_decref(result);
    return status;
}

static dg_status run_decode(const arguments *line, dg_error *error) {
    return load_and_run(&decode_verb, line, decode_input, error);
}

static dg_status run_eval(const arguments *line, dg_error *error) {
    return load_and_run(&eval_verb, line, evaluate_input, error);
}

const verb decode_verb = {
    .name = "decode",
    .usage = "MODEL [FILE] [FLAGS]",
    .summary = "Answers each line of FILE, or of standard input.",
    .least_operands = 1,
    .most_operands = 2,
    .flags = flags,
    .task_flags = DECODE_FLAGS,
    .run = run_decode,
};

const verb eval_verb = {
    .name = "eval",
    .usage = "MODEL " ONE_OR_TWO_FILES " [FLAGS]",
    .summary = "Scores the model on data in the form that it was trained on, as one JSON object.",
    .least_operands = 2,
    .most_operands = 3,
    .flags = flags,
    .task_flags = DECODE_FLAGS,
    .run = run_eval,
};
