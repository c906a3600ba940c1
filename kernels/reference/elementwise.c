/* Element-wise functions and their derivatives. */
#include "kernels/reference/reference.h"

static double unary_value(const dg_unary *f, double x) {
    switch (f->function) {
    case DG_FN_SCALE_SHIFT: return f->alpha * x + f->beta;
    case DG_FN_TANH: return tanh(x);
    case DG_FN_SIGMOID: return sigmoid(x);
    case DG_FN_RELU: return larger(x, 0);
    case DG_FN_EXP: return exp(x);
    case DG_FN_LOG: return log(x);
    case DG_FN_SQRT: return sqrt(x);
    case DG_UNARY_COUNT: break;
    }
    return NAN;
}

/* x and y are passed by address, so that each function reads only the one it needs. */
static double unary_gradient(const dg_unary *f, double dy, const float *x, const float *y) {
    switch (f->function) {
    case DG_FN_SCALE_SHIFT: return dy * f->alpha;
    case DG_FN_TANH: return dy * (1 - (double)*y * *y);
    case DG_FN_SIGMOID: return dy * *y * (1.0 - *y);
    case DG_FN_RELU: return *y <= 0 ? 0 : dy;
    case DG_FN_EXP: return dy * *y;
    case DG_FN_LOG: return dy / *x;
    case DG_FN_SQRT: return dy / (2.0 * *y);
    case DG_UNARY_COUNT: break;
    }
    return NAN;
}

static double binary_value(dg_binary f, double a, double b) {
    switch (f) {
    case DG_FN_ADD: return a + b;
    case DG_FN_SUBTRACT: return a - b;
    case DG_FN_MULTIPLY: return a * b;
    case DG_FN_DIVIDE: return a / b;
    case DG_BINARY_COUNT: break;
    }
    return NAN;
}

static double binary_slope(dg_binary f, int operand, double a, double b) {
    switch (f) {
    case DG_FN_ADD: return 1;
    case DG_FN_SUBTRACT: return operand == 0 ? 1 : -1;
    case DG_FN_MULTIPLY: return operand == 0 ? b : a;
    case DG_FN_DIVIDE: return operand == 0 ? 1 / b : -a / (b * b);
    case DG_BINARY_COUNT: break;
    }
    return NAN;
}

void dg_reference_unary(dg_call *call, const dg_unary *f, dg_rows y, dg_rows x, int64_t m, int64_t n) {
    for (int64_t i = 0; i < m; i++)
        for (int64_t j = 0; j < n; j++) y[i][j] = (float)unary_value(f, x[i][j]);
}

void dg_reference_unary_gradient(dg_call *call, const dg_unary *f, dg_rows dx, dg_rows dy, dg_rows x,
                                 dg_rows y, int64_t m, int64_t n) {
    for (int64_t i = 0; i < m; i++)
        for (int64_t j = 0; j < n; j++) dx[i][j] += (float)unary_gradient(f, dy[i][j], &x[i][j], &y[i][j]);
}

void dg_reference_binary(dg_call *call, dg_binary f, dg_rows y, dg_rows a, dg_rows b, int64_t m, int64_t n) {
    for (int64_t i = 0; i < m; i++)
        for (int64_t j = 0; j < n; j++) y[i][j] = (float)binary_value(f, a[i][j], b[i][j]);
}

void dg_reference_binary_gradient(dg_call *call, dg_binary f, int operand, dg_rows d, dg_rows dy, dg_rows a,
                                  dg_rows b, int64_t m, int64_t n) {
    for (int64_t i = 0; i < m; i++)
        for (int64_t j = 0; j < n; j++)
            d[i][j] += (float)(dy[i][j] * binary_slope(f, operand, a[i][j], b[i][j]));
}
