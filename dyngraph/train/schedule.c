/* The learning rate as a function of the steps taken. */
#include "dyngraph/train/trainer.h"

#include <math.h>

/* The first step is taken twice at the bottom, as DyNet's is. */
static double cyclical_height(double steps, double period, double gamma) {
    double k = fmax(0, steps - 1);
    return (1 - fabs(fmod(k / period, 2) - 1)) * pow(gamma, k);
}

static double fallen_rate(const dg_trainer_options *options, double steps) {
    double top = options->learning_rate, least = fmin(options->least_rate, top);
    double periods = steps / (double)options->period;
    switch (options->schedule) {
    case DG_SCHEDULE_LINEAR: return top + (least - top) * fmin(1, periods);
    case DG_SCHEDULE_COSINE: return least + (top - least) * (1 + cos(M_PI * fmin(1, periods))) / 2;
    case DG_SCHEDULE_STEPS: return fmax(least, top * pow(options->gamma, floor(periods)));
    case DG_SCHEDULE_EXPONENTIAL: return fmax(least, top * pow(options->gamma, periods));
    case DG_SCHEDULE_INVERSE_TIME: return fmax(least, top / (1 + periods));
    case DG_SCHEDULE_INVERSE_ROOT: return fmax(least, top / sqrt(1 + periods));
    case DG_SCHEDULE_CYCLICAL:
        return least + (top - least) * cyclical_height(steps, (double)options->period, options->gamma);
    case DG_SCHEDULE_CONSTANT: break;
    }
    return top;
}

double dg_scheduled_rate(const dg_trainer_options *options, uint64_t steps) {
    if (steps < options->warmup)
        return options->learning_rate * ((double)steps + 1) / (double)options->warmup;
    if (options->schedule == DG_SCHEDULE_CONSTANT) return options->learning_rate;
    return fallen_rate(options, (double)(steps - options->warmup));
}
