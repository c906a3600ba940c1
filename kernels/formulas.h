/* The element-wise formulas, written once for every instruction set and for CUDA. The includer provides a
 * type `vec` (on CUDA, float) on which + - * / work, with another `vec` or a float, and these:
 *   v_splat, v_fma, v_sqrt, v_exp, v_log, v_tanh, v_sigmoid
 *   v_max(bound, x), v_min(bound, x)        NaN if x is
 *   v_less, v_at_most, v_equal, v_select    comparisons give what v_select(condition, yes, no) takes
 *   v_each(function, x)                     a rare function from libm, such as erff, lane by lane
 * To add a function, name it in functions.h and give it a line here and in the reference. */
#ifndef DG_KERNELS_FORMULAS_H
#define DG_KERNELS_FORMULAS_H

#include "kernels/functions.h"

// clang-format off
/* X(function, y from x, dx from dy and x or y), all of which may use alpha and beta. */
#define DG_UNARY_FORMULAS(X)                                                                                 \
    X(DG_FN_SCALE_SHIFT, v_fma(alpha, x, beta),   dy * alpha)                                                \
    X(DG_FN_TANH,        v_tanh(x),               dy * v_fma(-y, y, v_splat(1.0f)))                          \
    X(DG_FN_SIGMOID,     v_sigmoid(x),            dy * (y * (1.0f - y)))                                     \
    X(DG_FN_RELU,        v_max(v_splat(0.0f), x), v_select(v_at_most(y, v_splat(0.0f)), v_splat(0.0f), dy))  \
    X(DG_FN_EXP,         v_exp(x),                dy * y)                                                    \
    X(DG_FN_LOG,         v_log(x),                dy / x)                                                    \
    X(DG_FN_SQRT,        v_sqrt(x),               dy / (y + y))

/* X(function, y, da, db), from a, b and dy. */
#define DG_BINARY_FORMULAS(X)                                                                                \
    X(DG_FN_ADD,      a + b, dy,     dy)                                                                     \
    X(DG_FN_SUBTRACT, a - b, dy,     -dy)                                                                    \
    X(DG_FN_MULTIPLY, a * b, dy * b, dy * a)                                                                 \
    X(DG_FN_DIVIDE,   a / b, dy / b, -(dy / b) * (a / b))
// clang-format on

#endif
