/* The element-wise functions that every back end provides. */
#ifndef DG_KERNELS_FUNCTIONS_H
#define DG_KERNELS_FUNCTIONS_H

typedef enum {
    DG_FN_SCALE_SHIFT, /* alpha x + beta */
    DG_FN_TANH,
    DG_FN_SIGMOID,
    DG_FN_RELU,
    DG_FN_EXP,
    DG_FN_LOG,
    DG_FN_SQRT,
    DG_UNARY_COUNT
} dg_unary_function;

typedef struct {
    dg_unary_function function;
    float alpha, beta;
} dg_unary;

typedef enum { DG_FN_ADD, DG_FN_SUBTRACT, DG_FN_MULTIPLY, DG_FN_DIVIDE, DG_BINARY_COUNT } dg_binary;

#endif
