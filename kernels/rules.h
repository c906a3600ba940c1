/* The optimisers' rules, written once for every instruction set and for CUDA. The includer provides `vec`,
 * v_sqrt and v_max as for formulas.h, and these variables of that type:
 *   g                              the gradient, already scaled
 *   s0, s1, s2                     the state; a formula assigns to the first `slots` of them
 *   rate, beta1, beta2, epsilon    with epsilon above 0, so that a weight with no gradient yet stays put
 * To add a rule, name it in backend.h and give it a line here and in the reference. */
#ifndef DG_KERNELS_RULES_H
#define DG_KERNELS_RULES_H

// clang-format off
#define DG_MEAN_OF(state, beta, sample) ((state) = (beta) * (state) + (1.0f - (beta)) * (sample))

/* X(rule, slots, what is added to the weight) */
#define DG_RULE_FORMULAS(X) DG_COMMON_RULE_FORMULAS(X) DG_RARE_RULE_FORMULAS(X)

/* The CPU has loops of its own for these. */
#define DG_COMMON_RULE_FORMULAS(X)                                                                           \
    X(DG_RULE_SGD,      0, (-rate * g))                                                                      \
    X(DG_RULE_MOMENTUM, 1, (s0 = beta1 * s0 - rate * g))                                                     \
    X(DG_RULE_ADAM,     2, (DG_MEAN_OF(s0, beta1, g), DG_MEAN_OF(s1, beta2, g * g),                          \
                            -rate * (s0 / (v_sqrt(s1) + epsilon))))

#define DG_RARE_RULE_FORMULAS(X)                                                                             \
    X(DG_RULE_ADAGRAD,  1, (s0 = s0 + g * g, -rate * (g / v_sqrt(s0 + epsilon))))                            \
    X(DG_RULE_RMSPROP,  1, (DG_MEAN_OF(s0, beta2, g * g), -rate * (g / v_sqrt(s0 + epsilon))))               \
    X(DG_RULE_ADADELTA, 2, (DG_MEAN_OF(s0, beta2, g * g), g = g / v_sqrt(s0 + epsilon) * v_sqrt(s1 + epsilon), \
                            DG_MEAN_OF(s1, beta2, g * g), -rate * g))                                        \
    X(DG_RULE_AMSGRAD,  3, (DG_MEAN_OF(s0, beta1, g), DG_MEAN_OF(s1, beta2, g * g), s2 = v_max(s2, s1),      \
                            -rate * (s0 / (v_sqrt(s2) + epsilon))))
// clang-format on

#endif
