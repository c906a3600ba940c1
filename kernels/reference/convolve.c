/* Two-dimensional convolution. */
#include "kernels/reference/reference.h"

static int64_t filter_size(const dg_windows *w) {
    return w->window_height * w->window_width * w->channels;
}

/* The value of the image that element `tap` of a filter meets in window number `window`. */
static int64_t image_index(const dg_windows *w, int64_t window, int64_t tap) {
    int64_t run = w->window_width * w->channels, row = window / w->columns * w->row_stride + tap / run;
    return (row * w->width + window % w->columns * w->column_stride) * w->channels + tap % run;
}

void dg_reference_convolve(dg_call *call, const dg_windows *windows, dg_rows y, dg_rows x, dg_rows w,
                           int64_t m) {
    int64_t taps = filter_size(windows), outputs = windows->outputs;
    for (int64_t i = 0; i < m; i++)
        for (int64_t at = 0; at < windows->rows * windows->columns * outputs; at++) {
            double sum = 0;
            for (int64_t tap = 0; tap < taps; tap++)
                sum +=
                    (double)x[i][image_index(windows, at / outputs, tap)] * w[i][at % outputs * taps + tap];
            y[i][at] = (float)sum;
        }
}

void dg_reference_convolve_gradient(dg_call *call, const dg_windows *windows, dg_rows dx, dg_rows dw,
                                    dg_rows dy, dg_rows x, dg_rows w, int64_t m) {
    int64_t taps = filter_size(windows), outputs = windows->outputs;
    for (int64_t i = 0; i < m; i++)
        for (int64_t at = 0; at < windows->rows * windows->columns * outputs; at++)
            for (int64_t tap = 0; tap < taps; tap++) {
                int64_t pixel = image_index(windows, at / outputs, tap), weight = at % outputs * taps + tap;
                add_to(dx, i, pixel, (double)dy[i][at] * w[i][weight]);
                add_to(dw, i, weight, (double)dy[i][at] * x[i][pixel]);
            }
}
