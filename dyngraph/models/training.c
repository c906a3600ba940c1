#include "dyngraph/models/training.h"

#include <math.h>
#include <time.h>

const flag training_flags[] = {
    {"epochs", FLAG_INTEGER, "N", "10", 1, 1e9, "passes over the data"},
    {"seconds", FLAG_NUMBER, "N", NULL, 0.001, 1e9,
     "train for this long instead, fitting the schedule to the time"},
    {"seed", FLAG_INTEGER, "N", "1", 0, 4294967295.0, "decides the first weights, the order and dropout"},
    {"batch-size", FLAG_INTEGER, "N", "16", 1, 65536, "examples in each update"},
    {"learning-rate", FLAG_NUMBER, "R", "0.004", 1e-9, 10, "Adam's rate at the top of the schedule"},
    {"clip", FLAG_NUMBER, "NORM", "5", 0, 1e9, "largest norm of an example's mean gradient; 0 for none"},
    {0},
};

/* As fractions of the run: the rate rises until the first, and falls to zero from the second. */
static const double WARM_UNTIL = 0.02, DECAY_FROM = 0.4;
static const double LEAST_WARMTH = 0.1;
/* The held-out loss is skipped after an epoch rather than take more of the time than this. */
static const double DEV_SHARE = 0.1;
/* The weight that each update leaves to those before it in the recent loss. */
static const double RECENT_MEMORY = 0.98;

typedef struct {
    double loss, predictions;
} tally;

typedef struct {
    const network *net;
    const training_job *job;
    dg_trainer *trainer;
    dg_gradients *gradients;
    size_t *order;
    dg_expr *losses;
    size_t batch_size;
    random_stream random;
    double started, dev_seconds, examples_seen;
    tally recent;
    training_report report;
} training_run;

double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static double scheduled_rate(const training_run *run) {
    double fraction = run->report.fraction;
    double rising = fmax(LEAST_WARMTH, fraction / WARM_UNTIL), falling = (1 - fraction) / (1 - DECAY_FROM);
    return setting_number(&run->net->plan.config, "learning-rate") * fmin(1, fmin(rising, falling));
}

static void report(training_run *run, training_event event, tally total, double dev_loss) {
    const settings *config = &run->net->plan.config;
    training_report *now = &run->report;
    now->event = event;
    now->seconds = seconds_now() - run->started;
    now->fraction =
        setting_on(config, "seconds")
            ? fmin(1, now->seconds / setting_number(config, "seconds"))
            : run->examples_seen / (setting_number(config, "epochs") * (double)run->job->examples->count);
    now->loss = total.loss / fmax(1, total.predictions);
    now->dev_loss = dev_loss;
    if (run->job->report) run->job->report(run->job->closure, now);
}

static void shuffle(training_run *run) {
    for (size_t left = run->job->examples->count; left > 1; left--) {
        size_t chosen = (size_t)(random_next(&run->random) % left), displaced = run->order[left - 1];
        run->order[left - 1] = run->order[chosen];
        run->order[chosen] = displaced;
    }
}

/* The summed loss of the minibatch that starts at `first`. Nothing here batches: the executor does. */
static dg_expr batch_loss(training_run *run, const corpus *examples, size_t first, bool training,
                          tally *batch) {
    dg_graph *graph = run->job->graph;
    dg_graph_clear(graph);
    loss_context context = {graph, dg_graph_pool(graph, "default"), training, &run->random};
    size_t count = 0;
    for (; count < run->batch_size && first + count < examples->count; count++) {
        const example *item = &examples->items[training ? run->order[first + count] : first + count];
        run->losses[count] = run->net->task->loss(run->net->layers, &context, item->data);
        batch->predictions += (double)item->predictions;
    }
    if (training) run->examples_seen += (double)count;
    return dg_sum(run->losses, count);
}

static dg_status measure_dev(training_run *run, double *loss, dg_error *error) {
    dg_graph *graph = run->job->graph;
    double started = seconds_now();
    bool had_gradients = dg_graph_set_gradients(graph, false);
    tally total = {0};
    dg_status status = DG_OK;
    for (size_t first = 0; status == DG_OK && first < run->job->dev->count; first += run->batch_size) {
        float value = 0;
        status = dg_read(batch_loss(run, run->job->dev, first, false, &total), &value, 1);
        total.loss += value;
    }
    dg_graph_set_gradients(graph, had_gradients);
    run->dev_seconds += seconds_now() - started;
    *loss = total.loss / fmax(1, total.predictions);
    return status == DG_OK ? DG_OK : graph_failure(graph, error);
}

static dg_status update(training_run *run, size_t first, tally *epoch, dg_error *error) {
    tally batch = {0};
    float size = (float)run->batch_size, mean = 0;
    dg_expr loss = dg_scale_shift(batch_loss(run, run->job->examples, first, true, &batch), 1 / size, 0);
    dg_trainer_set_learning_rate(run->trainer, (float)scheduled_rate(run));
    dg_status status = dg_trainer_step(run->trainer, loss, run->gradients, &mean);
    if (status == DG_ERROR_NUMERIC || (status == DG_OK && !isfinite(mean)))
        return dg_error_set(error, DG_ERROR_NUMERIC,
                            "training diverged in epoch %zu; try a lower --learning-rate", run->report.epoch);
    if (status != DG_OK) return graph_failure(run->job->graph, error);

    batch.loss = (double)mean * size;
    *epoch = (tally){epoch->loss + batch.loss, epoch->predictions + batch.predictions};
    run->recent = (tally){RECENT_MEMORY * run->recent.loss + batch.loss,
                          RECENT_MEMORY * run->recent.predictions + batch.predictions};
    run->report.predictions += (uint64_t)batch.predictions;
    run->report.updates++;
    report(run, TRAINING_STEP, run->recent, NAN);
    return DG_OK;
}

static dg_status train_epoch(training_run *run, dg_error *error) {
    const training_report *now = &run->report;
    run->report.epoch++;
    shuffle(run);
    tally epoch = {0};
    dg_status status = DG_OK;
    for (size_t first = 0; status == DG_OK && first < run->job->examples->count && now->fraction < 1;
         first += run->batch_size)
        status = update(run, first, &epoch, error);
    double dev_loss = NAN;
    bool done = now->fraction >= 1;
    if (status == DG_OK && run->job->dev && (done || run->dev_seconds <= DEV_SHARE * now->seconds))
        status = measure_dev(run, &dev_loss, error);
    if (status == DG_OK) report(run, done ? TRAINING_DONE : TRAINING_EPOCH, epoch, dev_loss);
    return status;
}

static dg_status prepare(training_run *run, dg_error *error) {
    const settings *config = &run->net->plan.config;
    size_t count = run->job->examples->count;
    if (!count) return dg_error_set(error, DG_ERROR_ARGUMENT, "there are no examples to train on");
    run->batch_size = (size_t)setting_integer(config, "batch-size");
    run->random.state = (uint64_t)setting_integer(config, "seed");
    dg_graph_set_seed(run->job->graph, random_next(&run->random));
    run->order = calloc(count, sizeof *run->order);
    run->losses = calloc(run->batch_size, sizeof *run->losses);
    if (!run->order || !run->losses) return out_of_memory(error);
    for (size_t i = 0; i < count; i++) run->order[i] = i;
    run->gradients = dg_gradients_new(run->net->model, error);
    if (!run->gradients) return DG_ERROR_MEMORY;
    run->trainer = dg_trainer_new(
        run->net->model, DG_TRAINER_OPTIONS(.clip_norm = (float)setting_number(config, "clip")), error);
    return run->trainer ? DG_OK : DG_ERROR_MEMORY;
}

dg_status network_train(network *net, const training_job *job, dg_error *error) {
    training_run run = {.net = net, .job = job, .started = seconds_now()};
    dg_status status = prepare(&run, error);
    while (status == DG_OK && run.report.event != TRAINING_DONE) status = train_epoch(&run, error);
    dg_graph_clear(job->graph);
    dg_trainer_free(run.trainer);
    dg_gradients_free(run.gradients);
    free(run.order);
    free(run.losses);
    return status;
}
